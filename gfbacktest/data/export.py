"""Writes stored data as UTF-8 CSV that imports back to the same values."""

import csv
import io
from collections.abc import Iterable
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gfbacktest.data.names import DATE_COLUMN
from gfbacktest.data.store.manifest import Membership
from gfbacktest.spreadsheet import escape_formula, to_csv

BATCH_CELL_COUNT = 4_000_000


def write_csv(table: pd.DataFrame, file: BinaryIO) -> None:
    """Write a date x name frame."""
    _write_rows([[DATE_COLUMN, *table.columns]], file)
    columns = [pa.array(values, from_pandas=True) for values in table.to_numpy().T]
    rows = pa.table(
        [table.index.to_numpy().astype("M8[D]"), *columns], [DATE_COLUMN, *table.columns]
    )
    for batch in rows.to_batches(BATCH_CELL_COUNT // rows.num_columns):
        sink = pa.BufferOutputStream()  # never `file` itself: see `data.parquet`
        pyarrow.csv.write_csv(batch, sink, pyarrow.csv.WriteOptions(include_header=False))
        file.write(sink.getvalue().to_pybytes())


def write_instruments(table: pd.DataFrame, file: BinaryIO) -> None:
    """Write a ticker x attribute frame."""
    file.write(to_csv(table.reset_index(names="ticker")).encode())


def write_members(membership: Membership, file: BinaryIO) -> None:
    """Write rows of ticker, start and end."""
    _write_rows([["ticker", "start", "end"], *membership.spells], file)


def _write_rows(rows: Iterable[list[str]], file: BinaryIO) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(escape_formula, row) for row in rows)
    file.write(text.getvalue().encode())
