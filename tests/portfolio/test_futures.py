"""The ledger against an account kept contract by contract, in currency units."""

import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.market import Market, compute_returns
from gfbacktest.portfolio.costs import Costs
from gfbacktest.portfolio.execution import ExecutionTerms
from gfbacktest.portfolio.trades import compute_trades

ROW_COUNT, CAPITAL, COST_BPS = 60, 1e6, 7
INSTRUMENTS = pd.DataFrame(
    {
        "future": [True, True, False, False],
        "multiplier": [50, 1000, 1, 1],
        "commission": [2.5, 300, np.nan, np.nan],
        "spread_cost": [0.125, np.nan, np.nan, np.nan],
        "margin": [0.1, 9000, np.nan, np.nan],
    },
    ["HOME_FUTURE", "FOREIGN_FUTURE", "HOME_STOCK", "FOREIGN_STOCK"],
).assign(excess=lambda table: table["future"])
IS_FUTURE = INSTRUMENTS["future"].to_numpy()


def make_market(seed):
    """Futures that roll, and whose back-adjusted prices cross zero; halts; a moving rate."""
    rng = np.random.default_rng(seed)
    dates = pd.bdate_range("2020-01-06", periods=ROW_COUNT)

    def draw_steps(deviation):
        return pd.DataFrame(rng.normal(0, deviation, (ROW_COUNT, 4)), dates, INSTRUMENTS.index)

    is_open = (draw_steps(1) > -1.3) | (dates == dates[0])[:, None]
    back_adjusted = draw_steps(2).cumsum().where(is_open)
    rolls = (draw_steps(3) * (draw_steps(1) > 1.5) * IS_FUTURE).cumsum()
    price = 100 + back_adjusted + rolls
    returns = (back_adjusted.ffill().diff() / price.ffill().shift()).fillna(0)
    close = (100 * (1 + returns).cumprod()).where(is_open)
    price = price.where(np.tile(IS_FUTURE, (ROW_COUNT, 1)), close)
    fx = np.exp(draw_steps(0.01).cumsum() * [0, 1, 0, 1]) * [1, 0.01, 1, 1.3]
    cash_rate = pd.DataFrame({"cash_rate": rng.uniform(0, 8, ROW_COUNT)}, dates)
    fields = {"close": close, "returns": compute_returns(close), "cash_rate": cash_rate}
    fields |= {"price": price, "back_adjusted": back_adjusted, "fx": fx}
    return Market(fields, [], list(INSTRUMENTS.index), 252, instruments=INSTRUMENTS)


def simulate_contracts(market, orders, rate, lag):
    price, adjusted, fx = (
        market.fields[name].to_numpy() for name in ("price", "back_adjusted", "fx")
    )
    multiplier = INSTRUMENTS["multiplier"].to_numpy()
    unit_fees = INSTRUMENTS["commission"] + INSTRUMENTS["spread_cost"].fillna(0) * multiplier
    quantities, pending, path = np.zeros(4), {}, []
    equity = cash = CAPITAL
    unit_values, settled = price[0] * multiplier * fx[0], adjusted[0].copy()
    for day in range(len(orders) - 1):
        if day >= lag and not np.isnan(orders[day - lag]).any():
            pending = dict(enumerate(orders[day - lag]))
        fees = 0.0
        for j in [j for j in pending if not np.isnan(price[day, j])]:
            trade = pending.pop(j) * equity / unit_values[j] - quantities[j]
            quantities[j] += trade
            if IS_FUTURE[j]:
                fees += abs(trade) * unit_fees.iloc[j] * fx[day, j]
            else:
                fees += abs(trade) * unit_values[j] * COST_BPS / 1e4
                cash -= trade * unit_values[j]
        cash *= 1 + rate[day]
        for j in np.flatnonzero(~np.isnan(price[day + 1])):
            unit_values[j] = price[day + 1, j] * multiplier[j] * fx[day + 1, j]
            if IS_FUTURE[j]:
                points, settled[j] = adjusted[day + 1, j] - settled[j], adjusted[day + 1, j]
                cash += quantities[j] * points * multiplier[j] * fx[day + 1, j]
        before_fees = cash + (quantities * unit_values)[~IS_FUTURE].sum()
        equity = before_fees - fees * (1 + rate[day])
        quantities, cash = quantities * equity / before_fees, cash * equity / before_fees
        path.append(equity)
    return path


