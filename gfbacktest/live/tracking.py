"""What logged signals have earned, and where a backtest made now disagrees with them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gfbacktest.backtesting import Backtest, Signal
from gfbacktest.backtesting.provenance import get_library_versions
from gfbacktest.config import COST_OPTIONS, RUNTIME_OPTIONS, parse_settings
from gfbacktest.data.dataset import Dataset
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError
from gfbacktest.introspection.hashing import hash_objects
from gfbacktest.live.checksums import describe_changes
from gfbacktest.live.signal_log import LoggedSignal
from gfbacktest.portfolio.costs import Costs
from gfbacktest.strategy import Strategy, Weights
from gfbacktest.strategy.discovery import NamedStrategy

EXECUTION_OPTIONS = COST_OPTIONS | {
    "fill",
    "lag",
    "price_limit",
    "base_currency",
    "members",
    "start",
}
WEIGHT_TOLERANCE = 1e-6
SUMMARY_COLUMNS = [
    *("strategy", "options", "signals", "backdated", "first", "last", "through"),
    *("earned", "backtest", "disagreements"),
]
DAILY_COLUMNS = ["strategy", "options", "date", "earned", "backtest"]
DISAGREEMENT_COLUMNS = ["strategy", "options", "date", "target", "signal", "backtest", "cause"]


@dataclass(frozen=True)
class Track:
    """The record of the signals that a workspace has given.

    Attributes:
        summary: A row for each strategy and set of options: its signals, what they `earned` net
            of costs, what a `backtest` made now earns on the same days, and the count of
            `disagreements`.
        daily: Those two returns for each day, dated when earned.
        disagreements: A row for each day on which the backtest holds something else: the target
            that differs most, both its weights, and the cause.

    Example:
        >>> mix = {"mix": gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}))}
        >>> _ = gf.signal(prices[:-1], mix, workspace="account")
        >>> gf.track(prices, mix, workspace="account").disagreements.empty
        True
    """

    summary: pd.DataFrame
    daily: pd.DataFrame
    disagreements: pd.DataFrame


class _AccountRecord(NamedTuple):
    """`disagreements` is None if the strategy no longer runs; `diagnostic` then says why."""

    returns: pd.DataFrame
    disagreements: list[dict[str, Any]] | None
    diagnostic: Diagnostic | None = None


def track_accounts(
    accounts: list[list[LoggedSignal]], base: Backtest, workspace: Path
) -> tuple[Track, list[Diagnostic]]:
    """Track each account: the signals of one strategy under one set of options.

    `base` supplies today's data, the cache, and any strategies that cannot be looked up by name.
    """
    summary_rows, daily_rows, disagreement_rows = list[dict](), list[dict](), list[dict]()
    diagnostics = []
    for signals in accounts:
        key = {"strategy": signals[-1].strategy, "options": _format_options(signals[-1].options)}
        returns, disagreements, diagnostic = _track_account(signals, base, workspace)
        diagnostics += [diagnostic] if diagnostic else []
        totals = (1 + returns[["earned", "backtest"]].astype(float)).prod(skipna=False) - 1
        summary_rows.append(
            {
                **key,
                "signals": len(signals),
                "backdated": sum(not signal.live for signal in signals),
                "first": pd.Timestamp(signals[0].date),
                "last": pd.Timestamp(signals[-1].date),
                "through": returns["date"].max() if len(returns) else pd.NaT,
                **(totals if len(returns) or not diagnostic else {}),
                "disagreements": None if disagreements is None else len(disagreements),
            }
        )
        daily_rows += [key | row for row in returns.to_dict("records")]
        disagreement_rows += [key | row for row in disagreements or []]
    track = Track(
        pd.DataFrame(summary_rows, columns=SUMMARY_COLUMNS).astype({"disagreements": "Int64"}),
        pd.DataFrame(daily_rows, columns=DAILY_COLUMNS),
        pd.DataFrame(disagreement_rows, columns=DISAGREEMENT_COLUMNS),
    )
    return track, diagnostics


def _track_account(signals: list[LoggedSignal], base: Backtest, workspace: Path) -> _AccountRecord:
    last = signals[-1]
    runtime = {name: getattr(base.settings, name) for name in (*RUNTIME_OPTIONS, "cost_models")}

    def build_backtest(strategy: str | NamedStrategy, options: dict[str, Any]) -> Backtest:
        settings = replace(parse_settings(options), **runtime)
        return Backtest.from_names(
            base.dataset, [strategy], settings, workspace, base.storage, base.progress
        )

    dates = pd.to_datetime([signal.date for signal in signals])
    logged_orders = _collect_orders(signals).set_axis(dates)
    stop_fills = pd.DataFrame(
        [signal.stop_fills for signal in signals], dates, logged_orders.columns, float
    )
    # Any strategy on these tickers has their execution, and this one has no code that can fail.
    no_weights = Weights(dict.fromkeys(logged_orders.columns, 0.0))
    placeholder = NamedStrategy("signals", Strategy(no_weights))
    options = {name: value for name, value in last.options.items() if name in EXECUTION_OPTIONS}
    try:
        backtest = build_backtest(placeholder, options | {"target": last.run_targets})
        signal = backtest.compute_signal()
        earned = _simulate_returns(logged_orders, signal, last.gross_limit, stop_fills)
    except UserError as error:
        diagnostic = _diagnose_failure("track.not_tracked", "not tracked", last, error)
        return _AccountRecord(pd.DataFrame(columns=DAILY_COLUMNS[2:]), None, diagnostic)
    returns = pd.DataFrame({"date": earned.index, "earned": earned.to_numpy(), "backtest": None})
    options = last.options | ({"first_test": last.first_test} if last.first_test else {})
    if last.run_universe:
        options |= {"target": last.run_targets, "universe": last.run_universe}
    given = {named.name: named for named in base.strategies}
    try:
        backtest = build_backtest(given.get(last.strategy, last.source), options)
        renamed = [replace(named, name=last.strategy) for named in backtest.strategies]
        current = replace(backtest, strategies=renamed).compute_signal()
    except UserError as error:
        diagnostic = _diagnose_failure(
            "track.no_backtest", "it cannot be backtested now", last, error
        )
        return _AccountRecord(returns, None, diagnostic)

    strategy = current.strategies[last.strategy]
    positions = strategy.positions
    # The backtest's account opens on the first signal's date, at the weights that it held then.
    orders = strategy.orders.loc[max(dates[0], positions.index[0]) :].copy()
    orders.iloc[:1] = positions.loc[orders.index[:1]].to_numpy()
    backtest_returns = _simulate_returns(orders, current, strategy.gross_limit, strategy.stop_fills)
    returns["backtest"] = backtest_returns.reindex(earned.index, fill_value=0).to_numpy()
    code_hash = hash_objects(strategy.named.strategy)
    rows = [_find_disagreement(s, code_hash, backtest.dataset, current) for s in signals]
    return _AccountRecord(returns, [row for row in rows if row])


def _collect_orders(signals: list[LoggedSignal]) -> pd.DataFrame:
    """Return a row for each signal: its orders, or its positions if earlier orders were missed."""
    rows = pd.DataFrame([signal.positions for signal in signals]).fillna(0)
    for row, (previous, signal) in enumerate(pairwise(signals), 1):
        is_following = (signal.previous_order_date or previous.date) <= previous.date
        if signal.orders is not None and is_following and signal.code == previous.code:
            rows.loc[row, list(signal.positions)] = pd.Series(signal.orders, dtype=float)
    return rows


def _diagnose_failure(code: str, text: str, signal: LoggedSignal, error: UserError) -> Diagnostic:
    values = {"reason": str(error).removesuffix(".")}
    return Diagnostic(code, Severity.WARNING, signal.strategy, text + ". {reason}", values)


def _simulate_returns(
    orders: pd.DataFrame, signal: Signal, gross_limit: float, stop_fills: pd.DataFrame | None
) -> pd.Series:
    """Return what `orders` earn from cash, net of costs and dated when earned."""
    dates = signal.execution.close.index
    dates = dates[dates >= orders.index[0]] if len(orders) else dates[:0]
    if len(dates) < 2:
        return pd.Series(index=dates[:0], dtype=float)
    # An order on a date that has since been removed from the data moves to the next date.
    orders = orders.groupby(dates.searchsorted(orders.index)).last().reindex(range(len(dates)))
    execution = signal.execution.with_start(dates[0])
    costs = Costs.from_options(vars(signal.settings))
    ledger = execution.simulate(orders.set_axis(dates), costs, gross_limit, stop_fills)
    return ledger.net_return.set_axis(dates[1:])


def _find_disagreement(
    logged: LoggedSignal, code_hash: str, dataset: Dataset, current: Signal
) -> dict[str, Any] | None:
    positions = current.strategies[logged.strategy].positions
    day, logged_weights = pd.Timestamp(logged.date), pd.Series(logged.positions)
    weights = positions.loc[day] if day in positions.index else logged_weights * 0
    logged_weights, weights = logged_weights.align(weights, fill_value=0)
    target = str((logged_weights - weights).abs().idxmax())
    if abs(logged_weights[target] - weights[target]) <= WEIGHT_TOLERANCE:
        return None
    causes = [] if day in positions.index else ["that day is no longer among the test days"]
    causes += ["the strategy's code has changed"] if code_hash != logged.code else []
    used_tickers = [target, *current.settings.target, *current.settings.universe]
    causes += describe_changes(logged.inputs, dataset, day, used_tickers)
    if logged.first_test not in (None, current.execution.start.date()):
        causes.append(f"it was given with other strategies, testing from {logged.first_test}")
    versions = get_library_versions()
    causes += [
        f"{name} went from {version} to {versions[name]}"
        for name, version in logged.versions.items()
        if versions.get(name, version) != version
    ]
    cause = "; ".join(causes) or (
        "code and data are unchanged, so the strategy is random, looks ahead or reads something "
        "besides `market`"
    )
    values = day, target, logged_weights[target], weights[target], cause
    return dict(zip(DISAGREEMENT_COLUMNS[2:], values, strict=True))


def _format_options(options: dict[str, Any]) -> str:
    def format_value(value: Any) -> str:
        if isinstance(value, list):
            return ",".join(value) if len(value) <= 6 else f"{value[0]},... ({len(value)})"
        return f"{value:g}" if isinstance(value, float) else str(value)

    return " ".join(f"{name}={format_value(value)}" for name, value in options.items())
