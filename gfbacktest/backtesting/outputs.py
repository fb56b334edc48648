"""Running the forecast and sizing stages for strategies and, recursively, for their parts."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gfbacktest.audit.auditor import Auditor
from gfbacktest.audit.calls import Call
from gfbacktest.backtesting.combinations import attribute_parts, average_forecasts, sum_positions
from gfbacktest.backtesting.context import Decision, RunContext, TradingWindow
from gfbacktest.backtesting.decisions import compute_decision
from gfbacktest.backtesting.evaluation import Evaluator
from gfbacktest.backtesting.forecasts import apply_eligibility, compute_forecasts
from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.learning.forecasts import Forecasts
from gfbacktest.results import ENSEMBLE
from gfbacktest.strategy import Composite


@dataclass(frozen=True, eq=False)
class StrategyOutput:
    """The results of the forecast and sizing stages for one strategy."""

    window: TradingWindow
    forecasts: Forecasts
    decisions: dict[str, Decision]  # by seed, the ensemble first
    leaf_forecasts: dict[str, Forecasts]  # its own or, by name, its parts'

    @property
    def decision(self) -> Decision:
        return self.decisions[ENSEMBLE]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        leaves = self.leaf_forecasts.values()
        return [item for leaf in leaves for item in leaf.diagnostics] + self.decision.diagnostics

    @cached_property
    def net_returns(self) -> np.ndarray:
        return self.window.simulate_ledger(self.decision).net_return.to_numpy()


def compute_outputs(
    strategies: list[ResolvedStrategy],
    context: RunContext,
    evaluator: Evaluator,
    size_each_seed: bool = True,
) -> dict[str, StrategyOutput]:
    """Sizing steps are audited on the ensemble only."""
    windows = {
        node.name: apply_eligibility(context.build_window(node), evaluator)
        for strategy in strategies
        for node in strategy.list_nodes()
    }
    leaves = [window for window in windows.values() if not window.strategy.parts]
    forecasts = compute_forecasts(leaves, context, evaluator)
    outputs = {}
    for strategy in strategies:
        output = _compute_output(strategy, windows, forecasts, evaluator.auditor)
        decide = partial(compute_decision, output.window, output.forecasts)
        seeds = [seed for seed in output.forecasts.values if size_each_seed and seed != ENSEMBLE]
        decisions = {seed: decide(Call.evaluate_with_imports, seed) for seed in seeds}
        outputs[strategy.name] = replace(output, decisions=output.decisions | decisions)
    return outputs


def _compute_output(
    strategy: ResolvedStrategy,
    windows: dict[str, TradingWindow],
    leaf_forecasts: dict[str, Forecasts],
    auditor: Auditor,
) -> StrategyOutput:
    window, extras, diagnostics = windows[strategy.name], {}, []
    if isinstance(strategy.forecast, Composite):
        outputs = [
            (_compute_output(p, windows, leaf_forecasts, auditor), w) for p, w in strategy.parts
        ]
        parts = [(output.window, output.decision, weight) for output, weight in outputs]
        window, weights = sum_positions(window, parts)
        forecasts = _wrap_forecasts(window, weights)
        diagnostics = [item for _, decision, _ in parts for item in decision.diagnostics]
        extras = attribute_parts(window, parts)
    else:
        forecasts = _get_forecasts(strategy, windows, leaf_forecasts)
    decision = compute_decision(window, forecasts, auditor.evaluate)
    decision = replace(
        decision, extras=decision.extras | extras, diagnostics=decision.diagnostics + diagnostics
    )
    leaves = {leaf.name: leaf_forecasts[leaf.name] for leaf in strategy.leaves}
    return StrategyOutput(window, forecasts, {ENSEMBLE: decision}, leaves)


def _get_forecasts(
    strategy: ResolvedStrategy,
    windows: dict[str, TradingWindow],
    leaf_forecasts: dict[str, Forecasts],
) -> Forecasts:
    """Return a leaf's forecasts, or average those of an ensemble's parts."""
    if not strategy.parts:
        return leaf_forecasts[strategy.name]
    parts = [(_get_forecasts(part, windows, leaf_forecasts), w) for part, w in strategy.parts]
    window = windows[strategy.name]
    values = average_forecasts(window, [(part.values[ENSEMBLE], weight) for part, weight in parts])
    return _wrap_forecasts(window, values)


def _wrap_forecasts(window: TradingWindow, values: np.ndarray) -> Forecasts:
    peaks = np.full(len(values), np.nan)  # a combination has no training rows
    return Forecasts({ENSEMBLE: window.to_holdable_frame(values)}, {ENSEMBLE: peaks})
