"""A strategy's fills, as a table and as a vectorbt Portfolio."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.errors import UserError
from gfbacktest.portfolio.ledger import Ledger
from gfbacktest.portfolio.trades import MIN_WEIGHT
from gfbacktest.results.run import Rule, Run

CASH_COLUMN, ACCRUED_COLUMN = "(cash)", "(accrued)"
HOLDING_COST_KINDS = ["borrow", "financing", "reopening"]  # any other is a fee on trades
MISSING_VECTORBT = (
    "vectorbt is not installed: vectorbt 1.2 requires a Python below 3.15. Use `get_trades`, or "
    "save the run and open it with gfbacktest installed on Python 3.14, which includes vectorbt."
)


def tabulate_fills(run: Run, strategy: str, capital: float = 1e6) -> pd.DataFrame:
    """Return a row for each fill: date, ticker, side, size, price and fees."""
    ledger = run.compute_ledger(strategy)
    assert ledger.fills is not None
    close, price = _compute_prices(run, ledger)
    stopped, stop_price = _compute_stops(run, strategy, ledger, close)
    equity = capital * np.cumprod(np.r_[1, 1 + ledger.net_return[:-1]])[:, None]
    fee_rates = _compute_fee_rates(run, ledger)
    delay, tables = run.execution.label_delay, []
    for trades, prices, offset in (
        (ledger.arrays.traded + stopped - 2 * ledger.fills.sold, price.to_numpy()[delay:], delay),
        (-stopped, stop_price, 1),
    ):
        rows, columns = cells = np.nonzero(np.abs(trades) > MIN_WEIGHT)
        value = np.abs(trades * equity)[cells]
        fills = {
            "date": close.index[rows + offset],
            "ticker": close.columns[columns],
            "side": np.where(trades[cells] > 0, "buy", "sell"),
            "size": value / prices[cells],
            "price": prices[cells],
            "fees": value * fee_rates[cells],
        }
        tables.append(pd.DataFrame(fills, rows))
    return pd.concat(tables).sort_index(kind="stable", ignore_index=True)


def to_vectorbt(run: Run, strategy: str, rule: Rule = "position", capital: float = 1e6) -> Any:
    """Convert the ledger to orders in shares at the fill prices, with its costs as fees.

    vectorbt has no borrowing or interest, and silently clips weights above 1. The cash balance is
    therefore a position in `CASH_COLUMN`, which grows at the risk-free rate. Holding costs accrue
    in `ACCRUED_COLUMN`: one share sold short, whose price is their cumulative sum.
    """
    if not find_spec("vectorbt"):
        raise UserError(MISSING_VECTORBT)
    import vectorbt

    ledger = run.compute_ledger(strategy, rule)
    stopped, stop_price = _compute_stops(run, strategy, ledger, _compute_prices(run, ledger)[0])
    ledger = ledger.select_dates(ledger.dates[: (count := ledger.solvent_period_count)])
    stopped, stop_price = stopped[:count], stop_price[:count]
    close, price = _compute_prices(run, ledger)
    at_open = run.execution.label_delay  # 1: an order fills on its period's last row
    filled = slice(at_open, count + at_open)
    fill, rate = price.to_numpy(copy=True)[filled], ledger.rate.to_numpy()
    equity = capital * np.cumprod(np.r_[1, 1 + ledger.net_return])
    shares = _compute_shares(ledger, equity, fill, fill - close.to_numpy()[:-1], stopped > 0)

    # A row takes one order for each column, so a stop's sale is the next row's order.
    fee_rates = _compute_fee_rates(run, ledger) * equity[:-1, None]
    fee_amounts = (ledger.arrays.traded - stopped) * fee_rates
    fee_amounts[1:] += (stopped * fee_rates)[:-1]
    fill[1:] = np.where((stopped[:-1] > 0) & (shares[1:] == 0), stop_price[:-1], fill[1:])
    price.iloc[filled], total_fees = fill, fee_amounts.sum(axis=1)
    size, fees = (
        pd.DataFrame(x, close.index[filled], close.columns) for x in (shares, fee_amounts)
    )

    growth = np.cumprod(np.r_[1, 1 + rate])
    spent = (np.diff(shares, axis=0, prepend=0) * fill).sum(axis=1) + total_fees
    balance = capital - np.cumsum(spent / growth[:-1])
    if rate.any() or (balance < 0).any():
        close[CASH_COLUMN], price[CASH_COLUMN] = growth, np.roll(growth, at_open)
        size[CASH_COLUMN] = balance
    end_prices = close.to_numpy(copy=True)[1:, : shares.shape[1]]
    if not at_open:
        end_prices[:-1] = fill[1:]  # differs from the close where a stop sells
    accrued = (shares * end_prices).sum(axis=1) + balance * growth[1:] - equity[1:]
    if (np.abs(accrued) > 1e-10 * equity[1:]).any():
        price[ACCRUED_COLUMN], size[ACCRUED_COLUMN] = 1e-11 * capital - min(accrued.min(), 0), -1
        close[ACCRUED_COLUMN] = price[ACCRUED_COLUMN] + np.r_[0, accrued]

    size = size.reindex_like(close)
    traded_value = (size - size.ffill().fillna(0).shift(fill_value=0)).abs() * price
    return vectorbt.Portfolio.from_orders(
        close,
        size=size.where(traded_value.gt(1e-12 * equity, axis=0), np.nan),  # skip rounding noise
        size_type="targetamount",
        price=price,
        fixed_fees=fees.reindex_like(close).fillna(0),
        init_cash=capital,
        cash_sharing=True,
        group_by=True,
        call_seq="auto",
        freq=pd.Timedelta(days=365 / run.periods_per_year),  # its year has 365 days
    )


def _compute_prices(run: Run, ledger: Ledger) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the closes and fill prices for the ledger's dates and the following one."""
    quoted = run.close[ledger.held.columns].rename_axis(columns=None)
    close = (
        quoted.ffill().bfill().fillna(1).loc[ledger.held.index[0] :].iloc[: len(ledger.held) + 1]
    )
    if run.execution.open is None:
        return close, close.copy()
    return close, run.execution.open.where(quoted.notna()).reindex_like(close).fillna(close)


