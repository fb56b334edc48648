"""Kernel estimates of a density's score function and Fisher information."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

GRID_HALF_WIDTH = 6.0  # standard deviations
BIN_COUNT = 800
BIN_WIDTH = 2 * GRID_HALF_WIDTH / BIN_COUNT
BANDWIDTHS = np.array([0.3, 0.45, 0.7, 1.0, 1.5])  # times rows ** -0.2


@dataclass(frozen=True)
class Score:
    """The score -(log density)' of a standardised variable, and its Fisher information.

    A normal variable has score x and information 1, the least possible. Sharp edges, several modes
    or heavy tails give more, and least squares then wastes that share of the data.
    """

    table: np.ndarray
    information: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.table[_assign_bins(values)]


def estimate_score(values: np.ndarray) -> Score:
    """Estimate the score. Two-fold cross-validation gives the bandwidth and the information."""
    halves = np.array_split(_assign_bins(values), 2)
    first, second = (np.bincount(half, minlength=BIN_COUNT) for half in halves)

    def score_held_out(fitted: np.ndarray, held: np.ndarray, bandwidth: float) -> float:
        score = _estimate_kernel_score(fitted, bandwidth)
        return held @ (2 * np.gradient(score, BIN_WIDTH) - score**2) / len(values)  # Hyvarinen

    information, bandwidth = max(
        (score_held_out(first, second, width) + score_held_out(second, first, width), width)
        for width in BANDWIDTHS * len(values) ** -0.2
    )
    return Score(_estimate_kernel_score(first + second, bandwidth), max(information, 1.0))


def _assign_bins(values: np.ndarray) -> np.ndarray:
    return np.clip((values + GRID_HALF_WIDTH) / BIN_WIDTH, 0, BIN_COUNT - 1).astype(np.intp)


def _estimate_kernel_score(counts: np.ndarray, bandwidth: float) -> np.ndarray:
    width = bandwidth / BIN_WIDTH
    inside = np.pad(counts[1:-1], 1)  # the end bins gather all outliers, which are no mode
    density = gaussian_filter1d(inside.astype(float), width)
    # A floor of about one point for each bandwidth keeps the score small near isolated points.
    return -np.gradient(np.log(density + 0.3 / width), BIN_WIDTH)
