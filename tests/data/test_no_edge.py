"""Whole runs on random walks, in which a value that is read too early would show an edge."""

from pathlib import Path

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.data.alignment import align_dataset
from gfbacktest.data.importers.frames import build_dataset
from gfbacktest.data.leads import find_leads, is_profitable_difference

CASES = Path(__file__).parents[1] / "cases"
SHORT = {"train": 20, "valid": 10, "smooth": 1, "vol_target": 0, "cost_bps": 0}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def read_case(name):
    return pd.read_csv(CASES / name, index_col=0, parse_dates=True)


def compute_sharpe(prices, rule, **options):
    result = gf.backtest(prices, {"rule": gf.Strategy(rule)}, **SHORT | options)
    return result.summary.loc["rule", "sharpe"]


@pytest.fixture(scope="module")
def tokyo_and_new_york():
    """One walk, sampled at Tokyo's close and later the same day at New York's."""
    days = pd.date_range("2010-01-01", "2019-12-31")
    walk = 100 * np.exp(np.random.default_rng(0).normal(0, 0.007, 2 * len(days)).cumsum())
    prices = pd.DataFrame(walk.reshape(-1, 2), days, ["N225", "SPY"])
    open_days = [exchange_calendars.get_calendar(x, days[0], days[-1]) for x in ("XTKS", "XNYS")]
    return prices.where(np.column_stack([days.isin(x.sessions) for x in open_days])).dropna(
        how="all"
    )


def predict_from_gap(market):
    return (market.close["SPY"] / market.close["N225"] - 1).fillna(0)


@pytest.mark.parametrize("target", ["N225", "all"])
@pytest.mark.parametrize(
    "closes", [None, {"N225": "15:00 Asia/Tokyo", "SPY": "16:00 America/New_York"}]
)
def test_new_york_does_not_predict_tokyo(target, closes, tokyo_and_new_york):
    assert (
        compute_sharpe(tokyo_and_new_york, predict_from_gap, target=target, closes=closes) < 0.95
    )  # three standard errors


def test_only_a_rule_that_reads_a_foreign_series_waits_for_the_first_holidays(tokyo_and_new_york):
    def find_first_test_day(rule):
        result = gf.backtest(tokyo_and_new_york[:500], gf.Strategy(rule), target="N225", **SHORT)
        return result.returns().index[0]

    assert find_first_test_day(lambda market: market.close["N225"]) == tokyo_and_new_york.index[1]
    assert (
        pd.Timestamp("2010-03-23")
        < find_first_test_day(predict_from_gap)
        < pd.Timestamp("2010-04-10")
    )


def test_the_gap_is_an_edge_if_both_close_together(tokyo_and_new_york):
    assert (
        compute_sharpe(tokyo_and_new_york, predict_from_gap, target="N225", closes="12:00 UTC") > 5
    )


def test_a_weekly_bar_does_not_predict_its_week():
    def predict_from_bar_gap(market):
        return (market.close["BAR"].ffill() / market.close["SPY"] - 1).fillna(0)

    assert compute_sharpe(read_case("weekly_tuesday.csv"), predict_from_bar_gap) < 1.5


def test_a_monthly_mean_does_not_predict_its_month():
    prices = read_case("random_walk.csv")
    mean = prices["SPY"].resample("MS").mean().rename("MEAN") / 100

    def predict_from_mean(market):
        return (100 * market.rates["MEAN"] / market.close["SPY"] - 1).fillna(0)

    assert compute_sharpe(prices, predict_from_mean, risk_free=mean) < 1.25


def test_six_days_a_week_compound_to_the_true_year():
    result = gf.backtest(read_case("six_days.csv"), "buy-and-hold", **SHORT)
    assert result.summary.loc["buy-and-hold", "cagr"] == pytest.approx(0.1, abs=5e-4)


def test_a_weekly_asian_target_does_not_see_new_yorks_later_close(tokyo_and_new_york):
    prices = tokyo_and_new_york.copy()
    prices["N225"] = prices["N225"].where(prices.index.day_of_week == 4)
    assert compute_sharpe(prices, predict_from_gap, target="N225") < 0.95


def test_an_evening_indicator_does_not_predict_the_next_return():
    prices = read_case("random_walk.csv")
    indicators = {"FLOW": prices["SPY"].pct_change().shift(-1)}

    def follow_flow(market):
        return market.indicators["FLOW"].fillna(0)

    assert compute_sharpe(prices, follow_flow, indicators=indicators) < 1.25
    assert compute_sharpe(prices, follow_flow, indicators=indicators, delays=0) > 5


def list_leads(prices, **options):
    dataset = build_dataset(prices, **options)
    market = align_dataset(dataset, list(prices), []).market
    return [(lead.leader, lead.target) for lead in find_leads(market, list(prices), dataset)]


def test_a_lead_is_found_by_its_significance(tokyo_and_new_york):
    shared_days = tokyo_and_new_york.dropna()
    noise = np.exp(np.random.default_rng(1).normal(0, 0.025, len(shared_days)).cumsum())
    weak = shared_days.assign(SPY=shared_days["SPY"] * noise)  # a correlation of 0.18
    assert list_leads(shared_days) == list_leads(weak) == [("SPY", "N225")]
    assert list_leads(weak.assign(SPY=1 / weak["SPY"])) == [("SPY", "N225")]
    assert list_leads(shared_days, closes="16:00 UTC") == []


def test_a_strong_negative_lead_is_found_without_holidays(make_prices):
    returns = make_prices(1500, ["US", "JP"]).pct_change().fillna(0)
    returns["JP"] -= 0.35 * returns["US"].shift(fill_value=0)
    assert list_leads((1 + returns).cumprod()) == [("US", "JP")]


def test_a_rate_that_is_published_in_the_evening_leads():
    prices = read_case("random_walk.csv")
    rate = 3 + 10 * prices["SPY"].pct_change().shift(-1).rename("FLOW")
    assert list_leads(prices, rates=rate) == [("FLOW", "SPY")]


def test_only_a_position_that_follows_the_next_return_is_profitable():
    returns, noise = np.random.default_rng(0).normal(size=(2, 1000))
    assert is_profitable_difference(0.2 * returns + noise, returns)
    assert not is_profitable_difference(noise, returns)


def test_independent_walks_have_no_lead(make_prices):
    assert list_leads(make_prices(1000, [f"S{number}" for number in range(200)])) == []
