"""Mean-variance sizing with a factor risk model and the run's own costs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.errors import UserError
from gfbacktest.portfolio.sizing.protocol import MIN_RETURN_COUNT, SizingResult, StepTraits, Terms
from gfbacktest.portfolio.validation import validate_positive

if TYPE_CHECKING:
    from gfbacktest.config import Settings

DEFAULT_VOLATILITY, DEFAULT_TRACKING_ERROR = 0.2, 0.05
MAX_VOLATILITY = 2.5


@dataclass(frozen=True)
class Optimizer:
    """Sizing that maximises expected return less risk less cost, within the strategy's constraints.

    It takes forecasts in any unit, and converts them to returns by their out-of-sample record. The
    portfolio is market-neutral, or long only and fully invested against a benchmark.

    Args:
        volatility: The annual volatility, or tracking error if long only, of the optimum without
            costs and limits; less where `cap` is far too low for it. By default the run's
            `vol_target`, or 0.05 if long only.
        long_only: By default, true if `benchmark` or the run's `long_only` is given.
        benchmark: Weights by ticker, or the name of a field such as market value; either is
            rescaled to a sum of 1 on each date. By default, equal weights.
        cap: The maximum sum of absolute weights; by default the run's.
        factors: The number of statistical factors in the risk model.

    Example:
        >>> def momentum(market):
        ...     return market.close.pct_change(60)
        >>> strategy = gf.Strategy(momentum, ["A", "B", "C"], sizing=gf.Optimizer(volatility=0.1))
        >>> holdings = gf.backtest(prices, {"optimal": strategy}).holdings("optimal")
        >>> bool(holdings.sum(axis=1).abs().max() < 1e-6)
        True
    """

    volatility: float | None = None
    long_only: bool | None = None
    benchmark: Mapping[str, float] | str | None = None
    cap: float | None = None
    factors: int = 15

    def __post_init__(self) -> None:
        if isinstance(self.benchmark, pd.Series):
            object.__setattr__(self, "benchmark", self.benchmark.to_dict())
        validate_positive("Optimizer", MAX_VOLATILITY, volatility=self.volatility)
        validate_positive("Optimizer", cap=self.cap, factors=self.factors)
        weights = self.benchmark.values() if isinstance(self.benchmark, Mapping) else [None]
        if not isinstance(self.benchmark, str | None) and not all(
            isinstance(weight, Real) and 0 <= weight < math.inf for weight in weights
        ):
            raise UserError("Optimizer's benchmark is a field's name, or weights >= 0 by ticker.")
        if self.benchmark is not None and self.long_only is False:
            raise UserError("Optimizer's benchmark needs long_only=True. Omit one of the two.")

    @property
    def traits(self) -> StepTraits:
        risk = "tracking error" if self.long_only else "volatility"
        labels = ["optimised", "long only" if self.long_only else "market-neutral"]
        labels += [f"{100 * self.volatility:g}% {risk}"] if self.volatility else []
        labels += [f"gross leverage limit {self.cap:g}x"] if self.cap else []
        return StepTraits(
            ", ".join(labels),
            MIN_RETURN_COUNT,
            takes_forecasts=True,
            takes_terms=True,
            gross_limit=self.cap or 0,
            is_market_neutral=not self.long_only,
            is_long_only=bool(self.long_only),
            uses_holdings=True,
        )

    def bind_options(self, options: Settings | Any) -> Optimizer:
        long_only = self.long_only
        if long_only is None:
            long_only = options.long_only or self.benchmark is not None
        volatility = options.vol_target or DEFAULT_VOLATILITY
        if long_only and "vol_target" not in getattr(options, "explicit", ()):
            volatility = DEFAULT_TRACKING_ERROR
        cap = self.cap or options.cap
        return replace(self, volatility=self.volatility or volatility, long_only=long_only, cap=cap)

    def __call__(self, forecasts: pd.DataFrame, market: Market, terms: Terms) -> SizingResult:
        from gfbacktest.portfolio.mean_variance import MeanVariance  # numba is slow to import

        if forecasts.shape[1] < 2:
            raise UserError("Optimizer needs several targets; for one, use gf.calibrated().")
        model = MeanVariance(self.bind_options(terms), forecasts, market, terms)
        return SizingResult(model.frictionless_weights, None, model.make_policy)
