"""The definition of a strategy, for built-in ones and plugins alike."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, get_args

import pandas as pd

from gfbacktest.config import Schedule
from gfbacktest.data.market import Market
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.learning.learned import Learned
from gfbacktest.portfolio.constraints import Constraints
from gfbacktest.portfolio.sizing import SizingStep
from gfbacktest.portfolio.sizing.allocation import Allocation
from gfbacktest.strategy.sources import (
    ENTRY_EXIT_PARAMETERS,
    Combination,
    Composite,
    Ensemble,
    EntryExit,
)

MarketFunction = Callable[..., Any]  # of the market and any grid parameters
MAX_VARIANT_COUNT = 100_000


@dataclass(frozen=True)
class Weights:
    """Fractions of equity that are held as stated: they are not scaled, smoothed or capped.

    Args:
        weights: A weight for each ticker, held from the first day on which all have a price; or a
            function of the market that gives date x ticker. There a missing weight is 0, and a
            date that is left out keeps the last row's weights.

    Example:
        >>> mix = gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}), rebalance="month-end")
        >>> gf.backtest(prices, {"mix": mix}).holdings("mix").iloc[0].tolist()
        [0.6, 0.4]
    """

    weights: Mapping[str, float] | MarketFunction

    def __post_init__(self) -> None:
        if callable(self.weights):
            return
        table = dict(self.weights) if isinstance(self.weights, Mapping | pd.Series) else {}
        if not table or not all(isinstance(w, Real) and math.isfinite(w) for w in table.values()):
            raise UserError(
                'Weights takes a number for each ticker, as in Weights({"SPY": 0.6, "TLT": 0.4}), '
                "or a function of the market, so that it can be audited."
            )
        object.__setattr__(self, "weights", {str(t): float(w) for t, w in table.items()})

    @property
    def function(self) -> MarketFunction:
        """The weights as a function of the market."""
        if callable(self.weights):
            return self.weights
        return partial(compute_fixed_weights, weights=self.weights)


def compute_fixed_weights(market: Market, weights: Mapping[str, float]) -> pd.DataFrame:
    is_listed = market.close[[ticker for ticker in weights if weights[ticker]]].notna().cummax()
    return pd.DataFrame(dict(weights), market.dates[is_listed.all(axis=1)])


type Forecast = Learned | Weights | EntryExit | Combination | MarketFunction


@dataclass(frozen=True)
class Strategy:
    """A forecast or weights, and how to trade them. What is left out follows the run's options.

    Args:
        forecast: A rule, which is a function of the market whose column for each target is the
            forecast; or `Learned`, `Forecasts`, `Ensemble`, `Weights`, `EntryExit` or `Composite`.
        targets: The tickers to trade.
        sizing: The steps that turn forecasts into weights, each `step(weights, market)`. The first
            gets scaled forecasts, unless it is `gf.calibrated()` or `gf.unscaled()`.
        rebalance: "daily", "weekly", "monthly", "quarterly" or "yearly" for a period's first
            trading day; "week-end", "month-end", "quarter-end" or "year-end"; "on-change",
            when the target weights change; or "never".
        grid: Values for each further parameter of a rule or of a weights function. Each fold
            trades the combination that has done best so far.
        constraints: Limits that hold jointly on the orders, after the sizing.
        eligible: `eligible(market)` gives date x ticker: False where a target must not be held.

    Example:
        >>> def momentum(market):
        ...     return market.close.pct_change(60)
        >>> leader = gf.Strategy(momentum, ["A", "B", "C"], sizing=gf.top(1), rebalance="monthly")
        >>> gf.backtest(prices, {"leader": leader}).holdings("leader").iloc[0].sum().item()
        1.0
    """

    forecast: Forecast
    targets: Sequence[str] | None = None
    sizing: Sequence[SizingStep] | SizingStep | None = None
    rebalance: Schedule | None = None
    grid: Mapping[str, Iterable[Any]] | None = None
    constraints: Constraints | None = None
    eligible: MarketFunction | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.forecast, Learned | Weights | EntryExit | Combination | Callable):
            raise UserError(
                "Strategy takes a function of the market, a model as in gf.Learned(Ridge()), or "
                'weights as in gf.Weights({"SPY": 1}).'
            )
        if isinstance(self.forecast, Allocation):
            object.__setattr__(self, "forecast", Weights(self.forecast))
        if self.targets is not None:
            targets = [self.targets] if isinstance(self.targets, str) else self.targets
            object.__setattr__(self, "targets", tuple(dict.fromkeys(map(str, targets))))
        if self.sizing is not None:
            object.__setattr__(self, "sizing", self.steps)  # an iterator can be read only once
            if not all(map(callable, self.steps)):
                raise UserError("sizing takes functions step(weights, market), such as gf.cap(1).")
        if self.rebalance not in (None, *get_args(Schedule)):
            raise make_unknown_name_error("rebalancing", str(self.rebalance), get_args(Schedule))
        if self.grid is not None:
            object.__setattr__(self, "grid", _validate_grid(self.grid, self.forecast))
        if not isinstance(self.constraints, Constraints | None):
            raise UserError("constraints takes gf.Constraints(max_weight=0.02, ...).")
        if self.eligible is not None and not callable(self.eligible):
            raise UserError("eligible takes a function of the market, so that it can be audited.")
        has_trading_options = self.sizing or self.constraints or self.rebalance
        if isinstance(self.forecast, EntryExit) and has_trading_options:
            raise UserError(
                "EntryExit trades on its signals, so it takes no sizing, constraints or rebalance. "
                "Give it a `weight`, or make it a part of a gf.Composite that has them."
            )
        for name, (part, _) in self.parts.items():
            _validate_part(name, part, self.forecast)

    @property
    def default_name(self) -> str:
        """The name of its function, estimator or field; otherwise, of its kind."""
        source: Any = self.forecast
        for attribute in ("weights", "estimator", "signals", "field", "func"):
            if not isinstance(inner := getattr(source, attribute, {}), Mapping):
                source = inner
        name = getattr(source, "__name__", type(source).__name__)
        return source if isinstance(source, str) else name.strip("<>")

    @property
    def parts(self) -> dict[str, tuple[Strategy, float]]:
        """The parts of its ensemble or composite, except those that are still names.

        A part inherits the `targets` and `rebalance` that it does not declare. Of a strategy in an
        ensemble, only the forecast and `eligible` are used.
        """
        if not isinstance(self.forecast, Combination):
            return {}
        parts = {}
        for name, (part, weight) in self.forecast.parts.items():
            if isinstance(part, str):
                continue
            part = part if isinstance(part, Strategy) else Strategy(part)
            if isinstance(self.forecast, Ensemble):
                part = replace(part, targets=self.targets, sizing=(), constraints=None)
            if not part.declared_targets:
                part = replace(part, targets=self.targets)
            if not isinstance(part.forecast, EntryExit):
                part = replace(part, rebalance=part.rebalance or self.rebalance)
            parts[name] = part, weight
        return parts

    @property
    def declared_targets(self) -> tuple[str, ...]:
        """Its `targets`, or the tickers of its fixed weights. Empty if it declares neither."""
        weights = self.forecast.weights if isinstance(self.forecast, Weights) else None
        return tuple(self.targets or (weights if isinstance(weights, Mapping) else ()))

    @property
    def infers_targets(self) -> bool:
        """Whether it is a weights function whose columns determine what it trades."""
        return isinstance(self.forecast, Weights) and not self.declared_targets

    @property
    def steps(self) -> tuple[Any, ...]:
        """The strategy's own sizing steps."""
        if self.sizing is None:
            return ()
        is_sequence = isinstance(self.sizing, Iterable) and not isinstance(self.sizing, str)
        return tuple(self.sizing) if is_sequence else (self.sizing,)  # type: ignore[arg-type]


