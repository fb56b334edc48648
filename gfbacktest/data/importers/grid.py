"""The format-independent representation of a file, sheet or frame: columns of text cells."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gfbacktest.data import limits
from gfbacktest.data.importers.cells import TEXT
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError

HEAD_ROW_COUNT = 500  # a table must start within this many rows
ALL_ROWS = slice(None)
type RowSelection = slice | np.ndarray  # row indices in ascending order


@dataclass(frozen=True)
class Column:
    """Trimmed text cells. An empty cell is an empty string."""

    array: pa.Array

    @classmethod
    def from_series(cls, header: list[str], values: pd.Series) -> Column:
        if isinstance(values.dtype, pd.PeriodDtype):  # a period maps to its last day
            values = values.dt.end_time.dt.normalize()
        codes, distinct = pd.factorize(values.astype(str) if values.dtype == object else values)
        text = pa.array([str(value).strip() for value in distinct], TEXT)
        text = text.take(pa.array(codes, mask=values.isna().to_numpy())).fill_null("")
        return cls(pa.concat_arrays([pa.array(header, TEXT), text]))

    def get_text(self, rows: RowSelection = ALL_ROWS) -> pa.Array:
        return self.array[rows] if isinstance(rows, slice) else self.array.take(rows)

    def get_cell(self, row: int) -> str:
        return self.array[row].as_py()

    def get_numbers(self, rows: RowSelection) -> np.ndarray | None:
        """Return the values if the source stores them in a numeric type, else None."""
        return None


@dataclass(frozen=True)
class NumericColumn(Column):
    """A numeric array below header cells. Values are formatted as text only on demand."""

    header: list[str]

    def get_text(self, rows: RowSelection = ALL_ROWS) -> pa.Array:
        offset = len(self.header)
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(offset + len(self.array)))
        header = pa.array([self.header[row] for row in rows[rows < offset]], TEXT)
        if len(header) == len(rows):
            return header
        text = self.array.take(rows[len(header) :] - offset).cast(TEXT).fill_null("")
        text = pc.replace_substring_regex(text, r"\.\d{3}$", r"\00")  # 1.234 must not read as 1234
        return pa.concat_arrays([header, text])

    def get_cell(self, row: int) -> str:
        if row < len(self.header):
            return self.header[row]
        return self.get_text(np.array([row]))[0].as_py()

    def get_numbers(self, rows: RowSelection) -> np.ndarray:
        values = self.array.to_numpy(zero_copy_only=False).astype(float, copy=False)
        offset = len(self.header)
        if isinstance(rows, slice):
            return values[rows.start - offset : rows.stop - offset]
        return values[rows - offset]


@dataclass(frozen=True)
class Grid:
    source: str  # the file name and, in a workbook of several sheets, the sheet name
    title: str  # the default name of an unnamed series
    columns: list[Column]
    line_numbers: np.ndarray  # of each row, as shown in an editor or a spreadsheet
    field_counts: np.ndarray  # of each row, before padding
    has_decimal_point: bool = False  # True where a comma cannot be the decimal mark
    row_label: str = "line"
    may_hide_percent: bool = False  # a cell may display 5% for 0.05, in a format that is not read
    diagnostics: list[Diagnostic] = field(default_factory=list)  # what was omitted or converted

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, source: str) -> Grid:
        """Convert a frame, with its index as leading columns unless that only numbers the rows."""
        if any(frame.index.names) or frame.index.inferred_type not in ("integer", "empty"):
            frame = frame.reset_index(allow_duplicates=True)
        columns = [
            NumericColumn(pa.array(values, from_pandas=True), [str(name)])
            if values.dtype.kind in "iuf"
            else Column.from_series([str(name)], values)
            for name, values in frame.items()
        ]
        line_numbers = np.arange(len(frame) + 1)
        field_counts = np.full(len(line_numbers), len(columns))
        return cls(source, source, columns, line_numbers, field_counts, True, "row")

    def get_row(self, row: int) -> list[str]:
        return [column.get_cell(row) for column in self.columns]

    def make_error(self, row: int, message: str) -> UserError:
        return UserError(f"{self.source}, {self.row_label} {self.line_numbers[row]}: {message}")

    def add_note(self, kind: str, template: str, **values: object) -> None:
        note = Diagnostic(f"import.{kind}", Severity.INFO, self.source, template, values)
        self.diagnostics.append(note)


def transpose_rows(rows: Iterator[list[str]], file_name: str) -> tuple[list[pa.Array], np.ndarray]:
    """Return ragged rows as trimmed columns of equal length, and each row's field count."""
    batches = []
    row_lengths: list[int] = []
    while batch := list(islice(rows, 256)):  # bounds the number of live Python strings
        batches.append(pa.array(list(chain.from_iterable(batch)), pa.large_string()))
        row_lengths += map(len, batch)
    field_counts = np.array(row_lengths, np.int64)
    column_count = int(field_counts.max(initial=0))
    check_grid_size(len(field_counts), column_count, file_name, limits.MAX_RAGGED_CELLS)
    cells = pa.chunked_array(batches, pa.large_string()).combine_chunks()
    offsets = np.cumsum(field_counts) - field_counts
    del batches
    columns = (
        cells.take(pa.array(offsets + index, mask=field_counts <= index)).fill_null("")
        for index in range(column_count)
    )
    return [pc.utf8_trim_whitespace(column).cast(TEXT) for column in columns], field_counts


def check_grid_size(row_count: int, column_count: int, file_name: str, max_cells: int) -> None:
    limits.check_limit(column_count, limits.MAX_COLUMN_COUNT, f"columns in {file_name}")
    limits.check_limit(row_count * column_count, max_cells, f"cells in {file_name}")
