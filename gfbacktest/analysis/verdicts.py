"""Whether each strategy beat its benchmarks: one verdict for the page, the terminal and Python."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd

from gfbacktest.analysis import assumptions, inference, robustness
from gfbacktest.analysis.comparison import Comparison, compare_runs
from gfbacktest.analysis.inference import MIN_RETURN_COUNT, Interval, Outcome
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.formatting import format_list, format_number, format_probability
from gfbacktest.results import BASELINES, Run

STRESS_COST_BPS = 10
BEING_LONG = "being long"
TEMPLATES = {
    "verdict.better": "better than {benchmark}",
    "verdict.worse": "worse than {benchmark}",
    "verdict.unclear": "not distinguishable from {benchmark}",
    "verdict.ruined": "ruined on {date}",
    "verdict.unaudited": "not audited",
    "verdict.open_assumption": "no verdict: it rests on an open assumption ({assumption})",
    "verdict.failed_retest": "no verdict: it is not better {condition}",
    "verdict.not_comparable": "not comparable: the {settings} differ",
    "verdict.unaudited_and_worse": "not audited, and worse than {benchmark}",
    "verdict.short_span": "no verdict: {count} test {period}s, and at least {minimum} are required",
    "verdict.benchmark_ruined": "no verdict: {benchmark} was ruined",
    "verdict.few_returns": "no verdict: {owner} has {count} non-zero excess returns, and at least "
    "{minimum} are required",
    "verdict.constant_returns": "no verdict: {owner} has constant excess returns",
    "caveat.unaudited": "It can get no favourable verdict, since {reason}.",
    "caveat.assumption": "Open assumption: {message}.",
    "caveat.retest": "Its Sharpe ratio {condition} is {sharpe}.",
    "caveat.external": "Its forecasts were imported, so how they were made cannot be audited: any "
    "look-ahead in them is in these results.",
    "caveat.other_targets": "It trades {targets}, while the baselines hold {baseline_targets}.",
    "caveat.trial_count": "{count:,} configurations were tried, and the intervals are adjusted "
    "only for those shown. The deflated Sharpe ratio against {benchmark}, adjusted for all of "
    "them, is {probability}.",
    "caveat.delay": "With fills one close later, Sharpe falls to {sharpe}: over half of its margin "
    "is lost.",
    "caveat.cost": "At {cost_bps} bp per side, Sharpe falls to {sharpe}: over half of its margin "
    "is lost.",
}


class SharpeComparison(NamedTuple):
    """The net Sharpe ratio of `result` minus that of `benchmark`.

    Attributes:
        withheld: Why the outcome is undefined, if the interval alone would decide otherwise.
        assumption: The open assumption behind `withheld`, if any.
    """

    result: StrategyResult
    benchmark: StrategyResult
    difference: Interval
    outcome: Outcome
    withheld: Diagnostic | None = None
    assumption: Diagnostic | None = None


class Verdict(NamedTuple):
    """The outcome for one strategy, its `reason`, and `caveats` that the intervals do not cover."""

    result: StrategyResult
    outcome: Outcome
    reason: Diagnostic
    comparisons: list[SharpeComparison]
    caveats: list[Diagnostic]


def tabulate_verdicts(run: Run) -> pd.DataFrame:
    """Return a row for each strategy that has a benchmark.

    `outcome` is "better", "worse", "not distinguishable" or "no verdict", and `verdict` is its
    sentence. `difference`, `low` and `high` are the net Sharpe ratio minus `benchmark`'s, with the
    95% interval. Of two benchmarks, the row has the one with the lower `low`.
    """
    rows = {}
    for verdict in compute_verdicts(compare_runs([run])):
        weakest = min(verdict.comparisons, key=lambda pair: pair.difference.low)
        rows[verdict.result.name] = (
            verdict.reason.message,
            str(verdict.outcome),
            verdict.result.metrics["sharpe"],
            weakest.benchmark.name,
            *weakest.difference,
            " ".join(caveat.message for caveat in verdict.caveats),
        )
    columns = ["verdict", "outcome", "sharpe", "benchmark", "difference", "low", "high", "caveats"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("strategy")


def compute_verdicts(comparison: Comparison) -> list[Verdict]:
    """Return a verdict for each strategy that has a benchmark, from simultaneous intervals."""
    strategies = [result for result in comparison.strategies if result.benchmarks]
    all_pairs = compare_sharpes([(r, benchmark) for r in strategies for benchmark in r.benchmarks])
    verdicts = []
    for result in strategies:
        pairs = [pair for pair in all_pairs if pair.result is result]
        outcome, reason = _decide_outcome(result, pairs, comparison)
        if outcome is not Outcome.UNDEFINED:  # no assumption could make it better
            pairs = [pair._replace(assumption=None) for pair in pairs]
        caveats = list(_find_caveats(result, pairs, comparison))
        verdicts.append(Verdict(result, outcome, reason, pairs, caveats))
    return verdicts


def compare_sharpes(
    pairs: Sequence[tuple[StrategyResult, StrategyResult]],
) -> list[SharpeComparison]:
    """Compare each (strategy, benchmark), with simultaneous intervals.

    Ruin loses. "Better" is withheld from unaudited code, and under an open assumption.
    """
    differences = _estimate_differences(pairs, lambda result: result.excess)
    retest = cache(lambda code: _estimate_differences(pairs, assumptions.RETESTS[code][1]))

    def withhold_outcome(pair: SharpeComparison, index: int) -> SharpeComparison:
        withhold = partial(pair._replace, outcome=Outcome.UNDEFINED)
        diagnose = partial(make_verdict_diagnostic, result=pair.result)
        if pair.result.unaudited_reason:
            return withhold(withheld=diagnose("verdict.unaudited"))
        for assumption in assumptions.find_open_assumptions(pair.result):
            if (code := assumption.code) not in assumptions.RETESTS:
                name = code.partition(".")[2].replace("_", " ")
                reason = diagnose("verdict.open_assumption", assumption=name)
            elif retest(code)[index].outcome is not Outcome.BETTER:
                reason = diagnose("verdict.failed_retest", condition=assumptions.RETESTS[code][0])
            else:
                continue
            return withhold(withheld=reason, assumption=assumption)
        return pair

    comparisons = []
    for index, (result, benchmark) in enumerate(pairs):
        is_ruined = result.ruin_date and not benchmark.ruin_date
        outcome = Outcome.WORSE if is_ruined else differences[index].outcome
        pair = SharpeComparison(result, benchmark, differences[index], outcome)
        comparisons.append(withhold_outcome(pair, index) if outcome is Outcome.BETTER else pair)
    return comparisons


def _estimate_differences(
    pairs: Sequence[tuple[StrategyResult, StrategyResult]],
    compute_excess: Callable[[StrategyResult], pd.Series],
) -> list[Interval]:
    results = {result.name: result for pair in pairs for result in pair if not result.ruin_date}
    names = [(result.name, benchmark.name) for result, benchmark in pairs]
    intervals = inference.compute_sharpe_differences(
        pd.DataFrame({name: compute_excess(result) for name, result in results.items()}),
        names,
        pairs[0][0].periods_per_year if pairs else 1,
        refitted={name for name, result in results.items() if result.is_refitted},
    )
    return [intervals.get(pair, Interval()) for pair in names]


def format_benchmarks(benchmarks: Sequence[StrategyResult]) -> str:
    """Join the benchmarks' names; always-long and buy-and-hold together are "being long"."""
    names = [benchmark.record.name for benchmark in benchmarks]
    return BEING_LONG if set(names) == set(BASELINES) else " and ".join(names)


