import numpy as np
import pandas as pd
import pytest

from gfbacktest.errors import UserError

DATES = pd.bdate_range("2024-01-08", periods=60, name="Date")
RETURNS = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (60, 2)), DATES, ["A", "B"])
TABLES = {
    "returns": RETURNS,
    "percent-returns": 100 * RETURNS,
    "prices": 200 * (1 + RETURNS).cumprod(),
}


@pytest.mark.parametrize("rows", [4, 60])
@pytest.mark.parametrize(
    ("actual_kind", "declared_kind"), [(t, g) for t in TABLES for g in TABLES if t != g]
)
def test_the_wrong_kind_is_refused_naming_the_right_one(
    actual_kind, declared_kind, rows, read_histories
):
    with pytest.raises(UserError, match=f"Use --kind {actual_kind},"):
        read_histories(TABLES[actual_kind].iloc[:rows].to_csv(), kind=declared_kind)


def test_force_skips_the_kind_check(read_histories):
    index = read_histories(RETURNS.to_csv(), kind="percent-returns", force=True)["A"].values
    assert index.pct_change().iloc[1] == pytest.approx(RETURNS["A"].iloc[0] / 100)


@pytest.mark.parametrize("kind", ["returns", "percent-returns"])
def test_every_return_is_kept_and_the_first_too(kind, read_histories, store):
    store.add_histories(list(read_histories(TABLES[kind].to_csv(), kind=kind).values()))
    close = store.read_prices()
    assert close.index[0] == pd.Timestamp("2024-01-05")
    np.testing.assert_allclose(close.pct_change().iloc[1:], RETURNS, rtol=0, atol=1e-15)


@pytest.mark.parametrize("missing", ["", "-99.99"])
def test_missing_return_is_not_zero_and_preserves_the_others(missing, read_values):
    text = f"Date,A,B\n2024-01-16,1,\n2024-01-17,{missing},\n2024-01-18,-2,3\n"
    assert read_values(text, kind="percent-returns") == {
        "A": {"2024-01-15": 100, "2024-01-16": 101, "2024-01-18": pytest.approx(101 * 0.98)},
        "B": {"2024-01-17": 100, "2024-01-18": 103},
    }


def test_monthly_returns_start_from_the_month_before(read_values):
    assert list(read_values(",A\n202402,1\n202403,-1\n", kind="percent-returns")["A"]) == [
        "2024-01-31",
        "2024-02-29",
        "2024-03-31",
    ]


def test_a_rate_may_be_zero_or_negative(read_values):
    text = "DATE,R\n2024-01-15,0\n2024-01-16,-0.5\n"
    assert read_values(text, kind="rate") == {"R": {"2024-01-15": 0, "2024-01-16": -0.5}}


def test_returns_are_read_from_their_own_column(read_values):
    text = "date,permno,prc,ret\n20240115,10001,50,0.01\n20240115,10002,60,-0.02\n"
    result = read_values(text, kind="returns")
    assert [result[ticker]["2024-01-15"] for ticker in ("10001", "10002")] == [101, 98]


FRENCH = (100 * RETURNS).set_axis(["Mkt-RF", "SMB"], axis=1).assign(RF=0.02)


def test_a_factor_file_gives_factors_and_a_rate_in_percent_a_year(read_histories, store):
    store.add_histories(list(read_histories(FRENCH.to_csv(), kind="percent-returns").values()))
    dataset = store.read_dataset()
    np.testing.assert_allclose(dataset.close.pct_change()[1:], RETURNS, atol=1e-15)
    assert all(
        dataset.instruments[name].factor and dataset.instruments[name].excess
        for name in dataset.close
    )
    np.testing.assert_allclose(dataset.rates["RF"], 100 * (1.0002**252 - 1))


def test_stocks_called_rf_and_cma_are_stocks(read_histories):
    result = read_histories(
        RETURNS.set_axis(["RF", "CMA"], axis=1).to_csv(), kind="returns"
    ).values()
    assert [(h.origin.kind, h.instrument.excess) for h in result] == [("prices", False)] * 2


@pytest.mark.parametrize(
    ("name", "options", "excess"),
    [("SPY_excess", {}, True), ("ES", {"excess": True}, True), ("SURF", {}, False)],
)
def test_excess_returns_are_marked(name, options, excess, read_histories):
    history = read_histories(RETURNS["A"].rename(name).to_csv(), kind="returns", **options)[name]
    assert (history.instrument.excess, history.instrument.factor) == (excess, False)


@pytest.mark.parametrize(
    ("name", "options"),
    [("SPY_log_return", {}), ("logRet", {}), ("ln return", {}), ("SPY", {"log": True})],
)
def test_log_returns_are_converted(name, options, read_histories):
    text = np.log1p(RETURNS["A"]).rename(name).to_csv()
    index = read_histories(text, kind="returns", **options)[name].values
    np.testing.assert_allclose(index.pct_change()[1:], RETURNS["A"], atol=1e-15)


@pytest.mark.parametrize("name", ["BP LN Equity", "LOGI", "LOG"])
def test_names_that_do_not_say_log_returns(name, read_histories):
    index = read_histories(RETURNS["A"].rename(name).to_csv(), kind="returns")[name].values
    np.testing.assert_allclose(index.pct_change()[1:], RETURNS["A"], atol=1e-15)


def make_rate_csv(first, last, peak, name="R", freq="B"):
    days = pd.date_range(first, last, freq=freq, name="Date")
    return pd.Series(np.linspace(peak / 9, peak, len(days)), days, name=name).to_csv()


@pytest.mark.parametrize(
    ("text", "unit", "percent"),
    [
        (make_rate_csv("1998", "2024", 0.065, freq="ME"), "decimal", 6.5),
        (make_rate_csv("2023-01", "2023-06", 0.0525), "decimal", 5.25),
        (make_rate_csv("2016", "2019", 0.024, freq="W"), "decimal", 2.4),
        (make_rate_csv("1990", "2000", 0.6, "RF", "ME"), "percent-a-period", 100 * (1.006**12 - 1)),
        (make_rate_csv("2023-01", "2023-06", 525), "basis-points", 5.25),
    ],
    ids=range(5),
)
def test_a_rate_in_another_unit_is_refused_until_that_is_named(text, unit, percent, read_histories):
    with pytest.raises(UserError, match=f"--unit {unit}"):
        read_histories(text, kind="rate")
    [history] = read_histories(text, kind="rate", unit=unit).values()
    assert history.values.iloc[-1] == pytest.approx(percent)


def test_low_rates_are_accepted_in_the_zero_rate_era(read_histories):
    history = read_histories(make_rate_csv("2011", "2015", 0.14, freq="W"), kind="rate")["R"]
    assert history.values.iloc[-1] == 0.14


def test_indicator_accepts_any_values_and_is_stored_separately(read_histories, store):
    text = "sasdate,SPREAD,Volume\nTransform:,1,5\n2024-01-15,-150,0\n2024-01-16,0.01,2000\n"
    store.add_histories(list(read_histories(text, kind="indicator", delay=3).values()))
    dataset = store.read_dataset()
    assert dataset.indicators.to_dict("list") == {"SPREAD": [-150, 0.01], "Volume": [0, 2000]}
    assert (dataset.close.empty, dataset.rates.empty, dataset.instruments["SPREAD"].delay) == (
        True,
        True,
        3,
    )
