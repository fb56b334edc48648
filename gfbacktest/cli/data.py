"""`gfbacktest data`: commands that modify and inspect the store."""

import datetime
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gfbacktest.cli.data_arguments import (
    parse_splits,
    reject_repeats,
    validate_close_time,
    validate_encoding,
    validate_timezone,
)
from gfbacktest.errors import UserError, make_unknown_name_error

if TYPE_CHECKING:
    from gfbacktest.data.store.store import Store

NO_SUSPECTED_SPLITS = "No suspected split is unresolved."
RETURN_KINDS = ("returns", "percent-returns")
SERIES_KINDS = ("prices", *RETURN_KINDS, "rate", "indicator")
KINDS = (*SERIES_KINDS, "members", "instruments", "field", "futures", "fx")
PRICE_FIELDS = ("open", "high", "low", "close", "volume")
RATE_UNITS = ("percent", "decimal", "basis-points", "percent-a-period", "decimal-a-period")
# The options of `import` that apply only to some kinds.
KINDS_BY_OPTION = {
    "name": ("members", "field"),
    "delay": ("indicator", "field"),
    "max_age": ("field", "futures"),
    "end_date": ("members",),
    "volume": ("prices",),
    "unit": ("rate",),
    "log": RETURN_KINDS,
    "excess": RETURN_KINDS,
    "factor": RETURN_KINDS,
    "adjusted": ("prices",),
    "field": ("prices",),
    "closes": (*SERIES_KINDS, "futures", "fx"),
}

ONCE: dict[str, Any] = {"multiple": True, "callback": reject_repeats}
members_option = click.option("--members", is_flag=True, help="The names are those of indices.")
replace_option = click.option(
    "--replace", is_flag=True, help="Replace each stored series; `restore` undoes it."
)


@click.group()
def data() -> None:
    """Fetch, import, list and export prices and other data."""


@data.command("fetch")
@click.argument("tickers", nargs=-1, metavar="[TICKER]...")
@click.option("--start", type=click.DateTime(["%Y-%m-%d"]), help="The first day.  [default: all]")
@click.option(
    "--kind",
    type=click.Choice(["prices", "rate", "indicator", "fx"]),
    help="As for ^VIX, which cannot be traded.  [default: as stored, else prices; ^IRX is a rate]",
)
@replace_option
@click.pass_obj
def fetch_series(
    workspace: Path,
    tickers: Sequence[str],
    start: datetime.datetime | None,
    kind: str | None,
    replace: bool,
) -> None:
    """Download from Yahoo; by default the 11 sector ETFs, SPY and the T-bill rate ^IRX."""
    from rich.console import Console
    from rich.progress import track

    from gfbacktest.cli.data_output import print_changes
    from gfbacktest.data import limits
    from gfbacktest.data.store import fetch
    from gfbacktest.data.store.yahoo import YahooClient

    store, console = _open_store(workspace), Console(stderr=True)
    symbols = list(dict.fromkeys(map(str.upper, tickers or fetch.DEFAULT_TICKERS)))
    limits.check_limit(len(symbols), limits.MAX_SERIES_COUNT, "tickers")
    progress = track(symbols, "Fetching", console=console, disable=not console.is_terminal)
    yahoo = YahooClient(store.directory / "yfinance")
    result = fetch.fetch_tickers(store, yahoo, progress, start and start.date(), replace, kind)
    print_changes(store.directory, result.outcomes)
    if result.failures:
        tickers_by_cause: dict[str, list[str]] = {}
        for ticker, cause in result.failures.items():
            tickers_by_cause.setdefault(cause, []).append(ticker)
        causes = "".join(f"\n  {', '.join(t)}: {cause}" for cause, t in tickers_by_cause.items())
        total = len(result.outcomes | result.failures)  # with the exchange rates that were added
        raise UserError(f"{len(result.failures)} of {total} tickers failed.{causes}")


