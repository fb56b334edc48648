"""Code shared by the commands that backtest. They import it lazily, to keep --help fast."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click
import pandas as pd

from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.backtesting import Backtest
from gfbacktest.config import Settings, parse_settings, read_config
from gfbacktest.data.store.store import Store
from gfbacktest.diagnostics import Diagnostic, render_warnings
from gfbacktest.progress import show_progress
from gfbacktest.report import write_report
from gfbacktest.report.index import get_index_url, update_index
from gfbacktest.report.terminal import render_summary
from gfbacktest.results import Run, check_destination, save_run
from gfbacktest.results.manifest import Manifest
from gfbacktest.results.output import (
    REPORT_FILE,
    RESULTS_FILE,
    check_writable,
    create_run_directory,
)
from gfbacktest.results.storage import build_repeat_settings, read_manifest


def resolve_settings(
    options: dict[str, Any], newest: bool = False
) -> tuple[Settings, Manifest | None]:
    """Return the settings from --config and the flags, and the manifest if --config names one.

    With `newest`, a manifest's options apply up to the newest prices.
    """
    flags = {key: value for key, value in options.items() if value not in (None, ())}
    config = flags.pop("config", None)
    if config is not None and config.suffix.lower() == ".json":
        original = read_manifest(config)
        return build_repeat_settings(original, flags, newest), original
    return parse_settings((read_config(config) if config else {}) | flags), None


@contextmanager
def open_backtest(workspace: Path, settings: Settings) -> Iterator[Backtest]:
    """Yield a backtest on the workspace's store, plugins and cache, with a progress bar."""
    store = Store(workspace / "data")
    with show_progress() as progress, redirect_stdout(sys.stderr):  # plugins may print
        dataset, names = store.read_dataset(), settings.strategies
        yield Backtest.from_names(dataset, names, settings, workspace, store.directory, progress)


def check_output_directory(workspace: Path, out: Path | None, study: str | None = None) -> None:
    if out:
        check_destination(out, study)
    else:
        check_writable(workspace / "reports")


def format_command_line() -> str:
    return shlex.join(["gfbacktest", *sys.argv[1:]])


def print_warnings(diagnostics: Iterable[Diagnostic]) -> None:
    for line in render_warnings(diagnostics):
        click.echo(f"Warning: {line}", err=True)


@contextmanager
def publish_results(workspace: Path, out: Path | None, label: str) -> Iterator[tuple[Path, str]]:
    """Yield the directory of a study or a screen, and the index's URL; then index its page."""
    reports = workspace / "reports"
    directory = out or create_run_directory(reports, label)
    yield directory, get_index_url(reports, directory)
    update_index(reports, page=directory / REPORT_FILE)
    click.echo(f"Results: {directory / RESULTS_FILE}\nReport: {directory / REPORT_FILE}")


def publish_run(
    run: Run, workspace: Path, label: str, etf_results: pd.DataFrame | None = None
) -> None:
    """Save the run with its page, print its summary and add it to the workspace's index."""
    reports = workspace / "reports"
    directory = run.manifest.settings.out or create_run_directory(reports, label)
    print_warnings(run.manifest.notes)
    run.directory = directory
    analysis = RunAnalysis([run])

    def write_page(path: Path) -> None:
        click.echo(render_summary(analysis))
        sections, title = [], ""
        if etf_results is not None:
            from gfbacktest.report.studies import etf

            sections, title = [etf.build_section(run, etf_results)], etf.TITLE
        write_report(analysis, path, sections, title, index_url=get_index_url(reports, directory))

    save_run(run, directory, write_page, etf_results)
    update_index(reports, analysis)
    click.echo(f"Report: {directory / REPORT_FILE}")
