"""From daily target weights to the orders of a rebalancing schedule."""

import numpy as np
import pandas as pd


def schedule_orders(
    weights: pd.DataFrame, is_due: np.ndarray, rebalance_on_eligibility: bool = False
) -> pd.DataFrame:
    """Return `weights` on the rows where `is_due`, and NaN (no order) on the others.

    A NaN weight marks an ineligible target. One that becomes ineligible is sold that day, and one
    that becomes eligible waits for the schedule. With `rebalance_on_eligibility`, either change
    rebalances the whole portfolio.
    """
    orders = weights.to_numpy()
    is_ineligible = np.isnan(orders)
    if is_ineligible.any():
        orders = np.where(is_ineligible, 0, orders)
    if not is_due.all():
        has_changed = np.diff(is_ineligible, axis=0, prepend=True)
        if rebalance_on_eligibility:
            is_due = is_due | has_changed.any(axis=1)
        orders = np.where(is_due[:, None] | (has_changed & is_ineligible), orders, np.nan)
    return pd.DataFrame(orders, weights.index, weights.columns, copy=False)


def find_changed_rows(weights: pd.DataFrame) -> np.ndarray:
    """Return, for each row, whether any weight differs from the previous row's. NaN counts as 0."""
    changes = np.diff(np.nan_to_num(weights.to_numpy()), axis=0, prepend=np.inf)
    return (np.abs(changes) > 1e-12).any(axis=1)
