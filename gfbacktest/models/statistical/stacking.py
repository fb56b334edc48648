"""Stacking weights and a test of skill, both from out-of-fold errors."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit

from gfbacktest.models.statistical.horseshoe import compress_design

RESAMPLE_COUNT = 60
OUTLIER_THRESHOLD = 3  # times the mean absolute error
ODDS_AGAINST_SKILL = 20  # the prior


def compute_stacking_weights(
    forecasts: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
    starts: np.ndarray | None = None,
) -> np.ndarray:
    """Non-negative weights that sum to at most 1, for forecasts (columns) of centred labels.

    Averaging over a Bayesian bootstrap spreads the weight among forecasts that are about as good.
    It resamples rows or, given the first row of each date, whole dates.
    """
    errors = np.column_stack([forecasts - labels[:, None], -labels])  # the last is the mean's
    # A row on which even the better forecasts have an outlying error is scaled down.
    lower_quartile = np.quantile(np.abs(errors), 0.25, axis=1, keepdims=True)
    errors /= np.maximum(lower_quartile / (OUTLIER_THRESHOLD * lower_quartile.mean() + 1e-12), 1)
    errors /= np.linalg.norm(errors, axis=0).min() + 1e-9
    draws = np.array(list(map(_solve_on_simplex, _iter_resamples(errors, rng, starts))))
    return (draws / draws.sum(axis=1, keepdims=True)).mean(axis=0)[:-1]


def _iter_resamples(
    errors: np.ndarray, rng: np.random.Generator, starts: np.ndarray | None
) -> Iterator[np.ndarray]:
    if starts is None:
        for weights in rng.standard_exponential((RESAMPLE_COUNT, len(errors), 1)):
            yield errors * np.sqrt(weights)
        return
    grams = np.array([day.T @ day for day in np.split(errors, starts[1:])])
    for weights in rng.standard_exponential((RESAMPLE_COUNT, len(starts))):
        yield compress_design(np.tensordot(weights, grams, 1), np.zeros(errors.shape[1]))[0]


def _solve_on_simplex(errors: np.ndarray) -> np.ndarray:
    """Proportional to the best weights on the simplex: the added row asks for a sum of 1."""
    design = np.vstack([errors, np.ones(errors.shape[1])])
    return nnls(design, np.append(np.zeros(len(errors)), 1))[0]


def compute_skill_probability(
    forecast: np.ndarray, labels: np.ndarray, starts: np.ndarray | None = None
) -> float:
    """Approximate the probability that a forecast of centred labels has any skill.

    Newey and West's variance is robust to overlapping labels and to heteroskedasticity. Given the
    first row of each date, it is taken over dates, because the rows of one are correlated.
    """
    forecast = forecast - forecast.mean()
    covariance = forecast @ labels
    if covariance <= 0:
        return 1 / (1 + ODDS_AGAINST_SKILL)
    scores = forecast * (labels - forecast * covariance / (forecast @ forecast))
    scores = scores if starts is None else np.add.reduceat(scores, starts)
    window = round(len(scores) ** 0.5)
    sums = np.convolve(scores, np.ones(window))
    variance = max(scores @ scores, sums @ sums / window, 1e-12 * covariance**2)
    if starts is not None:
        # A forecast of what all assets share rests on few dates, so the test is stricter. No slope
        # is removed, so no single date dominates; and since each fold is fitted on the others,
        # every pair of folds counts twice.
        daily = np.add.reduceat(forecast * labels, starts)
        variance = 2 * max(variance, daily @ daily)
    return float(expit(covariance**2 / variance / 2 - np.log(ODDS_AGAINST_SKILL)))
