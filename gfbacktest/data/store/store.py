"""The store of a workspace. Writers take a lock and commit atomically; readers need no lock."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
from filelock import FileLock

from gfbacktest.data import quality
from gfbacktest.data.custom_fields import FieldData
from gfbacktest.data.dataset import FUTURES_FIELDS, PRICE_FIELDS, Dataset
from gfbacktest.data.instrument import Instrument, qualify_name
from gfbacktest.data.instrument_table import apply_instrument_table
from gfbacktest.data.names import match_ticker_spellings, validate_tickers
from gfbacktest.data.store import tables
from gfbacktest.data.store.history import History
from gfbacktest.data.store.manifest import (
    INSTRUMENT_TABLE,
    STORE_FILE,
    Membership,
    SeriesEntry,
    StoreManifest,
    read_manifest,
)
from gfbacktest.data.store.table_set import TableSet
from gfbacktest.data.store.transaction import Transaction
from gfbacktest.errors import UserError
from gfbacktest.lazy import LazyMapping


class Store:
    """The series, fields, instruments and index members in a directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / STORE_FILE

    def list_tickers(self, kind: str = "prices") -> list[str]:
        """Return the names of the stored series of one kind: "prices", "rate" and so on."""
        return read_manifest(self.directory).list_names(kind)

    def list_currencies(self) -> set[str]:
        """Return the codes in which the stored prices are quoted."""
        manifest = read_manifest(self.directory)
        tickers = pd.Index(manifest.list_names("prices"))
        instruments = {ticker: manifest.series[ticker].instrument for ticker in tickers}
        if INSTRUMENT_TABLE in manifest.tables:
            table = self.read_named_table(INSTRUMENT_TABLE)
            instruments = apply_instrument_table(table, instruments, tickers)
        return {instrument.currency for instrument in instruments.values() if instrument.currency}

    def read_named_table(self, name: str) -> pd.DataFrame:
        """Return a custom field, date x ticker, or the instrument table, ticker x attribute."""
        return tables.read_snapshot(self.path, []).tables[name]

    def read_prices(self) -> pd.DataFrame:
        """Return adjusted closes, date x ticker; NaN where a ticker has none."""
        return self.read_table(self.list_tickers())

    def read_dataset(self) -> Dataset:
        """Return a snapshot of everything. Fields other than the close are read lazily."""
        return _to_dataset(tables.read_snapshot(self.path))

    def read_table(self, tickers: Iterable[str], field: str = "close") -> pd.DataFrame:
        """Return one field of series of any kind, on the dates where any of them has a value."""
        snapshot = tables.read_snapshot(self.path, tickers)
        if field == "close":
            return snapshot.values
        for ticker in snapshot.values.columns:
            if field not in snapshot.manifest.series[ticker].fields:
                raise UserError(f"{ticker} has no {field}. Import a file that has it.")
        return snapshot.fields[field]

    def remove_names(self, names: Iterable[str], members: bool = False) -> None:
        """Remove each name's series, else its table, else its member list; with `members`, that."""
        with self.open_transaction() as transaction:
            series = {} if members else transaction.series
            table_names = [] if members else list(transaction.tables.entries)
            for name in validate_tickers(names, [*series, *table_names, *transaction.members]):
                if name in series:
                    transaction.remove_history(name)
                elif name in table_names:
                    transaction.tables.remove(name)
                else:
                    transaction.remove_members(name)

    def restore_names(
        self, names: Iterable[str], back: int = 1, members: bool = False
    ) -> list[str]:
        """Restore the version that was replaced `back` changes ago, and archive the current one.

        Returns the names that belong to series rather than to tables or member lists.
        """
        tickers, names = [], dict.fromkeys(names)

        @cache
        def read_archive(number: int) -> tables.Snapshot:
            archived = [name for name in names if number in manifest.replaced.get(name, ())]
            return tables.read_snapshot(self._get_archive_path(number), archived)

        with self.open_transaction() as transaction:
            manifest = read_manifest(self.directory)
            for name in names:
                is_series = name in manifest.replaced and not members
                is_table = name in manifest.replaced_tables and not (members or is_series)
                archives = manifest.replaced if is_series else manifest.replaced_members
                numbers = archives.get(name, [])
                version_count = len(manifest.replaced_tables[name] if is_table else numbers)
                if version_count < back:
                    raise UserError(
                        f"{name} has {version_count} earlier versions, so none is {back} back."
                        " `gfbacktest data list` names the series that can be restored."
                    )
                if is_table:
                    transaction.tables.restore(name, back)
                elif is_series:
                    history = transaction.assign_key(read_archive(numbers[-back]).get_history(name))
                    transaction.replace_history(history)
                    tickers.append(history.ticker)
                else:
                    membership = read_archive(numbers[-back]).manifest.members[name]
                    transaction.add_members(name, membership, replace=True)
        return tickers

    @contextmanager
    def open_transaction(self) -> Iterator[Transaction]:
        """Lock the store. Any changes are committed on exit, unless the block raises."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / ".lock"):
            try:
                yield from self._run_transaction()
            finally:
                tables.delete_unused_files(self.path)

    def _run_transaction(self) -> Iterator[Transaction]:
        """A function of its own, so that the snapshot's files close before they are deleted."""
        snapshot = tables.read_snapshot(self.path)
        manifest = snapshot.manifest
        stored = {ticker: snapshot.get_history(ticker) for ticker in manifest.series}
        table_set = TableSet(self.path, dict(manifest.tables), manifest.replaced_tables)
        transaction = Transaction(dict(stored), dict(manifest.members), table_set)
        yield transaction
        state = transaction.series, transaction.members, table_set.entries
        if state != (stored, manifest.members, manifest.tables):
            self._commit(transaction, manifest, stored)

    def _commit(
        self, transaction: Transaction, previous: StoreManifest, stored: Mapping[str, History]
    ) -> None:
        series = transaction.series
        unchanged = {ticker for ticker in stored if series.get(ticker) is stored[ticker]}
        changed = [h for h in [*stored.values(), *series.values()] if h.ticker not in unchanged]
        changed_fields = {name for history in changed for name in history.fields}
        field_tags = previous.field_files.items()
        manifest = replace(
            previous,
            series={
                ticker: previous.series[ticker] if ticker in unchanged else history.to_entry()
                for ticker, history in series.items()
            },
            members=transaction.members,
            tables=transaction.tables.entries,
            flags={},
            field_files={n: tag for n, tag in field_tags if n not in changed_fields},
        )
        values = _build_value_table(series.values())
        instruments = {ticker: history.instrument for ticker, history in series.items()}
        for diagnostic in quality.check_prices(values[manifest.list_names("prices")], instruments):
            manifest.flags.setdefault(diagnostic.subject, []).append(diagnostic)
        # The archive is written first, and is unused until the main file refers to it.
        if transaction.replaced or transaction.replaced_members:
            self._write_archive(transaction, manifest)
        tables.write_snapshot(self.path, manifest, values, series.values())

    def _write_archive(self, transaction: Transaction, manifest: StoreManifest) -> None:
        versions = [*manifest.replaced.values(), *manifest.replaced_members.values()]
        number = 1 + max(map(max, versions), default=0)
        for ticker in transaction.replaced:
            manifest.replaced.setdefault(ticker, []).append(number)
        for name in transaction.replaced_members:
            manifest.replaced_members.setdefault(name, []).append(number)
        histories = transaction.replaced.values()
        entries = {history.ticker: history.to_entry() for history in histories}
        archive = StoreManifest(entries, transaction.replaced_members)
        values = _build_value_table(histories)
        tables.write_snapshot(self._get_archive_path(number), archive, values, histories)

    def _get_archive_path(self, number: int) -> Path:
        return self.directory / tables.ARCHIVE_DIRECTORY / f"{number}.parquet"


