"""One rebalance as a quadratic program.

A target's trade is split into up to three non-negative segments: away from zero, toward zero, and
beyond zero. The absolute trade and the absolute weight are linear on each, and a convex objective
fills them in order. So the program has a diagonal Hessian, box bounds and a few dense rows.
Newton's method on its dual exploits that. piqp solves what it does not, and proves infeasibility.
"""

from typing import NamedTuple

import numpy as np

from gfbacktest.errors import UserError

SNAP_TOLERANCE = 1e-6  # in units of an equal weight: a segment this near a bound is on it
EXPOSURE_PENALTY = 1e3  # per unit of violation, relative to turnover's


class Objective(NamedTuple):
    """To minimise `w' (diag(variance) + loadings' loadings) w / 2 - expected_return' w + costs`.

    Arrays are by target. Rates are per unit of weight bought, sold, held long or held short, and
    `impact / 2` multiplies the squared trade.
    """

    expected_return: np.ndarray
    variance: np.ndarray
    loadings: np.ndarray  # factor x target
    buy_rate: np.ndarray | float = 0.0
    sell_rate: np.ndarray | float = 0.0
    long_rate: np.ndarray | float = 0.0
    short_rate: np.ndarray | float = 0.0
    impact: np.ndarray | float = 0.0


class FeasibleSet(NamedTuple):
    """Bounds on the weights, and on the rows: turnover, gross weight, then each exposure."""

    min_weights: np.ndarray
    max_weights: np.ndarray
    exposures: np.ndarray  # exposure x target
    row_lower: np.ndarray
    row_upper: np.ndarray

    def evaluate_rows(self, weights: np.ndarray, holdings: np.ndarray) -> np.ndarray:
        totals = np.abs(weights - holdings).sum(), np.abs(weights).sum()
        return np.concatenate([totals, self.exposures @ weights])

    def compute_violations(self, weights: np.ndarray, holdings: np.ndarray) -> np.ndarray:
        """Return how far each row is above its upper bound (> 0) or below its lower one (< 0)."""
        rows = self.evaluate_rows(weights, holdings)
        return rows - np.clip(rows, self.row_lower, self.row_upper)


class QuadraticProgram(NamedTuple):
    """To minimise `curvatures @ x**2 / 2 + slopes @ x` within bounds on `rows @ x` and on `x`."""

    curvatures: np.ndarray
    slopes: np.ndarray
    rows: np.ndarray
    row_lower: np.ndarray
    row_upper: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class SolverError(UserError):
    """The program is infeasible, or the solver did not converge."""


def solve_rebalance(objective: Objective, limits: FeasibleSet, holdings: np.ndarray) -> np.ndarray:
    """Return the optimal weights. An untraded target's weight is exactly its holding."""
    segments = _Segments.from_limits(limits, holdings)
    if not segments.is_free.any():  # every target is frozen, or has no risk estimate yet
        weights = segments.to_weights(np.empty(0))
        if np.abs(limits.compute_violations(weights, holdings)).max() > 1e-9:
            raise SolverError("no target can be traded")
        return weights
    is_long, curvature = holdings >= 0, objective.variance + objective.impact
    sign = np.where(is_long, 1.0, -1.0)
    gradient = sign * (objective.variance * holdings - objective.expected_return)
    trade_rates = objective.buy_rate, objective.sell_rate
    holding_rates = objective.long_rate, objective.short_rate
    increase, decrease = np.where(is_long, *trade_rates), np.where(~is_long, *trade_rates)
    same_side, other_side = np.where(is_long, *holding_rates), np.where(~is_long, *holding_rates)
    slopes = np.stack(
        [
            gradient + increase + same_side,
            -gradient + decrease - same_side,
            -gradient + decrease + other_side + curvature * np.abs(holdings),
        ]
    )
    # A free variable for each factor equals the portfolio's exposure to it.
    factor_count, scale = len(objective.loadings), curvature[curvature > 0].mean()
    loadings = objective.loadings / np.sqrt(scale)
    factor_rows, factor_offsets = segments.express_exposures(loadings)
    limit_rows, limit_offsets = segments.express_limits(limits)
    factor_columns = np.vstack([np.zeros((len(limit_rows), factor_count)), -np.eye(factor_count)])
    program = QuadraticProgram(
        np.concatenate([curvature[segments.columns] / scale, np.ones(factor_count)]),
        np.concatenate([slopes[segments.is_free] / scale, np.zeros(factor_count)]),
        np.hstack([np.vstack([limit_rows, factor_rows]), factor_columns]),
        np.concatenate([limits.row_lower - limit_offsets, -factor_offsets]),
        np.concatenate([limits.row_upper - limit_offsets, -factor_offsets]),
        *segments.build_bounds(factor_count, extra_lower=-np.inf),
    )
    return segments.to_weights(_solve_program(program, segments.unit))


