"""Converts parsed values to histories, in the store's kinds and units."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gfbacktest.data.importers import bars, headers, kinds
from gfbacktest.data.importers.cells import match_cells
from gfbacktest.data.importers.dated_table import DatedTable
from gfbacktest.data.importers.headers import ColumnRole, classify_header, normalize_name
from gfbacktest.data.importers.layout import ValueColumn
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.names import format_names
from gfbacktest.data.splits import is_back_adjusted
from gfbacktest.data.store.history import History
from gfbacktest.data.store.manifest import Origin
from gfbacktest.errors import UserError

ADJUSTMENT_FACTOR_NAMES = {"adjfactor", "adjustmentfactor", "ajexdi", "cfacpr"}
NOTE_TEMPLATES = {
    "stored_as_indicator": "stored as an indicator, so that it is never traded. Import an open, "
    "high, low or volume with its close; --force stores this as prices",
    "unadjusted_prc": "PRC is not adjusted for dividends or splits; --kind returns reads RET",
    "unapplied_factor": "the close was not adjusted by {detail}. Add a column of adjusted closes",
    "log_returns": "read as log returns",
    "excess_returns": "read as excess returns; a run adds its cash rate to them",
    "factor_returns": "read as factor returns, which `--target all` omits; a run adds its cash "
    "rate to them",
    "converted_rate": "a rate in {detail}, stored as percent a year",
    "unscalable_fields": "omitted {detail}, which match the scale of no close in the file",
}


@dataclass(frozen=True)
class RawSeries:
    """One ticker's values from one column, in the file's units."""

    ticker: str
    column: ValueColumn
    rows: np.ndarray  # indices into the table's rows
    values: np.ndarray
    siblings: bars.SiblingValues
    security_id: str | None = None
    is_delisted: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """Its names in the file and in the options."""
        return self.ticker, self.column.ticker, self.column.name


def convert_to_histories(table: DatedTable, raw_series: list[RawSeries]) -> list[History]:
    """Validate and convert `raw_series`, each of which is in date order and has no NaN."""
    kind, converter = table.options.kind, _Converter(table, [raw.ticker for raw in raw_series])
    series = [pd.Series(raw.values, converter.dates[raw.rows], copy=False) for raw in raw_series]
    converter.validate_kind(raw_series, series)
    if kind == "prices" and not table.options.volume:
        converter.scales_volume = _is_volume_traded(table, raw_series)
    convert = {
        "prices": converter.convert_prices,
        "rate": converter.convert_rate,
        "indicator": converter.convert_indicator,
    }.get(kind, converter.convert_returns)
    with np.errstate(over="ignore"):  # `convert_returns` rejects an index that overflows
        histories = list(map(convert, raw_series, series, strict=True))
    if kind == "prices" and is_back_adjusted(raw.values for raw in raw_series):
        histories = [history.with_instrument(adjusted=True) for history in histories]
    for (note, detail), tickers in converter.noted_tickers.items():
        template = "{tickers}: " + NOTE_TEMPLATES[note]
        table.grid.add_note(note, template, tickers=format_names(tickers), detail=detail)
    return histories


def _is_volume_traded(table: DatedTable, raw_series: list[RawSeries]) -> bool:
    """Whether volume is as traded. Some vendors give split-adjusted volume beside traded prices."""
    steps = [s for r in raw_series for s in bars.measure_volume_steps(r.siblings, r.rows, r.values)]
    if not steps:
        return True
    split_steps, volume_steps = np.transpose(steps)
    slope = split_steps @ volume_steps / (split_steps @ split_steps)  # 1 if traded, 0 if adjusted
    if slope < 0.65:
        assumed, other = ("adjusted", "traded") if slope < 0.35 else ("traded", "adjusted")
        template = "volume changes little at splits, and was read as {assumed}; else add --volume "
        table.grid.add_note("volume_basis", template + other, assumed=assumed)
    return bool(slope >= 0.35)


def _find_factors(names: list[str]) -> set[str]:
    return headers.find_factor_names([n for n in names if not headers.is_cash_return_name(n)])


class _Converter:
    """Converts the series of one table, and collects the tickers to which each note applies."""

    def __init__(self, table: DatedTable, tickers: list[str]) -> None:
        self.table, self.options = table, table.options
        self.dates = pd.DatetimeIndex(table.dates.astype("M8[ns]"))
        column_names = [table.names[column] for column in table.data_columns]
        self.scales_volume = self.options.volume != "adjusted"
        self.factors = _find_factors(column_names) | _find_factors(tickers)
        self.noted_tickers: dict[tuple[str, str], list[str]] = defaultdict(list)

    @cached_property
    def calendar(self) -> pd.DatetimeIndex:
        return self.dates.unique().sort_values()

    def validate_kind(self, raw_series: list[RawSeries], series: list[pd.Series]) -> None:
        kind = self.options.kind
        pairs = [p for p in zip(raw_series, series, strict=True) if not self._is_bar_field(p[0])]
        # A delisting return may be an outlier, so it is excluded.
        samples = [s[: -1 if raw.is_delisted and len(s) > 1 else None] for raw, s in pairs]
        is_checked = samples and not self.options.force and not self.options.unit
        if is_checked and kind == "percent-returns":  # percent signs leave no doubt
            is_checked = not self._has_percent_sign(raw_series[0])
        if is_checked and (mismatch := kinds.detect_kind_mismatch(kind, samples)):
            raw, apparent_kind = pairs[mismatch[0]][0], mismatch[1]
            unit_option = "--unit basis-points, " if kind == "rate" else ""
            cause = (
                f"and its values look like {apparent_kind}, not {kind}. Use --kind "
                f"{apparent_kind}, {unit_option}--kind indicator if it is never traded, or --force."
            )
            raise self._make_error(raw, raw.values.argmin(), cause)
        max_fraction = {"percent-returns": 0.5, "rate": kinds.MIN_PEAK_RATE}.get(kind, 0)
        is_fraction = all(0 < values.abs().max() < max_fraction for values in samples)
        if is_checked and is_fraction and self.table.grid.may_hide_percent:
            option = "--unit decimal" if kind == "rate" else "--kind returns"
            cause = (
                "and its cell may display that as a percentage. Save the workbook as .xlsx, or "
                f"use {option} if it does and --force if it does not."
            )
            raise self._make_error(pairs[0][0], np.intp(0), cause)
        lower_bound, cause = kinds.LOWER_BOUNDS[kind]
        for raw, _ in pairs:
            if (is_invalid := raw.values <= lower_bound).any() and not self._is_log_return(raw):
                raise self._make_error(raw, is_invalid.argmax(), cause)

    def convert_prices(self, raw: RawSeries, prices: pd.Series) -> History:
        if self._is_bar_field(raw):
            self._add_note(raw, "stored_as_indicator")
            return self.convert_indicator(raw, prices)
        sibling_names = {normalize_name(sibling.name) for sibling in raw.column.siblings}
        is_adjusted = bars.is_named_adjusted(raw.column) or self.options.adjusted
        for name in () if is_adjusted else sibling_names & ADJUSTMENT_FACTOR_NAMES:
            self._add_note(raw, "unapplied_factor", name)
        if normalize_name(raw.column.name) == "prc" and "ret" in sibling_names:
            self._add_note(raw, "unadjusted_prc")
        fields = self._adjust_bar_fields(raw, prices.to_numpy())
        return self._build_history(raw, prices, "prices", fields).with_instrument(
            adjusted=is_adjusted,
            quote=self._get_traded_close(raw) or float(raw.values[-1]),
        )

    def convert_returns(self, raw: RawSeries, returns: pd.Series) -> History:
        options, is_percent = self.options, self.options.kind == "percent-returns"
        is_named_cash = any(map(headers.is_cash_return_name, raw.names))
        if is_named_cash and kinds.is_cash_return(returns) and not options.force:
            unit = "percent-a-period" if is_percent else "decimal-a-period"
            return self._convert_rate_unit(raw, returns, unit)
        returns = returns / 100 if is_percent else returns
        if self._is_log_return(raw):
            self._add_note(raw, "log_returns")
            returns = np.expm1(returns)
        is_factor = options.factor or not self.factors.isdisjoint(raw.names)
        is_excess = is_factor or options.excess or any(map(headers.is_excess_name, raw.names))
        if is_excess:
            self._add_note(raw, "factor_returns" if is_factor else "excess_returns")
        levels = kinds.compound_returns(returns, self.calendar)
        if not 0 < levels.min() <= levels.max() < np.inf:
            raise self._make_error(raw, np.abs(raw.values).argmax(), "and compounds out of range.")
        fields = self._adjust_bar_fields(raw, levels.to_numpy()[1:])
        fields = {name: np.append(np.nan, values) for name, values in fields.items()}
        history = self._build_history(raw, levels, "prices", fields)
        return history.with_origin(scale=None, has_base=True).with_instrument(
            excess=is_excess, factor=is_factor, quote=self._get_traded_close(raw)
        )

    def convert_rate(self, raw: RawSeries, rate: pd.Series) -> History:
        if not (self.options.unit or self.options.force or self._has_percent_sign(raw)):
            is_rf = any(map(headers.is_cash_return_name, raw.names))
            if (is_rf and self.factors) or kinds.is_too_low_for_annual_percent(rate, is_rf):
                raise self._make_error(
                    raw,
                    np.abs(raw.values).argmax(),
                    "at its highest, and does not look like percent a year. Name its unit: "
                    "--unit decimal, --unit percent-a-period (as French's RF) or --unit percent. "
                    "If it is not an interest rate, use --kind indicator.",
                )
        return self._convert_rate_unit(raw, rate, self.options.unit or "percent")

    def convert_indicator(self, raw: RawSeries, values: pd.Series) -> History:
        history = self._build_history(raw, values, "indicator", {})
        return history.with_instrument(delay=self.options.delay)

    def _convert_rate_unit(self, raw: RawSeries, rate: pd.Series, unit: str) -> History:
        if unit != "percent":
            self._add_note(raw, "converted_rate", unit.replace("-", " "))
        return self._build_history(raw, kinds.to_annual_percent(rate, unit), "rate", {})

    def _adjust_bar_fields(self, raw: RawSeries, close: np.ndarray) -> dict[str, np.ndarray]:
        fields, unscalable = bars.adjust_bar_fields(
            raw.siblings, raw.rows, close, self.options.kind, self.scales_volume
        )
        if unscalable:
            self._add_note(raw, "unscalable_fields", ", ".join(unscalable))
        return fields

    def _get_traded_close(self, raw: RawSeries) -> float | None:
        """Return the last unadjusted close, if a sibling column has it."""
        closes = [float(values[raw.rows[-1]]) for values in raw.siblings.closes]
        return closes[0] if closes and closes[0] > 0 else None

    def _build_history(
        self, raw: RawSeries, values: pd.Series, kind: str, fields: dict[str, np.ndarray]
    ) -> History:
        origin = Origin(kind, self.table.grid.source, raw.column.name, security=raw.security_id)
        # A ratio of 1 marks the delisting loss as a real move rather than a split.
        splits = {str(self.table.dates[raw.rows[-1]]): 1.0} if raw.is_delisted else {}
        instrument = Instrument(closes=self.options.closes, splits=splits, delisted=raw.is_delisted)
        return History(raw.ticker, values, origin, instrument, fields)

    def _is_bar_field(self, raw: RawSeries) -> bool:
        """Whether a series imported as prices is a volume, or the open, high or low of a close."""
        column = raw.column
        if self.options.kind != "prices" or self.options.force:
            return False
        if column.name == column.ticker:  # a wide table, in which LOW is a ticker
            parts = headers.split_ticker_and_field(column.name)
            field = parts[1].lower() if parts and column.name.startswith(parts[0]) else ""
            return field in ("open", "volume") or normalize_name(column.name) == "volume"
        bar_name = headers.parse_bar_name(column.name)
        has_close = any(classify_header(c.name) >= ColumnRole.PRICE for c in column.siblings)
        return bar_name is not None and (bar_name[0] == "volume" or has_close)

    def _has_percent_sign(self, raw: RawSeries) -> bool:
        return bool(match_cells(self.table.get_sample(raw.column.index), ".*%").any())

    def _is_log_return(self, raw: RawSeries) -> bool:
        is_named = any(map(headers.is_log_return_name, raw.names))
        return "returns" in self.options.kind and (self.options.log or is_named)

    def _add_note(self, raw: RawSeries, note: str, detail: str = "") -> None:
        self.noted_tickers[note, detail].append(raw.ticker)

    def _make_error(self, raw: RawSeries, index: np.intp, cause: str) -> UserError:
        message = f"{raw.ticker} is {raw.values[index]:g}, {cause}"
        return self.table.make_error(raw.rows[index], message)
