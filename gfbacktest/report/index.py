"""The list of a workspace's runs and other pages, reports/index.html.

A verdict needs a bootstrap, so the page embeds its rows as JSON, which serves as a cache.
"""

import html
import json
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.config import SIZING_OPTIONS
from gfbacktest.errors import UserError
from gfbacktest.formatting import format_list, format_number
from gfbacktest.portfolio.costs import Costs
from gfbacktest.report import captions
from gfbacktest.report.blocks import Block, Column, Section, Table, Text
from gfbacktest.report.differences import format_setting
from gfbacktest.report.page import write_page
from gfbacktest.results import load_run
from gfbacktest.results.manifest import Manifest
from gfbacktest.results.output import MANIFEST_FILE, PAGE_SIGNATURE, REPORT_FILE
from gfbacktest.results.storage import read_manifest

INDEX_FILENAME = "index.html"
RECORD_PATTERN = re.compile(r'<script type="application/json" id="record">(.*?)</script>')
HEAD_PATTERN = re.compile(
    r'<title>(.*?)</title>\s*(?:<meta name="description" content="(.*?)">)?', re.DOTALL
)
SUMMARY_OPTIONS = {
    *(*SIZING_OPTIONS, "max_weight", "neutral", "max_turnover", "band", "price_limit"),
    *("rebalance", "fill", "pooled", "members", "benchmark"),
}
RUN_COLUMNS = {
    "created": Column("Created"),
    "strategies": Column("Strategies", is_text=True),
    "targets": Column("Targets", is_text=True),
    "terms": Column("Settings", is_text=True),
    "sharpe": Column("Best Sharpe", format_number),
    "verdict": Column("Verdict", is_text=True),
}
PAGE_COLUMNS = {
    "created": Column("Created"),
    "title": Column("Title", is_text=True),
    "verdict": Column("Conclusion", is_text=True),
}
type Row = dict[str, Any]


def get_index_url(reports: Path, directory: Path) -> str:
    """Return the URL of the index of `reports`, for a page in `directory`."""
    index, directory = reports.resolve() / INDEX_FILENAME, directory.resolve()
    if directory.is_relative_to(index.parent):  # a relative link survives moving the workspace
        return index.relative_to(directory, walk_up=True).as_posix()
    return index.as_uri()


def _make_url(page: Path, reports: Path) -> str:
    if page.is_relative_to(reports):
        return quote(os.fsencode(page.relative_to(reports).as_posix()))
    return page.as_uri()


def update_index(
    reports: Path, latest: RunAnalysis | None = None, page: Path | None = None
) -> dict[str, Row]:
    """Rewrite the index in the directory `reports`, and return its rows, the newest first.

    An index that is read-only, or that the user wrote, is left unchanged.

    Args:
        latest: The analysis of a run that has just been saved.
        page: A page that has just been written, of a comparison, a study or a screen. Without it
            and `latest`, every missing verdict is computed.
    """
    path = reports / INDEX_FILENAME
    cached_rows = _read_rows(path)
    rows = dict(cached_rows or {})
    if latest and (run := latest.comparison.results[0].run).directory:
        manifest = read_manifest(run.directory / MANIFEST_FILE)  # another run may replace it
        verdict = _summarize_verdicts(latest) if manifest.created == run.manifest.created else {}
        rows[_get_name(run.directory, reports)] = _summarize_run(run.directory, manifest) | verdict
    names = {*rows, *(entry.name for entry in reports.glob("[!.]*"))} - {INDEX_FILENAME}
    if page:
        names.add(_get_name(page.parent if page.name == REPORT_FILE else page, reports))
    rows = {
        name: row
        for name in sorted(names)
        if (row := _refresh_row(reports / name, rows.get(name), not (latest or page)))
    }
    rows = dict(sorted(rows.items(), key=lambda item: item[1]["time"], reverse=True))
    if (rows and not path.exists()) or cached_rows is not None:
        with suppress(OSError):  # a read-only workspace must not fail a run
            _write_index(path, rows)
    return rows


def _read_rows(path: Path) -> dict[str, Row] | None:
    with suppress(OSError, ValueError):
        if match := RECORD_PATTERN.search(path.read_text(encoding="utf-8")):
            return json.loads(match[1])
    return None


