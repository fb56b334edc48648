"""The Sweep section: walk-forward selection among variants, against the best in hindsight."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gfbacktest.analysis.returns import compute_equity
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.analysis.sweeps import compute_sharpe_surface
from gfbacktest.formatting import format_count, format_number, format_probability, format_value
from gfbacktest.report.blocks import Block, Column, Facts, Panel, Section, Table
from gfbacktest.report.colors import DARK_GRAY, GRAY
from gfbacktest.report.context import PageContext
from gfbacktest.report.heat_maps import HeatMap
from gfbacktest.report.plots import Line, Pane, Plot, plot_time_series
from gfbacktest.report.sections.models import select_latest_folds

MAX_MARKER_COUNT = 60


def build_section(context: PageContext) -> Section:
    panels: list[Panel] = []
    for result in context.strategies:
        if result.get_extra("sweep") is not None:
            color = context.colors[result.name]
            blocks = list(_build_blocks(result, color))
            panels.append(Panel(result.name, blocks, color, open=not panels))
    return Section(
        "Sweep",
        panels[0].blocks if len(context.strategies) == len(panels) == 1 else panels,
        "Each fold trades the variant with the best net Sharpe ratio on earlier days, and pays "
        "the cost of switching. The figures of single variants are in-sample.",
    )


def _build_blocks(result: StrategyResult, color: str) -> Iterator[Block]:
    variants, choices, returns, summaries = (
        result.run.extras[result.record.name, f"sweep{suffix}"]
        for suffix in ("", "_choices", "_returns", "_summary")
    )
    summary = summaries.iloc[0]
    parameters = json.loads(summary["parameters"])
    best, overfitting = "n/a", "n/a: too few days or variants"
    if (index := summary["best_variant"]) in variants.index:
        values = ", ".join(
            f"{name} {format_value(variants.loc[index, name])}" for name in parameters
        )
        best = f"Sharpe {format_number(summary['best_sharpe'])}, with {values}"
    if pd.notna(summary["pbo"]):
        overfitting = (
            f"{format_probability(summary['pbo'])}: how often the best variant in sample is below "
            "the median out of sample. Random selection gives 50%."
        )
    switches = format_count(int(summary["switches"]), "switch", "switches")
    facts = [
        ("Variants", f"{summary['variants']:,.0f}, each counted as a trial"),
        ("Walk-forward", f"Sharpe {format_number(summary['chosen_sharpe'])}, with {switches}"),
        ("Best in hindsight", best),
        ("Probability of backtest overfitting", overfitting),
    ]
    caption = "" if result.is_full_span else "Over the run's own test period."
    yield Facts("", facts, caption=caption, wide=True)
    yield from _plot_surface(result, variants, parameters, color)
    closes = result.run.close.loc[returns.index[0] :].index[: len(returns) + 1]
    padded = returns.set_axis(closes[1:]).reindex(closes, fill_value=0)
    lines = [
        Line("walk-forward", color, compute_equity(padded["chosen"])),
        Line("best in hindsight", GRAY, compute_equity(padded["hindsight"])),
    ]
    pane = Pane("", lines, 240, log=bool(padded.min().min() > -1))
    yield from plot_time_series(
        "Walk-forward vs hindsight", pane, caption="Growth of 1, net of costs."
    )
    yield _tabulate_choices(choices, parameters)


def _plot_surface(
    result: StrategyResult, variants: pd.DataFrame, parameters: list[str], color: str
) -> Iterator[Block]:
    sharpes = compute_sharpe_surface(variants, parameters)
    if not sharpes.notna().to_numpy().any():
        return
    title = "In-sample Sharpe of every variant"
    note = " Averaged over the other parameters." * (len(parameters) > sharpes.ndim)
    level, level_name = 0.0, "zero"
    for benchmark in result.benchmarks[:1]:
        if pd.notna(sharpe := benchmark.metrics.get("sharpe")):
            level, level_name = sharpe, f"the Sharpe of {benchmark.record.name}"
    if isinstance(sharpes, pd.DataFrame):
        yield HeatMap(
            title,
            sharpes,
            caption=f"Rows: {sharpes.index.name}. White is {level_name}; blue is higher. "
            f"The highest is outlined.{note}",
            x_label=str(sharpes.columns.name),
            center=level,
            half_range=(sharpes - level).abs().max().max() or 1,
            format=format_number,
            marks_maximum=True,
        )
        return
    options: dict[str, Any] = {"x_label": str(sharpes.index.name), "has_legend": False}
    if sharpes.index.dtype.kind not in "iuf":
        options["x_names"] = dict(enumerate(map(format_value, sharpes.index)))
        sharpes = sharpes.reset_index(drop=True)
    line = Line("Sharpe", color, sharpes, "marked" if len(sharpes) <= MAX_MARKER_COUNT else "solid")
    best = Line("highest", DARK_GRAY, sharpes.nlargest(1), "dots")
    caption = f"The dashed line is {level_name}; the black dot is the highest.{note}"
    yield Plot(title, [Pane("", [best, line], 240, guides=[level])], caption=caption, **options)


def _tabulate_choices(choices: pd.DataFrame, parameters: list[str]) -> Table:
    latest, caption = select_latest_folds(choices)
    columns = {
        "first": Column("From"),
        "last": Column("To"),
        **{name: Column(name) for name in parameters},
        "past_sharpe": Column("In-sample Sharpe", format_number, "On the days before the fold."),
        "test_sharpe": Column("Out-of-sample Sharpe", format_number, "In the fold.", shade_limit=3),
    }
    frame = latest.set_index("fold").rename_axis("Fold")
    return Table("Selected variant by fold", frame, columns, caption=caption, sortable=False)
