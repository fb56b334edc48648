"""`gfbacktest screen`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from gfbacktest.cli.options import add_options
from gfbacktest.screening import SCREEN_OPTIONS


@click.command()
@click.argument("plugin", required=False)
@click.option(
    "--horizons",
    default="1,5,21",
    show_default=True,
    metavar="ROWS,...",
    help="The numbers of rows that the returns span.",
)
@click.option(
    "--group", metavar="NAME", help="A group of the instruments.  [default: sector, or the first]"
)
@add_options(SCREEN_OPTIONS, {"target": "all"})
@click.pass_obj
def screen(
    workspace: Path, /, plugin: str | None, horizons: str, group: str | None, **options: Any
) -> None:
    """Measure how well each factor ranks later returns, and write a page.

    PLUGIN is the name or path of a plugin that defines `features(market)`. The default is the
    built-in OHLCV set.
    """
    from gfbacktest.cli.backtesting import (
        check_output_directory,
        print_warnings,
        publish_results,
        resolve_settings,
    )
    from gfbacktest.data.store.store import Store
    from gfbacktest.progress import show_progress
    from gfbacktest.report.screen import render_screen, save_screen
    from gfbacktest.screening.panel import build_panel
    from gfbacktest.screening.tables import ScreenTables, parse_horizons

    (settings, _), row_counts = resolve_settings(options), parse_horizons(horizons)
    check_output_directory(workspace, settings.out, "screen")
    store = Store(workspace / "data")
    with show_progress() as progress, redirect_stdout(sys.stderr):  # plugins may print
        dataset = store.read_dataset()
        panel = build_panel(dataset, plugin, settings, group, workspace, store.directory)
        tables = ScreenTables.from_panel(panel, row_counts, progress)
    print_warnings(tables.diagnostics)
    click.echo(render_screen(tables))
    with publish_results(workspace, settings.out, f"screen-{tables.name}") as (directory, url):
        save_screen(tables, directory, url)
