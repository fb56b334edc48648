"""Locates time series in a grid: the date column, the header and the dated rows."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gfbacktest.data.importers import headers
from gfbacktest.data.importers.cells import is_nonempty, match_cells
from gfbacktest.data.importers.date_parts import merge_date_parts
from gfbacktest.data.importers.dates import NUMERIC_DATE, is_text_date, parse_dates
from gfbacktest.data.importers.grid import HEAD_ROW_COUNT, Grid
from gfbacktest.data.importers.numbers import NUMBER_LIKE
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.table import INVALID_DATE, Table
from gfbacktest.errors import UserError

# For speed, only this many rows are inspected in a wide table that starts near the top.
WIDE_HEAD_ROW_COUNT, WIDE_COLUMN_COUNT = 60, 50
NO_TABLE_NOTE = "omitted, as it has no dated rows"


@dataclass(frozen=True)
class DatedTable(Table):
    """A table in which every data row has a date."""

    date_column: int
    dates: np.ndarray  # of `rows`
    label_rows: dict[int, list[str]]  # the text rows above the data, including the header
    undated_rows: np.ndarray  # the non-empty rows below the header that have no date

    @property
    def data_columns(self) -> list[int]:
        return [column for column in super().data_columns if column != self.date_column]

    def drop_second_table(self) -> DatedTable:
        """Drop a following table that has its own title and the same column names."""
        grid = self.grid
        for title_row, row in pairwise(self.undated_rows[:100]):
            is_below_title = row == title_row + 1 and sum(map(bool, grid.get_row(title_row))) == 1
            if is_below_title and title_row > self.rows[0] and grid.get_row(row) == self.names:
                template = "omitted the second table, from line {line}"
                grid.add_note("second_table", template, line=int(grid.line_numbers[title_row]))
                is_first = self.rows < row
                rows, dates = self.rows[is_first], self.dates[is_first]
                undated_rows = self.undated_rows[self.undated_rows < title_row]
                return replace(self, rows=rows, dates=dates, undated_rows=undated_rows)
        return self

    def check_undated_rows(self, value_columns: list[int], tickers: set[str]) -> None:
        """Reject a row with a value and no date, except a label or a footer, which is noted."""
        grid = self.grid
        has_number, has_text = np.zeros((2, len(self.undated_rows)), bool)
        for column in value_columns if len(self.undated_rows) else ():
            cells = grid.columns[column].get_text(self.undated_rows)
            has_number |= match_cells(cells, NUMBER_LIKE)
            has_text |= is_nonempty(cells)
        labels = grid.columns[self.date_column].get_text(self.undated_rows)
        is_prose = match_cells(labels, r"[^\d].*") & ~match_cells(labels, r"\S+\W+\d\d?\W+\d{2,4}")
        skipped_rows = []
        for index, row in enumerate(self.undated_rows):
            label = labels[index].as_py()
            if row < self.rows[0]:
                is_header = headers.rank_ticker_name(label) or headers.is_date_name(label)
                if is_header or tickers & {*grid.get_row(row)}:
                    continue
                # A spreadsheet add-in puts its formula in the first date cell, and saves no date.
                is_formula = row == self.rows[0] - 1 and label[:1] in ("", "=", "#")
                is_data = has_number[index] and not is_formula and not label.endswith(":")
            elif row > self.rows[-1]:
                is_data = has_number[index] and not is_prose[index]
            else:
                is_data = has_text[index] and grid.get_row(row) != self.names
            if is_data:
                raise grid.make_error(row, f"{label[:40]!r} {INVALID_DATE}")
            skipped_rows.append(row)
        if skipped_rows:
            grid.add_note(
                "undated_rows",
                "omitted rows with no date: {count:,}, the first on line {line} ({text!r})",
                count=len(skipped_rows),
                line=int(grid.line_numbers[skipped_rows[0]]),
                text=" ".join(" ".join(grid.get_row(skipped_rows[0])).split())[:40],
            )


def find_dated_tables(grid: Grid, options: ImportOptions) -> list[DatedTable]:
    """Return one table; several if each series has its own date column; none if no dates."""
    grid = merge_date_parts(grid)
    if 0 < len(grid.columns) < WIDE_COLUMN_COUNT and set("ohlct") <= set(grid.get_row(0)):
        options = replace(options, date_column=options.date_column or "t")  # as Polygon names them
    if not (titles := _find_date_columns(grid, options)):
        return []
    is_named = options.date_column and not all(_is_date_title(t, options) for t in titles.values())
    if _is_side_by_side(titles) and not is_named:
        bounds = pairwise([*titles, len(grid.columns)])
        tables = [_build_table(_slice_columns(grid, *bound), 0, options) for bound in bounds]
    else:
        tables = [_build_table(grid, _choose_date_column(grid, titles, options), options)]
    return [table for table in tables if table]


def _concatenate_heads(grid: Grid) -> pa.Array:
    """Return the first rows of all columns in one array, so that a pattern is compiled once."""
    row_count = HEAD_ROW_COUNT
    if len(grid.columns) > WIDE_COLUMN_COUNT:
        first_cells = grid.columns[0].get_text(slice(WIDE_HEAD_ROW_COUNT))
        if 2 * is_text_date(first_cells).sum() > WIDE_HEAD_ROW_COUNT:
            row_count = WIDE_HEAD_ROW_COUNT
    return pa.concat_arrays([column.get_text(slice(row_count)) for column in grid.columns])


def _find_date_columns(grid: Grid, options: ImportOptions) -> dict[int, str]:
    """Return each column of dates with its title, the last text above its first date."""
    if not grid.columns:
        return {}
    cells, shape = _concatenate_heads(grid), (len(grid.columns), -1)
    is_filled = is_nonempty(cells).reshape(shape)
    is_text = is_text_date(cells).reshape(shape)
    is_numeric = match_cells(cells, NUMERIC_DATE).reshape(shape)

    def get_title(column: int, is_date: np.ndarray) -> str:
        rows_above = np.flatnonzero(is_filled[column, : is_date[column].argmax()])
        return grid.columns[column].get_cell(rows_above[-1]) if len(rows_above) else ""

    counts = is_text.sum(axis=1)
    min_count = 0 if options.date_column else counts.max()
    numeric_candidates = np.flatnonzero(is_numeric.sum(axis=1) > min_count).tolist()
    for column in numeric_candidates:
        if _is_date_title(title := get_title(column, is_numeric), options):
            return {column: title}
    first_column_dates = cells[: is_filled.shape[1]].filter(is_numeric[0])
    if len(first_column_dates) > counts.max() and _is_monotonic(first_column_dates):
        return {0: get_title(0, is_numeric)}
    is_mostly_dates = (2 * counts >= is_filled.sum(axis=1)) | (counts == counts.max())
    date_columns = np.flatnonzero(is_mostly_dates & (counts > 0)).tolist()
    return {column: get_title(column, is_text) for column in date_columns}


def _is_monotonic(numeric_dates: pa.Array) -> bool:
    cells = numeric_dates.to_pylist()
    could_be_prices = len(cells) < 3 and not re.match(r"\d{6}", cells[0])
    return not could_be_prices and sorted(cells) in (cells, cells[::-1])


def _is_side_by_side(titles: dict[int, str]) -> bool:
    """Whether the columns repeat as date, values, date, values."""
    strides = set(np.diff(list(titles)))
    last_words = {re.sub(r"^.*[ _]|[\d.]+$", "", title).lower() for title in titles.values()}
    are_similar = len(last_words) == 1 or not any(map(headers.is_date_name, titles.values()))
    return len(strides) == 1 and 1 not in strides and next(iter(titles)) == 0 and are_similar


def _slice_columns(grid: Grid, start: int, stop: int) -> Grid:
    """Return columns `start` to `stop` as a grid, titled by the first text above them."""
    columns = grid.columns[start:stop]
    title = next(filter(None, columns[0].get_text(slice(10)).to_pylist()), "")
    field_counts = np.full(len(grid.line_numbers), len(columns))  # rows end with the last series
    title = grid.title if headers.is_date_name(title) else title
    return replace(grid, title=title, columns=columns, field_counts=field_counts)


def _choose_date_column(grid: Grid, titles: dict[int, str], options: ImportOptions) -> int:
    candidates = [column for column, title in titles.items() if _is_date_title(title, options)]
    if not candidates and len(titles) > 10:
        raise UserError(f"{grid.source}: the dates are in a row. Transpose them into a column.")
    if not candidates and not options.date_column:
        candidates = list(titles)
    parsed = (parse_dates(grid.columns[c].get_text(), options, grid.source) for c in candidates)
    if len(candidates) == 1 or len({dates.tobytes() for dates in parsed}) == 1:
        return candidates[0]
    raise UserError(
        f"{grid.source}: the columns with dates are {', '.join(map(repr, titles.values()))}. "
        "Name the one with the trading day by --date-column."
    )


def _is_date_title(title: str, options: ImportOptions) -> bool:
    if options.date_column:
        return headers.normalize_name(title) == headers.normalize_name(options.date_column)
    return headers.is_date_name(title)


def _build_table(grid: Grid, date_column: int, options: ImportOptions) -> DatedTable | None:
    dates = parse_dates(grid.columns[date_column].get_text(), options, grid.source)
    is_dated = ~np.isnat(dates)
    if not is_dated[:HEAD_ROW_COUNT].any() or len(grid.columns) < 2:
        return None
    is_number = match_cells(_concatenate_heads(grid), NUMBER_LIKE).reshape(len(grid.columns), -1)
    has_value = is_dated[: is_number.shape[1]] & np.delete(is_number, date_column, 0).any(axis=0)
    first_data_row = int(has_value.argmax() if has_value.any() else is_dated.argmax())
    undated_rows = np.flatnonzero(~is_dated)
    is_filled = np.zeros(len(undated_rows), bool)
    for column in grid.columns:
        is_filled |= is_nonempty(column.get_text(undated_rows))
    undated_rows = undated_rows[is_filled]
    label_rows = {
        row: cells
        for row in undated_rows[undated_rows < first_data_row].tolist()
        if _list_names(cells := grid.get_row(row), date_column)
    }
    header_row = _choose_header_row(label_rows, date_column, options)
    first_row = 0 if header_row is None else header_row + 1
    if not len(rows := first_row + np.flatnonzero(is_dated[first_row:])):
        return None
    undated_rows = undated_rows[undated_rows >= first_row]
    return DatedTable(
        grid, options, header_row, rows, date_column, dates[rows], label_rows, undated_rows
    )


def _list_names(cells: list[str], date_column: int) -> list[str]:
    return [cell for column, cell in enumerate(cells) if cell and column != date_column]


def _choose_header_row(
    label_rows: dict[int, list[str]], date_column: int, options: ImportOptions
) -> int | None:
    """Return the label row that most resembles column names; the last one in a tie."""
    names_by_row = {row: _list_names(cells, date_column) for row, cells in label_rows.items()}
    max_name_count = max(map(len, names_by_row.values()), default=0)

    def score_row(row: int) -> tuple[int, ...]:
        names, date_title = names_by_row[row], label_rows[row][date_column]
        has_prices = max(map(headers.classify_header, names)) >= headers.ColumnRole.PRICE
        has_date = headers.is_date_name(date_title) or _is_date_title(date_title, options)
        is_full = 2 * len(names) > max_name_count
        rank = headers.rank_ticker_name(date_title)
        return has_date and is_full, has_prices, has_date, len(names), rank, row

    def is_candidate(row: int) -> bool:
        names, date_title = names_by_row[row], label_rows[row][date_column]
        if headers.is_date_name(date_title):
            return not is_text_date(pa.array(names)).all()
        if date_title.endswith(":") and all(map(str.isdigit, names)):
            return False  # such as FRED-MD's row of transform codes
        has_decimals = any(re.fullmatch(r"\W*\d+[.,][\d.,]+\W*", name) for name in names)
        is_units = all(headers.UNIT_NAME.fullmatch(headers.normalize_name(n)) for n in names)
        return not (has_decimals or is_units)

    return max(filter(is_candidate, label_rows), key=score_row, default=None)
