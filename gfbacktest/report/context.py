"""The state that the sections of a run's page share."""

import math
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import pandas as pd

from gfbacktest.analysis.inference import Outcome
from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.report.blocks import Column, Table
from gfbacktest.report.captions import WITHHELD
from gfbacktest.report.colors import assign_colors
from gfbacktest.report.plots import Line
from gfbacktest.results import CASH

MAX_VISIBLE_LINE_COUNT = 10
RATIO_KEYS = (
    "sharpe",
    "gross_sharpe",
    "peak_scaled_sharpe",
    "sortino",
    "calmar",
    "information_ratio",
)


class PageContext:
    """An analysis with a colour for each strategy, and builders of per-strategy tables and lines.

    Attributes:
        results: The default rows and lines: every strategy and baseline, except cash.
    """

    def __init__(self, analysis: RunAnalysis) -> None:
        self.analysis, self.comparison = analysis, analysis.comparison
        self.strategies, results = self.comparison.strategies, self.comparison.results
        colors = assign_colors(result.record.name for result in results)
        self.colors = dict(zip((result.name for result in results), colors, strict=True))
        self.results = [r for r in results if not (r.is_baseline and r.record.name == CASH)]
        self.period = self.comparison.period_name

    @cached_property
    def visible_strategies(self) -> list[StrategyResult]:
        """The strategies drawn at first: those with a "better" verdict, then by Sharpe ratio."""
        winners = {v.result for v in self.analysis.verdicts if v.outcome is Outcome.BETTER}

        def get_sort_key(result: StrategyResult) -> tuple[bool, float]:
            sharpe = result.metrics.get("sharpe", math.nan)
            return result in winners, sharpe if pd.notna(sharpe) else -math.inf

        best = sorted(self.strategies, key=get_sort_key, reverse=True)[:MAX_VISIBLE_LINE_COUNT]
        return [result for result in self.strategies if result in best]

    def omit_withheld(self) -> Self:
        """Return a context without the results whose Sharpe ratio is withheld."""
        context, withheld = copy(self), self.analysis.withheld_results
        context.strategies = [result for result in self.strategies if result not in withheld]
        context.results = [result for result in self.results if result not in withheld]
        return context

    def build_lines(
        self,
        compute_values: Callable[[StrategyResult], pd.Series],
        results: Iterable[StrategyResult] | None = None,
        **options: Any,
    ) -> list[Line]:
        return [
            Line(
                result.name,
                self.colors[result.name],
                compute_values(result),
                visible=result.is_baseline or result in self.visible_strategies,
                **options,
            )
            for result in (self.results if results is None else results)
        ]

    def build_table(
        self,
        title: str,
        compute_row: Callable[[StrategyResult], Mapping[Any, Any]],
        columns: Mapping[Any, Column],
        results: Iterable[StrategyResult] | None = None,
        **options: Any,
    ) -> Table:
        rows = {r.name: compute_row(r) for r in (self.results if results is None else results)}
        for result in self.analysis.withheld_results:
            if result.name in rows:
                rows[result.name] = {**rows[result.name], **dict.fromkeys(RATIO_KEYS, WITHHELD)}
        frame = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="Strategy"))
        return Table(title, frame, columns, colors=self.colors, **options)
