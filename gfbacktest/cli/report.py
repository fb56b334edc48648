"""`gfbacktest report`."""

from datetime import datetime
from pathlib import Path

import click


@click.command()
@click.argument("paths", metavar="[RUN]...", nargs=-1, type=Path)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The page to write.  [default: the run's report.html, or a new one in reports/]",
)
@click.option(
    "--list",
    "listing",
    is_flag=True,
    help="List every run, study and comparison, and update the index.",
)
@click.pass_obj
def report(workspace: Path, paths: tuple[Path, ...], out: Path | None, listing: bool) -> None:
    """Rebuild a run's page from its files, compare runs on their common dates, or list them.

    A RUN is a run directory, or its name in reports/. Nothing is fitted again.
    """
    from gfbacktest.analysis.run_analysis import RunAnalysis
    from gfbacktest.report import write_report
    from gfbacktest.report.index import get_index_url, update_index
    from gfbacktest.report.studies.etf import rebuild_sections
    from gfbacktest.report.terminal import render_summary
    from gfbacktest.results import load_run
    from gfbacktest.results.output import REPORT_FILE, check_page_destination, find_run_directory

    reports = workspace / "reports"
    if listing == bool(paths) or (listing and out):
        raise click.UsageError("Give one or more RUNs, or else --list alone.")
    if listing:
        _list_runs(reports)
        return
    if out:
        check_page_destination(out)
    directories = [find_run_directory(reports, path) for path in paths]
    runs_by_path = {
        run.directory.resolve(): run for run in map(load_run, directories) if run.directory
    }
    if out is None:
        comparison = reports / f"comparison-{datetime.now():%Y-%m-%d-%H%M%S-%f}.html"
        out = comparison if len(runs_by_path) > 1 else next(iter(runs_by_path)) / REPORT_FILE
    runs = list(runs_by_path.values())
    analysis = RunAnalysis(runs)
    click.echo(render_summary(analysis))
    has_index = reports.is_dir() or out.is_relative_to(reports)
    index_url = get_index_url(reports, out.parent) if has_index else ""
    write_report(analysis, out, *rebuild_sections(runs), index_url=index_url)
    if has_index and len(runs) == 1:
        update_index(reports, analysis)
    elif has_index:
        update_index(reports, page=out)
    click.echo(f"Report: {out}")


def _list_runs(reports: Path) -> None:
    from gfbacktest.report.index import INDEX_FILENAME, update_index
    from gfbacktest.report.terminal import wrap_text

    rows = update_index(reports)
    for name, row in rows.items():
        click.echo(f"{name}  {row.get('created', '')}".rstrip())
        if "strategies" in row:
            click.echo(wrap_text(f"{row['strategies']} on {row['targets']}; {row['terms']}", "  "))
        elif "title" in row:
            click.echo(wrap_text(row["title"], "  "))
        click.echo(wrap_text(row["verdict"], "  "))
    click.echo(f"Index: {reports / INDEX_FILENAME}" if rows else f"There are no runs in {reports}.")
