"""Whole backtests of stated weights and ranks, checked against bt and plain pandas."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf

pytestmark = pytest.mark.filterwarnings("ignore")
CASES = Path(__file__).parents[1] / "cases"
EXAMPLES = Path(__file__).parents[2] / "strategies"
SHORT_WINDOWS = {"train": 20, "valid": 10, "smooth": 1, "vol_target": 0, "cost_bps": 0}


def read_case(name):
    return pd.read_csv(CASES / name, index_col=0, parse_dates=True)


def compute_equity(result, name):
    return (1 + result.returns()[name]).cumprod()


def simulate_in_bt(prices, weights, cost=0.0):
    """bt's equity, from 1, for weights that are traded on their own dates."""
    import bt

    strategy = bt.Strategy("s", [bt.algos.WeighTarget(weights), bt.algos.Rebalance()])
    fee = {"commissions": lambda shares, price: abs(shares) * price * cost} if cost else {}
    test = bt.Backtest(strategy, prices, initial_capital=1e6, integer_positions=False, **fee)
    test.run()
    return test.strategy.values / 1e6


@pytest.fixture(scope="module")
def funds(make_prices):
    return (
        make_prices(700, ("SPY", "EFA", "TLT", "OTHER"), seed=4)
        * np.exp(np.sin(np.arange(700) / 80) / 3)[:, None]
    )


def select_month_ends(prices):
    return prices.groupby(prices.index.to_period("M")).tail(1)[:-1]


def test_sixty_forty_is_held_from_the_first_row_as_in_bt(funds):
    result = gf.backtest(funds, EXAMPLES / "sixty_forty.py", cost_bps=0)
    days = select_month_ends(funds).index.insert(0, funds.index[0])
    expected = simulate_in_bt(funds, pd.DataFrame({"SPY": 0.6, "TLT": 0.4}, days))
    np.testing.assert_allclose(
        compute_equity(result, "sixty_forty"), expected[funds.index[1:]], rtol=1e-10
    )
    assert (result.holdings("sixty_forty").loc[days] == [0.6, 0.4]).all(axis=None)


def test_dual_momentum_matches_bt(funds):
    result = gf.backtest(funds, EXAMPLES / "dual_momentum.py", cost_bps=0)
    year = select_month_ends(funds)[["SPY", "EFA"]].pct_change(12).dropna()
    weights = pd.get_dummies(year.idxmax(axis=1).where(year.max(axis=1) > 0, "TLT")) * 1.0
    assert set(weights) == {"SPY", "EFA", "TLT"}
    actual = compute_equity(result, "dual_momentum")
    assert actual.index[0] == funds.index[funds.index > year.index[0]][0]
    np.testing.assert_allclose(actual, simulate_in_bt(funds, weights)[actual.index], rtol=1e-10)


def test_the_ten_month_average_matches_plain_pandas(funds):
    result = gf.backtest(funds, EXAMPLES / "ten_month_average.py", cost_bps=0)
    ends = select_month_ends(funds)["SPY"]
    held = (ends > ends.rolling(10).mean())[9:].reindex(funds.index, method="ffill").shift()
    expected = (held * funds["SPY"].pct_change()).dropna().astype(float)
    assert 0.1 < (expected == 0).mean() < 0.9
    np.testing.assert_allclose(result.returns()["ten_month_average"], expected, atol=1e-10)


def test_trading_costs_agree_with_bt(funds):
    """bt deducts a fee from the trade, and the ledger from all holdings: a small difference."""
    days = funds.index[::5]
    rng = np.random.default_rng(0)
    weights = pd.DataFrame(rng.dirichlet([1] * 4, len(days)), days, funds.columns)

    def draw_random_weights(market):
        draws = np.random.default_rng(0).dirichlet([1] * 4, len(market.dates[::5]))
        return pd.DataFrame(draws, market.dates[::5], market.close.columns)

    strategy = gf.Strategy(gf.Weights(draw_random_weights), rebalance="weekly")
    free, expensive = (gf.backtest(funds, {"b": strategy}, cost_bps=bps) for bps in (0, 10))
    actual = compute_equity(expensive, "b").iloc[-1] / compute_equity(free, "b").iloc[-1]
    expected = (
        simulate_in_bt(funds, weights, 1e-3).iloc[-1] / simulate_in_bt(funds, weights).iloc[-1]
    )
    assert 1 - actual == pytest.approx(1 - expected, rel=2e-3)
    assert 1 - actual > 0.05


