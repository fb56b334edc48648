"""Calling a strategy's functions, under the audit, on the market of each closing time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.audit.auditor import Auditor
from gfbacktest.audit.calls import UNNAMED, Call
from gfbacktest.audit.grids import get_variant_parameters, snapshot_grid_state
from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.data.alignment import MarketView
from gfbacktest.data.market import TargetRequired
from gfbacktest.errors import UserError
from gfbacktest.learning.features.moving_averages import moving_averages
from gfbacktest.learning.inputs import widen_views

type Evaluate = Callable[[Call], pd.DataFrame]
type TargetColumns = tuple[list[str], np.ndarray]  # some targets, and a column for each


class Evaluation(NamedTuple):
    """A call's result on every date, and the targets to which it applies."""

    call: Call
    targets: list[str]
    result: pd.DataFrame

    def select_values(self) -> np.ndarray:
        return select_target_columns(self.call, self.result, self.targets)


@dataclass(frozen=True)
class Evaluator:
    """Caches audited results, which planning the folds and forecasting both need."""

    views: list[MarketView]
    auditor: Auditor
    cache: dict[tuple[str, int], list[Evaluation]] = field(default_factory=dict)

    def evaluate_strategy(self, strategy: ResolvedStrategy) -> list[Evaluation]:
        """Evaluate its rule, weights function or features; of a grid, the first variant."""
        if (key := (strategy.name, id(strategy.forecast))) not in self.cache:
            views = select_views(self.views, strategy.targets)
            views = widen_views(views) if strategy.is_pooled else views
            self.cache[key] = list(evaluate_views(strategy, views, self.auditor.evaluate))
        return self.cache[key]

    def evaluate_eligibility(self, rule: ResolvedStrategy) -> np.ndarray:
        """Return all rows x targets: where `rule` is true."""
        parts = [(item.targets, item.select_values()) for item in self.evaluate_strategy(rule)]
        return join_target_columns(rule.targets, parts) > 0

    def evaluate_variants(
        self, strategy: ResolvedStrategy, variants: Iterable[int]
    ) -> Iterator[Evaluation]:
        """Evaluate variants of a grid without the audit, which the sweep runs later."""
        views = select_views(self.views, strategy.targets)
        state = snapshot_grid_state(strategy.grid, strategy.function)
        for variant in variants:
            with state, state.graph.code.enable_imports():
                evaluations = list(evaluate_views(strategy, views, Call.evaluate, variant))
            yield from evaluations


def select_views(views: list[MarketView], targets: list[str]) -> list[MarketView]:
    """Return the views in which one of `targets` closes, restricted to `targets`."""
    target_set = set(targets)
    return [
        replace(
            view,
            market=replace(view.market, targets=targets),
            targets=closing_targets,
            later_targets=[ticker for ticker in view.later_targets if ticker in target_set],
        )
        for view in views
        if (closing_targets := [ticker for ticker in view.targets if ticker in target_set])
    ]


def evaluate_views(
    strategy: ResolvedStrategy, views: list[MarketView], evaluate: Evaluate, variant: int = 0
) -> Iterator[Evaluation]:
    """Call its function once for each view or, if that reads `market.target`, for each target."""
    keywords = get_variant_parameters(strategy.grid, variant)
    model, is_pooled = strategy.model, strategy.is_pooled
    function = (model.features or moving_averages) if model else strategy.function
    for view in views:
        call = Call(strategy.name, strategy.role, function, view.market, None, keywords, is_pooled)
        try:  # the first view gets the full audit, and the others a short one
            result = evaluate(call if view is views[0] else replace(call, is_secondary=True))
        except TargetRequired:
            for target in view.targets:
                target_call = replace(call, market=replace(view.market, current_target=target))
                result = evaluate(target_call)
                if not model and target in result.columns:  # free the other targets' columns
                    result = result[[target]].copy()
                yield Evaluation(target_call, [target], result)
        else:
            yield Evaluation(call, view.targets, result)


def select_target_columns(call: Call, result: pd.DataFrame, targets: list[str]) -> np.ndarray:
    """Return the columns of `targets`. A Series serves them all; an absent weight is NaN."""
    names, values = result.columns.tolist(), result.to_numpy()
    if names == targets:
        return values
    index_by_name = {name: index for index, name in enumerate(names)}
    indices = [index_by_name.get(target, index_by_name.get(UNNAMED, -1)) for target in targets]
    has_duplicates = len(index_by_name) < len(names)
    duplicates = set(result.columns[result.columns.duplicated()]) if has_duplicates else ()
    for target, index in zip(targets, indices, strict=True):
        if target in duplicates or (index < 0 and call.role != "weights function"):
            raise UserError(f"The {call} must return one column named {target!r}, or a Series.")
    if -1 in indices:
        values = np.column_stack([values, np.full(len(values), np.nan)])
    return values[:, indices]


def join_target_columns(targets: list[str], parts: list[TargetColumns]) -> np.ndarray:
    """Join `parts` into one array with a column for each of `targets`."""
    if len(parts) == 1 and parts[0][0] == targets:
        return parts[0][1]
    joined = np.full((len(parts[0][1]), len(targets)), np.nan)
    index_by_target = {target: index for index, target in enumerate(targets)}
    for part_targets, values in parts:
        joined[:, [index_by_target[target] for target in part_targets]] = values
    return joined


def find_interior_gaps(values: np.ndarray, is_expected: np.ndarray) -> np.ndarray:
    """Mark the NaN cells that follow a value within the same unbroken run of `is_expected`."""
    is_missing = np.isnan(values)
    if not (is_missing & is_expected).any():
        return np.zeros(values.shape, bool)
    row = np.arange(len(values), dtype=np.int32)[:, None]
    last_value_row = np.maximum.accumulate(np.where(is_missing, -1, row))
    last_break_row = np.maximum.accumulate(np.where(is_expected, -1, row))
    return is_missing & (last_value_row > last_break_row)


def fill_market_gaps(call: Call) -> Call:
    """Return `call` on a market whose missing closes are filled forward.

    A NaN that this removes was caused by the data, as when a halt falls in a rolling window.
    """

    def fill_field(name: str, frame: pd.DataFrame) -> pd.DataFrame:
        if name in call.market.custom_field_names:  # an expired value stays missing
            return frame
        return frame.fillna(0 * frame.ffill()) if name == "returns" else frame.ffill()

    return replace(call, market=call.market.map_fields(fill_field))
