"""Merging new rows into stored series."""

import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.splits import find_suspected_splits
from gfbacktest.errors import UserError

DAYS = pd.bdate_range("2024-01-02", periods=80, name="Date").drop(pd.Timestamp("2024-01-15"))
RETURNS = pd.Series(np.random.default_rng(1).normal(0, 0.01, len(DAYS)), DAYS, name="A")
CLOSE = 100 * (1 + RETURNS).cumprod()


@pytest.fixture
def add_series(read_histories, store):
    def add_series(series, replace=False, **options):
        return store.add_histories([read_histories(series.to_csv(), **options)["A"]], replace)["A"]

    return add_series


def make_series(first, *values):
    return pd.Series(values, DAYS[first : first + len(values)], name="A")


def read_returns(store):
    close = store.read_prices()["A"]
    return (close / close.shift() - 1).iloc[1:].to_numpy()


def test_readjusted_history_joins_without_a_jump(add_series, store):
    add_series(make_series(0, 100, 100))
    assert add_series(make_series(1, 50, 51)) == "added 1 row, times 2 to meet the stored prices"
    assert list(read_returns(store)) == [0, pytest.approx(0.02)]


def test_old_returns_keep_every_bit(add_series, store):
    add_series(CLOSE[:50])
    before = read_returns(store)
    add_series((CLOSE * 0.9937).astype(np.float32))
    assert read_returns(store)[:49].tobytes() == before.tobytes()
    np.testing.assert_allclose(read_returns(store), RETURNS[1:], atol=1e-6)


def test_prices_rounded_to_cents_agree_with_exact_ones(add_series, store):
    add_series(CLOSE[20:50].round(2))
    assert add_series((CLOSE / 3).round(2)).startswith("added 49 rows")
    np.testing.assert_allclose(read_returns(store), RETURNS[1:], atol=5e-4)


def test_rows_that_do_not_overlap_follow_the_last_adjustment(add_series, store):
    add_series(CLOSE[:30])
    add_series(CLOSE[25:50] / 2)
    assert "no overlap" in add_series(CLOSE[50:] / 2)
    np.testing.assert_allclose(read_returns(store), RETURNS[1:], atol=1e-12)


@pytest.mark.parametrize(
    ("new", "kind", "message"),
    [
        (
            make_series(0, 100, 101, 103),
            "prices",
            r"return on 2024-01-04 is \+1.980%, not \+0.990%",
        ),
        (make_series(2, 103), "prices", "value on 2024-01-04 is 103, not 102"),
        (make_series(3, 51, 52), "prices", "-50%, likely a split"),
        (make_series(3, 153, 154), "prices", "50%, likely a split"),
        (make_series(3, 5, 5), "rate", "held as prices"),
    ],
)
def test_conflicts_need_replace_and_can_be_undone(new, kind, message, add_series, store):
    add_series(make_series(0, 100, 101, 102))
    with pytest.raises(UserError, match=f"{message}.*--replace"):
        add_series(new, kind=kind)
    assert list(store.read_prices()["A"]) == [100, 101, 102]
    assert add_series(new, replace=True, kind=kind) == "replaced 3 rows"
    assert list(store.read_table(["A"])["A"]) == list(new)
    store.restore_names(["A"])
    assert list(store.read_prices()["A"]) == [100, 101, 102]


def test_rates_are_never_rescaled(add_series, store):
    add_series(make_series(0, 4, 4), kind="rate")
    with pytest.raises(UserError, match="is 2, not 4"):
        add_series(make_series(1, 2, 2), kind="rate")
    add_series(make_series(1, 4, 2), kind="rate")
    assert list(store.read_dataset().rates["A"]) == [4, 4, 2]


@pytest.mark.parametrize(
    "pieces",
    [
        [slice(0, 9), slice(9, None)],  # the second starts after a holiday
        [slice(9, None), slice(0, 9)],
        [slice(0, 40), slice(30, None)],
        [slice(30, 50), slice(None)],
        [slice(0, 78), slice(78, None)],
    ],
)
def test_returns_in_pieces_equal_the_whole(pieces, add_series, store):
    for piece in pieces:
        add_series(RETURNS[piece], kind="returns")
    assert list(store.read_prices().index[1:]) == list(DAYS)
    np.testing.assert_allclose(read_returns(store), RETURNS, rtol=0, atol=1e-14)
    assert add_series(RETURNS[pieces[1]], kind="returns") == "unchanged"


def test_a_changed_first_return_is_a_conflict(add_series):
    add_series(RETURNS[:30], kind="returns")
    with pytest.raises(UserError, match=f"return on {DAYS[29]:%Y-%m-%d}"):
        add_series(RETURNS[29:] + 0.001, kind="returns")


