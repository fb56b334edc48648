"""Reads index membership as intervals of ticker, start and exclusive end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gfbacktest.data import limits
from gfbacktest.data.importers import dates
from gfbacktest.data.importers.cells import FALSE, MISSING, TRUE, match_cells
from gfbacktest.data.importers.formats import iter_grids
from gfbacktest.data.importers.grid import HEAD_ROW_COUNT, Grid
from gfbacktest.data.importers.headers import has_name, is_date_name, rank_ticker_name
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.table import MAX_HEADER_ROW, Table
from gfbacktest.data.names import format_names, normalize_ticker
from gfbacktest.data.store.manifest import Membership
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import UserError

_DATE_NAME = "(?:date|member|mbr|index|scon)*(?:{})(?:date|dt|day|on)?"
START_NAME = _DATE_NAME.format(
    "start|from|since|begin|add(?:ed|ition)?|entry|entered|joined|in|first"
)
END_NAME = _DATE_NAME.format(
    "end|to|until|remov(?:ed|al)|delet(?:ed|ion)|exit|left|out|thru|through|ending|last"
)
# Columns with the last day in the index, as in Compustat and CRSP.
INCLUSIVE_END_NAME = "thru.*|through|ending|mbrenddt|last.*"
EXCLUSIVE_END_NAME = ".*(?:remov|delet|exit|left|out).*"
OPEN_END = rf"{MISSING}|present|current|now|today|active|.*9999.*"
ADDITION, REMOVAL = "add(?:ed|itions?)?", "remov(?:ed?|als?)|delet.*|drop(?:ped)?"
INDEX_NAME = "index(?:name|code|id)?|gvkeyx"
FLAG_NAME = "(?:is|in)?(?:index|member|constituent|membership)+"
EXPECTED_LAYOUT = (
    "It needs ticker, start and end; or date and ticker, with every member on each date."
)

type Interval = tuple[str, str, str]  # ticker and ISO dates; an open bound is empty


def read_members(
    paths: Sequence[Path], options: ImportOptions
) -> tuple[Membership, list[Diagnostic]]:
    """Return the union of the files' intervals, sorted, and notes on how they were read."""
    intervals: set[Interval] = set()
    notes = []
    for path in paths:
        grids = list(iter_grids(path, options))
        if not (in_file := {item for grid in grids for item in iter_intervals(grid, options)}):
            raise UserError(f"{path.name}: found no members. {EXPECTED_LAYOUT}")
        intervals |= in_file
        notes += [note for grid in grids for note in grid.diagnostics]
        limits.check_limit(len(intervals), limits.MAX_MEMBERSHIP_INTERVALS, "membership intervals")
    source = ", ".join(path.name for path in paths)
    return Membership(source, [*map(list, sorted(intervals))]), notes


def is_members_table(grid: Grid) -> bool:
    """Whether the first row names a ticker, a start, an end and at most one more column."""
    names = grid.get_row(0) if 0 < len(grid.columns) <= 4 else []
    has_bounds = has_name(names, START_NAME) and has_name(names, END_NAME)
    return has_bounds and any(map(rank_ticker_name, names))


def iter_intervals(
    grid: Grid, options: ImportOptions, open_start: str | None = None
) -> Iterator[Interval]:
    """Yield the intervals in a grid. `open_start` matches the cells that mean no start date."""
    is_date = np.array([_mask_dates(c.get_text(slice(HEAD_ROW_COUNT))) for c in grid.columns])
    if not is_date.any() and open_start is None:
        return
    table = Table.from_header(grid, options, _find_header_row(grid, is_date))
    start, end = table.find_column(START_NAME), table.find_column(END_NAME)
    date_columns = np.flatnonzero(is_date[:, table.rows[:1].sum() :].any(axis=1)).tolist()
    if start is None and end is None and len(date_columns) == 2:
        start, end = date_columns
    if (index_column := table.find_column(INDEX_NAME)) is not None and not options.force:
        names = [name for name in table.get_cells(index_column).unique().to_pylist() if name]
        is_row_number = all(name.isdigit() and int(name) <= len(table.rows) for name in names)
        if len(names) > 1 and not is_row_number:
            raise UserError(
                f"{grid.source} lists several indices: {format_names(names)}. Keep the rows of "
                "one, or add --force to combine them."
            )
    if len(date_columns) == 1 and not {start, end} & {*date_columns}:
        yield from _iter_dated_lists(table, date_columns[0])
        return
    if start is None:
        raise UserError(f"{grid.source}: cannot tell which column is the start. {EXPECTED_LAYOUT}")
    ticker_column = table.find_ticker_column(excluded={start, end, *date_columns})
    table = table.select_records(ticker_column, start)
    tickers = table.get_cells(ticker_column).to_pylist()
    if end is None:
        [starts] = table.parse_dates([start], [open_start])
        ends = np.full(len(tickers), dates.NO_DATE)
    else:
        starts, ends = table.parse_dates([start, end], [open_start, OPEN_END])
    if (is_reversed := ends < starts).any():
        message = "the end is before the start. Correct the line."
        raise table.make_error(is_reversed.argmax(), message)
    if end is not None and _is_end_inclusive(table, table.names[end], tickers, starts, ends):
        ends = ends + dates.ONE_DAY
    bounds = (np.where(np.isnat(bound), "", bound.astype(str)).tolist() for bound in (starts, ends))
    yield from zip(map(normalize_ticker, tickers), *bounds, strict=True)


