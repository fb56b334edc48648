"""A ledger's positions, each from its entry to its exit."""

import numpy as np
import pandas as pd

from gfbacktest.portfolio.costs import BorrowFee, FinancingSpread
from gfbacktest.portfolio.execution import Execution
from gfbacktest.portfolio.ledger import Ledger

MIN_WEIGHT = 1e-12  # a smaller weight is rounding error


def compute_trades(ledger: Ledger, execution: Execution, capital: float = 1e6) -> pd.DataFrame:
    """Return a row for each position: the periods in which a ticker's weight has one sign.

    `entry_price` and `exit_price` are averages by size over the fills that increase and that reduce
    it; an open position is valued at the last close. `profit` is net of all costs and of interest
    at the risk-free rate, and `return` is that over the value of the entries. Prices are adjusted,
    and in the base currency; a future's is the value of one contract.
    """
    arrays, fills, targets = ledger.arrays, ledger.fills, ledger.targets
    assert fills is not None
    row_count, first_row = len(ledger.dates), execution.close.index.searchsorted(execution.start)
    close = execution.close[targets].ffill().to_numpy()[first_row:]
    price = close[:-1]
    if execution.open is not None:
        opens = execution.open[targets].where(execution.close[targets].notna()).to_numpy()
        price = np.where(np.isnan(opens[first_row + 1 :]), close[1:], opens[first_row + 1 :])
    equity = capital * np.cumprod(np.r_[1, 1 + arrays.net_return[:-1]])[:, None]

    sides = np.sign(arrays.held) * (np.abs(arrays.held) > MIN_WEIGHT)
    stopped = fills.stopped if len(fills.stopped) else np.zeros(sides.shape)
    closing_sides = np.where(stopped > 0, 0, sides)
    previous_sides = np.vstack([np.zeros(len(targets)), closing_sides[:-1]])
    is_entry = (sides != 0) & (sides != previous_sides)
    is_exit = (previous_sides != 0) & (sides != previous_sides)
    count = int(is_entry.sum())
    # Each cell belongs to its column's latest position; `count` collects those before the first.
    ids = np.cumsum(is_entry.T).reshape(is_entry.T.shape).T - 1
    ids = np.where(np.maximum.accumulate(is_entry), ids, count)

    # Split each fill into the part that closes the previous position, and the rest.
    trades = arrays.traded + stopped - 2 * fills.sold
    old_values = arrays.held * fills.fill_equity[:, None] - trades
    closed = np.where(is_exit, np.abs(old_values), 0)
    changes = sides * np.where(is_exit, trades + old_values, trades)
    bought, reduced = changes.clip(min=0), (-changes).clip(min=0)
    fee_rates = _compute_fee_rates(ledger)
    overnight_profit = np.where(is_exit, old_values * (1 - close[:-1] / price), 0)
    closing_profit = overnight_profit - closed * fee_rates
    if execution.notional is not None:  # a future is priced at the value of one contract
        notional = execution.notional[targets].ffill().to_numpy()[first_row:]
        at_fill = notional[execution.label_delay :][:row_count]
        price = np.where(np.isnan(at_fill), price, at_fill)
        close = np.where(np.isnan(notional), close, notional)
    profit = arrays.net - (arrays.rate * fills.fill_equity)[:, None] / len(targets) - closing_profit
    profit[ledger.solvent_period_count :] = 0

    closed_ids = (ids - is_entry)[is_exit]

    def sum_by_position(values: np.ndarray, closing: np.ndarray | None = None) -> np.ndarray:
        totals = np.bincount(ids.ravel(), np.nan_to_num(values * equity).ravel(), count + 1)
        if closing is not None:
            totals += np.bincount(closed_ids, np.nan_to_num((closing * equity)[is_exit]), count + 1)
        return totals[:count]

    columns, entry_rows = np.nonzero(is_entry.T)
    periods = np.bincount(ids.ravel(), (sides != 0).ravel(), count + 1)[:count].astype(int)
    last_rows, delay = entry_rows + periods - 1, execution.label_delay
    is_stopped = stopped[last_rows, columns] > 0
    is_open = (last_rows == row_count - 1) & ~is_stopped
    stop_price = price * stopped / np.maximum(np.abs(old_values + trades), MIN_WEIGHT)
    marked, marked_size = np.zeros((2, *sides.shape))
    marked_size[-1] = np.abs(old_values + trades)[-1] / price[-1] * (closing_sides[-1] != 0)
    marked[-1] = marked_size[-1] * close[-1]
    with np.errstate(invalid="ignore", divide="ignore"):
        size, entry_value = sum_by_position(bought / price), sum_by_position(bought)
        exit_size = np.nan_to_num(reduced / price) + np.nan_to_num(stopped / stop_price)
        exit_price = sum_by_position(reduced + stopped + marked, closed)
        exit_price /= sum_by_position(exit_size + marked_size, closed / price)
        total_profit = sum_by_position(profit, closing_profit)
    dates = execution.close.index[first_row:]
    exit_rows = np.minimum(last_rows + 1 + delay * ~is_stopped, row_count)
    table = {
        "ticker": targets[columns],
        "side": np.where(sides[entry_rows, columns] > 0, "long", "short"),
        "entry_date": dates[entry_rows + delay],
        "exit_date": dates[exit_rows],
        "periods": periods,
        "size": size,
        "entry_price": entry_value / size,
        "exit_price": exit_price,
        "entry_fees": sum_by_position(bought * fee_rates),
        "exit_fees": sum_by_position((reduced + stopped) * fee_rates, closed * fee_rates),
        "profit": total_profit,
        "return": total_profit / entry_value,
        "is_open": is_open,
        "is_stopped": is_stopped,
    }
    return pd.DataFrame(table).sort_values("entry_date", kind="stable", ignore_index=True)


def _compute_fee_rates(ledger: Ledger) -> np.ndarray:
    """Return the cost per unit traded. Costs of holding reduce the profit, but are not fees."""
    assert ledger.activity is not None
    assert ledger.cost_models is not None
    fees, traded = ledger.arrays.gross - ledger.arrays.net, ledger.arrays.traded
    for model in ledger.cost_models.models:
        if isinstance(model, BorrowFee | FinancingSpread):
            fees -= model.compute_cost(ledger.activity)
    return np.divide(fees, traded, out=np.zeros(fees.shape), where=traded > 0)
