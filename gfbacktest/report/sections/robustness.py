"""The Robustness section: Sharpe ratios under other costs, lags, regimes and seeds."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from gfbacktest.analysis import robustness
from gfbacktest.analysis.robustness import MAX_CAPITAL, MAX_COST_BPS, Curve
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.formatting import (
    NOT_AVAILABLE,
    Formatter,
    format_amount,
    format_integer,
    format_number,
    format_probability,
)
from gfbacktest.portfolio.costs import ContractCost
from gfbacktest.report.blocks import Column, Section, Table
from gfbacktest.report.captions import describe_primary_benchmarks
from gfbacktest.report.context import PageContext

COSTS_BPS = (0, 1, 2, 3, 5, 10)
LAGS = (0, 1, 2)
CAPITALS = (1e6, 1e7, 1e8, 1e9, 1e10)
DEFLATION_COLUMNS = {
    "probabilistic": Column("Probabilistic", format_probability, "P(true Sharpe > 0)."),
    "trial_count": Column("Trials", format_integer, "Run on these targets in this workspace."),
    "expected_max": Column(
        "Expected maximum", format_number, "Sharpe of that many, without skill."
    ),
    "deflated": Column("Deflated", format_probability, "P(true Sharpe > expected maximum)."),
    "deflated_active": Column(
        "Against benchmark", format_probability, "The same for Sharpe minus the benchmark's."
    ),
}


def build_section(context: PageContext) -> Section:
    context = context.omit_withheld()
    if not context.results:
        return Section("Robustness", [])
    regimes = context.build_table(
        "Sharpe by volatility regime",
        robustness.compute_regime_sharpes,
        {side: Column(f"{side.title()} volatility", format_number) for side in ("low", "high")},
        caption="Test days split at the median of the targets' trailing three-month volatility.",
        wide=False,
    )
    deflation = context.build_table(
        "Deflated Sharpe",
        lambda result: robustness.summarize_deflation(result, context.comparison),
        DEFLATION_COLUMNS,
        context.strategies,
        caption="Adjusted for multiple testing, skew and kurtosis. "
        + describe_primary_benchmarks(context.strategies),
        wide=False,
    )
    blocks = [_tabulate_costs(context), *_tabulate_capacity(context), _tabulate_lags(context)]
    blocks += [regimes, *_tabulate_seeds(context), *([deflation] if context.strategies else [])]
    return Section(
        "Robustness", blocks, "Net Sharpe ratios of the same orders in other conditions."
    )


def _build_option_columns(
    context: PageContext, option: str, values: Iterable[float], format_label: Formatter
) -> dict[Any, Column]:
    """Return a Sharpe column for each of `values`, and for each run's own value of `option`."""
    settings = [getattr(run.manifest.settings, option) for run in context.comparison.runs.values()]
    run_values = {value for value in settings if isinstance(value, int | float)}
    return {
        value: Column(format_label(value) + " (as run)" * (run_values == {value}), format_number)
        for value in sorted({*values, *run_values})
    }


def _build_break_even_columns(name: str, formatter: Formatter, limit: float) -> dict[Any, Column]:
    def format_break_even(value: Any) -> str:
        if value == math.inf:
            return f"over {formatter(limit)}"
        return "none" if value == 0 else formatter(value) if value > 0 else NOT_AVAILABLE

    definition = f'The {name} at which Sharpe falls to zero; "none" if it is never above.'
    relative_definition = "The same for Sharpe minus the benchmark's."
    return {
        "zero": Column("Break-even", format_break_even, definition),
        "benchmark": Column("Break-even vs benchmark", format_break_even, relative_definition),
    }


def _make_row_function(
    build_curve: Callable[[StrategyResult], Curve], values: Iterable[float], limit: float
) -> Callable[[StrategyResult], dict[Any, Any]]:
    """A row has Sharpe at each of `values` and as run, and the break-evens up to `limit`."""
    build_curve = cache(build_curve)  # strategies share their benchmarks' curves

    def compute_row(result: StrategyResult) -> dict[Any, Any]:
        sharpes: dict[Any, Any] = {value: build_curve(result)(value) for value in values}
        break_evens = robustness.find_break_evens(result, build_curve, limit)
        return sharpes | break_evens | {"as_run": result.metrics.get("sharpe")}

    return compute_row


def _has_varying_cost(result: StrategyResult) -> bool:
    """Whether the run's trading cost depends on the ticker, the side or the contract."""
    settings = result.run.manifest.settings
    is_by_contract = ContractCost.name in result.costs
    return (
        is_by_contract or isinstance(settings.cost_bps, dict) or settings.sell_cost_bps is not None
    )


def _tabulate_costs(context: PageContext) -> Table:
    columns = _build_option_columns(context, "cost_bps", COSTS_BPS, "{:g} bp".format)
    compute_row = _make_row_function(robustness.build_cost_curve, list(columns), MAX_COST_BPS)
    if any(map(_has_varying_cost, context.results)):
        columns = {bps: Column(f"{bps:g} bp", format_number) for bps in columns}
        columns["as_run"] = Column("As run", format_number)
    columns |= _build_break_even_columns(
        "cost", lambda bps: f"{bps:,.{1 if bps < 100 else 0}f} bp", MAX_COST_BPS
    )
    caption = "Basis points per side, on the value traded; other costs are as run. "
    caption += describe_primary_benchmarks(context.strategies)
    return context.build_table("Sharpe by trading cost", compute_row, columns, caption=caption)


def _tabulate_capacity(context: PageContext) -> list[Table]:
    results = [result for result in context.results if result.run.manifest.settings.impact]
    if not results:
        return []
    capitals = _build_option_columns(context, "capital", CAPITALS, format_amount)
    compute_row = _make_row_function(robustness.build_capital_curve, capitals, MAX_CAPITAL)
    caption = "Market impact grows with the square root of capital. "
    caption += describe_primary_benchmarks(results)
    columns = capitals | _build_break_even_columns("capital", format_amount, MAX_CAPITAL)
    return [
        context.build_table("Sharpe by capital", compute_row, columns, results, caption=caption)
    ]


def _tabulate_lags(context: PageContext) -> Table:
    columns = _build_option_columns(context, "lag", LAGS, "Lag {}".format)
    return context.build_table(
        "Sharpe by lag",
        lambda result: {lag: result.compute_sharpe_at_lag(lag) for lag in columns},
        columns,
        caption=f"Execution delay in {context.period}s. Lag 0 at the close is optimistic.",
        wide=False,
    )


def _tabulate_seeds(context: PageContext) -> list[Table]:
    rows = {
        result: result.metrics | sharpes.agg(["size", "min", "median", "max"]).to_dict()
        for result in context.strategies
        if result.record.kind == "learned"
        and len(sharpes := robustness.compute_seed_sharpes(result)) > 1
    }
    columns = {
        "size": Column("Seeds", format_integer),
        "min": Column("Minimum", format_number),
        "median": Column("Median", format_number),
        "max": Column("Maximum", format_number),
        "sharpe": Column(
            "Ensemble", format_number, "The seeds' mean forecast: the reported result."
        ),
    }
    caption = "Dispersion caused by the random seed alone."
    table = context.build_table(
        "Sharpe by seed", rows.__getitem__, columns, rows, caption=caption, wide=False
    )
    return [table] if rows else []
