import inspect
import traceback
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.config import OPTIONS
from gfbacktest.models.catalog.networks import POOLED_OVERRIDES
from gfbacktest.results.export import MISSING_VECTORBT, tabulate_fills

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
requires_vectorbt = pytest.mark.skipif(not find_spec("vectorbt"), reason=MISSING_VECTORBT)


def compute_trend(market):
    return market.close.pct_change(20)


def test_every_export_is_what_it_says():
    for name in set(gf.__all__) - {"nets"}:
        assert getattr(getattr(gf, name), "__name__", name) == name


def test_nothing_is_written_unless_a_directory_is_given(prices, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = gf.backtest(
        prices, ["lasso", gf.Strategy(compute_trend), gf.Strategy(compute_trend)], **small
    )
    assert not list(tmp_path.iterdir())
    assert list(result.summary.index[:3]) == ["lasso", "compute_trend", "compute_trend-2"]
    gf.backtest(prices, "lasso", out="kept", workspace="work", **small)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept", "work"]
    assert (tmp_path / "kept" / "report.html").is_file()


def test_a_name_stays_text_in_a_notebook(prices, small):
    result = gf.backtest(prices, {"<script>": gf.Strategy(compute_trend)}, **small)
    assert "&lt;script&gt;" in result._repr_html_()
    assert "<script>" in repr(result)


def test_time_zones_and_order_do_not_matter(prices, small):
    plain = gf.backtest(prices, gf.Strategy(compute_trend), **small)
    tokyo = gf.backtest(prices.tz_localize("Asia/Tokyo")[::-1], gf.Strategy(compute_trend), **small)
    pd.testing.assert_frame_equal(plain.daily, tokyo.daily)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda prices: prices.reset_index(), "DatetimeIndex"),
        (lambda prices: prices.pct_change(), "above zero"),
        (lambda prices: pd.concat([prices, prices[-1:]]), "one row for each date"),
        (lambda prices: prices.assign(A="x"), "numbers only"),
        (lambda prices: prices.drop(columns="SPY"), "with `target`"),
        (lambda prices: prices[:1], "Too few rows"),
    ],
)
def test_bad_prices_are_refused(prices, small, corrupt, cause):
    with pytest.raises(gf.UserError, match=cause):
        gf.backtest(corrupt(prices), "lasso", **small)


def test_errors_name_keywords_and_the_signature_shows_them(prices):
    with pytest.raises(gf.UserError, match="`first_test` must be from"):
        gf.backtest(prices, gf.Strategy(compute_trend), first_test="2030-01-01")
    with pytest.raises(gf.UserError, match="Did you mean 'cost_bps'"):
        gf.backtest(prices, gf.Strategy(compute_trend), cost_bsp=1)
    for function in (gf.backtest, gf.signal):
        parameters = inspect.signature(function).parameters
        assert set(OPTIONS) <= set(parameters)
        assert parameters["train"].default == 504


def test_a_traceback_has_the_users_frames_and_one_of_ours(prices):
    def divide_by_zero(market):
        return 1 / 0

    with pytest.raises(gf.UserError) as caught:
        gf.backtest(prices, gf.Strategy(divide_by_zero))
    frames = [
        frame.name
        for error in (caught.value, caught.value.__cause__)
        for frame in traceback.extract_tb(error.__traceback__)
    ]
    assert frames[1:] == ["wrapper", "divide_by_zero"]


@pytest.fixture(scope="module")
def traded(make_prices, small):
    prices = make_prices()
    prices.iloc[300, 0] = np.nan
    strategies = {
        "double": gf.Strategy(compute_trend, sizing=[lambda weights, market: weights * 0 + 2]),
        "book": gf.Strategy(compute_trend, targets=["A", "B", "C"]),
        "monthly": gf.Strategy(compute_trend, targets=["A", "B", "C"], rebalance="monthly"),
    }
    return prices, gf.backtest(prices, strategies, cost_bps=10, risk_free=4, lag=1, **small)


@pytest.mark.parametrize("name", ["double", "book", "monthly", "buy-and-hold"])
@requires_vectorbt
def test_vectorbt_arrives_at_our_equity_every_day(traded, name):
    _, result = traded
    portfolio = result.to_vectorbt(name, capital=1000)
    orders = portfolio.orders.records_readable
    fees = orders.groupby("Timestamp")["Fees"].sum()
    before_fees = portfolio.value().add(fees, fill_value=0)
    ours = 1000 * (1 + result.returns()[name]).cumprod()
    np.testing.assert_allclose(before_fees[1:], ours, rtol=1e-9)
    assets = orders[orders["Column"] != "(cash)"]
    assert fees.sum() == pytest.approx(1e-3 * (assets["Size"] * assets["Price"]).sum(), rel=0.01)
    assert portfolio.trades.count() > 0


@pytest.mark.parametrize("fill", ["close", "open"])
@requires_vectorbt
def test_vectorbt_matches_with_every_kind_of_cost(make_prices, fill):
    close = make_prices(200)
    close.iloc[50:130, 1] = np.nan  # written off, and then it reopens
    fields = {"close": close, "open": close * make_prices(200, seed=1) ** 0.002 / 1.009}
    fields["volume"] = close * 0 + 1e5
    book = gf.Strategy(gf.Weights({"A": 1.4, "B": 0.5, "C": -0.4}), rebalance="weekly")
    terms = {"cost_bps": {"A": 20}, "borrow_bps": 300, "financing_bps": 100, "impact": 1}
    result = gf.backtest(fields, {"book": book}, risk_free=3, fill=fill, **terms)
    assert (result.costs("book").sum() > 0).all()
    portfolio = result.to_vectorbt("book", capital=1000)
    value = portfolio.value()
    if fill == "close":
        fees = portfolio.orders.records_readable.groupby("Timestamp")["Fees"].sum()
        value = value.add(fees, fill_value=0)
    ours = 1000 * (1 + result.returns()["book"]).cumprod()
    np.testing.assert_allclose(value[1:], ours, rtol=1e-9)