def _compute_stops(
    run: Run, strategy: str, ledger: Ledger, close: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Return the value that stops sold, in fractions of equity, and its price: period x target."""
    if ledger.fills is None or not len(ledger.fills.stopped):
        return np.zeros(ledger.held.shape), np.ones(ledger.held.shape)
    prices = close * run.extras[strategy, "stop_fills"].reindex_like(close)
    return ledger.fills.stopped, prices.to_numpy()[1:]


def _compute_fee_rates(run: Run, ledger: Ledger) -> np.ndarray:
    """Return period x target fees per unit traded: each period's, split by proportional cost."""
    fees = ledger.costs.drop(columns=HOLDING_COST_KINDS, errors="ignore").sum(axis=1).to_numpy()
    fees = fees * (ledger.arrays.traded.sum(axis=1) > 1e-9) / (1 + ledger.arrays.rate)
    rates = run.costs.trading_rates(ledger.targets) + 1e-12
    return np.outer(fees / np.maximum(ledger.arrays.traded @ rates, 1e-100), rates)


def _compute_shares(
    ledger: Ledger,
    equity: np.ndarray,
    fill: np.ndarray,
    overnight: np.ndarray,
    is_stopped: np.ndarray,
) -> np.ndarray:
    """Weights are fractions of the equity at the fill, which includes the overnight profit."""
    retained = ((1 + ledger.net_return) / (1 + ledger.gross_return)).to_numpy()
    shares, previous = np.zeros(fill.shape), np.zeros(fill.shape[1])
    for row, weights in enumerate(ledger.held.to_numpy()):
        shares[row] = weights * (equity[row] + previous @ overnight[row]) / fill[row]
        previous = shares[row] * retained[row] * ~is_stopped[row]  # costs reduce holdings pro rata
    return shares
