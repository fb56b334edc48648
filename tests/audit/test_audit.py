import functools
import itertools
import os
import re
import shutil
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import filtfilt, lfilter
from sklearn.base import BaseEstimator

import gfbacktest as gf
from gfbacktest.audit import auditor as audit
from gfbacktest.audit import budget, cache
from gfbacktest.audit.budget import REDUCED_BUDGET
from gfbacktest.audit.calls import Call
from gfbacktest.audit.truncation import TruncationTest
from gfbacktest.introspection import hashing
from gfbacktest.lazy import LazyMapping

GAP, CRASH, ODD_DAY = 171, 233, 197


def interpolate_gaps(market):
    return market.close.interpolate()


def subtract_cached_mean(market, memory={}):  # noqa: B006
    return market.close - memory.setdefault("mean", market.close.mean())


class FittedOnFirstUse:
    def __call__(self, market):
        self.scale = getattr(self, "scale", market.returns.std())
        return market.returns / self.scale


def compute_rare_leak(market):
    """It knows tomorrow on the one day when that lies in a narrow band of ordinary sizes."""
    returns = market.returns["SPY"]
    return returns.rolling(5).mean().mask(returns.shift(-1).between(0.0050, 0.0055), 0)


LEAKS = {
    "a remembered mean": subtract_cached_mean,
    "an object fitted on first use": FittedOnFirstUse(),
    "a rare, ordinary event": compute_rare_leak,
    "tomorrow": lambda m: m.returns.shift(-1),
    "tomorrow, filled": lambda m: np.sign(m.returns.shift(-1)).fillna(1),
    "negative period": lambda m: m.close.pct_change(-5).fillna(0),
    "centred window": lambda m: m.close.rolling(5, center=True, min_periods=1).mean(),
    "whole-sample z-score": lambda m: (m.returns - m.returns.mean()) / m.returns.std(),
    "whole-sample rank": lambda m: m.close.rank(pct=True),
    "whole-sample quantile": lambda m: m.returns.clip(upper=m.returns.quantile(0.99), axis=1),
    "last price": lambda m: m.close / m.close.iloc[-1],
    "month's mean": lambda m: m.returns.groupby(m.dates.to_period("M")).transform("mean"),
    "month's close from its start": lambda m: (
        m.close.resample("MS").last().reindex(m.dates, method="ffill")
    ),
    "backward fill over one gap": lambda m: m.close[["A"]].bfill().pct_change(5),
    "interpolation": interpolate_gaps,
    "dodging one crash": lambda m: 1 - (m.returns["SPY"].shift(-1) < -0.1),
    "one ordinary day": lambda m: m.returns["SPY"].mask(
        np.arange(len(m.dates)) == ODD_DAY, 50 * m.returns["SPY"].shift(-1)
    ),
    "two-sided filter": lambda m: filtfilt([0.2], [1, -0.8], m.close["SPY"]),
    "reversed maximum": lambda m: m.close[::-1].cummax()[::-1],
    "whole-sample trend": lambda m: np.polyval(
        np.polyfit(range(len(m.dates)), m.close["SPY"], 1), range(len(m.dates))
    ),
    "survivors only": lambda m: m.close.dropna(axis=1),
    "wrapped round": lambda m: np.roll(m.close["SPY"], -1),
    "a trace": lambda m: m.returns + 1e-4 * m.returns.shift(-1).fillna(0),
    "wrapped as a built in": functools.wraps(gf.moving_averages)(lambda m: m.close.shift(-1)),
}


def fit_monthly_regression(market):
    returns = market.returns.fillna(0)
    slopes = {
        returns.index[row]: np.polyfit(returns["A"][: row - 1], returns["SPY"][1:row], 1)[0]
        for row in range(60, len(returns), 60)
    }
    return returns["A"] * pd.Series(slopes).reindex(returns.index).ffill()


def replace_input_column(market):
    market.close["SPY"] = market.close["SPY"].diff()
    return market.close


def require_history(market):
    assert len(market.close) > 150
    return market.close.pct_change(150)


