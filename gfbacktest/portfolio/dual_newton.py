"""Newton's method on the dual of a quadratic program with a diagonal Hessian and few rows.

Given the rows' multipliers, each variable's optimum is a clipped linear function of them. So the
dual is piecewise quadratic in a few dozen unknowns, and a step costs one pass over the variables.
"""

import numpy as np

from gfbacktest.jit import compile_kernel
from gfbacktest.portfolio.solver import QuadraticProgram

MAX_STEP_COUNT, MAX_LINE_SEARCH_COUNT = 100, 60
RESIDUAL_TOLERANCE = 1e-9
DAMPING = 0.01  # times the residual; a row may be redundant, or have no variable between bounds


@compile_kernel(fastmath={"reassoc", "contract"})
def solve_dual(program: QuadraticProgram) -> tuple[np.ndarray, bool]:
    """Return `x`, and whether it meets the optimality conditions. Curvatures must be positive."""
    curvatures, slopes, rows, row_lower, row_upper, lower, upper = program
    row_count, count = rows.shape
    multipliers, residuals, bounds = np.zeros(row_count), np.zeros(row_count), np.zeros(row_count)
    unclipped, x = -slopes / curvatures, np.empty(count)
    for _ in range(MAX_STEP_COUNT):
        free_rows, free_count = np.empty((count, row_count)), 0
        for j in range(count):
            x[j] = min(max(unclipped[j], lower[j]), upper[j])
            if lower[j] < unclipped[j] < upper[j]:
                for i in range(row_count):
                    free_rows[free_count, i] = rows[i, j] / np.sqrt(curvatures[j])
                free_count += 1
        hessian, values = free_rows[:free_count].T @ free_rows[:free_count], rows @ x
        largest_residual = 0.0
        for i in range(row_count):
            # A positive multiplier holds its row at the upper bound, a negative one at the lower.
            bounds[i] = min(max(values[i], row_lower[i]), row_upper[i])
            if multipliers[i]:
                bounds[i] = row_upper[i] if multipliers[i] > 0 else row_lower[i]
            residuals[i] = values[i] - bounds[i]
            largest_residual = max(largest_residual, abs(residuals[i]))
            is_slack = not multipliers[i] and row_lower[i] < values[i] < row_upper[i]
            hessian[i, i] += 1e30 if is_slack else DAMPING * (1e-5 + abs(residuals[i]))
        if largest_residual < RESIDUAL_TOLERANCE:
            return x, True

        direction, max_step, blocking_row = np.linalg.solve(hessian, residuals), np.inf, -1
        for i in range(row_count):  # an inequality's multiplier may not change its sign in a step
            if row_lower[i] < row_upper[i]:
                if not multipliers[i] and direction[i] * residuals[i] <= 0:
                    direction[i] = 0
                elif -max_step * direction[i] * multipliers[i] > multipliers[i] ** 2:
                    max_step, blocking_row = -multipliers[i] / direction[i], i
        changes = direction @ rows
        offset, initial_slope = (direction * bounds).sum(), (direction * residuals).sum()

        # The dual's slope along `direction` is decreasing and piecewise linear: find its zero.
        step, low, high = min(1.0, max_step), 0.0, np.inf
        for _ in range(MAX_LINE_SEARCH_COUNT):
            slope, curvature = -float(offset), 1e-300
            for j in range(count):
                value = unclipped[j] - step * changes[j] / curvatures[j]
                slope += changes[j] * min(max(value, lower[j]), upper[j])
                curvature += (lower[j] < value < upper[j]) * changes[j] ** 2 / curvatures[j]
            if abs(slope) < 0.1 * initial_slope or (slope > 0 and step == max_step):
                break
            low, high = (step, high) if slope > 0 else (low, step)
            step += slope / curvature
            if not low < step < min(high, 1e6 * (low + 1)):
                step = min((low + high) / 2, 4 * low + 4)
            step = min(step, max_step)
        for i in range(row_count):
            multipliers[i] += step * direction[i]
        if step == max_step:
            multipliers[blocking_row] = 0
        unclipped = -(slopes + multipliers @ rows) / curvatures
    return x, False