def _validate_part(name: str, part: Strategy, parent: Forecast) -> None:
    if part.grid:
        raise UserError(f"The part {name!r} has a grid. Fix its parameters, or run it alone.")
    if isinstance(parent, Ensemble) and isinstance(part.forecast, Weights | EntryExit | Composite):
        raise UserError(f"The part {name!r} gives weights, not forecasts. Use gf.Composite.")


def _validate_grid(grid: Any, forecast: Any) -> dict[str, tuple[Any, ...]]:
    function = forecast.weights if isinstance(forecast, Weights) else forecast
    function = forecast.signals if isinstance(forecast, EntryExit) else function
    if not callable(function):
        raise UserError(
            "A grid needs a rule, a weights function or EntryExit. Give a model a `space`."
        )
    if not isinstance(grid, Mapping) or not grid:
        problem = "is empty" if isinstance(grid, Mapping) else "must be a dict"
        raise UserError(
            f'The grid {problem}. Give values by parameter, as in {{"days": [20, 60]}}.'
        )
    parameters = list(inspect.signature(function).parameters.values())[1:]
    names = [parameter.name for parameter in parameters]
    takes_any_name = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    for name, values in grid.items():
        is_stop = isinstance(forecast, EntryExit) and name in ENTRY_EXIT_PARAMETERS
        if not (is_stop or takes_any_name or name in names):
            raise make_unknown_name_error("parameter in the grid", str(name), names)
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise UserError(f"The grid needs a list or a range for {name!r}, not {values!r}.")
        if not len(values):
            raise UserError(f"The grid is empty for {name!r}. Give it a list or a range of values.")
        for value in values if is_stop else ():
            replace(forecast, **{name: value})  # validates it
    if (count := math.prod(map(len, grid.values()))) > MAX_VARIANT_COUNT:
        raise UserError(f"The grid has {count:,} variants, and the limit is {MAX_VARIANT_COUNT:,}.")
    return {name: tuple(values) for name, values in grid.items()}
