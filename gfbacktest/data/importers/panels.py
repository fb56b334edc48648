"""Reads fields and futures: tables with several values for each date and ticker."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gfbacktest.data import limits
from gfbacktest.data.dataset import PRICE_FIELDS
from gfbacktest.data.futures import build_futures_history
from gfbacktest.data.importers import headers
from gfbacktest.data.importers.cells import FALSE, MISSING, TRUE, match_cells
from gfbacktest.data.importers.dated_table import NO_TABLE_NOTE, DatedTable, find_dated_tables
from gfbacktest.data.importers.formats import iter_grids
from gfbacktest.data.importers.grid import Grid
from gfbacktest.data.importers.headers import ColumnRole, normalize_name, to_identifier
from gfbacktest.data.importers.layout import is_row_number_column
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.tickers import detect_ticker_column, group_rows
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.names import format_names, normalize_ticker
from gfbacktest.data.store.history import History
from gfbacktest.data.store.manifest import Origin
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import UserError

PUBLICATION_NAME = (
    "(?:availab(?:le|ility)|publi(?:cation|sh(?:ed)?)|fil(?:ed|l?ing)|released?|known"
    "|announce(?:ment|d)?|ann)(?:date|on|at|from)|date(?:available|published|filed|key)"
    "|available|published|filed|rdq"
)
FISCAL_PERIOD_NAME = (
    "(?:fiscal)?(?:period|quarter|year)end(?:ing|date)?|fiscal(?:date|period).*|datadate"
    "|reportperiod"
)
IDENTIFIER_NAME = "gvkey|cik|cusip|permco"


@dataclass(frozen=True)
class Observations:
    """One field's values from one table. Row i is at `dates[date_codes[i]]`, and so on."""

    source: str
    line_numbers: np.ndarray
    dates: np.ndarray
    date_codes: np.ndarray
    tickers: list[str]
    ticker_codes: np.ndarray
    values: np.ndarray


def read_fields(
    paths: Sequence[Path], options: ImportOptions
) -> tuple[dict[str, pd.DataFrame], list[Diagnostic]]:
    """Return each field as date x ticker, and notes on what was omitted."""
    notes: list[Diagnostic] = []
    grids = (grid for path in paths for grid in iter_grids(path, options))
    return parse_fields(grids, options, notes), notes


def read_futures(
    paths: Sequence[Path], options: ImportOptions
) -> tuple[list[History], dict[str, pd.DataFrame], list[Diagnostic]]:
    """Return each future's history, the other columns as fields, and notes."""
    fields, notes = read_fields(paths, options)
    source = format_names([path.name for path in paths], 3)
    roles = {name: headers.classify_header(name.removeprefix("back")) for name in fields}
    adjusted = [name for name in fields if roles[name] == ColumnRole.ADJUSTED]
    traded = [name for name in fields if roles[name] in (ColumnRole.PRICE, ColumnRole.CLOSE)]
    if "price" in traded:
        traded = ["price"]
    if len(adjusted) != 1 or len(traded) != 1:
        raise UserError(
            f"{source} needs one column named back_adjusted and one named price, which is the "
            f"traded contract's. Its columns of numbers are {format_names(list(fields))}."
        )
    back_adjusted = fields.pop(adjusted[0])
    prices = fields.pop(traded[0]).reindex_like(back_adjusted)
    origin, instrument = Origin("prices", source, adjusted[0]), Instrument(closes=options.closes)
    histories = [
        build_futures_history(ticker, back_adjusted[ticker], prices[ticker], origin, instrument)
        for ticker in back_adjusted.columns
    ]
    fields = {f"contract_{n}" if n in PRICE_FIELDS else n: frame for n, frame in fields.items()}
    return histories, fields, notes


