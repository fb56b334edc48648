from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gfbacktest.errors import UserError
from gfbacktest.portfolio.costs import NO_COSTS, Costs, compute_period_rate
from gfbacktest.portfolio.execution import Execution
from gfbacktest.portfolio.orders import schedule_orders
from gfbacktest.portfolio.status import compute_trading_status


def make_execution(returns, rate=0.0, start=0, lag=0, opens=None):
    """A missing return is a day without a close. `opens` are fractions of the close."""
    dates = pd.bdate_range("2020-01-06", periods=len(returns))
    close = (1 + pd.DataFrame(returns, dates, dtype=float)).cumprod()
    opens = None if opens is None else close.mul(opens, axis=0)
    status, rate = compute_trading_status(close, 252), pd.Series(rate, dates)
    return Execution(close, status, rate, 252, dates[start], lag, opens)


def simulate_ledger(weights, returns, rate=0.0, start=0, lag=0, cap=99, opens=None, **cost_options):
    execution = make_execution(returns, rate, start, lag, opens)
    weights = pd.DataFrame(weights, execution.close.index, dtype=float)
    return execution.simulate(weights, Costs.from_options(cost_options), cap)


@pytest.mark.parametrize(("lag", "expected"), [(0, 0.01), (1, 0.02)])
def test_a_position_earns_the_next_return(lag, expected):
    ledger = simulate_ledger([1, 0, 0, 0], [0, 0.01, 0.02, 0.03], lag=lag)
    assert ledger.net_return.sum() == pytest.approx(expected)


def test_costs_are_paid_on_what_is_traded_from_cash():
    ledger = simulate_ledger([1, 1, -1, 0, 0], [0] * 5, cost_bps=10)
    assert ledger.traded[0].tolist() == [1, 0, 2, 1]
    assert (1 + ledger.net_return).prod() == pytest.approx(0.9960, abs=5e-5)


def test_an_annual_rate_converts_to_a_daily_rate():
    assert compute_period_rate(pd.Series([1.0]), 252)[0] == pytest.approx(3.95e-5, abs=5e-8)


def test_leverage_doubles_the_return_and_pays_the_rate():
    ledger = simulate_ledger([2, 2, 2], [0, 0.01, -0.02], rate=1e-4)
    np.testing.assert_allclose(ledger.net_return, [0.02 - 1e-4, -0.04 - 1e-4])
    assert ledger.traded[0].iloc[1] == pytest.approx(2 - 2.02 / 1.0199)


def test_a_lagged_first_day_trades_the_warm_up_decision():
    ledger = simulate_ledger([0.5, 1, 1], [0, 0, 0.02], start=1, lag=1, cost_bps=10)
    assert ledger.net_return.tolist() == pytest.approx([0.01 - 0.0005])


def test_ruin_ends_the_path():
    ledger = simulate_ledger([2] * 4, [0, -0.6, 0.5, 0.5])
    assert ledger.net_return.tolist() == [-1, 0, 0]
    assert ledger.ruin_date == ledger.held.index[0]


def test_nothing_trades_at_a_stale_price():
    ledger = simulate_ledger([0, 1, 1, 1], [0, np.nan, 0.10, 0.01])
    assert ledger.net_return.tolist() == pytest.approx([0, 0, 0.01])


def test_a_position_cannot_leave_during_a_halt():
    ledger = simulate_ledger([1, 0, 0, 0, 0], [0, np.nan, np.nan, -0.3, 0.01])
    assert ledger.net_return.tolist() == pytest.approx([0, 0, -0.3, 0])


def test_a_long_halt_frees_the_capital_and_still_takes_the_loss():
    ledger = simulate_ledger([1] + [0] * 101, [0] + [np.nan] * 99 + [-0.8, 0.5])
    assert ledger.held[0].tolist() == [1] * 64 + [0] * 37
    assert (1 + ledger.net_return).prod() == pytest.approx(0.2)
    assert ledger.costs["reopening"].sum() == pytest.approx(0.8)
    assert not ledger.gross_return.any()


@pytest.mark.parametrize("opens", [None, 1.0])
@pytest.mark.parametrize(("weight", "expected"), [(1, 1), (-0.1, 1 - 0.277)])
def test_a_gain_at_reopening_is_not_earned_on_what_was_sold(weight, expected, opens):
    returns = [0, 0] + [np.nan] * 99 + [2.77, 0.5]
    ledger = simulate_ledger(
        [weight] + [0] * 102 if opens else [weight] * 2 + [0] * 101, returns, opens=opens
    )
    assert not ledger.gross_return.any()
    assert (1 + ledger.net_return).prod() == pytest.approx(expected)


