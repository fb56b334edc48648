"""The factor layer of gfnn: unsupervised structure in standardised features."""

import warnings
from dataclasses import dataclass, replace
from operator import call

import numpy as np
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from gfbacktest.models.statistical.density import Score, estimate_score
from gfbacktest.models.statistical.principal import compute_principal_axes

STRONG_EIGENVALUE_GAP, WEAK_EIGENVALUE_GAP = 2.0, 1.4  # ratio of successive eigenvalues
MIN_NON_NORMAL_INFORMATION = 1.25  # a variable with more Fisher information is not normal
MIN_NOISE_VARIANCE = 0.02  # of a feature's variance, so that no single feature becomes a factor
FEATURES_PER_FACTOR = 10  # with fewer, the residuals do not show the noise's distribution
BLOCK_CELLS = 2**16  # rows are handled in blocks that fit the processor's cache
ICA_MAX_ITERATIONS, ICA_STABLE_ITERATIONS = 60, 10
TIME_SCALE_BANDWIDTH = 0.18  # octaves

Axis = tuple[np.ndarray, float]  # a direction estimated without labels, and its precision


@dataclass(frozen=True)
class Factors:
    """Maps features to uncorrelated factors of unit variance."""

    weights: np.ndarray  # features x factors; the least-squares estimate is x @ weights
    loadings: np.ndarray  # factors x features
    noise: np.ndarray  # each feature's standard deviation about the factors
    score: Score | None = None  # of that noise, where it is not normal

    def __call__(self, x: np.ndarray) -> np.ndarray:
        blocks = np.array_split(x, 1 + x.size // BLOCK_CELLS)
        return np.vstack([self._estimate_factors(block) for block in blocks])

    def compute_residuals(self, x: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return (x - factors @ self.loadings) / self.noise

    def _estimate_factors(self, x: np.ndarray) -> np.ndarray:
        """Least squares, then Fisher scoring under the noise's own distribution."""
        factors = x @ self.weights
        if self.score:
            step = self.weights * self.noise[:, None] / self.score.information
            for _ in range(3):
                factors += self.score(self.compute_residuals(x, factors)) @ step
        return factors


def compute_whitening_matrix(x: np.ndarray, max_component_count: int) -> np.ndarray:
    """Return the weights that map centred `x` to uncorrelated columns of variance 1."""
    axes, variances = compute_principal_axes(x, max_component_count)
    weights = axes / np.sqrt(variances)
    # Symmetric whitening does not depend on the eigenvectors chosen for a repeated eigenvalue.
    return weights @ axes.T if len(variances) == x.shape[1] else weights


def count_factors(variances: np.ndarray) -> int:
    """Count the components before the last strong eigengap, else the largest weak one, else 1."""
    ratios = variances[:-1] / variances[1:]
    if ratios.max(initial=0) < WEAK_EIGENVALUE_GAP:
        return 1
    return int(np.flatnonzero(ratios >= min(STRONG_EIGENVALUE_GAP, ratios.max()))[-1]) + 1


def fit_factors(x: np.ndarray, start: np.ndarray) -> Factors:
    """Factor analysis from the factors `start`: features with less noise weigh more."""
    factors = start
    for _ in range(3):
        loadings = np.linalg.lstsq(factors, x)[0]
        noise = np.sqrt(np.maximum((x - factors @ loadings).var(axis=0), MIN_NOISE_VARIANCE))
        weights = np.linalg.pinv(loadings / noise) / noise[:, None]
        factors = x @ weights
    whiten = compute_whitening_matrix(factors, start.shape[1])
    layer = Factors(weights @ whiten, np.linalg.pinv(whiten) @ loadings, noise)
    if x.shape[1] < FEATURES_PER_FACTOR * start.shape[1]:
        return layer
    for _ in range(2):  # better factors leave sharper residuals
        score = estimate_score(layer.compute_residuals(x, layer(x)).ravel())
        if score.information < MIN_NON_NORMAL_INFORMATION:
            break
        layer = replace(layer, score=score)
    return layer


def find_independent_axes(factors: np.ndarray) -> list[Axis]:
    """Directions along which the white factors are independent, by their estimated densities.

    Only non-normal sources are identifiable, so other directions are omitted.
    """
    rows, count = factors.shape
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # normal factors are not identifiable
        ica = FastICA(whiten=False, w_init=np.eye(count), max_iter=ICA_MAX_ITERATIONS).fit(factors)
        if ica.n_iter_ == ICA_MAX_ITERATIONS:
            # An iteration that does not converge is chaotic: late iterates depend on rounding.
            ica.set_params(max_iter=ICA_STABLE_ITERATIONS).fit(factors)
    axes = ica.components_
    for _ in range(min(10, 1 + 80 // count)):
        scores = [estimate_score(source) for source in axes @ factors.T]
        information = np.array([score.information for score in scores])
        if information.max() < MIN_NON_NORMAL_INFORMATION:
            break
        curvature = 1.5 * information + 0.5  # overstated, which damps the steps
        for _ in range(3):
            sources = axes @ factors.T
            source_scores = np.array(list(map(call, scores, sources, strict=True)))
            gradient = source_scores @ sources.T / rows * (1 - np.eye(count))
            # Newton's step on the likelihood separates into a 2 x 2 system for each pair of axes.
            newton_step = (gradient * curvature - gradient.T) / (np.outer(curvature, curvature) - 1)
            axes = axes - newton_step @ axes
            axes /= (axes @ factors.T).std(axis=1, keepdims=True)
    is_non_normal = information > MIN_NON_NORMAL_INFORMATION
    return list(zip(axes[is_non_normal], rows * (information[is_non_normal] - 1), strict=True))


def group_by_time_scale(x: np.ndarray) -> np.ndarray:
    """Label each feature by its cluster of mean squared change from row to row.

    Without distinct clusters, as when the rows are unordered, each feature is its own group.
    """
    min_rate = 20 / len(x)  # the sample cannot resolve lower rates
    log_rates = np.log2((np.diff(x, axis=0) ** 2).mean(axis=0).clip(min_rate))
    grid = np.linspace(log_rates.min(), log_rates.max(), 200)
    distances = (grid[:, None] - log_rates) / TIME_SCALE_BANDWIDTH
    slope = np.diff(np.exp(-(distances**2) / 2).sum(axis=1))
    local_minima = grid[1:-1][(slope[:-1] < 0) & (slope[1:] >= 0)]
    groups = np.unique(local_minima.searchsorted(log_rates), return_inverse=True)[1]
    return groups if np.bincount(groups).max() <= len(groups) / 2 else np.arange(len(groups))
