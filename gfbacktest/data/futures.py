"""Builds a future's return index from its back-adjusted and contract prices."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gfbacktest.data.instrument import Instrument
from gfbacktest.data.store.history import History
from gfbacktest.data.store.manifest import Origin
from gfbacktest.errors import UserError


def build_futures_history(
    ticker: str, back_adjusted: pd.Series, price: pd.Series, origin: Origin, instrument: Instrument
) -> History:
    """Return a history whose closes compound each change in `back_adjusted` over the last `price`.

    Both series are sorted by date. A date that either lacks is dropped. `back_adjusted` may be
    negative; the index is always positive, and starts at the first `price`.
    """
    table = pd.DataFrame({"back_adjusted": back_adjusted, "price": price}, dtype=float).dropna()
    if table.empty:
        raise UserError(f"{ticker} has no date with both a back_adjusted value and a price.")
    levels, prices = table.to_numpy().T
    with np.errstate(divide="ignore", invalid="ignore"):
        growth = np.append(prices[0], 1 + np.diff(levels) / prices[:-1])
    if not (is_valid := (prices > 0) & (growth > 0) & np.isfinite(growth * prices)).all():
        row = int(is_valid.argmin())
        raise UserError(
            f"{ticker} on {table.index[row]:%Y-%m-%d} has price {prices[row]:g} and back_adjusted "
            f"{levels[row]:g}. The contract price must be above zero, and back_adjusted must fall "
            "by less than the previous price. Check the two columns, or leave that row out."
        )
    return History(
        ticker,
        pd.Series(growth.cumprod(), table.index),
        replace(origin, kind="prices", scale=None),
        replace(instrument, future=True, excess=True, adjusted=True, quote=float(prices[-1])),
        {"price": prices, "back_adjusted": levels},
    )
