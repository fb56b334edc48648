"""The audit cache. An entry is valid while the hashes of code, inputs and output are unchanged."""

import dataclasses
import json
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.files import write_atomically
from gfbacktest.introspection.hashing import hash_objects, hash_source
from gfbacktest.introspection.io_tracing import has_same_files

MAX_MEMORY_ENTRIES = 1000

_memory_entries: dict[str, bytes] = {}


@dataclass
class AuditFindings:
    """The outcome of a passed audit, for one function or for the variants of a grid.

    Attributes:
        cutoff_count: The number of cutoffs tested; for a grid, the minimum over its variants.
        day_count: The number of possible cutoffs.
        unaudited: The reason why the pass proves nothing, if there is one.
        uses_price_levels: Whether the rescaling test changed the result.
        fields: The names of the market fields that were read.
        files: The hash of each file that was read, by path.
        checksum: The sum of the results' checksums, which does not depend on their order.
    """

    cutoff_count: int | None = None
    day_count: int = 0
    unaudited: str | None = None
    uses_price_levels: bool = False
    fields: set[str] = field(default_factory=set)
    files: dict[str, str] = field(default_factory=dict)
    checksum: int = 0

    def add(self, other: Self) -> None:
        counts = [count for count in (self.cutoff_count, other.cutoff_count) if count is not None]
        self.cutoff_count = min(counts, default=None)
        self.day_count = max(self.day_count, other.day_count)
        self.unaudited = self.unaudited or other.unaudited
        self.uses_price_levels |= other.uses_price_levels
        self.fields |= other.fields
        self.files |= other.files
        self.checksum += other.checksum


type AuditRun[T] = Callable[[bool], tuple[T, AuditFindings]]


@dataclass
class AuditCache:
    """The entries under `directory` or, without one, in this process if `uses_memory`."""

    directory: Path | None
    uses_memory: bool = False
    _frame_hashes: dict[int, tuple[weakref.ref, str]] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type[Self], tuple[Path | None, bool]]:
        return type(self), (self.directory, self.uses_memory)

    @property
    def is_enabled(self) -> bool:
        return self.directory is not None or self.uses_memory

    def run_cached[T](
        self, key: object | None, markets: Sequence[Market], run: AuditRun[T]
    ) -> tuple[T, AuditFindings]:
        """Call `run(is_cached)`, which evaluates the code and audits it unless `is_cached`.

        `key` identifies the code and the audit's settings. None bypasses the cache.
        """
        if not self.is_enabled or key is None:
            return run(False)
        name = hash_objects(key, *map(_get_identity, markets))
        if cached := self._load_findings(name, markets):
            value, findings = run(True)
            if findings.checksum == cached.checksum:
                return value, replace(cached, unaudited=cached.unaudited or findings.unaudited)
        value, findings = run(False)
        entry = vars(findings) | {"fields": self._hash_fields(markets, findings.fields)}
        self._write_entry(name, json.dumps(entry).encode())
        return value, findings

    def _write_entry(self, name: str, content: bytes) -> None:
        if self.directory:
            with suppress(OSError):  # in a read-only workspace, every run repeats the audit
                write_atomically(self.directory / "audits" / name, content)
            return
        _memory_entries[name] = content
        if len(_memory_entries) > MAX_MEMORY_ENTRIES:
            del _memory_entries[next(iter(_memory_entries))]

    def _read_entry(self, name: str) -> bytes:
        if self.directory:
            return (self.directory / "audits" / name).read_bytes()
        return _memory_entries[name]

    def _load_findings(self, name: str, markets: Sequence[Market]) -> AuditFindings | None:
        with suppress(OSError, ValueError, TypeError, KeyError):  # missing or damaged
            entry = json.loads(self._read_entry(name))
            fields = entry["fields"]
            if fields == self._hash_fields(markets, fields) and has_same_files(entry["files"]):
                return AuditFindings(**entry | {"fields": set(fields)})
        return None

    def _hash_fields(self, markets: Sequence[Market], names: Iterable[str]) -> dict[str, list[str]]:
        return {
            name: [self._hash_frame(market.fields[name]) for market in markets] for name in names
        }

    def _hash_frame(self, frame: pd.DataFrame) -> str:
        entry = self._frame_hashes.get(id(frame))
        if entry is None or entry[0]() is not frame:
            entry = self._frame_hashes[id(frame)] = weakref.ref(frame), hash_objects(frame)
        return entry[1]


def _get_identity(market: Market) -> object:
    """Return all of `market` except its fields' values, with a hash of the audit's own code."""
    names = [attribute.name for attribute in dataclasses.fields(market)]
    attributes = [getattr(market, name) for name in names if name != "fields"]
    source_hash = hash_source("audit", "introspection", "data")
    return source_hash, attributes, list(market.fields), market.dates
