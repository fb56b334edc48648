"""Combining the parts of an `Ensemble` or a `Composite`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gfbacktest.backtesting.context import Decision, TradingWindow
from gfbacktest.backtesting.decisions import lag_later_targets
from gfbacktest.backtesting.evaluation import join_target_columns

MIN_CROSS_SECTION_SIZE = 3

type SizedPart = tuple[TradingWindow, Decision, float]  # the last is its weight


def average_forecasts(
    window: TradingWindow, parts: Sequence[tuple[pd.DataFrame, float]]
) -> np.ndarray:
    """Return the weighted mean of the standardised forecasts that each target has.

    A target is standardised against what its own close knows of the other targets.
    """
    columns = []
    for view in window.views:
        total, weight_sum = np.zeros((2, len(window.dates), len(window.columns)))
        for forecast, weight in parts:
            scores = _standardize_forecast(lag_later_targets(forecast, view).to_numpy())
            total += weight * np.nan_to_num(scores)
            weight_sum += abs(weight) * ~np.isnan(scores)
        mean = np.divide(total, weight_sum, out=np.full(total.shape, np.nan), where=weight_sum > 0)
        columns.append((view.targets, mean[:, window.columns.get_indexer(pd.Index(view.targets))]))
    return join_target_columns(window.strategy.targets, columns)


def sum_positions(
    window: TradingWindow, parts: Sequence[SizedPart]
) -> tuple[TradingWindow, np.ndarray]:
    """Return the sum of the parts' weights, and a window that trades wherever any part does."""
    total = np.zeros((len(window.dates), len(window.columns)))
    order_mask = np.zeros(total.shape, bool)
    for part_window, decision, weight in parts:
        # Between its orders, a part holds what has drifted; before the test, its last order.
        orders, stop_fills = decision.orders, decision.stop_fills
        positions = part_window.compute_positions(decision)
        part_weights = orders.fillna(positions).ffill().fillna(0)
        columns = window.columns.get_indexer(orders.columns)
        total[:, columns] += weight * part_weights.to_numpy()
        order_mask[:, columns] |= orders.notna().to_numpy()
        if stop_fills is not None:  # a stop becomes an order at that bar's close
            order_mask[:, columns] |= stop_fills.notna().to_numpy()
    return replace(window, order_mask=order_mask), total


def attribute_parts(window: TradingWindow, parts: Sequence[SizedPart]) -> dict[str, pd.DataFrame]:
    """Return date x part: each weighted gross excess return, and its cost if traded alone."""
    returns, costs = {}, {}
    for part_window, decision, weight in parts:
        name = part_window.strategy.name.removeprefix(f"{window.strategy.name}/")
        ledger = part_window.simulate_ledger(decision)
        returns[name] = weight * (ledger.gross_return - ledger.rate)
        costs[name] = abs(weight) * (ledger.gross_return - ledger.net_return)
    return {"parts": pd.DataFrame(returns), "part_costs": pd.DataFrame(costs)}


def _standardize_forecast(values: np.ndarray) -> np.ndarray:
    is_present = ~np.isnan(values)
    counts = is_present.sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        deviations = values - np.nansum(values, axis=1, keepdims=True) / counts
        std = np.sqrt(np.nansum(deviations**2, axis=1, keepdims=True) / counts)
        rms = np.sqrt(np.nansum(values**2, axis=1).cumsum() / counts.cumsum())[:, None]
        is_cross_section = (counts >= MIN_CROSS_SECTION_SIZE) & (std > 1e-12 * rms)
        return np.where(is_cross_section, deviations / std, values / np.where(rms > 0, rms, 1))
