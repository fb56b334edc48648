"""The definition of a strategy, and the discovery of plugins."""

from gfbacktest.learning.learned import Learned
from gfbacktest.strategy.definition import Strategy, Weights
from gfbacktest.strategy.sources import Composite, Ensemble, EntryExit, Forecasts

__all__ = ["Composite", "Ensemble", "EntryExit", "Forecasts", "Learned", "Strategy", "Weights"]
