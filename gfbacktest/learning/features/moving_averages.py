"""The default features of a model for one asset."""

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market

WINDOWS = (1, 5, 10, 20, 126)
WARM_UP_ROWS = max(WINDOWS)


def moving_averages(market: Market, windows: tuple[int, ...] = WINDOWS) -> pd.DataFrame:
    """Each universe member's mean return over its last trading days, named like `XLK_20`.

    All of a ticker's columns start on the date when its longest window is full. In a run with an
    index, they are missing while the ticker is not a member.

    Args:
        market: Features are computed for its universe.
        windows: The window lengths, in trading days.

    Example:
        >>> def features(market):
        ...     return gf.moving_averages(market, windows=(5, 63))
    """
    names = [f"{ticker}_{window}" for ticker in market.universe for window in windows]
    means = np.full((len(market.universe), len(windows), len(market.dates)), np.nan)
    all_returns = market.returns[market.universe].to_numpy().T
    for ticker_means, returns in zip(means, all_returns, strict=True):
        traded = np.flatnonzero(~np.isnan(returns))
        for mean, window in zip(ticker_means, windows, strict=True):
            mean[traded[window - 1 :]] = _compute_moving_sum(returns[traded], window) / window
        ticker_means[:, traded[: max(windows) - 1]] = np.nan
    if "members" in market.fields:
        is_non_member = ~market.members[market.universe].to_numpy(bool).T[:, None]
        np.copyto(means, np.nan, where=is_non_member)
    return pd.DataFrame(means.reshape(len(names), -1).T, market.dates, names, copy=False)


def compute_moving_average_warm_up(market: Market) -> int:
    """Return the number of rows before any universe member has its moving averages."""
    is_ready = (market.returns[market.universe].notna().cumsum() >= WARM_UP_ROWS).any(axis=1)
    return max(WARM_UP_ROWS, int((~is_ready).sum()))


def _compute_moving_sum(values: np.ndarray, window: int) -> np.ndarray:
    """Sum full windows recursively. A running sum's rounding would depend on earlier rows."""
    if window == 1:
        return values
    half = window // 2
    halves = _compute_moving_sum(values, half)
    sums = halves[:-half] + halves[half:]
    return sums[:-1] + values[window - 1 :] if window % 2 else sums
