"""The returns that candidate weights would have earned under the run's terms."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.portfolio.orders import schedule_orders
from gfbacktest.portfolio.sizing.protocol import Terms

PAPER_VOLATILITY = 0.1  # annual; it sets the trade sizes that market impact is charged on


class ExcessReturns(NamedTuple):
    """Returns over the risk-free rate, before and after costs. Row t ends at close t."""

    gross: np.ndarray
    net: np.ndarray


class PaperTrader:
    """Simulates weights with the run's execution, on the market that the sizing step may read."""

    def __init__(self, forecasts: pd.DataFrame, market: Market, terms: Terms) -> None:
        self.terms, self.periods = terms, market.periods
        self._dates, self._targets = forecasts.index, forecasts.columns
        self._scale = PAPER_VOLATILITY / np.sqrt(market.periods)
        schedule = market.schedule(terms.rebalance)[self._dates].to_numpy()
        self._is_due = schedule | (self._dates == terms.first_test)
        self._execution = terms.build_execution(market, list(self._targets), self._dates[0])
        # Earlier forecasts may have been fitted to the returns that follow them.
        self.is_out_of_sample = self.align_to_returns(self._dates >= terms.first_test) > 0

    def simulate(self, weights: np.ndarray) -> ExcessReturns:
        """`weights` have a variance of about 1 per row, and so do the returns."""
        scaled = pd.DataFrame(weights * self._scale, self._dates, self._targets, copy=False)
        ledger = self._execution.simulate(schedule_orders(scaled, self._is_due), self.terms.costs)
        gross = ledger.arrays.gross_return - ledger.arrays.rate
        net = gross - ledger.arrays.costs.sum(axis=1)
        return ExcessReturns(np.r_[0, gross] / self._scale, np.r_[0, net] / self._scale)

    def align_to_returns(self, values: np.ndarray) -> np.ndarray:
        """Return, in row t, `values` at the decision that earns the return ending at t; else 0."""
        frame = pd.DataFrame(values, dtype=float)
        frame[~self._is_due] = np.nan
        return frame.ffill().shift(self.terms.lag + 1).fillna(0).to_numpy().reshape(values.shape)
