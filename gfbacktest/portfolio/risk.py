"""Predicted risk: each target's volatility, and a factor model of their correlations."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.jit import compile_kernel

# Volatility clusters for about a month, and then reverts to its one-year level.
SHORT_HALF_LIFE, LONG_HALF_LIFE, LONG_TERM_WEIGHT = 20, 252, 0.3
MIN_PERIODS = 10
CORRELATION_WINDOW = 504
FACTOR_COUNT = 5
SHRINKAGE = 0.5  # of correlations toward zero, before they are inverted
MAX_Z_SCORE = 5
VECTORIZE_SUMS = {"reassoc", "contract"}  # fastmath flags


class RiskModel(NamedTuple):
    """A causal factor model. Correlations are re-estimated every `refit_interval` rows.

    Attributes:
        volatility: Row x target volatility per period; 0 where a target cannot be held.
        loadings: Estimate x factor x target, of standardised returns.
        specific_variance: Estimate x target share of variance that the factors do not explain.
    """

    volatility: np.ndarray
    loadings: np.ndarray
    specific_variance: np.ndarray
    refit_interval: int

    def predict_variance(self, weights: np.ndarray) -> np.ndarray:
        """Return the variance of each row of `weights`."""
        return _compute_row_variances(np.ascontiguousarray(weights), self)

    def decorrelate(self, scores: np.ndarray, shrinkage: float = SHRINKAGE) -> np.ndarray:
        """Multiply each row by the inverse of its shrunk correlations, by Woodbury's identity."""
        result = np.empty_like(scores)
        for index, loadings in enumerate(self.loadings * np.sqrt(1 - shrinkage)):
            rows = slice(index * self.refit_interval, (index + 1) * self.refit_interval)
            specific = shrinkage + (1 - shrinkage) * self.specific_variance[index]
            scaled = loadings / specific
            hedges = np.linalg.solve(np.eye(len(loadings)) + scaled @ loadings.T, scaled)
            result[rows] = scores[rows] / specific - scores[rows] @ scaled.T @ hedges
        return result


def estimate_risk_model(
    returns: pd.DataFrame, is_eligible: np.ndarray, periods: int, factor_count: int = FACTOR_COUNT
) -> RiskModel:
    """Return the model for the last `len(is_eligible)` rows of `returns`."""
    squares = returns**2
    short_term, long_term = (
        squares.ewm(halflife=half_life, min_periods=MIN_PERIODS).mean().to_numpy()
        for half_life in (SHORT_HALF_LIFE, LONG_HALF_LIFE)
    )
    variance = (1 - LONG_TERM_WEIGHT) * short_term + LONG_TERM_WEIGHT * long_term
    volatility = np.sqrt(variance, order="C")
    volatility[~(volatility > 1e-10)] = np.inf  # unknown, or a constant price
    z_scores = np.zeros(volatility.shape)
    z_scores[1:] = returns.fillna(0).to_numpy()[1:] / volatility[:-1]
    np.clip(z_scores, -MAX_Z_SCORE, MAX_Z_SCORE, out=z_scores)

    first_row, refit_interval = len(returns) - len(is_eligible), max(periods // 4, 1)
    random_basis = np.random.default_rng(0).standard_normal((CORRELATION_WINDOW, 2 * factor_count))
    loadings = np.array(
        [
            _estimate_loadings(z_scores[: row + 1][-CORRELATION_WINDOW:], random_basis)
            for row in range(first_row, len(returns), refit_interval)
        ]
    )
    specific_variance = np.maximum(1 - (loadings**2).sum(axis=1), 0)
    volatility = volatility[first_row:]
    volatility = np.where(is_eligible & (volatility < np.inf), volatility, 0)
    return RiskModel(volatility, loadings, specific_variance, refit_interval)


def convert_to_risk_units(forecasts: np.ndarray, volatility: np.ndarray) -> np.ndarray:
    """Divide `forecasts` by `volatility` to a power between 0 and 1.

    The power is the expanding regression slope of log |forecast| on log volatility: 1 for expected
    returns, and 0 for signs, ranks and z-scores.
    """
    is_nonzero = forecasts != 0
    log_size = np.log(np.abs(forecasts) + ~is_nonzero)
    log_volatility = np.log(volatility) * is_nonzero
    count = np.maximum(is_nonzero.sum(axis=1).cumsum(), 1)

    def compute_expanding_mean(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", left, right).cumsum() / count

    mean = compute_expanding_mean(log_volatility, is_nonzero)
    covariance = compute_expanding_mean(log_volatility, log_size)
    covariance -= mean * compute_expanding_mean(log_size, is_nonzero)
    variance = compute_expanding_mean(log_volatility, log_volatility) - mean**2
    exponent = np.clip(covariance / np.maximum(variance, 1e-3), 0, 1)
    return forecasts * np.exp(exponent[:, None] * (mean[:, None] - log_volatility))


def _estimate_loadings(z_scores: np.ndarray, random_basis: np.ndarray) -> np.ndarray:
    """Return factor x target loadings by probabilistic PCA, in time linear in the targets."""
    loadings = np.zeros((random_basis.shape[1] // 2, z_scores.shape[1]))
    norms = np.sqrt(np.einsum("ij,ij->j", z_scores, z_scores))
    columns = np.flatnonzero(norms)
    factor_count = min(len(loadings), len(columns) // 2, len(z_scores) // MIN_PERIODS)
    if factor_count:
        z_scores = z_scores[:, columns] / norms[columns]
        basis = random_basis[: len(z_scores)]
        for _ in range(2):  # power iterations
            basis = np.linalg.qr(z_scores @ (z_scores.T @ basis))[0]
        _, singular_values, directions = np.linalg.svd(basis.T @ z_scores, full_matrices=False)
        eigenvalues = singular_values[:factor_count] ** 2
        noise_variance = (len(columns) - eigenvalues.sum()) / (len(columns) - factor_count)
        scales = np.sqrt(np.maximum(eigenvalues - noise_variance, 0))
        loadings[:factor_count, columns] = scales[:, None] * directions[:factor_count]
    return loadings


@compile_kernel(fastmath=VECTORIZE_SUMS)
def compute_portfolio_variance(
    risks: np.ndarray, loadings: np.ndarray, specific_variance: np.ndarray
) -> float:
    """`risks` is each weight of one portfolio times its target's volatility."""
    variance = 0.0
    for j in range(len(risks)):
        variance += risks[j] ** 2 * specific_variance[j]
    for k in range(len(loadings)):
        exposure = 0.0
        for j in range(len(risks)):
            exposure += risks[j] * loadings[k, j]
        variance += exposure**2
    return variance


@compile_kernel()
def _compute_row_variances(weights: np.ndarray, risk: RiskModel) -> np.ndarray:
    volatility, loadings, specific_variance, refit_interval = risk
    variances, risks = np.empty(len(weights)), np.empty(weights.shape[1])
    for t in range(len(weights)):
        for j in range(len(risks)):
            risks[j] = weights[t, j] * volatility[t, j]
        index = t // refit_interval
        variances[t] = compute_portfolio_variance(risks, loadings[index], specific_variance[index])
    return variances
