"""Cost models. Each charges period x target, in fractions of equity."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd

from gfbacktest.errors import UserError, describe_exception

DEFAULT_COST_BPS = 2
VOLATILITY_WINDOW, VOLUME_WINDOW = 60, 20
REOPENING = "reopening"  # the cost column of losses on holdings that were written off


class Activity(NamedTuple):
    """What a cost model charges for. Arrays are period x target, in fractions of equity.

    Attributes:
        dates: The close at which each period starts.
        targets: The tickers of the columns.
        held: The weights after each period's trades.
        traded: The absolute value traded.
        sold: The part of `traded` that is sales, short sales included.
        rate: Period x 1 risk-free return.
        periods: Period x 1 number of periods a year.
        is_future: By target.
        tables: Those of "illiquidity", "commission" and "borrow" that the run has.

    Example:
        >>> def compute_purchases(activity: gf.Activity):
        ...     return activity.traded - activity.sold
    """

    dates: pd.DatetimeIndex
    targets: pd.Index
    held: np.ndarray
    traded: np.ndarray
    sold: np.ndarray
    rate: np.ndarray
    periods: np.ndarray
    is_future: np.ndarray
    tables: Mapping[str, np.ndarray]


class CostModel(Protocol):
    """One kind of cost, for the option `cost_models`. Its `name` is its column in the costs.

    Example:
        >>> class StampDuty:
        ...     name = "stamp_duty"
        ...     def compute_cost(self, activity):
        ...         return 0.005 * (activity.traded - activity.sold)
        >>> result = gf.backtest(prices, "buy-and-hold", cost_models=[StampDuty()])
        >>> result.costs("buy-and-hold")["stamp_duty"].sum().item()
        0.005
    """

    @property
    def name(self) -> str: ...

    def compute_cost(self, activity: Activity) -> np.ndarray:
        """Return the period x target cost, in fractions of equity at the start of the period."""


type BasisPoints = float | Mapping[str, float]  # a mapping is by ticker, and may have "default"


@dataclass(frozen=True)
class TradingCost:
    """Proportional to the value traded, for targets that have no cost per contract.

    Like every fee on a trade, it also forgoes the period's interest.
    """

    name: ClassVar[str] = "trading"
    cost_bps: BasisPoints = 0.0
    sell_cost_bps: BasisPoints | None = None

    def compute_cost(self, activity: Activity) -> np.ndarray:
        buy_rates, sell_rates = self.compute_rates(activity.targets)
        cost = activity.traded * buy_rates
        if self.sell_cost_bps is not None:
            cost += activity.sold * (sell_rates - buy_rates)
        if "commission" in activity.tables:
            cost *= np.isnan(activity.tables["commission"])
        cost *= 1 + activity.rate
        return cost

    def compute_rates(self, targets: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return each target's rate for purchases and for sales."""
        buy_bps = _look_up_bps(self.cost_bps, targets, DEFAULT_COST_BPS)
        if self.sell_cost_bps is None:
            return buy_bps / 1e4, buy_bps / 1e4
        return buy_bps / 1e4, _look_up_bps(self.sell_cost_bps, targets, buy_bps) / 1e4

    def __bool__(self) -> bool:
        return bool(self.cost_bps or self.sell_cost_bps)

    def __str__(self) -> str:
        buy = _format_bps(self.cost_bps, DEFAULT_COST_BPS)
        if self.sell_cost_bps is None:
            return f"{buy} per side"
        return f"{buy} to buy, {_format_bps(self.sell_cost_bps, None)} to sell"


class ContractCost:
    """The instruments' commission and spread for each contract or share."""

    name = "commission"

    def compute_cost(self, activity: Activity) -> np.ndarray:
        return activity.traded * np.nan_to_num(activity.tables[self.name]) * (1 + activity.rate)


@dataclass(frozen=True)
class MarketImpact:
    """The price moves by `impact` x volatility x sqrt(value traded / daily value traded)."""

    name: ClassVar[str] = "impact"
    impact: float = 0.0
    capital: float = 1e6

    def compute_cost(self, activity: Activity) -> np.ndarray:
        illiquidity = activity.tables["illiquidity"]
        price_move = self.impact * illiquidity * np.sqrt(activity.traded * self.capital)
        return activity.traded * price_move * (1 + activity.rate)

    def __bool__(self) -> bool:
        return bool(self.impact)

    def __str__(self) -> str:
        return f"impact {self.impact:g} on a capital of {self.capital:,.0f}"


@dataclass(frozen=True)
class BorrowFee:
    """An annual fee on the value of short positions. An instrument's own replaces the default."""

    name: ClassVar[str] = "borrow"
    borrow_bps: BasisPoints = 0.0

    def compute_cost(self, activity: Activity) -> np.ndarray:
        bps = _look_up_bps(self.borrow_bps, activity.targets, 0) * ~activity.is_future
        if (stated := activity.tables.get(self.name)) is not None:
            named = list(self.borrow_bps) if isinstance(self.borrow_bps, Mapping) else []
            bps = np.where(np.isnan(stated) | activity.targets.isin(named), bps, stated)
        return np.maximum(-activity.held, 0) * compute_period_rate(bps / 100, activity.periods)

    def __bool__(self) -> bool:
        return bool(self.borrow_bps)

    def __str__(self) -> str:
        return f"{_format_bps(self.borrow_bps, 0)} a year on shorts"


