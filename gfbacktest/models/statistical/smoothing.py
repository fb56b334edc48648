"""Smooth curves that need no tuning: each is averaged over priors, weighted by their evidence."""

from dataclasses import dataclass

import numpy as np

GRID = np.linspace(0, 1, 256)
FREQUENCIES = np.arange(1, 25)
# Cosines on a wider interval than the data's, so that a curve may leave the data at any slope.
BASIS = np.cos(np.pi * np.outer(0.2 + 0.6 * GRID, FREQUENCIES))
# The cosines' prior variances, one row per smoothness class: kinked, oscillating, smooth.
PRIOR_SPECTRA = np.array(
    [(4 + FREQUENCIES**2) ** -1.5, *np.exp(-((FREQUENCIES / np.array([[5], [2.5]])) ** 2))]
)
SIGNAL_TO_NOISE = np.geomspace(1e-3, 1e4, 22)[:, None]
TAIL = 4.0  # standard deviations, beyond which values are compressed
EPSILON = 1e-12


@dataclass(frozen=True)
class Curve:
    """A function by its evenly spaced table. It is flat beyond the values it was fitted on."""

    x: np.ndarray
    y: np.ndarray
    evidence: float  # log Bayes factor against pure noise

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.x, self.y)

    def compute_slope(self, values: np.ndarray) -> np.ndarray:
        step = self.x[1] - self.x[0]
        return np.interp(values, self.x[1:] - step / 2, np.diff(self.y) / step)


def fit_curve(values: np.ndarray, labels: np.ndarray) -> Curve:
    """The posterior mean of a centred smooth function of `values`, which are near standardised."""
    low, rows = values.min(), len(values)
    x = low + GRID * (values.max() - low + 1e-6)
    position = _warp_to_unit_interval(x, values)
    bins = np.rint(np.interp(values, x, position) * (len(GRID) - 1)).astype(np.intp)
    counts = np.bincount(bins, minlength=len(GRID))
    basis = BASIS - counts @ BASIS / rows
    moment = np.bincount(bins, labels, len(GRID)) @ basis
    gram = basis.T * counts @ basis
    weights, evidence = _compute_posterior(gram, moment, rows * labels.var(), rows)
    return Curve(x, np.interp(position, GRID, basis @ weights), evidence)


def _warp_to_unit_interval(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Maps `x` onto [0, 1], undoing skew and long tails, so that dense regions get detail."""
    compressed = TAIL * np.tanh(values / TAIL)
    skew = 0.8 * (compressed * compressed) @ compressed / len(values)
    skew = min(max(skew, -0.7), 0.7) or EPSILON
    warp = -np.expm1(-skew * TAIL * np.tanh(x / TAIL)) / skew
    return (warp - warp[0]) / max(warp[-1] - warp[0], EPSILON)


def _compute_posterior(
    gram: np.ndarray, moment: np.ndarray, total: float, rows: int
) -> tuple[np.ndarray, float]:
    """The cosines' weights and their evidence, from X'X, X'y and y'y; the noise is unknown."""
    totals = np.maximum(PRIOR_SPECTRA @ gram.diagonal(), EPSILON)
    scales = np.sqrt(PRIOR_SPECTRA * rows / totals[:, None])
    spectrum, vectors = np.linalg.eigh(gram * scales[:, :, None] * scales[:, None, :])
    vectors *= scales[:, :, None]
    projected = moment @ vectors
    spread = 1 + SIGNAL_TO_NOISE * np.maximum(spectrum, 0)[:, None]  # shape x strength x cosine
    solved = SIGNAL_TO_NOISE / spread * projected[:, None]
    unexplained = 1 - (solved * projected[:, None]).sum(axis=2) / max(total, EPSILON)
    evidence = -(np.log(spread).sum(axis=2) + rows * np.log(np.maximum(unexplained, EPSILON))) / 2
    odds = np.exp(evidence - evidence.max())
    mean = np.einsum("sa,sac->sc", odds / odds.sum(), solved)
    return np.einsum("sic,sc->i", vectors, mean), evidence.max() + np.log(odds.mean())