@data.command("import")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--ticker", **ONCE, help="Name a file's one series, or pick one of several.")
@click.option("--kind", type=click.Choice(KINDS), default="prices", show_default=True)
@click.option("--name", help="The name of an index, or of the field in a date x ticker table.")
@click.option(
    "--delay",
    type=click.IntRange(0, 3650),
    metavar="DAYS",
    help="From the date of an indicator or field to its publication.",
)
@click.option(
    "--max-age",
    type=click.IntRange(0, 36500),
    metavar="DAYS",
    help="How long a field's value is carried.  [default: three periods]",
)
@click.option(
    "--end-date", type=click.Choice(["first-day-out", "last-day-in"]), help="Of a membership."
)
@click.option(
    "--volume", type=click.Choice(["traded", "adjusted"]), help="Whether it is adjusted for splits."
)
@click.option(
    "--closes",
    callback=validate_close_time,
    help='When a daily value is known: "15:00 Asia/Tokyo".',
)
@click.option("--unit", type=click.Choice(RATE_UNITS), help="Of a rate.  [default: percent a year]")
@click.option("--log", is_flag=True, help="The returns are log returns.")
@click.option("--excess", is_flag=True, help="The returns are over cash, as those of futures are.")
@click.option("--factor", is_flag=True, help="Factor returns: excess, and not in `--target all`.")
@click.option("--adjusted", is_flag=True, help="The closes are adjusted for splits.")
@click.option(
    "--field", type=click.Choice(PRICE_FIELDS), help="The field in a date x ticker table."
)
@replace_option
@click.option(
    "--column",
    "columns",
    multiple=True,
    help="A column to read; repeatable.  [default: the adjusted close, else the close]",
)
@click.option("--date-column", help="The column of trading days, if several have dates.")
@click.option("--ticker-column", help="The column that names each row's ticker.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For 01/02/03.")
@click.option(
    "--timezone", callback=validate_timezone, help="The exchange's, for times given in UTC."
)
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, for 1.234.")
@click.option(
    "--encoding", default="utf-8-sig", callback=validate_encoding, help="[default: UTF-8]"
)
@click.option("--sheet", **ONCE, help="The one sheet to read.  [default: all that have dated rows]")
@click.option("--force", is_flag=True, help="Skip the checks of kind, spelling and merge.")
@click.pass_obj
def import_files(workspace: Path, files: Sequence[Path], replace: bool, **options: Any) -> None:
    """Read CSV, TSV, Excel, parquet or zip files into the store: all of them, or nothing."""
    from gfbacktest.cli.data_import import import_into_store
    from gfbacktest.data.importers.options import ImportOptions

    for option, kinds in KINDS_BY_OPTION.items():
        is_given = options[option] is not None and options[option] is not False
        if is_given and options["kind"] not in kinds:
            flag = "--" + option.replace("_", "-")
            raise UserError(f"{flag} is only for --kind {' or '.join(kinds)}.")
    field = options.pop("field") or "close"
    import_into_store(_open_store(workspace), files, ImportOptions(**options), field, replace)


@data.command("list")
@click.argument("tickers", nargs=-1, metavar="[TICKER]...")
@click.pass_obj
def list_series(workspace: Path, tickers: Sequence[str]) -> None:
    """Show each stored series, its source and its warnings."""
    from gfbacktest.cli.data_output import print_contents

    print_contents(workspace / "data", tickers)


@data.command("export")
@click.argument("tickers", nargs=-1, metavar="[TICKER]...")
@click.option("--field", default="close", show_default=True, help="Such as open, or your own.")
@click.option("--members", metavar="NAME", help="Write this index's members instead.")
@click.pass_obj
def export_series(workspace: Path, tickers: Sequence[str], field: str, members: str | None) -> None:
    """Write a wide CSV to standard output; by default of all prices, else of all other series.

    `export instruments` writes the table of instruments.
    """
    from gfbacktest.cli.data_output import EMPTY_STORE
    from gfbacktest.data.export import write_csv, write_instruments, write_members
    from gfbacktest.data.names import format_names, validate_tickers
    from gfbacktest.data.store.manifest import INSTRUMENT_TABLE, read_manifest

    store = _open_store(workspace)
    manifest = read_manifest(store.directory)
    if members is not None:
        if members not in manifest.members:
            raise make_unknown_name_error("index", members, manifest.members)
        write_members(manifest.members[members], sys.stdout.buffer)
        return
    if len(tickers) == 1 and tickers[0] in manifest.tables.keys() - manifest.series.keys():
        field, tickers = tickers[0], ()
    if field in manifest.tables:
        table = store.read_named_table(field)
        if field == INSTRUMENT_TABLE:
            write_instruments(table, sys.stdout.buffer)
        else:
            columns = validate_tickers(tickers or table.columns, table.columns)
            write_csv(table[columns], sys.stdout.buffer)
        return
    if field not in (known_fields := [*PRICE_FIELDS, "price", "back_adjusted"]):
        raise make_unknown_name_error("field", field, [*known_fields, *manifest.tables])
    if field == "close":
        selected = tickers or manifest.list_names("prices") or list(manifest.series)
    else:
        selected = tickers or [name for name, e in manifest.series.items() if field in e.fields]
    if not selected:
        is_empty = not (manifest.series or manifest.members or manifest.tables)
        raise UserError(EMPTY_STORE if is_empty else f"No stored series has the {field}.")
    write_csv(store.read_table(selected, field), sys.stdout.buffer)
    others = [] if tickers or field != "close" else sorted(manifest.series.keys() - set(selected))
    if others:
        note = "rates, indicators and exchange rates are exported only by name"
        click.echo(f"Note: {note}: {format_names(others)}", err=True)