def test_weights_trade_the_tickers_that_they_name(funds):
    def hold_pair(market):
        return pd.DataFrame({"EFA": 0.5, "TLT": np.nan}, market.dates)

    def hold_everything(market):
        return market.close * 0 + 0.25

    def get_last_holdings(function, **options):
        result = gf.backtest(funds, {"w": gf.Strategy(gf.Weights(function))}, **options)
        return dict(result.holdings("w").iloc[-1])

    assert (
        get_last_holdings(hold_pair)
        == get_last_holdings(hold_pair, target="SPY")
        == {"EFA": 0.5, "TLT": 0}
    )
    assert get_last_holdings(lambda market: market.close[market.universe] * 0 + 0.1)["TLT"] == 0.1
    assert (
        get_last_holdings(lambda market: (market.close * 0).assign(TLT=0.4), target="SPY")["TLT"]
        == 0.4
    )
    assert get_last_holdings(hold_everything) == dict.fromkeys(funds, 0.25)
    with pytest.warns(UserWarning, match="3 of 4 tickers, such as EFA, are not held"):
        assert get_last_holdings(hold_everything, target="SPY") == {"SPY": 0.25}
    with pytest.raises(gf.UserError, match="Did you mean 'TLT'"):
        get_last_holdings(lambda market: pd.DataFrame({"TLTT": 1.0}, market.dates))


def test_what_weights_trade_depends_on_no_other_ticker_or_strategy(funds):
    plugins = [
        EXAMPLES / f"{name}.py" for name in ("dual_momentum", "ten_month_average", "momentum")
    ]
    expected = [["SPY", "EFA", "TLT"], ["SPY"], ["SPY"]]
    for count, target in ((2, None), (3, None), (3, "SPY")):
        run = gf.backtest(funds[["SPY", "EFA", "TLT"]], plugins[:count], target=target).run
        assert [record.targets for record in run.manifest.strategies[:count]] == expected[:count]


def test_weights_that_never_rebalance_only_sell_what_ends(funds):
    ends = funds.assign(EFA=funds["EFA"][:300])
    strategy = gf.Strategy(gf.Weights({"SPY": 0.3, "EFA": 0.4, "TLT": 0.3}), rebalance="never")
    expected = (ends.ffill().iloc[-1] / ends.iloc[0])[:3] @ [0.3, 0.4, 0.3]
    assert compute_equity(gf.backtest(ends, {"b": strategy}, cost_bps=0), "b").iloc[
        -1
    ] == pytest.approx(expected)
    with pytest.raises(gf.UserError, match="benchmark's prices of EFA end on 2016-02-26"):
        gf.backtest(ends, CASES / "long.py", benchmark="EFA")


def test_fixed_weights_wait_until_every_ticker_is_listed(funds):
    late = funds.assign(TLT=funds["TLT"][100:])
    assert (
        gf.backtest(late, EXAMPLES / "sixty_forty.py").holdings("sixty_forty").index[0]
        == late.index[100]
    )


def test_always_long_is_invested_from_the_first_row_beside_weights(funds):
    held = gf.backtest(funds, EXAMPLES / "sixty_forty.py").holdings("always-long")
    assert held.sum(axis=1).min() > 0.9


@pytest.mark.parametrize("schedule", ["week-end", "month-end", "quarter-end", "year-end", "yearly"])
def test_a_signal_on_a_schedule_is_what_a_later_backtest_shows(funds, schedule):
    mix = {"mix": gf.Strategy(gf.Weights({"SPY": 0.6, "TLT": 0.4}), rebalance=schedule)}
    holdings = gf.backtest(funds, mix).holdings("mix")
    for day in ("2015-12-30", "2015-12-31", "2016-01-01", "2016-04-29"):
        assert gf.signal(funds[:day], mix)["position"].tolist() == holdings.loc[day].tolist()
    periods = funds.index.to_period(schedule[0].upper())
    expected = ~periods.duplicated(keep="last" if schedule.endswith("end") else "first")
    np.testing.assert_array_equal((holdings["SPY"] == 0.6)[1:], expected[1:-1])


