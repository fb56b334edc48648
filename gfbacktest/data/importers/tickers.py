"""Groups the rows of a long table by security."""

from collections import Counter
from dataclasses import dataclass, replace
from unicodedata import normalize

import numpy as np
import pandas as pd

from gfbacktest.data import limits
from gfbacktest.data.importers.cells import is_nonempty, match_cells
from gfbacktest.data.importers.dated_table import DatedTable
from gfbacktest.data.importers.headers import is_security_id_name, normalize_name, rank_ticker_name
from gfbacktest.data.names import format_names

# Columns that distinguish the securities or listings that share a symbol, as NSE's SERIES does.
LISTING_NAME = "series|sctysrs|exchange|market|venue|mic|(?:share)?class|board"


@dataclass(frozen=True)
class RowGroup:
    ticker: str  # empty if the table has no ticker column
    rows: np.ndarray  # indices into the table's rows
    security_id: str | None = None


def detect_ticker_column(table: DatedTable) -> int | None:
    """Return the column with each row's ticker, or None if the table is not in long format."""
    if table.options.ticker_column:
        return table.get_column(table.options.ticker_column)
    duplicate_count = len(table.dates) - len(pd.unique(table.dates))
    numeric = set(table.numeric_columns)
    ranks = {column: rank_ticker_name(table.names[column]) for column in table.data_columns}
    for column in sorted(ranks, key=lambda column: -ranks[column]):
        if column in numeric and not ranks[column]:
            continue
        cells = table.get_cells(column)
        if column in numeric:  # Tokyo's codes are numbers, but ID may be a ticker in a wide table
            is_code = not match_cells(table.get_sample(column), r"\W*\d*[.,][\d.,]+\W*").any()
            if is_code and (duplicate_count or len(cells.unique()) == 1) and len(numeric) > 1:
                return column
        elif ranks[column] and is_nonempty(cells).any():
            return column
        elif duplicate_count and not match_cells(table.get_sample(column), r"|.*\d:\d\d.*").any():
            keys = pd.DataFrame({"date": table.dates, "code": cells.dictionary_encode().indices})
            if keys.duplicated().sum() < duplicate_count / 2:
                return column
    return None


def group_rows(table: DatedTable, ticker_column: int | None) -> list[RowGroup]:
    if ticker_column is None:
        return [RowGroup("", np.arange(len(table.rows)))]
    id_columns = [column for column, name in enumerate(table.names) if is_security_id_name(name)]
    if id_columns and ticker_column not in id_columns:
        rows_by_id = _group_by_cell(table, id_columns[0])
        if "" not in rows_by_id:
            return _assign_security_tickers(table, rows_by_id, ticker_column)
    rows_by_ticker = _group_by_cell(table, ticker_column)
    if "" in rows_by_ticker:
        message = f"the ticker under {table.names[ticker_column]!r} is empty. Fill it in."
        raise table.make_error(rows_by_ticker[""][0], message)
    if not table.options.force:
        _check_spellings(table, rows_by_ticker)
    listing_column = table.find_column(LISTING_NAME)
    if listing_column is not None and listing_column != ticker_column:
        rows_by_ticker = _split_listings(table, rows_by_ticker, listing_column)
    return [RowGroup(ticker, rows) for ticker, rows in rows_by_ticker.items()]


def _group_by_cell(table: DatedTable, column: int) -> dict[str, np.ndarray]:
    encoded = table.get_cells(column).dictionary_encode()
    keys = encoded.dictionary.to_pylist()
    limits.check_limit(len(keys), limits.MAX_SERIES_COUNT, f"series in {table.grid.source}")
    codes = encoded.indices.to_numpy().astype(np.uint16)  # which NumPy radix-sorts
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(keys, groups, strict=True))


def _split_listings(
    table: DatedTable, rows_by_ticker: dict[str, np.ndarray], column: int
) -> dict[str, np.ndarray]:
    """Split each ticker with duplicate dates by `column`. The commonest value adds no suffix."""
    listings = table.get_cells(column).dictionary_encode()
    codes = listings.indices.to_numpy()
    suffixes = [f".{listing}" for listing in listings.dictionary.to_pylist()]
    suffixes[np.bincount(codes).argmax()] = ""
    result = {}
    for ticker, rows in rows_by_ticker.items():
        is_unique = len(np.unique(table.dates[rows])) == len(rows)
        if is_unique or len(ticker_codes := np.unique(codes[rows])) == 1:
            result[ticker] = rows
        else:
            result |= {ticker + suffixes[code]: rows[codes[rows] == code] for code in ticker_codes}
    if added := [ticker for ticker in result if ticker not in rows_by_ticker]:
        template = "tickers with several rows a day were split by {column!r}: {tickers}"
        values = {"column": table.names[column], "tickers": format_names(added)}
        table.grid.add_note("split_listings", template, **values)
    return result


def _assign_security_tickers(
    table: DatedTable, rows_by_id: dict[str, np.ndarray], ticker_column: int
) -> list[RowGroup]:
    """Name each security by its last ticker, with the identifier appended if that is shared."""
    cells = table.get_cells(ticker_column)
    has_ticker, groups = is_nonempty(cells), []
    for security_id, rows in rows_by_id.items():
        ticker = security_id
        if len(named_rows := rows[has_ticker[rows]]):
            ticker = cells[int(named_rows[table.dates[named_rows].argmax()])].as_py()
        groups.append(RowGroup(ticker, rows, security_id.removesuffix(".0")))
    counts = Counter(group.ticker for group in groups)
    return [
        replace(group, ticker=f"{group.ticker}.{group.security_id}")
        if counts[group.ticker] > 1
        else group
        for group in groups
    ]


def _check_spellings(table: DatedTable, rows_by_ticker: dict[str, np.ndarray]) -> None:
    """Reject two tickers that differ only in case or punctuation and never share a date."""
    first_spellings: dict[str, str] = {}
    for ticker, rows in rows_by_ticker.items():
        other = first_spellings.setdefault(normalize_name(ticker), ticker)
        if normalize("NFC", other) == normalize("NFC", ticker):
            continue
        if np.isin(table.dates[rows], table.dates[rows_by_ticker[other]]).any():
            continue
        message = (
            f"{ticker!r} and {other!r} look like one ticker. Spell them alike, or add --force."
        )
        raise table.make_error(rows[0], message)
