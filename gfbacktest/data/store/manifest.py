"""The store's metadata. It is kept in the parquet file's footer, and is read without pandas."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gfbacktest.data.instrument import Instrument
from gfbacktest.data.parquet import open_native_file
from gfbacktest.data.store import migrations
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import UserError

STORE_FILE = "series.parquet"
YAHOO = "Yahoo"
INSTRUMENT_TABLE = "instruments"
# Parquet has checksums for its pages, but not for its footer.
MANIFEST_KEY, CHECKSUM_KEY = b"gfbacktest", b"gfbacktest.crc32"
_DEFAULT_INSTRUMENT = vars(Instrument())


@dataclass(frozen=True)
class Origin:
    """The provenance of a series, which a later merge needs. Field names are stored keys."""

    kind: str  # "prices", "rate", "indicator" or "fx"
    source: str  # a file's name, or Yahoo
    column: str
    scale: float | None = 1.0  # stored price / the source's latest; None if it gave only returns
    has_base: bool = False  # the first row is the base level of an index built from returns
    earlier: list[str] = field(default_factory=list)  # the sources that this one extended
    security: str | None = None  # a permanent identifier, such as CRSP's PERMNO
    # The first and last ISO date of each span of rows that came from Yahoo and from no file.
    fetched: list[list[str]] = field(default_factory=list)
    # The ISO date of each error found in Yahoo's data: True if repaired, False if that was undone.
    repairs: dict[str, bool] = field(default_factory=dict)

    def list_sources(self) -> list[str]:
        return [*self.earlier, self.source]


@dataclass(frozen=True)
class SeriesEntry:
    origin: Origin
    instrument: Instrument
    first: str
    last: str
    rows: int
    frequency: str
    fields: dict[str, int] = field(default_factory=dict)  # the count of opens, highs and so on


@dataclass(frozen=True)
class Membership:
    """The membership intervals of an index."""

    source: str
    spells: list[list[str]]  # ticker, ISO start and ISO end, which is empty for a current member


@dataclass(frozen=True)
class TableEntry:
    """The metadata of a custom field, or of the instrument table. Its file never changes."""

    source: str
    tag: str  # in the file's name
    ticker_count: int
    first: str | None = None
    last: str | None = None
    delay: int | None = None
    max_age: int | None = None


@dataclass
class StoreManifest:
    series: dict[str, SeriesEntry] = field(default_factory=dict)
    members: dict[str, Membership] = field(default_factory=dict)
    flags: dict[str, list[Diagnostic]] = field(default_factory=dict)  # as of the last save
    field_files: dict[str, str] = field(default_factory=dict)  # the tag in each field's file name
    # The numbers of the archives in replaced/ that hold earlier versions, oldest first.
    replaced: dict[str, list[int]] = field(default_factory=dict)
    replaced_members: dict[str, list[int]] = field(default_factory=dict)
    tables: dict[str, TableEntry] = field(default_factory=dict)
    replaced_tables: dict[str, list[TableEntry]] = field(default_factory=dict)  # oldest first

    def list_names(self, kind: str) -> list[str]:
        return [name for name, entry in self.series.items() if entry.origin.kind == kind]

    def to_footer(self) -> dict[bytes, bytes]:
        flags = {ticker: [flag.to_dict() for flag in flags] for ticker, flags in self.flags.items()}
        stored = {"format": migrations.FORMAT_VERSION, **vars(self), "flags": flags}
        text = json.dumps(stored, default=_encode_record).encode()
        return {MANIFEST_KEY: text, CHECKSUM_KEY: b"%d" % zlib.crc32(text)}

    @classmethod
    def from_footer(cls, footer: dict[bytes, bytes], path: Path) -> StoreManifest:
        if zlib.crc32(footer[MANIFEST_KEY]) != int(footer[CHECKSUM_KEY]):
            raise ValueError("wrong checksum")
        stored = migrations.migrate_footer(json.loads(footer[MANIFEST_KEY]), path)
        for ticker, entry in stored["series"].items():
            origin = Origin(**entry.pop("origin"))
            instrument = Instrument(**entry.pop("instrument"))
            stored["series"][ticker] = SeriesEntry(origin, instrument, **entry)
        for name, index in stored["members"].items():
            stored["members"][name] = Membership(**index)
        for ticker, flags in stored["flags"].items():
            stored["flags"][ticker] = [Diagnostic.from_dict(flag) for flag in flags]
        stored["tables"] = {n: TableEntry(**e) for n, e in stored.get("tables", {}).items()}
        for versions in stored.get("replaced_tables", {}).values():
            versions[:] = [TableEntry(**entry) for entry in versions]
        return cls(**stored)


def _encode_record(record: object) -> dict[str, object]:
    """Omit an instrument's default values, which would otherwise dominate the footer."""
    defaults = _DEFAULT_INSTRUMENT if isinstance(record, Instrument) else {}
    return {k: v for k, v in vars(record).items() if k not in defaults or v != defaults[k]}


@contextmanager
def report_corruption(path: Path) -> Iterator[None]:
    """Convert any error from reading a corrupt file into one UserError."""
    try:
        yield
    except UserError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"The store's file {path} is damaged ({str(error).strip()}). Restore it from a backup, "
            f"or move {STORE_FILE} away and import or fetch the data again."
        ) from error


@contextmanager
def open_main_file(path: Path) -> Iterator[tuple[StoreManifest, pq.ParquetFile]]:
    """Open the store's main file, or an archive in replaced/."""
    with open_native_file(path) as handle, report_corruption(path):
        file = pq.ParquetFile(handle, page_checksum_verification=True)
        yield StoreManifest.from_footer(file.metadata.metadata, path), file


def read_manifest(directory: Path) -> StoreManifest:
    if not (directory / STORE_FILE).exists():
        return StoreManifest()
    with open_main_file(directory / STORE_FILE) as (manifest, _):
        return manifest
