"""The look-ahead audit of a run: which functions are tested, on what budget, with what outcome."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

import pandas as pd

from gfbacktest.audit.budget import MINIMAL_BUDGET, compute_budget
from gfbacktest.audit.cache import AuditCache, AuditFindings, AuditRun
from gfbacktest.audit.calls import Call, Role, get_function_name
from gfbacktest.audit.external_data import find_external_objects, find_external_reads
from gfbacktest.audit.grids import Grid, snapshot_grid_state
from gfbacktest.audit.truncation import TruncationTest
from gfbacktest.data.market import Market
from gfbacktest.introspection.hashing import hash_objects, traverse_object_graph
from gfbacktest.introspection.io_tracing import ReadLog, watch_reads
from gfbacktest.introspection.state import StateSnapshot


@dataclass(frozen=True)
class AuditRecord:
    """A function that passed the audit at `cuts` of `days` possible cutoffs.

    `unaudited` says why the pass proves nothing, as in "it reads the file prices.csv".
    `uses_price_levels` is whether its positions depend on the level of adjusted prices or volume.
    """

    strategy: str
    role: str
    function: str
    cuts: int
    days: int
    unaudited: str | None = None
    uses_price_levels: bool = False


@dataclass
class Auditor:
    """Evaluates users' functions, and raises `LookAheadError` for one that reads a later row.

    Attributes:
        first_used: Rows before this date are unused, and are not compared.
        first_test: A function may raise on a history that ends before this date.
        every_day: Test every cutoff, not only those most likely to show a leak.
        cache: The cache directory.
        uses_memory_cache: Without a cache directory, cache passes in this process.
        records: The distinct outcomes so far.
    """

    first_used: pd.Timestamp
    first_test: pd.Timestamp
    every_day: bool = False
    cache: Path | None = None
    uses_memory_cache: bool = False
    records: list[AuditRecord] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._cache = AuditCache(self.cache, self.uses_memory_cache)

    def evaluate(self, call: Call, repeats: int = 1) -> pd.DataFrame:
        """Audit `call`, and return its result on every date.

        `repeats` is the number of audits of this function, which share one budget.
        """
        if is_built_in(call.function) and not traverse_object_graph(call.keywords).code.sources:
            return call.evaluate()
        state = StateSnapshot(call.function, call.keywords)
        code, span = state.graph.code, str((self.first_used, self.first_test))
        flags = call.is_pooled, call.is_secondary, self.every_day
        key = code.digest, call.role, call.weights, span, repeats, flags
        with state, code.enable_imports():
            result, findings = self._cache.run_cached(
                key if code.hashable else None, [call.market], self._make_run(call, state, repeats)
            )
        # The grid's record, or the primary call's, covers a call with no finding of its own.
        is_covered = call.is_variant or call.is_secondary
        if findings.unaudited or findings.uses_price_levels or not is_covered:
            self._add_record(call.strategy, call.role, get_function_name(call.function), findings)
        return result

    def audit_grid[T](
        self,
        strategy: str,
        role: Role,
        function: Callable[..., Any],
        grid: Grid,
        markets: Sequence[Market],
        run: AuditRun[T],
    ) -> T:
        """Return the result of `run(is_cached)`, which evaluates each variant with `GridAudit`."""
        code = snapshot_grid_state(grid, function).graph.code
        key = code.digest, hash_objects(grid), role, self.every_day
        result, findings = self._cache.run_cached(key if code.hashable else None, markets, run)
        variant_count = math.prod(map(len, grid.values()))
        name = f"{get_function_name(function)} (each of {variant_count:,} variants)"
        self._add_record(strategy, role, name, findings)
        return result

    def inspect_model(self, strategy: str, estimator: Any, dates: pd.DatetimeIndex) -> None:
        """Record a user's estimator as unaudited if it can reach external data, such as labels."""
        if not traverse_object_graph(estimator).code.sources:
            return
        from sklearn.base import clone

        with suppress(Exception):  # fitting reports an invalid estimator
            estimator = clone(estimator)  # drops the attributes of an earlier fit
        graph = traverse_object_graph(estimator)
        if reason := find_external_reads(graph, ReadLog()) or find_external_objects(graph, dates):
            findings = AuditFindings(unaudited=reason)
            self._add_record(strategy, "model", type(estimator).__name__, findings)

    def _make_run(self, call: Call, state: StateSnapshot, repeats: int) -> AuditRun[pd.DataFrame]:
        state.reset(call.function)
        external_objects = find_external_objects(state.graph, call.market.dates)
        test, reads = TruncationTest(call, state, self.first_used, self.first_test), ReadLog()
        is_spot_check = call.is_secondary and not self.every_day
        evaluate_once = functools.cache(test.evaluate_full_history)

        def run_audit(is_cached: bool) -> tuple[pd.DataFrame, AuditFindings]:
            findings = AuditFindings()
            with watch_reads(reads):
                if not is_cached and not is_spot_check:
                    test.run_early_cutoffs(reads)
                result = evaluate_once()
                findings.checksum = int(hash_objects(result), 16) if self._cache.is_enabled else 0
                if not is_cached:
                    findings.day_count = max(int((result.index >= self.first_used).sum()) - 1, 0)
                    budget = compute_budget(
                        call.market, findings.day_count, reads.call_count, repeats, self.every_day
                    )
                    budget = MINIMAL_BUDGET if is_spot_check else budget
                    findings.cutoff_count = test.run_cutoffs(result, budget)
                    if not is_spot_check:
                        findings.uses_price_levels = test.run_rescaling_test(result)
            findings.unaudited = find_external_reads(state.graph, reads) or external_objects
            findings.fields, findings.files = set(test.fields), reads.read_only_inputs
            return result, findings

        return run_audit

    def _add_record(self, strategy: str, role: str, name: str, findings: AuditFindings) -> None:
        counts = findings.cutoff_count or 0, findings.day_count
        record = AuditRecord(
            strategy, role, name, *counts, findings.unaudited, findings.uses_price_levels
        )
        if record not in self.records:
            self.records.append(record)


def is_built_in(function: Any) -> bool:
    """Whether `function` is this package's own, and holds no user code and no table.

    Such functions pass the audit in the package's tests, so a run skips them.
    """
    inner = getattr(function, "func", function)  # of a partial
    inner = getattr(inner, "__func__", inner)  # of a method
    is_function = isinstance(inner, FunctionType)
    module = inner.__globals__.get("__name__") if is_function else type(inner).__module__
    if not str(module).startswith("gfbacktest."):
        return False
    graph = traverse_object_graph(function)
    has_table = any(isinstance(value, pd.DataFrame | pd.Series) for value in graph.objects.values())
    return not graph.code.sources and not has_table
