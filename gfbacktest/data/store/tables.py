"""The store's files. Each is a date x name table in parquet, so no ticker is ever part of a path.

The main file has closes, rates and indicators, and the manifest in its footer. Each other field has
its own file, whose name changes with every version and is recorded in the manifest. Replacing the
main file therefore commits all of them atomically.
"""

import json
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gfbacktest.data import limits
from gfbacktest.data.names import DATE_COLUMN, validate_tickers
from gfbacktest.data.parquet import open_native_file
from gfbacktest.data.store.history import History
from gfbacktest.data.store.manifest import (
    StoreManifest,
    open_main_file,
    read_manifest,
    report_corruption,
)
from gfbacktest.files import write_atomically
from gfbacktest.lazy import LazyMapping

ARCHIVE_DIRECTORY, TABLE_DIRECTORY = "replaced", "tables"
VALUE_COUNTS_KEY = b"gfbacktest.counts"
COLUMN_BATCH_SIZE = 200  # so that a large table is never in memory twice


@dataclass(frozen=True)
class Snapshot:
    """One version of the store. Later changes do not alter it, even for fields not yet read."""

    manifest: StoreManifest
    values: pd.DataFrame
    fields: Mapping[str, pd.DataFrame]
    tables: Mapping[str, pd.DataFrame]  # custom fields and the instrument table
    _columns: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)

    def get_history(self, ticker: str) -> History:
        entry, column = self.manifest.series[ticker], self._get_column("close", ticker)
        dates = self.values.index
        rows = slice(None) if entry.rows == len(dates) else np.flatnonzero(~np.isnan(column))
        dates = dates if entry.rows == len(dates) else dates[rows]
        values = pd.Series(column[rows], dates, name=ticker, copy=False)
        fields = LazyMapping(entry.fields, lambda name: self._get_column(name, ticker)[rows])
        return History(ticker, values, entry.origin, entry.instrument, fields)

    def _get_column(self, name: str, ticker: str) -> np.ndarray:
        """Return a field's values on the rows of `values`, without pandas' cost for each column."""
        if name not in self._columns:
            frame = self.values if name == "close" else self.fields[name].reindex(self.values.index)
            self._columns[name] = dict(zip(frame.columns, frame.to_numpy().T, strict=True))
        return self._columns[name][ticker]


def read_snapshot(path: Path, tickers: Iterable[str] | None = None) -> Snapshot:
    """Read a main file's series, all by default. Their other fields are read lazily."""
    if not path.exists() and path.parent.name != ARCHIVE_DIRECTORY:
        validate_tickers(tickers or (), ())
        return Snapshot(StoreManifest(), build_table({}), {}, {})
    with open_main_file(path) as (manifest, file):
        entries = manifest.series
        if tickers is not None:
            entries = {ticker: entries[ticker] for ticker in validate_tickers(tickers, entries)}
        values = _read_columns(file, {ticker: entry.rows for ticker, entry in entries.items()})
    paths = {
        name: _make_field_path(path, name, tag)
        for name, tag in manifest.field_files.items()
        if any(name in entry.fields for entry in entries.values())
    }
    field_names = list(paths)
    paths |= {name: make_table_path(path, entry.tag) for name, entry in manifest.tables.items()}
    handles = {}
    for name in paths:  # opened now, because the next change deletes them
        with suppress(FileNotFoundError):
            handles[name] = open_native_file(paths[name])
    if len(handles) < len(paths):
        with open_main_file(path) as (latest, _):
            if (latest.field_files, latest.tables) != (manifest.field_files, manifest.tables):
                return read_snapshot(path, tickers)

    def read_field(name: str) -> pd.DataFrame:
        counts = {ticker: e.fields[name] for ticker, e in entries.items() if name in e.fields}
        with report_corruption(paths[name]):
            handle = handles.get(name) or open_native_file(paths[name])
            return _read_columns(pq.ParquetFile(handle, page_checksum_verification=True), counts)

    tables = LazyMapping(manifest.tables, lambda name: read_table(paths[name], handles.get(name)))
    return Snapshot(manifest, values, LazyMapping(field_names, read_field), tables)


def make_table_path(main_path: Path, tag: str) -> Path:
    return main_path.parent / TABLE_DIRECTORY / f"{tag}.parquet"


def read_table(path: Path, handle: pa.NativeFile | None = None) -> pd.DataFrame:
    """Read a custom field, date x ticker, or the instrument table, ticker x attribute."""
    with report_corruption(path):
        file = pq.ParquetFile(handle or open_native_file(path), page_checksum_verification=True)
        if not (counts := file.metadata.metadata.get(VALUE_COUNTS_KEY)):
            return file.read().to_pandas()
        return _read_columns(file, json.loads(counts))


