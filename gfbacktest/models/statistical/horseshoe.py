"""Gibbs sampling under the horseshoe prior: most coefficients are near zero, a few are free."""

import numpy as np
from scipy.linalg.lapack import dtrtrs

VARIANCE_BOUNDS = (1e-14, 1e3)  # bounds that keep the system solvable when the labels have no noise


class Horseshoe:
    """Coefficients of one group share a prior variance; `groups` numbers them from 0.

    The coefficients' median prior deviations sum to `mass`; a lower mass is sparser.
    """

    def __init__(self, groups: np.ndarray, mass: float, rng: np.random.Generator) -> None:
        self.typical = (mass / len(groups)) ** 2
        self.groups, self.sizes, self.rng = groups, np.bincount(groups), rng
        self.variances = np.full(len(self.sizes), 1 / len(groups))  # dense, to favour none at first

    def sample_coefficients(self, design: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the coefficients' conditional mean and a draw, given noise of variance 1.

        The work is cubic in the rows (Bhattacharya et al.), so pass a tall design through
        `compress_design` first.
        """
        rows, size = design.shape
        scales = np.sqrt(self.variances)[self.groups]
        scaled = design * scales
        prior = self.rng.standard_normal(size)
        targets = np.array([target, target - scaled @ prior - self.rng.standard_normal(rows)])
        solved = np.linalg.solve(scaled @ scaled.T + np.eye(rows), targets.T).T @ scaled
        solved[1] += prior
        self._sample_variances(scales * solved[1])
        return scales * solved

    def _sample_variances(self, draw: np.ndarray) -> None:
        """Half-Cauchy deviations, by Makalic and Schmidt's auxiliary variables."""
        rate = self.rng.standard_exponential(len(self.sizes))
        rate /= 1 / self.typical + 1 / self.variances
        rate += np.bincount(self.groups, draw**2) / 2
        variances = rate / self.rng.standard_gamma((self.sizes + 1) / 2)
        self.variances = variances.clip(*VARIANCE_BOUNDS)


def compress_design(gram: np.ndarray, moment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A square design and target with the same likelihood as any whose X'X and X'y are given."""
    jitter = 1e-9 * gram.trace() / len(gram) + 1e-12
    root = np.linalg.cholesky(gram + jitter * np.eye(len(gram)))
    return root.T, dtrtrs(root, moment, lower=True)[0]