def parse_fields(
    grids: Iterable[Grid], options: ImportOptions, notes: list[Diagnostic]
) -> dict[str, pd.DataFrame]:
    """Return each field in `grids` as date x ticker, and append to `notes`."""
    parts: dict[str, list[Observations]] = defaultdict(list)
    source = ""
    for grid in grids:
        source, publication_name = grid.source, _find_publication_name(grid)
        table_options = replace(options, date_column=options.date_column or publication_name)
        tables = find_dated_tables(grid, table_options)
        if not tables:
            grid.add_note("no_table", NO_TABLE_NOTE)
        for table in tables:
            for name, observations in _iter_observations(table):
                parts[name].append(observations)
        notes += grid.diagnostics
    if not parts:
        raise UserError(
            f"{source}: found no values to read. It needs columns of dates, tickers and numbers, "
            "or a column of dates and one of numbers for each ticker."
        )
    if options.name and len(parts) > 1:
        raise UserError(f"--name needs one field. Select it with --column: {', '.join(parts)}.")
    names = {name: options.name or name for name in parts}
    return {names[name]: _pivot_observations(name, parts.pop(name)) for name in names}


def _find_publication_name(grid: Grid) -> str | None:
    cells = (c for column in grid.columns[:50] for c in column.get_text(slice(30)).to_pylist())
    return next((c for c in cells if re.fullmatch(PUBLICATION_NAME, normalize_name(c))), None)


def _iter_observations(table: DatedTable) -> Iterator[tuple[str, Observations]]:
    grid, options, date_name = table.grid, table.options, table.names[table.date_column]
    if re.fullmatch(FISCAL_PERIOD_NAME, normalize_name(date_name)) and options.delay is None:
        raise UserError(
            f"{grid.source}: {date_name!r} is the end of a period, whose values are published "
            "later. Add a column named available_date, or give a delay in days."
        )
    table.check_long_rows()
    ticker_column = detect_ticker_column(table)
    if options.ticker and ticker_column is not None:
        raise UserError(f"{grid.source} has a column of tickers, so --ticker does not apply.")
    # Without a ticker column, the columns are tickers unless the file is known to be one ticker's.
    is_wide = ticker_column is None and options.kind == "field" and not options.ticker
    columns = _select_columns(table, ticker_column, is_wide)
    if not columns:
        return
    table.check_short_rows(min(columns), max(columns))
    periods = None
    if re.fullmatch(PUBLICATION_NAME, normalize_name(date_name)):
        table, periods = _apply_publication_dates(table)
    table.check_undated_rows(columns, set())
    date_codes, dates = pd.factorize(table.dates)
    groups, ticker_codes = group_rows(table, ticker_column), np.zeros(len(table.rows), np.int16)
    for code, group in enumerate(groups):
        ticker_codes[group.rows] = code
    default_ticker = options.ticker or grid.title
    tickers = [] if is_wide else [normalize_ticker(g.ticker or default_ticker) for g in groups]
    line_numbers, numeric = grid.line_numbers[table.rows], set(table.numeric_columns)
    for column in columns:
        name = table.names[column]
        if column in numeric:
            values = table.parse_numbers(column, name)
        else:
            cells = table.get_cells(column)
            is_true, is_false = match_cells(cells, TRUE), match_cells(cells, FALSE)
            values = np.select([is_true, is_false], [1, 0], np.nan)
        if periods is not None:
            values = _drop_superseded(values, ticker_codes, table.dates, periods)
        field_name = to_identifier(options.name or grid.title) if is_wide else to_identifier(name)
        tickers = [normalize_ticker(name)] if is_wide else tickers
        keys = dates, date_codes, tickers, ticker_codes
        yield field_name, Observations(grid.source, line_numbers, *keys, values)


def _select_columns(table: DatedTable, ticker_column: int | None, is_wide: bool) -> list[int]:
    """Return the columns of numbers or booleans, other than identifiers and dates."""
    # CIK is also a ticker.
    key_name = FISCAL_PERIOD_NAME if is_wide else f"{IDENTIFIER_NAME}|{FISCAL_PERIOD_NAME}"
    columns, omitted, numeric = [], [], set(table.numeric_columns)
    for column in table.data_columns:
        name = table.names[column]
        is_key = column == ticker_column or bool(re.fullmatch(key_name, normalize_name(name)))
        if ticker_column is not None:  # otherwise DAY may be a ticker
            is_key = is_key or headers.is_security_id_name(name) or headers.is_date_name(name)
        if is_key or (column in numeric and is_row_number_column(table, column)):
            continue
        if column in numeric or _is_boolean(table, column):
            if not name:
                raise UserError(
                    f"{table.grid.source}: column {column + 1} has no name in a header."
                )
            columns.append(column)
        elif name:
            omitted.append(repr(name))
    if omitted and not table.options.columns:
        template = "omitted columns that contain no numbers: {columns}"
        table.grid.add_note("unused_columns", template, columns=format_names(omitted))
    return table.select_named_columns({column: table.names[column] for column in columns})