def _is_end_inclusive(
    table: Table, name: str, tickers: list[str], starts: np.ndarray, ends: np.ndarray
) -> bool:
    """Whether `ends` are last days in the index rather than first days out of it."""
    if table.options.end_date:
        return table.options.end_date == "last-day-in"
    if has_name([name], f"{INCLUSIVE_END_NAME}|{EXCLUSIVE_END_NAME}"):
        return has_name([name], INCLUSIVE_END_NAME)
    # A successor starts on an exclusive end, and on the weekday after an inclusive one.
    is_closed = ~np.isnat(ends) & (ends > starts)
    next_days = ends + dates.ONE_DAY
    next_weekdays = np.busday_offset(next_days, 0, "forward")
    next_weekdays = np.where(np.is_busday(ends), next_weekdays, next_days)
    is_same_day = is_closed & np.isin(ends, starts)
    is_next_day = is_closed & ~is_same_day & np.isin(next_weekdays, starts)
    restarts = pd.MultiIndex.from_arrays([tickers, starts])
    is_renewed = is_next_day & pd.MultiIndex.from_arrays([tickers, next_weekdays]).isin(restarts)
    same_count, next_count = (len(np.unique(ends[mask])) for mask in (is_same_day, is_next_day))
    if is_renewed.sum() > same_count or next_count >= 4 * (same_count + 1):
        template = "each end was read as the last day in the index, as intervals start the next day"
        table.grid.add_note("inclusive_end", template)
        return True
    is_unlabelled = table.header_row is None and not same_count and not np.isnat(ends).any()
    if is_unlabelled or next_count > max(same_count, table.header_row is not None):
        remedy = "Add --end-date first-day-out or --end-date last-day-in."
        if table.grid.row_label == "row":  # a frame
            remedy = 'Name its column "removed" for the former, or "thru" for the latter.'
        raise UserError(
            f"{table.grid.source}: an end date may be the first day out of the index or the last "
            f"day in it. {remedy}"
        )
    return False


def _iter_dated_lists(table: Table, date_column: int) -> Iterator[Interval]:
    """Yield the intervals of a table with one date column: a mask, a change log or snapshots."""
    others = [column for column in table.data_columns if column != date_column]
    named = [column for column in others if table.names[column]]
    if len(named) > 1 and all(_is_column_of(table, c, f"{MISSING}|{FALSE}|{TRUE}") for c in named):
        table = table.select_records(date_column, date_column)
        mask = np.transpose([match_cells(table.get_cells(column), TRUE) for column in named])
        [mask_dates] = table.parse_dates([date_column], [None])
        order = np.argsort(mask_dates)
        return convert_mask(mask_dates[order], [table.names[c] for c in named], mask[order])
    added, removed = table.find_column(ADDITION), table.find_column(REMOVAL)
    if added is not None and removed is not None:
        table = table.select_records(date_column, date_column)
        has_date = match_cells(table.get_cells(date_column), r".*\d.*")
        table = replace(table, rows=table.rows[has_date])
        changes = (table.get_cells(column).to_pylist() for column in (added, removed))
        return _convert_changes(table, date_column, changes)
    ticker_column = table.find_ticker_column(excluded={date_column})
    table = table.select_records(ticker_column, date_column)
    tickers = np.array(table.get_cells(ticker_column).to_pylist(), object)
    for column in (column for column in others if column != ticker_column):
        cells = table.get_cells(column)
        if match_cells(table.get_sample(column), f"{ADDITION}|{REMOVAL}").any():
            masks = (match_cells(cells, kind) for kind in (ADDITION, REMOVAL))
            changes = (list(np.where(mask, tickers, "")) for mask in masks)
            return _convert_changes(table, date_column, changes)
        is_flag = has_name([table.names[column]], FLAG_NAME)
        if is_flag and _is_column_of(table, column, f"{FALSE}|{TRUE}"):
            tickers = np.where(match_cells(cells, TRUE), tickers, "")
    snapshots = _group_by_date(table, date_column, list(tickers))
    if len(snapshots) > 1 and len(set(tickers) - {""}) == len(tickers) and "," not in tickers[0]:
        raise UserError(
            f"{table.grid.source}: these look like changes to an index. {EXPECTED_LAYOUT}"
        )
    return _convert_snapshots(snapshots)


