"""Content hashes that identify a job's result."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gfbacktest.introspection.hashing import hash_environment, hash_objects
from gfbacktest.learning.fitting.job import Job

HASH_BLOCK_ROWS = 16_384


class JobKey(NamedTuple):
    search_hash: str  # of all that the fitted model depends on, except its seed and device
    seed: int
    test_hash: str  # of the test rows

    def to_cache_key(self, device: str) -> str:
        return f"{self.search_hash[:40]}-{device}-{self.seed}"


class JobHasher:
    """Hashes each estimator and each block of rows once, however many jobs share it."""

    def __init__(self) -> None:
        self._hashes: dict[object, str] = {}
        self._hashed_objects: list[object] = []  # kept alive, so that no id or address is reused

    def compute_key(self, job: Job) -> JobKey:
        task = job.task
        identity = id(job.estimator), id(job.space), id(task), job.trials
        if identity not in self._hashes:
            self._hashed_objects.append(task)
            hashes = map(self._hash_value, (job.estimator, job.space, *task.fit_inputs))
            self._hashes[identity] = _join_hashes(hash_environment(), str(job.trial_count), *hashes)
        return JobKey(self._hashes[identity], job.seed, self._hash_value(task.x_test))

    def _hash_value(self, value: object) -> str:
        if id(value) not in self._hashes:
            is_array = isinstance(value, np.ndarray)
            hashes = self._hash_blocks(np.asarray(value)) if is_array else [hash_objects(value)]
            self._hashes[id(value)] = _join_hashes(*hashes)
            self._hashed_objects.append(value)
        return self._hashes[id(value)]

    def _hash_blocks(self, array: np.ndarray) -> Iterator[str]:
        """Targets and expanding windows hold different views of the same memory."""
        for start in range(0, max(len(array), 1), HASH_BLOCK_ROWS):
            block = array[start : start + HASH_BLOCK_ROWS]
            layout = block.ctypes.data, block.shape, block.strides, block.dtype
            if layout not in self._hashes:
                self._hashes[layout] = hash_objects(block)
            yield self._hashes[layout]


def _join_hashes(*hashes: str) -> str:
    return hashlib.sha256(" ".join(hashes).encode()).hexdigest()
