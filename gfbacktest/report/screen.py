"""The page, the files and the terminal summary of a factor screen."""

from pathlib import Path
from typing import Any

import pandas as pd

from gfbacktest.analysis.comparison import get_period_name
from gfbacktest.diagnostics import render_warnings
from gfbacktest.formatting import (
    format_count,
    format_list,
    format_number,
    format_percent,
    format_precise,
    format_probability,
    make_formatter,
    make_interval_formatter,
)
from gfbacktest.learning.features.ohlcv import describe_feature
from gfbacktest.report.blocks import Block, Column, Facts, Panel, Section, Table, Text
from gfbacktest.report.heat_maps import HeatMap
from gfbacktest.report.page import write_page
from gfbacktest.report.terminal import wrap_text
from gfbacktest.results.output import REPORT_FILE, RESULTS_FILE, SCREEN_TABLES, stage_output
from gfbacktest.screening.tables import ScreenTables, is_significance_withheld
from gfbacktest.spreadsheet import to_csv

PRINTED_FACTOR_COUNT = 10
PRINTED_LABELS = {
    "rank_ic": "Rank IC",
    "t_statistic": "t",
    "net_spread": "Net bp",
    "spread_t_statistic": "Spread t",
    "p_value": "Adj. p",
}
IC_SHADE_LIMIT = 0.05
format_ic = make_interval_formatter(format_precise)
format_bps = make_formatter(1, 1e4)
SUMMARY_COLUMNS = {
    "rank_ic": Column(
        "Rank IC",
        format_ic,
        "Mean daily Spearman correlation with the forward return, and its 95% interval.",
        IC_SHADE_LIMIT,
    ),
    "ic": Column("IC", format_ic, "The same with Pearson's correlation.", IC_SHADE_LIMIT),
    "t_statistic": Column("Rank IC t", format_number, "It allows for overlapping returns."),
    "p_value": Column(
        "Adjusted p",
        format_probability,
        "The larger p-value of the rank IC and the spread, with Holm's correction for all factors "
        "and horizons. Under 5% is significant.",
    ),
    "spread": Column("Spread (bp)", format_bps, "Top minus bottom quintile's return, per horizon."),
    "spread_t_statistic": Column("Spread t", format_number),
    "turnover": Column(
        "Turnover", format_percent, "Share of those quintiles replaced per horizon."
    ),
    "net_spread": Column(
        "Net spread (bp)",
        format_bps,
        "Traded in the direction of the rank IC, minus trading costs.",
    ),
    "within_group_rank_ic": Column(
        "Within-group rank IC", format_precise, "The mean over groups.", IC_SHADE_LIMIT
    ),
    "incremental_rank_ic": Column(
        "Incremental rank IC",
        format_precise,
        "Of the factor's residual on those with a larger |t|. The order is chosen in sample.",
        IC_SHADE_LIMIT,
    ),
    "incremental_t_statistic": Column("Incremental t", format_number),
    "cluster": Column("Cluster", str, "Factors whose mean absolute correlation is 0.5 or more."),
}


def describe_screen(screen: ScreenTables) -> str:
    summary = screen.summary
    tested = summary["p_value"].dropna().index.unique("factor")
    significant = summary[summary["significant"]].index.unique("factor")
    if tested.empty:
        return "There are too few dates to test any factor at these horizons."
    if is_significance_withheld(screen.diagnostics):
        return "No factor is called significant, because of the open assumption or audit warning."
    names = f": {format_list(list(significant))}" if len(significant) else ""
    untested_count = len(summary.index.unique("factor")) - len(tested)
    untested = f" Untested, as equal across assets or too short: {untested_count}."
    return (
        "Significant in both rank IC and spread, at 5% after correcting for multiple tests: "
        f"{len(significant) or 'none'} of {format_count(len(tested), 'factor')}{names}."
        + untested
        * bool(untested_count)
    )


