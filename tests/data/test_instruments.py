"""Instruments, custom fields and exchange rates as a run sees them."""

import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.alignment import align_dataset
from gfbacktest.data.currency import convert_prices, normalize_pair, validate_fx
from gfbacktest.data.custom_fields import FieldData
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.instrument import Instrument
from gfbacktest.errors import UserError


def align_field(prices, data, instruments=None, targets=("A",)):
    dataset = Dataset({"close": prices}, instruments=instruments or {}, custom_fields={"x": data})
    return align_dataset(dataset, list(targets), []).views[0].market.fields["x"]


@pytest.mark.parametrize(
    ("timing", "first", "last"),
    [
        ({"max_age": 10}, "2015-02-02", "2015-02-09"),
        ({"delay": 0, "max_age": 0}, "2015-01-30", "2015-01-30"),
        ({"delay": 5, "max_age": 7}, "2015-02-04", "2015-02-11"),
        ({}, "2015-02-02", "2015-05-01"),  # three of B's months
    ],
)
def test_a_value_is_known_from_its_publication_until_it_expires(timing, first, last, prices):
    values = pd.DataFrame({"B": 1.0, "GONE": 2.0}, pd.date_range("2015-01", periods=6, freq="BME"))
    values.loc["2015-01-30", "A"] = 7
    aligned = align_field(prices, FieldData(values, **timing))
    assert aligned.columns.equals(prices.columns)
    assert list(aligned.index[aligned["A"] == 7]) == list(prices[first:last].index)
    assert aligned["A"].count() == len(prices[first:last])


@pytest.mark.parametrize("seed", range(5))
def test_a_field_equals_a_plain_lookup(seed, prices):
    rng = np.random.default_rng(seed)
    days = pd.date_range("2014-12-01", periods=300)
    values = pd.DataFrame({"A": rng.normal(size=300)}, days).mask(rng.random((300, 1)) < 0.8)
    delay, max_age = int(rng.integers(5)), int(rng.integers(3, 9))
    published = values["A"].dropna().shift(delay, freq="D")
    expected = published.reindex(prices.index, method="ffill", tolerance=pd.Timedelta(days=max_age))
    np.testing.assert_array_equal(
        align_field(prices, FieldData(values, delay, max_age))["A"], expected
    )


def test_a_daily_field_lasts_three_weekdays(prices):
    aligned = align_field(prices, FieldData(prices[:10]))["A"]
    np.testing.assert_array_equal(aligned.dropna(), prices["A"].iloc[[*range(10), 9, 9]])


def test_a_field_with_no_delay_waits_for_its_tickers_close(prices):
    instruments = {"A": Instrument("15:00 Asia/Tokyo"), "B": Instrument("16:00 America/New_York")}
    aligned = align_field(prices, FieldData(prices, delay=0), instruments)
    np.testing.assert_array_equal(aligned["A"], prices["A"])
    np.testing.assert_array_equal(aligned["B"], prices["B"].shift())


def test_the_market_shows_attributes_but_nothing_from_the_future(prices):
    dataset = Dataset({"close": prices}, instruments={"A": Instrument(quote=5, delisted=True)})
    table = pd.DataFrame({"sector": ["Energy"], "multiplier": [50]}, ["A"])
    market = align_dataset(dataset.with_instrument_table(table), ["A"], []).market
    assert market.instruments["sector"].dropna().to_dict() == {"A": "Energy"}
    assert list(market.instruments["multiplier"]) == [50, 1, 1, 1]
    assert not {"quote", "delisted", "splits"} & set(market.instruments)
    assert "fx" not in market.fields
    with pytest.raises(UserError, match="Unknown field 'score'"):
        market.get_field("score")


