"""Merges new rows into a stored series.

A merge never rescales stored prices. After a dividend or a split the new rows are scaled to match
the old ones instead, so old returns stay bit-identical and cached fits stay valid.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from gfbacktest.data.instrument import Instrument
from gfbacktest.data.splits import is_split_sized
from gfbacktest.data.store.history import History, scale_fields
from gfbacktest.errors import UserError

PRICE_TOLERANCE = 1e-5  # two downloads of one adjusted price differ in about the seventh digit
REVISION_TOLERANCE = 1e-4  # used instead for a source that may revise its prices
MAX_ROUNDING_ERROR = 1e-3
MIN_VOLATILITY_ROWS, VOLATILITY_WINDOW = 10, 250
MAX_APPEND_GAP = pd.Timedelta(days=10).value  # beyond the median step, as over a long holiday
# With no shared day, the log return at the boundary may be this many standard deviations, clipped.
MAX_STEP_DEVIATIONS, STEP_LIMIT_BOUNDS = 6, (0.05, 0.15)
# With one shared day, a dividend or a common split must explain the scale factor.
MAX_DIVIDEND, SPLIT_TOLERANCE = 0.03, 0.002
INHERITED_ATTRIBUTES = ("closes", "exchange", "delay", "currency")
COMMON_SPLIT_RATIOS = np.array([1.5, 2, 3, 4, 5, 10, 20])


class MergeConflictError(UserError):
    """New rows contradict stored ones; `dates` are the days that differ, if any do."""

    def __init__(self, new: History, cause: str, dates: pd.Index | None = None) -> None:
        super().__init__(f"{new.ticker} from {new.origin.source} {cause}.")
        self.dates = pd.DatetimeIndex([] if dates is None else dates)


class UnverifiedMergeError(MergeConflictError):
    """The overlap is too short to verify, and the new rows do not seem to continue the old."""

    REMEDY = "Give rows that overlap by two days or more, or add --force to join them as they are."
    appended_on: str | None = None  # the ISO date of the jump, if the new rows directly follow
    is_split_sized = False


def inherit_settings(old: History, new: History) -> History:
    """Return `new` with the timing and splits that the user gave for the stored series."""
    if old.origin.kind != new.origin.kind:
        return new
    for day, ratio in old.instrument.splits.items():
        row = int(new.dates.searchsorted(pd.Timestamp(day)))
        if 0 < row < len(new.dates) and day not in new.instrument.splits:
            before, after = old.values.reindex(new.dates[row - 1 : row + 1], method="ffill")
            difference = np.log(new.values.iloc[row] / new.values.iloc[row - 1] / (after / before))
            if abs(difference + np.log(ratio)) <= abs(difference):  # else it is adjusted already
                new = new.adjust_for_split(day, ratio)
    inherited = {
        name: value
        for name in INHERITED_ATTRIBUTES
        if (value := getattr(old.instrument, name)) is not None
        and getattr(new.instrument, name) is None
    }
    return new.with_instrument(**inherited) if inherited else new


def merge_histories(
    old: History, new: History, force: bool = False, revise: bool = False
) -> History:
    """Return `old` with the rows, fields and attributes that only `new` has; `old` itself if none.

    Args:
        force: Accept a merge that cannot be verified.
        revise: Where both have an open, high, low or volume on a fetched row, take the new one.
    """
    if old.origin.kind != new.origin.kind:
        cause = f"is given as {new.origin.kind}, but is held as {old.origin.kind}"
        raise MergeConflictError(new, cause)
    if old.instrument.future != new.instrument.future:
        raise MergeConflictError(new, "and its history must both be given as futures, or neither")
    securities = old.origin.security, new.origin.security
    if all(securities) and len(set(securities)) > 1 and not force:
        cause = "is security {1}, but {0} is held under that name".format(*securities)
        raise MergeConflictError(new, cause)
    stored, added = _move_index_base(old, new), _move_index_base(new, old)
    factors = _compute_scale_factors(stored, added, force, revise)
    if not (is_new := _locate_rows(added, stored) < 0).any():
        is_shared = _locate_rows(added, old) >= 0
        stored, added, factors = old, added.select_rows(is_shared), factors[is_shared]
        is_new = is_new[is_shared]
    times = np.concatenate([stored.times, added.times[is_new]])
    array = np.concatenate([stored.array, (added.array * factors)[is_new]])
    stored_rows: np.ndarray | slice = slice(len(stored.times))
    if is_new.any() and added.times[is_new][0] < stored.times[-1]:
        order = times.argsort()
        times, array = times[order], array[order]
        stored_rows = times.searchsorted(stored.times)
    added_rows = times.searchsorted(added.times)
    is_fetched = np.ones(len(times), bool)
    is_fetched[stored_rows] = stored.is_fetched
    is_fetched[added_rows] &= added.is_fetched
    fields, added_fields = {}, scale_fields(added.fields, factors)
    if (levels := added_fields.get("back_adjusted")) is not None:
        # Each roll shifts a back-adjusted series by a constant, so shift it to the stored level.
        rows = _locate_rows(added, stored)
        row = np.flatnonzero(rows >= 0)[-1]
        shift = stored.fields["back_adjusted"][rows[row]] - levels[row]
        added_fields["back_adjusted"] = levels + shift
    for name in {**stored.fields, **added_fields}:
        fields[name] = merged = np.full(len(times), np.nan)
        merged[stored_rows] = stored.fields.get(name, np.nan)
        if name in added_fields:
            current, given = merged[added_rows], added_fields[name]
            is_taken = np.isnan(current)
            if revise:
                is_revised = np.abs(current - given) > REVISION_TOLERANCE * given
                is_taken |= is_fetched[added_rows] & is_revised
            merged[added_rows] = np.where(is_taken, given, current)
    values = pd.Series(array, _make_index(times.tobytes()), copy=False)
    origin = replace(old.origin, security=new.origin.security or old.origin.security)
    result = History(old.ticker, values, origin, _merge_instruments(old, new), fields)
    result = result.with_fetched_rows(is_fetched)
    if len(times) == len(old.times) and result.has_same_values(old):
        return old if result.has_same_metadata(old) else result
    return _record_source(result, stored, added, float(factors[-1]))


@lru_cache(maxsize=8)  # the tickers of a wide file mostly share their dates
def _make_index(times: bytes) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.frombuffer(times, "M8[ns]"))


def find_conflicting_fields(stored: History, new: History) -> list[str]:
    """Return the fields in which `new` contradicts `stored` on their shared dates."""
    if not new.fields:
        return []
    rows = _locate_rows(new, stored)
    factors = np.where(rows >= 0, stored.array[rows] / new.array, np.nan)
    return [
        name
        for name, values in scale_fields(new.fields, factors).items()
        if name != "back_adjusted"
        and (np.abs(stored.fields[name][rows] - values) > 2 * MAX_ROUNDING_ERROR * values).any()
    ]


def _locate_rows(history: History, other: History) -> np.ndarray:
    """Return the row in `other` of each date of `history`, or -1."""
    rows = other.times.searchsorted(history.times)
    return np.where(other.times.take(rows, mode="clip") == history.times, rows, -1)


def _merge_instruments(old: History, new: History) -> Instrument:
    stored, given = old.instrument, new.instrument
    adjusted = stored.adjusted
    if stored.adjusted != given.adjusted:  # the adjusted source must cover every date
        covering, other = (old, new) if stored.adjusted else (new, old)
        adjusted = bool((_locate_rows(other, covering) >= 0).all())
    splits = given.splits | stored.splits
    for history in (old, new):
        if history.instrument.adjusted and not adjusted:  # its large moves are known to be real
            prices = history.array
            dates = history.dates[1:][is_split_sized(prices[1:] / prices[:-1])]
            splits = dict.fromkeys(dates.strftime("%Y-%m-%d"), 1.0) | splits
    return replace(
        stored,
        adjusted=adjusted,
        splits=splits,
        closes=given.closes or stored.closes,
        currency=given.currency or stored.currency,
        exchange=given.exchange or stored.exchange,
        delay=stored.delay if given.delay is None else given.delay,
        excess=stored.excess or given.excess,
        factor=stored.factor or given.factor,
    )


def _record_source(result: History, old: History, new: History, last_factor: float) -> History:
    sources = dict.fromkeys(old.origin.list_sources() + new.origin.list_sources())
    result = result.with_origin(
        source=new.origin.source,
        column=new.origin.column,
        earlier=[source for source in sources if source != new.origin.source],
        has_base=(new if new.times[0] < old.times[0] else old).origin.has_base,
    )
    if new.times[-1] > old.times[-1]:
        scale = None if new.origin.scale is None else last_factor * new.origin.scale
        result = result.with_origin(scale=scale)
        return result.with_instrument(quote=new.instrument.quote, delisted=new.instrument.delisted)
    if new.times[-1] == old.times[-1] and result.instrument.quote is None:
        return result.with_instrument(quote=new.instrument.quote)
    return result


def _move_index_base(history: History, other: History) -> History:
    """Move a return index's base row to the last date of `other` before its first return."""
    if not history.origin.has_base:
        return history
    earlier = other.dates[other.dates < history.dates[1]]
    if earlier.empty:
        return history
    return replace(history, values=history.values.set_axis(earlier[-1:].append(history.dates[1:])))