def test_frozen_holdings_count_toward_the_cap_and_reduced_orders_complete_later():
    orders = [[1, 0], [0, 1], [np.nan] * 2, [np.nan] * 2, [np.nan] * 2]
    returns = [[0, 0], [np.nan, 0], [np.nan, 0], [0, 0], [0, 0]]
    assert simulate_ledger(orders, returns, cap=0).held.to_numpy().tolist() == [[1, 0]] * 3 + [
        [0, 1]
    ]
    assert simulate_ledger(orders, returns, cap=1.5).held[1].tolist() == [0, 0.5, 0.5, 1]


def test_with_open_fills_the_overnight_move_goes_to_the_old_holdings():
    # Each day gains 10% overnight and then 20%.
    ledger = simulate_ledger([1, 0, -1, -1], [0] + [0.32] * 3, opens=1 / 1.2)
    np.testing.assert_allclose(ledger.net_return, [0.2, 0.1, -0.2])
    np.testing.assert_allclose(ledger.traded[0], [1, 1.1, 1])


def test_each_cost_is_itemised_and_they_sum_to_gross_less_net():
    costs = {"cost_bps": {0: 10, "default": 30}, "borrow_bps": 500, "financing_bps": 200}
    ledger = simulate_ledger([[2, -0.5]] * 3, [[0, 0]] * 3, **costs)
    daily = {"borrow": 0.5 * (1.05 ** (1 / 252) - 1), "financing": 0.5 * (1.02 ** (1 / 252) - 1)}
    assert dict(ledger.costs.iloc[0]) == pytest.approx({"trading": 0.0035, "impact": 0, **daily})
    np.testing.assert_allclose(ledger.gross_return - ledger.costs.sum(axis=1), ledger.net_return)


def test_an_ineligible_target_is_sold_at_once_and_a_new_one_waits_for_the_schedule():
    weights = pd.DataFrame({"A": [1, 1, np.nan, np.nan], "B": [np.nan, 1, 1, 1]})
    is_due = np.array([True, False, False, True])
    expected = [[1, 0], [np.nan, np.nan], [0, np.nan], [0, 1]]
    np.testing.assert_array_equal(schedule_orders(weights, is_due), expected)
    np.testing.assert_array_equal(
        schedule_orders(weights, is_due, rebalance_on_eligibility=True), weights.fillna(0)
    )


def simulate_reference_equity(orders, returns, rate, cost, lag):
    """A reference account in currency units, one day and one asset at a time."""
    values, equity, pending, path = np.zeros(orders.shape[1]), 1.0, {}, []
    for day in range(len(orders) - 1):
        if day >= lag and not np.isnan(orders[day - lag]).any():
            pending = dict(enumerate(orders[day - lag]))
        fee = 0.0
        for asset in [asset for asset in pending if not np.isnan(returns[day, asset])]:
            target_value = pending.pop(asset) * equity
            fee += cost * abs(target_value - values[asset])
            values[asset] = target_value
        cash = (equity - values.sum()) * (1 + rate[day])
        values = values * (1 + np.nan_to_num(returns[day + 1]))
        before_fee = values.sum() + cash
        equity = before_fee - fee * (1 + rate[day])
        values *= equity / before_fee  # the fee is deducted from all holdings pro rata
        path.append(equity)
    return path


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(0, 9999), st.integers(1, 4), st.integers(0, 2), st.floats(0, 50), st.floats(0, 1)
)
def test_the_ledger_equals_a_reference_account_in_currency_units(
    seed, asset_count, lag, cost_bps, no_order_share
):
    rng = np.random.default_rng(seed)
    orders = rng.uniform(-1.5, 1.5, (40, asset_count))
    orders[rng.random(40) < no_order_share] = np.nan
    returns = rng.normal(0, 0.02, (40, asset_count))
    returns[1:][rng.random((39, asset_count)) < 0.1] = np.nan
    rate = rng.uniform(-1e-4, 3e-4, 40)
    ledger = simulate_ledger(orders, returns, rate, cost_bps=cost_bps, lag=lag)
    expected = simulate_reference_equity(orders, returns, rate, cost_bps / 1e4, lag)
    np.testing.assert_allclose((1 + ledger.net_return).cumprod(), expected, rtol=1e-12)


