"""The text of the first screen, shared by the page, the terminal and the index."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gfbacktest.analysis.comparison import Comparison
from gfbacktest.analysis.inference import Interval, Outcome
from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.analysis.sizing import get_sizing_record
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.analysis.verdicts import SharpeComparison, Verdict, format_benchmarks
from gfbacktest.diagnostics import Diagnostic, render_warnings
from gfbacktest.formatting import (
    format_count,
    format_list,
    format_number,
    format_signed,
    format_value,
    make_interval_formatter,
)
from gfbacktest.results import ALWAYS_LONG, Run

MAX_WARNING_COUNT = 200
MIN_RISK_SHARE = 0.1  # a forecast with a smaller share of portfolio risk gets a caveat
WITHHELD, LOCAL_CURRENCY = "withheld", "the targets' own"
format_difference = make_interval_formatter(format_signed)


def build_title(comparison: Comparison) -> str:
    def list_targets(run: Run) -> list[str]:
        records = [result.record for result in comparison.strategies if result.run is run]
        targets = dict.fromkeys(target for record in records for target in record.targets)
        return list(targets or run.manifest.settings.target)

    count = len(comparison.runs)
    subject = f"{count} walk-forward backtests" if count > 1 else "Walk-forward backtest"
    return f"{subject} on {_describe_runs(comparison, list_targets)}"


def build_headline(verdicts: Sequence[Verdict]) -> str:
    if not verdicts:
        return "Only the baselines were run."
    first, count = verdicts[0], len(verdicts)
    if count == 1 and (first.outcome is not Outcome.UNDEFINED or first.result.unaudited_reason):
        return f"After costs, {first.result.name} was {first.reason.message}."
    if {verdict.outcome for verdict in verdicts} == {Outcome.UNDEFINED}:
        return "No verdict can be given."
    benchmarks = {format_benchmarks(verdict.result.benchmarks) for verdict in verdicts}
    benchmark = benchmarks.pop() if len(benchmarks) == 1 else "its benchmark"
    winners = [verdict.result.name for verdict in verdicts if verdict.outcome is Outcome.BETTER]
    if not winners:
        return f"None of the {count} strategies is shown to beat {benchmark}, after costs."
    names = format_list(winners, 6)
    return f"{len(winners)} of the {count} strategies beat {benchmark}, after costs: {names}."


def list_caveats(verdict: Verdict) -> list[str]:
    return _describe_low_risk_share(verdict.result) + [c.message for c in verdict.caveats]


def _describe_low_risk_share(result: StrategyResult) -> list[str]:
    if (record := get_sizing_record(result)) is None:
        return []
    shares = record["trust"].fillna(0)
    if (mean := shares.mean()) < MIN_RISK_SHARE:
        is_invested = record["benchmark_share"].abs().mean() > MIN_RISK_SHARE
        rest = "the benchmark" if is_invested else "cash"
        text = f"The forecast's mean share of portfolio risk is {mean:.0%}"
        return [f"{text}: it mostly held {rest}."]
    if (latest := shares.iloc[-1]) < MIN_RISK_SHARE:
        return [f"The forecast's latest share of portfolio risk is {latest:.0%}."]
    return []


def describe_pair(pair: SharpeComparison) -> str:
    """Describe a comparison between runs, whose first strategy has the higher Sharpe ratio."""
    if pair.withheld:
        return pair.withheld.message
    if pair.benchmark.ruin_date:
        return f"{pair.benchmark.name} was ruined"
    return f"better than {pair.benchmark.name}" if pair.outcome is Outcome.BETTER else pair.outcome


def build_comparison_headline(analysis: RunAnalysis) -> str:
    """State which runs beat which. A run wins if it wins a pair of strategies and loses none."""
    losers: dict[str, list[str]] = {}
    clauses, has_tie = [], False
    for labels, pairs in analysis.run_pairs:
        wins = [p.result for p in pairs if p.outcome is Outcome.BETTER or _wins_by_ruin(p)]
        winners = {analysis.comparison.get_run_label(result.run) for result in wins}
        if len(winners) == 1:
            (winner,), (loser,) = winners, set(labels) - winners
            count = f" (in {len(wins)} of {len(pairs)} pairs)" * (len(pairs) > 1)
            losers.setdefault(winner, []).append(loser + count)
        elif winners:
            clauses.append("{} and {} each win some pairs".format(*labels))
        elif all(pair.outcome is Outcome.UNDEFINED for pair in pairs):
            clauses.append("{} and {} are not comparable".format(*labels))
        else:
            has_tie = True
    ranking = sorted(losers, key=lambda label: (-len(losers[label]), label))
    clauses = [
        f"{label} is better than {' and '.join(losers[label])}" for label in ranking
    ] + clauses
    if not clauses:
        return "No run is shown to be better than another, after costs."
    return f"After costs, {'; '.join(clauses)}.{' No other difference is shown.' * has_tie}"


def _wins_by_ruin(pair: SharpeComparison) -> bool:
    return bool(pair.benchmark.ruin_date and not pair.result.ruin_date and not pair.withheld)


def describe_unpaired(analysis: RunAnalysis) -> str:
    """Name the strategies that are in no comparison between runs; empty if there are none."""
    paired = {result for _, pairs in analysis.run_pairs for pair in pairs for result in pair[:2]}
    names = sorted(result.name for result in analysis.comparison.strategies if result not in paired)
    return f"Shown against their benchmarks only: {format_list(names, 12)}." if names else ""


def describe_benchmarks(benchmarks: Mapping[StrategyResult, StrategyResult]) -> str:
    """Name the benchmark of each row of a table."""
    rows: dict[str, list[str]] = {}
    for result, benchmark in benchmarks.items():
        rows.setdefault(benchmark.name, []).append(result.name)
    if len(rows) > 1:
        clauses = (f"{name} for {format_list(names)}" for name, names in rows.items())
        return f"Benchmarks: {'; '.join(clauses)}."
    return "".join(f"Benchmark: {name}." for name in rows)


def describe_primary_benchmarks(results: Iterable[StrategyResult]) -> str:
    return describe_benchmarks({r: r.benchmarks[0] for r in results if r.benchmarks})


def get_headline_metrics(analysis: RunAnalysis, result: StrategyResult) -> dict[str, Any]:
    """Return the metrics to print, without a Sharpe ratio that rests on an open assumption."""
    return result.metrics | ({"sharpe": WITHHELD} if result in analysis.withheld_results else {})


def mask_difference(analysis: RunAnalysis, pair: SharpeComparison) -> SharpeComparison:
    """Remove the interval of a comparison with a withheld Sharpe ratio."""
    is_withheld = pair.assumption or analysis.withheld_results.intersection(pair[:2])
    return pair._replace(difference=Interval()) if is_withheld else pair


def describe_strategies(results: Sequence[StrategyResult]) -> list[tuple[str, str]]:
    """Return (names, description) for each group of strategies with equal targets and sizing."""
    groups: dict[tuple[frozenset[str], str], list[str]] = {}
    for result in results:
        key = frozenset(result.record.targets), _describe_strategy(result)
        groups.setdefault(key, []).append(result.name)
    return [(", ".join(names), description) for (_, description), names in groups.items()]


def _describe_strategy(result: StrategyResult) -> str:
    record = result.record
    sizing = ", ".join(record.sizing) or "weights as stated"
    schedule = (
        "never rebalanced" if record.rebalance == "never" else f"{record.rebalance} rebalancing"
    )
    origin = f"{record.description} " if result.is_baseline else ""
    if (summary := result.get_extra("sweep_summary")) is not None:
        origin = (
            f"Selected walk-forward from {format_count(summary['variants'].iloc[0], 'variant')}. "
        )
    if record.name == ALWAYS_LONG and result.is_baseline:
        leverage = format_number(result.metrics.get("average_position"))
        origin = f"A constant long forecast, sized as follows; mean gross leverage {leverage}x. "
    limits = f" Constraints: {', '.join(record.constraints)}." * bool(record.constraints)
    return f"{origin}Trades {format_list(record.targets)}. Sizing: {sizing}; {schedule}.{limits}"


def describe_settings(comparison: Comparison) -> list[tuple[str, str]]:
    """Return (name, text) for the settings that every figure on the page depends on."""
    days = comparison.days
    years = len(days) / comparison.periods_per_year
    length = f"{format_count(len(days), comparison.period_name)}, {years:.1f} years"
    currency = _describe_runs(
        comparison, lambda run: run.manifest.settings.base_currency or LOCAL_CURRENCY
    )
    return [
        (
            "Test period" if len(comparison.runs) == 1 else "Common test period",
            f"{format_value(days[0])} to {format_value(days[-1])} ({length})",
        ),
        ("Costs", _describe_runs(comparison, lambda run: str(run.costs))),
        ("Lag", _describe_runs(comparison, _describe_lag)),
        ("Risk-free rate", _describe_runs(comparison, _describe_rate)),
        *([("Base currency", currency)] if currency != LOCAL_CURRENCY else []),
    ]


def list_warnings(comparison: Comparison) -> list[str]:
    """Return warnings, the most severe first. One that only some runs have names those runs."""
    run_labels: dict[Diagnostic, list[str]] = {}
    lines, closes = [], comparison.closes
    for label, run in comparison.runs.items():
        for diagnostic in run.manifest.notes:
            run_labels.setdefault(diagnostic, []).append(label)
        if extra_count := len(run.close.loc[closes[0] : closes[-1]]) - len(closes):
            periods = format_count(extra_count, comparison.period_name)
            lines.append(f"{label}: {periods} that other runs lack; returns compound over them.")
    diagnostics = [
        replace(diagnostic, subject=f"{diagnostic.subject} ({', '.join(labels)})")
        if len(set(labels)) < len(comparison.runs)
        else diagnostic
        for diagnostic, labels in run_labels.items()
    ]
    return lines + render_warnings(diagnostics, MAX_WARNING_COUNT)


def _describe_runs(comparison: Comparison, describe: Callable[[Run], str | list[str]]) -> str:
    """Return the description that all runs share, or else each run's, with its label."""
    values = {label: describe(run) for label, run in comparison.runs.items()}
    texts = {label: v if isinstance(v, str) else format_list(v) for label, v in values.items()}
    if len({v if isinstance(v, str) else frozenset(v) for v in values.values()}) == 1:
        return next(iter(texts.values()))
    return "; ".join(f"{text} ({label})" for label, text in texts.items())


def _describe_lag(run: Run) -> str:
    lag = run.manifest.settings.lag
    if run.manifest.settings.fill == "open":
        fill = f"at the open {format_count(lag + 1, 'bar')} later" if lag else "at the next open"
    else:
        fill = f"{format_count(lag, 'close')} later" if lag else "at the signal's close"
    return f"{lag} (fills {fill})"


def _describe_rate(run: Run) -> str:
    rate = run.manifest.settings.risk_free
    return rate if isinstance(rate, str) else f"{rate:g}% a year" if rate else "zero"
