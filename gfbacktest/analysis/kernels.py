"""Compiled reductions of returns and holdings; a sweep calls them for thousands of variants."""

import numpy as np
from numba import types

from gfbacktest.jit import compile_kernel

_COLUMN = types.Array(types.float64, 1, "C", readonly=True)
_FASTMATH_FLAGS = {"reassoc", "nsz"}  # allows vectorised sums, and preserves NaN semantics


@compile_kernel((_COLUMN,), fastmath=_FASTMATH_FLAGS)
def sum_moments(values: np.ndarray) -> tuple[int, float, float, float]:
    """Return the count, mean, sum of squared deviations, and sum of squared losses of the
    non-missing values.
    """
    count, total, squares, loss_squares = 0, 0.0, 0.0, 0.0
    for row in range(len(values)):
        is_present = values[row] == values[row]
        count += is_present
        total += values[row] if is_present else 0.0
    mean = total / count if count else np.nan
    for row in range(len(values)):
        value = values[row]
        squares += (value - mean) ** 2 if value == value else 0.0
        loss_squares += value**2 if value < -1e-14 else 0.0
    return count, mean, squares, loss_squares


@compile_kernel((_COLUMN,))
def compute_growth(returns: np.ndarray) -> tuple[float, float]:
    """Return the mean log return and the maximum drawdown, skipping missing returns."""
    equity = peak = min_ratio = 1.0
    count, log_sum = 0, 0.0
    for row in range(len(returns)):
        if np.isnan(returns[row]):
            continue
        count += 1
        equity *= 1 + returns[row]
        if equity > 1e100:  # rescale, to avoid overflow
            log_sum, equity, peak = log_sum + np.log(equity), 1.0, 1.0
        elif equity > peak:
            peak = equity
        elif equity < min_ratio * peak:
            min_ratio = equity / peak
    return (log_sum + np.log(equity)) / count if count else np.nan, min_ratio - 1


@compile_kernel((_COLUMN, _COLUMN, types.int64), fastmath=_FASTMATH_FLAGS)
def sum_activity(
    held: np.ndarray, traded: np.ndarray, target_count: int
) -> tuple[float, float, float]:
    """Return the sums of traded weight changes, of value traded, and of absolute weights.

    The arrays are period x target, flattened.
    """
    changes = trades = weights = 0.0
    for cell in range(min(target_count, len(held))):
        changes += abs(held[cell]) if traded[cell] > 0 else 0.0
    previous, current, current_traded = (
        held[:-target_count],
        held[target_count:],
        traded[target_count:],
    )
    for cell in range(len(current)):
        changes += abs(current[cell] - previous[cell]) if current_traded[cell] > 0 else 0.0
    for cell in range(len(held)):
        trades += traded[cell]
        weights += abs(held[cell])
    return changes, trades, weights
