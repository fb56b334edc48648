"""A walk-forward factor model that splits returns into common and specific parts."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

INITIAL_BLOCK_STARTS = (0, 42, 63, 94, 126, 189, 252, 315)  # estimates improve quickly at first
REFIT_INTERVAL = 126  # rows between later estimates
ESTIMATION_WINDOW = 2520  # rows
MAX_FACTOR_COUNT = 10
PRIOR_ROWS = 20  # the weight, in rows, that shrinks an asset's loadings toward the mean
MIN_SPECIFIC_VARIANCE_SHARE = 0.1  # otherwise an index among its members becomes the factor
JUMP_THRESHOLD = 1.5  # residuals are soft-clipped at this many specific standard deviations
JUMP_GAIN = 1.3  # compensates for the soft clip's shrinkage of ordinary residuals


@dataclass(frozen=True)
class FactorModel:
    """A factor model of standardised returns, whose factors have unit variance."""

    loadings: np.ndarray  # asset x factor
    specific_variance: np.ndarray

    def estimate_factor_returns(self, returns: np.ndarray, is_member: np.ndarray) -> np.ndarray:
        """Return date x factor posterior means, given the returns where `is_member` is true."""
        common = self._solve_factor_returns(returns, is_member) @ self.loadings.T
        # A second pass on soft-clipped residuals is robust to a jump in one asset.
        limit = JUMP_THRESHOLD * np.sqrt(self.specific_variance)
        clipped = common + JUMP_GAIN * limit * np.tanh((returns - common) / limit)
        return self._solve_factor_returns(clipped, is_member)

    def _solve_factor_returns(self, returns: np.ndarray, is_member: np.ndarray) -> np.ndarray:
        asset_count, factor_count = self.loadings.shape
        weighted = self.loadings / self.specific_variance[:, None]
        products = weighted[:, :, None] * self.loadings[:, None, :]
        products = products.reshape(asset_count, factor_count**2)
        precision = (is_member @ products).reshape(len(returns), factor_count, factor_count)
        precision += np.eye(factor_count)
        scores = np.where(is_member, returns, 0) @ weighted
        return np.linalg.solve(precision, scores[..., None])[..., 0]


@dataclass(frozen=True)
class FactorLayer:
    """A factor model for each block of rows, estimated on up to ten years before the block.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> market = rng.standard_normal((400, 1))
        >>> returns = (market + rng.standard_normal((400, 30))) / 2**0.5
        >>> is_member = np.ones(returns.shape, bool)
        >>> layer = FactorLayer.fit(returns, is_member)
        >>> first, _ = layer.compute_common_returns(returns, is_member)
        >>> bool(np.corrcoef(first[100:, 0], market[100:, 0])[0, 1] > 0.95)
        True
    """

    blocks: list[tuple[slice, FactorModel]]

    @classmethod
    def fit(cls, returns: np.ndarray, is_member: np.ndarray) -> Self:
        """Estimate every block's model.

        Args:
            returns: Date x asset standardised returns, missing where an asset did not trade.
            is_member: Date x asset, true where an asset is used to estimate the factors.
        """
        traded = ~np.isnan(returns)
        filled, asset_count = np.where(traded, returns, 0), returns.shape[1]
        first_row = int(traded.any(axis=1).argmax())
        later_starts = range(3 * REFIT_INTERVAL, len(returns) + REFIT_INTERVAL, REFIT_INTERVAL)
        model = FactorModel(np.full((asset_count, 1), 0.5), np.full(asset_count, 0.75))
        blocks: list[tuple[slice, FactorModel]] = []
        for start, stop in pairwise([*INITIAL_BLOCK_STARTS, *later_starts]):
            if first_row + PRIOR_ROWS < start < len(returns):
                previous = blocks[-1][0]
                rows = slice(max(start - ESTIMATION_WINDOW, first_row), start)
                is_included = (is_member[previous] & traded[previous]).any(axis=0)
                model = _estimate_factor_model(filled[rows], traded[rows], is_included, model)
            blocks.append((slice(start, stop), model))
        return cls(blocks)

    def compute_common_returns(self, returns: np.ndarray, is_member: np.ndarray) -> np.ndarray:
        """Return the parts of `returns` explained by the first factor and by the other factors.

        Both are missing where `returns` is.
        """
        parts, traded = np.empty((2, *returns.shape)), ~np.isnan(returns)
        for rows, model in self.blocks:
            factors = model.estimate_factor_returns(returns[rows], is_member[rows] & traded[rows])
            for part, columns in zip(parts, (slice(1), slice(1, None)), strict=True):
                part[rows] = factors[:, columns] @ model.loadings[:, columns].T
        np.copyto(parts, np.nan, where=~traded)
        return parts


def _estimate_factor_model(
    returns: np.ndarray, traded: np.ndarray, is_included: np.ndarray, previous: FactorModel
) -> FactorModel:
    """Run one step of factor analysis: PCA of returns scaled by the previous specific variance."""
    counts = traded.sum(axis=0)
    date_count = int(traded.any(axis=1).sum())
    if not is_included.any():
        return previous
    weights = is_included / previous.specific_variance
    scores, eigenvalues = _compute_principal_components(returns, weights)
    # Noise alone gives eigenvalues up to the Marchenko-Pastur edge.
    aspect_ratio = (counts[is_included].sum() / date_count) / date_count
    eigenvalues = eigenvalues / date_count
    is_signal = eigenvalues > 1.1 * (1 + aspect_ratio**0.5) ** 2
    is_signal[max(is_included.sum() // 3, min(is_included.sum() - 1, 1)) :] = False
    scores, eigenvalues = scores[:, is_signal] * date_count**0.5, eigenvalues[is_signal]

    covariance = returns.T @ scores
    mean_loadings = covariance[is_included].sum(axis=0) / counts[is_included].sum()
    score_squares = np.einsum("ta,tf->af", traded, scores**2, optimize=True)
    loadings = (covariance + PRIOR_ROWS * mean_loadings) / (score_squares + PRIOR_ROWS)
    loadings *= np.sqrt(1 - 1 / eigenvalues)  # a component holds one unit of noise too
    variance = (np.einsum("ta,ta->a", returns, returns) + PRIOR_ROWS) / (counts + PRIOR_ROWS)
    specific = variance - (loadings**2).sum(axis=1)
    return FactorModel(loadings, np.maximum(specific, MIN_SPECIFIC_VARIANCE_SHARE * variance))


def _compute_principal_components(
    returns: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading eigenpairs of returns x weights x returns', by subspace iteration.

    The random start is in date space, so asset order and later listings do not affect the result.
    """
    basis = np.random.default_rng(0).standard_normal((len(returns), MAX_FACTOR_COUNT + 6))
    for _ in range(3):
        basis = np.linalg.qr(returns @ (weights[:, None] * (returns.T @ basis)))[0]
    projected = returns.T @ basis
    values, vectors = np.linalg.eigh(projected.T @ (weights[:, None] * projected))
    return basis @ vectors[:, ::-1][:, :MAX_FACTOR_COUNT], values[::-1][:MAX_FACTOR_COUNT]
