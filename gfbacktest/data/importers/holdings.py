"""Reads an account's positions from a broker's export, a frame or a mapping."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.data import limits
from gfbacktest.data.importers import headers
from gfbacktest.data.importers.cells import FALSE, MISSING, is_nonempty, match_cells
from gfbacktest.data.importers.dates import is_text_date
from gfbacktest.data.importers.formats import iter_grids
from gfbacktest.data.importers.grid import Grid
from gfbacktest.data.importers.numbers import NUMBER_LIKE
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.table import Table
from gfbacktest.data.names import match_ticker_spellings, normalize_ticker
from gfbacktest.errors import UserError

# Normalised headers of the quantity column, in order of preference.
QUANTITY_NAMES = (
    "(?:total|current|net|owned)?(?:shares|contracts|quantity|qty|units)(?:held|owned|quantity)?"
    "|(?:no|number)ofshares|sharecount|stuck(?:e|zahl|nom.*)?|anzahl|menge|aantal|antal"
    "|quantit[ae]|qte|cantidad|quantidade|(?:保有|持仓|证券)?数量|保有株数",
    "(?:net)?pos(?:ition)?(?:size)?|holdings?|bestand|nominale?",
)
TRANSACTION_NAME = (
    "(?:trade|transaction|settle(?:ment)?|activity|run|exec(?:ution)?)(?:date|time|type)"
    "|datetime|transcode|action|activity|order(?:id|type)"
)
SIDE_NAME = "side|direction|longshort|ls|buysell|(?:position)?(?:type|side)?"
SHORT_SIDE, LONG_SIDE = r"s|sell|sold|(?:\w+[ .])?short", r"|l|b|buy|bought|(?:\w+[ .])?long"
# Cells in the ticker column that are not securities. Fidelity marks its sweep funds with **.
NON_POSITION = (
    r"(?:\w+ )?(?:(?:sub)?totals?|summe|gesamt|\$?cash)(?:[ :&(_$].*)?"
    r"|.*\*\*|(?:cur:)?(?:usd|eur|gbp|jpy|chf|cad|aud|hkd)"
)
# A US listing's qualifier, as in NYSE:KO, KO:xnys, KO.US, KO US Equity or KO_US_EQ.
US_QUALIFIER = re.compile(
    r"(?i)^(?:nasdaq|nyse(?:arca)?|amex|arca|bats|us)[:.]"
    r"|[ :._](?:us|nasdaq|nyse|arca|xnas|xnys|arcx)(?:[ _]eq(?:uity)?)?$|\*$"
)
# "Cash" alone is an account type.
CASH_DESCRIPTION = r"(?:.* )?(?:cash .*|.+ cash|balance|sweep)(?: .*)?"
ISIN = r"[a-z]{2}\w{9}\d"
MAX_QUANTITY, MAX_CELL_COUNT = 1e15, 5_000_000
OPTIONS = ImportOptions(kind="holdings")


def read_holdings(source: Any, known_tickers: Iterable[str]) -> dict[str, float]:
    """Return the quantity of each ticker, summed over lots and spelled as in `known_tickers`.

    Args:
        source: A path, a frame of ticker and shares, a mapping or Series by ticker, or None.
        known_tickers: The tickers that have prices.
    """
    if source is None:
        return {}
    grids, known = _load_grids(source), set(known_tickers)
    tables = [table for grid in grids for table in _find_position_tables(grid)]
    if not tables:
        raise UserError(
            f"{grids[0].source} needs a column named ticker and one named shares, in a table of "
            "positions rather than of transactions."
        )
    lots: dict[str, list[float]] = defaultdict(list)
    first_tables: dict[str, Table] = {}
    for table in tables:
        for ticker, quantity in _iter_lots(table, known):
            first = first_tables.setdefault(ticker, table)
            # Only a repeated header, as for each account, continues a table.
            if first.grid is not table.grid or first.names != table.names:
                raise table.make_error(
                    0, f"this table and an earlier one both list {ticker}. Keep only one of them."
                )
            lots[ticker].append(quantity)
    return {ticker: round(math.fsum(quantities), 9) for ticker, quantities in lots.items()}


def _load_grids(source: Any) -> list[Grid]:
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["ticker", "shares"])
    if isinstance(source, pd.DataFrame):
        return [Grid.from_frame(source, "holdings")]
    if not isinstance(source, str | Path):
        raise UserError("holdings must be a file, a table of ticker and shares, or a dict.")
    return list(iter_grids(Path(source), OPTIONS))


def _find_position_tables(grid: Grid) -> list[Table]:
    """Return each table with a ticker and a quantity column, except tables of transactions."""
    limits.check_limit(len(grid.line_numbers) * len(grid.columns), MAX_CELL_COUNT, "holdings cells")
    rows = list(zip(*(column.get_text().to_pylist() for column in grid.columns), strict=True))
    header_rows = [index for index, cells in enumerate(rows) if _is_header(cells)]
    tables = []
    for header_row, end_row in pairwise([*header_rows, len(rows)]):
        data_rows = list(range(header_row + 1, end_row))
        section, tag = rows[header_row][:2]
        if tag == "Header":  # Interactive Brokers starts each row with its section and a tag
            if not re.fullmatch("(?:Open )?Positions", section):
                continue
            data_rows = [row for row in data_rows if rows[row][:2] == (section, "Data")]
        table = Table(grid, OPTIONS, header_row, np.array(data_rows, int))
        has_lots = table.find_column("purchaseprice") is not None
        if has_lots or table.find_column(TRANSACTION_NAME) is None:
            tables.append(table)
    return tables


def _is_header(cells: tuple[str, ...]) -> bool:
    has_quantity = headers.has_name(cells, "|".join(QUANTITY_NAMES))
    return has_quantity and any(map(headers.rank_ticker_name, cells))


def _iter_lots(table: Table, known: set[str]) -> Iterator[tuple[str, float]]:
    quantity_column = next(c for c in map(table.find_column, QUANTITY_NAMES) if c is not None)
    ticker_column = _choose_ticker_column(table, known)
    table = _select_positions(table, ticker_column, quantity_column, known)
    if not len(table.rows):
        return
    table.check_long_rows()
    table = table.select_records(ticker_column, quantity_column)
    tickers = _match_tickers(table, ticker_column, known)
    quantities = table.parse_numbers(quantity_column, table.names[quantity_column])
    if (is_invalid := ~(np.abs(quantities) < MAX_QUANTITY)).any():
        message = f"{tickers[is_invalid.argmax()]} needs a number of shares, such as 1200 or -50."
        raise table.make_error(is_invalid.argmax(), message)
    for column in table.data_columns if len(set(tickers)) < len(tickers) else ():
        name = table.names[column]
        key = headers.normalize_name(name)  # a value date is a lot's settlement
        is_dated = key == "reportdate" or (headers.is_date_name(name) and key != "valuedate")
        if is_dated and len(table.get_cells(column).unique()) > 1:
            raise UserError(
                f"{table.grid.source} has several dates under {name!r}, so it may be a history. "
                "Keep the positions of one date or, if the rows are lots, delete that column."
            )
    signed = np.where(_is_short(table), -np.abs(quantities), quantities)
    yield from zip(map(normalize_ticker, tickers), signed.tolist(), strict=True)


def _choose_ticker_column(table: Table, known: set[str]) -> int:
    """Prefer the column with most known tickers, since "Instrument" may be a name or a symbol."""
    scores = {
        column: (sum(ticker in known for ticker in _match_tickers(table, column, known)), rank)
        for column, name in enumerate(table.names)
        if (rank := headers.rank_ticker_name(name))
    }
    best = max(scores, key=scores.__getitem__)
    match_count, rank = scores[best]
    has_symbols = rank == headers.SYMBOL_RANK and not match_cells(table.get_cells(best), ISIN).any()
    if len(table.rows) and not match_count and not has_symbols:
        raise UserError(
            f"{table.grid.source} needs a column named ticker: no cell under "
            f"{table.names[best]!r} is a ticker with prices."
        )
    return best


def _match_tickers(table: Table, column: int, known: set[str]) -> list[str]:
    """Spell each cell as a known ticker that differs only by a US qualifier or punctuation."""
    names = match_ticker_spellings(table.get_cells(column).to_pylist(), known)
    bare_names = [US_QUALIFIER.sub("", name.removeprefix("'")) for name in names]
    share_classes = {
        headers.normalize_name(t): t for t in known if re.fullmatch(r"[A-Z]+[-./][ABC]", t)
    }
    matches = [  # Fidelity writes BRK.B as BRKB
        bare if bare in known else share_classes.get(headers.normalize_name(bare), name)
        for name, bare in zip(names, match_ticker_spellings(bare_names, known), strict=True)
    ]
    return [name if name in known else match for name, match in zip(names, matches, strict=True)]


def _select_positions(
    table: Table, ticker_column: int, quantity_column: int, known: set[str]
) -> Table:
    """Drop totals, cash, options, footers, a following table, and lots under a summary."""
    tickers, quantities = table.get_cells(ticker_column), table.get_cells(quantity_column)
    is_known = np.array([t in known for t in _match_tickers(table, ticker_column, known)], bool)
    cells = [table.get_cells(column) for column in table.data_columns]
    filled_counts = sum(~match_cells(column, MISSING) for column in cells)
    has_quantity = ~match_cells(quantities, MISSING)
    is_total = sum(match_cells(column, r"\w* ?(?:sub)?total:?|cash\b.*") for column in cells)
    is_label = match_cells(tickers, NON_POSITION) | is_text_date(tickers)
    is_label |= ~is_nonempty(tickers) & (is_total > 0)
    # CASH and USD are also tickers, so the rest of the row decides.
    others = [column for index, column in enumerate(cells) if index != ticker_column]
    is_cash = is_label & np.any([match_cells(c, CASH_DESCRIPTION) for c in others], axis=0)
    is_position = (is_known | (has_quantity & ~is_label)) & ~is_cash & ~_is_option(table)
    # Another table's header follows an empty row or a title, and has several cells but no number.
    has_number = sum(match_cells(column, NUMBER_LIKE) for column in cells) > 0
    is_ragged = table.grid.field_counts[table.rows] != table.grid.field_counts[table.header_row]
    is_header = ~is_known & ~has_number & (filled_counts > 1) & (has_quantity | is_ragged)
    is_position &= np.cumsum(is_header & np.append(False, filled_counts <= 1)[:-1]) == 0
    for column in cells:
        if (is_summary := match_cells(column, "summary")).any():
            is_position &= is_summary | ~match_cells(column, "lot")
    return replace(table, rows=table.rows[is_position])


def _is_option(table: Table) -> np.ndarray:
    """Return a mask of the options, which some brokers list under the underlying's symbol."""
    is_option = np.zeros(len(table.rows), bool)
    for column, name in enumerate(map(headers.normalize_name, table.names)):
        if re.fullmatch("strike(?:price)?|putcall|callput", name):
            is_option |= ~match_cells(table.get_cells(column), f"{MISSING}|{FALSE}")
        elif re.fullmatch(".*type|asset(?:class|category)", name):
            is_option |= match_cells(table.get_cells(column), r"opt|fop|.*options?")
    return is_option


def _is_short(table: Table) -> np.ndarray:
    """Return a mask of the rows that a side column marks as short."""
    is_short = np.zeros(len(table.rows), bool)
    for column, name in enumerate(map(headers.normalize_name, table.names)):
        if name and re.fullmatch(SIDE_NAME, name):
            cells = table.get_cells(column)
            is_unknown = ~match_cells(cells, f"{SHORT_SIDE}|{LONG_SIDE}")
            if "type" in name or name == "position":  # which may contain anything else
                is_short |= match_cells(cells, "short|sell")
            elif is_unknown.any():
                message = f"the side under {table.names[column]!r} must be long or short."
                raise table.make_error(is_unknown.argmax(), message)
            else:
                is_short |= match_cells(cells, SHORT_SIDE)
    return is_short
