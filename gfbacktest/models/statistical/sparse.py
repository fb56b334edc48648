"""The linear path of gfnn, for labels that follow a few features rather than the factors."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import RidgeCV, orthogonal_mp, ridge_regression

from gfbacktest.models.statistical.horseshoe import Horseshoe, compress_design
from gfbacktest.models.statistical.linear import compute_lasso_path

MAX_FEATURES, GREEDY_FEATURES = 200, 30
LASSO_PENALTIES = np.geomspace(1, 1e-3, 22)
RIDGE_PENALTIES = np.geomspace(1e-5, 1e3, 17)
BURN_IN = 30
PRIOR_MASS = 3.0  # in standard deviations of the noise
NOISE_DEGREES_OF_FREEDOM = 4  # of the noise's t distribution


@dataclass(frozen=True)
class LinearFit:
    """A linear forecast; with a matrix of coefficients, one for each of its columns."""

    coefficients: np.ndarray
    intercept: np.ndarray

    @classmethod
    def from_coefficients(cls, coefficients: np.ndarray, x: np.ndarray, y: np.ndarray) -> Self:
        return cls(coefficients, y.mean() - x.mean(axis=0) @ coefficients)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.coefficients + self.intercept


def fit_ridge(x: np.ndarray, y: np.ndarray) -> LinearFit:
    return LinearFit.from_coefficients(RidgeCV(len(y) * RIDGE_PENALTIES).fit(x, y).coef_, x, y)


def fit_ridge_path(x: np.ndarray, y: np.ndarray) -> LinearFit:
    """A forecast for each penalty, where leaving out single rows would not be a fair test."""
    labels = np.tile((y - y.mean())[:, None], len(RIDGE_PENALTIES))
    path = ridge_regression(x - x.mean(axis=0), labels, len(y) * RIDGE_PENALTIES)
    return LinearFit.from_coefficients(path.T, x, y)


def fit_lasso_path(x: np.ndarray, y: np.ndarray) -> LinearFit:
    """A forecast for each penalty."""
    columns, features, labels = _screen_columns(x, y)
    path = np.zeros((x.shape[1], len(LASSO_PENALTIES)))
    path[columns] = compute_lasso_path(features, labels, LASSO_PENALTIES, sweeps=200)
    return LinearFit.from_coefficients(path, x, y)


def fit_horseshoe(x: np.ndarray, y: np.ndarray, sweeps: int, rng: np.random.Generator) -> LinearFit:
    """The posterior mean under heavy-tailed noise, which is robust to outliers."""
    columns, features, labels = _screen_columns(x, y)
    prior, means = Horseshoe(np.arange(len(columns)), PRIOR_MASS, rng), []
    precision, noise = np.ones(len(y)), 0.1
    for _ in range(BURN_IN + sweeps):
        shares, root = precision / precision.sum(), np.sqrt(precision)
        features, labels = features - shares @ features, labels - shares @ labels
        design, target = features * root[:, None], labels * root
        if len(y) > 1.5 * len(columns):
            design, target = compress_design(design.T @ design, target @ design)
        # The prior scales with the noise, so that near-exact relations are pruned as firmly.
        mean, draw = noise**0.5 * prior.sample_coefficients(design, target / noise**0.5)
        squares = (labels - features @ draw) ** 2
        # With the coefficients integrated out, the noise estimate converges quickly.
        noise = max((precision * labels) @ (labels - features @ mean) / rng.chisquare(len(y)), 1e-8)
        rates = NOISE_DEGREES_OF_FREEDOM + squares / noise
        precision = rng.chisquare(NOISE_DEGREES_OF_FREEDOM + 1, len(y)) / rates
        means.append(mean)
    coefficients = np.zeros(x.shape[1])
    coefficients[columns] = np.mean(means[BURN_IN:], axis=0)
    return LinearFit.from_coefficients(coefficients, x, y)


def _screen_columns(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Select columns by matching pursuit, then by correlation. Return them, and x and y centred."""
    x, y = x - x.mean(axis=0), y - y.mean()
    score = np.abs(y @ x)
    if len(score) > MAX_FEATURES:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # it may run out of independent columns
            greedy = orthogonal_mp(x / len(x) ** 0.5, y, n_nonzero_coefs=GREEDY_FEATURES)
        score[greedy != 0] = np.inf
    columns = np.sort(np.argsort(-score)[:MAX_FEATURES])
    return columns, x[:, columns], y
