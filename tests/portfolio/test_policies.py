"""Buffers, bands, price limits, stops, and the trades that they make."""

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.portfolio.trades import compute_trades

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def panel(make_prices):
    return make_prices(120, [f"T{number:02}" for number in range(20)])


@pytest.fixture(scope="module")
def bars(make_prices):
    rng, close = np.random.default_rng(0), make_prices(300, ["A"], seed=3) ** 2 / 100
    opens = close.shift().bfill() * rng.normal(1, 0.012, close.shape)
    high = np.maximum(opens, close) * rng.uniform(1, 1.02, close.shape)
    low = np.minimum(opens, close) * rng.uniform(0.98, 1, close.shape)
    return {"open": opens, "high": high, "low": low, "close": close}


def forecast_momentum(market):
    return market.close.ffill().pct_change(5)


def find_breakouts(market):
    return market.close > market.close.shift().rolling(5).max(), market.close.pct_change(9) < -0.05


def run_strategy(prices, strategy=None, **options):
    strategies = {"s": strategy or gf.Strategy(forecast_momentum)}
    run = gf.backtest(prices, strategies, **{"target": "all"} | options).run
    return run, run.compute_ledger("s")


@pytest.mark.parametrize(("buffer", "max_swaps"), [(3, None), (0, 1), (2, 2)])
def test_selection_equals_a_plain_loop(buffer, max_swaps, panel):
    ledger = run_strategy(panel, top=5, buffer=buffer, max_swaps=max_swaps)[1]
    values, cash = pd.Series(dtype=float), 1.0
    for day, scores in panel.pct_change(5).loc[ledger.dates].iterrows():
        ranks = scores.rank(ascending=False).sort_values()
        values = values * (panel / panel.shift()).loc[day, values.index]
        held_ranks = ranks[values.index].sort_values(ascending=False)
        sales = held_ranks.index[held_ranks > 5 + buffer][:max_swaps]
        purchases = ranks.index.drop(values.index)[: 5 - len(values) + len(sales)]
        freed, cash = cash + values[sales].sum(), 0
        values = pd.concat([values.drop(sales), pd.Series(freed, purchases) / len(purchases)])
        expected = (values / values.sum()).reindex(panel.columns, fill_value=0)
        np.testing.assert_allclose(ledger.held.loc[day], expected, atol=1e-12)


def test_a_buffer_works_on_both_sides(panel):
    run, ledger = run_strategy(panel, top=4, bottom=4, max_swaps=1, lag=1, first_test="2015-02-02")
    assert set((ledger.held > 0).sum(axis=1)) == set((ledger.held < 0).sum(axis=1)) == {4}
    assert (np.sign(ledger.held).diff() != 0).sum(axis=1).iloc[1:].max() <= 4
    assert run.strategies["s"].benchmarks == ["cash"]


def test_a_band_trades_only_once_a_weight_leaves_it(prices):
    mix = gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}))
    ledger = run_strategy(prices, mix, band=0.02)[1]
    trades = ledger.traded["A"].iloc[1:]
    assert 0 < np.count_nonzero(trades) < 20
    assert trades[trades > 0].min() > 0.02
    assert (ledger.held["A"] - 0.6).abs().max() <= 0.02


