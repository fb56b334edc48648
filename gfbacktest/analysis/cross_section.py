"""Cross-sectional forecast statistics. Every frame is date x asset.

Row t of `forecast` is known at close t, and row t of `realized` is the return that followed.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gfbacktest.analysis.correlation import compute_pearson, compute_spearman, rank_rows
from gfbacktest.analysis.inference import mean_interval
from gfbacktest.analysis.metrics import MIN_ASSET_COUNT

__all__ = [
    "compute_ic_by_delay",
    "daily_ic",
    "estimate_half_life",
    "ic_decay",
    "quantile_returns",
    "quantile_turnover",
    "quantiles",
]

HORIZONS = (1, 2, 5, 10, 21, 63)
DELAYS = (0, 1, 2, 3, 5, 10, 21, 63)


def daily_ic(forecast: pd.DataFrame, realized: pd.DataFrame, rank: bool = False) -> pd.Series:
    """Return each date's correlation across assets; NaN with under three, or if all are equal.

    Args:
        forecast: Any score, higher for an asset that should do better.
        realized: The forward returns.
        rank: Spearman's correlation instead of Pearson's.

    Example:
        >>> returns = prices.pct_change()
        >>> float(daily_ic(returns, 2 * returns, rank=True).mean().round(6))
        1.0
    """
    arrays = forecast.to_numpy(dtype=float), realized.reindex_like(forecast).to_numpy(dtype=float)
    return pd.Series(
        (compute_spearman if rank else compute_pearson)(*arrays, MIN_ASSET_COUNT), forecast.index
    )


def quantiles(forecast: pd.DataFrame, count: int = 5) -> pd.DataFrame:
    """Return each asset's quantile by date, from 1 (lowest) to `count`. Ties share a quantile.

    Args:
        forecast: Any score. A day on which all the scores are equal has no quantiles.
        count: The number of quantiles.

    Example:
        >>> quantiles(pd.DataFrame([[0.3, -0.1, 0.2, 0.0]]), 2).iloc[0].tolist()
        [2.0, 1.0, 2.0, 1.0]
    """
    groups = assign_quantiles(rank_rows(forecast.to_numpy(dtype=float)), count)
    return pd.DataFrame(groups, forecast.index, forecast.columns)


def assign_quantiles(ranks: np.ndarray, count: int) -> np.ndarray:
    """Convert date x asset `ranks`, which start at 1, to quantiles from 1 to `count`."""
    max_offset = np.isfinite(ranks).sum(axis=1, keepdims=True) - 1.0
    max_offset[~(np.fmax.reduce(ranks, axis=1) > np.fmin.reduce(ranks, axis=1))] = math.nan
    return np.ceil((ranks - 1) * (count / max_offset) - 1e-9).clip(min=1)


def quantile_returns(groups: pd.DataFrame, realized: pd.DataFrame) -> pd.DataFrame:
    """Return date x quantile: each quantile's mean return minus the mean of all their assets.

    Args:
        groups: From `quantiles`.
        realized: The forward returns.

    Example:
        >>> groups = pd.DataFrame([[2, 1, 2, 1]])
        >>> quantile_returns(groups, pd.DataFrame([[4, 1, 2, 1]])).iloc[0].tolist()
        [-1.0, 1.0]
    """
    returns = realized.reindex_like(groups).to_numpy(dtype=float)
    labels = np.where(np.isnan(returns), 0, np.nan_to_num(groups.to_numpy())).astype(int)
    width = labels.max(initial=0) + 1
    cells = (labels + width * np.arange(len(labels))[:, None]).ravel()
    totals, counts = (
        pd.DataFrame(np.bincount(cells, weights, width * len(labels)).reshape(-1, width)[:, 1:])
        for weights in (returns.ravel(), None)
    )
    means = (totals / counts).sub(totals.sum(axis=1) / counts.sum(axis=1), axis=0)
    return means.set_axis(groups.index).set_axis(range(1, width), axis=1)


def quantile_turnover(groups: pd.DataFrame, quantile: int) -> pd.Series:
    """Return the share of a quantile's assets that were not in it on the previous date.

    Args:
        groups: From `quantiles`.
        quantile: The quantile's number.

    Example:
        >>> quantile_turnover(pd.DataFrame([[2, 2, 1, 1], [2, 1, 2, 1]]), 2).tolist()
        [nan, 0.5]
    """
    is_member = groups.to_numpy() == quantile
    sizes = pd.Series(is_member.sum(axis=1), groups.index)
    entry_counts = np.append(0, (is_member[1:] & ~is_member[:-1]).sum(axis=1))
    return (entry_counts / sizes).where(sizes.shift() > 0)


def ic_decay(
    forecast: pd.DataFrame, close: pd.DataFrame, horizons: Sequence[int] = HORIZONS, step: int = 1
) -> pd.DataFrame:
    """Return the mean rank IC with the cumulative return over each horizon, and its 95% interval.

    Args:
        forecast: Any score.
        close: Prices, on the forecast's dates and any later ones.
        horizons: Rows from the forecast's close to the one that ends the return.
        step: The stride at which dates are sampled.

    Example:
        >>> ic_decay(prices.pct_change(20), prices, [1, 5]).columns.tolist()
        ['estimate', 'low', 'high']
    """
    windows = {horizon: (0, horizon) for horizon in horizons}
    return _compute_window_ics(forecast, close, windows, step).rename_axis("horizon")


def compute_ic_by_delay(
    forecast: pd.DataFrame, close: pd.DataFrame, delays: Sequence[int] = DELAYS, step: int = 1
) -> pd.DataFrame:
    """Return the mean rank IC with the one-row return after each delay, and its 95% interval.

    Args:
        forecast: Any score.
        close: Prices, on the forecast's dates and any later ones.
        delays: Rows from the forecast's close to the one that starts the return.
        step: The stride at which dates are sampled.
    """
    windows = {delay: (delay, delay + 1) for delay in delays}
    return _compute_window_ics(forecast, close, windows, step).rename_axis("delay")


def estimate_half_life(ic_by_delay: pd.DataFrame) -> float:
    """Return the delay, linearly interpolated, at which the IC falls to half of its first value.

    It is NaN if the first IC is not significant, and infinite if the IC never falls that far.

    Args:
        ic_by_delay: From `compute_ic_by_delay`.
    """
    first = ic_by_delay.iloc[0]
    if not first["low"] * first["high"] > 0:
        return math.nan
    ratios = (ic_by_delay["estimate"] / first["estimate"]).dropna()
    if not (ratios <= 0.5).any():
        return math.inf
    crossing = int((ratios <= 0.5).argmax())
    segment = ratios.iloc[[crossing, crossing - 1]]
    return float(np.interp(0.5, segment, segment.index))


def _compute_window_ics(
    forecast: pd.DataFrame, close: pd.DataFrame, windows: dict[int, tuple[int, int]], step: int
) -> pd.DataFrame:
    """Each window is the offsets, in rows after the forecast, of a return's start and end."""
    sample, prices = forecast.iloc[::step], close[forecast.columns].to_numpy(dtype=float)
    rows, intervals = close.index.get_indexer(sample.index), {}
    for key, (start, end) in windows.items():
        is_complete = (rows >= 0) & (rows + end < len(prices))
        returns = prices[rows[is_complete] + end] / prices[rows[is_complete] + start] - 1
        ics = compute_spearman(sample.to_numpy(dtype=float)[is_complete], returns, MIN_ASSET_COUNT)
        intervals[key] = mean_interval(pd.Series(ics), math.ceil((end - start) / step))
    return pd.DataFrame.from_dict(intervals, "index", columns=["estimate", "low", "high"])