@requires_vectorbt
def test_a_weight_of_two_is_not_clipped_in_vectorbt(traded):
    prices, result = traded
    portfolio = result.to_vectorbt("double")
    exposure = portfolio.asset_value(group_by=False)["SPY"] / portfolio.value()
    np.testing.assert_allclose(exposure[:-1], 2, rtol=3e-3)
    expected = 2 * prices["SPY"].pct_change()[41:] - (1.04 ** (1 / 252) - 1)
    np.testing.assert_allclose(result.run.compute_ledger("double").gross_return, expected)


@requires_vectorbt
@pytest.mark.parametrize("fill", ["close", "open"])
def test_stops_reach_vectorbt_and_the_fills_at_their_price(make_prices, fill, tmp_path):
    close = make_prices(200, ("A", "B"))
    opens = close.shift().bfill()
    fields = {"close": close, "open": opens}
    fields |= {"high": np.maximum(close, opens) * 1.002, "low": np.minimum(close, opens) * 0.998}

    def find_jumps(market):
        return market.returns > 0.012, market.returns > 1

    strategy = gf.Strategy(gf.EntryExit(find_jumps, stop_loss=0.02, take_profit=0.03))
    gf.backtest(fields, strategy, target="all", fill=fill, cost_bps=10, risk_free=3, out=tmp_path)
    result = gf.load(tmp_path)
    stored = result.daily.query("strategy == 'find_jumps'").groupby("date")["net_return"].sum()
    np.testing.assert_allclose(result.returns()["find_jumps"], stored, atol=1e-15)
    portfolio = result.to_vectorbt("find_jumps", capital=1000)
    fees = portfolio.orders.records_readable.groupby("Timestamp")["Fees"].sum()
    value = portfolio.value().add(fees * (fill == "close"), fill_value=0)
    np.testing.assert_allclose(value[1:], 1000 * (1 + stored).cumprod(), rtol=1e-9)

    stops = result.get_trades("find_jumps").query("is_stopped").sort_values(["exit_date", "ticker"])
    sales = tabulate_fills(result.run, "find_jumps").query("side == 'sell'")
    assert len(stops) > 5
    assert sales["date"].tolist() == stops["exit_date"].tolist()
    assert sales["price"].tolist() == pytest.approx(stops["exit_price"].tolist())


def test_a_users_cost_model_is_replayed_by_a_loaded_run(prices, gfbacktest, tmp_path):
    class Custody:
        name = "custody"

        def compute_cost(self, activity):
            return 1e-4 * np.abs(activity.held)

    result = gf.backtest(prices, gf.Strategy(compute_trend), cost_models=[Custody()], out=tmp_path)
    loaded = gf.load(gf.load(tmp_path).save(tmp_path / "copy"))
    assert loaded.costs("compute_trend")["custody"].sum() > 0.01
    for rule in ("position", "scaled"):
        pd.testing.assert_frame_equal(loaded.returns(rule), result.returns(rule), check_freq=False)
    fees = tabulate_fills(loaded.run, "compute_trend", 1)["fees"].sum()
    trades = loaded.get_trades("compute_trend", 1)
    assert fees == pytest.approx(trades[["entry_fees", "exit_fees"]].sum(axis=None), rel=1e-3)
    assert "custody" in gfbacktest("run", "--config", tmp_path / "run.json", fails=True).stderr


def test_exposures_by_group_survive_saving(prices, tmp_path):
    instruments = pd.DataFrame({"sector": ["Energy", "Energy"]}, ["A", "B"])
    mix = {"mix": gf.Weights({"A": 0.5, "B": -0.2, "C": 0.4})}
    gf.backtest(prices, mix, instruments=instruments, out=tmp_path)
    exposures = gf.load(tmp_path).get_exposures("mix", "sector")
    assert exposures.iloc[-1].to_dict() == pytest.approx({"Energy": 0.3, "(none)": 0.4})
    with pytest.raises(gf.UserError, match="Did you mean 'sector'"):
        gf.load(tmp_path).get_exposures("mix", "sectors")
    with pytest.raises(gf.UserError, match="--kind instruments"):
        gf.backtest(prices, mix).get_exposures("mix", "sector")


def test_a_number_can_name_a_strategy(prices):
    assert gf.backtest(prices, {20: gf.Strategy(compute_trend)}).summary.index[0] == "20"


def test_a_built_in_model_under_another_models_name_is_pooled_as_itself(prices, small):
    options = small | {"pooled": True, "target": "all"}
    fits = gf.backtest(prices, {"pcr": "ridge"}, **options).fits
    assert fits.columns.equals(gf.backtest(prices, "ridge", **options).fits.columns)


def test_a_renamed_network_has_the_pooled_search_space(prices, small):
    options = small | {"pooled": True, "target": "all", "test": 400}
    result = gf.backtest(prices, {"renamed": "vanilla-nn"}, **options)
    assert result.get_model("renamed").estimator.epochs == POOLED_OVERRIDES["epochs"]
