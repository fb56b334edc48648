"""The order of the audit's cutoffs: the dates most likely to show a leak come first."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, zip_longest

import numpy as np
import pandas as pd

MAX_RANKED_ROWS = 400  # for each ranking; later cutoffs are evenly spaced
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples modulo 1 form a low-discrepancy sequence
BLOCK_COLUMN_COUNT = 64  # keeps temporary arrays small


def iter_cutoff_rows(
    row_count: int, rankings: Iterable[np.ndarray], phase: int = 0
) -> Iterator[int]:
    """Yield distinct rows, round-robin from `rankings` and an evenly spaced sequence."""
    seen: set[int] = set()
    evenly_spaced = (
        int((step * GOLDEN_RATIO + phase * 2**0.5) % 1 * row_count)
        for step in range(1, 3 * row_count)
    )
    for row in chain.from_iterable(zip_longest(evenly_spaced, *rankings)):
        if row is not None and row not in seen:
            seen.add(row)
            yield int(row)


def rank_rows(score: np.ndarray) -> np.ndarray:
    """Return the rows with a positive `score`, in descending order of it."""
    rows = np.flatnonzero(score > 0)
    return rows[np.argsort(-score[rows], kind="stable")[:MAX_RANKED_ROWS]]


def score_largest_returns(close: pd.DataFrame) -> np.ndarray:
    """Score each row but the last by the next day's largest absolute return."""
    return _compute_row_maxima(close, lambda values: np.abs(values[:, 1:] / values[:, :-1] - 1))


def score_unusual_moves(frame: pd.DataFrame) -> np.ndarray:
    """Score each row but the last by the next day's change, relative to its column's mean."""

    def score_block(values: np.ndarray) -> np.ndarray:
        moves = np.abs(np.diff(values if (values <= 0).any() else np.log(values)))
        moves[np.isnan(moves)] = 0
        return np.divide(moves, moves.mean(axis=1, keepdims=True), out=moves)

    return _compute_row_maxima(frame, score_block)


def score_gap_edges(frame: pd.DataFrame) -> np.ndarray:
    """Score rows after which a column's NaN status changes. Rare changes score highest."""

    def score_block(values: np.ndarray) -> np.ndarray:
        changes = np.diff(np.isnan(values))
        changes = changes[changes.any(axis=1)]
        return changes / changes.sum(axis=1, keepdims=True)

    return _compute_row_maxima(frame, score_block)


def _compute_row_maxima(
    frame: pd.DataFrame, score: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return each row's maximum score, less the last row. `score` takes columns x rows."""
    values, maxima = frame.to_numpy().T, np.zeros(len(frame) - 1)
    with np.errstate(all="ignore"):
        for start in range(0, len(values), BLOCK_COLUMN_COUNT):
            scores = score(values[start : start + BLOCK_COLUMN_COUNT].astype(float, copy=False))
            maxima = np.fmax(maxima, np.fmax.reduce(scores, initial=0))
    return maxima