def test_weights_run_on_their_own_tickers_days_whatever_else_is_stored(funds):
    short_spy = funds.assign(SPY=funds["SPY"][200:500])
    mix = gf.Weights({"EFA": 0.6, "TLT": 0.4})
    for weights in (mix, gf.Weights(lambda market: pd.DataFrame(mix.weights, market.dates))):
        result = gf.backtest(short_spy, {"mix": gf.Strategy(weights)})
        assert result.holdings("mix").index.equals(funds.index[:-1])
        assert result.run.strategies["buy-and-hold"].targets == ["EFA", "TLT"]


def test_targets_that_close_at_different_times_form_one_portfolio(prices):
    closes = {"SPY": "16:00 America/New_York", "A": "15:00 Asia/Tokyo"}
    strategies = {
        "mix": gf.Strategy(gf.Weights({"SPY": 0.6, "A": 0.4}), rebalance="month-end"),
        "top": gf.Strategy(lambda market: market.close.pct_change(), sizing=(gf.top(1), gf.cap(1))),
    }
    result = gf.backtest(prices[["SPY", "A"]], strategies, target="all", closes=closes)
    assert result.holdings("mix").iloc[0].tolist() == [0.6, 0.4]
    assert result.holdings("top").sum(axis=1).max() == 1
    np.testing.assert_allclose(result.holdings("buy-and-hold").sum(axis=1), 1)
    alone = gf.backtest(prices[["SPY", "A"]], {"mix": strategies["mix"]}, closes=closes)
    assert alone.holdings("mix").iloc[0].tolist() == [0.6, 0.4]


def test_interest_follows_a_calendar_with_many_holidays(make_prices):
    prices = make_prices(1300).iloc[np.arange(1300) % 15 > 0]
    result = gf.backtest(prices, {"idle": gf.Weights({"SPY": 0})}, risk_free=5)
    assert result.run.periods_per_year in (243, 244)
    assert result.summary["cagr"]["idle"] == pytest.approx(0.05, abs=3e-4)


def test_top_holds_the_highest_forecast():
    result = gf.backtest(
        read_case("top.csv"), CASES / "momentum.py", target="all", top=1, **SHORT_WINDOWS
    )
    assert (result.holdings("momentum")["STOCK"] == 1).all()


def test_top_and_bottom_are_the_true_ranks_on_every_day(make_prices):
    prices = make_prices(300, list("ABCDEFGH")) ** np.arange(1, 9)
    options = {"target": "all", "top": 3, "bottom": 2, "splits": False, **SHORT_WINDOWS}
    result = gf.backtest(prices, CASES / "momentum.py", **options)
    rank = prices.pct_change(5).rank(axis=1)[5:-1]
    np.testing.assert_allclose(result.holdings("momentum"), (rank > 5) / 3 - (rank <= 2) / 2)
    assert result.run.strategies["momentum"].benchmarks == ["cash"]


def test_forecasts_keep_their_ratio(prices):
    rule = gf.Strategy(lambda market: pd.DataFrame({"A": 0.9, "B": 0.1}, market.dates))
    held = gf.backtest(prices, {"r": rule}, target="A,B").holdings("r")
    np.testing.assert_allclose(held["A"] / held["B"], 9)


def test_a_halt_levers_nothing_and_its_end_changes_no_earlier_row():
    prices, options = (
        read_case("halt.csv"),
        {"target": "A,B", "cap": 1, "test": 20, **SHORT_WINDOWS},
    )
    result = gf.backtest(prices, CASES / "long.py", **options)
    halt = prices.index[prices["A"].isna()]
    for name in result.run.strategies:
        held = result.holdings(name)
        assert held.abs().sum(axis=1).max() <= 1 + 1e-12
        assert held["A"].min() > 0.3
        pd.testing.assert_frame_equal(result.run.get_table(name)["position"], held)
    expected_equity = (prices.iloc[-1] / prices.iloc[0]).mean()
    assert compute_equity(result, "buy-and-hold").iloc[-1] == pytest.approx(
        expected_equity, rel=1e-12
    )
    truncated = gf.backtest(prices[: halt[-1]], CASES / "long.py", **options)
    pd.testing.assert_frame_equal(truncated.holdings("long"), result.holdings("long")[: halt[-2]])


