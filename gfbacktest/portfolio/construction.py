"""From sized weights, through the policies that depend on holdings, to orders."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.portfolio.constraints import ConstrainedPolicy, Constraints, diagnose_relaxed_limits
from gfbacktest.portfolio.execution import Execution
from gfbacktest.portfolio.orders import schedule_orders
from gfbacktest.portfolio.policies import AccountState, PolicyFactory
from gfbacktest.portfolio.sizing.protocol import StepTraits, Terms


class PolicyInputs(NamedTuple):
    """What a policy is built from. `traits` are those of all the strategy's sizing steps."""

    market: Market
    terms: Terms
    execution: Execution
    traits: StepTraits
    constraints: Constraints | None


class Construction(NamedTuple):
    """The result of `construct_orders`.

    Attributes:
        orders: Date x target weights; NaN where a holding drifts.
        extras: Frames for the run directory, by kind.
        diagnostics: Their subject is empty.
        rebalance_holdings: Maps a real account's weights to its orders at the last close.
    """

    orders: pd.DataFrame
    extras: dict[str, pd.DataFrame]
    diagnostics: list[Diagnostic]
    rebalance_holdings: Callable[[np.ndarray], np.ndarray]


def construct_orders(
    weights: pd.DataFrame,
    is_due: np.ndarray,
    inputs: PolicyInputs,
    make_policy: PolicyFactory | None = None,
    band: float | None = None,
) -> Construction:
    """On each row that `is_due`, apply the sizing's own policy, the constraints, then `band`.

    `weights` is date x target, and NaN where a target is not eligible. Such a target is sold even
    between rebalances.
    """
    policy = make_policy(inputs, weights) if make_policy else None
    if isinstance(policy, ConstrainedPolicy):  # an optimiser, which meets the constraints itself
        policy, constrained = None, policy
    else:
        constrained = ConstrainedPolicy(inputs, weights) if inputs.constraints else None
    is_ineligible = weights.isna().to_numpy()

    def decide_orders(target_weights: np.ndarray, state: AccountState) -> np.ndarray:
        if not (is_due[state.row] or state.is_opening):
            return target_weights
        orders, holdings = target_weights, state.expected_holdings
        for stage in filter(None, (policy, constrained)):
            orders = stage(orders, state)
        is_partial = constrained and constrained.records[state.row].get("binds:max_turnover")
        is_exempt = state.is_opening or is_partial
        if band and not is_exempt and not (np.abs(orders - holdings) > band).any():
            orders = np.full(len(orders), np.nan)
        return np.where(is_ineligible[state.row] & (holdings != 0), 0, orders)

    scheduled, execution = schedule_orders(weights, is_due), inputs.execution
    limits = inputs.traits.gross_limit, (inputs.constraints or Constraints()).gross_limit
    orders = execution.apply_policy(decide_orders, scheduled, min(filter(None, limits), default=0))

    def rebalance_holdings(holdings: np.ndarray) -> np.ndarray:
        can_buy, can_sell = (mask[-1] for mask in execution.find_tradable(weights.columns))
        pending, row, is_new = np.full(len(holdings), np.nan), len(weights) - 1, not holdings.any()
        state = AccountState(row, holdings, pending, can_buy, can_sell, is_new)
        return decide_orders((weights.fillna(0) if is_new else scheduled).to_numpy()[-1], state)

    if not constrained or not constrained.records:
        return Construction(orders, {}, [], rebalance_holdings)
    records = constrained.tabulate_records()
    diagnostics = diagnose_relaxed_limits(records)
    return Construction(orders, {"constraints": records}, diagnostics, rebalance_holdings)
