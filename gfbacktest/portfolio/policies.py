"""Decisions that depend on what is held."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from gfbacktest.portfolio.construction import PolicyInputs

GROSS_TOLERANCE = 0.1  # the relative drift of a side's gross weight at which it is rescaled
MAX_PURCHASE_RATIO = 2  # purchases are at most this multiple of what sales have freed


class AccountState(NamedTuple):
    """What is known of the account at the close of a rebalance. The arrays are by target.

    Attributes:
        row: The index of that date among the rows of the orders.
        holdings: The drifted weights, after any fills of earlier orders at that close.
        pending_orders: The latest target weight that has not filled yet, or NaN for none.
        can_buy: False where the target has no close, or the order would meet a price limit.
        can_sell: The same for sales.
        is_opening: Whether this is the account's first rebalance.
    """

    row: int
    holdings: np.ndarray
    pending_orders: np.ndarray
    can_buy: np.ndarray
    can_sell: np.ndarray
    is_opening: bool

    @property
    def expected_holdings(self) -> np.ndarray:
        """The weights once pending orders have filled, except in frozen targets."""
        is_filling = ~np.isnan(self.pending_orders) & (self.can_buy | self.can_sell)
        return np.where(is_filling, self.pending_orders, self.holdings)


class Policy(Protocol):
    """Turns a strategy's target weights into orders. It keeps no state that affects a decision."""

    def __call__(self, target_weights: np.ndarray, state: AccountState, /) -> np.ndarray:
        """Return the weights to order. In both arrays NaN means no order: the holding drifts."""


# Called with the run's inputs and the weights that the last sizing step gave.
type PolicyFactory = Callable[[PolicyInputs, pd.DataFrame], Policy]


@dataclass(frozen=True)
class BufferedSelection:
    """Holds the highest and lowest `scores` (row x target), with a rank buffer and a swap limit.

    Kept holdings drift, and purchases share what sales have freed. Of the target weights, only
    each side's gross weight is used.
    """

    scores: np.ndarray
    long_count: int
    short_count: int
    buffer: int
    max_swaps: int | None
    gross_limit: float
    is_hedged: bool  # constraints add positions, so only the largest count as selected

    def __call__(self, target_weights: np.ndarray, state: AccountState) -> np.ndarray:
        holdings = state.expected_holdings
        weights, is_member = np.zeros(len(holdings)), np.zeros(len(holdings), bool)
        for sign, count in ((1, self.long_count), (-1, self.short_count)):
            if count:
                gross = np.maximum(sign * target_weights, 0).sum()
                side = self._select_side(sign, count, gross, state, is_member)
                weights += sign * side
                is_member |= side > 0
        limit = max(self.gross_limit, np.abs(target_weights).sum())
        if self.gross_limit and (gross := np.abs(weights).sum()) > limit * (1 + 1e-9):
            weights *= limit / gross
        return np.where(weights == holdings, np.nan, weights)

    def _select_side(
        self, sign: int, count: int, gross: float, state: AccountState, is_taken: np.ndarray
    ) -> np.ndarray:
        """Return the absolute weights of the long side (`sign` 1) or of the short side (-1)."""
        scores = np.where(is_taken, np.nan, sign * self.scores[state.row])
        can_enter, can_exit = (state.can_buy, state.can_sell)[::sign]
        sizes = np.maximum(sign * state.expected_holdings, 0)
        intended = np.where(np.isnan(state.pending_orders), sizes, sign * state.pending_orders)
        is_held = intended > 0
        if self.is_hedged:
            is_held[np.argsort(-intended, kind="stable")[count:]] = False

        ranking = np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
        is_kept = is_held & ~np.isnan(scores)
        demoted = ranking[count + self.buffer :][::-1]
        demoted = demoted[(is_held & can_exit)[demoted]]
        if self.max_swaps is not None:
            demoted = demoted[: max(self.max_swaps - int(is_held.sum() - is_kept.sum()), 0)]
        is_kept[demoted] = False
        entries = ranking[(~is_held & can_enter)[ranking]][: max(count - is_kept.sum(), 0)]

        weights = np.where(is_kept, intended, 0.0)
        if len(entries):
            expected = max(sizes[is_held & ~is_kept].sum(), gross * len(entries) / count)
            expected = expected if is_kept.any() else gross  # the total of the purchases
            bounds = expected / MAX_PURCHASE_RATIO**2, expected * MAX_PURCHASE_RATIO
            weights[entries] = np.clip(gross - weights.sum(), *bounds) / len(entries)
        if abs(weights.sum() - gross) > GROSS_TOLERANCE * gross and weights.any():
            weights *= gross / weights.sum()
        return weights
