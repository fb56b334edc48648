"""Which runs are better than which. No result depends on the order of runs or strategies."""

import math
from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

from gfbacktest.analysis.comparison import Comparison
from gfbacktest.analysis.inference import Interval, Outcome
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.analysis.verdicts import SharpeComparison, compare_sharpes, make_verdict_diagnostic
from gfbacktest.results import Run

MAX_RATE_DIFFERENCE = 5e-4  # between two runs' mean annual risk-free rates
type ResultPair = tuple[StrategyResult, StrategyResult]


class RunPair(NamedTuple):
    """The labels of two runs, and their comparisons, each with the higher Sharpe ratio first."""

    labels: tuple[str, str]
    comparisons: list[SharpeComparison]


def compare_run_pairs(comparison: Comparison) -> list[RunPair]:
    """Compare every two runs by their strategies of the same name, with simultaneous intervals.

    If they share no name, their best strategies are compared. Those are selected in hindsight, so
    the intervals cover all combinations, and a winner must beat every strategy of the other run.
    """
    candidates = {
        labels: list(_pair_strategies(comparison, *map(comparison.runs.__getitem__, labels)))
        for labels in combinations(sorted(comparison.runs), 2)
    }
    pairs = [pair for group in candidates.values() for pair in group if not _find_mismatch(*pair)]
    tested = dict(zip(pairs, compare_sharpes(pairs), strict=True))
    run_pairs = []
    for labels, group in candidates.items():
        comparisons = [tested.get(pair) or _refuse_pair(*pair) for pair in group]
        if any(first.record.name != second.record.name for first, second in group):
            comparisons = [_select_best_pair(comparisons)]
        run_pairs.append(RunPair(labels, comparisons))
    return run_pairs


def _get_rank_key(result: StrategyResult) -> tuple[bool, float, str]:
    """Sort solvent strategies first, then by descending Sharpe ratio, then by name."""
    sharpe = result.metrics.get("sharpe", math.nan)
    return bool(result.ruin_date), math.inf if math.isnan(sharpe) else -sharpe, result.name


def _pair_strategies(comparison: Comparison, *runs: Run) -> Iterator[ResultPair]:
    groups = []
    for run in runs:
        results = comparison.results_by_run[run]
        groups.append([result for result in results if not result.is_baseline] or results)
    pairs = sorted(product(*groups), key=lambda pair: [result.name for result in pair])
    matched = [
        (first, second) for first, second in pairs if first.record.name == second.record.name
    ]
    for pair in matched or pairs:
        higher, lower = sorted(pair, key=_get_rank_key)
        yield higher, lower


def _find_mismatch(*results: StrategyResult) -> str:
    """Name the settings that make two Sharpe ratios incomparable; empty if there are none."""
    first, second = (result.run.manifest.settings for result in results)
    is_converted = any(result.run.execution.fx is not None for result in results)
    if is_converted and first.base_currency != second.base_currency:
        return "base currencies"
    rates = [r.account.daily["rate"].mean() * r.run.periods_per_year for r in results]
    tolerance = MAX_RATE_DIFFERENCE if first.risk_free == second.risk_free else 0
    return "risk-free rates" if abs(rates[0] - rates[1]) > tolerance else ""


def _refuse_pair(first: StrategyResult, second: StrategyResult) -> SharpeComparison:
    reason = make_verdict_diagnostic(
        "verdict.not_comparable", first, settings=_find_mismatch(first, second)
    )
    return SharpeComparison(first, second, Interval(), Outcome.UNDEFINED, reason)


def _select_best_pair(comparisons: list[SharpeComparison]) -> SharpeComparison:
    """Return the overall best strategy against the other run's best, or one that it cannot beat."""
    best = min((pair.result for pair in comparisons), key=_get_rank_key)
    return min(
        (pair for pair in comparisons if pair.result is best),
        key=lambda pair: (pair.outcome is Outcome.BETTER, _get_rank_key(pair.benchmark)),
    )
