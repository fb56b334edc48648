"""Open assumptions, and the options that a strategy must not silently ignore."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.backtesting.defaults import select_default_models
from gfbacktest.config import Settings
from gfbacktest.data.dataset import Dataset
from gfbacktest.models import catalog

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
HOLD = gf.Strategy(gf.Weights({"A": 1.5, "B": -0.5}))


def compute_trend(market):
    return market.close.pct_change(20)


def list_assumptions(result):
    return [(n.code, n.subject) for n in result.run.manifest.notes if n.topic == "assumption"]


def test_the_cash_rate_is_open_until_it_is_stated_for_every_test_day(prices):
    late_rate = pd.Series(3.0, prices.index[200:])
    for risk_free, is_open in ((None, True), (late_rate, True), (0, False), (2, False)):
        result = gf.backtest(prices, HOLD, risk_free=risk_free)
        assert list_assumptions(result) == [("assumption.cash_rate", "")] * is_open


def test_an_index_that_nobody_leaves_is_an_open_assumption(prices):
    members = pd.DataFrame({"ticker": prices.columns, "start": prices.index[0], "end": pd.NaT})
    result = gf.backtest(prices, gf.Strategy(compute_trend), members=members, risk_free=0)
    assert list_assumptions(result) == [("assumption.survivors", "")]


def test_a_price_level_is_an_open_assumption_of_the_strategy_that_uses_it(prices):
    cheap = gf.Strategy(lambda market: -market.close)
    strategies = {
        "cheap": cheap,
        "trend": gf.Strategy(compute_trend),
        "both": gf.Strategy(gf.Composite({"cheap": (cheap, 1)})),
    }
    result = gf.backtest(prices, strategies, target="all", top=1, risk_free=0)
    assert set(list_assumptions(result)) == {
        ("assumption.price_level", n) for n in ("cheap", "both")
    }


def test_an_unaudited_part_makes_the_whole_unaudited(prices):
    rises_tomorrow = prices[["A"]].pct_change().shift(-1) > 0
    part = gf.Weights(lambda market: rises_tomorrow.loc[market.dates])
    result = gf.backtest(prices, {"it": gf.Strategy(gf.Composite({"part": (part, 1)}))})
    assert result.verdicts.loc["it", "outcome"] == "no verdict"


@pytest.mark.parametrize("strategy", [HOLD, gf.Strategy(compute_trend, sizing=gf.vol_target(0.5))])
def test_an_explicit_limit_holds_whatever_the_strategy_says(prices, strategy):
    def compute_holdings(**options):
        return gf.backtest(prices, {"it": strategy}, target="A,B", **options).holdings("it")

    assert compute_holdings().abs().sum(axis=1).max() >= 2
    assert compute_holdings(cap=0.5).abs().sum(axis=1).max() == pytest.approx(0.5)
    assert compute_holdings(long_only=True).min(axis=None) == 0
    assert compute_holdings(max_weight=0.3).abs().max(axis=None) == pytest.approx(0.3)
    np.testing.assert_allclose(compute_holdings(market_neutral=True).sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("strategy", "option", "value"),
    [(gf.Strategy(compute_trend, sizing=gf.cap(1)), "smooth", 5), (HOLD, "sizing", "optimal")],
)
def test_an_option_that_does_not_apply_is_reported(prices, strategy, option, value):
    result = gf.backtest(prices, {"it": strategy}, risk_free=0, **{option: value})
    (note,) = result.run.manifest.notes
    assert (note.code, note.subject) == ("forecast.sizing_ignored", "it")
    assert note.values == {"options": f"`{option}`"}


def test_top_holds_that_many_names_unless_smooth_is_given(prices):
    def count_names(**options):
        result = gf.backtest(prices, {"it": gf.Strategy(compute_trend)}, target="all", **options)
        return set((result.holdings("it") != 0).sum(axis=1))

    assert count_names(top=2) == {2}
    assert max(count_names(top=2, smooth=20)) > 2


def test_a_benchmark_with_missing_closes_has_no_tracking_error_to_its_own_prices(prices):
    prices["B"] = prices["A"].mask(np.arange(len(prices)) % 10 == 5)
    result = gf.backtest(prices, {"it": gf.Weights({"A": 1})}, benchmark="B", cost_bps=0)
    errors = result.metrics.groupby("strategy")["tracking_error"].max()
    assert errors[["it", "B"]].tolist() == pytest.approx([0, 0], abs=1e-12)


@pytest.mark.parametrize(("target_count", "expected"), [(99, "gfnn"), (100, "gfnn-deep")])
def test_a_wide_panel_has_pooled_default_models(target_count, expected):
    close = pd.DataFrame(1.0, pd.bdate_range("2020", periods=5), range(target_count)).add_prefix(
        "T"
    )
    models, _ = select_default_models(Settings(target=("all",)), Dataset({"close": close}))
    assert {"gfnn", "gfnn-deep"}.intersection(models) == {expected}


def test_a_default_model_that_is_too_large_is_left_out(monkeypatch):
    monkeypatch.setitem(catalog.MAX_PANEL_ROWS, "gfnn-deep", 499)
    close = pd.DataFrame(1.0, pd.bdate_range("2020", periods=5), range(100)).add_prefix("T")
    models, (note,) = select_default_models(Settings(target=("all",)), Dataset({"close": close}))
    assert (models, note.subject, note.values["row_count"]) == (["gfnn-pooled"], "gfnn-deep", 500)


@pytest.mark.parametrize(
    ("name", "arguments", "model", "target"),
    [
        ("market", (1, 0.5, 1500), "ridge", "INDEX"),
        ("panel", (0, 0.1, 1500, 40), "gfnn-pooled", "all"),
    ],
)
def test_a_planted_edge_is_better_with_nothing_stated(name, arguments, model, target):
    script = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / f"planted_{name}.py")
    prices, _ = script[f"generate_planted_{name}"](*arguments)
    result = gf.backtest(prices, model, target=target, seeds=1, jobs=1)
    assert result.verdicts.loc[model, "outcome"] == "better"
    assert list_assumptions(result) == [("assumption.cash_rate", "")]