def _compute_scale_factors(old: History, new: History, force: bool, revise: bool) -> np.ndarray:
    """Return the factor that brings each new value to the stored scale, or raise a conflict."""
    rows = _locate_rows(new, old)
    is_shared = rows >= 0
    rows = rows[is_shared]
    stored, given = old.array[rows], new.array[is_shared]
    factors = np.ones(len(is_shared))
    if old.origin.kind != "prices":
        differs = ~np.isclose(stored, given, rtol=PRICE_TOLERANCE, atol=PRICE_TOLERANCE)
        if old.origin.kind == "rate" and not len(rows) and not force:
            _check_rate_unit(old, new)
    elif not len(rows):
        return factors * _assume_scale_factor(old, new, force)
    else:
        ratios = stored / given
        # Each row takes the factor of the last shared date, or else of the first.
        factors = ratios[np.maximum(is_shared.cumsum() - 1, 0)]
        # The median, in case the first price is the one that was corrected.
        expected = np.median(ratios[:5]) if len(rows) >= 5 else ratios[0]
        if len(new.dates) == 1:  # a single price is a correction, not a new adjustment
            expected = old.origin.scale or 1.0
        elif len(rows) == 1 and not force:
            _check_single_overlap(old, new, stored[0], given[0])
        rounding = _estimate_rounding_error(stored) + _estimate_rounding_error(given)
        if revise:  # imported rows may be in cents, which the fetched rows among them conceal
            cent_error = np.minimum(0.01 / stored, MAX_ROUNDING_ERROR)
            rounding = np.maximum(rounding, cent_error * ~old.is_fetched[rows])
        tolerance = REVISION_TOLERANCE if revise else PRICE_TOLERANCE
        differs = np.abs(ratios / expected - 1) > tolerance + rounding + rounding[0]
    if differs.any():
        row, dates = int(differs.argmax()), old.dates[rows][differs]
        quantity, texts = "value", [f"{side[row]:g}" for side in (given, stored)]
        if old.origin.kind == "prices" and row:
            quantity = "return"
            texts = [f"{side[row] / side[row - 1] - 1:+.3%}" for side in (given, stored)]
        cause = (
            f"conflicts with its history from {old.origin.source}: "
            f"the {quantity} on {dates[0]:%Y-%m-%d} is {texts[0]}, not {texts[1]}"
        )
        raise MergeConflictError(new, cause, dates)
    return factors


