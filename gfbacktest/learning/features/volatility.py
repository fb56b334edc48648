"""Each asset's trailing volatility: the unit of pooled features and labels."""

import numpy as np
import pandas as pd

ASSET_HALF_LIFE = 90  # a single asset's volatility needs many rows to estimate
COMMON_HALF_LIFE = 5  # volatility that all assets share can be estimated from a few days
MIN_RETURN_COUNT = 20
PRIOR_ASSET_COUNT = 100  # the weight of a date's expected dispersion, in assets
STD_TO_MEAN_ABSOLUTE_RATIO = 1.35  # of daily returns, whose tails are fat; 1.25 for a normal


def estimate_volatility(returns: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Forecast the next return's standard deviation: a slow asset level times a common factor.

    Absolute returns are averaged, not squares, so that one jump does not set the level for months.

    Args:
        returns: Date x asset, missing where an asset did not trade.
        is_member: Date x asset, true where an asset contributes to the shared factor.

    Returns:
        Date x asset; missing until an asset has 20 returns, not all zero.

    Example:
        >>> returns = np.random.default_rng(0).standard_t(5, (500, 20)) * 0.01 / (5 / 3) ** 0.5
        >>> round(float(estimate_volatility(returns, np.ones((500, 20), bool))[100:].mean()), 3)
        0.01
    """
    magnitudes = np.abs(returns)
    asset_level = _compute_ewma(magnitudes, ASSET_HALF_LIFE, MIN_RETURN_COUNT)
    ratios = magnitudes[1:] / asset_level[:-1]
    is_valid = is_member[1:] & ~np.isnan(ratios)
    # One pseudo-observation of 1 stabilises the mean in a small universe.
    ratio_sums = np.minimum(ratios, 10).sum(axis=1, where=is_valid) + 1
    mean_ratios = ratio_sums / (is_valid.sum(axis=1) + 1)
    common_factor = _compute_ewma(np.r_[1, mean_ratios][:, None], COMMON_HALF_LIFE, 1)
    return STD_TO_MEAN_ABSOLUTE_RATIO * asset_level * common_factor


def standardise_returns(returns: np.ndarray, volatility: np.ndarray, limit: float) -> np.ndarray:
    """Divide each return by the previous row's `volatility`, and clip it to +-`limit`."""
    scaled = np.full(returns.shape, np.nan)
    np.divide(returns[1:], volatility[:-1], out=scaled[1:])
    return scaled.clip(-limit, limit, out=scaled)


def normalise_dispersion(returns: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Divide standardised returns by their date's dispersion, shrunk toward 1."""
    is_valid = is_member & ~np.isnan(returns)
    sums = STD_TO_MEAN_ABSOLUTE_RATIO * np.abs(returns).sum(axis=1, where=is_valid)
    dispersion = (sums + PRIOR_ASSET_COUNT) / (is_valid.sum(axis=1) + PRIOR_ASSET_COUNT)
    return returns / dispersion[:, None]


def _compute_ewma(values: np.ndarray, half_life: int, min_count: int) -> np.ndarray:
    frame = pd.DataFrame(values, copy=False)
    mean = frame.ewm(halflife=half_life, min_periods=min_count, ignore_na=True).mean().to_numpy()
    return np.ascontiguousarray(np.where(mean > 1e-9, mean, np.nan))
