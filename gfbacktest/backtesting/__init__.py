"""The stages of a backtest: market -> forecasts -> target weights -> orders -> ledger -> run."""

from gfbacktest.backtesting.pipeline import Backtest
from gfbacktest.backtesting.signals import Signal, StrategySignal

__all__ = ["Backtest", "Signal", "StrategySignal"]