def test_a_price_limit_delays_a_trade_and_no_purchase_is_levered():
    dates = pd.bdate_range("2020-01-06", periods=40)
    returns = pd.DataFrame(0.0, dates, ["A", "B"])
    returns.iloc[10, 1], returns.iloc[20, 1] = 0.1, -0.1
    is_b = (np.arange(40) >= 10) & (np.arange(40) < 20)

    def switch_tickers(market):
        return pd.DataFrame({"A": ~is_b, "B": is_b}, dates).loc[market.dates] * 1.0

    strategy = gf.Strategy(gf.Weights(switch_tickers))
    held = run_strategy((1 + returns).cumprod(), strategy, price_limit=0.095)[1].held
    assert held.iloc[[10, 11, 20, 21]].to_numpy().tolist() == [[0, 0], [0, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize("has_bars", [True, False])
@pytest.mark.parametrize(
    "stops",
    [{"stop_loss": 0.03, "take_profit": 0.04}, {"trailing_stop": 0.04}, {}],
    ids=str,
)
def test_stops_and_trades_equal_vectorbt(stops, has_bars, bars):
    vectorbt = pytest.importorskip("vectorbt")
    fields = bars if has_bars else {"close": bars["close"]}
    strategy = gf.Strategy(gf.EntryExit(find_breakouts, **stops))
    run, ledger = run_strategy(fields, strategy, cost_bps=0)
    rows = slice(ledger.dates[0], None)
    entries, exits = (frame["A"][rows] for frame in find_breakouts(pd.Series(fields)))
    portfolio = vectorbt.Portfolio.from_signals(
        **{name: frame["A"][rows] for name, frame in fields.items()},
        entries=entries,
        exits=exits,
        sl_stop=stops.get("stop_loss", stops.get("trailing_stop", np.nan)),
        sl_trail="trailing_stop" in stops,
        tp_stop=stops.get("take_profit", np.nan),
        init_cash=1e6,
    )
    np.testing.assert_allclose(ledger.net_return, portfolio.returns().iloc[1:], atol=1e-12)
    trades = compute_trades(ledger, run.execution)
    expected = portfolio.trades.records_readable.iloc[: len(trades)]
    assert len(trades) > 4
    assert trades["exit_date"].tolist() == expected["Exit Timestamp"].tolist()
    actual = trades[["entry_price", "exit_price", "size", "profit", "return"]]
    columns = ["Avg Entry Price", "Avg Exit Price", "Size", "PnL", "Return"]
    np.testing.assert_allclose(actual, expected[columns], rtol=1e-9)


@pytest.mark.parametrize("options", [{"lag": 1}, {"fill": "open"}], ids=str)
def test_a_delayed_entry_sets_the_stop_from_its_fill(options, bars, tmp_path):
    strategy = gf.Strategy(gf.EntryExit(find_breakouts, stop_loss=0.03))
    run, ledger = run_strategy(bars, strategy, **options)
    trades = compute_trades(ledger, run.execution).query("is_stopped")
    fill_prices = bars[options.get("fill", "close")]["A"]
    np.testing.assert_allclose(trades["entry_price"], fill_prices[trades["entry_date"]])
    expected = np.minimum(
        0.97 * trades["entry_price"], bars["open"]["A"][trades["exit_date"]].array
    )
    np.testing.assert_allclose(trades["exit_price"], expected)

    days = bars["close"][: trades["exit_date"].iloc[-1]].index[-3:]
    for day in days:
        known = {name: frame[:day] for name, frame in bars.items()}
        signal = gf.signal(known, {"s": strategy}, workspace=tmp_path, **options)
        assert signal["position"].item() == run.get_table("s")["position"].loc[day].item()
    daily = gf.track(known, {"s": strategy}, workspace=tmp_path).daily
    np.testing.assert_allclose(daily["earned"], daily["backtest"], atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"fill": "open"}], ids=str)
def test_a_position_is_one_trade_and_profits_reconcile(options, bars):
    run, ledger = run_strategy(bars, smooth=3, cost_bps=10, borrow_bps=100, **options)
    trades, signs = compute_trades(ledger, run.execution), np.sign(ledger.held["A"])
    assert len(trades) == ((signs != signs.shift()) & (signs != 0)).sum()
    assert trades["profit"].sum() == pytest.approx(1e6 * ((1 + ledger.net_return).prod() - 1))
    assert trades["is_open"].tolist() == [False] * (len(trades) - 1) + [True]
    longs = trades.query("side == 'long'")
    price_profit = longs["size"] * (longs["exit_price"] - longs["entry_price"])
    fees = longs["entry_fees"] + longs["exit_fees"]
    np.testing.assert_allclose(longs["profit"], price_profit - fees, atol=0.002 * 1e6)


@pytest.mark.parametrize("lag", [0, 1])
def test_blocked_orders_do_not_add_to_the_next_swaps(lag, panel):
    ledger = run_strategy(panel, top=5, max_swaps=1, price_limit=0.01, lag=lag)[1]
    is_held, returns = ledger.held > 0, panel.pct_change().loc[ledger.dates]
    assert (is_held.shift(fill_value=False) & ~is_held).sum(axis=1).max() == 1
    assert ledger.held.sum(axis=1).max() <= 1 + 1e-9 + 0.02 * lag  # a day of drift
    assert not ledger.activity.sold[returns <= -0.01].any()
    assert not (ledger.traded - ledger.activity.sold).to_numpy()[returns >= 0.01].any()
