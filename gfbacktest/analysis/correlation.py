"""Row-wise Pearson and Spearman correlations of two arrays."""

import numpy as np
from numba import types

from gfbacktest.jit import compile_kernel

_FLOAT_MATRIX = types.Array(types.float64, 2, "C", readonly=True)
_INDEX_MATRIX = types.Array(types.int64, 2, "C", readonly=True)


def compute_pearson(first: np.ndarray, second: np.ndarray, min_count: int = 2) -> np.ndarray:
    """Use the cells present in both rows; NaN if under `min_count`, or if a row is constant."""
    return _correlate_rows(
        np.ascontiguousarray(first, float), np.ascontiguousarray(second, float), min_count
    )


def compute_spearman(first: np.ndarray, second: np.ndarray, min_count: int = 2) -> np.ndarray:
    """Like `compute_pearson`, on ranks."""
    return compute_correlations(first, second, min_count)[1]


def compute_correlations(
    first: np.ndarray, second: np.ndarray, min_count: int, second_ranks: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return Pearson's and Spearman's. `second_ranks` is a precomputed `rank_rows(second)`."""
    first, second = np.ascontiguousarray(first, float), np.ascontiguousarray(second, float)
    pearson, spearman = _correlate_rows(first, second, min_count), np.full(len(first), np.nan)
    is_undefined = np.isnan(pearson)
    rows = np.flatnonzero(~is_undefined) if is_undefined.any() else slice(None)
    first, second = first[rows], second[rows]
    if (is_unpaired := np.isnan(first) != np.isnan(second)).any():
        first, second = (np.where(is_unpaired, np.nan, side) for side in (first, second))
        second_ranks = None
    second_ranks = rank_rows(second) if second_ranks is None else second_ranks[rows]
    spearman[rows] = compute_pearson(rank_rows(first), second_ranks, min_count)
    return pearson, spearman


def rank_rows(values: np.ndarray) -> np.ndarray:
    """Rank each row's cells from 1. Ties share their mean rank, and NaN stays NaN."""
    values = np.ascontiguousarray(values, float)
    # numpy's argsort is slow on NaN, and on many ties below the maximum, such as zero weights.
    keys = np.where(np.isnan(values) | (values == 0), np.inf, values)
    return _assign_ranks(values, np.argsort(keys))


@compile_kernel((_FLOAT_MATRIX, _FLOAT_MATRIX, types.int64))
def _correlate_rows(first: np.ndarray, second: np.ndarray, min_count: int) -> np.ndarray:
    result = np.full(len(first), np.nan)
    for row in range(len(first)):
        count = 0
        x0 = y0 = sx = sy = sxx = syy = sxy = 0.0
        for column in range(first.shape[1]):
            x, y = first[row, column], second[row, column]
            if np.isnan(x + y):
                continue
            if not count:
                x0, y0 = x, y  # a shifted origin avoids cancellation in the sums of squares
            x, y, count = x - x0, y - y0, count + 1
            sx, sy, sxx, syy, sxy = sx + x, sy + y, sxx + x * x, syy + y * y, sxy + x * y
        if count >= max(min_count, 2):
            sxx, syy, sxy = sxx - sx * sx / count, syy - sy * sy / count, sxy - sx * sy / count
            if sxx > count * (1e-12 * x0) ** 2 and syy > count * (1e-12 * y0) ** 2:
                result[row] = sxy / np.sqrt(sxx) / np.sqrt(syy)
    return result


@compile_kernel((_FLOAT_MATRIX, _INDEX_MATRIX))
def _assign_ranks(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`order` sorts each row's cells, apart from NaN and zeros, which may be at any index."""
    result, columns = np.empty(values.shape), np.empty(values.shape[1], np.int64)
    for row in range(len(values)):
        cells, ranks = values[row], result[row]
        count = zero_count = negative_count = 0
        for column in order[row]:
            columns[count] = column
            count += abs(cells[column]) > 0
            zero_count += cells[column] == 0
            negative_count += cells[column] < 0
        for column in range(len(cells)):
            ranks[column] = negative_count + (zero_count + 1) / 2 if cells[column] == 0 else np.nan
        start = 0
        while start < count:
            value, stop = cells[columns[start]], start + 1
            while stop < count and cells[columns[stop]] == value:
                stop += 1
            for index in range(start, stop):
                ranks[columns[index]] = (start + stop + 1) / 2 + zero_count * (value > 0)
            start = stop
    return result
