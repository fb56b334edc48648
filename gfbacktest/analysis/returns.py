"""Statistics of one return series: tails, calendar periods, drawdowns and rolling windows."""

import math

import numpy as np
import pandas as pd

from gfbacktest.analysis import metrics

TAIL_PROBABILITY = 0.05
MAX_DRAWDOWN_COUNT = 5


def compute_tail_risk(returns: pd.Series) -> dict[str, float]:
    has_tail = len(returns) >= 1 / TAIL_PROBABILITY
    value_at_risk = returns.quantile(TAIL_PROBABILITY) if has_tail else math.nan
    is_varying = metrics.compute_std(returns) > 0
    return {
        "var": value_at_risk,
        "shortfall": returns[returns <= value_at_risk].mean(),
        "worst": returns.min(),
        "skew": returns.skew() if is_varying else math.nan,
        "kurtosis": returns.kurt() if is_varying else math.nan,
    }


def compute_equity(returns: pd.Series) -> pd.Series:
    equity = (1 + returns).cumprod()
    return equity.where(equity < 1e100)  # larger values, from synthetic data, overflow an axis


def compute_yearly_returns(returns: pd.Series) -> pd.Series:
    return (1 + returns).groupby(pd.DatetimeIndex(returns.index).year).prod() - 1


def compute_monthly_returns(returns: pd.Series) -> pd.DataFrame:
    """Return compounded returns as year x month."""
    dates = pd.DatetimeIndex(returns.index)
    return ((1 + returns).groupby([dates.year, dates.month]).prod() - 1).unstack()


def compute_rolling_sharpe(excess: pd.Series, periods_per_year: int) -> pd.Series:
    """Return the Sharpe ratio of the trailing year."""
    window = excess.rolling(max(periods_per_year, 2))
    is_varying = window.max() - window.min() > 1e-12
    return window.mean() / window.std().where(is_varying) * math.sqrt(periods_per_year)


def compute_rolling_volatility(returns: pd.Series, periods_per_year: int) -> pd.Series:
    """Return the annualised volatility of the trailing year."""
    return returns.rolling(max(periods_per_year, 2)).std() * math.sqrt(periods_per_year)


def find_worst_drawdowns(padded_returns: pd.Series) -> pd.DataFrame:
    """Return the deepest drawdowns by peak date. `recovery` is NaT for one that is still open."""
    drawdown, dates = metrics.compute_drawdown(padded_returns).to_numpy(), padded_returns.index
    peaks = np.flatnonzero(drawdown > -1e-12)
    ends, depths = np.append(peaks[1:], len(dates)), np.minimum.reduceat(drawdown, peaks)
    count = min(MAX_DRAWDOWN_COUNT, sum(depths <= -1e-12))
    rows = []
    for index in np.argsort(depths, kind="stable")[:count]:
        peak, end = peaks[index], ends[index]
        recovery = dates[end] if end < len(dates) else pd.NaT
        trough = dates[peak + drawdown[peak:end].argmin()]
        rows.append((dates[peak], depths[index], trough, recovery, min(end, len(dates) - 1) - peak))
    columns = ["Peak", "depth", "trough", "recovery", "length"]
    return pd.DataFrame(rows, columns=columns).set_index("Peak")
