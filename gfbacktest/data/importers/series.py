"""Reads files of time series into one history per ticker."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gfbacktest.data import limits
from gfbacktest.data.currency import normalize_pair
from gfbacktest.data.importers import bars, kinds
from gfbacktest.data.importers.conversion import RawSeries, convert_to_histories
from gfbacktest.data.importers.dated_table import NO_TABLE_NOTE, DatedTable, find_dated_tables
from gfbacktest.data.importers.formats import iter_file_grids, unpack_archive
from gfbacktest.data.importers.grid import Grid
from gfbacktest.data.importers.layout import select_value_columns
from gfbacktest.data.importers.members import is_members_table
from gfbacktest.data.importers.ohlc import infer_bar_names
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.tickers import detect_ticker_column, group_rows
from gfbacktest.data.names import format_names, normalize_ticker
from gfbacktest.data.quality import mask_first_to_last
from gfbacktest.data.store.history import History
from gfbacktest.data.store.merge import UnverifiedMergeError, merge_histories
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError, make_unknown_name_error


class NoTableError(UserError):
    """A file has no dated rows."""


def read_series(
    paths: Sequence[Path], options: ImportOptions
) -> tuple[list[History], list[Diagnostic]]:
    """Return the files' histories, merged by ticker, and notes on what was omitted or converted."""
    parts_by_ticker: dict[str, list[History]] = defaultdict(list)
    diagnostics: list[Diagnostic] = []
    for path in paths:
        for history in _read_archive(path, options, diagnostics):
            parts_by_ticker[history.ticker].append(history)
            limits.check_limit(len(parts_by_ticker), limits.MAX_SERIES_COUNT, "series")
    return [_merge_parts(parts, options.force) for parts in parts_by_ticker.values()], diagnostics


def read_fx_rates(
    paths: Sequence[Path], options: ImportOptions
) -> tuple[list[History], list[Diagnostic]]:
    """Return exchange rates, which are read as prices whose tickers are currency pairs."""
    histories, diagnostics = read_series(paths, replace(options, kind="prices"))
    return [
        replace(history, ticker=normalize_pair(history.ticker), fields={})
        .with_origin(kind="fx")
        .with_instrument(adjusted=True, quote=None)
        for history in histories
    ], diagnostics


def _merge_parts(parts: list[History], force: bool) -> History:
    """Merge in order of first date, so that a part that overlaps two others links them."""
    merged, *later_parts = sorted(parts, key=lambda part: part.dates[0])
    try:
        for part in later_parts:
            merged = merge_histories(merged, part, force)
    except UnverifiedMergeError as error:
        raise UserError(f"{error} {error.REMEDY}") from error
    return merged


def _read_archive(
    path: Path, options: ImportOptions, diagnostics: list[Diagnostic]
) -> list[History]:
    """Read a file or each file in an archive, skipping those with no table, such as a read-me."""
    histories: list[History] = []
    errors = []
    for file_path in unpack_archive(path):
        grids = list(iter_file_grids(file_path, options))
        try:
            histories += _read_file(file_path, grids, options)
            diagnostics += [diagnostic for grid in grids for diagnostic in grid.diagnostics]
        except NoTableError as error:
            errors.append(error)
            subject = f"{path.name} [{file_path.name}]"
            diagnostics.append(Diagnostic("import.no_table", Severity.INFO, subject, NO_TABLE_NOTE))
    if not histories:
        raise errors[0]
    return histories


def _read_file(path: Path, grids: list[Grid], options: ImportOptions) -> list[History]:
    try:
        tables_by_grid = [find_dated_tables(grid, options) for grid in grids]
        if not (tables := [table for tables in tables_by_grid for table in tables]):
            raise _make_no_table_error(path, grids)
        for grid, grid_tables in zip(grids, tables_by_grid, strict=True):
            if grid.columns and not grid_tables:
                grid.add_note("no_table", NO_TABLE_NOTE)
        return [
            history
            for table in tables
            for history in _read_table(table, path.stem if len(tables) == 1 else table.grid.title)
        ]
    except UserError as error:
        if any(map(is_members_table, grids)):
            remedy = "Import it with --kind members --name NAME."
            raise UserError(f"{path.name} looks like a list of index members. {remedy}") from error
        if len(grids) < 2 or isinstance(error, NoTableError):
            raise
        sheets = ", ".join(repr(grid.title) for grid in grids)
        raise UserError(f"{error} To read one sheet, name it with --sheet: {sheets}.") from error


def _make_no_table_error(path: Path, grids: list[Grid]) -> NoTableError:
    remedy = "If the dates are plain numbers, name them with --date-column."
    if all(len(grid.columns) == 1 for grid in grids):
        remedy = "Each row is one cell: split it, or remove its quotes."
    return NoTableError(
        f"{path.name}: found no rows with a date and a value. "
        f"It needs a column of dates, such as 2024-01-31, and a column of numbers. {remedy}"
    )