def make_verdict_diagnostic(code: str, result: StrategyResult, **values: Any) -> Diagnostic:
    return Diagnostic(code, Severity.NOTICE, result.name, TEMPLATES[code], values)


def _decide_outcome(
    result: StrategyResult, pairs: list[SharpeComparison], comparison: Comparison
) -> tuple[Outcome, Diagnostic]:
    """A strategy is better only if it beats every benchmark, and worse if any beats it."""
    better, worse, unclear, _ = (
        [pair.benchmark for pair in pairs if pair.outcome is outcome] for outcome in Outcome
    )
    diagnose = partial(make_verdict_diagnostic, result=result)
    if result.ruin_date:
        return Outcome.WORSE, diagnose("verdict.ruined", date=str(result.ruin_date.date()))
    if worse:
        code = "verdict.unaudited_and_worse" if result.unaudited_reason else "verdict.worse"
        return Outcome.WORSE, diagnose(code, benchmark=format_benchmarks(worse))
    if result.unaudited_reason:
        return Outcome.UNDEFINED, diagnose("verdict.unaudited")
    if withheld := [pair.withheld for pair in pairs if pair.withheld and not unclear]:
        return Outcome.UNDEFINED, withheld[0]
    for pair in pairs:
        if pair.outcome is Outcome.UNDEFINED and not pair.withheld:
            return Outcome.UNDEFINED, _explain_undefined(result, pair.benchmark, comparison)
    outcome = Outcome.UNCLEAR if unclear else Outcome.BETTER
    benchmark = format_benchmarks(unclear or better)
    return outcome, diagnose(f"verdict.{outcome.name.lower()}", benchmark=benchmark)


