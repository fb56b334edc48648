"""The strategies of one or more runs, aligned on the dates that all of the runs tested."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import pandas as pd

from gfbacktest.analysis.strategy_result import StrategyResult, get_test_closes
from gfbacktest.errors import UserError, format_option
from gfbacktest.results import BUY_AND_HOLD, Run

PERIOD_NAMES = {200: "day", 45: "week", 11: "month", 4: "quarter"}  # by minimum periods per year


@dataclass(eq=False)
class Comparison:
    """Runs by label, and their strategies. A baseline that several runs share is listed once."""

    runs: dict[str, Run]
    closes: pd.DatetimeIndex
    periods_per_year: int
    strategies: list[StrategyResult] = field(default_factory=list)
    baselines: list[StrategyResult] = field(default_factory=list)
    results_by_run: dict[Run, list[StrategyResult]] = field(default_factory=dict)

    @property
    def results(self) -> list[StrategyResult]:
        return self.strategies + self.baselines

    @property
    def days(self) -> pd.DatetimeIndex:
        """The test days: every close but the last."""
        return self.closes[:-1]

    @property
    def period_name(self) -> str:
        return get_period_name(self.periods_per_year)

    def get_run_label(self, run: Run) -> str:
        return next(label for label, candidate in self.runs.items() if candidate is run)

    def get_same_target_strategies(self, result: StrategyResult) -> list[StrategyResult]:
        """Return the strategies with the same targets as `result`, itself included."""
        targets = set(result.record.targets)
        return [other for other in self.strategies if set(other.record.targets) == targets]

    def get_trial_sharpes(self, result: StrategyResult) -> list[float | None]:
        """Return these runs' longest record of the Sharpe ratios tried on `result`'s targets."""
        strategies = self.get_same_target_strategies(result)
        records = [strategy.record.tried for strategy in strategies]
        if len(self.runs) > 1:
            records.append([strategy.metrics.get("sharpe") for strategy in strategies])
        return max(records, key=len)


def get_period_name(periods_per_year: int) -> str:
    return next(
        (name for count, name in PERIOD_NAMES.items() if periods_per_year >= count), "period"
    )


def compare_runs(runs: Sequence[Run]) -> Comparison:
    """Align `runs` on their common test dates. A single run keeps all of its own."""
    frequencies = [run.periods_per_year for run in runs]
    if max(frequencies) > 2 * min(frequencies):
        raise UserError(
            f"These runs have different calendars ({', '.join(map(str, frequencies))} periods "
            "per year), so their returns cannot be paired. Report on each run separately."
        )
    spans = [get_test_closes(run) for run in runs]
    closes = reduce(pd.Index.intersection, spans)
    if len(closes) < 2:
        dates = "; ".join(f"{span[0].date()} to {span[-2].date()}" for span in spans)
        raise UserError(
            f"These runs have no test day in common ({dates}). Report on each run separately, or "
            f"repeat them with the same {format_option('first_test')}."
        )
    row_counts = [len(run.close.loc[closes[0] : closes[-1]]) - 1 for run in runs]
    highest_frequency = frequencies[row_counts.index(max(row_counts))]
    periods_per_year = max(round(highest_frequency * (len(closes) - 1) / max(row_counts)), 1)
    labels = _make_unique(run.directory.resolve().name if run.directory else "run" for run in runs)
    comparison = Comparison(dict(zip(labels, runs, strict=True)), closes, periods_per_year)
    _add_results(comparison)
    return comparison


def _add_results(comparison: Comparison) -> None:
    """Fill `strategies` and `baselines`. With several runs, names end with their runs' labels."""
    duplicates: dict[StrategyResult, list[StrategyResult]] = {}
    for run in comparison.runs.values():
        siblings: dict[str, StrategyResult] = {}
        for name, record in run.strategies.items():
            siblings[name] = StrategyResult(
                run, record, comparison.closes, comparison.periods_per_year, name, siblings
            )
        comparison.results_by_run[run] = list(siblings.values())
        for result in sorted(siblings.values(), key=lambda result: result.name == BUY_AND_HOLD):
            matches = (other for other in comparison.baselines if _is_same_baseline(other, result))
            first = next(matches, result)
            duplicates.setdefault(first, []).append(result)
            if first is result:
                (comparison.baselines if first.is_baseline else comparison.strategies).append(first)
    if len(comparison.runs) == 1:
        return
    names = _make_unique(
        f"{first.name} ({', '.join(comparison.get_run_label(result.run) for result in group)})"
        for first, group in duplicates.items()
    )
    for name, group in zip(names, duplicates.values(), strict=True):
        for result in group:
            result.name = name


def _is_same_baseline(first: StrategyResult, second: StrategyResult) -> bool:
    """Whether two runs' baselines are equal, apart from the entry cost on the first day."""
    first_key, second_key = (
        (r.record.name, r.record.kind, set(r.record.targets), r.run.manifest.settings.cost_bps)
        for r in (first, second)
    )
    if first_key != second_key:
        return False
    return not ((first.excess - second.excess).fillna(1).abs().iloc[1:] > 1e-9).any()


def _make_unique(names: Iterable[str]) -> list[str]:
    unique: list[str] = []
    for name in names:
        candidates = (name, *(f"{name} {number}" for number in range(2, len(unique) + 2)))
        unique.append(next(candidate for candidate in candidates if candidate not in unique))
    return unique
