"""Reads a close's sibling columns: open, high, low, volume, traded close and delisting return."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gfbacktest.data.importers import headers
from gfbacktest.data.importers.headers import ColumnRole, classify_header, normalize_name
from gfbacktest.data.importers.layout import ValueColumn
from gfbacktest.data.importers.table import Table
from gfbacktest.data.store.history import is_consistent_with_close

BAR_FIELDS = ("open", "high", "low", "volume")
MIN_RECOVERY = 1e-6  # of the last price after a total loss, since a stored price is positive
MAX_PRICE_BIAS = 0.005  # the mean log ratio of a bar's prices to its close that is negligible
MIN_SPLIT_STEP = np.log(1.4)  # in the log adjustment factor; a smaller step may be a dividend
# CRSP writes a letter or a code for a missing return, and a negative midpoint if nothing traded.
CRSP_RETURN_NAME = re.compile("(?:dl|dly|mth)?retx?")
CRSP_PRICE_NAME = re.compile("prc|bidlo|askhi|openprc")
CRSP_MISSING_CODES, CRSP_MISSING_LETTER = (-44, -55, -66, -77, -88, -99), r"\.?[a-z]"


@dataclass(frozen=True)
class SiblingValues:
    """Arrays with a value or NaN for each row of the table."""

    unadjusted: dict[str, np.ndarray] = field(default_factory=dict)
    adjusted: dict[str, np.ndarray] = field(default_factory=dict)  # where no unadjusted one exists
    # Beside an adjusted close or returns: the traded close and, if that is marked as unadjusted,
    # the unmarked close, which may be adjusted for splits alone.
    closes: list[np.ndarray] = field(default_factory=list)
    delisting_return: np.ndarray | None = None


def read_values(table: Table, column: ValueColumn) -> np.ndarray:
    """Parse a column strictly, decoding CRSP's conventions."""
    is_crsp = bool(CRSP_RETURN_NAME.fullmatch(normalize_name(column.name)))
    null_pattern = CRSP_MISSING_LETTER if is_crsp else None
    values = table.parse_numbers(column.index, column.ticker or column.name, null_pattern)
    if is_crsp and table.options.kind != "percent-returns":
        return np.where(np.isin(values, CRSP_MISSING_CODES), np.nan, values)
    return _decode_crsp_prices(column, values)


def _decode_crsp_prices(column: ValueColumn, values: np.ndarray) -> np.ndarray:
    if column.name != column.ticker and CRSP_PRICE_NAME.fullmatch(normalize_name(column.name)):
        return np.where(values == 0, np.nan, np.abs(values))
    return values


def is_named_adjusted(column: ValueColumn) -> bool:
    """Whether this close is called adjusted, or one of its siblings is called unadjusted."""
    if classify_header(column.name) == ColumnRole.ADJUSTED:
        return True
    return any(headers.is_unadjusted_name(sibling.name) for sibling in column.siblings)


def read_siblings(table: Table, column: ValueColumn) -> SiblingValues:
    kind = table.options.kind
    if kind in ("rate", "indicator") or headers.parse_bar_name(column.name):
        return SiblingValues()

    def read_sibling(sibling: ValueColumn, is_volume: bool = False) -> np.ndarray:
        values = table.parse_optional_numbers(sibling.index, sibling.name)
        values = _decode_crsp_prices(sibling, values)
        # Vendors write 0 for a missing price.
        is_invalid = (values < 0 if is_volume else values <= 0) | (values == np.inf)
        return np.where(is_invalid, np.nan, values) if is_invalid.any() else values

    columns = {headers.parse_bar_name(sibling.name): sibling for sibling in column.siblings[::-1]}
    is_adjusted = kind == "prices" and is_named_adjusted(column)
    unadjusted, adjusted = {}, {}
    for name in BAR_FIELDS:
        if (name, False) in columns:
            unadjusted[name] = read_sibling(columns[name, False], name == "volume")
        elif (name, True) in columns and is_adjusted:
            adjusted[name] = read_sibling(columns[name, True], name == "volume")
    roles = {sibling: classify_header(sibling.name) for sibling in column.siblings}
    closes = [c for c, role in roles.items() if role in (ColumnRole.PRICE, ColumnRole.CLOSE)]
    closes.sort(key=lambda close: (not headers.is_unadjusted_name(close.name), -roles[close]))
    if kind == "prices" and is_adjusted and classify_header(column.name) != ColumnRole.ADJUSTED:
        closes.insert(1, column)  # only the marked close is unadjusted, so the bar may match this
    closes = closes[: 2 if any(headers.is_unadjusted_name(c.name) for c in closes) else 1]
    other_closes = [*map(read_sibling, closes)] if is_adjusted or kind != "prices" else []
    delistings = [c for c in column.siblings if headers.is_delisting_return_name(c.name)]
    delisting_return = read_values(table, delistings[0]) if delistings else None
    return SiblingValues(unadjusted, adjusted, other_closes, delisting_return)