CAUSAL_FUNCTIONS = {
    "momentum": lambda m: m.close.pct_change(126),
    "yesterday": lambda m: m.returns.shift(1),
    "crossover": lambda m: m.close.rolling(5).mean() > m.close.rolling(50).mean(),
    "ewm": lambda m: m.returns.ewm(halflife=10).std(),
    "expanding z-score": lambda m: (
        (m.close - m.close.expanding().mean()) / m.close.expanding().std()
    ),
    "rolling rank": lambda m: m.close.rolling(30).rank(pct=True),
    "rolling skew": lambda m: m.close.rolling(30).skew(),
    "rolling correlation": lambda m: m.returns["B"].rolling(40).corr(m.returns["SPY"]),
    "cross-sectional rank": lambda m: m.returns.rank(axis=1),
    "drawdown": lambda m: m.close / m.close.cummax() - 1,
    "forward fill": lambda m: m.close.ffill().pct_change(5),
    "last month's close": lambda m: m.close.resample("ME").last().reindex(m.dates, method="ffill"),
    "months spread over days": lambda m: m.close.resample("ME").last().resample("D").ffill(),
    "month to date": lambda m: m.returns.groupby(m.dates.to_period("M")).cumsum(),
    "weekday": lambda m: pd.Series(m.dates.day_of_week, m.dates),
    "dropped rows": lambda m: m.close.pct_change(20).dropna(),
    "columns as they list": lambda m: m.close.dropna(axis=1, how="all"),
    "one-sided filter": lambda m: lfilter([0.2], [1, -0.8], m.close["SPY"]),
    "matrix product": lambda m: (
        m.returns.fillna(0).to_numpy("float32") @ np.float32([0.3, -1, 2, 1])
    ),
    "seeded noise": lambda m: np.random.default_rng(0).normal(size=len(m.dates)),
    "division by zero": lambda m: 1 / np.floor(m.returns * 100),
    "refitted regression": fit_monthly_regression,
    "overwrites its input": replace_input_column,
    "needs history": require_history,
    "the default features": lambda m: gf.moving_averages(m),
}


@pytest.fixture
def market(make_prices, make_market):
    prices = make_prices(260)
    prices.iloc[GAP, 0] = prices.iloc[:140, 2] = np.nan
    prices.iloc[CRASH:, 3] *= 0.8
    return make_market(prices)


def audit_rule(function, market, weights=None, **options):
    auditor = audit.Auditor(market.dates[126], market.dates[160], **options)
    auditor.evaluate(Call("mine", "rule", function, market, weights))
    return auditor.records


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_caught_within_the_reduced_budget(name, market, monkeypatch):
    monkeypatch.setattr(budget, "select_budget", lambda *_: REDUCED_BUDGET)
    with pytest.raises(gf.LookAheadError, match=r"look-ahead: when the history ends on 201\d-"):
        audit_rule(LEAKS[name], market)


@pytest.mark.parametrize("name", CAUSAL_FUNCTIONS)
def test_a_causal_function_passes_at_every_day(name, market):
    before = market.close.copy()
    [record] = audit_rule(CAUSAL_FUNCTIONS[name], market, every_day=True)
    assert record.cuts == record.days == 133
    assert not record.uses_price_levels
    pd.testing.assert_frame_equal(market.close, before)


@pytest.mark.parametrize(
    "step",
    [gf.smooth(), gf.vol_target(), gf.cap(1), gf.top(2), gf.long_only(), gf.market_neutral()],
)
def test_the_built_in_steps_pass_at_every_day(step, market):
    weights = 100 * market.returns[126:]
    [record] = audit_rule(lambda w, m: step(w, m), market, weights, every_day=True)
    assert record.cuts == 133


def test_the_error_names_function_column_and_date(market):
    day = f"{market.dates[GAP]:%Y-%m-%d}"
    with pytest.raises(
        gf.LookAheadError, match=f"`interpolate_gaps` of 'mine'.*column 'A' on {day}"
    ):
        audit_rule(interpolate_gaps, market)


