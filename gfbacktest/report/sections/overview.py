"""The first screen: differences between runs, verdicts, headline metrics and equity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from gfbacktest.analysis.inference import CONFIDENCE, Outcome
from gfbacktest.analysis.metrics import compute_drawdown
from gfbacktest.analysis.returns import compute_equity
from gfbacktest.analysis.skill import ForecastSkill
from gfbacktest.analysis.verdicts import SharpeComparison
from gfbacktest.formatting import format_number
from gfbacktest.report import captions
from gfbacktest.report.blocks import Block, Column, Facts, Section, Table, Text
from gfbacktest.report.context import PageContext
from gfbacktest.report.differences import find_differences
from gfbacktest.report.metric_columns import (
    HEADLINE_METRICS,
    format_ic_interval,
    get_metric_columns,
)
from gfbacktest.report.plots import Pane, Plot, plot_time_series

WITHHELD_NOTE = " Where Sharpe is withheld, every figure of that row rests on an open assumption."


class VerdictRow(NamedTuple):
    name: str
    text: str
    outcome: Outcome
    comparisons: Sequence[SharpeComparison]
    statistic: str  # the last column
    statistic_note: str = ""
    caveats: Sequence[str] = ()


@dataclass
class VerdictTable(Block):
    """Strategies with their Sharpe differences, whose intervals are drawn on one scale."""

    rows: Sequence[VerdictRow]
    colors: dict[str, str]
    statistic_label: str
    glossary: dict[str, str]
    format_difference = staticmethod(captions.format_difference)

    @cached_property
    def benchmark_labels(self) -> list[str]:
        """The heading of each column of differences; empty where the rows' benchmarks differ."""
        column_count = max((len(row.comparisons) for row in self.rows), default=0)
        columns = [
            {pair.benchmark.name for row in self.rows for pair in row.comparisons[n : n + 1]}
            for n in range(column_count)
        ]
        return [names.pop() if len(names) == 1 else "" for names in columns]

    @cached_property
    def _axis_limit(self) -> float:
        intervals = [pair.difference for row in self.rows for pair in row.comparisons]
        return max(
            0.1, *(abs(x) for interval in intervals if interval.is_defined for x in interval)
        )

    def to_position(self, difference: float) -> str:
        return f"{50 + 47 * difference / self._axis_limit:.1f}%"


def build_section(context: PageContext) -> Section:
    columns = get_metric_columns(*HEADLINE_METRICS)
    turnover = f"Sum of absolute weight changes: share of equity a {context.period}."
    metrics = context.build_table(
        "Net of costs",
        lambda result: result.metrics,
        columns | {"turnover": replace(columns["turnover"], definition=turnover)},
        context.comparison.results,
        caption="Out of sample." + WITHHELD_NOTE * bool(context.analysis.withheld_results),
        wide=False,
    )
    blocks = [
        *(_build_run_comparison(context) if len(context.comparison.runs) > 1 else []),
        _build_verdicts(context),
        Facts("", captions.describe_strategies(context.results), wide=True),
        metrics,
        *_plot_equity(context),
    ]
    return Section("", blocks)


def _build_run_comparison(context: PageContext) -> list[Block]:
    runs = context.comparison.runs
    differences = pd.DataFrame.from_dict(find_differences(runs), "index", columns=list(runs))
    columns = {label: Column(label, is_text=True) for label in runs}
    table = Table("Differences", differences.rename_axis("Run"), columns, sortable=False)
    rows = [
        VerdictRow(
            pair.result.name,
            captions.describe_pair(pair),
            pair.outcome,
            [captions.mask_difference(context.analysis, pair)],
            " vs ".join(
                format_number(captions.get_headline_metrics(context.analysis, result).get("sharpe"))
                for result in pair[:2]
            ),
        )
        for _, pairs in context.analysis.run_pairs
        for pair in pairs
    ]
    headline = captions.build_comparison_headline(context.analysis)
    return [
        table if len(differences) else Text("These runs have the same options, code and data."),
        VerdictTable(
            headline,
            rows,
            context.colors,
            "Sharpe",
            _describe_method(rows),
            caption=captions.describe_unpaired(context.analysis),
        ),
    ]


def _build_verdicts(context: PageContext) -> VerdictTable:
    verdicts, skills = context.analysis.verdicts, context.analysis.skills
    rows = [
        VerdictRow(
            verdict.result.name,
            verdict.reason.message,
            verdict.outcome,
            [captions.mask_difference(context.analysis, pair) for pair in verdict.comparisons],
            format_ic_interval(skills[verdict.result].rank_ic),
            _describe_ic_kind(skills[verdict.result]),
            captions.list_caveats(verdict),
        )
        for verdict in verdicts
    ]
    rank_ic = "Spearman correlation of forecasts with returns after the fill."
    glossary = _describe_method(rows) | {"Rank IC": rank_ic} if rows else {}
    return VerdictTable(
        captions.build_headline(verdicts), rows, context.colors, "Rank IC", glossary
    )


def _describe_method(rows: list[VerdictRow]) -> dict[str, str]:
    is_simultaneous = sum(len(row.comparisons) for row in rows) > 1
    intervals = f"{'Simultaneous ' * is_simultaneous}{CONFIDENCE:.0%} confidence intervals"
    return {"Sharpe differences": f"Annualised, net of costs. {intervals}; paired block bootstrap."}


def _describe_ic_kind(skill: ForecastSkill) -> str:
    if not skill.rank_ic.is_defined or len(skill.result.record.targets) == 1:
        return ""
    return "cross-sectional" if skill.is_cross_sectional else "time-series"


def build_equity_panes(context: PageContext) -> tuple[Pane, Pane]:
    log = not any(result.ruin_date for result in context.results)  # ruin is an equity of zero
    equity = context.build_lines(lambda result: compute_equity(result.padded_returns))
    drawdown = context.build_lines(lambda result: compute_drawdown(result.padded_returns))
    return Pane("Equity", equity, log=log), Pane("Drawdown", drawdown, 80, percent=True)


def _plot_equity(context: PageContext) -> list[Plot]:
    panes = build_equity_panes(context)
    caption = f"Growth of 1, net of costs{', log scale' * panes[0].log}."
    if (count := len(context.visible_strategies)) < len(context.strategies):
        caption += f" The {count} best strategies are drawn; click a name to add another."
    return plot_time_series("Equity and drawdown", *panes, caption=caption, zoomable=True)
