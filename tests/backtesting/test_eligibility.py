"""Stored forecasts, and targets that are not eligible on a day."""

import numpy as np
import pytest

import gfbacktest as gf
from gfbacktest.backtesting.provenance import compare_manifests

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TOP = {"target": "A,B,C", "top": 1, "vol_target": 0}


def rank_by_name(market):
    return 0 * market.close + [4, 3, 2, 1]


def get_note(result, code):
    (note,) = (note for note in result.run.manifest.notes if note.code == code)
    return note


def test_a_stored_forecast_is_traded_once_known_and_until_it_expires(prices):
    scores = (0 * prices + [3, 2, 1, 0]).iloc[:350]
    scores.iloc[200:, 0] = np.nan
    result = gf.backtest(
        prices, {"it": gf.Strategy(gf.Forecasts("s"))}, fields={"s": scores}, **TOP
    )
    holdings = result.holdings("it")
    assert holdings.index[0] == prices.index[1]
    assert holdings.loc[: prices.index[200], "A"].eq(1).all()
    assert holdings.loc[prices.index[210] : prices.index[350], "B"].eq(1).all()
    assert not holdings.loc[prices.index[360] :].any(axis=None)
    assert result.run.strategies["it"].is_external
    assert get_note(result, "gap.not_eligible").values["empty_day_count"] > 40


def test_a_field_without_the_targets_is_named(prices):
    with pytest.raises(gf.UserError, match="field 's' has no value for any target"):
        gf.backtest(prices, gf.Strategy(gf.Forecasts("s")), fields={"s": prices[["A"]]})


def test_a_rule_that_reads_an_expired_field_holds_cash(prices):
    rule = gf.Strategy(lambda market: market.fields["s"] + 0 * market.close)
    result = gf.backtest(prices, {"it": rule}, fields={"s": (0 * prices + 1)[:300]}, **TOP)
    assert result.holdings("it").sum(axis=1).iloc[[250, -1]].tolist() == pytest.approx([1, 0])


def test_nan_for_some_targets_makes_them_ineligible(prices):
    def exclude_after_a_fall(market):
        return rank_by_name(market).mask((market.returns < 0) & (market.close.columns == "A"))

    result = gf.backtest(prices, {"it": gf.Strategy(exclude_after_a_fall)}, **TOP)
    holdings = result.holdings("it")
    has_fallen = prices["A"].pct_change()[holdings.index] < 0
    np.testing.assert_array_equal(holdings[["A", "B"]], np.column_stack([~has_fallen, has_fallen]))
    note = get_note(result, "gap.not_eligible")
    assert note.values["target_count"] == 1
    assert note.values["share"] == pytest.approx(has_fallen.mean(), abs=0.01)


def test_eligible_applies_to_a_model_and_is_audited(prices, small):
    def run_backtest(eligible):
        strategy = gf.Strategy(gf.Ensemble({"ar": ("ar", 1)}), eligible=eligible)
        return gf.backtest(prices, {"it": strategy}, vol_target=0, **small)

    holdings = run_backtest(lambda market: market.returns > 0).holdings("it")["SPY"]
    np.testing.assert_array_equal(holdings != 0, prices["SPY"].pct_change()[holdings.index] > 0)
    with pytest.raises(gf.LookAheadError):
        run_backtest(lambda market: market.returns.shift(-1) > 0)


def test_eligibility_holds_between_its_dates_and_delays_the_test(prices):
    def select_seasoned(market):
        return market.close.shift(100).notna()[market.schedule("month-end")]

    strategy = gf.Strategy(gf.Weights({"A": 1}), eligible=select_seasoned)
    holdings = gf.backtest(prices, {"it": strategy}).holdings("it")
    assert str(holdings.index[0].date()) == "2015-05-29"
    assert holdings["A"].eq(1).all()


def test_a_changed_field_is_reported_when_a_run_is_repeated(prices):
    strategy = gf.Strategy(gf.Forecasts("s"))
    original, same, changed = (
        gf.backtest(prices, strategy, fields={"s": scale * prices}).run.manifest
        for scale in (1, 1, 2)
    )
    assert compare_manifests(same, original) == []
    assert [note.subject for note in compare_manifests(changed, original)] == ["field s"]
