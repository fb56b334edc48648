"""The audit of a grid: every variant gets a few cutoffs, and each parameter value a full budget.

A grid has one cache entry, because an entry for each variant would cost more than the variant.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, Protocol

import numpy as np
import pandas as pd

from gfbacktest.audit.budget import MINIMAL_BUDGET, REDUCED_BUDGET, compute_budget
from gfbacktest.audit.cache import AuditFindings
from gfbacktest.audit.calls import Call
from gfbacktest.audit.external_data import find_external_objects, find_external_reads
from gfbacktest.audit.truncation import TruncationTest
from gfbacktest.introspection.io_tracing import ReadLog, watch_reads
from gfbacktest.introspection.state import StateSnapshot

type Grid = Mapping[str, Sequence[Any]]
MAX_PROBED_VARIANTS = 100
MAX_PROBED_CELLS = 10_000_000  # above this, only the traded variants get a full budget


class AuditSettings(Protocol):
    first_test: pd.Timestamp
    every_day: bool


def get_variant_parameters(grid: Grid, number: int) -> dict[str, Any]:
    """Return the parameters of variant `number`. The last parameter changes fastest."""
    indices = np.unravel_index(number, [len(values) for values in grid.values()])
    return {name: grid[name][int(index)] for name, index in zip(grid, indices, strict=True)}


def select_covering_variants(grid: Grid) -> list[int]:
    """Return a minimal set of variants that contains every parameter value, up to a limit."""
    sizes = [len(values) for values in grid.values()]
    steps = np.unique(np.linspace(0, max(sizes) - 1, min(max(sizes), MAX_PROBED_VARIANTS)).round())
    return np.ravel_multi_index([steps.astype(int) % size for size in sizes], sizes).tolist()


def snapshot_grid_state(grid: Grid, *functions: object) -> StateSnapshot:
    """Snapshot `functions` and the values in `grid` that can hold state."""
    values = (value for values in grid.values() for value in values)
    stateful = (value for value in values if not isinstance(value, Number | str))
    return StateSnapshot(*functions, dict(enumerate(stateful)))


@dataclass
class GridAudit:
    """Evaluates variants in one process, and audits them unless `is_cached`."""

    settings: AuditSettings
    state: StateSnapshot
    probed_variants: set[int]
    is_cached: bool
    findings: AuditFindings = field(default_factory=AuditFindings)
    _reads: ReadLog = field(default_factory=ReadLog)

    @contextmanager
    def track_reads(self, dates: pd.DatetimeIndex) -> Iterator[None]:
        """Enclose every call of `evaluate`."""
        with self.state, watch_reads(self._reads):
            self.state.reset(None)
            external_objects = find_external_objects(self.state.graph, dates)
            with self.state.keep_side_effects() if self.is_cached else nullcontext():
                yield
        external_reads = find_external_reads(self.state.graph, self._reads)
        self.findings.unaudited = external_reads or external_objects
        self.findings.files = self._reads.read_only_inputs

    def evaluate(self, call: Call, number: int) -> pd.DataFrame:
        """Return the result of variant `number` on every date."""
        result = call.evaluate() if self.is_cached else self._audit_variant(call, number)
        values = np.ascontiguousarray(result.to_numpy().T)
        self.findings.checksum += zlib.crc32(values.data, number)
        return result

    def _audit_variant(self, call: Call, number: int) -> pd.DataFrame:
        every_day, day_count = self.settings.every_day, len(call.dates) - 1
        test = TruncationTest(call, self.state, call.dates[0], self.settings.first_test)
        budget = REDUCED_BUDGET if every_day else MINIMAL_BUDGET
        is_large = call.market.close.size * len(self.probed_variants) > MAX_PROBED_CELLS
        if number in self.probed_variants and (every_day or not is_large):
            self._reads.call_count = 0
            test.run_early_cutoffs(self._reads)
            repeat_count = (len(self.probed_variants) + 1) // 2
            budget = compute_budget(
                call.market, day_count, self._reads.call_count, repeat_count, every_day
            )
        result = test.evaluate_full_history()
        cutoff_count = test.run_cutoffs(result, budget, number)
        self.findings.add(AuditFindings(cutoff_count, day_count, fields=set(test.fields)))
        return result
