"""Entry and exit signals, with stop orders that fill within a bar."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.portfolio.execution import Execution


class Stops(NamedTuple):
    """Distances as fractions: of the entry price, or for `trailing_stop` of the high since."""

    stop_loss: float | None = None
    trailing_stop: float | None = None
    take_profit: float | None = None


def trade_signals(
    entries: pd.DataFrame,
    exits: pd.DataFrame,
    weight: float,
    stops: Stops,
    market: Market,
    execution: Execution,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the orders and the stop fills, for `Execution.simulate`.

    `entries` and `exits` are boolean, date x target, on the last rows of `execution`. Positions
    start flat. A row with both signals has neither, and so has the bar of a stop.
    """
    from gfbacktest.portfolio.kernel import simulate_stops  # numba is slow to import

    dates, targets = entries.index, entries.columns
    close = market.close[targets].to_numpy()[-len(dates) :]
    opens, highs, lows = (
        market.fields[name].reindex(dates, columns=targets).to_numpy()
        if name in market.fields
        else np.full(close.shape, np.nan)
        for name in ("open", "high", "low")
    )
    opens = np.where(np.isnan(opens), np.where(np.isnan(highs + lows), close, np.nan), opens)
    bars = np.stack(
        [opens, np.fmax(highs, np.fmax(opens, close)), np.fmin(lows, np.fmin(opens, close)), close]
    )
    orders, fills = simulate_stops(
        np.ascontiguousarray(entries.to_numpy(np.int8) - exits.to_numpy(np.int8)),
        bars,
        np.ascontiguousarray(execution.status[targets].to_numpy(np.int8)[-len(dates) :]),
        np.array(stops, float),  # None becomes NaN
        max(int(dates.searchsorted(execution.start)) - execution.lag, 0),
        execution.lag,
        execution.open is not None,
    )
    return pd.DataFrame(orders * weight, dates, targets), pd.DataFrame(fills, dates, targets)