def _get_name(path: Path, reports: Path) -> str:
    """Return the name of a directory or page in `reports`, and the absolute path of any other."""
    path = path.resolve()
    return path.name if path.parent == reports.resolve() else str(path)


def _get_page(path: Path) -> Path:
    return path / REPORT_FILE if path.is_dir() else path


def _refresh_row(path: Path, row: Row | None, needs_verdict: bool) -> Row | None:
    """Return the up-to-date row of a run or a page; None if `path` is neither."""
    try:
        if not (path / MANIFEST_FILE).is_file():
            is_current = row and row["stamp"] == _get_page(path).stat().st_mtime_ns
            return row if is_current else _summarize_page(_get_page(path))
        if not row or row["stamp"] != (path / MANIFEST_FILE).stat().st_mtime_ns:
            row = _summarize_run(path, read_manifest(path / MANIFEST_FILE))
        if needs_verdict and "verdict" not in row:
            row = row | _summarize_verdicts(RunAnalysis([load_run(path)]))
    except OSError:
        return None
    except UserError as error:  # no stamp, so that the run is read again once it is repaired
        return {"time": 0} | (row or {}) | {"stamp": 0, "verdict": f"Cannot be opened: {error}"}
    return row


def _summarize_page(path: Path) -> Row | None:
    """Return the row of a comparison, a study or a screen; None for a file that is not ours."""
    markup = path.read_text("utf-8", "replace") if path.suffix.lower() in (".html", ".htm") else ""
    if PAGE_SIGNATURE.decode() not in markup or not (match := HEAD_PATTERN.search(markup)):
        return None
    status = path.stat()
    return {
        "stamp": status.st_mtime_ns,
        "time": status.st_mtime,
        "created": f"{datetime.fromtimestamp(status.st_mtime):%Y-%m-%d %H:%M}",
        "title": html.unescape(match[1]),
        "verdict": html.unescape(match[2] or ""),
    }


def _summarize_run(directory: Path, manifest: Manifest) -> Row:
    records = [record for record in manifest.strategies if record.kind != "baseline"]
    targets = dict.fromkeys(name for r in records or manifest.strategies for name in r.targets)
    settings, folds = manifest.settings, manifest.folds
    costs = Costs.from_options(vars(settings))
    options = [
        key.replace("_", "-") + ("" if value is True else f" {format_setting(value)}")
        for key, value in settings.to_dict(exclude_defaults=True).items()
        if key in SUMMARY_OPTIONS
    ]
    return {
        "stamp": (directory / MANIFEST_FILE).stat().st_mtime_ns,
        "time": manifest.created.timestamp(),
        "created": f"{manifest.created.astimezone():%Y-%m-%d %H:%M}",
        "strategies": format_list([record.name for record in records], 6) or "baselines",
        "targets": format_list(list(targets)),
        "terms": f"{folds[0].test[0]} to {folds[-1].test[1]}; {costs}; "
        + ", ".join([f"lag {settings.lag}", *options]),
    }


def _summarize_verdicts(analysis: RunAnalysis) -> Row:
    results = {verdict.result for verdict in analysis.verdicts} - analysis.withheld_results
    best = pd.Series([result.metrics["sharpe"] for result in results], dtype=float).max()
    sharpe = None if pd.isna(best) else float(best)
    return {"sharpe": sharpe, "verdict": captions.build_headline(analysis.verdicts)}


def _write_index(path: Path, rows: dict[str, Row]) -> None:
    pending = {"verdict": "Not yet computed: run gfbacktest report --list."}
    frame = pd.DataFrame([pending | row for row in rows.values()], list(rows))
    pages = {name: _get_page(path.parent / name) for name in rows}
    links = {name: _make_url(page, path.parent) for name, page in pages.items() if page.exists()}
    is_page = frame.reindex(columns=["title"])["title"].notna()
    caption = "Newest first. To compare runs: gfbacktest report RUN RUN..."
    runs = frame[~is_page].rename_axis("Run")
    tables = [
        Table("Runs", runs, RUN_COLUMNS, caption=caption, links=links),
        Table("Comparisons, studies and screens", frame[is_page], PAGE_COLUMNS, links=links),
    ]
    blocks: list[Block] = [table for table in tables if len(table.frame)]
    write_page(path, "Reports", [Section("", blocks or [Text("No runs.")])], record=rows)
