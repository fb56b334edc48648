"""Code shared by the tabular studies' commands. They import it lazily, to keep --help fast."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import pandas as pd

from gfbacktest.cli.backtesting import check_output_directory, format_command_line, publish_results
from gfbacktest.config import Settings, parse_settings
from gfbacktest.errors import UserError
from gfbacktest.parallel.executor import ComputeOptions
from gfbacktest.progress import show_progress
from gfbacktest.report.page import write_page
from gfbacktest.report.studies.study_page import StudyPage
from gfbacktest.results.output import REPORT_FILE, RESULTS_FILE, stage_output
from gfbacktest.spreadsheet import to_csv
from gfbacktest.studies.runner import StudyRunner


def parse_study_settings(defaults: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    settings = parse_settings({**defaults, **{k: v for k, v in options.items() if v is not None}})
    if settings.seed < 0:
        raise UserError(f"--seed cannot be {settings.seed}: a study's first seed is 0 or more.")
    return settings


@contextmanager
def open_runner(
    workspace: Path, name: str, settings: Settings
) -> Iterator[tuple[StudyRunner, range]]:
    """Check the output directory, then yield the runner and the seeds for `settings`."""
    check_output_directory(workspace, settings.out, name)
    cache = None if settings.no_cache else workspace / "data" / "cache"
    compute = ComputeOptions(settings.jobs, settings.device, settings.cluster, cache)
    space = f"paper-{name}" if settings.space == "paper" else settings.space
    seeds = range(settings.seed, settings.seed + settings.seeds)
    with show_progress() as progress:
        yield StudyRunner(space, settings.trials, compute, progress), seeds


def publish_study(
    results: pd.DataFrame, page: StudyPage, workspace: Path, name: str, out: Path | None
) -> None:
    click.echo(page.render_summary())
    facts = [("Conclusion", page.conclusion), *page.facts, ("Command", format_command_line())]
    with (
        publish_results(workspace, out, f"study-{name}") as (directory, index_url),
        stage_output(directory, name) as staging,
    ):
        (staging / RESULTS_FILE).write_bytes(to_csv(results).encode())
        content = page.title, page.sections, facts, page.warnings
        write_page(staging / REPORT_FILE, *content, summary=page.conclusion, index_url=index_url)
