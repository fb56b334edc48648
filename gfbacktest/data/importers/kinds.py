"""Distinguishes prices, returns and rates by their values, and converts between their units."""

import numpy as np
import pandas as pd

from gfbacktest.data.quality import infer_frequency

INDEX_BASE = 100.0
MISSING_PERCENT_CODES = (-99.99, -999.0)  # as in Kenneth French's data library
MIN_SAMPLE_SIZE = 20
# The median absolute return is below these as a decimal, and above them in percent.
MAX_DAILY_DECIMAL_RETURN, MAX_DECIMAL_RETURN = 0.08, 0.25
MIN_PERCENT_RETURN = 0.03  # the lowest plausible median absolute return, in percent
_REMEDY = "Correct it or leave it empty"
# By kind: the exclusive lower bound of a value, and the message for one that violates it.
LOWER_BOUNDS = {
    "prices": (0, f"but a price is above zero. {_REMEDY}; rates need --kind rate."),
    "returns": (-1, "a loss of 100% or more. Correct it; percentages need --kind percent-returns."),
    "percent-returns": (-100, f"a loss of 100% or more. {_REMEDY}."),
    "rate": (-100, f"which is not a rate in percent a year. {_REMEDY}."),
    "indicator": (-np.inf, f"which is too large. {_REMEDY}."),
}
# By unit of a rate: the factor to percent, and whether it is per period rather than per year.
RATE_UNITS = {
    "percent": (1, False),
    "decimal": (100, False),
    "basis-points": (0.01, False),
    "percent-a-period": (1, True),
    "decimal-a-period": (100, True),
}
PERIODS_PER_YEAR = {
    "daily": 252,
    "weekly": 52,
    "fortnightly": 26,
    "monthly": 12,
    "quarterly": 4,
    "yearly": 1,
}
# The lowest plausible maximum of a rate in percent a year: normally, and in `ZERO_RATE_ERA`.
MIN_PEAK_RATE, MIN_PEAK_ZERO_ERA_RATE = 0.25, 0.03
ZERO_RATE_ERA = pd.Timestamp("2008-10-01"), pd.Timestamp("2022-06-30")
MAX_ZERO_RATE_DURATION = pd.Timedelta(days=8 * 365)
MAX_ANNUAL_RATE = 20  # in percent; bounds a plausible rate per period


def detect_kind_mismatch(kind: str, series: list[pd.Series]) -> tuple[int, str] | None:
    """Return the index and apparent kind of a series that is clearly not of `kind`, if any."""
    for index, values in enumerate(series):
        if apparent_kind := _detect_other_kind(kind, values):
            return index, apparent_kind
    # A T-bill's percent returns are as small as decimals, so every series must agree.
    if kind == "percent-returns" and all(map(_is_too_small_for_percent, series)):
        return 0, "returns"
    return None


def _detect_other_kind(kind: str, series: pd.Series) -> str | None:
    if kind == "indicator":
        return None
    values = series.to_numpy()
    magnitude = np.median(np.abs(values))
    if kind == "rate":
        return "prices" if magnitude > 100 else None
    if kind == "prices":
        if values.min() > 0:
            is_returns = is_positive_returns(values)
        else:
            is_returns = magnitude < 10 and np.diff(values < 0).sum() > 0.15 * len(values)
        return _infer_return_kind(series) if is_returns else None
    if values.min() > 0 and magnitude > (3 if len(values) >= MIN_SAMPLE_SIZE else 10):
        return "prices"
    return "percent-returns" if kind == "returns" != _infer_return_kind(series) else None


def is_positive_returns(values: np.ndarray) -> bool:
    """Whether positive values, which may include NaN, are too small and erratic to be prices."""
    if (values >= 0.2).any() or len(values := values[~np.isnan(values)]) <= 2:
        return False
    return bool(np.median(np.abs(np.diff(np.log(values)))) > 0.3)


def _infer_return_kind(returns: pd.Series) -> str:
    is_long = len(returns) >= MIN_SAMPLE_SIZE
    is_daily = is_long and infer_frequency(returns.index.to_numpy()) == "daily"
    threshold = MAX_DAILY_DECIMAL_RETURN if is_daily else MAX_DECIMAL_RETURN
    return "percent-returns" if np.median(np.abs(returns)) > threshold else "returns"


def _is_too_small_for_percent(returns: pd.Series) -> bool:
    is_small = np.median(np.abs(returns)) < MIN_PERCENT_RETURN and returns.abs().max() < 0.5
    return is_small and len(returns) > 2 and (returns < 0).mean() > 0.15


def is_cash_return(returns: pd.Series) -> bool:
    """Whether the returns are smooth and rarely negative, like a Treasury bill's."""
    is_smooth = returns.diff().abs().median() <= returns.abs().mean() / 2
    return bool(is_smooth and (returns < 0).mean() < 0.1)


def is_too_low_for_annual_percent(rate: pd.Series, may_be_per_period: bool) -> bool:
    """Whether a rate looks like a decimal, or like a percentage per day or month."""
    peak, first, last = rate.abs().max(), rate.index[0], rate.index[-1]
    is_in_era = ZERO_RATE_ERA[0] <= first and last <= ZERO_RATE_ERA[1]
    if is_in_era and last - first < MAX_ZERO_RATE_DURATION:
        return 0 < peak < MIN_PEAK_ZERO_ERA_RATE and (last - first).days > 365
    periods = PERIODS_PER_YEAR[infer_frequency(rate.index.to_numpy())]
    min_peak = max(MIN_PEAK_RATE, MAX_ANNUAL_RATE / periods * (may_be_per_period and periods >= 12))
    return 0 < peak < min_peak and len(rate) >= min(MIN_SAMPLE_SIZE, max(periods, 4))


def to_annual_percent(rate: pd.Series, unit: str) -> pd.Series:
    """Convert a rate in one of `RATE_UNITS`. A rate per period is compounded."""
    percent_factor, is_per_period = RATE_UNITS[unit]
    if not is_per_period:
        return rate * percent_factor
    periods = PERIODS_PER_YEAR[infer_frequency(rate.index.to_numpy())]
    if periods == 252 and pd.DatetimeIndex(rate.index).day_of_week.nunique() == 7:
        periods = 365
    return 100 * ((1 + rate * percent_factor / 100) ** periods - 1)


def compound_returns(returns: pd.Series, calendar: pd.DatetimeIndex) -> pd.Series:
    """Compound decimal returns into an index that starts one `calendar` row before the first.

    A date with no return gets no level, and the next return applies to the last level.
    """
    row = calendar.searchsorted(returns.index[0])
    base_date = calendar[row - 1] if row else _compute_previous_period(calendar)
    levels = np.cumprod(np.concatenate([[INDEX_BASE], 1 + returns.to_numpy()]))
    return pd.Series(levels, returns.index.insert(0, base_date))


def _compute_previous_period(calendar: pd.DatetimeIndex) -> pd.Timestamp:
    first, frequency = calendar[0], infer_frequency(calendar.to_numpy())
    if frequency == "daily":
        return first - (pd.offsets.BDay() if calendar.day_of_week.max() < 5 else pd.offsets.Day())
    if day_count := {"weekly": 7, "fortnightly": 14}.get(frequency):
        return first - pd.Timedelta(days=day_count)
    previous = first - pd.DateOffset(months=12 // PERIODS_PER_YEAR[frequency])
    return previous + pd.offsets.MonthEnd(0) if first.is_month_end else previous