def test_prices_join_an_index_of_returns_only_where_they_overlap(add_series, store):
    add_series(RETURNS[:30], kind="returns")
    with pytest.raises(UserError, match="overlap by a day"):
        add_series(CLOSE[30:])
    add_series(CLOSE[29:] * 7)
    np.testing.assert_allclose(read_returns(store), RETURNS, rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (CLOSE[40:] * 0.8, "step of -2[01]%"),  # adjusted again since
        (CLOSE[62:] * 0.27, "step of -7[34]%"),  # after a month's gap
        (CLOSE[:20] * 1.25, "step of -[12]"),  # earlier rows
        (CLOSE[39:] * 0.61, "may be another ticker"),
    ],
)
def test_doubtful_joins_are_refused_unless_forced(new, message, add_series, read_histories, store):
    add_series(CLOSE[20:40])
    with pytest.raises(UserError, match=f"{message}.*--force"):
        add_series(new)
    assert len(store.read_prices()) == 20
    assert store.add_histories([read_histories(new.to_csv())["A"]], force=True)["A"].startswith(
        "added"
    )


def test_one_message_covers_every_doubtful_join(read_histories, store):
    table = pd.DataFrame({"A": CLOSE, "B": CLOSE, "C": CLOSE})
    store.add_histories(list(read_histories(table[:40].to_csv()).values()))
    with pytest.raises(UserError, match=r"(?s)^A from.*\nC from.*--force"):
        store.add_histories(list(read_histories((table[40:] * [0.5, 1, 2]).to_csv()).values()))


def test_timing_is_kept_by_later_imports_and_can_be_set_by_one(add_series, store):
    add_series(CLOSE[:40])
    assert add_series(CLOSE[:40], closes="15:00 Asia/Tokyo") == "updated"
    add_series(CLOSE)
    add_series(CLOSE * 2, replace=True)
    assert store.read_dataset().instruments["A"].closes == "15:00 Asia/Tokyo"


def test_a_few_rows_of_a_rate_in_another_unit_are_refused(add_series, store):
    add_series(make_series(0, 5.25, 5.25), kind="rate")
    with pytest.raises(UserError, match="may need --unit"):
        add_series(make_series(2, 0.0525), kind="rate")
    add_series(make_series(2, 0.0525), kind="rate", unit="decimal")
    assert list(store.read_dataset().rates["A"]) == [5.25] * 3


@pytest.mark.parametrize("adjusted", [False, True])
@pytest.mark.parametrize(("ticker_count", "row_count"), [(1, 1), (12, 1), (12, 5)])
def test_an_appended_jump_is_stored_and_a_split_is_asked_about_once(
    ticker_count, row_count, adjusted, read_histories, store
):
    table = pd.DataFrame({f"S{number}": CLOSE for number in range(ticker_count)})
    table.iloc[60:, 0] /= 2
    table.iloc[60:, 1:2] *= 1.3
    for rows in (slice(60), slice(60, 60 + row_count)):
        histories = read_histories(table[rows].round(2).to_csv(), adjusted=adjusted)
        store.add_histories(list(histories.values()))
    assert store.read_prices().equals(
        table[: 60 + row_count].round(2).set_axis(store.read_prices().index)
    )
    (split,) = find_suspected_splits(store.read_dataset(), table.columns)
    assert (split.ticker, split.ratio) == ("S0", 2)
    with store.open_transaction() as transaction:
        transaction.apply_split("S0", DAYS[60].date(), 1)
    assert not find_suspected_splits(store.read_dataset(), table.columns)


def test_a_new_day_in_another_unit_is_refused(read_histories, store):
    table = pd.DataFrame({f"S{number}": CLOSE for number in range(12)})
    store.add_histories(list(read_histories(table[:60].to_csv()).values()))
    with pytest.raises(UserError, match="--force"):
        store.add_histories(list(read_histories((100 * table[60:61]).to_csv()).values()))


@pytest.mark.parametrize("is_stock_first", [False, True])
@pytest.mark.parametrize("kind", ["rate", "indicator"])
def test_a_ticker_and_another_series_share_a_name(kind, is_stock_first, read_histories, store):
    other = 5 + RETURNS
    for rows in (slice(40), slice(None)):
        stock = read_histories(CLOSE[rows].to_csv())["A"].with_origin(source="stocks.csv")
        histories = [stock, read_histories(other[rows].to_csv(), kind=kind)["A"]]
        for history in histories if is_stock_first else histories[::-1]:
            store.add_histories([history])
    dataset = store.read_dataset()
    np.testing.assert_allclose(dataset.close["A"], CLOSE)
    np.testing.assert_allclose(getattr(dataset, f"{kind}s")["A"], other)
    store.remove_names([f"A ({kind})"])
    assert store.restore_names([f"A ({kind})"]) == store.list_tickers(kind) == [f"A ({kind})"]