def test_a_missing_close_does_not_excuse_later_missing_forecasts(prices):
    def forecast_when_rising(market):
        change = market.close.pct_change(20)
        return change.where(change > 0)

    with_gap = prices.copy()
    with_gap.iloc[30, 0] = np.nan
    for data in (prices, with_gap):
        with pytest.raises(gf.UserError, match="forecasts NaN or infinity for A"):
            gf.backtest(data, gf.Strategy(forecast_when_rising, ["A"]), target="A,B")


def test_a_missing_close_does_not_stall_a_rolling_window(prices):
    prices.iloc[200, 0] = np.nan
    forecasts = gf.backtest(prices, CASES / "trend.py", target="A,B").forecasts("trend")["A"]
    filled = prices["A"].ffill()
    np.testing.assert_allclose(
        forecasts[prices.index[201] :], (filled / filled.rolling(100).mean() - 1)[201:-1]
    )
    assert forecasts[prices.index[200]] == forecasts[prices.index[199]]


def test_a_rule_holds_a_ticker_soon_after_it_lists(make_prices):
    prices = make_prices(1000)
    prices.iloc[:700, 0] = np.nan
    held = gf.backtest(prices, CASES / "trend.py", target="A,B").holdings("trend")["A"]
    assert held.ne(0).idxmax() == prices.index[799]


def test_ten_years_of_months_run_with_default_options():
    result = gf.backtest(read_case("monthly_ten_years.csv"), CASES / "long.py")
    assert result.run.periods_per_year == 12
    assert len(result.returns()) == len(read_case("monthly_ten_years.csv")) - 21


def test_a_series_that_nothing_reads_delays_no_test():
    daily = read_case("daily.csv")
    alone, with_indicator = (
        gf.backtest(prices, CASES / "long.py", target=daily.columns[0], **SHORT_WINDOWS).returns()
        for prices in (daily, daily.join(read_case("monthly_cpi.csv"), how="outer"))
    )
    pd.testing.assert_frame_equal(alone, with_indicator, check_freq=False)


def test_a_six_day_week_is_annualised_by_its_own_rows():
    result = gf.backtest(read_case("six_days.csv"), CASES / "long.py", risk_free=5, **SHORT_WINDOWS)
    assert result.summary["cagr"]["buy-and-hold"] == pytest.approx(0.10, abs=5e-4)
    rate = result.run.rate["2021-01-01":"2021-12-31"]
    assert (1 + rate).prod() == pytest.approx(1.05, abs=5e-4)


def test_returns_are_dated_at_the_end_of_their_period(prices):
    result = gf.backtest(prices, "always-long", cost_bps=0)
    np.testing.assert_allclose(
        result.returns()["buy-and-hold"], prices["SPY"].pct_change().dropna()
    )
    assert result.returns().index.equals(prices.index[1:])


def test_one_model_under_two_names_is_two_trials_and_one_rule_is_one(prices, small):
    rule = runpy.run_path(CASES / "momentum.py")["strategy"]
    result = gf.backtest(prices, {"base": "ridge", "twin": "ridge", "a": rule, "b": rule}, **small)
    assert result.run.strategies["base"].kind == "learned"
    assert len(result.run.strategies["base"].tried) == 3


@pytest.mark.parametrize("benchmark", ["TLT", "cash", "always-long", "mix", "object"])
def test_any_benchmark(funds, benchmark):
    mix = gf.Strategy(gf.Weights({"SPY": 0.6, "TLT": 0.4}))
    strategies = {"m": CASES / "momentum.py"} | ({"mix": mix} if benchmark == "mix" else {})
    result = gf.backtest(
        funds, strategies, benchmark=mix if benchmark == "object" else benchmark, risk_free=2
    )
    name = "benchmark" if benchmark == "object" else benchmark
    returns = result.returns()
    active = returns["m"] - returns[name]
    metrics = result.metrics.query("strategy == 'm' and rule == 'position'").iloc[0]
    assert metrics["tracking_error"] == pytest.approx(active.std() * 252**0.5)
    assert metrics["information_ratio"] == pytest.approx(active.mean() / active.std() * 252**0.5)
    assert result.verdicts.loc["m", "benchmark"] == name
    expected_returns = {"TLT": funds["TLT"].pct_change().iloc[-1], "cash": 1.02 ** (1 / 252) - 1}
    assert returns[name].iloc[-1] == pytest.approx(
        expected_returns.get(name, returns[name].iloc[-1])
    )


