"""The built-in sizing steps, and the scaling of forecasts that precedes them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.portfolio.policies import BufferedSelection
from gfbacktest.portfolio.sizing.protocol import (
    MIN_RETURN_COUNT,
    SizingResult,
    SizingStep,
    declare_step,
)
from gfbacktest.portfolio.validation import validate_positive

if TYPE_CHECKING:
    from gfbacktest.portfolio.construction import PolicyInputs

PEAK_HEADROOM = 1.2


def scale_by_peak(forecasts: pd.DataFrame, peak: np.ndarray) -> pd.DataFrame:
    """Divide each row of `forecasts` by 1.2 times its training `peak`, as the paper does.

    A row has one divisor, raised where a result would exceed 1, so order and ratios are preserved.
    Where `peak` is NaN, the largest forecast so far is used.
    """
    values = forecasts.to_numpy()
    row_maxima = np.fmax.reduce(np.abs(values), axis=1)
    peak = np.where(np.isnan(peak), np.fmax.accumulate(row_maxima), peak)
    divisor = np.fmax(PEAK_HEADROOM * peak, row_maxima)
    scaled = values / np.where(divisor > 0, divisor, 1)[:, None]
    return pd.DataFrame(scaled, forecasts.index, forecasts.columns, copy=False)


def unscaled() -> SizingStep[pd.DataFrame]:
    """As the first step, passes the forecasts to the next one in their own units.

    Example:
        >>> sizing = (gf.unscaled(), lambda forecasts, market: 50 * forecasts, gf.cap(1))
    """

    @declare_step("unscaled", takes_forecasts=True)
    def get_forecasts(forecasts: pd.DataFrame, market: Market) -> pd.DataFrame:
        return forecasts

    return get_forecasts


def smooth(days: int = 20) -> SizingStep[pd.DataFrame]:
    """A moving average of the weights, over fewer rows at the start.

    Args:
        days: Rows in the average.

    Example:
        >>> gf.smooth(2)(pd.DataFrame({"A": [1.0, 0.0, 0.0]}), None)["A"].tolist()
        [1.0, 0.5, 0.0]
    """
    validate_positive("smooth", days=days)

    @declare_step(f"{days}-period moving average" if days > 1 else "")
    def smooth_weights(weights: pd.DataFrame, market: Market) -> pd.DataFrame:
        return weights.rolling(days, min_periods=1).mean()

    return smooth_weights


def vol_target(volatility: float = 0.2, days: int = 60) -> SizingStep[pd.DataFrame]:
    """Scales the portfolio to a volatility, estimated from the trailing returns of its weights.

    Args:
        volatility: The target annual standard deviation; 0.2 is 20%.
        days: Rows over which the volatility is measured.

    Example:
        >>> sizing = (gf.smooth(5), gf.vol_target(0.10), gf.cap(1))
    """
    validate_positive("vol_target", volatility=volatility, days=days)
    min_periods = min(days, MIN_RETURN_COUNT)

    @declare_step(
        f"{100 * volatility:g}% volatility target", warm_up=min_periods, only_rescales=True
    )
    def scale_to_volatility(weights: pd.DataFrame, market: Market) -> pd.DataFrame:
        returns = market.returns.loc[weights.index, weights.columns]
        portfolio_returns = (weights.shift() * returns).sum(axis=1, min_count=1)
        deviation = portfolio_returns.rolling(days, min_periods=min_periods).std()
        multiplier = volatility / (deviation.where(deviation > 1e-14) * np.sqrt(market.periods))
        return weights * multiplier.fillna(0).to_numpy()[:, None]

    return scale_to_volatility


def cap(gross: float = 2) -> SizingStep[pd.DataFrame]:
    """Scales the portfolio down where it exceeds a gross leverage. Frozen holdings count.

    Args:
        gross: The maximum sum of absolute weights.

    Example:
        >>> gf.cap(1)(pd.DataFrame([[1.5, -0.5]]), None).iloc[0].tolist()
        [0.75, -0.25]
    """
    validate_positive("cap", gross=gross)

    @declare_step(f"gross leverage limit {gross:g}x", gross_limit=gross, only_rescales=True)
    def limit_gross(weights: pd.DataFrame, market: Market) -> pd.DataFrame:
        values = weights.to_numpy()
        divisor = np.maximum(np.nansum(np.abs(values), axis=1, keepdims=True) / gross, 1)
        values = np.clip(values / divisor, -gross, gross)
        return pd.DataFrame(values, weights.index, weights.columns, copy=False)

    return limit_gross


def long_only() -> SizingStep[pd.DataFrame]:
    """Replaces every short position with cash.

    Example:
        >>> gf.long_only()(pd.DataFrame([[0.5, -0.5]]), None).iloc[0].tolist()
        [0.5, 0.0]
    """

    @declare_step("long only", is_long_only=True)
    def drop_shorts(weights: pd.DataFrame, market: Market) -> pd.DataFrame:
        return weights.clip(lower=0)

    return drop_shorts


def market_neutral() -> SizingStep[pd.DataFrame]:
    """Subtracts each day's mean weight, so that longs and shorts are equal in value.

    Example:
        >>> gf.market_neutral()(pd.DataFrame([[1.0, 0.0]]), None).iloc[0].tolist()
        [0.5, -0.5]
    """

    @declare_step("market-neutral", is_market_neutral=True)
    def demean_weights(weights: pd.DataFrame, market: Market) -> pd.DataFrame:
        demeaned = weights - weights.mean(axis=1).to_numpy()[:, None]
        # A later step would otherwise lever up the rounding error.
        return demeaned.mask(demeaned.abs() < 1e-12, 0)

    return demean_weights


def top(count: int, bottom: int = 0, buffer: int = 0, max_swaps: int | None = None) -> SizingStep:
    """Holds each day's highest in equal weights that sum to 1. Ties share the last positions.

    With `buffer` or `max_swaps`, kept holdings drift, and purchases share what sales have freed.

    Args:
        count: How many of the highest to hold; may be 0 if `bottom` is given.
        bottom: How many of the lowest share a weight of -1.
        buffer: A holding is kept until it ranks below `count + buffer`.
        max_swaps: The most holdings that are replaced at a rebalance, on each side.

    Example:
        >>> gf.top(2, bottom=1)(pd.DataFrame([[0.3, 0.1, 0.2, -0.4]]), None).iloc[0].tolist()
        [0.5, 0.0, 0.5, -1.0]
    """
    counts = {
        name: value for name, value in {"count": count, "bottom": bottom}.items() if np.any(value)
    }
    validate_positive("top", **counts or {"count": 0}, buffer=buffer or None, max_swaps=max_swaps)
    sides = [(sign, int(size)) for sign, size in ((1, count), (-1, bottom)) if size]
    labels = [f"top {size}" if sign > 0 else f"short the bottom {size}" for sign, size in sides]
    labels += [f"buffer of {buffer:g}"] * bool(buffer)
    labels += [f"at most {max_swaps} replaced a rebalance"] * bool(max_swaps)
    uses_holdings = bool(buffer or max_swaps)

    @declare_step(", ".join(labels), uses_holdings=uses_holdings)
    def select_by_rank(weights: pd.DataFrame, market: Market) -> pd.DataFrame | SizingResult:
        values, result = weights.to_numpy().round(12), np.zeros(weights.shape)
        for sign, size in sides:
            scores = np.where(np.isnan(values), -np.inf, sign * values)
            index = max(values.shape[1] - size, 0)
            threshold = np.partition(scores, index)[:, [index]]
            is_above, is_tied = scores > threshold, sign * values == threshold
            remaining = size - is_above.sum(axis=1, keepdims=True)
            shares = is_above + is_tied * remaining / is_tied.sum(axis=1, keepdims=True).clip(min=1)
            result += sign * shares / shares.sum(axis=1, keepdims=True).clip(min=1)
        frame = pd.DataFrame(result, weights.index, weights.columns, copy=False)
        if not uses_holdings:
            return frame

        def make_policy(inputs: PolicyInputs, final_weights: pd.DataFrame) -> BufferedSelection:
            sizes = int(count), int(bottom), int(buffer), max_swaps and int(max_swaps)
            is_hedged = bool(inputs.constraints and inputs.constraints.exposure_limits)
            return BufferedSelection(values, *sizes, inputs.traits.gross_limit, is_hedged)

        return SizingResult(frame, None, make_policy)

    return select_by_rank
