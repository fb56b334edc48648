"""Reads a table of instrument attributes and groups, with one row per ticker."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gfbacktest.data import limits
from gfbacktest.data.importers.cells import MISSING, match_cells, normalize_unicode
from gfbacktest.data.importers.formats import iter_grids
from gfbacktest.data.importers.grid import Grid
from gfbacktest.data.importers.headers import normalize_name, rank_ticker_name, to_identifier
from gfbacktest.data.importers.numbers import NUMBER_LIKE
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.table import MAX_HEADER_ROW, Table
from gfbacktest.data.names import normalize_ticker
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import UserError

ATTRIBUTE_NAMES = {
    "currency": "(?:trading|quote)?(?:currency|ccy|crncy)(?:code)?",
    "multiplier": "(?:contract)?multiplier|point(?:size|value)",
    "lot_size": "(?:board|round)?lot(?:size)?",
    "margin": "(?:initial)?margin",
    "commission": "commissions?",
    "spread_cost": "spreadcost",
    "price_limit": "pricelimit",
    "borrow_bps": "borrow(?:cost|fee)?bps",
}
FRACTION_ATTRIBUTES = ("margin", "price_limit")  # which may be written as percentages
CLASSIFICATION_NAME = ".*(?:sector|industry|group|class|gics|naics).*|sic(?:cd|code)?"


def read_instruments(
    paths: Sequence[Path], options: ImportOptions
) -> tuple[list[tuple[str, pd.DataFrame]], list[Diagnostic]]:
    """Return the source and the ticker x attribute frame of each table, and notes."""
    tables, notes = [], []
    for path in paths:
        grids = list(iter_grids(path, options))
        tables += parse_instruments(grids, options)
        notes += [note for grid in grids for note in grid.diagnostics]
    return tables, notes


def parse_instruments(
    grids: Iterable[Grid], options: ImportOptions
) -> list[tuple[str, pd.DataFrame]]:
    """Return the source and frame of each grid that has a table. NaN means not given."""
    frames, source = [], ""
    for grid in grids:
        source = grid.source
        if table := _find_table(grid, options):
            frames.append((source, _parse_table(table)))
        else:
            grid.add_note("no_table", "omitted, as it has no column of tickers")
    if not frames:
        raise UserError(
            f"{source} needs a column named ticker and at least one other, such as sector or "
            "currency, with a row for each ticker."
        )
    return frames


def _find_table(grid: Grid, options: ImportOptions) -> Table | None:
    """Take as the header the fullest of the first rows that name a ticker column."""
    candidates = {}
    for row in range(min(len(grid.line_numbers) - 1, MAX_HEADER_ROW)):
        names = [normalize_name(name) for name in grid.get_row(row)]
        if options.ticker_column:
            rank = int(normalize_name(options.ticker_column) in names)
        else:
            rank = max(map(rank_ticker_name, names), default=0)
        is_index_unnamed = row == 0 and names[:1] == [""] and all(names[1:])  # as pandas writes it
        if (rank and sum(map(bool, names)) > 1) or (is_index_unnamed and len(names) > 1):
            candidates[row] = sum(map(bool, names)) + is_index_unnamed
    if not candidates:
        return None
    return Table.from_header(grid, options, max(candidates, key=candidates.__getitem__))


def _parse_table(table: Table) -> pd.DataFrame:
    has_symbols = table.options.ticker_column or max(map(rank_ticker_name, table.names)) > 1
    is_index = not table.names[0] and 0 not in table.numeric_columns and not has_symbols
    ticker_column = 0 if is_index else table.find_ticker_column(excluded=())
    others = [c for c in table.data_columns if c != ticker_column and table.names[c]]
    table = table.select_records(ticker_column, *others)
    table.check_long_rows()
    limits.check_limit(len(table.rows), limits.MAX_SERIES_COUNT, f"tickers in {table.grid.source}")
    names = table.get_cells(ticker_column).to_pylist()
    tickers = pd.Index(map(normalize_ticker, names), name="ticker")
    if (is_duplicate := tickers.duplicated()).any():
        message = f"{tickers[is_duplicate][0]} is listed twice. Keep one row for each ticker."
        raise table.make_error(is_duplicate.argmax(), message)
    columns: dict[str, np.ndarray] = {}
    omitted = []
    for column in others:
        header, cells = table.names[column], table.get_cells(column)
        key = normalize_name(header)
        attribute = next(
            (a for a, name in ATTRIBUTE_NAMES.items() if re.fullmatch(name, key)), None
        )
        if (name := attribute or to_identifier(header)) in columns:
            raise UserError(f"{table.grid.source} has two columns for {name}. Keep one.")
        if attribute not in (None, "currency"):
            is_percent = match_cells(cells, ".*%") & (attribute in FRACTION_ATTRIBUTES)
            columns[name] = table.parse_numbers(column, header) / np.where(is_percent, 100, 1)
        elif not attribute and _is_measurement(table, column):
            omitted.append(repr(header))
        else:
            columns[name] = _parse_labels(cells, ignores_case=not attribute)
    if omitted:
        template = (
            "omitted numeric columns that are not attributes: {columns}. Import them as fields"
        )
        table.grid.add_note("unused_columns", template, columns=", ".join(omitted))
    if not columns:
        raise UserError(
            f"{table.grid.source} has no text column, and none of {', '.join(ATTRIBUTE_NAMES)}."
        )
    frame = pd.DataFrame(columns, tickers).dropna(how="all")
    return frame.drop(index="Total", errors="ignore")


def _parse_labels(cells: pa.Array, ignores_case: bool) -> np.ndarray:
    """Return text or NaN. Labels that differ only in case or a final point get one spelling."""
    # NA is a region or a country code, unlike N/A.
    is_missing = match_cells(cells, MISSING) & ~match_cells(cells, "(?-i:NA|ND)")
    texts = [" ".join(t.removeprefix("'").split()) for t in normalize_unicode(cells).to_pylist()]
    keys = {text: text.casefold().rstrip(".") if ignores_case else text for text in texts}
    spellings = {keys[text]: text for text, _ in reversed(Counter(texts).most_common())}
    return pd.Series([spellings[keys[text]] for text in texts]).mask(is_missing).to_numpy()


def _is_measurement(table: Table, column: int) -> bool:
    """Whether a column contains only numbers, and is not named as a classification's codes."""
    is_number = match_cells(cells := table.get_cells(column), NUMBER_LIKE)
    is_numeric = bool(is_number.any() and (is_number | match_cells(cells, MISSING)).all())
    return is_numeric and not re.fullmatch(CLASSIFICATION_NAME, normalize_name(table.names[column]))
