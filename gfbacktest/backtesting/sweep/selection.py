"""Walk-forward selection: each fold trades the variant with the best earlier net Sharpe ratio."""

import json
import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.analysis.metrics import compute_sharpe
from gfbacktest.analysis.overfitting import SPLIT_COUNT, compute_overfitting_probability
from gfbacktest.audit.auditor import Auditor
from gfbacktest.audit.calls import Call, format_value
from gfbacktest.audit.grids import snapshot_grid_state
from gfbacktest.backtesting.context import Decision, RunContext, TradingWindow
from gfbacktest.backtesting.decisions import build_decision
from gfbacktest.backtesting.outputs import StrategyOutput
from gfbacktest.backtesting.scoring import Scorer
from gfbacktest.backtesting.sweep.batches import simulate_grid
from gfbacktest.backtesting.sweep.result_cache import open_result_cache
from gfbacktest.backtesting.sweep.variants import SweepStatistics, VariantSimulator
from gfbacktest.portfolio.construction import PolicyInputs
from gfbacktest.portfolio.policies import AccountState, Policy
from gfbacktest.portfolio.sizing import SizingResult
from gfbacktest.results import ENSEMBLE

# A parameter with one of these names gets a suffix, because the sweep's tables use them.
RESERVED_COLUMNS = {
    *("strategy", "sharpe", "fold", "first", "last", "variant", "past_sharpe", "test_sharpe")
}
TYPICAL_SELECTED_COUNT = 8  # traded variants are audited again, and share one budget


def run_sweep(
    output: StrategyOutput, context: RunContext, auditor: Auditor, scorer: Scorer | None
) -> StrategyOutput:
    """Return `output` with the walk-forward decision; with a `scorer`, also tables of variants."""
    window, strategy = output.window, output.window.strategy
    simulator = VariantSimulator(window, auditor, scorer, open_result_cache(window))
    statistics = auditor.audit_grid(
        strategy.name,
        strategy.role,
        strategy.function,
        strategy.grid,
        [view.market for view in window.views],
        partial(simulate_grid, simulator, context.compute, context.progress),
    )
    decision = _join_selected_variants(simulator, statistics.selected)
    tables = _build_tables(simulator, statistics, decision, scorer.periods) if scorer else {}
    return replace(output, decisions={ENSEMBLE: replace(decision, extras=decision.extras | tables)})


def _join_selected_variants(simulator: VariantSimulator, selected: np.ndarray) -> Decision:
    """Take each fold's rows from its variant. A switch trades into the new variant's positions."""
    window = simulator.window
    starts = np.array([0, *(fold.test.start - window.first_row for fold in window.folds[1:])])
    variant_by_row = np.repeat(selected, np.diff(starts, append=len(window.dates)))
    switch_rows = np.flatnonzero(np.diff(variant_by_row)) + 1
    # A bar's stops act on the positions of the variant whose orders have filled before that bar.
    order_rows = np.arange(len(window.dates)) - 1 - window.execution.lag
    held_variants = variant_by_row[order_rows.clip(min=0)]
    forecast, scaled, orders = np.zeros((3, len(window.dates), len(window.columns)))  # cash
    evaluate = partial(simulator.auditor.evaluate, repeats=TYPICAL_SELECTED_COUNT)
    extra_rows, sized_by_variant = defaultdict(list), {}
    for variant in np.unique(selected[selected >= 0]).tolist():
        decision, rows = simulator.run_variant(variant, evaluate), variant_by_row == variant
        forecast[rows], scaled[rows], orders[rows] = (
            frame.to_numpy()[rows]
            for frame in (decision.forecast, decision.scaled, decision.orders)
        )
        entry_rows = switch_rows[rows[switch_rows]]
        if (lacks_order := np.isnan(orders[entry_rows])).any():  # the row is not on the schedule
            positions = window.compute_positions(decision).to_numpy()
            entry_positions = positions[entry_rows - len(window.dates)]
            orders[entry_rows] = np.where(lacks_order, entry_positions, orders[entry_rows])
        for kind, frame in decision.extras.items():
            dates = window.dates[held_variants == variant if kind == "stop_fills" else rows]
            extra_rows[kind].append(frame[frame.index.isin(dates)])
        if decision.sized:
            sized_by_variant[variant] = decision.sized
    extras = {kind: pd.concat(frames).sort_index() for kind, frames in extra_rows.items()}
    if "stop_fills" in extras:
        extras["stop_fills"] = extras["stop_fills"].reindex(window.dates)
    joined = Decision(window.to_frame(forecast), window.to_frame(scaled), window.to_frame(orders))
    if sized_by_variant:  # policies see one account, so that their limits hold across a switch
        sized = _join_sizing(window, sized_by_variant, variant_by_row)
        joined = build_decision(window, joined.forecast, joined.scaled, sized)
    return replace(joined, extras=extras | joined.extras)


