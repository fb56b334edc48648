"""An execution's tables, as the arrays that the kernel and the cost models read."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.data.market import compute_returns
from gfbacktest.portfolio.costs import Activity
from gfbacktest.portfolio.market_tables import compute_interest
from gfbacktest.portfolio.status import HALTED, WRITTEN_OFF

if TYPE_CHECKING:
    from gfbacktest.portfolio.execution import Execution

COST_TABLE_NAMES = ("illiquidity", "commission", "borrow")


class PeriodArrays(NamedTuple):
    """An execution's tables as contiguous arrays, from its `start` on. Row t starts at close t.

    The arrays before the fill have no rows when orders fill at the close. A drift is the change in
    a position's notional value, which differs from its return only for a future.
    """

    pre_fill_returns: np.ndarray
    post_fill_returns: np.ndarray
    pre_fill_drift: np.ndarray
    post_fill_drift: np.ndarray
    status: np.ndarray  # at the fill
    rate: np.ndarray
    periods: np.ndarray
    is_future: np.ndarray
    has_write_offs: bool
    cost_tables: dict[str, np.ndarray]
    targets: pd.Index
    dates: pd.DatetimeIndex
    ended_dates: pd.DatetimeIndex  # all but the last

    def build_activity(self, targets: pd.Index, *amounts: np.ndarray) -> Activity:
        """`amounts` are `held`, `traded` and `sold`, on all periods or on all but the last."""
        held, traded, sold = amounts
        count = len(held)
        tables = {name: table[:count] for name, table in self.cost_tables.items()}
        dates = self.dates if count == len(self.dates) else self.ended_dates
        rate, periods = self.rate[:count, None], self.periods[:count, None]
        return Activity(dates, targets, held, traded, sold, rate, periods, self.is_future, tables)


def build_period_arrays(execution: Execution, targets: pd.Index) -> PeriodArrays:
    def to_array(frame: pd.DataFrame, dtype: type = float) -> np.ndarray:
        return np.ascontiguousarray(frame[targets].loc[execution.start :], dtype)

    def to_forward_array(returns: pd.DataFrame) -> np.ndarray:
        return to_array(returns[targets].shift(-1).fillna(0))

    close, status, returns = execution.close[targets], execution.status, execution.returns[targets]
    rate = execution.rate.loc[execution.start :]
    pre_fill, post_fill = np.empty((0, len(targets))), to_forward_array(returns)
    if execution.open is not None:
        price = execution.open[targets].fillna(close).where(close.notna())
        pre_fill = to_forward_array(price / close.ffill().shift() - 1)
        post_fill = to_forward_array(close / price - 1)
        status = status.shift(-1, fill_value=HALTED)
    pre_drift, post_drift, is_future = pre_fill, post_fill, np.zeros(len(targets), bool)
    if execution.notional is not None:
        # A future needs no cash. Its returns include each period's interest, which the kernel
        # deducts again, and its whole move counts as before a fill at the open.
        is_future = execution.notional[targets].notna().any().to_numpy()
        profits = to_forward_array(returns - compute_interest(close, execution.rate))
        changes = to_forward_array(compute_returns(execution.notional[targets]))
        interest, fills_at_close = rate.to_numpy()[:, None], execution.open is None
        pre_drift = np.where(is_future, changes[: len(pre_fill)], pre_fill)
        post_drift = np.where(is_future, changes * fills_at_close, post_fill)
        pre_fill = np.where(is_future, profits[: len(pre_fill)], pre_fill)
        post_fill = np.where(is_future, profits * fills_at_close + interest, post_fill)
    codes, dates = to_array(status, np.int8), pd.DatetimeIndex(rate.index)
    tables = execution.to_tables()
    return PeriodArrays(
        *(pre_fill, post_fill, pre_drift, post_drift, codes),
        rate=np.ascontiguousarray(rate, float),
        periods=pd.Series(execution.periods, dates).to_numpy(),
        is_future=is_future,
        has_write_offs=bool((codes == WRITTEN_OFF).any()),
        cost_tables={name: to_array(tables[name]) for name in COST_TABLE_NAMES if name in tables},
        targets=targets,
        dates=dates,
        ended_dates=dates[:-1],
    )