def _estimate_rounding_error(prices: np.ndarray) -> np.ndarray:
    """Return the relative error of prices that were published with few decimals."""
    for decimals in range(2, 7):
        if np.array_equal(prices, prices.round(decimals)):
            return np.minimum(10.0**-decimals / prices, MAX_ROUNDING_ERROR)
    return np.zeros(len(prices))


def _check_single_overlap(old: History, new: History, stored: float, given: float) -> None:
    """One shared day gives a factor but no return to compare, so any ticker's prices would fit."""
    if old.origin.scale is None or new.origin.scale is None or old.origin.has_base:
        return  # the level of an index built from returns is arbitrary
    changes = np.abs(np.log(stored / given / np.array([1, old.origin.scale])))
    is_split = np.abs(changes[:, None] - np.log(COMMON_SPLIT_RATIOS)).min() < SPLIT_TOLERANCE
    if changes.min() > MAX_DIVIDEND and not is_split:
        raise UnverifiedMergeError(
            new,
            f"shares one day with its history, where it is {given:g} for "
            f"{stored / old.origin.scale:g}: it may be another ticker",
        )


def _check_rate_unit(old: History, new: History) -> None:
    """A few rows of a rate do not reveal their unit, but the adjacent stored rows do."""
    early, late = sorted([old.values, new.values], key=lambda values: values.index[0])
    low, high = sorted([abs(early.loc[: late.index[0]].iloc[-1]), abs(late.iloc[0])])
    if high > 1 and high > 50 * low > 0 and (late.index[0] - early.index[-1]).days < 100:
        cause = f"would put {low:g} next to {high:g}, so it may need --unit"
        raise UnverifiedMergeError(new, cause)


