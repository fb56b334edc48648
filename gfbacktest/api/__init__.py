"""The whole job from Python: frames in, a result out."""

from gfbacktest.api.backtesting import backtest, load, signal
from gfbacktest.api.live import Track, orders, track
from gfbacktest.api.result import Result

__all__ = ["Result", "Track", "backtest", "load", "orders", "signal", "track"]
