"""Whether a target can be traded on a date, from that date and earlier ones only."""

from collections.abc import Collection

import numpy as np
import pandas as pd

LIMIT_DOWN = -2  # at its lower price limit: it can be bought, but not sold
LIMIT_UP = -1  # at its upper price limit: it can be sold, but not bought
TRADING = 0
HALTED = 1  # no close: not listed yet, a holiday or a halt; holdings are frozen
DELISTED = 2  # known to have ended, so it can be sold at its last close
WRITTEN_OFF = 3  # no close for a quarter: sold at its last close; a loss at reopening is charged


def compute_trading_status(
    close: pd.DataFrame,
    periods: int,
    members: pd.DataFrame | None = None,
    delisted: Collection[str] = (),
) -> pd.DataFrame:
    """Return date x target codes. A `delisted` ticker's last price includes its final return."""
    has_close = close.notna().to_numpy()
    rows = np.arange(len(close), dtype=np.int32)[:, None]
    last_close_row = np.maximum.accumulate(np.where(has_close, rows, -1))
    is_gap = ~has_close & (last_close_row >= 0)
    has_ended = close.columns.isin(delisted) & (rows > last_close_row[-1])
    if members is not None:
        is_member = members[close.columns].to_numpy(bool)
        has_ended |= np.maximum.accumulate(is_member) & ~is_member
    status = np.where(has_close, np.int8(TRADING), np.int8(HALTED))
    status[is_gap & (rows - last_close_row > max(periods // 4, 1))] = WRITTEN_OFF
    status[is_gap & has_ended] = DELISTED
    return pd.DataFrame(status, close.index, close.columns, copy=False)


def is_listed(status: pd.DataFrame) -> pd.DataFrame:
    """True from a target's first close until it is delisted or written off; halts included."""
    codes = status.to_numpy()
    values = np.maximum.accumulate(codes <= TRADING) & (codes <= HALTED)
    return pd.DataFrame(values, status.index, status.columns, copy=False)