def _is_column_of(table: Table, column: int, pattern: str) -> bool:
    return bool(match_cells(table.get_sample(column), pattern).all())


def _mask_dates(cells: pa.Array) -> np.ndarray:
    """Accept any numeric date format under a start or end header, and only YYYYMMDD elsewhere."""
    has_title = has_name(cells[:MAX_HEADER_ROW].to_pylist(), f"{START_NAME}|{END_NAME}")
    numeric_date = dates.NUMERIC_DATE if has_title else r"(?:18|19|20)\d{6}(?:\.0)?"
    return dates.is_text_date(cells) | match_cells(cells, numeric_date)


def _find_header_row(grid: Grid, is_date: np.ndarray) -> int | None:
    """Return the first row that names a date column, else the row above the first date."""
    for row in range(min(is_date.shape[1], MAX_HEADER_ROW)):
        names = grid.get_row(row)
        has_date_name = has_name(names, START_NAME) or any(map(is_date_name, names))
        if has_date_name and not is_date[:, row].any() and sum(map(bool, names)) > 1:
            return row
    first_date_row = int(is_date.any(axis=0).argmax())
    return first_date_row - 1 if first_date_row else None


def _group_by_date(table: Table, date_column: int, cells: list[str]) -> dict[str, set[str]]:
    """Return the tickers on each ISO date, in date order. A cell may be a comma-separated list."""
    [row_dates] = table.parse_dates([date_column], [None])
    groups: dict[str, set[str]] = defaultdict(set)
    for date, cell in zip(row_dates.astype(str).tolist(), cells, strict=True):
        groups[date].update(filter(None, map(str.strip, cell.split(","))))
    return dict(sorted(groups.items()))


def _convert_changes(
    table: Table, date_column: int, changes: Iterable[list[str]]
) -> Iterator[Interval]:
    """Replay a change log, which is complete only if it starts by adding the initial members."""
    additions, removals = (_group_by_date(table, date_column, cells) for cells in changes)
    snapshots: dict[str, set[str]] = {}
    members: set[str] = set()
    is_complete = True
    for date, added in additions.items():
        is_complete &= removals[date] <= members | added
        members = snapshots[date] = (members | added) - (removals[date] - (added & members))
    sizes = [len(snapshot) for snapshot in snapshots.values()] or [0]
    if not is_complete or sizes[0] < max(2, max(sizes) / 2):
        raise UserError(
            f"{table.grid.source} lists changes to an index, but not its members before the first "
            "change. Add a row with the first date that adds each of those."
        )
    return _convert_snapshots(snapshots)


def convert_mask(days: np.ndarray, tickers: list[str], mask: np.ndarray) -> Iterator[Interval]:
    """Derive intervals from a boolean date x ticker array, whose `days` are sorted."""
    changes = np.diff(mask.astype(np.int8).T, prepend=0, append=0)
    bounds = [*np.datetime_as_string(days, "D").tolist(), ""]
    starts, ends = np.argwhere(changes > 0), np.argwhere(changes < 0)
    for (column, start), (_, end) in zip(starts, ends, strict=True):
        yield normalize_ticker(tickers[column]), bounds[start], bounds[end]


def _convert_snapshots(snapshots: dict[str, set[str]]) -> Iterator[Interval]:
    """Derive intervals from the complete list of members on each date, in date order."""
    starts: dict[str, str] = {}
    for date, members in snapshots.items():
        for ticker in starts.keys() - members:
            yield normalize_ticker(ticker), starts.pop(ticker), date
        starts |= dict.fromkeys(members - starts.keys(), date)
    yield from ((normalize_ticker(ticker), start, "") for ticker, start in starts.items())