def _assume_scale_factor(old: History, new: History, force: bool) -> float:
    """With no shared day, assume no new adjustment, unless the boundary return suggests one."""
    if old.origin.scale is None or new.origin.scale is None:
        cause = "shares no day with the index built from returns"
        raise MergeConflictError(new, f"{cause}; give rows that overlap by a day or more")
    factor = old.origin.scale if new.times[0] > old.times[0] else 1.0
    is_later = new.times[0] > old.times[-1]
    if is_later and abs(np.log(new.array[0] * factor / old.array[-1])) <= STEP_LIMIT_BOUNDS[0]:
        return factor
    start = max(int(old.times.searchsorted(new.times[0])) - VOLATILITY_WINDOW - 1, 0)
    times = np.concatenate([old.times[start:], new.times])
    order = times.argsort(kind="stable")
    prices = np.concatenate([old.array[start:], new.array * factor])[order]
    steps, durations = np.diff(np.log(prices)), np.diff(times[order])
    is_boundary = np.diff(order >= len(old.times) - start)
    limits, median_duration = np.full(len(steps), STEP_LIMIT_BOUNDS[1]), np.median(durations)
    if (~is_boundary).sum() >= MIN_VOLATILITY_ROWS:
        volatility = steps[~is_boundary][-VOLATILITY_WINDOW:].std()
        deviations = volatility * np.sqrt(durations / median_duration)
        limits = np.clip(MAX_STEP_DEVIATIONS * deviations, *STEP_LIMIT_BOUNDS)
    if (is_suspect := is_boundary & (np.abs(steps) > limits)).any() and not force:
        row = int(is_suspect.argmax())
        date = f"{pd.Timestamp(times[order[row + 1]]):%Y-%m-%d}"
        error = UnverifiedMergeError(
            new,
            f"shares no day with its history, and would join it on {date} with a step of "
            f"{np.expm1(steps[row]):+.0%}, likely a split or another adjustment",
        )
        if is_later and durations[row] <= median_duration + MAX_APPEND_GAP:
            error.appended_on, error.is_split_sized = date, bool(is_split_sized(np.exp(steps[row])))
        raise error
    return factor
