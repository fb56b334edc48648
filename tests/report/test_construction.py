"""The page's groups, constraints, trades, composites, currencies and margin."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import gfbacktest as gf


def parse_percent(text):
    return float(text.rstrip("%")) / 100


@pytest.fixture(scope="module")
def constrained_run(backtest, stocks, momentum):
    tickers = stocks.columns[:12]
    instruments = pd.DataFrame({"sector": ["Banks", "<Oil>", "Tech"] * 4, "name": tickers}, tickers)
    options = {
        "max_weight": 0.1,
        "neutral": "sector,beta",
        "max_turnover": 0.3,
        "rebalance": "weekly",
    }
    return backtest(
        stocks[tickers], {"momentum": momentum}, target="all", instruments=instruments, **options
    )


def test_constraints_table_matches_the_runs_record(constrained_run, render_page):
    page, record = render_page(constrained_run), constrained_run.extras["momentum", "constraints"]
    record = record.loc[constrained_run.execution.start : constrained_run.close.index[-2]]
    row = page.read_table("Constraints")["momentum"]
    assert row["Transfer coefficient"] == f"{record['transfer_coefficient'].mean():.2f}"
    assert row["Binding: max weight"] == f"{record['binds:max_weight'].mean():.1%}"
    assert "Net exposure to beta" in page.text
    assert "Constraints: " in page.first_screen


def test_weight_and_profit_by_group(constrained_run, render_page):
    page, ledger = render_page(constrained_run), constrained_run.compute_ledger("momentum")
    rows, banks = page.read_table("By sector"), ["S00", "S03", "S06", "S09"]
    assert set(rows) == {"Banks", "<Oil>", "Tech"}
    assert rows["Banks"]["Contribution"] == f"{252 * ledger.net[banks].sum(axis=1).mean():+.2%}"
    (weights,) = page.read_plot("Net weight by sector")
    np.testing.assert_allclose(weights["Banks"], ledger.held[banks].sum(axis=1), atol=1e-5)
    assert "By name" not in page.text


def test_trade_statistics_equal_those_of_get_trades(backtest, prices, render_page):
    def find_signals(market):
        returns = market.returns[market.targets]
        return returns > 0.01, returns < -0.015

    run = backtest(
        prices, {"rule": gf.Strategy(gf.EntryExit(find_signals, stop_loss=0.02))}, target="A,B"
    )
    trades = gf.Result(run).get_trades("rule").query("not is_open")
    wins, losses = trades.query("`return` > 0")["return"], trades.query("`return` <= 0")["return"]
    row = render_page(run).read_table("Trades")["rule"]
    assert row["Closed trades"] == str(len(trades))
    assert row["Win rate"] == f"{len(wins) / len(trades):.1%}"
    assert row["Payoff ratio"] == f"{-wins.mean() / losses.mean():.2f}"
    assert row["Holding time"] == f"{trades['periods'].mean():.1f}"


def test_parts_of_a_composite_sum_to_its_return(
    backtest, planted_prices, make_sign_strategy, render_page
):
    parts = {"skill": (make_sign_strategy("A"), 0.5), "noise": (make_sign_strategy("B"), 0.5)}
    page = render_page(
        backtest(planted_prices, {"both": gf.Strategy(gf.Composite(parts))}, cost_bps=5)
    )
    nets = {
        name: parse_percent(row["Net"]) for name, row in page.read_table("Parts of both").items()
    }
    total = nets.pop("Composite")
    assert sum(nets.values()) == pytest.approx(total, abs=3e-4)
    assert total == pytest.approx(
        parse_percent(page.read_table("Return decomposition")["both"]["Net"]), abs=1e-3
    )
    assert nets["Part: skill"] > 0.3 > nets["Part: noise"]
    assert nets["Saved by netting"] > 0


def test_currency_effect_and_margin(backtest, prices, render_page):
    instruments = pd.DataFrame({"currency": ["EUR", "USD"], "margin": [0.1, 0.3]}, ["A", "B"])
    strategies = {"mix": gf.Strategy(gf.Weights({"A": 0.5, "B": 0.5}))}
    fx = prices[["C"]].rename(columns={"C": "EURUSD"}) / 100
    run = backtest(
        prices[["A", "B"]],
        strategies,
        target="A,B",
        instruments=instruments,
        fx=fx,
        base_currency="USD",
    )
    page, ledger = render_page(run), run.compute_ledger("mix")
    expected = 252 * run.execution.compute_currency_returns(ledger)["A"].mean()
    assert abs(expected) > 0.005
    assert page.read_table("Return decomposition")["mix"]["Currency"] == f"{expected:+.1%}"
    assert page.read_table("Exposure and trading")["mix"]["Margin"] == "20.0%"
    assert "Margin in use" in page.text
    assert "Base currency USD" in page.first_screen


def test_families_factors_and_feature_names_are_shown(run, render_page):
    factor = {"share": 0.4, "assets": {"<A>": 0.9}, "features": {"momentum/return_20": -0.5}}
    extra = {"family_importance": {"momentum": 0.75, "volume": 0.25}, "factors": [factor]}
    page = render_page(replace(run, details=[details | extra for details in run.details]))
    assert "momentum 75.0% volume 25.0%" in page.text
    row = page.read_table("Cross-sectional factors of learner")["1"]
    assert list(row.values()) == ["40.0%", "<A> 0.90", "momentum/return_20 -0.50"]
    key = page.text.split("Feature names")[1]
    assert "A_1 The mean return of A over a 1-bar window" in key
    assert "20-row return" in key


def test_each_cost_model_has_its_own_column(backtest, prices, make_sign_strategy, render_page):
    class Fee:
        def __init__(self, name):
            self.name = name

        def compute_cost(self, activity):
            return 1e-4 * activity.sold

    options = {"cost_models": [Fee("stamp_duty"), Fee("net")], "sell_cost_bps": 9}
    run = backtest(prices, {"rule": make_sign_strategy("A")}, **options)
    page, ledger = render_page(run), run.compute_ledger("rule")
    row = page.read_table("Return decomposition")["rule"]
    expected = f"{-252 * ledger.costs['stamp_duty'].mean():+.2%}"
    assert (row["Stamp duty cost"], row["Net cost"]) == (expected, expected)
    assert row["Net"] == f"{252 * ledger.net_return.mean():+.1%}"
    by_cost = page.read_table("Sharpe by trading cost")["rule"]
    assert by_cost["As run"] == page.read_table("Net of costs")["rule"]["Sharpe"] != by_cost["2 bp"]


def test_models_within_a_combination_are_shown(backtest, prices, render_page):
    parts = {
        "one": (gf.Learned(Ridge(), {"alpha": gf.Choice(1.0, 2.0)}), 0.5),
        "two": (gf.Learned(Ridge(), pooled=True), 0.5),
    }
    page = render_page(backtest(prices, {"both": gf.Strategy(gf.Ensemble(parts))}, test=200))
    for text in ("Feature importance of both/one", "Folds of both/two", "Selected hyperparameters"):
        assert text in page.text
    assert "The residual" in page.text.split("Feature importance of both/two")[1]