@data.command("split")
@click.argument("arguments", nargs=-1, metavar="[TICKER DATE RATIO]...")
@click.option("--real", is_flag=True, help="Mark every other suspected split as a real move.")
@click.option("--force", is_flag=True, help="Apply a ratio that makes the day's move larger.")
@click.pass_obj
def resolve_splits(workspace: Path, arguments: tuple[str, ...], real: bool, force: bool) -> None:
    """Adjust for splits, or list the suspected ones that stop a run.

    DATE is the first day at the new price. RATIO is new shares for each old one, as 4, 3:2 or 0.1;
    1 marks a real move.
    """
    from gfbacktest.data.splits import check_splits, find_suspected_splits

    splits, store = parse_splits(arguments), _open_store(workspace)
    if not splits and not real:
        dataset = store.read_dataset()
        try:
            check_splits(dataset, dataset.close.columns, confirmed_only=False)
        except UserError as error:
            click.echo(error)
        else:
            click.echo(NO_SUSPECTED_SPLITS)
        return
    with store.open_transaction() as transaction:
        outcomes = [transaction.apply_split(*split, force) for split in splits]
        if real:
            dataset = store.read_dataset()
            suspected = find_suspected_splits(dataset, dataset.close.columns, confirmed_only=False)
            for split in suspected:
                if split.day not in transaction.series[split.ticker].instrument.splits:
                    date = datetime.date.fromisoformat(split.day)
                    outcomes.append(transaction.apply_split(split.ticker, date, 1))
    click.echo("\n".join(outcomes) or NO_SUSPECTED_SPLITS)


@data.command("remove")
@click.argument("tickers", nargs=-1, required=True, metavar="TICKER...")
@members_option
@click.pass_obj
def remove_series(workspace: Path, tickers: Sequence[str], members: bool) -> None:
    """Remove series, fields, `instruments` or members from the store; `restore` undoes it."""
    _open_store(workspace).remove_names(tickers, members)
    click.echo(f"Removed {', '.join(tickers)}.")


@data.command("restore")
@click.argument("tickers", nargs=-1, required=True, metavar="TICKER...")
@click.option("--back", type=click.IntRange(1), default=1, help="How many versions.  [default: 1]")
@members_option
@click.pass_obj
def restore_series(workspace: Path, tickers: Sequence[str], back: int, members: bool) -> None:
    """Restore what was replaced, split or removed. The current version is kept too."""
    from gfbacktest.cli import data_output
    from gfbacktest.data.store.manifest import read_manifest

    store = _open_store(workspace)
    outcomes = dict.fromkeys(store.restore_names(tickers, back, members), "restored")
    data_output.print_changes(store.directory, outcomes)
    manifest = read_manifest(store.directory)
    for name in dict.fromkeys(name for name in tickers if name not in outcomes):
        if name in manifest.tables and not members:
            data_output.print_tables(store.directory, {name: "restored"}, ())
        elif name in manifest.members:
            data_output.print_members(store.directory, name, "restored")


def _open_store(workspace: Path) -> Store:
    from gfbacktest.data.store.store import Store

    return Store(workspace / "data")
