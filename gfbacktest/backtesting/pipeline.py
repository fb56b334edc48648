"""Runs the stages in order. A backtest and a signal share all of them up to the orders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gfbacktest.backtesting.assembly import build_run, build_scorer
from gfbacktest.backtesting.benchmarks import make_cash_benchmark, select_benchmarks
from gfbacktest.backtesting.defaults import list_factor_tickers, select_default_models
from gfbacktest.backtesting.lookup import find_benchmark, find_strategies, resolve_part_names
from gfbacktest.backtesting.outputs import compute_outputs
from gfbacktest.backtesting.planning import RunRequest, plan_run
from gfbacktest.backtesting.resolved import resolve_strategy
from gfbacktest.backtesting.signals import Signal, build_signal
from gfbacktest.backtesting.sweep.selection import run_sweep
from gfbacktest.config import Settings
from gfbacktest.data.dataset import Dataset
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.progress import Progress
from gfbacktest.results import BASELINES, CASH, Run
from gfbacktest.results.trial_registry import register_trials
from gfbacktest.strategy.discovery import NamedStrategy


@dataclass(frozen=True)
class Backtest(RunRequest):
    """`storage` holds the cache and the trial registry; without it nothing is written."""

    storage: Path | None = None
    diagnostics: tuple[Diagnostic, ...] = ()  # of the lookup

    @classmethod
    def from_names(
        cls,
        dataset: Dataset,
        requested: Sequence[str | NamedStrategy],
        settings: Settings,
        workspace: Path | None,
        storage: Path | None = None,
        progress: Progress | None = None,
        benchmark: NamedStrategy | None = None,
    ) -> Backtest:
        """Look up the names in `requested` and `settings.benchmark`."""
        diagnostics: list[Diagnostic] = []
        if not requested:
            requested, diagnostics = select_default_models(settings, dataset)
        strategies = find_strategies(requested, settings.space, workspace)
        names = [*BASELINES, *(named.name for named in strategies)]
        if settings.benchmark and settings.benchmark not in names and not benchmark:
            tickers = dataset.close.columns
            benchmark = find_benchmark(settings.benchmark, tickers, settings.space, workspace)
        if benchmark and benchmark.name in names:  # one of the strategies, given by its path
            settings, benchmark = replace(settings, benchmark=benchmark.name), None
        benchmark = benchmark and resolve_part_names(benchmark, settings.space, workspace)
        cache = storage / "cache" if storage and not settings.no_cache else None
        return cls(
            dataset, strategies, benchmark, settings, cache, progress, storage, tuple(diagnostics)
        )

    def run(self, command: str) -> Run:
        context, evaluator, diagnostics = plan_run(self, labelled=True)
        auditor, diagnostics = evaluator.auditor, [*self.diagnostics, *diagnostics]
        outputs = compute_outputs(context.strategies, context, evaluator)
        requested = self.benchmark.name if self.benchmark else self.settings.benchmark
        is_cash_taken = any(named.name == CASH for named in self.strategies)
        cash_name = f"({CASH})" if is_cash_taken else CASH

        def list_benchmarks(name: str) -> list[str]:
            strategy, orders = outputs[name].window.strategy, outputs[name].decision.orders
            return select_benchmarks(strategy, orders, requested, cash_name)

        # Replace each grid's output, that of variant 0, by its sweep; the benchmark's first.
        for name in sorted(outputs, key=lambda name: name != requested):
            if outputs[name].window.strategy.grid:
                scorer = build_scorer(context, outputs, name, list_benchmarks(name)[-1])
                outputs[name] = run_sweep(outputs[name], context, auditor, scorer)
        benchmarks = {name: list_benchmarks(name) for name in outputs}
        if cash_name not in outputs and [cash_name] in benchmarks.values():
            cash = resolve_strategy(make_cash_benchmark(cash_name), context.settings, True)
            outputs |= compute_outputs([cash], context, evaluator)
            benchmarks[cash_name] = list_benchmarks(cash_name)
        factors = context.market.returns[list_factor_tickers(self.dataset)]
        run = build_run(context, outputs, benchmarks, factors, diagnostics, auditor, command)
        register_trials(run, self.storage / "tried" if self.storage else None)
        return run

    def compute_signal(self) -> Signal:
        context, evaluator, diagnostics = plan_run(self, labelled=False)
        strategies = [s for s in context.strategies if not s.is_baseline] or context.strategies
        outputs = compute_outputs(strategies, context, evaluator, size_each_seed=False)
        for name, output in outputs.items():
            if output.window.strategy.grid:
                outputs[name] = run_sweep(output, context, evaluator.auditor, None)
        return build_signal(context, outputs, [*self.diagnostics, *diagnostics], evaluator.auditor)
