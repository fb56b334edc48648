"""`gfbacktest run`."""

from pathlib import Path
from typing import Any

import click

from gfbacktest.cli.options import add_run_options


@click.command()
@click.argument("strategies", nargs=-1, metavar="[STRATEGY]...")
@add_run_options
@click.pass_obj
def run(workspace: Path, /, **options: Any) -> None:
    """Backtest strategies on the stored prices, and write a report.

    A STRATEGY is a name from `gfbacktest strategy list`, or the path of a plugin. The default is
    gfnn-pooled, gfnn, pca-nn-pca-add, spca-nn-spca-add and lasso; with 100 or more targets,
    gfnn-deep and gfnn-pooled. buy-and-hold and always-long are always added.
    """
    from gfbacktest.backtesting.provenance import compare_manifests
    from gfbacktest.cli.backtesting import (
        check_output_directory,
        format_command_line,
        open_backtest,
        publish_run,
        resolve_settings,
    )

    settings, original = resolve_settings(options)
    check_output_directory(workspace, settings.out)
    with open_backtest(workspace, settings) as backtest:
        new_run = backtest.run(format_command_line())
    if original:
        new_run.manifest.notes += compare_manifests(new_run.manifest, original)
    publish_run(new_run, workspace, label=new_run.manifest.strategies[0].name)
