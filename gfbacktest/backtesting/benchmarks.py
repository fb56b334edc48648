"""The built-in benchmarks, each an ordinary strategy, and which of them a strategy gets."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gfbacktest.backtesting.resolved import ResolvedStrategy
from gfbacktest.config import Settings
from gfbacktest.data.market import Market
from gfbacktest.portfolio.sizing.defaults import assign_equal_weights, make_long_sizing
from gfbacktest.results import ALWAYS_LONG, BUY_AND_HOLD, CASH
from gfbacktest.strategy import Strategy, Weights
from gfbacktest.strategy.discovery import BUILT_IN, NamedStrategy

BASELINE_DESCRIPTIONS = {
    BUY_AND_HOLD: "The targets, bought in equal parts and held.",
    ALWAYS_LONG: "A constant long forecast through the run's sizing.",
}
MAX_NEUTRAL_NET_SHARE = 0.05  # net over gross weight, below which a portfolio is market-neutral


def select_benchmarks(
    strategy: ResolvedStrategy, orders: pd.DataFrame, requested: str | None, cash_name: str
) -> list[str]:
    """Return the benchmarks' names. Tracking error is measured against the last."""
    if requested and (requested != strategy.name or strategy.is_baseline):
        return [requested]
    if not strategy.is_baseline and (strategy.traits.is_market_neutral or _is_neutral(orders)):
        return [cash_name]
    return [ALWAYS_LONG, BUY_AND_HOLD]


def _is_neutral(orders: pd.DataFrame) -> bool:
    if orders.shape[1] == 1:
        return False
    weights = orders.dropna(how="all").ffill().fillna(0).to_numpy()
    return bool(np.abs(weights.sum(axis=1)).sum() < MAX_NEUTRAL_NET_SHARE * np.abs(weights).sum())


def make_baselines(settings: Settings) -> list[NamedStrategy]:
    strategies = {
        BUY_AND_HOLD: replace(make_baseline_part(BUY_AND_HOLD), targets=settings.target),
        ALWAYS_LONG: Strategy(_fill_ones, settings.target, make_long_sizing(settings)),
    }
    return [
        NamedStrategy(name, strategy, BASELINE_DESCRIPTIONS[name], BUILT_IN)
        for name, strategy in strategies.items()
    ]


def make_baseline_part(name: str) -> Strategy:
    """Return a baseline as a part of a composite, which leaves its targets to the run."""
    if name == ALWAYS_LONG:
        return Strategy(_fill_ones)
    return Strategy(Weights(_fill_ones), sizing=assign_equal_weights, rebalance="never")


def make_ticker_benchmark(ticker: str) -> NamedStrategy:
    strategy = Strategy(Weights({ticker: 1}), rebalance="never")
    return NamedStrategy(ticker, strategy, f"{ticker}, bought and held.", BUILT_IN)


def make_cash_benchmark(name: str = CASH) -> NamedStrategy:
    strategy = Strategy(Weights(_fill_zeros), rebalance="never")
    return NamedStrategy(name, strategy, "The risk-free rate.", BUILT_IN)


def _fill_ones(market: Market) -> pd.Series:
    return pd.Series(1.0, market.dates)


def _fill_zeros(market: Market) -> pd.Series:
    return pd.Series(0.0, market.dates)
