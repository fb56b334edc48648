"""Limits on a portfolio that hold jointly, and the policy that enforces them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gfbacktest.config import Settings
from gfbacktest.data.market import Market
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.portfolio.policies import AccountState
from gfbacktest.portfolio.solver import (
    FeasibleSet,
    Objective,
    SolverError,
    find_least_violating_weights,
    solve_rebalance,
)
from gfbacktest.portfolio.validation import validate_positive

if TYPE_CHECKING:
    from gfbacktest.portfolio.construction import PolicyInputs

BETA, NET = "beta", "net"
BETA_HALF_LIFE, BETA_MIN_PERIODS = 126, 20
TOLERANCE = 1e-7  # of a weight
MAX_UNBOUNDED_WEIGHT = 1e3
SCALAR_LIMITS = ("max_weight", "max_gross", "max_turnover")


@dataclass(frozen=True)
class Constraints:
    """Limits that hold together on every rebalance: the nearest portfolio that meets them is held.

    Args:
        max_weight: The largest absolute weight of one ticker.
        neutral: Exposures whose net value is zero: "beta", "net" for the sum of weights, a field,
            or a group of the instruments, such as "sector", for each of its values.
        max_turnover: The largest sum of absolute trades at a rebalance, after the first.
        max_gross: The largest sum of absolute weights.
        max_exposure: The largest absolute net exposure, by the same names as `neutral`.
        long_only: Whether shorts are forbidden.

    Example:
        >>> limits = gf.Constraints(max_weight=0.4, neutral="beta", max_turnover=0.25)
        >>> rule = gf.Strategy(lambda market: market.close.pct_change(20), constraints=limits)
        >>> holdings = gf.backtest(prices, {"rule": rule}, target="all").holdings("rule")
        >>> round(float(holdings.abs().max(axis=None)), 6)
        0.4
    """

    max_weight: float | None = None
    neutral: Sequence[str] | str = ()
    max_turnover: float | None = None
    max_gross: float | None = None
    max_exposure: Mapping[str, float] | None = None
    long_only: bool = False

    def __post_init__(self) -> None:
        names = self.neutral.split(",") if isinstance(self.neutral, str) else self.neutral
        if not isinstance(names, Sequence) or not isinstance(self.max_exposure or {}, Mapping):
            raise UserError('Write neutral=("sector", "beta") and max_exposure={"sector": 0.1}.')
        object.__setattr__(self, "neutral", tuple(dict.fromkeys(str(n).strip() for n in names)))
        limits = {name: getattr(self, name) for name in SCALAR_LIMITS}
        limits |= {
            f"max_exposure[{key!r}]": value
            for key, value in self.exposure_limits.items()
            if key not in self.neutral
        }
        validate_positive("Constraints", **limits)

    @classmethod
    def from_settings(cls, settings: Settings, own: Constraints | None) -> Constraints | None:
        """Return `own`, tightened by the run's options; None if there is no limit."""
        result = own or cls()
        changes: dict[str, Any] = {"neutral": (*result.neutral, *settings.neutral)}
        for name in SCALAR_LIMITS:
            limits = getattr(result, name), getattr(settings, name, None)
            changes[name] = min(filter(None, limits), default=None)
        result = replace(result, **changes)
        return result if result != cls() else None

    @property
    def gross_limit(self) -> float:
        """`max_gross`, or 0 for none."""
        return self.max_gross or 0

    @property
    def exposure_limits(self) -> dict[str, float]:
        return {**(self.max_exposure or {}), **dict.fromkeys(self.neutral, 0.0)}

    def describe(self) -> list[str]:
        """Return each limit as text for the report."""
        limits = [
            self.long_only and "long only",
            self.max_weight and f"at most {100 * self.max_weight:g}% in a ticker",
            self.max_gross and f"gross leverage limit {self.max_gross:g}x",
            self.max_turnover and f"turnover at most {100 * self.max_turnover:g}% a rebalance",
            *(
                f"{name} exposure within {limit:g}" if limit else f"{name}-neutral"
                for name, limit in self.exposure_limits.items()
            ),
        ]
        return [limit for limit in limits if isinstance(limit, str)]


