"""Dispatch on file format: archives, parquet, workbooks and delimited text."""

import gzip
import itertools
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from gfbacktest.data import limits
from gfbacktest.data.importers.delimited import read_delimited
from gfbacktest.data.importers.grid import Column, Grid, NumericColumn, check_grid_size
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.workbooks import WORKBOOK_SUFFIXES, read_sheets
from gfbacktest.data.parquet import open_native_file
from gfbacktest.errors import UserError

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
MAX_BATCH_COUNT = 4


def iter_grids(path: Path, options: ImportOptions) -> Iterator[Grid]:
    """Yield every grid of a file, or of each file in an archive."""
    for file_path in unpack_archive(path):
        yield from iter_file_grids(file_path, options)


def iter_file_grids(path: Path, options: ImportOptions) -> Iterator[Grid]:
    """Yield one grid for each sheet of a workbook, or the single grid of any other file."""
    is_batched = options.kind == "field" and path.suffix.lower() in PARQUET_SUFFIXES
    max_bytes = limits.MAX_FILE_BYTES * (MAX_BATCH_COUNT if is_batched else 1)
    limits.check_limit(path.stat().st_size, max_bytes, f"bytes in {path.name}")
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    try:
        if is_workbook:
            yield from read_sheets(path, options)
        elif path.suffix.lower() in PARQUET_SUFFIXES:
            yield from _read_parquet(path, options)
        else:
            yield read_delimited(path, options)
    except UserError:
        raise
    except UnicodeError as error:
        option = ", or name its encoding, such as --encoding cp1252 or --encoding utf-16"
        raise UserError(
            f"{path.name} is not text in {options.encoding.removesuffix('-sig')}. "
            f"Save it as CSV UTF-8{'' if options.kind == 'holdings' else option}."
        ) from error
    except (CalamineError, zipfile.BadZipFile, pa.ArrowException, OSError, ValueError) as error:
        remedy = "Open it in a spreadsheet and save it again as .xlsx"
        raise UserError(
            f"{path.name} cannot be read as a {path.suffix} file ({str(error).strip()}). "
            f"{remedy if is_workbook else 'Download or save it again'}; "
            "if it is a text file, change its extension to .csv."
        ) from error


def unpack_archive(path: Path) -> Iterator[Path]:
    """Yield a temporary copy of each table in a .zip or .gz, or `path` itself if it is neither."""
    if path.suffix.lower() not in (".zip", ".gz"):
        yield path
        return
    try:
        with tempfile.TemporaryDirectory() as directory:
            for name, source in _open_archive_members(path):
                description = f"bytes in {name} once unzipped"
                with source, (copy_path := Path(directory, name)).open("wb") as file:
                    while block := source.read(1 << 24):
                        size = file.tell() + len(block)
                        limits.check_limit(size, limits.MAX_FILE_BYTES, description)
                        file.write(block)
                yield copy_path
                copy_path.unlink()
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(
            f"{path.name} cannot be unpacked ({error}). Download it again, or unpack it yourself."
        ) from error


def _open_archive_members(path: Path) -> Iterator[tuple[str, IO[bytes] | gzip.GzipFile]]:
    if path.suffix.lower() == ".gz":
        yield path.stem, gzip.open(path)  # noqa: SIM115  (the caller closes it)
        return
    with zipfile.ZipFile(path) as archive:
        member_paths = {
            member: PurePosixPath(member.filename.replace("\\", "/").replace(":", "/"))
            for member in archive.infolist()
            if member.file_size
        }
        names = {
            member: member_path.name
            for member, member_path in member_paths.items()
            if member_path.suffix.lower() in TABLE_SUFFIXES and not member_path.name.startswith(".")
        }
        if not names:
            raise UserError(f"{path.name} contains no file ending in {', '.join(TABLE_SUFFIXES)}.")
        size = sum(member.file_size for member in names)
        limits.check_limit(size, limits.MAX_FILE_BYTES, f"bytes in {path.name} once unzipped")
        for member, name in names.items():
            yield name, archive.open(member)


def _read_parquet(path: Path, options: ImportOptions) -> Iterator[Grid]:
    """Yield one grid or, for a long table of fields, one for each batch of value columns."""
    pa.array(pd.PeriodIndex([], freq="D").array)  # registers pandas' period type with pyarrow
    with open_native_file(path) as handle:
        file = pq.ParquetFile(handle)
        row_count, column_count = file.metadata.num_rows, file.metadata.num_columns
        if options.kind != "field" or row_count * column_count <= limits.MAX_FILE_CELLS:
            check_grid_size(row_count, column_count, path.name, limits.MAX_FILE_CELLS)
            yield _convert_table(file.read(), path)
            return
        check_grid_size(row_count, column_count, path.name, MAX_BATCH_COUNT * limits.MAX_FILE_CELLS)
        names = [field.name for field in file.schema_arrow if pa.types.is_floating(field.type)]
        key_names = [name for name in file.schema_arrow.names if name not in names]
        names = [name for name in names if name in options.columns] or names
        batch_size = len(names) if options.columns else limits.MAX_FILE_CELLS // row_count
        for batch in itertools.batched(names, max(batch_size, 1), strict=False):
            yield _convert_table(file.read([*key_names, *batch]), path)


def _convert_table(table: pa.Table, path: Path) -> Grid:
    index_metadata = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index_fields = [name for name in index_metadata if isinstance(name, str)]  # not a RangeIndex
    labels = table.slice(0, 0).to_pandas()  # an empty frame with the labels that pandas restores
    level_count = labels.columns.nlevels
    default_name = "Ticker" if level_count > 1 else ""
    columns = [
        _convert_column([str(name or default_name), *[""] * (level_count - 1)], table[field_name])
        for name, field_name in zip(labels.index.names, index_fields, strict=False)
    ]
    headers = [[*map(str, label if level_count > 1 else [label])] for label in labels.columns]
    data_columns = table.drop_columns(index_fields).columns
    columns += map(_convert_column, headers, data_columns, strict=False)
    line_numbers = np.arange(len(table) + level_count) + 1
    field_counts = np.full(len(line_numbers), len(columns))
    return Grid(path.name, path.stem, columns, line_numbers, field_counts)


def _convert_column(header: list[str], column: pa.ChunkedArray) -> Column:
    if pa.types.is_integer(column.type):
        return NumericColumn(column.combine_chunks(), header)
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return NumericColumn(column.cast(pa.float64()).combine_chunks(), header)
    return Column.from_series(header, column.to_pandas(date_as_object=False))