def _read_table(table: DatedTable, default_ticker: str) -> list[History]:
    table = table.drop_second_table()
    table.check_long_rows()
    ticker_column = detect_ticker_column(table)
    table = infer_bar_names(table, ticker_column)
    columns = select_value_columns(table, ticker_column)
    limits.check_limit(len(columns), limits.MAX_SERIES_COUNT, f"series in {table.grid.source}")
    groups, raw_series = group_rows(table, ticker_column), []
    for column in columns:
        values, siblings = bars.read_values(table, column), bars.read_siblings(table, column)
        for group in groups:
            parts = filter(None, (group.ticker or column.ticker, column.suffix))
            ticker, rows = ".".join(parts) or default_ticker, group.rows
            raw = RawSeries(ticker, column, rows, values[rows], siblings, group.security_id)
            raw_series.append(raw)
    return convert_to_histories(table, _clean_series(table, _resolve_tickers(table, raw_series)))


def _resolve_tickers(table: DatedTable, raw_series: list[RawSeries]) -> list[RawSeries]:
    """Normalise the tickers. The `ticker` option renames a single series, or selects one."""
    source, selected = table.grid.source, table.options.ticker
    if selected is not None and len(raw_series) == 1:
        return [replace(raw_series[0], ticker=normalize_ticker(selected))]
    by_ticker: dict[str, RawSeries] = {}
    for raw in raw_series:
        try:
            ticker = normalize_ticker(raw.ticker)
        except UserError as error:
            raise UserError(f"{source}: {error}") from error
        if first := by_ticker.get(ticker):  # `_clean_series` rejects conflicting values
            rows, values = np.append(first.rows, raw.rows), np.append(first.values, raw.values)
            raw = replace(first, rows=rows, values=values)
        by_ticker[ticker] = replace(raw, ticker=ticker)
    if selected is not None and selected not in by_ticker:
        raise UserError(
            f"{source} contains {len(by_ticker)} series, so --ticker must select one, or be "
            f"omitted. {make_unknown_name_error('ticker', selected, by_ticker)}"
        )
    return [raw for ticker, raw in by_ticker.items() if selected in (None, ticker)]


def _clean_series(table: DatedTable, raw_series: list[RawSeries]) -> list[RawSeries]:
    """Sort each series by date, apply delisting returns, and drop missing and duplicate rows."""
    grid, kind = table.grid, table.options.kind
    cleaned, missing_rows, empty_tickers, duplicate_count = [], [], [], 0
    for raw in raw_series:
        order = np.argsort(table.dates[raw.rows], kind="stable")
        rows, values = raw.rows[order], raw.values[order]
        if kind == "percent-returns":
            values[np.isin(values, kinds.MISSING_PERCENT_CODES)] = np.nan
        delisting = raw.siblings.delisting_return
        if delisting is not None and (is_delisting := ~np.isnan(delisting[rows])).any():
            values = bars.apply_delisting_return(values, delisting[rows], kind)
            raw = replace(raw, is_delisted=not np.isnan(values[is_delisting]).all())
        if not (has_value := ~np.isnan(values)).any():
            empty_tickers.append(raw.ticker)
            continue
        is_listed = mask_first_to_last(has_value) | (len(raw_series) == 1)
        missing_rows.append(rows[is_listed & ~has_value])
        rows, values = rows[has_value], values[has_value]
        is_duplicate = np.append(False, np.diff(table.dates[rows]).astype(int) == 0)
        if (is_conflict := is_duplicate & (values != np.roll(values, 1))).any():
            index = is_conflict.argmax()
            first_line = grid.line_numbers[table.rows[rows[index - 1]]]
            raise table.make_error(
                rows[index],
                f"{raw.ticker} has two values for {table.dates[rows[index]]}: {values[index]:g} "
                f"here and {values[index - 1]:g} on line {first_line}. Keep one for each day; if "
                "the rows belong to different tickers, name their column with --ticker-column.",
            )
        duplicate_count += int(is_duplicate.sum())
        cleaned.append(replace(raw, rows=rows[~is_duplicate], values=values[~is_duplicate]))
    if not cleaned:
        raise UserError(f"{grid.source}: the column to read has no values.")
    if empty_tickers:
        template = "omitted series with no values: {tickers}"
        grid.add_note("empty_series", template, tickers=format_names(empty_tickers))
    if len(missing := np.concatenate(missing_rows)):
        template = "missing values stay missing: {count:,}, the first on line {line}"
        line = int(grid.line_numbers[table.rows[missing.min()]])
        grid.add_note("missing_values", template, count=len(missing), line=line)
    if duplicate_count:
        template = "duplicate rows were read once: {count:,}"
        grid.add_note("duplicate_rows", template, count=duplicate_count)
    return cleaned