class ConstrainedPolicy:
    """Minimises an objective within the limits; by default, the distance to the target weights.

    Args:
        inputs: The run's inputs. The limits are its constraints and those that the steps declare.
        weights: Date x target sized weights, NaN where a target is not eligible.
        get_objective: Returns the objective of a row.
        benchmark: Row x target weights. Given these, the portfolio is long only and fully invested,
            and exposures are relative to them.
    """

    def __init__(
        self,
        inputs: PolicyInputs,
        weights: pd.DataFrame,
        get_objective: Callable[[int], Objective] | None = None,
        benchmark: np.ndarray | None = None,
    ) -> None:
        own, traits = inputs.constraints or Constraints(), inputs.traits
        self._limits = replace(
            own,
            max_gross=min(filter(None, (own.max_gross, traits.gross_limit)), default=None),
            long_only=own.long_only or traits.is_long_only,
        )
        self._exposure_limits = own.exposure_limits
        if traits.is_market_neutral or benchmark is not None:
            self._exposure_limits |= {NET: 0.0}
        neutral = [name for name, limit in self._exposure_limits.items() if not limit]
        if neutral and weights.shape[1] == 1:
            raise UserError(f"A {neutral[0]}-neutral portfolio needs several targets.")
        self._dates, self._is_eligible = weights.index, weights.notna().to_numpy()
        self._get_objective, self._benchmark = get_objective, benchmark
        self._exposures = {
            name: _load_exposure(name, inputs.market, weights) for name in self._exposure_limits
        }
        if self._limits.long_only and benchmark is None:
            for name in neutral:
                if name == BETA or not isinstance(self._exposures[name], pd.DataFrame):
                    raise UserError(
                        f"A long-only portfolio cannot be {name}-neutral. Allow shorts, or use "
                        "gf.Optimizer(long_only=True), whose exposures are relative to a benchmark."
                    )
        self.records: dict[int, dict[str, Any]] = {}

    def __call__(self, target_weights: np.ndarray, state: AccountState) -> np.ndarray:
        holdings = state.expected_holdings
        target_weights = np.where(np.isnan(target_weights), holdings, target_weights)
        limits, row_names = self._build_feasible_set(state, holdings)
        weights = np.clip(target_weights, limits.min_weights, limits.max_weights)
        violated: list[str] = []
        if (
            self._get_objective
            or np.abs(limits.compute_violations(weights, holdings)).max() > 1e-12
        ):
            try:
                weights, violated = self._solve(target_weights, limits, row_names, state)
            except SolverError as error:
                raise UserError(
                    f"The solver failed on {self._dates[state.row]:%Y-%m-%d} ({error}), under "
                    f"these limits: {', '.join(self._limits.describe())}. Loosen or remove one."
                ) from None
        self._record(state, target_weights, weights, limits, row_names, violated)
        return np.where(weights == holdings, np.nan, weights)

    def tabulate_records(self) -> pd.DataFrame:
        """Return rebalance date x statistic."""
        return pd.DataFrame(list(self.records.values()), self._dates[list(self.records)])

    def _solve(
        self, target: np.ndarray, limits: FeasibleSet, row_names: list[str], state: AccountState
    ) -> tuple[np.ndarray, list[str]]:
        """Return the weights, and the names of the limits that had to be relaxed."""
        holdings = state.expected_holdings
        if self._get_objective:
            objective = self._get_objective(state.row)
        else:
            objective = Objective(target, np.ones(len(target)), np.empty((0, len(target))))
        try:
            return solve_rebalance(objective, limits, holdings), []
        except SolverError:
            nearest = find_least_violating_weights(limits, holdings)
        violations = limits.compute_violations(nearest, holdings)
        violated = [row_names[index] for index in np.flatnonzero(np.abs(violations) > TOLERANCE)]
        is_eligible = self._is_eligible[state.row]
        is_frozen = ~(state.can_buy & state.can_sell) & (is_eligible | (holdings != 0))
        if set(violated) - {"max_turnover"} and not is_frozen.any():
            count = is_eligible.sum()
            net = "full investment" if self._benchmark is not None else "market neutrality"
            violated = [net if name == NET else name for name in violated]
            raise UserError(
                f"On {self._dates[state.row]:%Y-%m-%d}, no portfolio of the {count} eligible "
                f"targets meets {', '.join(dict.fromkeys(violated))} with the other limits "
                f"({', '.join(self._limits.describe())}). Loosen or remove one."
            )
        margin = TOLERANCE * (limits.row_lower < limits.row_upper)  # keeps an interior
        shift = violations * (limits.row_lower == limits.row_upper)
        relaxed = limits._replace(
            row_lower=limits.row_lower + np.where(shift, shift, violations.clip(max=0) - margin),
            row_upper=limits.row_upper + np.where(shift, shift, violations.clip(min=0) + margin),
        )
        return solve_rebalance(objective, relaxed, holdings), violated

    def _build_feasible_set(
        self, state: AccountState, holdings: np.ndarray
    ) -> tuple[FeasibleSet, list[str]]:
        limits, is_eligible = self._limits, self._is_eligible[state.row]
        upper = is_eligible * (limits.max_weight or MAX_UNBOUNDED_WEIGHT)
        lower = -upper * (not limits.long_only)
        floor = np.where(state.can_sell, -np.inf, holdings)
        ceiling = np.where(state.can_buy, np.inf, holdings)
        names, rows = ["max_turnover", "max_gross"], [np.empty((0, len(holdings)))]
        bounds = [None if state.is_opening else limits.max_turnover, limits.max_gross]
        for name, exposure in self._exposures.items():
            matrix = np.asarray(exposure)
            matrix = matrix[[state.row]] if isinstance(exposure, pd.DataFrame) else matrix
            scale = np.abs(matrix).max() or 1  # a field may be in any unit
            rows.append(matrix / scale)
            names += [name] * len(matrix)
            bounds += [self._exposure_limits[name] / scale] * len(matrix)
        exposures, widths = np.vstack(rows), np.array([np.inf if b is None else b for b in bounds])
        centers = np.zeros(len(widths))
        if self._benchmark is not None:
            centers[2:] = exposures @ self._benchmark[state.row]
        row_lower = np.r_[-np.inf, -np.inf, (centers - widths)[2:]]
        lower, upper = np.clip(lower, floor, ceiling), np.clip(upper, floor, ceiling)
        return FeasibleSet(lower, upper, exposures, row_lower, centers + widths), names

    def _record(
        self,
        state: AccountState,
        target: np.ndarray,
        weights: np.ndarray,
        limits: FeasibleSet,
        row_names: list[str],
        violated: list[str],
    ) -> None:
        values = limits.evaluate_rows(weights, state.expected_holdings)
        is_binding = np.minimum(values - limits.row_lower, limits.row_upper - values) < 1e-6
        benchmark = 0 if self._benchmark is None else self._benchmark[state.row]
        active = (np.array([target, weights]) - benchmark)[:, self._is_eligible[state.row]]
        norm = np.linalg.norm(active, axis=1).prod()
        record = {
            "transfer_coefficient": active[0] @ active[1] / norm if norm > 1e-12 else np.nan,
            "turnover": values[0],
            "is_turnover_relaxed": "max_turnover" in violated,
            "is_exposure_relaxed": bool(set(violated) - {"max_turnover"}),
        }
        if max_weight := self._limits.max_weight:
            record["binds:max_weight"] = bool(np.abs(weights).max() > max_weight - TOLERANCE)
        for name, binds in zip(row_names, is_binding.tolist(), strict=True):
            if name not in SCALAR_LIMITS or getattr(self._limits, name):
                record[f"binds:{name}"] = binds or record.get(f"binds:{name}", False)
        for name, exposure in self._exposures.items():
            if isinstance(exposure, pd.DataFrame):
                record[f"exposure:{name}"] = exposure.to_numpy()[state.row] @ weights
        self.records[state.row] = record


