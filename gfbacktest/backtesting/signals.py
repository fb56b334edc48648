"""The positions to hold from the last close."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from gfbacktest.audit.auditor import Auditor, AuditRecord
from gfbacktest.backtesting.assumptions import collect_diagnostics, list_audit_records
from gfbacktest.backtesting.context import RunContext, TradingWindow
from gfbacktest.backtesting.outputs import StrategyOutput
from gfbacktest.config import Schedule, Settings
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.portfolio.execution import Execution
from gfbacktest.strategy.discovery import NamedStrategy

LONG_WEEKEND_DAYS = 3


@dataclass(frozen=True)
class StrategySignal:
    named: NamedStrategy
    orders: pd.DataFrame  # on every sized row
    positions: pd.DataFrame  # from the first test row
    gross_limit: float
    rebalance: Schedule
    stop_fills: pd.DataFrame | None = None
    # With a policy: the last row's orders for an account that holds the given weights.
    rebalance_holdings: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def has_orders(self) -> bool:
        """Whether it gives any order at the last close."""
        return bool(self.orders.iloc[-1].notna().any())


@dataclass(frozen=True)
class Signal:
    """`table` has a row for each strategy and target: its last forecast and position."""

    table: pd.DataFrame
    strategies: dict[str, StrategySignal]
    settings: Settings  # as resolved
    execution: Execution  # on all rows; `start` is the first test day
    diagnostics: list[Diagnostic]
    audit: list[AuditRecord]
    base_currency: str | None = None
    fx: pd.Series | None = None  # by ticker at the last close, if any is in another currency


def build_signal(
    context: RunContext,
    outputs: dict[str, StrategyOutput],
    diagnostics: list[Diagnostic],
    auditor: Auditor,
) -> Signal:
    tables, strategies, diagnostics = [], {}, list(diagnostics)
    for name, output in outputs.items():
        window, strategy, decision = output.window, output.window.strategy, output.decision
        diagnostics += output.diagnostics
        strategies[name] = StrategySignal(
            strategy.named,
            decision.orders,
            window.compute_positions(decision),
            strategy.gross_limit,
            strategy.rebalance,
            decision.stop_fills,
            decision.rebalance_holdings,
        )
        columns = {
            "strategy": name,
            "target": strategy.targets,
            "date": window.dates[-1],
            "forecast": decision.forecast.to_numpy()[-1],
            "position": strategies[name].positions.to_numpy()[-1],
        }
        tables.append(pd.DataFrame(columns))
    diagnostics += _check_staleness(context, [output.window for output in outputs.values()])
    audit = list_audit_records(context, auditor)
    diagnostics = collect_diagnostics(context, audit, diagnostics)
    table = pd.concat(tables, ignore_index=True)
    settings, market = context.settings, context.market
    fx = market.fields["fx"].iloc[-1] if "fx" in market.fields else None
    return Signal(
        table, strategies, settings, context.execution, diagnostics, audit, market.base_currency, fx
    )


def _check_staleness(context: RunContext, windows: list[TradingWindow]) -> list[Diagnostic]:
    """Report a last close that is overdue, and the series in use that lack the last close."""
    market = context.market
    last_date, diagnostics = market.dates[-1].date(), []
    age_days = ((context.settings.end or date.today()) - last_date).days
    if age_days > 365 / market.periods + (LONG_WEEKEND_DAYS if market.periods != 365 else 0):
        template = (
            "stale: the last close is {last_close}, {age_days} days old; fetch or import newer ones"
        )
        values = {"last_close": str(last_date), "age_days": age_days}
        diagnostics += [Diagnostic("stale.prices", Severity.STALE_DATA, "prices", template, values)]
    tickers = [ticker for window in windows for ticker in window.columns[window.is_live[-1]]]
    tickers += market.universe if any(window.strategy.has_model for window in windows) else []
    last_closes = market.close[list(dict.fromkeys(tickers))].iloc[-1]
    code, template = "stale.missing_close", "stale: it has no close on {date}"
    return diagnostics + [
        Diagnostic(code, Severity.STALE_DATA, ticker, template, {"date": str(last_date)})
        for ticker in last_closes.index[last_closes.isna()]
    ]
