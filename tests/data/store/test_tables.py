"""Custom fields, the instrument table and futures in the store."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.custom_fields import FieldData
from gfbacktest.data.futures import build_futures_history
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.store import tables
from gfbacktest.data.store.manifest import Origin
from gfbacktest.errors import UserError
from gfbacktest.files import write_atomically

DAYS = pd.bdate_range("2024-01-02", periods=4)
SCORES = pd.DataFrame({"A": [1, 2, 3, 4.0], "B": [np.nan, -1, 0, 5]}, DAYS)


def add_scores(store, values, replace=False, **timing):
    with store.open_transaction() as transaction:
        return transaction.tables.add_custom_field(
            "score", FieldData(values, **timing), "s.csv", replace
        )


def add_instruments(store, replace=False, index=("A", "BRK.B"), **columns):
    with store.open_transaction() as transaction:
        return transaction.tables.add_instruments(
            pd.DataFrame(columns, list(index)), "i.csv", replace
        )


def assert_scores(store, expected):
    actual = store.read_dataset().custom_fields["score"].values
    np.testing.assert_array_equal(actual, expected)
    assert (list(actual.index), list(actual)) == (list(expected.index), list(expected))


def test_a_field_grows_by_dates_and_tickers_and_keeps_its_timing(store):
    assert add_scores(store, SCORES[["A"]][:2], delay=2) == "new"
    assert add_scores(store, SCORES[1:]) == "added 5 values"
    assert add_scores(store, SCORES) == "unchanged"
    assert add_scores(store, SCORES, max_age=9) == "updated"
    assert_scores(store, SCORES)
    data = store.read_dataset().custom_fields["score"]
    assert (data.delay, data.max_age) == (2, 9)
    assert len(list(store.directory.glob("tables/*"))) == 1


def test_a_changed_value_needs_replace_and_every_version_can_be_restored(store):
    add_scores(store, SCORES)
    with pytest.raises(UserError, match=r"A on 2024-01-02 is 2.0, not 1.0.*--replace"):
        add_scores(store, 2 * SCORES)
    assert add_scores(store, 2 * SCORES[["A"]], replace=True) == "replaced"
    assert_scores(store, SCORES * [2, 1])
    store.remove_names(["score"])
    assert not store.read_dataset().custom_fields
    store.restore_names(["score"], back=2)
    assert_scores(store, SCORES)


def test_a_failed_transaction_leaves_no_table_and_a_snapshot_keeps_its_own(store):
    add_scores(store, SCORES[:2])
    dataset = store.read_dataset()
    with pytest.raises(UserError, match="cannot be named 'close'"), store.open_transaction() as t:  # noqa: PT012
        t.tables.add_custom_field("other", FieldData(SCORES), "s.csv", False)
        t.tables.add_custom_field("close", FieldData(SCORES), "s.csv", False)
    add_scores(store, SCORES)
    assert len(list(store.directory.glob("tables/*"))) == 1
    assert len(dataset.custom_fields["score"].values) == 2


def test_instruments_apply_to_prices_that_come_later_and_survive_replace(store, read_histories):
    assert add_instruments(store, sector=["Energy", None], currency=["gbp", "GBp"]) == "new"
    assert add_instruments(store, multiplier=[50, None], code=[10, None]) == "added 2 values"
    for price in (1, 2):
        histories = read_histories(f"Date,A,BRK-B\n2024-01-15,{price},3\n")
        store.add_histories(list(histories.values()), replace=True)
    first, second = store.read_dataset().instruments.values()
    assert (first.currency, first.multiplier) == ("GBP", 50)
    assert first.groups == {"code": "10", "sector": "Energy"}
    assert (second.currency, second.multiplier, second.groups) == ("GBp", 1, {})
    with pytest.raises(UserError, match="the sector of A is Utilities, not Energy"):
        add_instruments(store, sector=["Utilities", None])
    assert add_instruments(store, True, sector=["Utilities", None]) == "replaced"
    assert store.read_dataset().instruments["A"].multiplier == 50
    store.restore_names(["instruments"])
    assert store.read_dataset().instruments["A"] == first


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"currency": ["USD", "USDD"]}, "currency of BRK.B: 'USDD'. Did you mean 'USD'"),
        ({"multiplier": [1, 0]}, "multiplier of BRK.B is 0"),
        ({"commission": ["free", 0]}, "commission of A is free"),
        ({"price_limit": [10, 0.1]}, "price_limit of A is 10"),
        ({"sector": ["x", "y"], "index": "AA"}, "ticker A twice"),
    ],
)
def test_a_bad_instrument_is_named_and_changes_nothing(columns, message, store):
    with pytest.raises(UserError, match=message):
        add_instruments(store, **columns)
    assert not store.path.exists()


def make_future(back_adjusted, price, days=DAYS):
    series = (pd.Series(values, days) for values in (back_adjusted, price))
    return build_futures_history("CL", *series, Origin("prices", "f.csv", ""), Instrument())


def test_a_future_is_extended_after_a_roll_has_shifted_its_history(store):
    store.add_histories([make_future([-2, 3, 1], [50, 55, 53], DAYS[:3])])
    assert store.add_histories([make_future([13, 11, 17], [55, 53, 69], DAYS[1:])])[
        "CL"
    ].startswith("added 1 row")
    dataset = store.read_dataset()
    np.testing.assert_allclose(dataset.close["CL"].pct_change()[1:], [5 / 50, -2 / 55, 6 / 53])
    assert list(dataset.fields["price"]["CL"]) == [50, 55, 53, 69]
    assert list(dataset.fields["back_adjusted"]["CL"]) == [-2, 3, 1, 7]
    assert dataset.instruments["CL"] == Instrument(quote=69, future=True, excess=True)


def test_a_contract_price_of_zero_is_refused():
    with pytest.raises(UserError, match="CL on 2024-01-04 has price 0"):
        make_future([1, 2, 3, 4], [5, 6, 0, 8])


@pytest.mark.parametrize("version", [1, 2])
def test_a_kill_before_the_commit_leaves_an_old_store_as_it_was(version, store, monkeypatch):
    def write_all_but_main_file(path, content):
        if path == store.path:
            raise KeyboardInterrupt
        write_atomically(path, content)

    shutil.copytree(Path(__file__).parent / f"store_format_{version}", store.directory)
    original, prices = store.path.read_bytes(), store.read_prices()
    with monkeypatch.context() as patch:
        patch.setattr(tables, "write_atomically", write_all_but_main_file)
        patch.setattr(tables, "delete_unused_files", lambda path: None)
        with pytest.raises(KeyboardInterrupt):
            add_scores(store, SCORES)
    assert store.path.read_bytes() == original
    instruments = store.read_dataset().instruments
    add_scores(store, SCORES)
    assert_scores(store, SCORES)
    assert store.read_prices().equals(prices)
    assert store.read_dataset().instruments == instruments
    assert len(list(store.directory.glob("tables/*"))) == 1
