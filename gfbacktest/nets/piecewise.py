"""Kernels for additive segments: w3 @ leaky(w2 @ leaky(w1 * x + b1) + b2), for a scalar x.

That is a piecewise linear function of x. With its pieces tabulated, a row needs one multiplication
whatever the segment's width, and no activations are stored. The roots of the first layer's units
divide x into intervals, and those of the second layer's divide each interval into pieces.

`x` is segments x rows, with each member's segments adjacent. `weights` is (w1, b1, w2, b2, w3),
with one flattened row for each segment.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, typeof, types

from gfbacktest.jit import compile_kernel
from gfbacktest.nets.layers import NEGATIVE_SLOPE

type Weights = tuple[np.ndarray, ...]


class PieceTable(NamedTuple):
    """What the forward pass stores for the backward pass. Each first axis is the segment."""

    changes: np.ndarray  # intervals x first units: the step in each activation's slope
    slopes: np.ndarray  # intervals x second units, before their activation
    intercepts: np.ndarray
    starts: np.ndarray  # each interval's first piece; the piece count beyond the last interval
    knots: np.ndarray  # each piece's lower edge
    output_slopes: np.ndarray  # by piece
    indices: np.ndarray  # each row's piece


def allocate_table(segments: int, first: int, second: int, rows: int) -> PieceTable:
    """`first` and `second` are the two layers' widths."""
    changes = np.empty((segments, first + 1, first), np.float32)
    slopes, intercepts = np.empty((2, segments, first + 1, second), np.float32)
    knots, output_slopes = np.empty((2, segments, (first + 1) * (second + 1) + 1), np.float32)
    starts, indices = (np.empty((segments, size), np.int32) for size in (first + 2, rows))
    return PieceTable(changes, slopes, intercepts, starts, knots, output_slopes, indices)


_MATRIX, _TABLE = float32[:, ::1], typeof(allocate_table(1, 1, 1, 1))
_WEIGHTS = types.UniTuple(_MATRIX, 5)
# Without the flags "nnan" and "ninf", so that a diverged member yields NaN.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


@compile_kernel(**_OPTIONS)
def _compute_activation_slope(value: float) -> np.float32:
    return np.float32(1 if value > 0 else NEGATIVE_SLOPE)


@compile_kernel(**_OPTIONS)
def _insert_edge(edges: np.ndarray, count: int, root: float) -> None:
    """Insert `root` into the sorted `edges[:count]`, of which one must be lower."""
    while edges[count - 1] > root:
        edges[count] = edges[count - 1]
        count -= 1
    edges[count] = root


@compile_kernel(types.void(_MATRIX, _WEIGHTS, _TABLE, _MATRIX), **_OPTIONS)
def add_segment_outputs(
    x: np.ndarray, weights: Weights, table: PieceTable, out: np.ndarray
) -> None:
    """Fill `table`, and add each segment's output to its member's row of `out`."""
    w1, b1, w2, b2, w3 = weights
    changes, slopes, intercepts, starts, all_knots, output_slopes, indices = table
    first, second, zero, half = b1.shape[1], b2.shape[1], np.float32(0), np.float32(0.5)
    edges, scales = np.empty(first + 2, np.float32), np.empty(first, np.float32)
    line, output_intercepts = np.empty((2, second), np.float32), np.empty_like(all_knots[0])
    for s in range(len(x)):
        knots, x_min, x_max = all_knots[s], x[s, 0], x[s, 0]
        for row in range(x.shape[1]):
            x_min, x_max = min(x_min, x[s, row]), max(x_max, x[s, row])
        edges[0], interval_count, piece = x_min, 1, 0
        for i in range(first):
            scales[i] = 0
            root = -b1[s, i] / w1[s, i]
            if x_min < root < x_max:
                _insert_edge(edges, interval_count, root)
                interval_count += 1
        edges[interval_count] = x_max
        for j in range(second):
            line[0, j], line[1, j] = 0, b2[s, j]
        for k in range(interval_count):
            low, high = edges[k], edges[k + 1]
            for i in range(first):
                scale = _compute_activation_slope(w1[s, i] * (low + high) * half + b1[s, i])
                changes[s, k, i] = change = scale - scales[i]
                if change:
                    scales[i] = scale
                    for j in range(second):
                        line[0, j] += w2[s, np.uint32(j * first + i)] * change * w1[s, i]
                        line[1, j] += w2[s, np.uint32(j * first + i)] * change * b1[s, i]
            starts[s, k], knots[piece], end = piece, low, piece + 1
            for j in range(second):
                slopes[s, k, j], intercepts[s, k, j] = line[0, j], line[1, j]
                root = -line[1, j] / line[0, j]
                if low < root < high:
                    _insert_edge(knots, end, root)
                    end += 1
            knots[end] = high
            for p in range(piece, end):
                centre, slope, intercept = (knots[p] + knots[p + 1]) * half, zero, zero
                for j in range(second):
                    scale = _compute_activation_slope(line[0, j] * centre + line[1, j])
                    slope += w3[s, j] * scale * line[0, j]
                    intercept += w3[s, j] * scale * line[1, j]
                output_slopes[s, p], output_intercepts[p] = slope, intercept
            piece = end
        starts[s, interval_count:] = piece
        indices[s] = 0
        for p in range(1, piece):  # vectorized, and faster than a binary search
            knot = knots[p]
            for row in range(x.shape[1]):
                indices[s, row] += np.int32(x[s, row] > knot)
        member = s * len(out) // len(x)
        for row in range(x.shape[1]):
            index = np.uint32(indices[s, row])
            out[member, row] += output_slopes[s, index] * x[s, row] + output_intercepts[index]


