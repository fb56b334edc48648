"""The probability of backtest overfitting, of Bailey, Borwein, Lopez de Prado and Zhu.

It is estimated by combinatorially symmetric cross-validation: the days are split into blocks, and
each half of the blocks selects a variant, which is then ranked on the other half.
"""

import math
from itertools import combinations

import numpy as np

BLOCK_COUNT = 12
SPLIT_COUNT = math.comb(BLOCK_COUNT, BLOCK_COUNT // 2)
MIN_BLOCK_LENGTH = 5
MAX_BATCH_CELL_COUNT = 50_000


def compute_block_edges(day_count: int) -> np.ndarray:
    """Return the first row of each block, and the end of the last."""
    return np.arange(BLOCK_COUNT + 1) * day_count // BLOCK_COUNT


def compute_overfitting_probability(sums: np.ndarray, squares: np.ndarray, day_count: int) -> float:
    """Return how often the variant with the best Sharpe in one half is below median in the other.

    A variant exactly at the median counts half. It is NaN for one variant, or for too few days.

    Args:
        sums: Variant x block: the sum of excess returns.
        squares: The same for their squares.
        day_count: The total number of rows.
    """
    variant_count = len(sums)
    if variant_count < 2 or day_count < BLOCK_COUNT * MIN_BLOCK_LENGTH:
        return math.nan
    # Each split is evaluated with its complement, so only those with the first block are listed.
    halves = np.zeros((SPLIT_COUNT // 2, BLOCK_COUNT))
    for row, others in enumerate(combinations(range(1, BLOCK_COUNT), BLOCK_COUNT // 2 - 1)):
        halves[row, [0, *others]] = 1
    below_count, step = 0.0, MAX_BATCH_CELL_COUNT // variant_count + 1
    for start in range(0, len(halves), step):
        first, second = (
            # On the same days, this ratio is monotonic in the Sharpe ratio.
            np.round(half @ sums.T / np.sqrt(half @ squares.T + 1e-20), 12)
            for half in (halves[start : start + step], 1 - halves[start : start + step])
        )
        for in_sample, out_of_sample in ((first, second), (second, first)):
            selected = np.take_along_axis(out_of_sample, in_sample.argmax(axis=1)[:, None], axis=1)
            rank_offset = (out_of_sample > selected).sum(axis=1) - (out_of_sample < selected).sum(
                axis=1
            )
            below_count += (np.sign(rank_offset) + 1).sum() / 2
    return below_count / SPLIT_COUNT
