"""Whole pages, of ordinary runs and of odd ones."""

import copy
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import gfbacktest as gf
from gfbacktest.analysis import metrics
from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.report import plots
from gfbacktest.report.blocks import Section, Text
from gfbacktest.report.sections import holdings
from gfbacktest.report.terminal import render_summary


def test_first_screen_states_the_settings(run, page):
    span = f"{run.manifest.folds[0].test[0]} to {run.manifest.folds[-1].test[1]}"
    for expected in (span, "Costs 2 bp", "Lag 0", "2% a year", "Equity and drawdown"):
        assert expected in page.first_screen


def test_page_and_terminal_describe_targets_and_sizing(backtest, stocks, momentum, render_page):
    own = replace(momentum, targets=["S05", "S06"], sizing=gf.vol_target(0.07), rebalance="weekly")
    options = {"top": 3, "smooth": 7, "rebalance": "month-end", "market_neutral": True}
    run = backtest(stocks, {"usual": momentum, "own": own}, target="S00,S01,S02,S03", **options)
    for text in (
        render_page(run).first_screen,
        " ".join(render_summary(RunAnalysis([run])).split()),
    ):
        usual, own = (text.split("Trades ")[n] for n in (1, 2))
        for expected in (
            "S00, S01, S02, S03",
            "top 3",
            "7-period",
            "neutral",
            "20%",
            "month-end rebalancing",
        ):
            assert expected in usual
        for expected in ("S05, S06", "7% volatility", "weekly"):
            assert expected in own
        assert "top" not in own.split("weekly")[0]


def test_only_the_sections_that_apply_are_shown(backtest, prices, render_page):
    mix = gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}), rebalance="month-end")
    page = render_page(backtest(prices, {"mix": mix}, first_test=None))
    assert page.markup.count("<section") == 6
    assert not {"Sweep", "Forecasts", "Models"} & set(page.text.split())