def write_table(main_path: Path, table: pd.DataFrame) -> str:
    """Write what `read_table` reads to a new file, and return its tag."""
    if isinstance(table.index, pd.DatetimeIndex):
        counts = json.dumps(table.count().to_dict()).encode()
        content = _encode_table(table.rename_axis(DATE_COLUMN), {VALUE_COUNTS_KEY: counts})
    else:
        content = table.to_parquet(write_page_checksum=True)
    tag = uuid.uuid4().hex
    write_atomically(make_table_path(main_path, tag), content)
    return tag


def write_snapshot(
    path: Path, manifest: StoreManifest, values: pd.DataFrame, histories: Iterable[History]
) -> None:
    """Write each field for which `manifest` has no file yet, and then the main file."""
    histories = list(histories)
    for name in dict.fromkeys(name for history in histories for name in history.fields):
        if name not in manifest.field_files:
            manifest.field_files[name] = tag = uuid.uuid4().hex[:8]
            columns = {h.ticker: (h.dates, h.fields[name]) for h in histories if name in h.fields}
            content = _encode_table(build_table(columns), {})
            write_atomically(_make_field_path(path, name, tag), content)
    write_atomically(path, _encode_table(values, manifest.to_footer()))


def delete_unused_files(path: Path) -> None:
    """Delete superseded field files and a killed writer's partial files. Requires the lock."""
    if not path.exists():  # it may only have been moved away
        return
    directory = path.parent
    manifest = read_manifest(directory)
    unused = set(directory.glob(_make_field_path(path, "*", "?" * 8).name))
    unused |= set(directory.glob(f"{TABLE_DIRECTORY}/{'[0-9a-f]' * 32}.parquet"))
    unused -= {_make_field_path(path, name, tag) for name, tag in manifest.field_files.items()}
    for versions in (manifest.tables.values(), *manifest.replaced_tables.values()):
        unused -= {make_table_path(path, entry.tag) for entry in versions}
    partial = [*directory.glob(".*.partial"), *directory.glob("*/.*.partial")]
    for file in [*unused, *partial]:
        with suppress(PermissionError):  # on Windows a run may have it open; a later change retries
            file.unlink()


def build_table(columns: Mapping[str, tuple[pd.DatetimeIndex, np.ndarray]]) -> pd.DataFrame:
    """Return date x name, from each name's dates and values."""
    limits.check_limit(len(columns), limits.MAX_SERIES_COUNT, "series in the store")
    index = pd.DatetimeIndex([], dtype="M8[ns]")
    for dates in {id(dates): dates for dates, _ in columns.values()}.values():
        index = index if np.array_equal(index.values, dates.values) else index.union(dates)
    cell_count = len(index) * len(columns)
    limits.check_limit(cell_count, limits.MAX_STORE_CELLS, "dates x series in the store")
    table = np.full((len(columns), len(index)), np.nan)
    for column, (dates, values) in zip(table, columns.values(), strict=True):
        column[slice(None) if len(dates) == len(index) else index.searchsorted(dates)] = values
    return pd.DataFrame(table.T, index.rename(DATE_COLUMN), list(columns), copy=False)


def _make_field_path(path: Path, name: str, tag: str) -> Path:
    return path.with_suffix(f".{name}.{tag}.parquet")


def _read_columns(file: pq.ParquetFile, value_counts: dict[str, int]) -> pd.DataFrame:
    """Read the columns in `value_counts`, verify their counts, and drop the empty rows."""
    timestamps = file.read([DATE_COLUMN])[DATE_COLUMN].to_numpy()
    dates = pd.DatetimeIndex(timestamps, name=DATE_COLUMN).as_unit("ns")
    names, values = list(value_counts), np.empty((len(value_counts), len(dates)))
    for start in range(0, len(names), COLUMN_BATCH_SIZE):
        table = file.read(batch := names[start : start + COLUMN_BATCH_SIZE])
        for index, name in enumerate(batch, start):
            values[index] = table[name].to_numpy()
    has_value = ~np.isnan(values)
    if has_value.sum(axis=1).tolist() != list(value_counts.values()):
        raise ValueError("rows are missing")
    frame = pd.DataFrame(values.T, dates, names, copy=False)
    return frame if (is_used := has_value.any(axis=0)).all() else frame[is_used]


def _encode_table(frame: pd.DataFrame, footer: dict[bytes, bytes]) -> bytes:
    index = pa.Table.from_pandas(frame[[]], preserve_index=True)  # so that pandas finds its index
    columns = [pa.array(values, from_pandas=True) for values in frame.to_numpy().T]
    names = [*frame, DATE_COLUMN]
    table = pa.table([*columns, index[DATE_COLUMN]], names, metadata=index.schema.metadata)
    sink = pa.BufferOutputStream()
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with pq.ParquetWriter(sink, table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(footer)
    return sink.getvalue().to_pybytes()