def apply_delisting_return(values: np.ndarray, delisting: np.ndarray, kind: str) -> np.ndarray:
    """Compound the `delisting` returns into one security's prices or returns, in date order."""
    scale = 100 if kind == "percent-returns" else 1
    recovery = np.maximum(1 + delisting / scale, MIN_RECOVERY)
    if kind == "prices":
        result = pd.Series(values).ffill().to_numpy() * recovery
    else:
        result = ((1 + np.nan_to_num(values) / scale) * recovery - 1) * scale
    return np.where(np.isnan(delisting), values, result)


def is_on_close_scale(fields: Mapping[str, np.ndarray], close: np.ndarray) -> bool:
    """Whether the open, high and low in `fields` are on the same scale as `close`."""
    probes = [fields["open"]] if "open" in fields else []
    if "high" in fields and "low" in fields:  # the point of the range that is nearest to the close
        probes.append(np.minimum(np.maximum(close, fields["low"]), fields["high"]))
    for prices in probes or [fields[name] for name in ("high", "low") if name in fields]:
        ratios = _compute_log_ratios([prices], close)
        is_far = np.sign(ratios) * (np.abs(ratios) > MIN_SPLIT_STEP)
        if is_far.any() and np.abs(np.convolve(is_far, np.ones(10))).max() == 10:
            return False  # ten consecutive rows, as before an unadjusted split
        # A bias alone is not proof, because a high is always above its close.
        if _measure_bias(ratios) > MAX_PRICE_BIAS:
            has_close = ~np.isnan(close)
            if not is_consistent_with_close(prices[has_close], close[has_close]):
                return False
    return True


def _compute_log_ratios(prices: list[np.ndarray], close: np.ndarray) -> np.ndarray:
    ratios = sum(prices) / len(prices) / close
    return np.log(ratios[~np.isnan(ratios)])


def _measure_bias(log_ratios: np.ndarray) -> float:
    """Return the largest absolute mean of a third, less what intraday moves could explain."""
    thirds = [third for third in np.array_split(log_ratios, 3) if len(third)]
    biases = (abs(t.mean()) - t.std() * max(0.5, 4 / len(t) ** 0.5) for t in thirds)
    return max(biases, default=0)


def measure_volume_steps(
    siblings: SiblingValues, rows: np.ndarray, close: np.ndarray
) -> list[tuple[float, float]]:
    """Return the log split ratio and the log change in median volume at each split."""
    if not siblings.closes or "volume" not in siblings.unadjusted:
        return []
    volume, steps = siblings.unadjusted["volume"][rows], []
    factor_steps = np.diff(np.log(close / siblings.closes[-1][rows]))
    for row in np.flatnonzero(np.abs(factor_steps) > MIN_SPLIT_STEP) + 1:
        before, after = (v[v > 0] for v in (volume[max(row - 40, 0) : row], volume[row : row + 40]))
        if len(before) and len(after):
            steps.append((factor_steps[row - 1], np.log(np.median(after) / np.median(before))))
    return steps


def adjust_bar_fields(
    siblings: SiblingValues, rows: np.ndarray, close: np.ndarray, kind: str, scales_volume: bool
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the bar fields on the scale of `close`, and the names of those that cannot be scaled.

    The reference is the close that the bar's prices match. They are multiplied by
    close / reference and volume is divided by it, which preserves the traded value.
    """
    fields = {name: values[rows] for name, values in siblings.unadjusted.items()}
    prices = [values for name, values in fields.items() if name != "volume"]
    references = [values[rows] for values in siblings.closes]
    references.reverse()  # without prices as evidence, volume goes with the unmarked close
    if prices and len(references) > 1:
        references.sort(key=lambda values: _measure_bias(_compute_log_ratios(prices, values)))
    # Some files adjust every price but the close, without saying so in the header.
    references += [close] if kind == "prices" else []
    reference = next((values for values in references if is_on_close_scale(fields, values)), None)
    unscalable = []
    if reference is None:
        unscalable = [name for name in fields if name != "volume" or not references]
        fields = {name: values for name, values in fields.items() if name not in unscalable}
        reference = references[0] if references else close
    if fields and reference is not close:
        factor = close / reference
        factor = pd.Series(factor).ffill().to_numpy() if np.isnan(factor).any() else factor
        volume_factor = factor if scales_volume else 1
        fields = {
            name: values / volume_factor if name == "volume" else values * factor
            for name, values in fields.items()
        }
    fields |= {name: values[rows] for name, values in siblings.adjusted.items()}
    fields = {name: fields[name] for name in BAR_FIELDS if np.any(fields.get(name, 0) > 0)}
    return fields, unscalable