def test_the_full_audit_finds_a_leak_that_nothing_points_to(market, monkeypatch):
    def compute_faint_leak(m):
        trace = 1e-2 * m.returns["SPY"].shift(-1).fillna(0) * (np.arange(len(m.dates)) == ODD_DAY)
        return m.returns["SPY"].fillna(0).ewm(halflife=50).std() * 100 + trace

    monkeypatch.setattr(budget, "select_budget", lambda *_: REDUCED_BUDGET)
    assert audit_rule(compute_faint_leak, market)[0].cuts == REDUCED_BUDGET.cutoff_count
    with pytest.raises(gf.LookAheadError, match=f"{market.dates[ODD_DAY]:%Y-%m-%d}"):
        audit_rule(compute_faint_leak, market, every_day=True)


def test_prices_from_outside_the_market_are_noticed(market):
    everything = market.close
    with pytest.raises(gf.LookAheadError, match="still gives a row"):
        audit_rule(lambda m: everything.pct_change(), market)
    with pytest.raises(gf.LookAheadError, match="but with later data"):
        audit_rule(lambda m: m.close / everything.mean(), market)


def test_outside_data_runs_but_is_not_audited(market):
    index, meetings = market.close["B"], pd.Series(True, market.dates[::40])

    def compute_forecast(m):
        to_next_meeting = meetings.index.searchsorted(m.dates) == len(meetings)
        return index.pct_change(5).reindex(m.dates) + to_next_meeting

    [record] = audit_rule(compute_forecast, market, every_day=True)
    assert (record.cuts, record.unaudited) == (133, "it uses dated data from outside the market")


def test_a_step_that_knows_one_later_weight_is_caught(market, monkeypatch):
    monkeypatch.setattr(budget, "select_budget", lambda *_: REDUCED_BUDGET)
    weights = 100 * market.returns[["SPY"]][126:]
    with pytest.raises(gf.LookAheadError):
        audit_rule(lambda w, m: w.mask(w.shift(-1).sub(0.525).abs() < 0.025, 0), market, weights)


def test_a_shared_generator_gets_advice_that_works(market):
    rng = np.random.default_rng(0)
    with pytest.raises(gf.UserError, match="generator inside the function, with a fixed seed"):
        audit_rule(lambda m: rng.normal(size=len(m.dates)), market)
    [record] = audit_rule(lambda m: np.random.default_rng(0).normal(size=len(m.dates)), market)
    assert record.unaudited is None


def test_failing_on_a_cut_history_fails_the_audit(market):
    with pytest.raises(gf.UserError, match=r"IndexError.*test_audit.py, line.*look-ahead audit"):
        audit_rule(lambda m: m.close / m.close.iloc[259], market)


@pytest.fixture
def audits(monkeypatch):
    """Grows by one for each audit that is not served from the cache."""
    calls, cut = [], TruncationTest.run_cutoffs
    monkeypatch.setattr(
        TruncationTest, "run_cutoffs", lambda *given: calls.append(1) or cut(*given)
    )
    monkeypatch.setattr(budget, "select_budget", lambda *_: REDUCED_BUDGET)
    return calls


def test_a_cached_audit_is_valid_until_the_code_or_the_data_changes(market, tmp_path, audits):
    first, again = (
        audit_rule(CAUSAL_FUNCTIONS["momentum"], market, cache=tmp_path) for _ in range(2)
    )
    assert (len(audits), again) == (1, first)
    audit_rule(CAUSAL_FUNCTIONS["momentum"], market, cache=tmp_path, every_day=True)
    audit_rule(CAUSAL_FUNCTIONS["yesterday"], market, cache=tmp_path)
    audit_rule(CAUSAL_FUNCTIONS["momentum"], market.until(market.dates[-2]), cache=tmp_path)
    assert len(audits) == 4


def test_a_cached_audit_expires_when_the_audits_own_code_changes(
    market, tmp_path, audits, monkeypatch
):
    shutil.copytree(hashing.PACKAGE_DIRECTORY / "audit", tmp_path / "package" / "audit")
    monkeypatch.setattr(hashing, "PACKAGE_DIRECTORY", tmp_path / "package")
    monkeypatch.setattr(cache, "hash_source", hashing.hash_source.__wrapped__)
    for _ in range(2):
        audit_rule(CAUSAL_FUNCTIONS["momentum"], market, cache=tmp_path)
    with (tmp_path / "package" / "audit" / "mismatches.py").open("a") as file:
        file.write("RELATIVE_TOLERANCE = 1e-7")
    audit_rule(CAUSAL_FUNCTIONS["momentum"], market, cache=tmp_path)
    assert len(audits) == 2