def _join_sizing(
    window: TradingWindow, sized_by_variant: dict[int, SizingResult], variant_by_row: np.ndarray
) -> SizingResult:
    """Return the target weights and the policy of each row's variant."""
    weights = np.zeros((len(window.dates), len(window.columns)))
    for variant, sized in sized_by_variant.items():
        weights[variant_by_row == variant] = sized.weights.to_numpy()[variant_by_row == variant]

    def make_policy(inputs: PolicyInputs, _: pd.DataFrame) -> Policy:
        policies = {
            variant: sized.make_policy(inputs, sized.weights)
            for variant, sized in sized_by_variant.items()
            if sized.make_policy
        }

        def apply_policy(target_weights: np.ndarray, state: AccountState) -> np.ndarray:
            policy = policies.get(variant_by_row[state.row])
            return policy(target_weights, state) if policy else target_weights

        return apply_policy

    return SizingResult(window.to_frame(weights), None, make_policy)


def _build_tables(
    simulator: VariantSimulator, statistics: SweepStatistics, decision: Decision, periods: int
) -> dict[str, pd.DataFrame]:
    window, strategy, selected = simulator.window, simulator.window.strategy, statistics.selected
    parameters = _tabulate_parameters(strategy.grid)
    key = {"strategy": strategy.name, "seed": ENSEMBLE, "rule": "position"}
    metrics = pd.concat([pd.DataFrame(key, parameters.index), statistics.metrics], axis=1)
    metrics = metrics.rename(columns={name: f"{name}_metric" for name in parameters})
    ledger = window.simulate_ledger(decision)
    excess = ledger.net_return.to_numpy() - ledger.rate.to_numpy()

    sharpes = metrics["sharpe"]
    best_variant = int(sharpes.argmax()) if sharpes.notna().any() else -1
    best_returns = ledger.rate
    if best_variant >= 0:
        with snapshot_grid_state(strategy.grid, strategy.function, strategy.sizing):
            best = simulator.run_variant(best_variant, Call.evaluate_with_imports)
        best_returns = window.simulate_ledger(best).net_return

    starts = np.array([fold.test.start - window.first_test_row for fold in window.folds])
    choices = pd.DataFrame(
        {
            "fold": [fold.number for fold in window.folds],
            "first": ledger.dates[starts],
            "last": ledger.dates[np.append(starts[1:], len(excess)) - 1],
            "variant": selected,
            "past_sharpe": np.where(selected < 0, np.nan, statistics.past_sharpes),
            "test_sharpe": [compute_sharpe(part, periods) for part in np.split(excess, starts[1:])],
        }
    )
    pbo = compute_overfitting_probability(statistics.sums, statistics.squares, len(excess))
    summary = {
        "variants": strategy.variant_count,
        "best_variant": best_variant,
        "best_sharpe": sharpes.max(),
        "chosen_sharpe": compute_sharpe(excess, periods),
        "switches": np.count_nonzero(np.diff(selected)),
        "pbo": pbo,
        "splits": 0 if math.isnan(pbo) else SPLIT_COUNT,
        "parameters": json.dumps(list(parameters)),
    }
    selected_parameters = parameters.reindex(selected).set_axis(choices.index)
    return {
        "sweep": pd.concat([parameters, metrics], axis=1),
        "sweep_choices": pd.concat([choices, selected_parameters], axis=1),
        "sweep_returns": pd.DataFrame({"chosen": ledger.net_return, "hindsight": best_returns}),
        "sweep_summary": pd.DataFrame([summary]),
    }


def _tabulate_parameters(grid: dict[str, Any]) -> pd.DataFrame:
    """Return a row for each variant. A parameter whose values are not all numbers is text."""
    sizes = [len(values) for values in grid.values()]
    columns = {}
    for (name, values), indices in zip(grid.items(), np.indices(sizes), strict=True):
        is_numeric = all(isinstance(value, Real | np.bool_) for value in values)
        labels = pd.Index(list(values)) if is_numeric else pd.Index([])
        if labels.dtype == object:
            labels = pd.Index(list(map(format_value, values)))
        columns[f"{name}_parameter" if name in RESERVED_COLUMNS else name] = labels[indices.ravel()]
    return pd.DataFrame(columns)
