"""Assembling a `Run` from the outputs of its strategies."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from gfbacktest.audit.auditor import Auditor
from gfbacktest.backtesting.assumptions import collect_diagnostics, list_audit_records
from gfbacktest.backtesting.context import RunContext
from gfbacktest.backtesting.decisions import compute_decision, compute_scaled_orders
from gfbacktest.backtesting.outputs import StrategyOutput
from gfbacktest.backtesting.provenance import build_manifest
from gfbacktest.backtesting.scoring import Scorer, build_daily_table
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.portfolio.sizing.defaults import make_paper_sizing
from gfbacktest.portfolio.status import HALTED
from gfbacktest.results import BUY_AND_HOLD, ENSEMBLE, Run

FIT_COLUMNS = ["strategy", "target", "seed", "fold", "validation_mse", "features", "training_mean"]


def build_scorer(
    context: RunContext, outputs: dict[str, StrategyOutput], name: str, benchmark: str
) -> Scorer:
    """A `benchmark` that is not among `outputs` is cash."""
    output, execution = outputs[name], context.execution
    cash_returns = execution.rate.loc[execution.start :].to_numpy()[:-1]
    benchmark_gaps = None
    if benchmark in outputs and (strategy := outputs[benchmark].window.strategy).is_fixed:
        status = execution.status[strategy.targets].loc[execution.start :].to_numpy()
        benchmark_gaps = (status[1:] == HALTED).any(axis=1)
    return Scorer(
        output.window,
        context.reporting_periods,
        outputs[BUY_AND_HOLD].net_returns,
        outputs[benchmark].net_returns if benchmark in outputs else cash_returns,
        output.forecasts.training_mean,
        benchmark_gaps,
    )


def build_run(
    context: RunContext,
    outputs: dict[str, StrategyOutput],
    benchmarks: dict[str, list[str]],
    factors: pd.DataFrame,
    diagnostics: list[Diagnostic],
    auditor: Auditor,
    command: str,
) -> Run:
    metric_rows, diagnostics = [], list(diagnostics)
    orders: dict[tuple[str, str], pd.DataFrame] = {}
    extras: dict[tuple[str, str], pd.DataFrame] = {}
    for name, output in outputs.items():
        scorer = build_scorer(context, outputs, name, benchmarks[name][-1])
        diagnostics += output.diagnostics
        for seed, decision in output.decisions.items():
            scaled_orders = compute_scaled_orders(output.window, decision)
            orders_by_rule = {"scaled": scaled_orders, "position": decision.orders}
            if seed == ENSEMBLE:
                orders |= {(name, rule): frame for rule, frame in orders_by_rule.items()}
                extras |= {(name, kind): frame for kind, frame in decision.extras.items()}
                orders_by_rule |= _compute_paper_orders(output, auditor)
            rows, seed_diagnostics = scorer.score_seed(seed, decision, orders_by_rule)
            metric_rows += rows
            diagnostics += seed_diagnostics

    leaves = {n: leaf for output in outputs.values() for n, leaf in output.leaf_forecasts.items()}
    extras |= {(n, "models"): leaf.models for n, leaf in leaves.items() if leaf.models is not None}
    fit_rows = [fit for leaf in leaves.values() for fit in leaf.fits]
    fits = pd.DataFrame(fit_rows) if fit_rows else pd.DataFrame(columns=FIT_COLUMNS)
    first_sized_date = outputs[BUY_AND_HOLD].window.dates[0]
    execution, costs = context.execution.slice_from(first_sized_date), context.execution_terms.costs
    # The run keeps these, and neither the windows nor their markets.
    strategies = {name: output.window.strategy for name, output in outputs.items()}
    decisions = {name: output.decisions for name, output in outputs.items()}

    def read_table(name: str, seed: str) -> Mapping[str, pd.DataFrame]:
        return build_daily_table(strategies[name], decisions[name][seed], execution, costs)

    context = replace(context, strategies=list(strategies.values()))
    audit = list_audit_records(context, auditor)
    diagnostics = collect_diagnostics(context, audit, diagnostics)
    instruments = context.market.instruments.loc[execution.close.columns]
    excess_tickers = context.execution_terms.excess_tickers
    return Run(
        build_manifest(context, benchmarks, fits, audit, diagnostics, command),
        metrics=pd.DataFrame(metric_rows),
        fits=fits,
        details=[details for leaf in leaves.values() for details in leaf.details],
        read_table=read_table,
        orders=orders,
        execution=execution,
        factors=factors.loc[first_sized_date:],
        extras=extras,
        pickled_models={k: v for leaf in leaves.values() for k, v in leaf.pickled_models.items()},
        instruments=instruments.assign(excess=instruments.index.isin(excess_tickers)),
    )


def _compute_paper_orders(output: StrategyOutput, auditor: Auditor) -> dict[str, pd.DataFrame]:
    """Sizing that takes `terms` is compared with the paper's sizing of the same forecasts."""
    window, strategy = output.window, output.window.strategy
    if strategy.is_weights or strategy.grid or not strategy.traits.takes_terms:
        return {}
    steps = make_paper_sizing(window.settings)
    window = replace(window, strategy=replace(strategy, sizing=steps, constraints=None, band=None))
    return {"paper": compute_decision(window, output.forecasts, auditor.evaluate).orders}