@pytest.fixture
def align_currencies(prices, make_prices):
    fx = make_prices(tickers=["GBPUSD", "USDJPY", "EURUSD"]).iloc[::-1].set_axis(prices.index)
    instruments = {
        "A": Instrument(currency="GBp"),
        "B": Instrument(currency="JPY", future=True, excess=True),
        "C": Instrument(currency="USD"),
    }

    def align_with_rates(rates=fx, targets="ABC", **options):
        dataset = Dataset({"close": prices}, instruments=instruments, fx=rates)
        return align_dataset(dataset, list(targets), [], **options).market

    return fx, align_with_rates


def test_returns_are_converted_through_cross_rates(align_currencies, prices):
    fx, align = align_currencies
    market = align(base_currency="eur")
    pence, yen = 0.01 * fx["GBPUSD"] / fx["EURUSD"], 1 / fx["USDJPY"] / fx["EURUSD"]
    np.testing.assert_allclose(
        market.fields["fx"], np.c_[pence, yen, 1 / fx["EURUSD"], 0 * yen + 1]
    )
    returns, local = convert_prices(market, ["A", "B"])[0].pct_change(), prices.pct_change()
    expected = (1 + local["A"]) * (1 + pence.pct_change()) - 1, local["B"] * (1 + yen.pct_change())
    np.testing.assert_allclose(returns, np.column_stack(expected), atol=1e-14)


def test_pence_need_no_rate_for_pounds(align_currencies):
    fx, align = align_currencies
    market = align(fx[[]], "A")
    assert (market.base_currency, set(market.fields["fx"]["A"])) == ("GBP", {0.01})


def test_mixed_currencies_and_missing_rates_stop_the_run(align_currencies, prices):
    fx, align = align_currencies
    with pytest.raises(UserError, match=r'quoted in GBP, JPY, USD.*base_currency="USD"'):
        align()
    with pytest.raises(UserError, match="B is quoted in JPY, which has no rate in USD"):
        align(fx[["GBPUSD"]], base_currency="USD")
    late = align(fx[100:], base_currency="USD")
    validate_fx(late, ["A"], prices.index[100])
    with pytest.raises(
        UserError, match=f"GBP, which has no rate in USD .* to {prices.index[99].date()}"
    ):
        validate_fx(late, ["A"], prices.index[0])
    with pytest.raises(UserError, match=f"no rate in USD from {prices.index[110].date()}"):
        validate_fx(align(fx[:100], base_currency="USD"), ["A"], prices.index[0])


def test_a_short_direct_rate_is_completed_by_cross_rates(align_currencies):
    fx, align = align_currencies
    market = align(fx.assign(GBPEUR=pd.Series(2.0, fx.index[100:])), "A", base_currency="EUR")
    expected = np.r_[(fx["GBPUSD"] / fx["EURUSD"])[:100], [2] * (len(fx) - 100)]
    np.testing.assert_allclose(market.fields["fx"]["A"], expected / 100)


def test_a_table_keeps_a_quoted_subunit_and_prefers_exact_spellings(prices):
    dataset = Dataset({"close": prices}, instruments={"A": Instrument(currency="GBp")})
    table = pd.DataFrame({"currency": ["GBP", "JPY"]}, ["A", "a"])
    assert dataset.with_instrument_table(table).instruments["A"].currency == "GBp"


def test_back_adjusted_does_not_reveal_later_rolls(prices):
    def align_back_adjusted(later_roll_gap):
        fields = {"close": prices, "price": prices, "back_adjusted": prices + later_roll_gap}
        return align_dataset(Dataset(fields), ["A"], []).market.fields["back_adjusted"]

    np.testing.assert_allclose(align_back_adjusted(-250), align_back_adjusted(0))


def test_pairs_are_normalised_or_refused():
    assert {normalize_pair(name) for name in ["eur/usd", "EURUSD=X", "EUR_USD"]} == {"EURUSD"}
    for name, message in [("EURXYZ", "XYZ"), ("EUR", "not a currency pair"), ("GBXUSD", "subunit")]:
        with pytest.raises(UserError, match=message):
            normalize_pair(name)
