"""`gfbacktest demo`."""

from pathlib import Path

import click

from gfbacktest.cli.options import add_options

DEMO_OPTIONS = {"target": "SP500", "start": "2008-01-01"}
CAVEAT = (
    "the 20 stocks are today's survivors, selected with hindsight, and the index excludes "
    "dividends; this run demonstrates the tool and is no evidence about trading"
)


@click.command()
@add_options(["out"])
@click.pass_obj
def demo(workspace: Path, out: str | None) -> None:
    """Run the whole job offline, on sample prices. The store is not used.

    Twenty large stocks forecast the S&P 500 index, with the real prices that skfolio ships.
    """
    from skfolio.datasets import load_sp500_dataset, load_sp500_index

    from gfbacktest.backtesting import Backtest
    from gfbacktest.cli.backtesting import check_output_directory, format_command_line, publish_run
    from gfbacktest.config import parse_settings
    from gfbacktest.data.dataset import Dataset
    from gfbacktest.diagnostics import Diagnostic, Severity
    from gfbacktest.progress import show_progress

    settings = parse_settings(DEMO_OPTIONS | {"out": out})
    check_output_directory(workspace, settings.out)
    prices = load_sp500_dataset().join(load_sp500_index())
    with show_progress() as progress:
        backtest = Backtest.from_names(
            Dataset({"close": prices}), (), settings, None, progress=progress
        )
        run = backtest.run(format_command_line())
    caveat = Diagnostic("data.sample", Severity.NOT_AUDITED, "sample prices", CAVEAT)
    run.manifest.notes.insert(0, caveat)
    publish_run(run, workspace, label="demo")
