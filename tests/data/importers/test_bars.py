"""Opens, highs, lows and volume, the last quote, and delistings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gfbacktest.errors import UserError

CASES = Path(__file__).parents[2] / "cases"
DATES = pd.bdate_range("2024-01-02", periods=60, name="Date")
CLOSE = pd.Series(100 * np.exp(np.random.default_rng(3).normal(0, 0.01, 60).cumsum()), DATES)
ADJUSTED = pd.DataFrame(
    {
        "close": CLOSE,
        "open": CLOSE * 0.998,
        "high": CLOSE * 1.01,
        "low": CLOSE * 0.99,
        "volume": 8e3,
    }
)
FACTOR = np.repeat([4.2, 1.05, 1.01], 20)  # a split and two dividends, the last after the end
TRADED = ADJUSTED.mul(FACTOR, axis=0).assign(volume=ADJUSTED["volume"] / FACTOR)
YAHOO = TRADED.rename(columns=str.title).assign(**{"Adj Close": CLOSE})


@pytest.fixture
def import_bars(read_histories, store):
    def add_frame(frame, replace=False, **options):
        text = frame if isinstance(frame, str) else frame.to_csv()
        return store.add_histories(
            list(read_histories(text, ticker="A", **options).values()), replace
        )["A"]

    return add_frame


def read_stored_bars(store):
    return pd.DataFrame({name: frame["A"] for name, frame in store.read_dataset().fields.items()})


@pytest.mark.parametrize(
    "frame",
    [
        YAHOO,
        YAHOO[::-1],
        ADJUSTED.assign(close=TRADED["close"], adjusted=CLOSE),
        TRADED.join(ADJUSTED.rename(columns=lambda name: f"adj{name.title()}")),
        ADJUSTED.assign(**{"Unadjusted Close": TRADED["close"]}),
        TRADED.set_axis(["終値", "始値", "高値", "安値", "出来高"], axis=1).assign(
            調整後終値=CLOSE
        ),
        YAHOO.rename(columns={"Adj Close": "Adjusted"}).add_prefix("A."),
    ],
)
def test_fields_are_scaled_to_the_adjusted_close_preserving_traded_value(frame, import_bars, store):
    import_bars(frame)
    np.testing.assert_allclose(read_stored_bars(store), ADJUSTED)
    instrument = store.read_dataset().instruments["A"]
    assert (instrument.adjusted, instrument.quote) == (
        True,
        pytest.approx(TRADED["close"].iloc[-1]),
    )


def test_small_dividend_adjusts_an_open_that_equals_the_adjusted_close(import_bars, store):
    import_bars("Date,Open,Close,Adj Close\n2024-01-15,99,100,99\n2024-01-16,99,100,99\n")
    assert list(read_stored_bars(store)["open"]) == [pytest.approx(98.01)] * 2


def test_returns_with_a_price_beside_them_keep_their_fields(import_bars, store):
    crsp = TRADED.set_axis(["PRC", "OPENPRC", "ASKHI", "BIDLO", "VOL"], axis=1)
    import_bars(crsp.assign(RET=CLOSE.pct_change().fillna(0)), kind="returns")
    bars = read_stored_bars(store)[1:]
    np.testing.assert_allclose(bars["open"] / bars["close"], 0.998)
    np.testing.assert_allclose(bars["volume"] * bars["close"], 8e3 * CLOSE)


def test_unadjusted_opens_without_a_traded_close_are_omitted(import_bars, store, diagnostics):
    import_bars(YAHOO.drop(columns="Close"))
    assert list(read_stored_bars(store)) == ["close", "volume"]
    assert diagnostics[0].code == "import.unscalable_fields"
    assert diagnostics[0].values["detail"] == "open, high, low"


def test_invalid_open_or_volume_does_not_drop_the_close(import_bars, store, diagnostics):
    import_bars(
        "Date,Price,Open,Vol.\n2024-01-15,10,0,1.5M\n2024-01-16,11,9.5,-\n2024-01-17,12,soon,2K\n"
    )
    expected = [[10, np.nan, 1.5e6], [11, 9.5, np.nan], [12, np.nan, 2e3]]
    np.testing.assert_array_equal(read_stored_bars(store), expected)
    assert diagnostics[0].code == "import.invalid_cells"
    assert diagnostics[0].values == {"column": "Open", "count": 1, "line": 4}


def test_all_zero_volume_is_not_stored(import_bars, store):
    import_bars(ADJUSTED.assign(volume=0))
    assert "volume" not in store.read_dataset().fields


def test_appended_fields_are_rescaled_to_the_stored_prices(import_bars, store):
    import_bars(ADJUSTED[:30])
    import_bars((ADJUSTED / 2).assign(volume=16e3)[25:])
    np.testing.assert_allclose(read_stored_bars(store), ADJUSTED)
    assert store.read_dataset().instruments["A"].quote == CLOSE.iloc[-1] / 2


def test_fields_can_be_added_to_stored_closes_and_are_never_changed_silently(import_bars, store):
    import_bars(ADJUSTED[["close"]])
    assert import_bars(YAHOO) == "added open, high, low, volume"
    assert import_bars(YAHOO) == "unchanged"
    assert "kept the stored open" in import_bars(ADJUSTED.assign(open=CLOSE * 1.005))
    import_bars(ADJUSTED.assign(open=CLOSE * 1.005), replace=True)
    np.testing.assert_allclose(read_stored_bars(store)["open"], CLOSE * 1.005)
    store.restore_names(["A"])
    np.testing.assert_allclose(read_stored_bars(store), ADJUSTED)


def test_wide_table_may_contain_bar_fields(read_histories):
    histories = read_histories("Date,A,A_Volume,B,A_Open,LOW\n2024-01-15,10,500,20,9,30\n")
    assert {ticker: dict(history.fields) for ticker, history in histories.items()} == {
        "A": {"open": [9], "volume": [500]},
        "B": {},
        "LOW": {},
    }


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (YAHOO.to_csv(), {"columns": ("Volume",), "ticker": "A_V"}),
        (YAHOO.to_csv(), {"columns": ("Open",), "ticker": "A_O"}),
        ("Date,A_volume\n2024-01-15,0\n2024-01-16,500\n", {}),
    ],
)
def test_bar_field_imported_alone_becomes_an_indicator(
    text, options, read_histories, store, diagnostics
):
    store.add_histories(list(read_histories(text, **options).values()))
    assert store.read_dataset().close.empty
    assert len(store.read_dataset().indicators.columns) == 1
    assert diagnostics[0].code == "import.stored_as_indicator"


def test_crsp_missing_codes_and_midpoints(read_histories):
    index = read_histories(CASES / "crsp_listing.csv", kind="returns")["ZZZ"].values
    assert list(index.pct_change()["2020-03":]) == pytest.approx([0.02439, -0.047619, 0.1])
    assert list(read_histories(CASES / "crsp_listing.csv")["ZZZ"].values) == [20.5, 21, 20, 22]


def test_the_delisting_return_is_kept(read_histories, store):
    store.add_histories(list(read_histories(CASES / "crsp_delisting.csv", kind="returns").values()))
    assert store.read_prices()["ZZZ"].iloc[-1] == pytest.approx(35.6184)
    assert store.read_dataset().instruments["ZZZ"].delisted


@pytest.mark.parametrize(("kind", "last_level"), [("prices", 20), ("returns", 102)])
@pytest.mark.parametrize(("delisting", "recovery"), [(-0.3, 0.7), (-1, 1e-6)])
def test_a_delisting_on_a_row_of_its_own(kind, last_level, delisting, recovery, read_histories):
    text = f"PERMNO,date,PRC,RET,DLRET\n1,20200131,20,0.02,\n1,20200228,,-99,{delisting}\n"
    assert read_histories(text, kind=kind)["1"].values.iloc[-1] == pytest.approx(
        last_level * recovery
    )


def test_a_reused_ticker_is_two_series_and_a_renamed_security_one(read_histories, store):
    histories = read_histories(CASES / "crsp_reused_ticker.csv", kind="returns")
    assert {name: len(history.values) - 1 for name, history in histories.items()} == {
        "ZZZ.11111": 3,
        "ZZZ.22222": 2,
    }
    store.add_histories(
        list(
            read_histories(
                "PERMNO,date,TICKER,PRC\n7,20200131,OLD,5\n7,20200228,NEW,5.1\n"
            ).values()
        )
    )
    assert store.read_prices().to_dict("list") == {"NEW": [5, 5.1]}
    with pytest.raises(UserError, match="is security 8, but 7 is held"):
        store.add_histories(
            list(read_histories("PERMNO,date,TICKER,PRC\n8,20200331,NEW,5.2\n").values())
        )
