"""Walk-forward windows over the rows of a calendar."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from gfbacktest.errors import UserError, format_option


@dataclass(frozen=True)
class Fold:
    """Three adjacent windows of rows. In a run without a model, the first two may be short."""

    number: int
    train: slice
    valid: slice
    test: slice

    def purge(self, row_count: int) -> Fold:
        """Drop the last `row_count` training and validation rows, whose labels end too late.

        The dropped validation rows still need forecasts, so they join the test window.
        """
        return Fold(
            self.number,
            train=slice(self.train.start, self.train.stop - row_count),
            valid=slice(self.valid.start, self.valid.stop - row_count),
            test=slice(self.test.start - row_count, self.test.stop),
        )


class WarmUp(NamedTuple):
    """The rows that a strategy needs before its first test day."""

    row_count: int
    reason: str
    remedy: str = "Import more history."


def find_first_test_row(
    dates: pd.DatetimeIndex, warm_up: WarmUp, first_test: pd.Timestamp | None, labelled: bool = True
) -> int:
    """Return the row of `first_test`, or the earliest possible. If `labelled`, one must follow."""
    earliest, latest = warm_up.row_count, len(dates) - 1 - labelled
    if earliest > latest:
        raise UserError(
            f"Too few rows: {earliest + 1 + labelled} are needed ({warm_up.reason}, "
            f"{1 + labelled} to test) and {len(dates)} were found. {warm_up.remedy}"
        )
    row = earliest if first_test is None else int(dates.searchsorted(first_test))
    if not earliest <= row <= latest:
        raise UserError(
            f"{format_option('first_test')} must be from {dates[earliest]:%Y-%m-%d} to "
            f"{dates[latest]:%Y-%m-%d}: {earliest} rows are needed before it "
            f"({warm_up.reason}), and {row} of {len(dates)} were found there."
        )
    return row


def make_folds(
    row_count: int,
    first_test_row: int,
    train: int,
    valid: int,
    test: int,
    expanding: bool = False,
    labelled: bool = True,
) -> list[Fold]:
    """Make folds anchored at `first_test_row`, so that new rows never move an existing fold.

    `train`, `valid` and `test` are window lengths. The last row has no label yet, so if `labelled`,
    no fold tests that row alone.
    """

    def clip_window(start: int, stop: int) -> slice:
        return slice(max(start, 0), min(max(stop, 0), row_count))

    folds: list[Fold] = []
    for start in range(first_test_row, row_count - labelled, test):
        train_start = (first_test_row if expanding else start) - valid - train
        edges = train_start, start - valid, start, start + test
        folds.append(Fold(len(folds), *map(clip_window, edges, edges[1:], strict=False)))
    return folds