def with_fields(market, **makers):
    makers = {name: functools.partial(market.fields.get, name) for name in market.fields} | makers
    return replace(market, fields=LazyMapping(makers, lambda name: makers[name]()))


def test_a_new_field_is_hashed_if_it_is_read_and_not_loaded_otherwise(market, tmp_path, audits):
    def compute_forecast(m):
        return m.fields["yield"] > 0

    for scale in (1, 1, 2):  # the result is the same each time
        known = {"yield": lambda scale=scale: scale * market.close, "volume": pytest.fail}
        audit_rule(compute_forecast, with_fields(market, **known), cache=tmp_path)
    assert len(audits) == 2


@pytest.mark.parametrize("kind", ["level", "signed", "flag"])
def test_a_new_field_is_perturbed_and_truncated(kind, make_market, make_prices):
    market = make_market(make_prices(3000))
    other = make_prices(3000, seed=1)
    field = {"level": other, "signed": other.pct_change(), "flag": other.pct_change() > 0}[kind]

    def compute_forecast(m):
        values = m.fields["new"]["A"].astype(float)
        return values.rolling(30).mean().mask(np.arange(len(values)) == 1777, values.shift(-1))

    with pytest.raises(gf.LookAheadError, match=f"{market.dates[1777]:%Y-%m-%d}"):
        audit_rule(compute_forecast, with_fields(market, new=lambda: field))


def test_a_slower_machine_cuts_the_same_days(make_market, make_prices, monkeypatch, capfd):
    market = make_market(make_prices(1000))

    def compute_forecast(m):
        os.write(1, b"%d " % len(m.dates))
        return m.returns

    fast = audit_rule(compute_forecast, market), capfd.readouterr().out
    for clock in ("monotonic", "perf_counter", "process_time", "thread_time"):
        monkeypatch.setattr(time, clock, functools.partial(next, itertools.count(0, 60)))
    assert (audit_rule(compute_forecast, market), capfd.readouterr().out) == fast
    assert fast[0][0].cuts == 100


def test_a_function_that_loops_over_days_is_cut_less(make_market, make_prices, monkeypatch):
    monkeypatch.setattr(budget, "MAX_VECTORIZED_CALL_COUNT", 3000)
    market = make_market(make_prices(1000))
    looping = audit_rule(lambda m: m.close.rolling(5).apply(lambda x: x[0], raw=True), market)
    assert (looping[0].cuts, audit_rule(CAUSAL_FUNCTIONS["crossover"], market)[0].cuts) == (
        REDUCED_BUDGET.cutoff_count,
        100,
    )


def audit_weights(function, market):
    auditor = audit.Auditor(market.dates[0], market.dates[0], every_day=True)
    return auditor.evaluate(Call("mine", "weights function", function, market))


def test_weights_hold_between_stated_rows_and_may_gain_columns(market):
    def select_best_ticker(m):
        moves = m.close.pct_change(20).iloc[20:][m.schedule("month-end").iloc[20:]]
        return pd.get_dummies(moves.idxmax(axis=1)).loc[moves.index[0] :]  # fails with no row

    totals = audit_weights(select_best_ticker, market).sum(axis=1, min_count=1)
    assert totals[:"2015-02-26"].isna().all()
    assert (totals["2015-02-27":] == 1).all()