def _build_value_table(histories: Iterable[History]) -> pd.DataFrame:
    return tables.build_table({h.ticker: (h.dates, h.array) for h in histories})


def _to_dataset(snapshot: tables.Snapshot) -> Dataset:
    manifest, values = snapshot.manifest, snapshot.values

    def select_kind(kind: str) -> pd.DataFrame:
        keys = manifest.list_names(kind)
        frame = values if len(keys) == len(manifest.series) else values[keys].dropna(how="all")
        return frame.set_axis([key.removesuffix(qualify_name("", kind)) for key in keys], axis=1)

    def read_field(name: str) -> pd.DataFrame:
        return close if name == "close" else fields[name].reindex_like(close)

    def read_custom_field(name: str) -> FieldData:
        entry = manifest.tables[name]
        return FieldData(table_frames[name], entry.delay, entry.max_age)

    close, fields, table_frames = select_kind("prices"), snapshot.fields, snapshot.tables
    field_names = [n for n in PRICE_FIELDS + FUTURES_FIELDS if n == "close" or n in fields]
    custom_names = [name for name in manifest.tables if name != INSTRUMENT_TABLE]
    instruments = {n: _fill_quote(n, entry, values) for n, entry in manifest.series.items()}
    if (table := table_frames.get(INSTRUMENT_TABLE)) is not None:
        instruments = apply_instrument_table(table, instruments, close.columns)
    return Dataset(
        LazyMapping(field_names, read_field),
        select_kind("rate"),
        select_kind("indicator"),
        {name: _to_interval_frame(m, close.columns) for name, m in manifest.members.items()},
        instruments,
        fx=select_kind("fx"),
        custom_fields=LazyMapping(custom_names, read_custom_field),
    )


def _to_interval_frame(index: Membership, tickers: Iterable[str]) -> pd.DataFrame:
    names, starts, ends = zip(*index.spells, strict=True)
    dates = {"start": list(starts), "end": [end or "NaT" for end in ends]}
    columns = {name: pd.DatetimeIndex(values).as_unit("ns") for name, values in dates.items()}
    return pd.DataFrame({"ticker": match_ticker_spellings(names, tickers), **columns})


def _fill_quote(ticker: str, entry: SeriesEntry, values: pd.DataFrame) -> Instrument:
    """Where no traded quote is recorded, derive it from the last close and the source's scale."""
    instrument, origin = entry.instrument, entry.origin
    if instrument.quote is None and origin.kind == "prices" and origin.scale:
        return replace(instrument, quote=float(values[ticker].dropna().iloc[-1]) / origin.scale)
    return instrument