def render_screen(screen: ScreenTables) -> str:
    """Return the conclusion, and the leading factors at their horizon of largest |t|."""
    summary = screen.summary.dropna(subset="rank_ic")
    rows = summary.loc[
        summary["t_statistic"].abs().fillna(0).groupby("factor", sort=False).idxmax()
    ]
    columns = {
        label: rows[name].map(SUMMARY_COLUMNS[name].format)
        for name, label in PRINTED_LABELS.items()
    }
    table = pd.DataFrame(columns).rename_axis(["Factor", "Horizon"]).head(PRINTED_FACTOR_COUNT)
    return f"{table.to_string()}\n{wrap_text(describe_screen(screen))}"


def save_screen(screen: ScreenTables, directory: Path, index_url: str = "") -> None:
    """Atomically write the tables as CSV files, and the page."""
    tables = {f"{name}.csv": getattr(screen, name) for name in SCREEN_TABLES}
    with stage_output(directory, "screen") as staging:
        for name, table in (tables | {RESULTS_FILE: screen.summary}).items():
            frame = table.reset_index(allow_duplicates=True).rename(columns=str)
            (staging / name).write_bytes(to_csv(frame).encode())
        write_screen_page(screen, staging / REPORT_FILE, index_url)


def write_screen_page(screen: ScreenTables, path: Path, index_url: str = "") -> None:
    summary, conclusion = _join_intervals(screen.summary, "ic", "rank_ic"), describe_screen(screen)
    columns = {n: c for n, c in SUMMARY_COLUMNS.items() if summary[n].notna().any()}
    factors = summary.index.unique("factor").rename("Factor")
    period = get_period_name(screen.periods_per_year)
    definitions = [(name, text) for name in sorted(factors) if (text := describe_feature(name))]
    key = [Panel("Definitions", [Facts("", definitions, wide=True)])] * bool(definitions)

    def build_panels(frame: pd.DataFrame, columns: dict[Any, Column]) -> list[Block]:
        """Return a table for each horizon; only the first is expanded."""
        return [
            Panel(
                f"{horizon}-{period} horizon",
                [Table("", table.droplevel("horizon").reindex(factors), columns)],
                open=not index,
            )
            for index, (horizon, table) in enumerate(frame.groupby("horizon"))
        ]

    def build_breakdown(tests: pd.DataFrame) -> list[Block]:
        frame = tests["rank_ic"].unstack()
        return build_panels(frame, {n: _make_ic_column(str(n)) for n in frame.columns})

    by_delay = _join_intervals(screen.by_delay, "rank_ic")["rank_ic"].unstack().reindex(factors)
    delay_columns = {delay: _make_ic_column(f"Delay {delay}") for delay in by_delay.columns}
    quantile_columns = {n: Column(f"Q{n} (bp)", format_bps) for n in screen.quantile_returns}
    correlation_map = HeatMap("", screen.correlations, format=format_number, wide=True)
    sections = [
        Section("Factors", [Text(conclusion), *build_panels(summary, columns), *key]),
        Section(
            "By delay",
            [Table("", by_delay, delay_columns)],
            f"Rank IC with the one-{period} return that starts this many {period}s after the fill.",
        ),
        Section("By year", build_breakdown(screen.by_year), "Rank IC in each calendar year."),
        Section("By group", build_breakdown(screen.by_group), "Rank IC within each group."),
        Section(
            "Quintiles",
            build_panels(screen.quantile_returns, quantile_columns),
            "Each quintile's mean return over the horizon, minus that of all assets. Q1 is lowest.",
        ),
        Section("Correlations", [correlation_map], "Mean daily rank correlation, by cluster."),
    ]
    title, warnings = f"Factor screen: {screen.name}", render_warnings(screen.diagnostics)
    write_page(
        path, title, sections, screen.facts, warnings, summary=conclusion, index_url=index_url
    )


def _make_ic_column(label: str) -> Column:
    return Column(label, format_ic, shade_limit=IC_SHADE_LIMIT)


def _join_intervals(frame: pd.DataFrame, *names: str) -> pd.DataFrame:
    """Replace each named column by tuples of its estimate and bounds."""
    triples: dict[str, Any] = {
        n: list(zip(frame[n], frame[f"{n}_low"], frame[f"{n}_high"], strict=True)) for n in names
    }
    return frame.assign(**triples)
