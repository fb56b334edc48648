"""A task's rows on a device, split into epochs and batches."""

import math

import numpy as np
import torch
from torch import Tensor

from gfbacktest.learning.fitting.panel import is_panel, split_into_blocks
from gfbacktest.learning.fitting.task import RowMetadata, Task
from gfbacktest.nets.losses import Loss
from gfbacktest.nets.spectrum import Spectrum

# On a panel an epoch covers an eighth of the rows, clipped to EPOCH_ROWS, in eight batches.
EPOCHS_PER_PASS, BATCHES_PER_EPOCH = 8, 8
EPOCH_ROWS = (2048, 32_768)

type Batch = tuple[Tensor, Tensor]


class TrainingData:
    """Features as 1 x features x rows, and the loss's targets as 1 x columns x rows.

    A panel's rows are shuffled once, so that each epoch and batch is a view of adjacent rows.
    """

    def __init__(self, task: Task, loss: Loss, device: str = "cpu") -> None:
        self.loss, self.device, self.is_panel = loss, device, is_panel(task.rows_train)
        self.x, self.y = self._load_rows(task.x_train, task.y_train, task.rows_train, self.is_panel)
        self.x_valid, self.y_valid = self._load_rows(task.x_valid, task.y_valid, task.rows_valid)
        row_count = epoch_rows = len(task.x_train)
        if self.is_panel:
            epoch_rows = np.clip(row_count / EPOCHS_PER_PASS, *EPOCH_ROWS)
        self.epoch_partitions = _split_rows(self.x, self.y, max(round(row_count / epoch_rows), 1))
        self.spectrum = Spectrum(self.x[:, :, : EPOCH_ROWS[1]] if self.is_panel else self.x)

    def get_epoch_rows(self, epoch: int) -> Batch:
        return self.epoch_partitions[(epoch - 1) % len(self.epoch_partitions)]

    def compute_batch_size(self, batch_size: int | None) -> int:
        row_count = self.epoch_partitions[0][0].shape[2]
        default = math.ceil(row_count / BATCHES_PER_EPOCH) if self.is_panel else row_count
        return min(batch_size or default, row_count)

    def split_batches(self, x: Tensor, y: Tensor, batch_size: int, epoch: int) -> list[Batch]:
        """Split an epoch's rows into batches of about `batch_size` rows."""
        batch_count = round(x.shape[2] / batch_size)
        if self.is_panel or self.loss.run_length > 1:
            return _split_rows(x, y, batch_count)
        order = torch.randperm(x.shape[2], generator=torch.Generator().manual_seed(epoch))
        batches = order.to(x.device, non_blocking=True).tensor_split(batch_count)
        return [(_select_rows(x, indices), _select_rows(y, indices)) for indices in batches]

    def _load_rows(
        self, x: np.ndarray, y: np.ndarray, rows: RowMetadata | None, shuffle: bool = False
    ) -> Batch:
        rows = rows or RowMetadata.from_row_count(len(x))
        order = np.argsort(rows.assets, kind="stable")
        if shuffle:
            run_indices = np.arange(len(x)) // self.loss.run_length
            run_ranks = np.random.default_rng(0).permutation(run_indices[-1] + 1)
            order = order[np.argsort(run_ranks[run_indices], kind="stable")]
        features = torch.empty(x.shape, dtype=torch.float32)
        for block in split_into_blocks(len(x)):
            features[block] = torch.from_numpy(x[order[block]])
        targets = torch.tensor(self.loss.build_targets(y[order], rows[order]), dtype=torch.float32)
        return features.to(self.device)[None].mT, targets.to(self.device)[None].mT


def _split_rows(x: Tensor, y: Tensor, count: int) -> list[Batch]:
    return list(zip(x.tensor_split(count, 2), y.tensor_split(count, 2), strict=True))


def _select_rows(x: Tensor, indices: Tensor) -> Tensor:
    shared = x[:1] if x.stride(0) == 0 else x
    return shared.mT[:, indices].mT.expand(len(x), -1, -1)
