"""Sizing whose scale, trading speed and risk follow the forecast's out-of-sample record."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.errors import UserError
from gfbacktest.portfolio.sizing.protocol import MIN_RETURN_COUNT, SizingResult, StepTraits, Terms
from gfbacktest.portfolio.validation import validate_positive


@dataclass(frozen=True)
class CalibratedSizing:
    """The step of `calibrated`. Fields are named as in `Terms`, and None follows the run."""

    vol_target: float | None
    cap: float | None
    long_only: bool | None
    market_neutral: bool | None

    @property
    def traits(self) -> StepTraits:
        labels = (
            "calibrated to its record",
            self.long_only and "long only",
            self.market_neutral and "market-neutral",
            self.vol_target and f"{100 * self.vol_target:g}% volatility target",
            self.cap and f"gross leverage limit {self.cap:g}x",
        )
        return StepTraits(
            ", ".join(label for label in labels if isinstance(label, str)),
            MIN_RETURN_COUNT,
            takes_forecasts=True,
            takes_terms=True,
            gross_limit=self.cap or 0,
            is_market_neutral=bool(self.market_neutral),
            is_long_only=bool(self.long_only),
        )

    def bind_options(self, options: Any) -> CalibratedSizing:
        unset = [name for name, value in vars(self).items() if value is None]
        return replace(self, **{name: getattr(options, name) for name in unset})

    def __call__(self, forecasts: pd.DataFrame, market: Market, terms: Terms) -> SizingResult:
        from gfbacktest.portfolio.sizing.calibrated import blend  # numba is slow to import

        terms = replace(terms, **vars(self.bind_options(terms)))
        if terms.market_neutral and (terms.long_only or forecasts.shape[1] < 2):
            raise UserError("Market-neutral sizing needs several targets, and cannot be long only.")
        return blend.compute_weights(forecasts, market, terms)


def calibrated(
    volatility: float | None = None,
    cap: float | None = None,
    long_only: bool | None = None,
    market_neutral: bool | None = None,
) -> CalibratedSizing:
    """Holds the benchmark position, and tilts by the forecast in proportion to its net record.

    It takes forecasts in any unit, and does its own smoothing, volatility targeting and capping.
    An argument that is omitted follows the run's option.

    Args:
        volatility: The target annual standard deviation; 0.2 is 20%.
        cap: The maximum sum of absolute weights.
        long_only: Whether to replace every short position with cash.
        market_neutral: Whether to start from cash, with longs and shorts of equal value.

    Example:
        >>> def momentum(market):
        ...     return market.close.pct_change(126)
        >>> strategy = gf.Strategy(momentum, sizing=gf.calibrated(volatility=0.1))
    """
    validate_positive("calibrated", volatility=volatility, cap=cap)
    return CalibratedSizing(volatility, cap, long_only, market_neutral)