def _explain_undefined(
    result: StrategyResult, benchmark: StrategyResult, comparison: Comparison
) -> Diagnostic:
    diagnose = partial(make_verdict_diagnostic, result=result, minimum=MIN_RETURN_COUNT)
    if (day_count := len(comparison.days)) < MIN_RETURN_COUNT:
        return diagnose("verdict.short_span", count=day_count, period=comparison.period_name)
    if benchmark.ruin_date:
        return diagnose("verdict.benchmark_ruined", benchmark=benchmark.name)
    untestable = benchmark if inference.is_testable(result.excess) else result
    count = inference.count_nonzero_returns(untestable.excess)
    code = "verdict.few_returns" if count < MIN_RETURN_COUNT else "verdict.constant_returns"
    return diagnose(code, owner="it" if untestable is result else benchmark.name, count=count)


def _find_caveats(
    result: StrategyResult, pairs: list[SharpeComparison], comparison: Comparison
) -> Iterator[Diagnostic]:
    diagnose = partial(make_verdict_diagnostic, result=result)
    if result.unaudited_reason:
        yield diagnose("caveat.unaudited", reason=result.unaudited_reason)
    if result.record.is_external:
        yield diagnose("caveat.external")
    # An assumption with a retest is named only where it matters.
    relevant = [
        assumption
        for assumption in assumptions.list_recorded_assumptions(result)
        if assumption.code not in assumptions.RETESTS
        or (assumption.code == assumptions.CASH_RATE and assumptions.is_rate_dominated(result))
    ]
    for assumption in dict.fromkeys([*relevant, *(p.assumption for p in pairs if p.assumption)]):
        code = assumption.code
        yield diagnose("caveat.assumption", assumption=code, message=assumption.message)
        if code in assumptions.RETESTS:
            sharpe = format_number(assumptions.compute_retest_sharpe(result, code))
            yield diagnose("caveat.retest", condition=assumptions.RETESTS[code][0], sharpe=sharpe)
    primary, targets = result.benchmarks[0].record, result.record.targets
    if primary.name in BASELINES and set(targets) != set(primary.targets):
        held = format_list(primary.targets)
        yield diagnose("caveat.other_targets", targets=format_list(targets), baseline_targets=held)
    margins = [pair.difference.estimate for pair in pairs if pair.outcome is Outcome.BETTER]
    if not margins:
        return
    deflation = robustness.summarize_deflation(result, comparison)
    if (count := deflation["trial_count"]) > len(comparison.get_same_target_strategies(result)):
        deflated = format_probability(deflation.get("deflated_active", math.nan))
        yield diagnose(
            "caveat.trial_count", count=count, benchmark=primary.name, probability=deflated
        )
    stressed_sharpes = {
        "caveat.delay": result.compute_sharpe_at_lag(result.run.manifest.settings.lag + 1),
        "caveat.cost": robustness.build_cost_curve(result)(STRESS_COST_BPS),
    }
    for code, stressed in stressed_sharpes.items():
        if not result.metrics["sharpe"] - stressed < min(margins) / 2:
            yield diagnose(code, sharpe=format_number(stressed), cost_bps=STRESS_COST_BPS)
