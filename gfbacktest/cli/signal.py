"""`gfbacktest signal`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gfbacktest.cli.options import JSON_OPTION, add_run_options

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@click.argument("strategies", nargs=-1, metavar="[STRATEGY]...")
@JSON_OPTION
@add_run_options
@click.pass_obj
def signal(workspace: Path, /, as_json: bool, **options: Any) -> None:
    """Give the position to hold from the last close, as a fraction of equity.

    It is what a later backtest with the same options will show for that day. With --config
    run.json, that run's options are applied to the newest prices. The signal is logged for `track`.
    """
    from gfbacktest.cli.backtesting import open_backtest, print_warnings, resolve_settings
    from gfbacktest.live.signal_log import log_signal

    settings, _ = resolve_settings(options, newest=True)
    with open_backtest(workspace, settings) as backtest:
        result = backtest.compute_signal()
    print_warnings(result.diagnostics + log_signal(backtest, result, workspace))
    if as_json:
        print_json(to_records(result.table))
    else:
        print_table(result.table, dict.fromkeys(["forecast", "position"], "{:+.4g}"))


def print_table(table: pd.DataFrame, formats: dict[str, str]) -> None:
    formatted = {name: table[name].map(text.format, "ignore") for name, text in formats.items()}
    click.echo(_format_cells(table.assign(**formatted), "n/a").to_string(index=False))


def print_json(records: list[dict[Any, Any]]) -> None:
    click.echo(json.dumps(records, indent=1))


def to_records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the rows as JSON values, with None for missing ones."""
    return _format_cells(table, None).to_dict("records")


def _format_cells(table: pd.DataFrame, missing: str | None) -> pd.DataFrame:
    dates = table.select_dtypes("datetime").columns
    table = table.assign(**{name: table[name].dt.strftime("%Y-%m-%d") for name in dates})
    return table.astype(object).where(table.notna(), missing)
