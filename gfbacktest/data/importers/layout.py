"""Selects the value columns of a dated table and assigns them to tickers."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from gfbacktest.data.importers import headers
from gfbacktest.data.importers.cells import match_cells
from gfbacktest.data.importers.dated_table import DatedTable
from gfbacktest.data.importers.headers import ColumnRole, classify_header, normalize_name
from gfbacktest.data.importers.ohlc import find_ohlc_columns
from gfbacktest.errors import UserError

ROW_NUMBER_NAME = re.compile(r"|unnamed\d*|index|id|no|nr|row")
SYMBOL = re.compile(r"[-^.=\d]*[A-Z][-^.=&\dA-Z]*")


@dataclass(frozen=True)
class ValueColumn:
    index: int
    name: str  # as written in the header
    ticker: str  # empty if the header gives none
    siblings: tuple[ValueColumn, ...] = ()  # the same ticker's other columns
    suffix: str = ""  # distinguishes several imported columns of one ticker

    @property
    def label(self) -> str:
        return self.name or f"column {self.index + 1}"


def select_value_columns(table: DatedTable, ticker_column: int | None) -> list[ValueColumn]:
    """Return the column to import for each ticker in the header, or one for a long table."""
    numeric = [index for index in table.numeric_columns if index != ticker_column]
    without_row_numbers = [index for index in numeric if not is_row_number_column(table, index)]
    if not (columns := _assign_tickers(table, without_row_numbers or numeric)):
        raise UserError(f"{table.grid.source}: no column beside the dates contains numbers.")
    has_tickers = ticker_column is not None or any(column.ticker for column in columns)
    is_wide = not has_tickers and not _has_field_names(columns)
    named = set(table.select_named_columns({column.index: column.label for column in columns}))
    selected = [column for column in columns if column.index in named]
    if is_wide and not table.options.columns and find_ohlc_columns(table, sorted(named), 10):
        cause = "these look like one ticker's open, high, low and close"
        raise _make_choice_error(table, columns, cause)
    if is_wide:
        selected = _select_wide_columns(table, selected)
    elif len(table.options.columns) > 1:  # each is a series, named after its column
        selected = [replace(column, suffix=column.label) for column in selected]
    else:
        selected = [_choose_column(table, group) for group in _group_by_ticker(selected).values()]
    if not is_wide:
        groups = _group_by_ticker(columns)
        for position, column in enumerate(selected):
            siblings = tuple(c for c in groups[column.ticker] if c.index != column.index)
            selected[position] = replace(column, siblings=siblings)
    indices = [column.index for column in selected]
    table.check_short_rows(min(indices), max(numeric))
    table.check_undated_rows(indices, {column.ticker for column in selected} - {""})
    return selected


def _group_by_ticker(columns: list[ValueColumn]) -> dict[str, list[ValueColumn]]:
    groups = defaultdict(list)
    for column in columns:
        groups[column.ticker].append(column)
    return groups


def is_row_number_column(table: DatedTable, index: int) -> bool:
    # pandas writes the level names of a stacked header, Price and Ticker, above its row numbers.
    level_names = (normalize_name(cells[0]) for cells in table.label_rows.values())
    is_stacked = index == 0 and "ticker" in level_names
    is_named = ROW_NUMBER_NAME.fullmatch(normalize_name(table.names[index]))
    if table.header_row is None or not (is_stacked or is_named):
        return False
    cells = table.get_sample(index)
    is_integer = match_cells(cells, r"\d{1,9}").all()
    return bool(is_integer) and len(set(np.sign(np.diff(cells.cast("int64"))))) == 1


def _assign_tickers(table: DatedTable, indices: list[int]) -> list[ValueColumn]:
    """Take each column's ticker from a second header row or from its name, if either has one."""
    names, tickers = table.names, [""] * len(table.names)
    header_row = table.header_row or 0
    adjacent_rows = [cells for row, cells in table.label_rows.items() if abs(row - header_row) == 1]
    price_names = [names[i] for i in indices if classify_header(names[i]) >= ColumnRole.PRICE]
    if price_names:
        has_duplicates = len(set(price_names)) < len(price_names)
        if ticker_row := _find_ticker_row(table, indices, adjacent_rows, has_duplicates):
            names, tickers = _fill_merged_cells(table, names), _fill_merged_cells(table, ticker_row)
        return [ValueColumn(index, names[index], tickers[index]) for index in indices]
    for cells in adjacent_rows:
        fields = _fill_merged_cells(table, cells)
        if max(map(classify_header, fields)) >= ColumnRole.CLOSE:
            return [ValueColumn(index, fields[index], names[index]) for index in indices]
    parts = {i: pair for i in indices if (pair := headers.split_ticker_and_field(names[i]))}
    has_close = any(classify_header(field) >= ColumnRole.CLOSE for _, field in parts.values())
    if has_close and 2 * len(parts) > len(indices):
        return [ValueColumn(index, field, ticker) for index, (ticker, field) in parts.items()]
    return [ValueColumn(index, names[index], "") for index in indices]


