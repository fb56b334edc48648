"""Stages three and four: the ledger of each decision, and its metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.analysis import metrics
from gfbacktest.backtesting.context import Decision, TradingWindow
from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.lazy import LazyMapping
from gfbacktest.portfolio.costs import Costs
from gfbacktest.portfolio.execution import Execution
from gfbacktest.portfolio.ledger import Ledger
from gfbacktest.results import ENSEMBLE

MAX_PLAUSIBLE_IC = 0.7


@dataclass(frozen=True, eq=False)
class Scorer:
    """Computes the metrics of one strategy. The arrays are net returns on the test rows."""

    window: TradingWindow
    periods: int
    buy_and_hold: np.ndarray
    benchmark: np.ndarray
    training_mean: pd.DataFrame | None = None
    benchmark_gaps: np.ndarray | None = None  # the periods at whose end it has no close

    def score_ledger(self, ledger: Ledger) -> dict[str, float]:
        return metrics.compute_performance(
            ledger, self.buy_and_hold, self.periods, self.benchmark, self.benchmark_gaps
        )

    def score_forecast(self, forecast: pd.DataFrame) -> dict[str, float]:
        rows = slice(-len(self._labels) - 1, -1)
        mean = None if self.training_mean is None else self.training_mean.to_numpy()[rows]
        values = forecast.to_numpy()[rows]
        return metrics.compute_forecast_metrics(values, self._labels, mean, self._label_ranks)

    def score_seed(
        self, seed: str, decision: Decision, orders_by_rule: Mapping[str, pd.DataFrame]
    ) -> tuple[list[dict[str, Any]], list[Diagnostic]]:
        """Return a row of metrics.csv for each rule, and the diagnostics of those results."""
        window, forecast_metrics = self.window, self.score_forecast(decision.forecast)
        name, rows, diagnostics = window.strategy.name, [], []
        previous_orders = None
        for rule, orders in orders_by_rule.items():
            if orders is not previous_orders:  # `Weights` has the same orders under both rules
                previous_orders = orders
                ledger = window.simulate_ledger(replace(decision, orders=orders))
            key = {"strategy": name, "seed": seed, "rule": rule}
            rows.append(key | self.score_ledger(ledger) | forecast_metrics)
            if ledger.ruin_date is not None:
                ruin_close = window.dates[window.dates > ledger.ruin_date][0]
                template = "ruined on {date} (seed {seed}, rule {rule}): equity reached zero"
                values = {"date": f"{ruin_close:%Y-%m-%d}", "seed": seed, "rule": rule}
                diagnostics += [
                    Diagnostic("ruin.equity_zero", Severity.RUIN, name, template, values)
                ]
        if seed == ENSEMBLE and (ic := float(forecast_metrics["ic"])) > MAX_PLAUSIBLE_IC:
            code = "forecast.implausible_ic"
            template = "an IC of {ic:.2f} is implausible; check for dates that are off by a day"
            diagnostics += [Diagnostic(code, Severity.BAD_FORECAST, name, template, {"ic": ic})]
        return rows, diagnostics

    @cached_property
    def _labels(self) -> np.ndarray:
        return _compute_test_labels(self.window.strategy, self.window.execution).to_numpy()

    @cached_property
    def _label_ranks(self) -> np.ndarray | None:
        """Computed once for all variants of a grid."""
        from gfbacktest.analysis.correlation import rank_rows  # numba is slow to import

        return rank_rows(self._labels.T) if self.window.strategy.grid else None


def build_daily_table(
    strategy: ResolvedStrategy, decision: Decision, execution: Execution, costs: Costs
) -> Mapping[str, pd.DataFrame]:
    """Return the columns of daily.parquet, each date x target and computed on first access."""
    gross_limit, stop_fills = strategy.gross_limit, decision.stop_fills
    get_ledger = cache(lambda: execution.simulate(decision.orders, costs, gross_limit, stop_fills))

    def compute_positions() -> pd.DataFrame:
        if not (execution.lag or execution.label_delay):  # no order is ever pending
            return get_ledger().held
        positions = execution.compute_positions(decision.orders, gross_limit, stop_fills)
        weights = _select_test_rows(positions, execution)
        return weights.loc[: get_ledger().ruin_date].reindex(weights.index, fill_value=0)

    columns = {
        "forecast": lambda: _select_test_rows(decision.forecast, execution),
        "realized": lambda: _compute_test_labels(strategy, execution),
        "scaled": lambda: _select_test_rows(decision.scaled, execution).fillna(0),
        "position": compute_positions,
        "gross_return": lambda: get_ledger().gross,
        "net_return": lambda: get_ledger().net,
    }
    return LazyMapping(columns, lambda name: columns[name]())


def _compute_test_labels(strategy: ResolvedStrategy, execution: Execution) -> pd.DataFrame:
    labels = execution.compute_labels(strategy.horizon, strategy.targets)
    return _select_test_rows(labels, execution)


def _select_test_rows(frame: pd.DataFrame, execution: Execution) -> pd.DataFrame:
    """The last date has no label, and is not a test row."""
    return frame.loc[execution.start :].iloc[:-1]