def diagnose_relaxed_limits(records: pd.DataFrame) -> list[Diagnostic]:
    """Return a diagnostic for each kind of limit that was infeasible on some dates."""
    templates = {
        "turnover": "max_turnover was exceeded, to meet the other limits,",
        "exposure": "holdings that could not be traded broke an exposure or gross limit",
    }
    diagnostics = []
    for kind, text in templates.items():
        if dates := [f"{date:%Y-%m-%d}" for date in records.index[records[f"is_{kind}_relaxed"]]]:
            values = {"count": len(dates), "first": ", ".join(dates[:3]), "dates": dates}
            template = text + " on {count} rebalances, the first on {first}"
            code = f"constraints.{kind}_relaxed"
            diagnostics.append(Diagnostic(code, Severity.WARNING, "", template, values))
    return diagnostics


def _load_exposure(name: str, market: Market, weights: pd.DataFrame) -> pd.DataFrame | np.ndarray:
    """Return date x target loadings, or constant value x target indicators of a group.

    Targets without a group value form a group of their own. A missing loading is the date's mean.
    """
    targets, groups = weights.columns, market.instruments.select_dtypes(["str", "object"]).columns
    if name not in (*groups, *market.custom_field_names):
        name = "_".join(name.lower().split())  # as imported names are spelled
    if name == NET:
        return np.ones((1, len(targets)))
    if name in groups:
        labels = market.instruments[name].reindex(targets)
        return pd.get_dummies(labels.astype(object).fillna("")).to_numpy(float).T
    if name in market.custom_field_names:
        loadings = market.fields[name].reindex(weights.index, columns=targets)
    elif name == BETA:
        loadings = _estimate_betas(market.returns[targets].where(market.members[targets]))
        loadings = loadings.loc[weights.index].fillna(1)
    else:
        known = [BETA, *groups.drop("currency", errors="ignore"), *market.custom_field_names]
        error = make_unknown_name_error("exposure", name, known)
        raise UserError(f"{error} A group comes from the instruments table.")
    means = loadings.where(weights.notna()).mean(axis=1).fillna(0).to_numpy()[:, None]
    values = np.where(loadings.isna(), means, loadings)
    return pd.DataFrame(values, weights.index, targets, copy=False)


def _estimate_betas(returns: pd.DataFrame) -> pd.DataFrame:
    """Return each target's trailing beta to the targets' mean return."""
    market_return = returns.mean(axis=1)
    products = returns.mul(market_return, axis=0)
    squares = (returns * 0).add(market_return**2, axis=0)
    covariance, variance = (
        frame.ewm(halflife=BETA_HALF_LIFE, min_periods=BETA_MIN_PERIODS).mean()
        for frame in (products, squares)
    )
    return covariance / variance.where(variance > 0)
