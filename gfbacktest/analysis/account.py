"""A ledger reduced to series by date and by target.

A ledger has five date x target arrays. Keeping only these sums bounds the memory of a report.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gfbacktest.portfolio.ledger import Ledger
from gfbacktest.results import Run

MIN_POSITION_WEIGHT = 1e-9


@dataclass(frozen=True, eq=False)
class AccountSummary:
    """Amounts are fractions of equity.

    Attributes:
        daily: By decision date, including those after ruin: `gross_return`, `net_return`, `rate`,
            value `traded`, the `gross` and `net` exposures, the `funded` part of `net` (not futures
            or excess returns), the `positions` count, the `short_return`, and where they apply the
            `margin` in use and the return due to `currency`.
        costs: Date x cost kind.
        targets: By target, up to any ruin: the `latest` and `mean` weight, mean `gross` weight,
            share of dates `held`, and the mean `net` excess return per period.
        ruin_date: The decision date of the period in which equity reached zero.
    """

    daily: pd.DataFrame
    costs: pd.DataFrame
    targets: pd.DataFrame
    ruin_date: pd.Timestamp | None

    @classmethod
    def from_ledger(cls, ledger: Ledger, run: Run) -> Self:
        arrays, target_count = ledger.arrays, len(ledger.targets)
        is_short = arrays.held < 0
        interest = arrays.rate / target_count  # each target's share, which `arrays.gross` includes
        is_excess = run.instruments.reindex(index=ledger.targets, columns=["excess"]).eq(True)
        daily = {
            "gross_return": arrays.gross_return,
            "net_return": arrays.net_return,
            "rate": arrays.rate,
            "traded": arrays.traded.sum(axis=1),
            "gross": np.abs(arrays.held).sum(axis=1),
            "net": arrays.held.sum(axis=1),
            "funded": arrays.held @ np.where(is_excess["excess"], 0.0, 1.0),
            "positions": np.count_nonzero(arrays.held, axis=1),
            "short_return": arrays.gross.sum(axis=1, where=is_short)
            - interest * is_short.sum(axis=1),
        }
        if (margin := run.execution.compute_margin(ledger)) is not None:
            daily["margin"] = margin.to_numpy()
        if (currency := run.execution.compute_currency_returns(ledger)) is not None:
            daily["currency"] = currency.sum(axis=1).to_numpy()
        held = ledger.held.loc[: ledger.ruin_date]
        targets = {
            "latest": held.tail(1).sum(),
            "mean": held.mean(),
            "gross": held.abs().mean(),
            "held": held.ne(0).mean(),
            "net": ledger.net.iloc[: len(held)].mean() - pd.Series(interest[: len(held)]).mean(),
        }
        frames = pd.DataFrame(daily, ledger.dates), ledger.costs, pd.DataFrame(targets)
        return cls(*frames, ledger.ruin_date)
