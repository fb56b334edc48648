"""The dictionary of curves, stored as lookup tables over the bins of a standardised feature."""

import numpy as np

from gfbacktest.learning.fitting.panel import split_into_blocks

BIN_COUNT, BINS_PER_DEVIATION = 48, 8
BIN_CENTRES = (np.arange(BIN_COUNT) - BIN_COUNT / 2 + 0.5) / BINS_PER_DEVIATION
BIN_PROBABILITIES = np.exp(-(BIN_CENTRES**2) / 2) / np.exp(-(BIN_CENTRES**2) / 2).sum()


def _normalise_curves(*curves: np.ndarray, centred: bool = True) -> np.ndarray:
    """Return bin x curve, scaled to unit mean square for a standard normal feature."""
    table = np.stack(curves, axis=1).astype(float)
    table -= centred * (BIN_PROBABILITIES @ table)
    return table / np.sqrt(BIN_PROBABILITIES @ table**2)


def _build_univariate_curves() -> tuple[np.ndarray, np.ndarray]:
    """Return the curves of a single feature, and the prior probability of each."""
    x, magnitude = BIN_CENTRES, np.abs(BIN_CENTRES)
    thresholds, widths = np.arange(-2, 2.1, 0.25), np.arange(0.25, 2.1, 0.25)
    even = [magnitude, x**2, np.minimum(magnitude, 2), np.minimum(magnitude, 1), np.tanh(x) ** 2]
    hinges = [np.maximum(side * x - knot, 0) for side in (1, -1) for knot in thresholds[4:-1:2]]
    families = [
        (0.35, [np.tanh(x / 2), x, np.tanh(x), np.tanh(2 * x), np.sign(x)]),
        (0.15, even),
        (0.15, [x > threshold for threshold in thresholds if threshold]),
        (0.12, hinges),
        (0.07, [magnitude > width for width in widths]),
        (0.08, [np.sign(x) * (magnitude > width) for width in widths]),
        (0.04, [np.exp(-2 * (x - threshold) ** 2) for threshold in thresholds[::2]]),
        (0.04, [wave(frequency * x) for wave in (np.sin, np.cos) for frequency in (1.5, 2, 3)]),
    ]
    prior = [probability / len(curves) for probability, curves in families for _ in curves]
    table = _normalise_curves(*(curve for _, curves in families for curve in curves))
    return table, np.array(prior)


def _build_interaction_curves() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the basis curves, the interaction curves' coefficients on them, and their prior."""
    x, magnitude = BIN_CENTRES, np.abs(BIN_CENTRES)
    linear, v_shape = x.clip(-2.5, 2.5), np.minimum(magnitude, 2)
    basis = _normalise_curves(linear, np.tanh(2 * x), np.sign(x), v_shape, magnitude > 0.75)
    basis = np.c_[np.ones(BIN_COUNT), basis]
    shapes = _normalise_curves(linear, np.tanh(1.5 * x), np.sign(x), v_shape)
    gates = _normalise_curves(
        x > 0, x < 0, magnitude > 0.75, magnitude < 0.75, x > 0.75, x < -0.75, centred=False
    )
    root_weights = np.sqrt(BIN_PROBABILITIES)[:, None]
    prior = np.array([3, 4, 2, 2, 2, 2, 1, 1, 1, 1.0])
    mixing = np.linalg.lstsq(root_weights * basis, root_weights * np.c_[shapes, gates])[0]
    return basis, mixing, prior / prior.sum()


UNIVARIATE_CURVES, UNIVARIATE_PRIOR = _build_univariate_curves()
BASIS, MIXING, INTERACTION_PRIOR = _build_interaction_curves()
INTERACTION_CURVES = BASIS @ MIXING
LINEAR_CURVE = UNIVARIATE_CURVES[:, 0]  # tanh: linear near zero, bounded for outliers


def assign_bins(x: np.ndarray) -> np.ndarray:
    """Return each standardised value's bin. The outer bins are unbounded, and a NaN counts as 0."""
    bins = np.empty(x.shape, np.uint8)
    for block in split_into_blocks(len(x)):
        positions = x[block] * BINS_PER_DEVIATION
        positions += BIN_COUNT // 2
        np.copyto(positions, BIN_COUNT // 2, where=np.isnan(positions))
        bins[block] = positions.clip(0, BIN_COUNT - 1, out=positions)
    return bins


def compute_root_mean_square(table: np.ndarray) -> float:
    """The root mean square of a table over one or two normal features."""
    squares = BIN_PROBABILITIES @ table**2
    return float(np.sqrt(squares if table.ndim == 1 else squares @ BIN_PROBABILITIES))


def compute_histograms(bins: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Feature x bin: the sum of the rows' weights."""
    return np.array([np.bincount(column, weights, BIN_COUNT) for column in bins.T])


def build_linear_design(bins: np.ndarray) -> np.ndarray:
    """Return row x (a constant, then each feature's linear curve)."""
    return _build_design(LINEAR_CURVE, bins)


def build_basis_design(bins: np.ndarray) -> np.ndarray:
    """Return row x (a constant, then each feature's basis curves)."""
    return _build_design(BASIS[:, 1:], bins)


def _build_design(table: np.ndarray, bins: np.ndarray) -> np.ndarray:
    values = table.astype(np.float32).take(bins, axis=0).reshape(len(bins), -1)
    return np.concatenate([np.ones((len(bins), 1), np.float32), values], axis=1)
