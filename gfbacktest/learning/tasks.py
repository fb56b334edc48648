"""Splits a sample by date into a task, and records which rows its forecasts belong to."""

from dataclasses import dataclass, replace

import numpy as np

from gfbacktest.learning.fitting.task import RowMetadata, Step, Task
from gfbacktest.learning.folds import Fold
from gfbacktest.learning.samples import Sample


@dataclass(frozen=True)
class FoldTask:
    """The task of one fold, or of consecutive folds that share one estimator.

    Attributes:
        task: What is fitted.
        group: As in `Sample`.
        target_indices: As in `Sample`.
        windows: For each fold: it, its training forecasts and its later forecasts. The slices
            index the concatenation of a result's `train`, `valid` and `test`.
        copied_bytes: The size of the features that it shares with no other task.
    """

    task: Task
    group: str
    target_indices: np.ndarray
    windows: list[tuple[Fold, slice, slice]]
    copied_bytes: int = 0

    def concatenate_rows(self) -> RowMetadata:
        """Describe the concatenation of a result's `train`, `valid` and `test`."""
        task = self.task
        assert task.rows_train
        train_rows = task.rows_train[task.forecast_start :]
        parts = filter(None, (train_rows, task.rows_valid, task.rows_test))
        fields = zip(*((rows.dates, rows.assets, rows.units) for rows in parts), strict=True)
        dates, assets, units = map(np.concatenate, fields)
        return RowMetadata(dates, assets, units)


def make_refit_task(
    sample: Sample, fold: Fold, purge_length: int, peak_window: int, whole_dates: bool
) -> FoldTask:
    """Make a task that neither trains nor validates on a label that ends in the next window.

    Only the last `peak_window` training dates get forecasts. With `whole_dates`, the test rows are
    those of every asset on every validation and test date.
    """
    purged = fold.purge(purge_length)
    train, valid = map(sample.labelled.select_dates, (purged.train, purged.valid))
    later = sample.select_dates(slice(fold.valid.start, fold.test.stop))
    is_validation = (later.rows.dates < purged.valid.stop) & ~np.isnan(later.y)
    is_target = sample.target_indices[later.rows.assets] >= 0
    test = later if whole_dates else later[~is_validation & is_target]
    forecast_start = min(train.count_rows_before(fold.train.stop - peak_window), len(train.y) - 1)
    arrays = train.x, train.y, valid.x, valid.y, test.x
    task = Task(*arrays, sample.feature_names, train.rows, valid.rows, forecast_start)
    task = replace(task, asset_names=sample.asset_names, rows_test=test.rows)
    train_count = len(train.y) - forecast_start
    later_start = train_count + whole_dates * len(valid.y)
    windows = [(fold, slice(train_count), slice(later_start, None))]
    copies = (x for x in (test.x, sample.labelled.x) if not np.may_share_memory(x, sample.x))
    copied_bytes = sum(x.nbytes for x in copies)
    return FoldTask(task, sample.group, sample.target_indices, windows, copied_bytes)


def make_stepwise_task(
    sample: Sample, folds: list[Fold], purge_length: int, peak_window: int, warm_start: bool
) -> FoldTask:
    """Make a task with a step for each fold, which learns all labels known at its first test date.

    An initial step forecasts the first fold's validation rows.
    """
    sample = sample.select_dates(slice(folds[0].train.start, folds[-1].test.stop))
    initial_stop = sample.count_rows_before(folds[0].purge(purge_length).train.stop)
    initial_start = sample.count_rows_before(folds[0].train.stop - peak_window)
    steps, windows = [Step(initial_stop, initial_stop, initial_start)], []
    for fold in folds:
        dates = fold.valid.start, fold.purge(purge_length).valid.stop, fold.test.start
        steps.append(Step(*map(sample.count_rows_before, dates)))
        train_window = sample.locate_dates(fold.train.stop - peak_window, fold.train.stop)
        windows.append((fold, train_window, sample.locate_dates(fold.valid.start, fold.test.stop)))
    arrays = sample.x, sample.y, sample.x[:0], sample.y[:0], sample.x[:0]
    task = Task(*arrays, sample.feature_names, sample.rows, asset_names=sample.asset_names)
    task = replace(task, steps=tuple(steps), warm_start=warm_start).truncate_steps(len(steps))
    return FoldTask(task, sample.group, sample.target_indices, windows)
