"""The Attribution section: the sources of each strategy's return."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from gfbacktest.analysis import attribution, holdings
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.formatting import (
    format_count,
    format_number,
    format_percent,
    format_precise,
    format_signed_percent,
    format_signed_precise_percent,
    make_interval_formatter,
)
from gfbacktest.report.blocks import Block, Column, Facts, Section, Table
from gfbacktest.report.captions import describe_primary_benchmarks
from gfbacktest.report.context import PageContext
from gfbacktest.report.plots import Pane, plot_time_series

type Components = dict[str, float]


def build_section(context: PageContext) -> Section:
    components = {
        result: attribution.decompose_return(result) | attribution.compute_leg_returns(result)
        for result in context.strategies
        if result.benchmarks and len(result.net)
    }
    blocks: list[Block] = []
    if components:
        summaries = [(r.name, " ".join(_describe_return(r, components[r]))) for r in components]
        active = context.build_lines(attribution.compute_cumulative_active_return, components)
        blocks += [
            Facts("", summaries, wide=True),
            _tabulate_components(context, components),
            *plot_time_series(
                "Cumulative active return",
                Pane("", active, percent=True, guides=[0]),
                caption="Cumulative sum of net returns minus the benchmark's. "
                + describe_primary_benchmarks(components),
            ),
            _tabulate_extreme_days(context, list(components)),
        ]
    introduction = "Returns are annualised means in excess of the risk-free rate."
    return Section("Attribution", [*blocks, *_tabulate_factor_exposures(context)], introduction)


def _describe_return(result: StrategyResult, components: Components) -> Iterator[str]:
    benchmark, active = result.benchmarks[0].record.name, components["active"]
    beta, is_portfolio = components["beta"], len(result.record.targets) > 1
    texts = {name: format_signed_percent(value) for name, value in components.items()}
    verb = "Outperformed" if active > 0 else "Underperformed"
    opening = f"{verb} {benchmark} by {format_percent(abs(active))} a year"
    if abs(active) < 5e-4:
        opening = f"Matched the return of {benchmark}"
    if math.isnan(beta):
        yield opening + ": long leg {long}, short leg {short}, costs {costs}.".format_map(texts)
        return
    trend = "rising" if components["benchmark"] > 0 else "falling"
    causes = {
        "exposure": f"a beta of {format_number(beta)} to a {trend} benchmark",
        "alpha": "timing and selection" if is_portfolio else "timing",
    }
    order = sorted(causes, key=components.__getitem__, reverse=bool(active > 0))
    clauses = ", ".join(f"{texts[name]} from {causes[name]}" for name in order)
    remainder = format_signed_percent(active - components["exposure"] - components["alpha"])
    yield f"{opening}: {clauses} and {remainder} from the difference in costs."
    if is_portfolio or (short_share := holdings.summarize_trading(result)["net_short"]) < 0.05:
        return
    yield f"It was short {short_share:.0%} of the time, for a return of {texts['short']} a year."
    if len(result.fits):
        when_negative, otherwise = attribution.compute_short_frequencies(result)
        if when_negative > 2 * otherwise:
            yield (
                f"Its side follows the sign of the training mean: short on {when_negative:.0%} of "
                f"days in folds with a negative mean, and on {otherwise:.0%} of the others."
            )


def _tabulate_components(context: PageContext, rows: dict[StrategyResult, Components]) -> Table:
    kinds = dict.fromkeys(kind for r in rows for kind in r.costs.columns if rows[r][f"cost:{kind}"])
    column = partial(Column, format=format_signed_percent)
    columns = {
        "benchmark": column("Benchmark return", definition="Before costs."),
        "exposure": column("Beta effect", definition="(Beta - 1) x benchmark return."),
        "alpha": column("Alpha", definition="Timing and selection, before costs."),
        **{
            f"cost:{kind}": Column(
                f"{kind.replace('_', ' ').capitalize()} cost", format_signed_precise_percent
            )
            for kind in kinds
        },
        "net": column("Net", definition="The sum of the columns to its left."),
        "long": column("Long leg", definition="Before costs, as is the short leg."),
        "short": column("Short leg"),
    }
    if any("currency" in components for components in rows.values()):
        definition = "The part of the two legs that is due to exchange rates."
        columns["currency"] = column("Currency", definition=definition)
    caption = describe_primary_benchmarks(rows)
    return context.build_table(
        "Return decomposition", rows.__getitem__, columns, rows, caption=caption
    )


def _tabulate_extreme_days(context: PageContext, results: list[StrategyResult]) -> Table:
    day_count = attribution.count_extreme_days(len(context.comparison.days))
    days, skills = format_count(day_count, context.period), context.analysis.skills

    def compute_row(result: StrategyResult) -> dict[str, float]:
        skill = skills[result]
        ics = {"ic": skill.daily_ic.mean(), "trimmed_ic": skill.compute_trimmed_ic(day_count)}
        return attribution.compute_trimmed_returns(result, day_count) | ics

    columns = {
        "net": Column("Net return", format_signed_percent),
        "without_best": Column("Without best", format_signed_percent),
        "without_worst": Column("Without worst", format_signed_percent),
    }
    if any(skills[result].daily_ic.count() for result in results):
        definition = f"Without the {days} that contribute most to it."
        columns["ic"] = Column("IC", format_precise)
        columns["trimmed_ic"] = Column("IC without best", format_precise, definition)
    caption = f"Annualised net return without the best or the worst {days}."
    title = f"Dependence on {days}"
    return context.build_table(title, compute_row, columns, results, caption=caption, wide=False)


def _tabulate_factor_exposures(context: PageContext) -> list[Table]:
    rows: dict[StrategyResult, dict[Any, Any]] = {}
    beta_columns: dict[Any, Column] = {}
    for result in context.results:
        run = result.run
        if run.factors.empty or not len(result.net):
            continue
        excess = result.gross_excess - result.total_costs
        factors = run.factors.reindex(run.close.index).shift(-1)  # by decision date
        alpha, betas, r_squared = attribution.factor_exposures(
            excess, factors, run.periods_per_year
        )
        if alpha.is_defined:
            rows[result] = {"alpha": alpha, "r2": r_squared}
            for name, beta in betas.items():
                rows[result][f"beta {name}"] = beta
                beta_columns[f"beta {name}"] = Column(name, make_interval_formatter(format_number))
    format_alpha = make_interval_formatter(format_signed_percent)
    columns = {
        "alpha": Column("Alpha", format_alpha, "Annualised intercept, net of costs."),
        **beta_columns,
        "r2": Column("R²", format_percent, "Share of variance explained by the factors."),
    }
    caption = "Betas from one regression on the stored factors, with 95% Newey-West intervals."
    table = context.build_table(
        "Factor exposures", rows.__getitem__, columns, rows, caption=caption
    )
    return [table] if rows else []
