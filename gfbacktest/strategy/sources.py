"""Forecasts and signals that a strategy can trade, besides rules, models and weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.errors import UserError

ENTRY_EXIT_PARAMETERS = ("stop_loss", "trailing_stop", "take_profit", "weight")


@dataclass(frozen=True)
class Forecasts:
    """A stored field as the forecast. The audit cannot check how its values were made.

    A target is not eligible on a day when its value is missing or has expired.

    Args:
        field: The name of a field from `data import --kind field`, or from `fields=`.

    Example:
        >>> strategy = gf.Strategy(gf.Forecasts("score"), ["A", "B", "C"], sizing=gf.top(1))
        >>> result = gf.backtest(prices, {"s": strategy}, fields={"score": prices.pct_change(20)})
        >>> result.holdings("s").iloc[-1].sum().item()
        1.0
    """

    field: str

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise UserError(
                'Forecasts takes the name of a field, as in gf.Forecasts("score"). Give a frame '
                'as gf.backtest(..., fields={"score": frame}).'
            )

    def __call__(self, market: Market) -> pd.DataFrame:
        return market.get_field(self.field)


@dataclass(frozen=True)
class EntryExit:
    """Buys a target on an entry signal, and sells it on an exit signal or at a stop.

    It never sells short; for that, give it a negative weight in a `Composite`.
    A position drifts until it is sold. An entry and an exit on one row cancel each other. A stop
    fills at its price, at the open after a gap, or at the close if there are no highs and lows.
    A `grid` can vary the function's parameters, the stops and `weight`.

    Args:
        signals: `signals(market)` gives `(entries, exits)`: boolean, date x ticker. `exits` may
            be None.
        stop_loss: The fall from the entry price at which to sell; 0.04 is 4%.
        trailing_stop: The fall from the highest price since the entry at which to sell.
        take_profit: The rise from the entry price at which to sell.
        weight: The fraction of equity that an entry buys; by default, 1 / the number of targets.

    Example:
        >>> def find_breakouts(market):
        ...     close = market.close
        ...     return close >= close.rolling(20).max(), close <= close.rolling(10).min()
        >>> strategy = gf.Strategy(gf.EntryExit(find_breakouts, stop_loss=0.04))
        >>> gf.backtest(prices, {"s": strategy}).holdings("s").min().item()
        0.0
    """

    signals: Callable[..., Any]
    stop_loss: float | None = None
    trailing_stop: float | None = None
    take_profit: float | None = None
    weight: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.signals):
            raise UserError("EntryExit takes a function of the market that gives (entries, exits).")
        for name in ENTRY_EXIT_PARAMETERS:
            value, limit = getattr(self, name), math.inf if name in ("take_profit", "weight") else 1
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < limit):
                bounds = "above 0" if limit > 1 else "between 0 and 1"
                raise UserError(f"{name} cannot be {value!r}: give a fraction {bounds}, like 0.05.")


@dataclass(frozen=True)
class SignalEncoder:
    """Turns `func`'s entries and exits into one frame to audit: 1 to enter, -1 to exit, else 0."""

    func: Callable[..., Any]  # named as a partial's is, so that messages name the user's function

    def __call__(self, market: Market, **parameters: Any) -> pd.DataFrame:
        keywords = {k: v for k, v in parameters.items() if k not in ENTRY_EXIT_PARAMETERS}
        signals = self.func(market, **keywords)
        if not isinstance(signals, tuple | list) or len(signals) != 2:
            raise UserError("it must return a pair: (entries, exits)")
        entries, exits = (_convert_signal(signal, market) for signal in signals)
        return entries - exits


@dataclass(frozen=True)
class Combination:
    """Named parts, each with a weight."""

    parts: Mapping[str, Any]
    example: ClassVar[str]

    def __post_init__(self) -> None:
        pairs = list(self.parts.values()) if isinstance(self.parts, Mapping) else []
        if not pairs or not all(
            isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs
        ):
            raise UserError(f"Give each part a name and a weight, as in {self.example}.")
        for name, (_, weight) in self.parts.items():
            if not isinstance(weight, Real) or not 0 < abs(float(weight)) < math.inf:
                raise UserError(
                    f"The weight of {name!r} must be a non-zero number, not {weight!r}."
                )
        parts = {str(name): (part, float(weight)) for name, (part, weight) in self.parts.items()}
        object.__setattr__(self, "parts", parts)


@dataclass(frozen=True)
class Ensemble(Combination):
    """The weighted mean of several standardised forecasts.

    Each forecast becomes a z-score across that day's targets. With fewer than three targets, or
    one value for all, it is divided by its root mean square so far. A target that lacks some of
    the forecasts gets the mean of the others.

    Args:
        parts: A `(forecast, weight)` pair by name. A forecast is a rule, a `Learned` model,
            `Forecasts`, an `Ensemble`, or the name of a built-in model or of a plugin.

    Example:
        >>> fast = lambda market: market.close.pct_change(20)
        >>> slow = lambda market: market.close.pct_change(120)
        >>> strategy = gf.Strategy(gf.Ensemble({"fast": (fast, 0.3), "slow": (slow, 0.7)}))
        >>> gf.backtest(prices, {"both": strategy}).summary.index[0]
        'both'
    """

    example = 'gf.Ensemble({"a": (model, 0.5), "b": ("lasso", 0.5)})'


@dataclass(frozen=True)
class Composite(Combination):
    """Several strategies in one account: their weights are added and their trades are netted.

    Each part keeps its own targets, sizing and schedule. The composite's own `sizing` and
    `constraints`, and any limits among the run's options, apply to the sum. When one part
    trades a ticker, the other parts' holdings of it are restated at that close's weights.

    Args:
        parts: A `(strategy, weight)` pair by name. A strategy is a `Strategy`, anything that
            `Strategy` takes as its forecast, or the name of a built-in model or of a plugin.

    Example:
        >>> core = gf.Weights({"A": 0.6, "B": 0.4})
        >>> both = gf.Composite({"core": (core, 0.5), "hedge": (gf.Weights({"A": -0.2}), 0.5)})
        >>> result = gf.backtest(prices, {"both": gf.Strategy(both)})
        >>> result.holdings("both").iloc[0].round(2).tolist()
        [0.2, 0.2]
    """

    example = 'gf.Composite({"core": (sixty_forty, 0.7), "trend": (trend, 0.3)})'


def _convert_signal(signal: Any, market: Market) -> pd.DataFrame:
    """Return 0 or 1 on every date for every target. A Series serves them all."""
    if signal is None:
        return pd.DataFrame(0.0, market.dates, market.targets)
    if isinstance(signal, pd.Series):
        signal = pd.DataFrame(dict.fromkeys(market.targets, signal))
    if not isinstance(signal, pd.DataFrame) or not isinstance(signal.index, pd.DatetimeIndex):
        raise UserError("entries and exits must be DataFrames or Series on the market's dates")
    if not signal.columns.isin(market.targets).any():
        raise UserError(
            f"entries and exits have no column for a target such as {market.targets[0]}"
        )
    values = signal.reindex(columns=market.targets).astype(float).fillna(0)
    if ((array := values.to_numpy()) != array.astype(bool)).any():
        raise UserError("entries and exits must be True or False")
    if values.index.equals(market.dates):
        return values
    rows = market.dates.searchsorted(values.index)  # a holiday's signal waits for the next close
    values = values.groupby(rows).max().reindex(range(len(market.dates)), fill_value=0.0)
    return values.set_axis(market.dates)
