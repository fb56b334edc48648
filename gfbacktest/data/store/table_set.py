"""A transaction's custom fields and instrument table, which merge cell by cell."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gfbacktest.data import limits
from gfbacktest.data.custom_fields import FieldData
from gfbacktest.data.dataset import validate_field_name
from gfbacktest.data.instrument_table import validate_instrument_table
from gfbacktest.data.store.manifest import INSTRUMENT_TABLE, TableEntry
from gfbacktest.data.store.tables import make_table_path, read_table, write_table
from gfbacktest.errors import UserError

RELATIVE_TOLERANCE = 1e-6  # allows for a file that was saved as float32


@dataclass
class TableSet:
    """Each change writes a new file at once, so that only one table is in memory at a time.

    The file is unused until the manifest that names it is committed.
    """

    main_path: Path
    entries: dict[str, TableEntry]
    replaced: dict[str, list[TableEntry]] = field(default_factory=dict)

    def add_custom_field(self, name: str, data: FieldData, source: str, overwrite: bool) -> str:
        """Add a field's values. With `overwrite` they replace those of the tickers in `data`."""
        validate_field_name(name)
        values = data.values.dropna(how="all").dropna(how="all", axis=1).astype(float)
        if values.empty or np.isinf(values.to_numpy()).any():
            raise UserError(f"The field {name} from {source} is empty or has an infinite value.")
        values = values.set_axis(pd.DatetimeIndex(values.index).as_unit("ns")).sort_index()
        stored, has_lost_values = self._read(name), False
        if stored is not None and overwrite:
            values, has_lost_values = _replace_columns(stored, values)
        elif stored is not None:
            values = _merge_cells(name, source, stored, values)
        limits.check_limit(values.size, limits.MAX_STORE_CELLS, f"dates x tickers in {name}")
        delay, max_age = data.delay, data.max_age
        if old := self.entries.get(name):  # as for a series, timing that is not given again is kept
            delay = old.delay if delay is None else delay
            max_age = old.max_age if max_age is None else max_age
        first, last = (f"{values.index[row]:%Y-%m-%d}" for row in (0, -1))
        entry = TableEntry(source, "", values.shape[1], first, last, delay, max_age)
        return self._save(name, entry, stored, values, has_lost_values)

    def add_instruments(self, table: pd.DataFrame, source: str, overwrite: bool) -> str:
        """Add attributes. With `overwrite` they replace the stored ones that they contradict."""
        table = validate_instrument_table(table)  # NaN leaves a stored attribute as it is
        stored, has_lost_values = self._read(INSTRUMENT_TABLE), False
        if stored is not None and overwrite:
            old, new = stored.align(table, join="inner")
            has_lost_values = bool((old.notna() & new.notna() & (old != new)).any(axis=None))
            table = _combine_cells(table, stored)
        elif stored is not None:
            table = _merge_cells(INSTRUMENT_TABLE, source, stored, table)
        limits.check_limit(len(table), 10 * limits.MAX_SERIES_COUNT, "instruments")
        entry = TableEntry(source, "", len(table))
        return self._save(INSTRUMENT_TABLE, entry, stored, table.sort_index(), has_lost_values)

    def remove(self, name: str) -> None:
        self.replaced.setdefault(name, []).append(self.entries.pop(name))

    def restore(self, name: str, back: int) -> None:
        entry = self.replaced[name][-back]
        if name in self.entries:
            self.remove(name)
        self.entries[name] = entry

    def _read(self, name: str) -> pd.DataFrame | None:
        entry = self.entries.get(name)
        return read_table(make_table_path(self.main_path, entry.tag)) if entry else None

    def _save(
        self,
        name: str,
        entry: TableEntry,
        stored: pd.DataFrame | None,
        table: pd.DataFrame,
        has_lost_values: bool,
    ) -> str:
        if (
            stored is not None
            and stored.equals(table.reindex(columns=stored.columns))
            and stored.shape == table.shape
        ):
            old = self.entries[name]
            self.entries[name] = replace(old, delay=entry.delay, max_age=entry.max_age)
            return "unchanged" if self.entries[name] == old else "updated"
        if has_lost_values:
            self.remove(name)
        self.entries[name] = replace(entry, tag=write_table(self.main_path, table))
        if stored is None or has_lost_values:
            return "new" if stored is None else "replaced"
        return f"added {table.count().sum() - stored.count().sum():,} values"


def _combine_cells(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Return the cells of `first`, with its gaps filled from `second`."""
    if not isinstance(first.index, pd.DatetimeIndex):
        return first.combine_first(second)
    first, second = first.align(second)  # as arrays, since combine_first works column by column
    values = np.where(first.isna(), second, first)
    return pd.DataFrame(values, first.index, first.columns, copy=False)


def _replace_columns(stored: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """Return `stored` with the columns of `new`, and whether it had any of them."""
    others = stored.drop(columns=new.columns, errors="ignore").dropna(how="all")
    return new if others.empty else _combine_cells(new, others), others.shape[1] < stored.shape[1]


def _merge_cells(name: str, source: str, stored: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Return `stored` with the cells that only `new` has, or raise UserError if any differ."""
    old, given = stored.align(new, join="inner")
    if is_field := isinstance(stored.index, pd.DatetimeIndex):
        differs = (old - given).abs() > RELATIVE_TOLERANCE * old.abs()
    else:
        differs = old.notna() & given.notna() & (old != given)
    if not len(cells := np.argwhere(differs.to_numpy())):
        return _combine_cells(stored, new)
    row, column = map(int, cells[0])
    labels = old.index[row], old.columns[column]
    subject = "{1} on {0:%Y-%m-%d}" if is_field else "the {1} of {0}"
    raise UserError(
        f"{name} from {source} conflicts with the stored values: {subject.format(*labels)} is "
        f"{given.iloc[row, column]!s}, not {old.iloc[row, column]!s}. "
        "To take the new ones, add --replace."
    )
