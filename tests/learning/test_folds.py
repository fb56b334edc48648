import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gfbacktest.errors import UserError
from gfbacktest.learning.folds import WarmUp, find_first_test_row, make_folds

DATES = pd.bdate_range("2000-01-03", periods=3000)


def make_test_folds(
    dates, warm_up, train, valid, test, first_test=None, expanding=False, labelled=True
):
    history = WarmUp(warm_up + train + valid, f"{warm_up} of warm-up")
    first = find_first_test_row(dates, history, first_test, labelled)
    return make_folds(len(dates), first, train, valid, test, expanding, labelled)


def test_windows_before_the_data_are_truncated():
    first, second, third = make_folds(600, 20, 504, 60, 252)
    assert (first.train, first.valid, first.test) == (slice(0, 0), slice(0, 20), slice(20, 272))
    assert (second.train, third.train) == (slice(0, 212), slice(0, 464))


def test_1100_rows_make_three_folds():
    folds = make_test_folds(DATES[:1100], 0, 504, 60, 252)
    assert [fold.test for fold in folds] == [slice(564, 816), slice(816, 1068), slice(1068, 1100)]
    assert [fold.train for fold in folds[:2]] == [slice(0, 504), slice(252, 756)]


def test_a_five_day_label_uses_no_row_after_559():
    fold = make_test_folds(DATES, 0, 504, 60, 252)[0].purge(4)
    assert (fold.train, fold.valid) == (slice(0, 500), slice(504, 560))


def test_first_test_anchors_at_the_next_row():
    saturday = pd.Timestamp("2005-01-01")
    fold = make_test_folds(DATES, 126, 504, 60, 252, saturday)[0]
    assert DATES[fold.test.start] == pd.Timestamp("2005-01-03")


def test_too_few_rows_names_both_counts():
    with pytest.raises(UserError, match=r"692 are needed \(126 of warm-up.* 691 were found"):
        make_test_folds(DATES[:691], 126, 504, 60, 252)


@pytest.mark.parametrize("day", ["2001-01-01", "2030-01-01"])
def test_a_first_test_out_of_range_gives_the_valid_range(day):
    with pytest.raises(UserError, match=f"from {DATES[690]:%Y-%m-%d} to {DATES[-2]:%Y-%m-%d}"):
        make_test_folds(DATES, 126, 504, 60, 252, pd.Timestamp(day))


def test_only_a_signal_gets_a_fold_for_the_last_day_alone():
    assert len(make_test_folds(DATES[:817], 0, 504, 60, 252)) == 1
    assert make_test_folds(DATES[:817], 0, 504, 60, 252, labelled=False)[1].test == slice(816, 817)


@settings(derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(1, 300)] * 4), st.integers(2, 900), st.booleans())
def test_each_day_is_tested_once_and_new_days_move_no_fold(sizes, extra, expanding):
    warm_up, train, valid, _ = sizes
    rows = warm_up + train + valid + extra
    folds = make_test_folds(DATES[:rows], *sizes, expanding=expanding, labelled=False)
    tested = [row for fold in folds for row in range(rows)[fold.test]]
    assert tested == list(range(warm_up + train + valid, rows))
    for fold, later in zip(
        folds, make_test_folds(DATES, *sizes, expanding=expanding), strict=False
    ):
        assert fold.train.start == (warm_up if expanding else fold.train.stop - train)
        assert fold.train.stop == fold.valid.start == fold.test.start - valid
        assert (fold.train, fold.valid) == (later.train, later.valid)
