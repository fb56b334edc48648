"""Merges separate year, month and day columns into one date column."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gfbacktest.data.importers.cells import match_cells
from gfbacktest.data.importers.dates import is_text_date
from gfbacktest.data.importers.grid import HEAD_ROW_COUNT, Column, Grid
from gfbacktest.data.importers.headers import is_date_name, normalize_name

YEAR_NAME = "year|yr|yyyy|jahr|ann[eé]e|a[nñ]o|anno|jaar|год|年|년"
PART_NAMES = {
    "month": "month|mo|mon|mm|monat|mois|mes|mese|maand|месяц|月|월",
    "day": "day|dd|dy|tag|jour|dia|giorno|dag|день|日|일",
    "quarter": "quarter|qtr",
}
MAX_YEAR_COLUMN = 20


def merge_date_parts(grid: Grid) -> Grid:
    """Replace the part columns with a date column, or drop them if the table already has one."""
    if not (position := _find_year_header(grid)):
        return grid
    header_row, year_column = position
    names = grid.get_row(header_row)
    part_columns = {
        part: index
        for part, pattern in PART_NAMES.items()
        for index, name in reversed(list(enumerate(names)))
        if re.fullmatch(pattern, normalize_name(name))
    }
    if not {"month", "quarter"} & part_columns.keys():
        return grid
    dropped = {year_column, *part_columns.values()}
    columns = dict(enumerate(grid.columns))
    first_rows = slice(header_row + 1, header_row + 4)
    has_date_column = any(
        is_date_name(names[index]) or is_text_date(column.get_text(first_rows)).any()
        for index, column in columns.items()
        if index not in dropped
    )
    if not has_date_column:
        columns[year_column] = _join_parts(grid, header_row, year_column, part_columns)
        dropped.remove(year_column)
    remaining = [column for index, column in columns.items() if index not in dropped]
    field_counts = grid.field_counts - np.searchsorted(sorted(dropped), grid.field_counts)
    return replace(grid, columns=remaining, field_counts=field_counts)


def _find_year_header(grid: Grid) -> tuple[int, int] | None:
    """Return the row and column of a cell that matches `YEAR_NAME` and has a year below it."""
    for index, column in enumerate(grid.columns[:MAX_YEAR_COLUMN]):
        head = column.get_text(slice(HEAD_ROW_COUNT))
        for row in np.flatnonzero(match_cells(head, YEAR_NAME)):
            if match_cells(head[row + 1 : row + 4], r"(?:18|19|20)\d\d(?:\.0)?").any():
                return int(row), index
    return None


def _join_parts(grid: Grid, header_row: int, year_column: int, columns: dict[str, int]) -> Column:
    def get_part(index: int) -> pa.Array:
        return pc.replace_substring_regex(grid.columns[index].get_text(), r"\.0$", "")

    years = get_part(year_column)
    if "month" in columns:
        parts = [get_part(columns[name]) for name in ("month", "day") if name in columns]
        dates = pc.binary_join_element_wise(years, *parts, "-")
    else:
        quarters = pc.utf8_ltrim(get_part(columns["quarter"]), "Qq")
        dates = pc.binary_join_element_wise(years, quarters, "Q")
    dates = pc.if_else(match_cells(years, r"\d{4}"), dates, years)
    return Column(pc.if_else(np.arange(len(dates)) == header_row, "Date", dates))