@compile_kernel(_MATRIX(_MATRIX, _WEIGHTS, _TABLE, _MATRIX, _WEIGHTS), **_OPTIONS)
def compute_segment_gradients(
    x: np.ndarray, weights: Weights, table: PieceTable, out_grad: np.ndarray, weight_grads: Weights
) -> np.ndarray:
    """Fill `weight_grads`, and return the gradient at `x`. `out_grad` is members x rows."""
    (w1, b1, w2, b2, w3), (w1_grad, b1_grad, w2_grad, b2_grad, w3_grad) = weights, weight_grads
    changes, slopes, intercepts, starts, knots, output_slopes, indices = table
    first, second = b1.shape[1], b2.shape[1]
    for gradient in weight_grads:
        gradient.fill(0)
    x_grad, piece_grads = np.empty(x.shape, np.float32), np.empty((knots.shape[1], 2), np.float32)
    line_grad = np.empty((2, second), np.float32)  # summed over this interval and all later ones
    for s in range(len(x)):
        member = s * len(out_grad) // len(x)
        piece_grads[: starts[s, -1]].fill(0)
        line_grad.fill(0)
        for row in range(x.shape[1]):
            index = np.uint32(indices[s, row])
            x_grad[s, row] = output_slopes[s, index] * out_grad[member, row]
            piece_grads[index, 0] += out_grad[member, row] * x[s, row]
            piece_grads[index, 1] += out_grad[member, row]
        for k in range(first, -1, -1):
            if starts[s, k] == starts[s, -1]:
                continue
            for p in range(starts[s, k], starts[s, k + 1]):
                centre = (knots[s, p] + knots[s, p + 1]) * np.float32(0.5)
                for j in range(second):
                    slope, intercept = slopes[s, k, j], intercepts[s, k, j]
                    scale = _compute_activation_slope(slope * centre + intercept)
                    slope_grad, intercept_grad = (
                        scale * piece_grads[p, 0],
                        scale * piece_grads[p, 1],
                    )
                    w3_grad[s, j] += slope * slope_grad + intercept * intercept_grad
                    line_grad[0, j] += w3[s, j] * slope_grad
                    line_grad[1, j] += w3[s, j] * intercept_grad
            for i in range(first):
                change = changes[s, k, i]
                if change:
                    for j in range(second):
                        w_grad, b_grad = change * line_grad[0, j], change * line_grad[1, j]
                        index = np.uint32(j * first + i)
                        w2_grad[s, index] += w1[s, i] * w_grad + b1[s, i] * b_grad
                        w1_grad[s, i] += w2[s, index] * w_grad
                        b1_grad[s, i] += w2[s, index] * b_grad
        for j in range(second):
            b2_grad[s, j] = line_grad[1, j]
    return x_grad