def build_execution(market, lag=0, **cost_options):
    costs = Costs.from_options(cost_options)
    terms = ExecutionTerms(costs, lag, "close", excess_tickers=frozenset(INSTRUMENTS.index[:2]))
    return terms.build_execution(market, market.targets, market.dates[0]), costs


@pytest.mark.parametrize("seed", range(12))
def test_the_ledger_equals_a_contract_by_contract_account(seed):
    market, rng, lag = make_market(seed), np.random.default_rng(seed), seed % 3
    orders = rng.uniform(-1, 1, (ROW_COUNT, 4))
    orders[rng.random(ROW_COUNT) < seed / 14] = np.nan
    execution, costs = build_execution(market, lag, cost_bps=COST_BPS)
    ledger = execution.simulate(pd.DataFrame(orders, market.dates, market.targets), costs, 99)
    expected = simulate_contracts(market, orders, execution.rate.to_numpy(), lag)
    np.testing.assert_allclose(CAPITAL * (1 + ledger.net_return).cumprod(), expected, rtol=1e-10)


def test_futures_use_margin_and_pay_neither_financing_nor_borrow():
    market = make_market(0)
    execution, costs = build_execution(market, borrow_bps=100, financing_bps=100)
    ledger = execution.simulate(market.close.fillna(0) * 0 + [3, -0.5, 0, 0], costs, 99)
    assert not ledger.costs[["borrow", "financing"]].any(axis=None)
    contracts = 0.5 / (1000 * market.fields["price"]["FOREIGN_FUTURE"].iloc[0])
    assert execution.compute_margin(ledger).iloc[0] == pytest.approx(0.3 + 9000 * contracts)


def test_returns_less_their_currency_part_are_the_local_returns():
    market = make_market(1)
    execution, costs = build_execution(market)
    ledger = execution.simulate(market.close.fillna(0) * 0 + 0.25, costs)
    excess = ledger.gross.sub(ledger.rate / 4, axis=0) - execution.compute_currency_returns(ledger)
    local = market.returns.shift(-1).fillna(0).iloc[:-1] - np.outer(ledger.rate, ~IS_FUTURE)
    np.testing.assert_allclose(excess, ledger.held * local, atol=1e-14)


def test_a_futures_trade_is_sized_in_contracts():
    market = make_market(0)
    execution, costs = build_execution(market)
    orders = pd.DataFrame([[2.0, 0, 0, 0]], market.dates[:1], market.targets).reindex(market.dates)
    (trade,) = compute_trades(execution.simulate(orders, costs), execution, CAPITAL).itertuples()
    contract_value = 50 * market.fields["price"].iloc[0, 0]
    assert (trade.entry_price, trade.size) == pytest.approx((contract_value, 2e6 / contract_value))


@pytest.mark.parametrize(("weight", "option"), [(-1.0, "borrow_bps"), (2.0, "financing_bps")])
def test_the_fees_of_a_trade_exclude_its_holding_costs(weight, option):
    market = make_market(0)
    execution, _ = build_execution(market)
    orders = pd.DataFrame({"HOME_STOCK": [weight]}, market.dates[:1]).reindex(market.dates)
    ledger = execution.simulate(orders, Costs.from_options({"cost_bps": COST_BPS, option: 500}))
    (trade,) = compute_trades(ledger, execution, CAPITAL).itertuples()
    expected = CAPITAL * abs(weight) * COST_BPS / 1e4 * (1 + ledger.rate.iloc[0])
    assert trade.entry_fees == pytest.approx(expected)