def test_a_market_neutral_portfolio_defaults_to_a_cash_benchmark(prices):
    for benchmark, expected in ((None, "cash"), ("SPY", "SPY")):
        options = {"target": "A,B,C", "market_neutral": True, "benchmark": benchmark}
        result = gf.backtest(prices, CASES / "momentum.py", **options)
        assert result.verdicts.loc["momentum", "benchmark"] == expected


def test_a_ticker_is_held_only_while_it_is_a_member(prices):
    days = prices.index
    spells = pd.DataFrame({"ticker": ["A", "B", "C"], "start": days[[0, 100, 0]]})
    spells["end"] = [pd.NaT, days[200], days[300]]
    prices.iloc[300:, 2] = np.nan
    result = gf.backtest(prices, CASES / "long.py", members=spells, **SHORT_WINDOWS)
    for name in result.run.strategies:
        held = result.holdings(name) != 0
        assert held.sum().to_dict() == {"A": 399, "B": 100, "C": 300}


def test_a_benchmark_and_a_hedge_need_not_be_members(prices):
    spells = pd.DataFrame({"ticker": ["A", "B"], "start": prices.index[0], "end": pd.NaT})
    prices.iloc[50, 3] = np.nan
    strategy = {"hedged": gf.Weights({"A": 1, "SPY": -1}), "long": CASES / "long.py"}
    for target in (None, "all"):
        result = gf.backtest(prices, strategy, members=spells, benchmark="SPY", target=target)
        np.testing.assert_allclose(result.holdings("SPY"), 1)
        assert result.holdings("hedged").iloc[-1].tolist() == [1, -1]
        assert result.holdings("long").any().loc[lambda held: held].index.tolist() == ["A", "B"]


def test_open_fills_move_the_label_and_impact_grows_with_the_root_of_capital(make_prices):
    close = make_prices()
    fields = {"close": close, "open": close.shift().bfill() * 1.001, "volume": close * 0 + 1e6}
    small, large = (
        gf.backtest(fields, CASES / "momentum.py", fill="open", impact=0.5, capital=capital)
        for capital in (1e6, 1e8)
    )
    label = small.run.get_table("momentum")["realized"]["SPY"]
    np.testing.assert_allclose(label, fields["open"]["SPY"].pct_change().shift(-2)[label.index])
    np.testing.assert_allclose(
        10 * small.costs("momentum")["impact"], large.costs("momentum")["impact"]
    )
    day, spy = close.index[300], close["SPY"][:301]
    traded = small.run.compute_ledger("momentum").traded.loc[day, "SPY"]
    move = 0.5 * spy.pct_change()[-60:].std() * np.sqrt(traded * 1e6 / (1e6 * spy[-20:].mean()))
    assert small.costs("momentum").loc[close.index[301], "impact"] == pytest.approx(traded * move)


def test_among_many_a_ticker_without_volume_is_taken_as_the_least_liquid(make_prices):
    close = make_prices(60, [f"T{number}" for number in range(25)])
    volume = (close * 0 + 1e6).assign(T0=0.0, T1=1e3)
    result = gf.backtest({"close": close, "volume": volume}, "always-long", target="all", impact=1)
    illiquidity = result.run.execution.illiquidity
    assert illiquidity["T0"][10:].tolist() == illiquidity["T1"][10:].tolist()


def test_a_step_can_know_the_terms_and_take_raw_forecasts(prices):
    def divide_by_cost(forecasts, market, terms):
        return forecasts / terms.costs.trading_rates(market.targets)

    rule = gf.Strategy(
        lambda market: market.close * 0 + 1e-4, sizing=(gf.unscaled(), divide_by_cost)
    )
    assert gf.signal(prices, rule, cost_bps={"SPY": 4})["position"].tolist() == [0.25]


def test_the_hash_of_always_long_ignores_unrelated_options(prices):
    runs = (gf.backtest(prices, "always-long", jobs=number, seed=number).run for number in (1, 2))
    assert len({run.strategies["always-long"].hash for run in runs}) == 1
