"""Rendering of saved runs as HTML and terminal text. The statistics come from `analysis`."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.report.blocks import Section
from gfbacktest.results import Run

SECTION_MODULES = (
    *("overview", "sweeps", "attribution", "sizing", "construction", "holdings"),
    *("performance", "robustness", "forecasts", "models", "provenance"),
)


def write_report(
    runs: Sequence[Run] | RunAnalysis,
    path: Path,
    extra: Sequence[Section] = (),
    title: str = "",
    index_url: str = "",
) -> None:
    """Write the page of one run, or of several on their common dates.

    The `extra` sections follow the first one. Sections without blocks are omitted.
    """
    # Imported late: the index and the terminal summary share this package and need no section.
    from gfbacktest.report import captions
    from gfbacktest.report.context import PageContext
    from gfbacktest.report.page import write_page

    analysis = runs if isinstance(runs, RunAnalysis) else RunAnalysis(runs)
    context = PageContext(analysis)
    modules = (import_module(f"{__name__}.sections.{name}") for name in SECTION_MODULES)
    overview, *others = (module.build_section(context) for module in modules)
    write_page(
        path,
        title or captions.build_title(context.comparison),
        [overview, *extra, *others],
        facts=captions.describe_settings(context.comparison),
        warnings=captions.list_warnings(context.comparison),
        summary=captions.build_comparison_headline(analysis)
        if analysis.run_pairs
        else captions.build_headline(analysis.verdicts),
        index_url=index_url,
    )