def find_least_violating_weights(limits: FeasibleSet, holdings: np.ndarray) -> np.ndarray:
    """Return weights that violate the other rows as little as possible, and then turnover."""
    segments = _Segments.from_limits(limits, holdings)
    rows, offsets = segments.express_limits(limits)
    penalties = np.where(np.arange(len(rows)), EXPOSURE_PENALTY, 1.0)
    slopes = np.concatenate([np.zeros(rows.shape[1]), penalties, penalties])
    program = QuadraticProgram(
        np.zeros(len(slopes)),
        slopes * segments.unit,
        np.hstack([rows, np.eye(len(rows)), -np.eye(len(rows))]),
        limits.row_lower - offsets,
        limits.row_upper - offsets,
        *segments.build_bounds(2 * len(rows), extra_lower=0.0),
    )
    return segments.to_weights(_solve_program(program, segments.unit))


class _Segments(NamedTuple):
    """Arrays are segment x target. The program's variables are the segments that are free."""

    holdings: np.ndarray
    directions: np.ndarray  # the change in weight per unit of a segment
    lower: np.ndarray
    upper: np.ndarray
    is_free: np.ndarray
    columns: np.ndarray  # the target of each variable

    @classmethod
    def from_limits(cls, limits: FeasibleSet, holdings: np.ndarray) -> _Segments:
        is_long, size = holdings >= 0, np.abs(holdings)
        low = np.where(is_long, limits.min_weights, -limits.max_weights)
        high = np.where(is_long, limits.max_weights, -limits.min_weights)
        lower = np.stack([low - size, np.minimum(size - high, size), -high]).clip(min=0)
        upper = np.stack([high - size, np.minimum(size - low, size), -low]).clip(min=0)
        directions = np.where(is_long, 1.0, -1.0) * np.array([[1], [-1], [-1]])
        return cls(holdings, directions, lower, upper, upper > lower, np.nonzero(upper > lower)[1])

    @property
    def unit(self) -> float:
        """The weight that the solver sees as 1, so that its tolerances suit any breadth."""
        return 1 / len(self.holdings)

    def build_bounds(self, extra_count: int, extra_lower: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of the free segments, then of variables with only `extra_lower`."""
        lower = np.concatenate([self.lower[self.is_free], np.full(extra_count, extra_lower)])
        return lower, np.concatenate([self.upper[self.is_free], np.full(extra_count, np.inf)])

    def express_exposures(self, exposures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `rows` and `offsets` such that `exposures @ w = rows @ variables + offsets`."""
        fixed_weights = self.holdings + (self.directions * self.lower * ~self.is_free).sum(axis=0)
        return exposures[:, self.columns] * self.directions[self.is_free], exposures @ fixed_weights

    def express_limits(self, limits: FeasibleSet) -> tuple[np.ndarray, np.ndarray]:
        rows, offsets = self.express_exposures(limits.exposures)
        signs = np.array([[1.0, 1, 1], [1, -1, 1]])  # of each segment in turnover and gross weight
        fixed = signs @ (self.lower * ~self.is_free).sum(axis=1) + [0, np.abs(self.holdings).sum()]
        return np.vstack([signs[:, np.nonzero(self.is_free)[0]], rows]), np.r_[fixed, offsets]

    def to_weights(self, solution: np.ndarray) -> np.ndarray:
        amounts, tolerance = self.lower.copy(), SNAP_TOLERANCE * self.unit
        amounts[self.is_free] = solution[: len(self.columns)]
        for bound in (self.upper, self.lower):
            amounts = np.where(np.abs(amounts - bound) < tolerance, bound, amounts)
        return self.holdings + (self.directions * amounts).sum(axis=0)


def _solve_program(program: QuadraticProgram, unit: float) -> np.ndarray:
    """Solve for the variables in multiples of `unit`, and convert them back."""
    from gfbacktest.portfolio.dual_newton import solve_dual  # numba is slow to import

    curvatures, slopes, rows, *bounds = program
    scaled = QuadraticProgram(
        curvatures, slopes / unit, np.ascontiguousarray(rows), *(bound / unit for bound in bounds)
    )
    if len(slopes) and curvatures.all():
        solution, is_optimal = solve_dual(scaled)
        if is_optimal:
            return solution * unit
    return _solve_with_piqp(scaled) * unit


def _solve_with_piqp(program: QuadraticProgram) -> np.ndarray:
    import piqp
    from scipy.sparse import csc_matrix, diags

    curvatures, slopes, rows, row_lower, row_upper, lower, upper = program
    is_equality = row_lower == row_upper
    is_range = ~is_equality & (np.isfinite(row_lower) | np.isfinite(row_upper))
    equalities = csc_matrix(rows[is_equality]), row_lower[is_equality]
    ranges = csc_matrix(rows[is_range]), row_lower[is_range], row_upper[is_range]
    solver = piqp.SparseSolver()
    solver.setup(diags(curvatures, format="csc"), slopes, *equalities, *ranges, lower, upper)
    if (status := solver.solve()) != piqp.PIQP_SOLVED:
        raise SolverError(status.name)
    return solver.result.x
