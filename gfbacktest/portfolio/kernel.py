"""The compiled loops that fill orders and drift holdings, one period at a time."""

import numpy as np
from numba import types

from gfbacktest.jit import compile_kernel
from gfbacktest.portfolio.period_arrays import PeriodArrays
from gfbacktest.portfolio.status import HALTED, LIMIT_DOWN, LIMIT_UP, TRADING, WRITTEN_OFF

# The state of a target's latest order. A REDUCED one was filled in part, because frozen holdings
# used the gross limit, and is completed when they are sold.
FILLED, PENDING, REDUCED = 0, 1, 2
_UNUSED = np.empty((0, 1))


class Account:
    """An account that starts from cash, and can be advanced from one rebalance to the next.

    The result arrays are period x target; `Ledger` and `Fills` describe them.

    Args:
        inputs: The execution's arrays.
        orders: Period x target weights that are due to fill, or NaN for no order. The caller may
            write the rows from `period` on.
        gross_limit: The limit on the sum of absolute weights while some are frozen, or 0.
        stop_fills: Period x target price of a stop's sale over the period's last close, or NaN.
        records_positions: Whether to fill `positions`: the weights at each period's first close,
            with unfilled orders in place of their holdings.
    """

    def __init__(
        self,
        inputs: PeriodArrays,
        orders: np.ndarray,
        gross_limit: float,
        stop_fills: np.ndarray | None = None,
        records_positions: bool = False,
    ) -> None:
        self.period, self._is_solvent, shape = 0, True, inputs.status.shape
        self.held, self.traded, self.sold, self.gross = np.zeros((4, *shape))
        self.stopped, self.reopening_loss, self.positions = (
            np.zeros(shape) if is_used else _UNUSED
            for is_used in (stop_fills is not None, inputs.has_write_offs, records_positions)
        )
        self.fill_equity = np.ones(shape[0])
        self._state = np.zeros((3, shape[1]))  # weights, target weights, written-off weights
        self._order_states = np.zeros(shape[1], np.int8)
        self._arguments = (
            *(gross_limit, orders, _UNUSED if stop_fills is None else stop_fills),
            *(inputs.pre_fill_returns, inputs.post_fill_returns),
            *(inputs.pre_fill_drift, inputs.post_fill_drift, inputs.status, inputs.rate),
            *(self._state, self._order_states, self.fill_equity, self.held, self.traded, self.sold),
            *(self.gross, self.stopped, self.reopening_loss, self.positions),
        )

    @property
    def weights(self) -> np.ndarray:
        """The drifted weights at the start of `period`."""
        return self._state[0].copy()

    @property
    def unfilled_orders(self) -> np.ndarray:
        """The target weights that were due before `period` and have not filled; else NaN."""
        return np.where(self._order_states == FILLED, np.nan, self._state[1])

    def advance(self, stop: int) -> None:
        """Simulate the periods before `stop`. After equity reaches zero, rows stay zero."""
        if self._is_solvent and stop > self.period:
            self._is_solvent = _simulate_periods(self.period, stop, *self._arguments)
        self.period = max(self.period, stop)


@compile_kernel(inline="always")
def _is_blocked(status: int, weight: float, target_weight: float) -> bool:
    """Without a close, the only possible trade is to close a position in a target that ended."""
    if status == TRADING:
        return False
    if status > HALTED:
        return target_weight != 0
    return status == HALTED or status == (LIMIT_UP if target_weight > weight else LIMIT_DOWN)


