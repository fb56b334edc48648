"""What a portfolio held, traded, paid and earned."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.portfolio.costs import REOPENING, Activity, Costs


class LedgerArrays(NamedTuple):
    """A ledger's values without labels. Sweeps read these, to avoid constructing frames."""

    held: np.ndarray
    traded: np.ndarray
    gross: np.ndarray
    net: np.ndarray
    costs: np.ndarray
    gross_return: np.ndarray
    net_return: np.ndarray
    rate: np.ndarray


class Fills(NamedTuple):
    """The kernel's other results, period x target, in fractions of equity at the period's start.

    `stopped` has no rows in a run without stops, nor `reopening_loss` without a write-off.
    """

    sold: np.ndarray
    stopped: np.ndarray  # the value sold by stops, which `sold` includes
    reopening_loss: np.ndarray
    fill_equity: np.ndarray  # by period: equity at the time of the fills


@dataclass(frozen=True, eq=False)
class Ledger:
    """Row t is the period from close t to the next, in fractions of the equity at close t."""

    arrays: LedgerArrays
    dates: pd.DatetimeIndex
    targets: pd.Index
    cost_names: list[str]
    ruin_date: pd.Timestamp | None  # equity reached zero in this period; later rows are zero
    activity: Activity | None = None  # these three are None after `select_dates`
    fills: Fills | None = None
    cost_models: Costs | None = None

    @classmethod
    def from_activity(
        cls, activity: Activity, gross: np.ndarray, fills: Fills, costs: Costs
    ) -> Ledger:
        """Charge each cost model on `activity`, and end the account if equity reaches zero."""
        charges = dict(costs.compute_charges(activity))
        if fills.reopening_loss.size and fills.reopening_loss.any():
            charges[REOPENING] = fills.reopening_loss
        net, cost_totals = gross.copy(), np.zeros((len(gross), len(charges)), order="F")
        for column, charge in enumerate(charges.values()):
            if charge is not None:
                net -= charge
                cost_totals[:, column] = _sum_rows(charge)
        tables, ruin_date = (activity.held, activity.traded, gross, net, cost_totals), None
        net_return = _sum_rows(net)
        if (ruin_rows := (net_return <= -1).nonzero()[0]).size:
            row = ruin_rows[0]
            net[row] /= -net[row].sum()
            for table in (*tables, fills.sold, fills.stopped):
                table[row + 1 :] = 0
            net_return, ruin_date = np.maximum(_sum_rows(net), -1), activity.dates[row]
        arrays = LedgerArrays(*tables, _sum_rows(gross), net_return, activity.rate[:, 0])
        labels = activity.dates, activity.targets, list(charges)
        return cls(arrays, *labels, ruin_date, activity, fills, costs)

    @cached_property
    def held(self) -> pd.DataFrame:
        """The weights after each period's trades."""
        return self._to_frame(self.arrays.held)

    @cached_property
    def traded(self) -> pd.DataFrame:
        return self._to_frame(self.arrays.traded)

    @cached_property
    def gross(self) -> pd.DataFrame:
        """Each target's contribution, with an equal share of the interest on equity."""
        return self._to_frame(self.arrays.gross)

    @cached_property
    def net(self) -> pd.DataFrame:
        """Each target's contribution after costs."""
        return self._to_frame(self.arrays.net)

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Date x cost model."""
        return pd.DataFrame(self.arrays.costs, self.dates, self.cost_names, copy=False)

    @cached_property
    def gross_return(self) -> pd.Series:
        return pd.Series(self.arrays.gross_return, self.dates)

    @cached_property
    def net_return(self) -> pd.Series:
        return pd.Series(self.arrays.net_return, self.dates)

    @cached_property
    def rate(self) -> pd.Series:
        return pd.Series(self.arrays.rate, self.dates)

    @property
    def solvent_period_count(self) -> int:
        """The number of periods up to and including `ruin_date`; all of them without one."""
        if self.ruin_date is None:
            return len(self.dates)
        return int(self.dates.searchsorted(self.ruin_date, "right"))

    def select_dates(self, dates: pd.DatetimeIndex) -> Ledger:
        if dates.equals(self.dates):
            return self
        rows = pd.Series(range(len(self.dates)), self.dates).loc[dates].to_numpy()
        arrays = LedgerArrays(*(values[rows] for values in self.arrays))
        ruin_date = self.ruin_date if self.ruin_date and self.ruin_date <= dates[-1] else None
        return Ledger(arrays, self.dates[rows], self.targets, self.cost_names, ruin_date)

    def _to_frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self.dates, self.targets, copy=False)


def _sum_rows(values: np.ndarray) -> np.ndarray:
    """NumPy's reduction is slow on rows of length one."""
    return values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)