@dataclass(frozen=True)
class FinancingSpread:
    """An annual spread on negative cash, allocated to long positions by their weight."""

    name: ClassVar[str] = "financing"
    financing_bps: float = 0.0

    def compute_cost(self, activity: Activity) -> np.ndarray:
        funded = activity.held * ~activity.is_future
        longs = np.maximum(funded, 0)
        borrowed = np.maximum(funded.sum(axis=1, keepdims=True) - 1, 0)
        financed = borrowed / np.maximum(longs.sum(axis=1, keepdims=True), 1)
        return longs * financed * compute_period_rate(self.financing_bps / 100, activity.periods)

    def __bool__(self) -> bool:
        return bool(self.financing_bps)

    def __str__(self) -> str:
        return f"{self.financing_bps:g} bp a year on borrowed cash"


@dataclass(frozen=True, eq=False)
class StoredCost:
    """Date x target `charges` that were computed earlier."""

    name: str
    charges: pd.DataFrame

    def compute_cost(self, activity: Activity) -> np.ndarray:
        return self.charges.reindex(activity.dates, columns=activity.targets).fillna(0).to_numpy()

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _ValidatedCost:
    """A user's model, whose failures become errors that name it."""

    name: str
    model: CostModel

    def compute_cost(self, activity: Activity) -> np.ndarray:
        copies = {name: getattr(activity, name).copy() for name in ("held", "traded", "sold")}
        try:
            cost = np.asarray(self.model.compute_cost(activity._replace(**copies)), float)
        except Exception as error:
            message = f"The cost model {self.name!r} failed: {describe_exception(error)}"
            raise UserError(message) from error
        if cost.shape != activity.held.shape or not np.isfinite(cost).all():
            raise UserError(
                f"The cost model {self.name!r} must return finite numbers in the shape of "
                f"activity.traded, {activity.held.shape}; it returned the shape {cost.shape}."
            )
        return cost

    def __str__(self) -> str:
        return self.name


# Each is a dataclass whose fields are named as the settings that configure it.
COST_MODELS: tuple[Any, ...] = (TradingCost, MarketImpact, BorrowFee, FinancingSpread)
COST_OPTIONS = frozenset(field.name for model in COST_MODELS for field in fields(model))


@dataclass(frozen=True)
class Costs:
    """A run's cost models. Their options are also attributes, as in `costs.borrow_bps`."""

    models: tuple[CostModel, ...]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Costs:
        """Build every model of `COST_MODELS`, and append the user's `cost_models`."""
        models = tuple(
            model(**{name: options[name] for name in model.__match_args__ if name in options})
            for model in COST_MODELS
        )
        return cls(models).with_models(options.get("cost_models") or ())

    def with_models(self, models: Iterable[CostModel]) -> Costs:
        result = list(self.models)
        for model in models:
            name = str(getattr(model, "name", type(model).__name__))
            if isinstance(model, type) or not hasattr(model, "compute_cost"):
                raise UserError("A cost model is an object with a method compute_cost(activity).")
            if name in (ContractCost.name, REOPENING, *(other.name for other in result)):
                raise UserError(f"Two cost models are named {name!r}. Give yours another `name`.")
            result.append(_ValidatedCost(name, model))
        return Costs(tuple(result))

    def compute_charges(self, activity: Activity) -> Iterator[tuple[str, np.ndarray | None]]:
        """Yield each model's name and cost; None if neither its options nor a table sets one."""
        for model in self.models + (ContractCost(),) * (ContractCost.name in activity.tables):
            is_charged = model or model.name in activity.tables
            yield model.name, model.compute_cost(activity) if is_charged else None

    def trading_rates(self, targets: Collection[str]) -> np.ndarray:
        """Return each target's proportional cost, as the mean over a purchase and a sale."""
        rates = TradingCost(self.cost_bps, self.sell_cost_bps).compute_rates(targets)
        return np.mean(rates, axis=0)

    def __getattr__(self, name: str) -> Any:
        if name not in COST_OPTIONS:
            raise AttributeError(name)
        return next(getattr(model, name) for model in self.models if hasattr(model, name))

    def __str__(self) -> str:
        return ", ".join(str(model) for model in self.models if model or model is self.models[0])


NO_COSTS = Costs.from_options({})


def compute_period_rate(annual_percent: Any, periods: Any) -> Any:
    """Convert an effective annual rate in percent to a return per period, elementwise."""
    return (1 + annual_percent / 100) ** (1 / periods) - 1


def compute_illiquidity(returns: pd.DataFrame, value_traded: pd.DataFrame) -> pd.DataFrame:
    """Return trailing volatility over the square root of the trailing daily value traded.

    A target's first two rows have no volatility yet, and take its first estimate. A target
    without volume takes the largest value of each date.
    """
    volatility = returns.rolling(VOLATILITY_WINDOW, min_periods=2).std()
    mean_value = value_traded.where(value_traded > 0).rolling(VOLUME_WINDOW, min_periods=1).mean()
    illiquidity = (volatility / mean_value**0.5).ffill().bfill(limit=2)
    return illiquidity.mask(illiquidity.isna(), illiquidity.max(axis=1), axis=0).bfill()


def _look_up_bps(bps: BasisPoints, targets: Collection[str], default: Any) -> np.ndarray:
    if not isinstance(bps, Mapping):
        return np.full(len(targets), float(bps))
    values = np.array([bps.get(target, np.nan) for target in targets], float)
    return np.where(np.isnan(values), bps.get("default", default), values)


def _format_bps(bps: BasisPoints, default: float | None) -> str:
    if not isinstance(bps, Mapping):
        return f"{bps:g} bp"
    values = [value for value in {"default": default, **bps}.values() if value is not None] or [0]
    return f"{min(values):g} to {max(values):g} bp by ticker"
