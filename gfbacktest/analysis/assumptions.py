"""Open assumptions: what a favourable verdict would rest on, although the user never stated it.

An open assumption is a diagnostic with the topic "assumption". It withholds "better", unless it
has an entry in `RETESTS` and the verdict also holds on the returns that this entry computes.
"""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from gfbacktest.analysis.correlation import compute_pearson
from gfbacktest.analysis.metrics import compute_sharpe
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import format_option

CASH_RATE, TRADABLE_CLOSE = "assumption.cash_rate", "assumption.tradable_close"
STRESS_RATE = 0.05
MAX_RATE_SENSITIVITY = 2  # a Sharpe ratio that `STRESS_RATE` lowers by more measures only the rate
MIN_AUTOCORRELATION = 0.1  # averaging two prices a day gives 0.17, and averaging many 0.25


def list_recorded_assumptions(result: StrategyResult) -> list[Diagnostic]:
    """Return those that the run recorded for itself or for the strategy."""
    notes, subjects = result.run.manifest.notes, ("", result.record.name)
    return [note for note in notes if note.topic == "assumption" and note.subject in subjects]


def find_open_assumptions(result: StrategyResult) -> list[Diagnostic]:
    """Add those that the returns show. Assumptions without a retest come first."""
    assumptions = list_recorded_assumptions(result) + _diagnose_averaged_closes(result)
    return sorted(assumptions, key=lambda assumption: assumption.code in RETESTS)


def compute_excess_at_stress_rate(result: StrategyResult) -> pd.Series:
    """Return excess returns with `STRESS_RATE` in force until the first non-zero rate.

    Futures and series of excess returns need no cash, so the rate does not affect them.
    """
    is_rate_missing = result.run.rate.eq(0).cummin().loc[result.net.index]
    rate = is_rate_missing * ((1 + STRESS_RATE) ** (1 / result.run.periods_per_year) - 1)
    return result.compute_excess(result.net - result.daily["funded"] * rate)


def compute_excess_with_delay(result: StrategyResult) -> pd.Series:
    """Return the excess returns of the same orders filled one close later."""
    ledger = result.build_ledger(lag=result.run.manifest.settings.lag + 1)
    return result.compute_excess(ledger.net_return)


RETESTS: dict[str, tuple[str, Callable[[StrategyResult], pd.Series]]] = {
    CASH_RATE: (f"at a {STRESS_RATE:.0%} risk-free rate", compute_excess_at_stress_rate),
    TRADABLE_CLOSE: ("with a delay of one close", compute_excess_with_delay),
}


def compute_retest_sharpe(result: StrategyResult, code: str) -> float:
    return compute_sharpe(RETESTS[code][1](result), result.periods_per_year)


def is_rate_dominated(result: StrategyResult) -> bool:
    """Whether the rate is an open assumption, and explains most of a positive Sharpe ratio."""
    sharpe = result.metrics.get("sharpe", math.nan)
    return (
        sharpe > MAX_RATE_SENSITIVITY
        and any(note.code == CASH_RATE for note in result.run.manifest.notes)
        and sharpe - compute_retest_sharpe(result, CASH_RATE) > MAX_RATE_SENSITIVITY
    )


def _diagnose_averaged_closes(result: StrategyResult) -> list[Diagnostic]:
    """Averaged or stale closes cannot be traded. Their returns are autocorrelated at lag 1 only.

    Targets are weighted by the profit made on them. A lag that the user stated settles it.
    """
    settings, profits = result.run.manifest.settings, result.account.targets["net"].clip(lower=0)
    if settings.lag or settings.fill == "open" or "lag" in settings.explicit:
        return []
    returns = result.run.returns.loc[result.dates, profits.index].to_numpy().T
    first, second = (
        np.nan_to_num(compute_pearson(returns[:, lag:], returns[:, :-lag])) @ profits
        for lag in (1, 2)
    )
    threshold = max(MIN_AUTOCORRELATION, 2.5 / math.sqrt(len(result.dates))) * profits.sum()
    if not (first > threshold and second < first / 2):
        return []
    template = (
        "returns have an autocorrelation of {autocorrelation:.2f} at lag 1 only, as averaged or "
        "stale closes do. Run with {delayed}, or state {immediate} if the closes can be traded"
    )
    values = {
        "autocorrelation": float(first / profits.sum()),
        "delayed": format_option("lag", 1),
        "immediate": format_option("lag", 0),
    }
    return [Diagnostic(TRADABLE_CLOSE, Severity.WARNING, result.record.name, template, values)]
