"""The statistics that the page, the terminal and the index share, each computed once."""

from collections.abc import Sequence
from functools import cached_property

from gfbacktest.analysis.assumptions import is_rate_dominated
from gfbacktest.analysis.comparison import compare_runs
from gfbacktest.analysis.ranking import RunPair, compare_run_pairs
from gfbacktest.analysis.skill import ForecastSkill
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.analysis.verdicts import Verdict, compute_verdicts
from gfbacktest.results import Run


class RunAnalysis:
    """The analysis of one run, or of several on their common dates."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.comparison = compare_runs(runs)
        self.skills = {result: ForecastSkill(result) for result in self.comparison.strategies}

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return compute_verdicts(self.comparison)

    @cached_property
    def run_pairs(self) -> list[RunPair]:
        return compare_run_pairs(self.comparison)

    @cached_property
    def withheld_results(self) -> set[StrategyResult]:
        """The results whose Sharpe ratio is an artefact of an open assumption, or may be."""
        conditional = {p.result for v in self.verdicts for p in v.comparisons if p.assumption}
        return conditional | set(filter(is_rate_dominated, self.comparison.results))