def test_neutral_portfolio_shows_both_legs_and_latest_positions(portfolio_run, portfolio_page):
    held = portfolio_run.compute_ledger("momentum").held
    exposure, _ = portfolio_page.read_plot("Exposure and weights")
    np.testing.assert_allclose(exposure["long"], held.clip(lower=0).sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(exposure["short"], held.clip(upper=0).sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(exposure["gross"], held.abs().sum(axis=1), atol=1e-4)
    latest = portfolio_page.text.split(f"Positions on {held.index[-1].date()}")[1]
    assert all(f"{name} {weight:+.2%}" in latest for name, weight in held.iloc[-1].items())


def test_packed_weights_fit_the_budget_and_keep_the_last_date(portfolio_run, monkeypatch):
    held = portfolio_run.compute_ledger("momentum").held
    monkeypatch.setattr(holdings, "MAX_PACKED_BYTES", 4000)
    packed = holdings.pack_weights(held, portfolio_count=1)
    assert len(packed["weightDeltas"]) <= 4000 * 4 / 3 + 4
    assert pd.Timestamp(sum(packed["dayDeltas"]), unit="D") == held.index[-1]


def test_last_of_many_strategies_is_named_and_drawn(
    backtest, planted_prices, make_sign_strategy, render_page
):
    strategies = {f"random-{n}": make_sign_strategy("B", 1 + n / 10) for n in range(11)}
    page = render_page(backtest(planted_prices, strategies | {"winner": make_sign_strategy("A")}))
    assert "1 of the 12 strategies beat being long, after costs: winner." in page.first_screen
    first = page.markup.split("<h3>Equity and drawdown</h3>")[1].split("</figure>")[0]
    assert first.count('aria-pressed="false"') == 2
    assert '<g data-line="11" stroke="#88ccee">' in first


def test_each_model_has_its_own_count_of_features(backtest, prices, render_page):
    few = gf.Learned(Ridge(), features=lambda market: market.returns[["A", "B"]])
    page = render_page(
        backtest(prices, {"few": gf.Strategy(few), "many": gf.Strategy(gf.Learned(Ridge()))})
    )
    row = page.read_table("Windows")["0"]
    assert (row["Features of few"], row["Features of many"]) == ("2", "15")


def test_calibrated_sizing_reports_a_low_risk_share(backtest, planted_prices, render_page):
    rules = {
        n: gf.Strategy(lambda market, s=s: s * market.returns["A"])
        for n, s in [("right", 1), ("wrong", -1)]
    }
    run = backtest(planted_prices, rules, sizing="calibrated")
    page = render_page(run)
    right, wrong = page.first_screen.split("wrong", 1)
    assert "share of portfolio risk" not in right
    assert "share of portfolio risk" in wrong
    assert "share of portfolio risk" in render_summary(RunAnalysis([run])).split("wrong: ")[-1]
    rows = page.read_table("Calibrated sizing")
    assert abs(float(rows["wrong"]["Tilt"][:-1])) < 3 < float(rows["right"]["Tilt"][:-1])
    assert rows["right"]["Net"] == page.read_table("Return decomposition")["right"]["Net"]
    (trust,) = page.read_plot("Forecast&#39;s share of portfolio risk")
    np.testing.assert_allclose(
        trust["right"], run.extras["right", "sizing"].trust[trust.index], atol=1e-4
    )


def test_page_shows_command_hashes_and_audit(run, page):
    manifest = run.manifest
    for expected in (
        manifest.command,
        manifest.data.hashes["SPY"][:16],
        manifest.versions["numpy"],
    ):
        assert expected in page.text
    assert f"passed, truncated at {manifest.audit[0].cuts:,} of" in page.text


def test_equity_starts_at_one_and_ends_at_the_compounded_return(run, page):
    equity = page.read_plot("Equity and drawdown")[0]["random"]
    final = (1 + run.compute_ledger("random").net_return).prod()
    assert equity.iloc[[0, -1]].tolist() == pytest.approx([1, final], rel=1e-4)


def test_downsampling_keeps_values_and_the_maximum_drawdown(run, render_page, monkeypatch):
    monkeypatch.setattr(plots, "MAX_ZOOM_POINT_COUNT", 100)
    monkeypatch.setattr(plots, "MAX_STATIC_DATE_COUNT", 100)
    monkeypatch.setattr(plots, "SEGMENT_COUNT", 3)
    page = render_page(run)
    displayed = page.read_plot("Equity and drawdown")[1]["random"].iloc[1:]
    true = metrics.compute_drawdown(gf.Result(run).returns()["random"])
    assert len(displayed) < len(true) / 3
    np.testing.assert_allclose(displayed, true[displayed.index], atol=1e-4)
    assert {true.idxmin(), true.index[-1]} <= set(displayed.index)
    assert "one date in 7" in page.text


def test_warnings_and_extra_sections_come_first(run, render_page):
    notes = [Diagnostic("data.possible_split", Severity.NOTICE, "A", "a likely split")]
    flagged = replace(run, manifest=run.manifest.model_copy(update={"notes": notes}))
    text = render_page(flagged, extra=[Section("", [Text("Added.")])], title="Study").text
    order = ["Study", "A: a likely split", "Added.", "Return decomposition"]
    assert sorted(order, key=text.index) == order


@pytest.mark.parametrize("days", [1, 2, 25])
def test_very_short_runs(backtest, prices, render_page, days):
    page = render_page(backtest(prices.iloc[: 247 + days], ["lasso"]))
    assert "No verdict can be given" in page.text
    assert (page.read_table("Net of costs")["lasso"]["Sharpe"] == "n/a") == (days == 1)


def test_constant_forecasts_and_cash(backtest, prices, make_sign_strategy, render_page):
    strategies = {
        "mean": gf.Strategy(gf.Learned(DummyRegressor())),
        "cash": make_sign_strategy("A", 0),
    }
    page = render_page(backtest(prices, strategies, test=200))
    skill = page.read_table("Time-series skill")["mean"]
    assert (skill["IC"], skill["Clark-West"], skill["Constant folds"]) == (
        "n/a",
        "n/a",
        "1 of 1",
    )
    assert page.read_table("Net of costs")["cash"]["Sharpe"] == "n/a"


def test_constant_target_price(backtest, prices, render_page):
    page = render_page(backtest(prices.assign(SPY=100.0), ["lasso"], cost_bps=0))
    assert {row["Sharpe"] for row in page.read_table("Net of costs").values()} == {"n/a"}


def test_ruin(backtest, prices, make_sign_strategy, render_page):
    page = render_page(backtest(prices, {"levered": make_sign_strategy("A", 200)}))
    assert "levered was ruined on" in page.text
    assert page.read_table("Net of costs")["levered"]["CAGR"] == "-100.0%"
    assert page.read_table("Deflated Sharpe")["levered"]["Deflated"] == "n/a"
    equity = page.read_plot("Equity and drawdown")[0]["levered"].dropna()
    assert equity.iloc[-1] == 0
    assert f"ruined on {equity.index[-1].date()}" in page.first_screen


@pytest.mark.parametrize(("freq", "span"), [("W", "153 weeks, 2.9 years"), ("D", "0.4 years")])
def test_other_calendars(backtest, make_prices, make_sign_strategy, render_page, freq, span):
    assert (
        span
        in render_page(backtest(make_prices(freq=freq), {"rule": make_sign_strategy("A")})).text
    )


def test_baselines_alone(backtest, prices, render_page):
    assert "Only the baselines were run" in render_page(backtest(prices, ["always-long"])).text


def test_several_targets_one_of_them_late(backtest, make_prices, render_page):
    prices = make_prices(rows=600)
    prices.loc[: prices.index[300], "B"] = None
    run = backtest(prices, ["ridge"], target="A,B", universe="C,SPY")
    page = render_page(run)
    shares = [
        float(row["Contribution"].rstrip("%")) for row in page.read_table("By target").values()
    ]
    assert sum(shares) == pytest.approx(
        100 * 252 * run.compute_ledger("ridge").net_return.mean(), abs=0.02
    )
    assert "B joined as a target" in page.text


def test_model_details_are_plotted(backtest, prices, render_page):
    page = render_page(backtest(prices, ["pca-nn-pca-add", "lasso", "gfnn"], test=200, trials=1))
    for title in ("Training curves of", "Explained variance in", "Factor loadings of"):
        assert f"{title} pca-nn-pca-add" in page.text
    for expected in (
        "Additive components of pca",
        "Features selected by lasso",
        "Ensemble weights of gfnn",
    ):
        assert expected in page.text
    assert "details are malformed" not in page.text


def test_planted_feature_has_the_highest_importance(page):
    listed = page.text.split("Feature importance of learner")[1].split("SPY.")[1]
    assert listed.split()[0] == "A_1"


def test_malformed_details_omit_only_their_chart(run, render_page):
    odd = replace(run, details=copy.deepcopy(run.details))
    odd.details[-1] |= {"loadings": [[1, 2]], "curves": "none", "components": [{"x": [1]}]}
    page = render_page(odd)
    assert page.text.count("details are malformed") == 3
    assert "Features selected by learner" in page.text


def test_longer_horizon_and_hyperparameters_that_are_not_numbers(backtest, prices, render_page):
    space = {"max_depth": gf.Choice(None, 2), "splitter": gf.Choice("best", "random")}
    tree = gf.Strategy(gf.Learned(DecisionTreeRegressor(), space, horizon=5))
    run = backtest(prices, {"tree": tree}, lag=3, expanding=True)
    chosen = render_page(run).read_table("Selected hyperparameters")
    assert [row["splitter"] for row in chosen.values()] == run.fits["splitter"].tolist()


def test_first_screen_and_terminal_define_always_long_with_its_leverage(run, page):
    leverage = run.compute_ledger("always-long").held["SPY"].abs().mean()
    expected = f"A constant long forecast, sized as follows; mean gross leverage {leverage:.2f}x"
    assert expected in page.first_screen
    assert expected in " ".join(render_summary(RunAnalysis([run])).split())


def test_folds_of_a_pooled_model_are_drawn_as_trained(backtest, prices, render_page):
    learners = {"pooled": gf.Learned(Ridge(), pooled=True), "single": gf.Learned(Ridge())}
    page = render_page(
        backtest(prices, {n: gf.Strategy(m) for n, m in learners.items()}, target="A,B")
    )
    start_counts = {}
    for name in learners:
        markup = page.markup.split(f"<h3>Folds of {name}</h3>")[1].split("</figure>")[0]
        training = markup.split('data-line="0"')[1]
        start_counts[name] = len(set(re.findall(r"M(\d+) ", training)))
    assert start_counts == {"pooled": 1, "single": 3}


def test_folds_of_a_stepwise_model_have_no_validation_window(backtest, prices, render_page):
    run = backtest(prices, ["gfnn-pooled"], target="A,B", sizing="paper")
    fold, row = run.manifest.folds[1], render_page(run).read_table("Windows")["1"]
    assert row["Training"] == f"{run.manifest.data.first} to {fold.valid[1]}"
    assert row["Validation"] == "none"