def _is_boolean(table: DatedTable, column: int) -> bool:
    cells = table.get_cells(column).unique()
    is_flag = match_cells(cells, f"{TRUE}|{FALSE}")
    return bool(is_flag.any() and (is_flag | match_cells(cells, MISSING)).all())


def _apply_publication_dates(table: DatedTable) -> tuple[DatedTable, np.ndarray | None]:
    """Omit the rows with no publication date, and return each row's period if a column has it."""
    cells = table.grid.columns[table.date_column].get_text(table.undated_rows)
    if (is_unpublished := match_cells(cells, MISSING)).any():
        template = "omitted rows with no publication date: {count:,}"
        table.grid.add_note("unpublished_rows", template, count=int(is_unpublished.sum()))
        table = replace(table, undated_rows=table.undated_rows[~is_unpublished])
    dated = (column for column in table.data_columns if headers.is_date_name(table.names[column]))
    column = table.find_column(FISCAL_PERIOD_NAME)
    if (column := next(dated, None) if column is None else column) is None:
        return table, None
    [periods] = table.parse_dates([column], [MISSING])
    if (is_early := table.dates < periods).any():  # else a later value would be known too early
        template = "rows published before their {column!r} are known only from that date: {count:,}"
        values = {"column": table.names[column], "count": int(is_early.sum())}
        table.grid.add_note("early_publication", template, **values)
    periods = np.where(np.isnat(periods), table.dates, periods)
    return replace(table, dates=np.maximum(table.dates, periods)), periods


def _drop_superseded(
    values: np.ndarray, ticker_codes: np.ndarray, dates: np.ndarray, periods: np.ndarray
) -> np.ndarray:
    """Set a value to NaN if that of a later period was published with it or before it."""
    rows = pd.DataFrame({"ticker": ticker_codes, "date": dates, "period": periods})
    rows = rows[~np.isnan(values)].sort_values(["date", "period"], ascending=[True, False])
    values = values.copy()
    values[rows.index[rows["period"] < rows.groupby("ticker")["period"].cummax()]] = np.nan
    return values


def _pivot_observations(name: str, parts: list[Observations]) -> pd.DataFrame:
    """Return date x ticker. Two different values for one date and ticker are an error."""
    date_arrays = {id(part.dates): part.dates for part in parts}  # a table's columns share one
    dates = np.unique(np.concatenate(list(date_arrays.values())))
    tickers = pd.Index([ticker for part in parts for ticker in part.tickers]).unique()
    limits.check_limit(len(tickers), limits.MAX_SERIES_COUNT, f"tickers in {name}")
    limits.check_limit(len(dates) * len(tickers), limits.MAX_STORE_CELLS, f"cells in {name}")
    cells = np.full(len(tickers) * len(dates), np.nan)
    for part in parts:
        rows = np.flatnonzero(~np.isnan(part.values))
        columns = tickers.get_indexer(pd.Index(part.tickers))
        offsets = (columns * len(dates))[part.ticker_codes[rows]]
        offsets += dates.searchsorted(part.dates)[part.date_codes[rows]]
        values, previous = part.values[rows], cells[offsets]
        cells[offsets] = np.where(np.isnan(previous), values, previous)
        if (is_conflict := cells[offsets] != values).any():
            index = is_conflict.argmax()
            ticker, date = divmod(offsets[index], len(dates))
            raise UserError(
                f"{part.source}, line {part.line_numbers[rows[index]]}: {tickers[ticker]} has two "
                f"values of {name} for {dates[date]}: {values[index]:g} here and "
                f"{cells[offsets[index]]:g} in another row. Keep one, or check the ticker column."
            )
    index = pd.DatetimeIndex(dates.astype("M8[us]"))
    frame = pd.DataFrame(cells.reshape(len(tickers), -1).T, index, tickers, copy=False)
    return frame.dropna(how="all").dropna(how="all", axis=1)
