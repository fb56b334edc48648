import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.dataset import Dataset
from gfbacktest.data.importers.frames import build_dataset
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.quality import check_prices
from gfbacktest.data.splits import check_splits, find_suspected_splits, is_back_adjusted
from gfbacktest.errors import UserError

DAY = "2015-10-12"


def apply_splits(prices, **ratios):
    after = prices.index >= DAY
    return prices.assign(**{t: prices[t] / np.where(after, r, 1) for t, r in ratios.items()})


@pytest.mark.parametrize("decimals", [2, 15])
@pytest.mark.parametrize("ratio", [1.5, 2, 4, 20, 0.1])
def test_a_split_is_found_with_its_ratio(ratio, decimals, prices):
    (suspect,) = find_suspected_splits(
        build_dataset(apply_splits(prices, A=ratio).round(decimals)), prices.columns
    )
    assert (suspect.ticker, suspect.day, suspect.ratio) == ("A", DAY, ratio)


def test_one_command_resolves_every_split(prices):
    close = apply_splits(prices, A=4, B=0.5).rename(columns={"B": "B 1"})
    dataset = Dataset(
        {"close": close}, instruments=dict.fromkeys(close, Instrument(adjusted=False))
    )
    with pytest.raises(UserError, match=f"gfbacktest data split A {DAY} 4 'B 1' {DAY} 0.5$"):
        check_splits(dataset, close.columns)
    check_splits(dataset, ["C"])
    check_splits(dataset, close.columns, start=DAY)
    check_splits(Dataset({"close": close}), close.columns)


def test_a_keyword_resolves_splits_from_python(prices):
    given = {"close": apply_splits(prices, A=4), "volume": apply_splits(prices, A=1 / 4)}
    with pytest.raises(UserError, match=f"splits={{'A': {{'{DAY}': 4}}}}"):
        check_splits(build_dataset(given), ["A"])
    adjusted = build_dataset(given, splits={"A": {DAY: 4}})
    np.testing.assert_allclose(adjusted.close["A"], prices["A"] / 4)
    np.testing.assert_allclose(adjusted.fields["volume"]["A"], prices["A"] * 4)
    for splits in ({"A": {DAY: 1}}, False):
        real = build_dataset(given, splits=splits)
        assert not real.close["A"].ne(given["close"]["A"]).any()
        check_splits(real, ["A"])


def test_a_fall_during_the_day_is_no_split(prices):
    close = apply_splits(prices, A=2).round(2)
    assert not find_suspected_splits(build_dataset({"close": close, "open": close.shift()}), ["A"])
    assert find_suspected_splits(build_dataset({"close": close, "open": close}), ["A"])


def test_computed_prices_with_fat_tails_are_not_asked_about(prices):
    volatile = apply_splits(prices, A=2, B=1.35)
    assert not find_suspected_splits(build_dataset(volatile), volatile.columns)
    assert find_suspected_splits(build_dataset(volatile.round(2)), volatile.columns)
    coins = volatile.round(2).set_axis(pd.date_range("2015", periods=len(volatile)))
    assert not find_suspected_splits(build_dataset(coins), volatile.columns)
    assert find_suspected_splits(build_dataset(apply_splits(volatile, C=3)), volatile.columns)


def test_a_source_that_adjusts_shows_in_its_decimals(make_prices):
    quotes = make_prices(tickers="ABCDEF").round(2)
    before_dividend = np.where(quotes.index < DAY, 0.9931, 1)[:, None]
    assert is_back_adjusted((quotes * before_dividend).round(4).to_numpy().T)
    assert not is_back_adjusted(quotes.to_numpy().T)
    assert not is_back_adjusted(pd.DataFrame(make_prices(tickers="ABCDEF")).to_numpy().T)


@pytest.mark.parametrize("ratio", [5 / 4, 4 / 3, 3 / 2])
@pytest.mark.parametrize("evidence", [None, "open", "volume", "news"])
def test_a_small_split_is_listed_and_stops_a_run_once_confirmed(ratio, evidence, prices):
    prices.loc[DAY:, "A"] *= 1.04 * prices["A"].shift()[DAY] / prices["A"][DAY]
    close = apply_splits(prices, A=ratio).round(2)
    fields = {"close": close}
    if evidence in ("open", "news"):
        fields["open"] = apply_splits(prices.shift(), A=ratio)
    if evidence in ("volume", "news"):
        fields["volume"] = apply_splits(0 * prices + 1000, A=1 / ratio)
        fields["volume"].loc[DAY, "A"] *= 5 if evidence == "news" else 1
    dataset = Dataset(fields, instruments={"A": Instrument(adjusted=False)})
    listed = find_suspected_splits(dataset, ["A"], confirmed_only=False)
    if evidence == "news":
        assert not listed
        return
    assert [split.day for split in listed] == [DAY]
    assert find_suspected_splits(dataset, ["A"]) == (listed if evidence else [])
    assert not evidence or listed[0].ratio == ratio
    assert [d.code for d in check_prices(close, dataset.instruments)] == ["data.possible_split"]
