"""`gfbacktest data import`: reads files of each kind, and stores them in one transaction."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gfbacktest.cli import data_output
from gfbacktest.data.custom_fields import FieldData
from gfbacktest.data.importers.instruments import read_instruments
from gfbacktest.data.importers.members import read_members
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.panels import read_fields, read_futures
from gfbacktest.data.importers.series import read_fx_rates, read_series
from gfbacktest.data.names import format_names, normalize_ticker
from gfbacktest.data.store.history import History
from gfbacktest.data.store.manifest import INSTRUMENT_TABLE
from gfbacktest.data.store.store import Store
from gfbacktest.errors import UserError


def import_into_store(
    store: Store, paths: Sequence[Path], options: ImportOptions, field: str, replace: bool
) -> None:
    """Import `paths` and print the outcome. `field` is the price field that the files contain."""
    if options.kind == "members":
        if not options.name:
            raise UserError("Name the index with --name, as in --kind members --name SP500.")
        name, (membership, notes) = normalize_ticker(options.name), read_members(paths, options)
        with store.open_transaction() as transaction:
            outcome = transaction.add_members(name, membership, replace)
        data_output.print_members(store.directory, name, outcome)
    elif options.kind == "instruments":
        tables, notes = read_instruments(paths, options)
        with store.open_transaction() as transaction:
            results = [transaction.tables.add_instruments(t, name, replace) for name, t in tables]
        tickers = [ticker for _, table in tables for ticker in table.index]
        data_output.print_tables(store.directory, {INSTRUMENT_TABLE: "; ".join(results)}, tickers)
    elif field != "close":
        bars, notes = read_series(paths, dataclasses.replace(options, kind="indicator"))
        is_volume_traded = options.volume != "adjusted"
        with store.open_transaction() as transaction:
            outcomes = {
                bar.ticker: transaction.add_field(
                    field, bar, replace, options.force, is_volume_traded
                )
                for bar in bars
            }
        data_output.print_changes(store.directory, outcomes)
    else:
        histories: list[History] = []
        fields: dict[str, pd.DataFrame] = {}
        delay = options.delay
        if options.kind == "field":
            fields, notes = read_fields(paths, options)
        elif options.kind == "futures":  # its other columns are known with the price
            (histories, fields, notes), delay = read_futures(paths, options), 0
        elif options.kind == "fx":
            histories, notes = read_fx_rates(paths, options)
        else:
            histories, notes = read_series(paths, options)
        tickers = [ticker for frame in fields.values() for ticker in frame.columns]
        source = format_names([path.name for path in paths], 3)
        with store.open_transaction() as transaction:
            outcomes = transaction.add_histories(histories, replace, options.force)
            field_outcomes = {
                name: transaction.tables.add_custom_field(
                    name, FieldData(fields.pop(name), delay, options.max_age), source, replace
                )
                for name in list(fields)
            }
        data_output.print_changes(store.directory, outcomes, histories)
        data_output.print_tables(store.directory, field_outcomes, tickers)
    data_output.print_notes(notes)
