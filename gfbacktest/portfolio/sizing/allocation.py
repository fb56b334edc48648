"""Weights from skfolio's optimisers, fitted on trailing returns."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.config import Schedule
from gfbacktest.data.market import Market
from gfbacktest.errors import UserError
from gfbacktest.portfolio.sizing.protocol import MIN_RETURN_COUNT, SizingStep, Terms, declare_step
from gfbacktest.portfolio.status import compute_trading_status, is_listed
from gfbacktest.portfolio.validation import validate_positive

DAILY_REFIT_INTERVAL = 21


@dataclass(frozen=True)
class Allocation:
    """A weights function that holds a skfolio optimiser's weights, refitted at each rebalance.

    Args:
        optimizer: An unfitted skfolio optimiser; by default, risk parity.
        window: The number of trailing returns that it is fitted on.
        every: Rows between fits under daily rebalancing. A change of targets also causes a fit.
        rebalance: The schedule of the fits; by default the strategy's.

    Example:
        >>> parity = gf.Strategy(gf.Weights(gf.Allocation(window=126)), rebalance="month-end")
        >>> gf.backtest(prices, {"parity": parity}).holdings("parity").iloc[0].sum().round(6).item()
        1.0
    """

    optimizer: Any = None
    window: int = 252
    every: int = DAILY_REFIT_INTERVAL
    rebalance: Schedule | None = None

    def __post_init__(self) -> None:
        validate_positive("Allocation", window=self.window, every=self.every)
        if self.optimizer is not None and not _is_optimizer(self.optimizer):
            raise UserError("Give an unfitted skfolio optimiser, as in HierarchicalRiskParity().")

    def bind_options(self, options: Any) -> Allocation:
        return replace(self, rebalance=self.rebalance or options.rebalance)

    def __call__(self, market: Market) -> pd.DataFrame:
        close = market.close[market.targets]
        is_eligible = is_listed(compute_trading_status(close, market.periods))
        is_eligible &= market.members[market.targets]
        return self.fit_weights(market, is_eligible.iloc[self.window :])

    def fit_weights(
        self, market: Market, is_eligible: pd.DataFrame, first_test: pd.Timestamp | None = None
    ) -> pd.DataFrame:
        """Return the latest fit's weights for each row of `is_eligible` (date x target)."""
        from skfolio.optimization import RiskBudgeting
        from sklearn.base import clone

        dates, returns = is_eligible.index, market.returns[is_eligible.columns]
        counts = returns.notna().rolling(self.window, min_periods=1).sum().loc[dates]
        is_eligible = is_eligible & (counts >= min(self.window, MIN_RETURN_COUNT))
        is_due = np.arange(len(dates)) % self.every == 0
        if self.rebalance not in (None, "daily", "on-change"):
            is_due = market.schedule(self.rebalance)[dates].to_numpy() | (dates == first_test)
        mask = is_eligible.to_numpy()
        has_changed = np.diff(mask, axis=0, prepend=~mask[:1]).any(axis=1)
        weights = is_eligible[is_due | has_changed].astype(float)
        model = RiskBudgeting() if self.optimizer is None else self.optimizer
        for date in weights.index[weights.sum(axis=1) > 1]:
            tickers = returns.columns[is_eligible.loc[date]]
            history = returns.loc[:date].tail(self.window)[tickers]
            # After a target's first return, a missing one is a day without a price change.
            history = history[history.notna().cummax().all(axis=1)].fillna(0)
            weights.loc[date, tickers] = clone(model).fit(history).weights_
        return weights.reindex(dates, method="ffill")


def _is_optimizer(value: Any) -> bool:
    """Whether it is an estimator that is fitted on returns alone."""
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return False
    label = inspect.signature(value.fit).parameters.get("y")
    return label is None or label.default is None


def allocate(
    optimizer: Any = None, days: int = 252, every: int = DAILY_REFIT_INTERVAL
) -> SizingStep[pd.DataFrame]:
    """Multiplies weights by a skfolio optimiser's allocation, and rescales them to a gross of 1.

    Args:
        optimizer: An unfitted skfolio optimiser; by default, risk parity.
        days: The trailing returns that it is fitted on.
        every: Rows between fits under daily rebalancing. On any other schedule it is fitted at each
            rebalance. A change of targets also causes a fit.

    Example:
        >>> sizing = (gf.long_only(), gf.allocate(days=126), gf.cap(1))
    """
    validate_positive("allocate", days=days, every=every)
    allocation = Allocation(optimizer, days, every)
    name = "risk parity" if optimizer is None else type(optimizer).__name__

    @declare_step(
        f"{name} on {days} periods", warm_up=min(days, MIN_RETURN_COUNT), takes_terms=True
    )
    def allocate_weights(
        weights: pd.DataFrame, market: Market, terms: Terms | None = None
    ) -> pd.DataFrame:
        bound = allocation.bind_options(terms) if terms else allocation
        first_test = terms.first_test if terms else None
        weights = weights * bound.fit_weights(market, weights.notna(), first_test)
        gross = weights.abs().sum(axis=1)
        return weights.div(gross.where(gross > 0, 1), axis=0)

    return allocate_weights
