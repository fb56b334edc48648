"""Training data in batches of whole dates, for layers and losses that compare assets."""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.panel import is_panel, sample_row_indices
from gfbacktest.learning.fitting.task import RowMetadata, Task
from gfbacktest.nets.losses import Loss
from gfbacktest.nets.spectrum import Spectrum

DATES_PER_BATCH = 4
# oneDNN compiles and caches a kernel for each shape, so row counts are rounded up to a multiple.
ROW_MULTIPLE = 64


class DateBatch(NamedTuple):
    x: Tensor  # 1 x features x rows
    y: Tensor  # 1 x columns x rows
    date_sizes: list[int]


class DateTable:
    """Features and targets on a device, with the row range of each date. `x` is not copied."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, rows: RowMetadata, loss: Loss, device: str
    ) -> None:
        with warnings.catch_warnings(action="ignore"):  # `x` may be read-only; it is only read
            self.x = torch.from_numpy(np.ascontiguousarray(x)).to(device, torch.float32)
        self.y = torch.tensor(loss.build_targets(y, rows), dtype=torch.float32, device=device)
        self.date_slices = compute_date_slices(rows)


class DateBatches:
    """Draws batches of whole dates. Unlike `TrainingData`, it keeps no shuffled copy of the rows.

    Args:
        task: Without validation rows, training keeps the moving average of the weights.
        loss: With `needs_dates`, its targets end in an indicator column for each date of a batch.
        device: The torch device.
        scale: Transforms a batch's rows x features; it may overwrite them.
        epoch_date_count: The number of dates in an epoch; by default all of them.
        seed: The seed of the draws.
    """

    is_panel = True

    def __init__(
        self,
        task: Task,
        loss: Loss,
        device: str = "cpu",
        scale: Callable[[Tensor], Tensor] = lambda x: x,
        epoch_date_count: int | None = None,
        seed: int = 0,
    ) -> None:
        if not is_panel(rows := task.rows_train):
            raise UserError(
                "This network compares the assets of a date, and its rows have one asset per date. "
                "Use gf.Learned(..., pooled=True) with several assets, or pass rows= to fit."
            )
        if loss.run_length > 1:
            raise UserError('loss="sharpe" needs consecutive dates, so no cross-sectional layer.')
        self.loss, self.device, self.scale, self.seed = loss, device, scale, seed
        self.train, self.valid = DateTable(task.x_train, task.y_train, rows, loss, device), None
        if len(task.x_valid):
            if task.rows_valid is None:
                raise UserError("This network compares the assets of a date: give rows_val too.")
            self.valid = DateTable(task.x_valid, task.y_valid, task.rows_valid, loss, device)
        date_count = len(self.train.date_slices)
        self.epoch_date_count = epoch_date_count or date_count
        self.mean_date_size = len(rows.dates) / date_count
        sample = self.train.x[sample_row_indices(len(rows.dates))]
        self.spectrum = Spectrum(scale(sample)[None].mT)

    def compute_batch_size(self, batch_size: int | None) -> int:
        return round(self._count_batch_dates(batch_size) * self.mean_date_size)

    def iter_training_batches(self, epoch: int, batch_size: int | None) -> Iterator[DateBatch]:
        """Draw evenly spaced dates from a random offset, so that an epoch spans all periods."""
        rng, count = np.random.default_rng([self.seed, epoch]), self.epoch_date_count
        date_count = len(self.train.date_slices)
        indices = rng.permutation(
            (np.arange(count) * date_count + rng.integers(date_count)) // count
        )
        for batch in np.array_split(
            indices, math.ceil(count / self._count_batch_dates(batch_size))
        ):
            yield self._gather_dates(self.train, batch.tolist())

    def iter_validation_batches(self) -> Iterator[DateBatch]:
        assert self.valid
        indices = list(range(len(self.valid.date_slices)))
        for start in indices[::DATES_PER_BATCH]:
            yield self._gather_dates(self.valid, indices[start : start + DATES_PER_BATCH])

    def _count_batch_dates(self, batch_size: int | None) -> int:
        return max(round(batch_size / self.mean_date_size), 1) if batch_size else DATES_PER_BATCH

    def _gather_dates(self, table: DateTable, indices: list[int]) -> DateBatch:
        slices = [table.date_slices[index] for index in indices]
        sizes = [rows.stop - rows.start for rows in slices]
        date_count, row_count = len(sizes), sum(sizes)
        if self.loss.needs_dates and row_count > 4 * ROW_MULTIPLE:
            # The padding is an extra date without an indicator, which the loss therefore ignores.
            sizes.append(ROW_MULTIPLE - row_count % ROW_MULTIPLE)
            slices.append(slice(sizes[-1]))
        x, y = (torch.cat([values[rows] for rows in slices]) for values in (table.x, table.y))
        if self.loss.needs_dates:
            indicators = np.eye(len(sizes), date_count, dtype=np.float32).repeat(sizes, 0)
            y = torch.cat([y, torch.from_numpy(indicators).to(self.device, non_blocking=True)], 1)
        return DateBatch(self.scale(x)[None].mT, y.T.contiguous()[None], sizes)


def compute_date_slices(rows: RowMetadata) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise([*rows.date_starts.tolist(), len(rows.dates)])]
