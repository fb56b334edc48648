"""The compiled recursions of calibrated sizing."""

import numpy as np

from gfbacktest.jit import compile_kernel
from gfbacktest.portfolio.risk import VECTORIZE_SUMS, RiskModel, compute_portfolio_variance


@compile_kernel(fastmath=VECTORIZE_SUMS)
def track_aim_portfolio(
    aim: np.ndarray,
    alpha: float,
    band_width: float,
    band_scales: np.ndarray,
    variance_alpha: float,
    max_volatility: float,
    risk: RiskModel,
) -> np.ndarray:
    """Return `aim` smoothed by `alpha`, and scaled to a mean predicted variance of 1.

    That mean is exponential with `variance_alpha`, and no row exceeds `max_volatility`. A weight
    changes only when it leaves its no-trade band, whose half-width is `band_width` x `band_scales`
    x the RMS risk of one position.
    """
    volatility, loadings, specific_variance, refit_interval = risk
    row_count, target_count = aim.shape
    result = np.zeros(aim.shape)
    smoothed, risks, held = np.zeros(target_count), np.zeros(target_count), np.zeros(target_count)
    mean_variance = mean_square_risk = total_weight = 0.0
    for t in range(row_count):
        square_risk, eligible_count = 0.0, 0
        for j in range(target_count):
            smoothed[j] += alpha * (aim[t, j] - smoothed[j])
            risks[j] = smoothed[j] * volatility[t, j]
            square_risk += risks[j] ** 2
            eligible_count += volatility[t, j] > 0
        index = t // refit_interval
        variance = compute_portfolio_variance(risks, loadings[index], specific_variance[index])
        if variance == 0 and total_weight == 0:
            continue
        total_weight += variance_alpha * (1 - total_weight)
        mean_variance += variance_alpha * (variance - mean_variance)
        square_risk /= max(eligible_count, 1)
        mean_square_risk += variance_alpha * (square_risk - mean_square_risk)
        divisor = max(mean_variance / total_weight, variance / max_volatility**2)
        scale = 1 / np.sqrt(divisor) if divisor > 0 else 0.0
        band_unit = band_width * np.sqrt(mean_square_risk / total_weight) * scale
        for j in range(target_count):
            center, band = smoothed[j] * scale, band_scales[t, j] * band_unit
            held[j] = min(max(held[j], center - band), center + band) * (volatility[t, j] > 0)
            result[t, j] = held[j]
    return result


@compile_kernel()
def filter_posterior_means(
    returns: np.ndarray, means: np.ndarray, prior: np.ndarray, hazard: np.ndarray
) -> np.ndarray:
    """Return row x column: the probability that the column is the best, times its mean return.

    A hidden Markov filter for returns with a variance near 1. The state is a column and one of
    `means`. On each row it is redrawn from `prior` with probability `hazard`.
    """
    row_count, column_count = returns.shape
    posterior, result = np.empty((column_count, len(means))), np.zeros(returns.shape)
    for c in range(column_count):
        for k in range(len(means)):
            posterior[c, k] = prior[k] / column_count
    for t in range(row_count):
        total = redrawn = 0.0
        for c in range(column_count):
            for k in range(len(means)):
                # Using the squared return as its variance bounds one row's likelihood ratio.
                gain = means[k] * returns[t, c]
                posterior[c, k] *= np.exp(max(gain - gain**2 / 2, -30.0))
                total += posterior[c, k]
                redrawn += posterior[c, k] * hazard[k] / column_count
        for c in range(column_count):
            for k in range(len(means)):
                posterior[c, k] = (posterior[c, k] * (1 - hazard[k]) + redrawn * prior[k]) / total
                result[t, c] += posterior[c, k] * means[k]
    return result


@compile_kernel(fastmath=VECTORIZE_SUMS)
def compute_gross_weights(base: np.ndarray, tilt: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return row x fraction: the sum of absolute weights of `base + fraction * tilt`."""
    result = np.empty((len(base), len(fractions)))
    for t in range(len(base)):
        for k, fraction in enumerate(fractions):
            total = 0.0
            for j in range(base.shape[1]):
                total += abs(base[t, j] + fraction * tilt[t, j])
            result[t, k] = total
    return result
