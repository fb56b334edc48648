"""The candidate terms of the pooled model: a curve of one feature, or a product of two."""

import functools
from dataclasses import dataclass

import numpy as np

from gfbacktest.models.pooled.curves import (
    BIN_COUNT,
    INTERACTION_CURVES,
    INTERACTION_PRIOR,
    MIXING,
    UNIVARIATE_CURVES,
    UNIVARIATE_PRIOR,
)

INTERACTION_PROBABILITY = 0.3
# Curve x bin.
CURVE_TABLES = np.c_[UNIVARIATE_CURVES, INTERACTION_CURVES, np.ones(BIN_COUNT)].T.copy()
UNIVARIATE_CURVE_COUNT, INTERACTION_CURVE_COUNT = len(UNIVARIATE_PRIOR), len(INTERACTION_PRIOR)
CONSTANT_CURVE_INDEX = len(CURVE_TABLES) - 1


@dataclass(frozen=True)
class ProductTerms:
    """Term i is curve `curves[0, i]` of feature `features[0, i]`, times the same at `[1, i]`.

    Univariate terms come first; their second curve is the constant.
    """

    features: np.ndarray
    curves: np.ndarray
    prior: np.ndarray
    mixing: np.ndarray  # maps the columns of the basis design to the interaction curves
    cells: tuple[np.ndarray, np.ndarray]  # each product's index in a matrix of interaction curves

    def gather_sums(self, histograms: np.ndarray, products: np.ndarray) -> np.ndarray:
        """Convert sums by bin and by product of basis curves to sums by term."""
        paired = self.mixing.T @ products @ self.mixing
        return np.r_[(histograms @ UNIVARIATE_CURVES).ravel(), paired[self.cells]]

    def evaluate_terms(self, term_indices: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """Return term x row for `term_indices`."""
        codes = (self.features * len(CURVE_TABLES) + self.curves)[:, term_indices]
        unique, inverse = np.unique(codes, return_inverse=True)
        tables, columns = CURVE_TABLES.astype(np.float32), bins.T.astype(np.intp, order="C")
        factors = [tables[code % len(tables)].take(columns[code // len(tables)]) for code in unique]
        values = np.empty((len(term_indices), len(bins)), np.float32)
        for row, first, second in zip(values, *inverse.reshape(2, -1), strict=True):
            np.multiply(factors[first], factors[second], out=row)
        return values


@functools.cache
def build_terms(feature_count: int) -> ProductTerms:
    """Build all terms for `feature_count` features."""
    first, second = np.triu_indices(feature_count * INTERACTION_CURVE_COUNT, 1)
    is_cross_feature = first // INTERACTION_CURVE_COUNT != second // INTERACTION_CURVE_COUNT
    cells = np.array([first[is_cross_feature], second[is_cross_feature]])
    feature, curve = np.indices((feature_count, UNIVARIATE_CURVE_COUNT)).reshape(2, -1)
    paired = INTERACTION_PRIOR[cells % INTERACTION_CURVE_COUNT].prod(axis=0)
    prior = np.r_[
        UNIVARIATE_PRIOR[curve] / feature_count * (1 - INTERACTION_PROBABILITY),
        paired / max(feature_count * (feature_count - 1) / 2, 1) * INTERACTION_PROBABILITY,
    ]
    return ProductTerms(
        features=np.c_[np.array([feature, feature]), cells // INTERACTION_CURVE_COUNT],
        curves=np.c_[
            np.array([curve, np.full_like(curve, CONSTANT_CURVE_INDEX)]),
            UNIVARIATE_CURVE_COUNT + cells % INTERACTION_CURVE_COUNT,
        ],
        prior=prior / prior.sum(),
        mixing=np.r_[
            np.tile(MIXING[:1], feature_count), np.kron(np.eye(feature_count), MIXING[1:])
        ],
        cells=(cells[0], cells[1]),
    )