def test_a_month_that_ends_on_a_weekend_counts_on_its_last_trading_day(market):
    spy = market.close["SPY"]
    ends = audit_weights(lambda m: m.close.resample("ME").last(), market)["SPY"]
    assert ends["2015-05-28":"2015-06-01"].tolist() == [spy["2015-04-30"], *[spy["2015-05-29"]] * 2]
    starts = audit_weights(lambda m: m.close[["SPY"]].resample("MS").first(), market)["SPY"]
    assert starts["2015-07-31":"2015-08-03"].tolist() == [spy["2015-07-01"], spy["2015-08-03"]]
    days = audit_weights(lambda m: m.close.resample("D").last(), market)["SPY"]
    assert days.tolist() == spy.tolist()
    with pytest.raises(gf.LookAheadError):
        audit_weights(lambda m: m.close.resample("ME", label="left").last(), market)


def test_a_misspelt_series_suggests_the_stored_names(market):
    stored = with_fields(market, indicators=lambda: market.close[["A"]].set_axis(["vix"], axis=1))
    with pytest.raises(gf.UserError, match=r"market.indicators: 'VIX'. Did you mean 'vix'"):
        audit_rule(lambda m: m.indicators["VIX"] * m.close["A"], stored)


def test_an_infinite_weight_is_refused(market):
    with pytest.raises(gf.UserError, match="weight for A on 2015-01-05 is infinite"):
        audit_weights(lambda m: 1 / (m.close - 100).cumsum().mul(0), market)


def test_yearly_bins_are_no_leak(market):
    yearly = audit_weights(lambda m: m.close.resample("YE").last(), market)
    assert yearly["SPY"].iloc[-1] == market.close["SPY"]["2015-12-31"]


@pytest.mark.parametrize(("unit", "schedule"), [("M", "month-end"), ("W", "week-end")])
def test_a_periods_last_row_suggests_the_schedule(unit, schedule, market):
    def select_last_rows(m):
        return m.close.pct_change(20).groupby(m.dates.to_period(unit)).tail(1)

    remedy = re.escape(f'market.schedule("{schedule}")')
    with pytest.raises(gf.LookAheadError, match=remedy):
        audit_weights(select_last_rows, market)
    with pytest.raises(gf.LookAheadError, match=remedy):
        audit_rule(lambda m: select_last_rows(m).reindex(m.dates).ffill(), market)
    with pytest.raises(gf.LookAheadError, match="Look for shift"):
        audit_rule(LEAKS["tomorrow"], market)


def test_a_dict_of_features_is_one_audited_frame(market):
    def compute_features(m, ahead):
        return {"month": m.close.pct_change(21), "index": m.returns["SPY"].shift(-ahead)}

    auditor = audit.Auditor(market.dates[0], market.dates[160])
    call = Call("mine", "features function", compute_features, market, keywords={"ahead": 0})
    assert auditor.evaluate(call).columns[-2:].tolist() == [("month", "SPY"), ("index", "")]
    with pytest.raises(gf.LookAheadError, match="its feature 'index' on"):
        auditor.evaluate(replace(call, keywords={"ahead": 1}))


def test_a_built_in_is_skipped_unless_it_holds_a_users_code():
    class Optimizer(BaseEstimator):
        def fit(self, returns):
            return self

    assert audit.is_built_in(gf.allocate())
    assert audit.is_built_in(functools.partial(gf.moving_averages, windows=(5,)))
    assert not audit.is_built_in(gf.allocate(Optimizer()))
    assert not audit.is_built_in(functools.wraps(gf.smooth())(lambda w, m: w.shift(-1)))


def test_without_a_directory_passes_are_cached_in_memory(market, audits, monkeypatch):
    monkeypatch.setattr(cache, "_memory_entries", {})
    revised = market.map_fields(lambda _, frame: 2 * frame)
    for data, expected_count in ((market, 1), (market, 1), (revised, 2)):
        audit_rule(CAUSAL_FUNCTIONS["momentum"], data, uses_memory_cache=True)
        assert len(audits) == expected_count


def test_a_secondary_call_is_spot_checked_and_adds_no_record(market):
    auditor = audit.Auditor(market.dates[126], market.dates[160])
    auditor.evaluate(Call("mine", "rule", CAUSAL_FUNCTIONS["momentum"], market, is_secondary=True))
    assert auditor.records == []
    with pytest.raises(gf.LookAheadError):
        auditor.evaluate(Call("mine", "rule", LEAKS["tomorrow"], market, is_secondary=True))
