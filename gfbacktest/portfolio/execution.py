"""When and at what price orders fill, and so which return a forecast predicts."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gfbacktest.config import Fill
from gfbacktest.data.market import Market, compute_returns
from gfbacktest.errors import UserError, format_option
from gfbacktest.portfolio.costs import NO_COSTS, Costs, compute_period_rate
from gfbacktest.portfolio.ledger import Fills, Ledger
from gfbacktest.portfolio.market_tables import (
    build_tables,
    compute_interest,
    count_periods_by_year,
    get_field,
)
from gfbacktest.portfolio.period_arrays import COST_TABLE_NAMES, PeriodArrays, build_period_arrays
from gfbacktest.portfolio.policies import AccountState, Policy
from gfbacktest.portfolio.status import HALTED, LIMIT_DOWN, LIMIT_UP

if TYPE_CHECKING:
    from gfbacktest.portfolio.kernel import Account

MAX_MISSING_SHARE = 0.05  # of the targets, that may lack opens or volume when those are required
TABLE_NAMES = ("close", "status", "open", *COST_TABLE_NAMES, "notional", "margin", "fx")


@dataclass(frozen=True)
class ExecutionTerms:
    """The options of an `Execution`. They hold no prices, so a sizing step may be given them."""

    costs: Costs
    lag: int
    fill: Fill
    price_limit: float | None = field(default=None, kw_only=True)
    # Tickers whose prices are indices of returns over cash, and those whose last price is final.
    excess_tickers: frozenset[str] = field(default=frozenset(), kw_only=True, repr=False)
    delisted_tickers: frozenset[str] = field(default=frozenset(), kw_only=True, repr=False)

    def validate_market(self, market: Market, targets: list[str]) -> None:
        """Raise `UserError` if too many `targets` lack a field that these terms require."""
        required = {"volume": format_option("impact")} if self.costs.impact else {}
        required |= {"open": format_option("fill", "open")} if self.fill == "open" else {}
        for name, option in required.items():
            frame = get_field(market, name, targets)
            missing = frame.columns[~(frame > 0).any() & market.close[targets].notna().any()]
            if len(missing) > MAX_MISSING_SHARE * len(targets):
                others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
                raise UserError(
                    f"{option} needs the {name} of the targets, and there is none for {missing[0]}"
                    f"{others}. Import data that has it, or omit the option."
                )

    def build_execution(self, market: Market, targets: list[str], start: pd.Timestamp) -> Execution:
        """Return the execution of `targets` on all rows of `market`; accounts open on `start`."""
        periods = count_periods_by_year(market.dates)
        rate = compute_period_rate(market.cash_rate, periods).rename("rate")
        tables: dict[str, Any] = build_tables(market, targets, rate, self)
        return Execution(**tables, rate=rate, periods=periods, start=start, lag=self.lag)


@dataclass(frozen=True, eq=False)
class Execution:
    """The prices at which orders fill. Frames are date x target, in the base currency.

    An order decided at close t fills `lag` closes later or, given `open`, at the open after that.
    Orders are target weights on the last rows of `close`, with NaN for no order. Accounts open
    from cash on `start`.
    """

    close: pd.DataFrame
    status: pd.DataFrame  # see portfolio.status
    rate: pd.Series  # the risk-free return from close t to the next
    periods: int | pd.Series  # rows a year, over which annual fees are spread; may be by date
    start: pd.Timestamp
    lag: int = 0
    open: pd.DataFrame | None = None
    illiquidity: pd.DataFrame | None = None  # only market impact needs it
    # These are NaN for the targets that they do not concern.
    commission: pd.DataFrame | None = None  # with the spread, as a fraction of the value traded
    borrow: pd.DataFrame | None = None  # the instrument's own fee, in basis points a year
    notional: pd.DataFrame | None = None  # the value of one futures contract
    margin: pd.DataFrame | None = None  # as a fraction of a position's value
    fx: pd.DataFrame | None = None  # the price of the target's currency
    _array_cache: list[PeriodArrays] = field(default_factory=list, repr=False)

    @cached_property
    def returns(self) -> pd.DataFrame:
        """Row t ends at close t."""
        return compute_returns(self.close)

    @property
    def label_delay(self) -> int:
        """The number of rows by which a label ends after its horizon."""
        return int(self.open is not None)

    def compute_labels(self, horizon: int = 1, targets: list[str] | None = None) -> pd.DataFrame:
        """Return, in row t, the return over `horizon` rows from the fill of an unlagged order."""
        price = self.close if targets is None else self.close[targets]
        if self.open is not None:
            price = self.open[price.columns].fillna(price).shift(-1)
        return price.shift(-horizon) / price - 1

    def to_tables(self) -> dict[str, pd.DataFrame]:
        """Return the date x target frames that it has, by the names of their fields."""
        return {name: table for name in TABLE_NAMES if (table := getattr(self, name)) is not None}

    def with_lag(self, lag: int) -> Execution:
        return self if lag == self.lag else replace(self, lag=lag)

    def with_start(self, start: pd.Timestamp) -> Execution:
        return replace(self, start=start, _array_cache=[])

    def slice_from(self, date: pd.Timestamp) -> Execution:
        """Drop the rows before `date`, which must not be after `start`."""
        return self._slice(slice(date, None), self._array_cache)

    def slice_until(self, date: pd.Timestamp) -> Execution:
        """Drop the rows after `date`."""
        return self._slice(slice(None, date), [])

    def simulate(
        self,
        orders: pd.DataFrame,
        costs: Costs = NO_COSTS,
        gross_limit: float = 0,
        stop_fills: pd.DataFrame | None = None,
    ) -> Ledger:
        """Fill `orders` and charge `costs`. The last date has earned nothing, and has no row.

        `stop_fills` has, where a stop sells a position within a bar, its price over that close.
        """
        inputs = self._get_arrays(orders.columns)
        account = self._fill_orders(orders, inputs, gross_limit, stop_fills)
        amounts = account.held[:-1], account.traded[:-1], account.sold[:-1]
        activity = inputs.build_activity(orders.columns, *amounts)
        details = account.stopped, account.reopening_loss, account.fill_equity
        fills = Fills(activity.sold, *(values[:-1] for values in details))
        return Ledger.from_activity(activity, account.gross[:-1], fills, costs)

    def compute_positions(
        self, orders: pd.DataFrame, gross_limit: float = 0, stop_fills: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Return the weights to hold from each close, the last included.

        They are the account's holdings or, where fills are delayed, any order that is pending.
        """
        inputs, delay = self._get_arrays(orders.columns), self.lag + self.label_delay
        account = self._fill_orders(orders, inputs, gross_limit, stop_fills, delay > 0)
        if not delay:
            return pd.DataFrame(account.held, inputs.dates, orders.columns, copy=False)
        queued = (orders.ffill(limit=delay - 1) if delay > 1 else orders).reindex(inputs.dates)
        positions = np.where(queued.isna(), account.positions, queued)
        return pd.DataFrame(positions, inputs.dates, orders.columns)

    def apply_policy(
        self, policy: Policy, orders: pd.DataFrame, gross_limit: float = 0
    ) -> pd.DataFrame:
        """Return the orders that `policy` makes of `orders`, one rebalance at a time.

        `simulate` on the result gives the account that the policy saw. Rows that would fill
        before `start` have no orders. An order that a price limit has blocked or reduced expires at
        the next rebalance, unless it could fill before that rebalance does.
        """
        from gfbacktest.portfolio.kernel import Account  # numba is slow to import

        inputs, lag = self._get_arrays(orders.columns), self.lag
        start_row = len(orders) - len(inputs.rate)
        first_row = max(start_row - lag, 0)
        target_weights = orders.to_numpy(float, copy=True)
        target_weights[first_row] = _get_standing_orders(target_weights[: first_row + 1])
        can_buy, can_sell = (mask[-len(orders) :] for mask in self.find_tradable(orders.columns))
        due_orders = np.full((len(inputs.rate) + lag, orders.shape[1]), np.nan)
        account, result = Account(inputs, due_orders, gross_limit), np.full(orders.shape, np.nan)
        rows = first_row + np.flatnonzero(~np.isnan(target_weights[first_row:]).all(axis=1))
        for row in rows.tolist():
            period = row - start_row
            has_filled = lag > 0 and self.open is None and period >= 0  # at this close
            account.advance(period + has_filled)
            holdings = account.held[period] if has_filled else account.weights
            pending = account.unfilled_orders
            is_rebalance = lag + self.label_delay <= 1 and not np.isnan(target_weights[row]).any()
            is_expired = ~np.isnan(pending) & (can_buy[row] | can_sell[row]) & is_rebalance
            pending[is_expired] = np.nan
            for queued in due_orders[account.period : period + lag]:
                pending = np.where(np.isnan(queued), pending, queued)
            is_opening = row == rows[0]
            state = AccountState(row, holdings, pending, can_buy[row], can_sell[row], is_opening)
            decided = policy(target_weights[row], state)
            decided = np.where(is_expired & np.isnan(decided), holdings, decided)
            result[row] = due_orders[period + lag] = decided
        return pd.DataFrame(result, orders.index, orders.columns, copy=False)

    def find_tradable(self, targets: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        """Return row x target masks of what can be bought and sold, as known at each close."""
        status, is_delayed = self.status[targets].to_numpy(), bool(self.lag + self.label_delay)
        can_buy, can_sell = (
            (status != HALTED) & ((status != limit) | is_delayed)
            for limit in (LIMIT_UP, LIMIT_DOWN)
        )
        return can_buy, can_sell

    def estimate_cost_rates(
        self, targets: pd.Index, costs: Costs, trade_sizes: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return period x target rates of all `costs`, as the last five fields of an `Objective`.

        A cost that is not proportional is matched at each period's trade size and at twice that.
        """
        inputs = self._get_arrays(targets)
        zeros = np.zeros(inputs.status.shape)
        sizes, small = zeros + trade_sizes[:, None], zeros + 1e-9

        def sum_charges(*amounts: np.ndarray) -> np.ndarray:
            charges = costs.compute_charges(inputs.build_activity(targets, *amounts))
            return np.nan_to_num(sum((cost for _, cost in charges if cost is not None), zeros))

        fixed = sum_charges(zeros, zeros, zeros)
        buy, sell = ((sum_charges(zeros, sizes, sold) - fixed) / sizes for sold in (zeros, sizes))
        slope = ((sum_charges(zeros, 2 * sizes, zeros) - fixed) / (2 * sizes) - buy).clip(min=0)
        long, short = (
            (sum_charges(held, zeros, zeros) - fixed) / small for held in (small, -small)
        )
        rates = buy - slope, sell - slope, long, short, 2 * slope / sizes
        return tuple(values.clip(min=0) for values in rates)

    def compute_margin(self, ledger: Ledger) -> pd.Series | None:
        """Return the margin in use as a fraction of equity, or None if no target states one."""
        if self.margin is None:
            return None
        return (ledger.held.abs() * self.margin.reindex_like(ledger.held)).sum(axis=1)

    def compute_currency_returns(self, ledger: Ledger) -> pd.DataFrame | None:
        """Return the part of `ledger.gross` that is due to exchange rates, or None without any."""
        if self.fx is None:
            return None
        targets = ledger.targets
        returns, changes = self.returns[targets], compute_returns(self.fx[targets])
        # The change applies to a funded position's whole value, and to a future's profit only.
        exposed, is_future = 1 + returns, self._get_arrays(targets).is_future
        if is_future.any():
            profits = returns - compute_interest(self.close[targets], self.rate)
            exposed = profits * is_future + exposed * ~is_future
        parts = (exposed * changes / (1 + changes)).shift(-1)
        return ledger.held * parts.reindex(ledger.dates).fillna(0)

    def _slice(self, dates: slice, cache: list[PeriodArrays]) -> Execution:
        tables: dict[str, Any] = {
            name: table.loc[dates] for name, table in self.to_tables().items()
        }
        return replace(self, **tables, rate=self.rate.loc[dates], _array_cache=cache)

    def _fill_orders(
        self,
        orders: pd.DataFrame,
        inputs: PeriodArrays,
        gross_limit: float,
        stop_fills: pd.DataFrame | None,
        records_positions: bool = False,
    ) -> Account:
        from gfbacktest.portfolio.kernel import Account  # numba is slow to import

        period_count, decided = len(inputs.rate), orders.to_numpy(float)
        decided = decided[: max(len(decided) - self.lag, 0)]
        due_orders = np.full(inputs.status.shape, np.nan)
        due_orders[max(period_count - len(decided), 0) :] = decided[-period_count:]
        if len(decided) > period_count and np.isnan(due_orders[0]).any():
            due_orders[0] = _get_standing_orders(decided[: 1 - period_count or None])
        stops = None
        if stop_fills is not None:  # a bar's stop belongs to the period that ends with it
            stops = np.ascontiguousarray(stop_fills.reindex(inputs.dates).shift(-1), float)
        account = Account(inputs, due_orders, gross_limit, stops, records_positions)
        account.advance(period_count)
        return account

    def _get_arrays(self, targets: pd.Index) -> PeriodArrays:
        for arrays in self._array_cache:
            if arrays.targets.equals(targets):  # immediate for the same index, unlike a hash
                return arrays
        self._array_cache.append(arrays := build_period_arrays(self, targets))
        return arrays


def _get_standing_orders(orders: np.ndarray) -> np.ndarray:
    """Return each target's latest order, on which an account opens."""
    return pd.DataFrame(orders).ffill().to_numpy()[-1]
