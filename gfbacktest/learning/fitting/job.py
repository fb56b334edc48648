"""One hyperparameter search: an estimator, a task and a seed."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gfbacktest.errors import LookAheadError
from gfbacktest.learning.fitting.space import Space
from gfbacktest.learning.fitting.task import Task


@dataclass(frozen=True)
class Job:
    """Tune a scikit-learn estimator on a task.

    Attributes:
        label: Names the job in error messages, and nowhere else.
        keeps_details: If False, the result's `details` are dropped to save memory.
    """

    label: str
    estimator: Any
    space: Space
    task: Task
    trials: int
    seed: int
    keeps_details: bool = True

    @property
    def trial_count(self) -> int:
        """An empty space needs one trial."""
        return self.trials if self.space else 1

    @property
    def uses_gpu(self) -> bool:
        return getattr(self.estimator, "uses_gpu", False) is True


class PredictionLeakError(LookAheadError):
    """The forecast for row `row` of a job's `x_test` depends on later rows."""

    def __init__(self, label: str, row: int) -> None:
        super().__init__(label, row)
        self.label, self.row = label, row

    def __str__(self) -> str:
        return f"{self.label}: look-ahead: the forecast for test row {self.row} uses later rows."


def derive_seed(*parts: object) -> int:
    """Return a seed that depends on `parts` alone, never on the order in which jobs run."""
    digest = hashlib.sha256("\0".join(map(str, parts)).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


@contextlib.contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Make a plugin that draws from the global generators reproducible, and restore them."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.random.fork_rng([]))
            torch.default_generator.manual_seed(seed)
        yield