@compile_kernel(
    (
        *(types.int64, types.int64, types.float64),
        *[types.Array(types.float64, 2, "C", readonly=True)] * 6,
        types.Array(types.int8, 2, "C", readonly=True),
        types.Array(types.float64, 1, "C", readonly=True),
        *(types.float64[:, ::1], types.int8[::1], types.float64[::1]),
        *[types.float64[:, ::1]] * 7,
    )
)
def _simulate_periods(
    start: int,
    stop: int,
    gross_limit: float,
    orders: np.ndarray,
    stop_fills: np.ndarray,
    pre_fill_returns: np.ndarray,
    post_fill_returns: np.ndarray,
    pre_fill_drift: np.ndarray,
    post_fill_drift: np.ndarray,
    status: np.ndarray,
    rate: np.ndarray,
    state: np.ndarray,
    order_states: np.ndarray,
    fill_equity: np.ndarray,
    held: np.ndarray,
    traded: np.ndarray,
    sold: np.ndarray,
    gross: np.ndarray,
    stopped: np.ndarray,
    reopening_loss: np.ndarray,
    positions: np.ndarray,
) -> bool:
    """Update the arguments from `state` on in place, and return whether equity is still positive.

    An optional array has no rows when it is unused. Holdings that cannot be traded count toward
    `gross_limit`, or toward the orders' own gross weight if that is larger.
    """
    target_count, fills_at_open = orders.shape[1], len(pre_fill_returns) > 0
    weights, target_weights, written_off = state[0], state[1], state[2]
    for t in range(start, stop):
        if len(positions) and fills_at_open:
            for j in range(target_count):
                positions[t, j] = weights[j] if order_states[j] == FILLED else target_weights[j]
        pre_fill_growth = 1.0
        if fills_at_open:
            for j in range(target_count):
                gross[t, j] = weights[j] * pre_fill_returns[t, j]
                pre_fill_growth += gross[t, j]
            if pre_fill_growth <= 0:
                return False
            for j in range(target_count):
                weights[j] *= (1 + pre_fill_drift[t, j]) / pre_fill_growth
            fill_equity[t] = pre_fill_growth

        has_fillable_order = has_blocked_order = has_nonzero_order = False
        target_gross = fixed_gross = fillable_gross = 0.0
        for j in range(target_count):
            if not np.isnan(orders[t, j]):
                target_weights[j], order_states[j] = orders[t, j], PENDING
                has_nonzero_order |= orders[t, j] != 0
            target_gross += abs(target_weights[j])
            if order_states[j] == FILLED or _is_blocked(
                status[t, j], weights[j], target_weights[j]
            ):
                fixed_gross += abs(weights[j])
                has_blocked_order |= order_states[j] == PENDING
            else:
                fillable_gross += abs(target_weights[j])
                has_fillable_order |= order_states[j] == PENDING
        if has_nonzero_order and fixed_gross > 0:  # a rebalance accepts the others' drift
            for j in range(target_count):
                if order_states[j] == FILLED:
                    target_gross += abs(weights[j]) - abs(target_weights[j])
                    target_weights[j] = weights[j]

        if has_fillable_order:
            available_gross = max(max(gross_limit, target_gross) - fixed_gross, 0.0)
            is_limited = fixed_gross > 0 and fillable_gross > available_gross + 1e-14
            fill_ratio = available_gross / fillable_gross if is_limited else 1.0
            for j in range(target_count):
                if order_states[j] == FILLED or _is_blocked(
                    status[t, j], weights[j], target_weights[j]
                ):
                    continue
                order_states[j] = REDUCED if is_limited and has_blocked_order else FILLED
                weight = target_weights[j] * fill_ratio
                if is_limited and _is_blocked(status[t, j], weights[j], weight):
                    continue  # `fill_ratio` has reversed the trade
                trade, weights[j] = weight - weights[j], weight
                traded[t, j] = abs(trade) * pre_fill_growth
                sold[t, j] = (abs(trade) - trade) / 2 * pre_fill_growth
                if status[t, j] == WRITTEN_OFF:
                    written_off[j] -= trade
        if len(positions) and not fills_at_open:
            for j in range(target_count):
                positions[t, j] = weights[j] if order_states[j] == FILLED else target_weights[j]

        post_fill_growth = 1.0
        for j in range(target_count):
            held[t, j] = weights[j]
            contribution = weights[j] * post_fill_returns[t, j]
            contribution += (1 / target_count - weights[j]) * rate[t]
            gross[t, j] += contribution * pre_fill_growth
            post_fill_growth += contribution
        if len(stop_fills):
            for j in range(target_count):
                if weights[j] > 0 and not np.isnan(stop_fills[t, j]):
                    value = weights[j] * (1 + post_fill_drift[t, j])
                    adjustment = weights[j] * (1 + post_fill_returns[t, j]) * (stop_fills[t, j] - 1)
                    gross[t, j] += adjustment * pre_fill_growth
                    post_fill_growth += adjustment
                    stopped[t, j] = value * stop_fills[t, j] * pre_fill_growth
                    traded[t, j] += stopped[t, j]
                    sold[t, j] += stopped[t, j]
                    weights[j] = target_weights[j] = 0.0
                    order_states[j] = FILLED
        if post_fill_growth <= 0:
            return False
        for j in range(target_count):
            weights[j] *= (1 + post_fill_drift[t, j]) / post_fill_growth
        if len(reopening_loss):
            for j in range(target_count):
                written_off[j] *= status[t, j] > TRADING or fills_at_open
                change = pre_fill_returns[t, j] if fills_at_open else post_fill_returns[t, j]
                reopening_loss[t, j] = max(-written_off[j] * change, 0.0)
                written_off[j] *= (status[t, j] > TRADING) / (pre_fill_growth * post_fill_growth)
    return True


@compile_kernel()
def simulate_stops(
    signals: np.ndarray,
    bars: np.ndarray,
    status: np.ndarray,
    stops: np.ndarray,
    first_row: int,
    lag: int,
    fills_at_open: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return row x target orders (1, 0 or NaN) and stop fills, for long positions.

    `signals` is 1 for an entry and -1 for an exit. `bars` stacks opens, highs, lows and closes, and
    `stops` has the stop-loss, trailing stop and take-profit, with NaN for none.
    """
    orders, fills = np.full(signals.shape, np.nan), np.full(signals.shape, np.nan)
    for j in range(signals.shape[1]):
        is_intended_long, entry_price, peak = False, np.nan, np.nan
        latest_row = due_row = filled_row = -1  # of orders
        for t in range(first_row, len(signals)):
            open_, high, low, close = bars[0, t, j], bars[1, t, j], bars[2, t, j], bars[3, t, j]
            for is_fill_phase in (fills_at_open, not fills_at_open):
                if is_fill_phase:
                    row = t - lag - fills_at_open
                    due_row = row if row >= 0 and not np.isnan(orders[row, j]) else due_row
                    if due_row > filled_row and not _is_blocked(
                        status[t, j], 1 - orders[due_row, j], orders[due_row, j]
                    ):
                        price = open_ if fills_at_open and not np.isnan(open_) else close
                        entry_price = peak = price if orders[due_row, j] else np.nan
                        filled_row = due_row
                    continue
                level = np.fmax(entry_price * (1 - stops[0]), peak * (1 - stops[1]))
                profit_level = entry_price * (1 + stops[2])
                if status[t, j] != LIMIT_DOWN and low <= level:
                    fills[t, j] = np.fmin(open_, min(level, high)) / close
                elif status[t, j] != LIMIT_DOWN and high >= profit_level:
                    fills[t, j] = np.fmax(open_, max(profit_level, low)) / close
                peak = high if high > peak else peak
                is_changed = signals[t, j] == (-1 if is_intended_long else 1)
                if not np.isnan(fills[t, j]):
                    entry_price = peak = np.nan
                    is_changed = latest_row == filled_row  # otherwise an exit is already ordered
                if is_changed:
                    is_intended_long = not is_intended_long
                    orders[t, j], latest_row = is_intended_long, t
    return orders, fills
