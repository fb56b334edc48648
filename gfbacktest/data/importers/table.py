"""The table parser for every kind of file: a header, data rows, and typed access to columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gfbacktest.data.importers import numbers
from gfbacktest.data.importers.cells import MISSING, contains_substring, is_nonempty, match_cells
from gfbacktest.data.importers.dates import is_text_date, parse_dates
from gfbacktest.data.importers.grid import Grid, RowSelection
from gfbacktest.data.importers.headers import normalize_name, rank_ticker_name
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.errors import UserError, make_unknown_name_error

SAMPLE_SIZE = 200
MAX_HEADER_ROW = 30  # of a table that its dates do not locate
SUFFIX_MULTIPLIERS = {"K": 1e3, "M": 1e6, "B": 1e9}
INVALID_DATE = "is not a date like the others. Correct or delete the line."


@dataclass(frozen=True)
class Table:
    """Some rows of a grid. A `column` argument is an index into `grid.columns`."""

    grid: Grid
    options: ImportOptions
    header_row: int | None
    rows: np.ndarray  # the grid indices of the data rows, ascending
    ticker_column: int | None = field(default=None, kw_only=True)  # set by `select_records`
    inferred_names: list[str] | None = field(default=None, kw_only=True)  # override the header

    @classmethod
    def from_header(cls, grid: Grid, options: ImportOptions, header_row: int | None) -> Self:
        """Take every row below `header_row`, or every row if there is no header."""
        first_row = 0 if header_row is None else header_row + 1
        return cls(grid, options, header_row, np.arange(first_row, len(grid.line_numbers)))

    @cached_property
    def names(self) -> list[str]:
        if self.inferred_names or self.header_row is None:
            return self.inferred_names or [""] * len(self.grid.columns)
        return self.grid.get_row(self.header_row)

    @property
    def data_columns(self) -> list[int]:
        """The columns that may contain tickers or values."""
        return list(range(len(self.grid.columns)))

    @cached_property
    def numeric_columns(self) -> list[int]:
        """The data columns in which at least a quarter of the first distinct cells are numbers."""
        samples = [self._sample_distinct_cells(column) for column in self.data_columns]
        cells = pa.concat_arrays(samples)
        offsets = np.cumsum([len(sample) for sample in samples])[:-1]
        is_number = match_cells(cells, numbers.NUMBER_LIKE) & ~is_text_date(cells)
        masks = np.split(np.array([is_number, ~match_cells(cells, MISSING)]), offsets, axis=1)
        return [
            column
            for column, (number, present) in zip(self.data_columns, masks, strict=True)
            if number.any() and 4 * number.sum() >= present.sum()
        ]

    def get_cells(self, column: int) -> pa.Array:
        return self.grid.columns[column].get_text(self._row_selection)

    def get_sample(self, column: int) -> pa.Array:
        return self.grid.columns[column].get_text(self.rows[:SAMPLE_SIZE])

    def make_error(self, index: int | np.integer, message: str) -> UserError:
        """Return an error that cites the line of the data row at `index`."""
        return self.grid.make_error(self.rows[index], message)

    def find_column(self, pattern: str) -> int | None:
        """Return the first data column whose normalised name matches `pattern`."""
        names = {column: normalize_name(self.names[column]) for column in self.data_columns}
        return next((column for column in names if re.fullmatch(pattern, names[column])), None)

    def get_column(self, name: str) -> int:
        """Return the column that an option names, or raise an error that lists the choices."""
        if (column := self.find_column(re.escape(normalize_name(name)))) is None:
            names = [self.names[index] for index in self.data_columns]
            raise make_unknown_name_error("column", name, names)
        return column

    def select_named_columns(self, labels: Mapping[int, str]) -> list[int]:
        """Return those of the columns in `labels` that the `columns` option names, else all."""
        keys = {column: normalize_name(label) for column, label in labels.items()}
        requested = {normalize_name(name): name for name in self.options.columns}
        for key in requested.keys() - set(keys.values()):
            raise make_unknown_name_error("column of numbers", requested[key], labels.values())
        return [column for column, key in keys.items() if key in requested or not requested]

    def find_ticker_column(self, excluded: Collection[int | None]) -> int:
        """Return the column named by `ticker_column`, by a ticker header, or else the only one."""
        if self.options.ticker_column:
            return self.get_column(self.options.ticker_column)
        ranks = {c: rank_ticker_name(self.names[c]) for c in self.data_columns if c not in excluded}
        if len(ranks) != 1 and not any(ranks.values()):
            raise UserError(f"{self.grid.source}: name the column of tickers with --ticker-column.")
        return max(ranks, key=ranks.__getitem__)

    def select_records(self, ticker_column: int, *value_columns: int) -> Self:
        """Drop empty rows, repeated headers and the footer. Every other row must have a ticker."""
        tickers, values = self.get_cells(ticker_column), [*map(self.get_cells, value_columns)]
        has_ticker, has_value = is_nonempty(tickers), np.any([*map(is_nonempty, values)], axis=0)
        is_record = has_ticker | has_value
        if self.header_row is not None:
            is_header = np.asarray(pc.equal(values[0], self.names[value_columns[0]]))
            is_record &= ~(is_header & np.asarray(pc.equal(tickers, self.names[ticker_column])))
        last_complete = np.flatnonzero(is_record & has_ticker & has_value).max(initial=-1)
        is_record &= (np.arange(len(tickers)) <= last_complete) | match_cells(tickers, r"\S{1,12}")
        if (lacks_ticker := is_record & ~has_ticker).any():
            raise self.make_error(lacks_ticker.argmax(), "the ticker is empty. Fill it in.")
        return replace(self, rows=self.rows[is_record], ticker_column=ticker_column)

    def check_long_rows(self) -> None:
        """Reject a row with values beyond the header, because its columns may be shifted."""
        is_long = np.zeros(len(self.rows), bool)
        for column in range(self._header_field_count, len(self.grid.columns)):
            is_long |= is_nonempty(self.get_cells(column))
        self._reject_misaligned_rows(is_long)

    def check_short_rows(self, first_column: int, last_column: int) -> None:
        """Reject a row that ends between the two columns, because it may be shifted or cut."""
        field_counts = self.grid.field_counts[self.rows]
        self._reject_misaligned_rows((field_counts > first_column) & (field_counts <= last_column))

    def parse_dates(
        self, columns: Sequence[int], null_patterns: Sequence[str | None]
    ) -> np.ndarray:
        """Return column x row dates, parsed together so that they share one day-month order.

        A cell that matches its column's pattern is NaT. Any other cell must be a date.
        """
        arrays = [self.get_cells(column) for column in columns]
        is_null = np.concatenate(
            [
                np.zeros(len(array), bool) if pattern is None else match_cells(array, pattern)
                for array, pattern in zip(arrays, null_patterns, strict=True)
            ]
        )
        cells = pa.concat_arrays(arrays)
        dates = parse_dates(pc.if_else(is_null, "", cells), self.options, self.grid.source)
        if (is_invalid := np.isnat(dates) & ~is_null).any():
            index = int(is_invalid.argmax())
            message = f"{cells[index].as_py()[:40]!r} {INVALID_DATE}"
            raise self.make_error(index % len(self.rows), message)
        return dates.reshape(len(columns), -1)

    def parse_numbers(self, column: int, label: str, null_pattern: str | None = None) -> np.ndarray:
        """Return a value for each row, NaN where it is missing or matches `null_pattern`.

        An invalid cell is an error, in which the column is called `label`.
        """
        if (values := self._get_stored_numbers(column)) is not None:
            return values
        cells = self.get_cells(column)
        if null_pattern:
            cells = pc.if_else(match_cells(cells, null_pattern), "", cells)
        if (values := self._parse_plain_numbers(cells)) is not None:
            return values

        def reject_cells(is_invalid: np.ndarray, cause: str) -> None:
            if is_invalid.any():
                index = int(is_invalid.argmax())
                cell = f"{cells[index].as_py()[:40]!r} under {label!r}"
                if self.ticker_column is not None:
                    cell += f" for {self.get_cells(self.ticker_column)[index]}"
                raise self.make_error(index, f"{cell} {cause}")

        if self.options.kind in ("prices", "returns", "futures"):
            remedy = "Use --kind percent-returns, or --kind rate."
            reject_cells(np.asarray(pc.ends_with(cells, "%")), f"is a percentage. {remedy}")
        stripped = numbers.strip_units(cells)
        if (mark := self._infer_decimal_mark(stripped)) is None:
            remedy = "Add --decimal . or --decimal , to name the decimal mark."
            if self.options.kind == "holdings":  # `orders` has no such option
                remedy = "Write it without a thousands separator, or with four decimals."
            reject_cells(match_cells(stripped, numbers.AMBIGUOUS_NUMBER), f"is ambiguous. {remedy}")
        mark, remedy = mark or ".", "Correct it, or leave it empty."
        is_valid = numbers.is_valid_number(stripped, mark)
        reject_cells(~is_valid, f"is not a number with the decimal mark {mark!r}. {remedy}")
        values = numbers.convert_numbers(stripped, mark, is_valid)
        reject_cells(np.isinf(values), f"is too large. {remedy}")
        return values

    def parse_optional_numbers(self, column: int, label: str) -> np.ndarray:
        """Like `parse_numbers`, but accept K, M and B, and make an invalid cell NaN with a note."""
        if (values := self._get_stored_numbers(column)) is not None:
            return values
        if (values := self._parse_plain_numbers(cells := self.get_cells(column))) is not None:
            return values
        multipliers = np.ones(len(cells))
        for suffix, multiplier in SUFFIX_MULTIPLIERS.items():
            multipliers[np.asarray(pc.ends_with(cells, suffix, ignore_case=True))] = multiplier
        if multipliers.max() > 1:
            cells = pc.utf8_rtrim(cells, "KMBkmb ")
        mark = self._infer_decimal_mark(stripped := numbers.strip_units(cells))
        is_valid = numbers.is_valid_number(stripped, mark or ".")
        if mark is None:
            is_valid &= ~match_cells(stripped, numbers.AMBIGUOUS_NUMBER)
        if not is_valid.all():
            self.grid.add_note(
                "invalid_cells",
                "invalid cells under {column!r} stay missing: {count:,}, the first on line {line}",
                column=label,
                count=int((~is_valid).sum()),
                line=int(self.grid.line_numbers[self.rows[is_valid.argmin()]]),
            )
        return numbers.convert_numbers(stripped, mark or ".", is_valid) * multipliers

    @cached_property
    def _row_selection(self) -> RowSelection:
        """`rows`, as a slice if they are contiguous, which avoids a copy."""
        if len(self.rows) and self.rows[-1] - self.rows[0] + 1 == len(self.rows):
            return slice(int(self.rows[0]), int(self.rows[-1]) + 1)
        return self.rows

    @property
    def _header_field_count(self) -> int:
        return self.grid.field_counts[self.rows[0] if self.header_row is None else self.header_row]

    def _reject_misaligned_rows(self, is_misaligned: np.ndarray) -> None:
        if is_misaligned.any():
            row = self.rows[is_misaligned.argmax()]
            raise self.grid.make_error(
                row,
                f"the header has {self._header_field_count} fields but this row has "
                f"{self.grid.field_counts[row]}, so the columns do not line up with their names. "
                "Correct the header or the row.",
            )

    def _sample_distinct_cells(self, column: int) -> pa.Array:
        if (values := self.grid.columns[column].get_numbers(self._row_selection)) is not None:
            return pa.array(["" if np.isnan(values).all() else "0"])
        if len(sample := self.get_sample(column).unique()) > 10:
            return sample
        cells = self.get_cells(column)
        return cells.filter(pc.not_equal(cells, ""))[: SAMPLE_SIZE**2].unique()[:SAMPLE_SIZE]

    def _get_stored_numbers(self, column: int) -> np.ndarray | None:
        values = self.grid.columns[column].get_numbers(self._row_selection)
        return None if values is None or np.isinf(values).any() else values

    def _parse_plain_numbers(self, cells: pa.Array) -> np.ndarray | None:
        mark, has_point = self.options.decimal, self.grid.has_decimal_point
        has_commas = not has_point and contains_substring(cells[:SAMPLE_SIZE], ",")
        if mark == "," or (mark is None and has_commas):
            if contains_substring(cells, "."):
                return None
            cells = pc.replace_substring(cells, ",", ".")
        return numbers.parse_plain_numbers(cells, bool(mark) or has_point)

    def _infer_decimal_mark(self, stripped: pa.Array) -> str | None:
        return self.options.decimal or numbers.infer_decimal_mark(stripped) or self._decimal_mark

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The mark on which the numeric columns agree, for one such as 1.234, 1.240."""
        if self.grid.has_decimal_point:
            return "."
        columns = (self.get_cells(column) for column in self.numeric_columns[:SAMPLE_SIZE])
        stripped = (numbers.strip_units(pc.utf8_rtrim(cells, "KMB")) for cells in columns)
        marks = set(map(numbers.infer_decimal_mark, stripped)) - {None}
        return marks.pop() if len(marks) == 1 else None