def test_a_new_cost_model_gets_its_own_column():
    class CustodyFee:
        name = "custody"

        def compute_cost(self, activity):
            return np.abs(activity.held) * 1e-4

    execution = make_execution([0, 0.01, 0.02])
    orders = pd.DataFrame(-0.5, execution.close.index, [0])
    ledger = execution.simulate(orders, Costs((*NO_COSTS.models, CustodyFee())))
    assert ledger.costs["custody"].tolist() == [5e-5, 5e-5]
    np.testing.assert_allclose(ledger.net_return, [-0.005 - 5e-5, -0.01 - 5e-5])


@pytest.mark.parametrize("opens", [None, 0.99])
@pytest.mark.parametrize("lag", [0, 1, 2])
def test_a_policy_that_changes_nothing_gives_the_vectorised_ledger(lag, opens):
    rng = np.random.default_rng(lag)
    returns, weights = rng.normal(0, 0.02, (40, 3)), rng.uniform(-1, 1, (40, 3))
    returns[1:][rng.random((39, 3)) < 0.2] = np.nan
    weights[1:][rng.random(39) < 0.5] = np.nan
    execution = make_execution(returns, 1e-4, 5, lag, opens)
    orders = pd.DataFrame(weights, execution.close.index)
    stepped = execution.apply_policy(lambda target_weights, state: target_weights, orders, 1)
    actual, expected = (execution.simulate(frame, gross_limit=1) for frame in (stepped, orders))
    np.testing.assert_array_equal(actual.net, expected.net)


def test_a_policy_sees_drifted_holdings_pending_orders_and_halts():
    states = []

    def record_state(target_weights, state):
        states.append(state)
        return target_weights

    execution = make_execution([[0, 0], [0, 0], [0, 0], [0.5, np.nan]], lag=2)
    orders = pd.DataFrame([[0.5, 0.5], [np.nan, 0.1], [0.3, np.nan], [0, 0]], execution.close.index)
    execution.apply_policy(record_state, orders)
    _, holdings, pending, is_tradable, *_ = zip(*states, strict=True)
    np.testing.assert_allclose(holdings, [[0, 0], [0, 0], [0.5, 0.5], [0.6, 0.4]])
    np.testing.assert_array_equal(pending, [[np.nan] * 2, [0.5, 0.5], [np.nan, 0.1], [0.3, 0.1]])
    assert [row[1] for row in is_tradable] == [True, True, True, False]


def test_sales_and_shorts_can_have_their_own_rates():
    costs = {"cost_bps": 5, "sell_cost_bps": {0: 15}, "borrow_bps": {1: 900, "default": 100}}
    ledger = simulate_ledger([[1, 1], [-1, -1], [-1, -1]], [[0, 0]] * 3, **costs)
    borrow = np.array([1.01, 1.09]) ** (1 / 252) - 1
    np.testing.assert_allclose(-ledger.net, [[5e-4, 5e-4], np.add([30e-4, 10e-4], borrow)])


@pytest.mark.parametrize(
    ("cost", "cause"),
    [(lambda activity: 0.1, "finite numbers in the shape"), (lambda activity: 1 / 0, "failed")],
)
def test_a_faulty_cost_model_is_named(cost, cause):
    model = SimpleNamespace(name="mine", compute_cost=cost)
    with pytest.raises(UserError, match=f"'mine' .*{cause}"):
        simulate_ledger([1, 1], [0, 0], cost_models=[model])


@pytest.mark.parametrize(("lag", "opens"), [(1, None), (2, None), (0, 0.99)])
def test_a_delayed_position_is_the_pending_order_or_else_the_real_holding(lag, opens):
    returns = np.random.default_rng(0).normal(0, 0.02, (12, 2))
    returns[6, 1] = np.nan
    execution = make_execution(returns, lag=lag, opens=opens)
    orders = pd.DataFrame(np.nan, execution.close.index, [0, 1])
    orders.iloc[[0, 6]] = [[0.6, 0.4], [0.3, 0.7]]
    positions, ledger = execution.compute_positions(orders), execution.simulate(orders)
    assert positions.iloc[6].tolist() == [0.3, 0.7]
    values = ledger.held.iloc[3] * (1 / opens if opens else 1 + returns[4])
    np.testing.assert_allclose(positions.iloc[4], values / values.sum())


def test_a_target_that_was_written_off_cannot_be_bought():
    ledger = simulate_ledger([0] * 80 + [1] + [0] * 21, [0] + [np.nan] * 99 + [-0.8, 0.5])
    assert not ledger.traded.any(axis=None)
    assert not ledger.net_return.any()
