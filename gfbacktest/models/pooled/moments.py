"""The pooled model's sufficient statistics. They are updated with new rows only."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.models.pooled import curves

SAMPLE_SIZE = 12_000  # rows
MIN_BLOCK_DATES = 10  # dates; rows of one block may be correlated in any way


def split_date_blocks(rows: RowMetadata) -> list[slice]:
    """Split rows into blocks much longer than the label horizon, so nearly independent."""
    block_indices = rows.dates // max(MIN_BLOCK_DATES, 4 * rows.horizon)
    starts = np.flatnonzero(np.diff(block_indices, prepend=-1))
    return [slice(start, stop) for start, stop in pairwise([*starts, len(rows.dates)])]


@dataclass
class BlockMean:
    """The mean of a label times each regressor, with its error estimated across date blocks."""

    is_joint: bool  # whether `error` is a covariance matrix or only its diagonal
    weight: float = 0
    total: Any = 0
    block_count: int = 0
    # Sums over blocks of: weight squared, weight times total, total squared.
    weight_squares: float = 0
    weighted_totals: Any = 0
    total_squares: Any = 0

    def apply_decay(self, decay: float) -> None:
        self.weight, self.total = self.weight * decay, self.total * decay
        self.weight_squares *= decay**2
        self.weighted_totals = self.weighted_totals * decay**2
        self.total_squares = self.total_squares * decay**2

    def add_block(self, total: np.ndarray, weight: float) -> None:
        total = total.astype(float)
        self.block_count += 1
        self.weight += weight
        self.total += total
        self.weight_squares += weight**2
        self.weighted_totals += weight * total
        self.total_squares += self._multiply(total, total)

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.weight

    @property
    def error(self) -> np.ndarray:
        """The variances, or the covariance matrix, of `mean`."""
        mean, multiply = self.mean, self._multiply
        crossed = multiply(mean, self.weighted_totals) + multiply(self.weighted_totals, mean)
        scatter = self.total_squares - crossed + self.weight_squares * multiply(mean, mean)
        return scatter / self.weight**2

    def _multiply(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.outer(left, right) if self.is_joint else left * right


@dataclass
class RunningSums:
    """Sums of labels times curves over every row, and a random sample of the rows' features.

    Labels are noisy, so their sums need every row. How the curves correlate with each other does
    not involve the label, and a sample measures it well enough.
    """

    curved_count: int  # the number of leading features that have curves and interactions
    half_life: float
    last_date: int = 0  # its rows have weight one
    effective_date_count: float = 0  # the sum of the dates' weights
    linear: BlockMean = field(default_factory=lambda: BlockMean(is_joint=True))
    pairs: BlockMean = field(default_factory=lambda: BlockMean(is_joint=False))
    histograms: Any = 0  # feature x bin
    label_squares: Any = 0  # of the total and the specific label
    weight_squares: float = 0
    sample: Any = None  # row x feature, as bins
    shares: np.ndarray = field(default_factory=lambda: np.empty(0))
    sample_keys: np.ndarray = field(default_factory=lambda: np.empty(0))

    def add_rows(
        self,
        bins: np.ndarray,
        total_label: np.ndarray,
        specific_label: np.ndarray,
        shares: np.ndarray,
        rows: RowMetadata,
    ) -> None:
        """Add rows that are later than all previous ones."""
        last_date = int(rows.dates[-1])
        decay = self.compute_decay(last_date)
        weights = 0.5 ** ((last_date - rows.dates) / self.half_life)
        date_weight = weights[rows.date_starts].sum()
        self.effective_date_count = decay * self.effective_date_count + date_weight
        self.last_date = last_date
        self.linear.apply_decay(decay)
        self.pairs.apply_decay(decay)
        curved = bins[:, : self.curved_count]
        weighted = weights * np.array([total_label, specific_label])
        self.histograms = decay * self.histograms + curves.compute_histograms(curved, weighted[1])
        squares = np.array([weighted[0] @ total_label, weighted[1] @ specific_label])
        self.label_squares = decay * self.label_squares + squares
        self.weight_squares = decay**2 * self.weight_squares + weights @ weights

        for block in split_date_blocks(rows):
            labels, weight = weighted[:, block].astype(np.float32), weights[block].sum()
            self.linear.add_block(labels[0] @ curves.build_linear_design(bins[block]), weight)
            basis = curves.build_basis_design(curved[block])
            self.pairs.add_block(basis.T @ (basis * labels[1, :, None]), weight)
        self._update_sample(bins, shares, rows)

    def compute_decay(self, date: int) -> float:
        """Return the factor by which the weights of previous rows have decayed at `date`."""
        return 0.5 ** (max(date - self.last_date, 0) / self.half_life)

    @property
    def variances(self) -> np.ndarray:
        """The mean squares of the total and the specific label."""
        return self.label_squares / self.linear.weight + 1e-12

    @property
    def effective_row_count(self) -> float:
        """The number of equally weighted rows with the same sampling variance."""
        return self.linear.weight**2 / self.weight_squares

    def _update_sample(self, bins: np.ndarray, shares: np.ndarray, rows: RowMetadata) -> None:
        """Keep the rows with the lowest random keys, which favour recent rows as the weights do."""
        draws = np.random.default_rng(self.last_date).exponential(size=len(bins))
        keys = np.r_[self.sample_keys, np.log2(draws) - rows.dates / self.half_life]
        is_kept = keys <= np.partition(keys, min(SAMPLE_SIZE, len(keys)) - 1)[:SAMPLE_SIZE].max()
        self.sample_keys, self.shares = keys[is_kept], np.r_[self.shares, shares][is_kept]
        self.sample = (bins if self.sample is None else np.r_[self.sample, bins])[is_kept]