def _find_ticker_row(
    table: DatedTable, indices: list[int], adjacent_rows: list[list[str]], has_duplicates: bool
) -> list[str] | None:
    """Return the label row with the tickers, for a header of field names."""
    label_rows, header_row = table.label_rows, table.header_row or 0
    for row, cells in label_rows.items():
        rank = headers.rank_ticker_name(cells[table.date_column])
        if row != table.header_row and rank == headers.SYMBOL_RANK:
            return cells
    if has_duplicates:  # the nearest row that distinguishes the columns
        by_distance = sorted(label_rows, key=lambda row: abs(row - header_row))[1:]
        distinct = [r for r in by_distance if len({label_rows[r][i] for i in indices}) > 1]
        if distinct or adjacent_rows:
            return label_rows[distinct[0]] if distinct else adjacent_rows[0]
    below = label_rows.get(header_row + 1)
    if not below or len({below[index] for index in indices}) > 1:
        return None
    text = below[indices[0]]
    is_symbol = SYMBOL.fullmatch(text) and not headers.UNIT_NAME.fullmatch(normalize_name(text))
    return below if is_symbol else None


def _fill_merged_cells(table: DatedTable, cells: list[str]) -> list[str]:
    """Forward-fill a header row, in which a merged cell has text only in its first column."""
    filled = [""]
    for index, cell in enumerate(cells):
        filled.append("" if index == table.date_column else cell or filled[-1])
    return filled[1:]


def _has_field_names(columns: list[ValueColumn]) -> bool:
    """Whether the names are one ticker's fields rather than tickers."""
    roles = [classify_header(column.name) for column in columns]
    best_role = max(map(_classify_unambiguous_header, columns))
    if len(columns) == 1:
        return roles[0] > ColumnRole.OTHER or bool(best_role)
    if best_role >= ColumnRole.PRICE or (all(roles) and max(roles) >= ColumnRole.VALUE):
        return True
    known_count = sum(map(bool, roles))
    return known_count >= (2 if best_role else 3) and 2 * known_count >= len(columns)


def _classify_unambiguous_header(column: ValueColumn) -> ColumnRole:
    """Return UNKNOWN for a name that could also be a ticker, such as LOW, NAV or PX."""
    could_be_ticker = re.fullmatch("[A-Za-z]{1,4}", column.name)
    return ColumnRole.UNKNOWN if could_be_ticker else classify_header(column.name)


def _select_wide_columns(table: DatedTable, columns: list[ValueColumn]) -> list[ValueColumn]:
    options = table.options
    if len(columns) > 1 and (unnamed := [column for column in columns if not column.name]):
        raise _make_choice_error(table, columns, f"{unnamed[0].label} has no name in a header")
    series = columns
    if not options.columns and options.kind != "indicator":
        series = [c for c in columns if _classify_unambiguous_header(c) != ColumnRole.OTHER]
    siblings = _find_wide_siblings(columns, series) if options.kind == "prices" else {}
    sibling_indices = {column.index for group in siblings.values() for column in group}
    series = [column for column in series if column.index not in sibling_indices]
    used = sibling_indices | {column.index for column in series}
    unused = [table.names[i] for i in table.data_columns if table.names[i] and i not in used]
    if unused and not options.columns:
        template = "omitted columns that contain no series: {columns}"
        table.grid.add_note("unused_columns", template, columns=", ".join(map(repr, unused)))
    return [ValueColumn(c.index, c.name, c.name, tuple(siblings.get(c.name, ()))) for c in series]


def _find_wide_siblings(
    columns: list[ValueColumn], series: list[ValueColumn]
) -> dict[str, list[ValueColumn]]:
    """Return by ticker columns such as SPY_Volume beside SPY, or Volume beside the only series."""
    tickers, siblings = {column.name for column in series}, []
    for column in columns:
        ticker, name = headers.split_ticker_and_field(column.name) or ("", column.name)
        if len(series) == 1 and column != series[0]:
            ticker = series[0].name
        if ticker in tickers and headers.parse_bar_name(name):
            siblings.append(ValueColumn(column.index, name, ticker))
    return _group_by_ticker(siblings)


def _choose_column(table: DatedTable, columns: list[ValueColumn]) -> ValueColumn:
    """Return the column to import, out of one ticker's `columns`."""
    options = table.options
    is_returns = options.kind.endswith("returns")
    accepts_any = options.columns or (options.kind == "indicator" and len(columns) == 1)

    def rank_column(name: str) -> float:
        if (role := classify_header(name)) == ColumnRole.RETURN:
            return len(ColumnRole) + 1 if is_returns else ColumnRole.UNKNOWN
        if is_returns and (headers.is_log_return_name(name) or headers.is_excess_name(name)):
            return len(ColumnRole)
        if headers.is_unadjusted_name(name):  # implies that a plain close beside it is adjusted
            return role - 0.5
        return -1 if role == ColumnRole.OTHER and not accepts_any else role

    best_rank = max(rank_column(column.name) for column in columns)
    best, *ties = (column for column in columns if rank_column(column.name) == best_rank)
    is_unique = all(table.get_cells(tie.index).equals(table.get_cells(best.index)) for tie in ties)
    if best_rank < 0 or not is_unique:
        raise _make_choice_error(table, columns, "cannot tell which column is the close")
    return best


def _make_choice_error(table: DatedTable, columns: list[ValueColumn], cause: str) -> UserError:
    names = ", ".join(repr(column.label) for column in columns[:12])
    return UserError(f"{table.grid.source}: {cause}: {names}. Name the one to read with --column.")
