"""The Forecasts section: forecast skill before sizing."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from gfbacktest.analysis.cross_section import DELAYS, estimate_half_life
from gfbacktest.analysis.skill import ForecastSkill
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.formatting import (
    format_count,
    format_list,
    format_percent,
    format_probability,
    format_signed,
    format_signed_percent,
    make_formatter,
    make_interval_formatter,
)
from gfbacktest.report.blocks import Block, Column, Gallery, Section, Table, Text
from gfbacktest.report.colors import DARK_GRAY
from gfbacktest.report.context import PageContext
from gfbacktest.report.metric_columns import format_ic_interval, get_metric_columns
from gfbacktest.report.plots import Line, Pane, Plot, plot_time_series

type Skills = dict[StrategyResult, ForecastSkill]
MAX_LISTED_FOLDS = 30
IC_COLUMNS = {
    key: replace(column, format=format_ic_interval)
    for key, column in get_metric_columns("ic", "rank_ic").items()
}


def build_section(context: PageContext) -> Section:
    skills = {
        result: skill
        for result, skill in context.analysis.skills.items()
        if skill.daily_ic.count()
        or (result.record.kind != "weights" and skill.forecast.count().any())
    }
    if not skills:
        return Section("Forecasts", [])
    cross_sectional = {r: skill for r, skill in skills.items() if skill.is_cross_sectional}
    time_series = {r: skill for r, skill in skills.items() if not skill.is_cross_sectional}
    constant_folds = {result: skill.find_constant_folds() for result, skill in skills.items()}
    fold_ics = context.build_lines(lambda r: skills[r].compute_fold_ic(), skills, style="marked")
    fold_caption = "At each fold's first test day."
    if time_series:
        fold_caption += " In short windows, the time-series IC of a reversal forecast is biased up."
    blocks: list[Block] = [
        *(_build_cross_sectional(context, cross_sectional) if cross_sectional else []),
        _tabulate_time_series(context, skills, constant_folds),
        *(_describe_constant_folds(r, folds) for r, folds in constant_folds.items() if folds),
        *plot_time_series("IC by fold", Pane("", fold_ics, 150, guides=[0]), caption=fold_caption),
        *plot_time_series(
            "Rolling IC",
            build_rolling_ic_pane(context, skills),
            caption="One-year window. Judge significance by the full period's interval.",
        ),
        *_plot_calibration(context, time_series),
    ]
    introduction = "Forecast skill before sizing and costs."
    if any(skill.lag for skill in skills.values()):
        introduction += " Forward returns start at the lagged fill; in metrics.csv, at the signal."
    return Section("Forecasts", blocks, introduction)


def build_rolling_ic_pane(context: PageContext, skills: Skills) -> Pane:
    lines = context.build_lines(lambda result: skills[result].compute_rolling_ic(), skills)
    return Pane("", lines, 150, guides=[0])


def _build_cross_sectional(context: PageContext, skills: Skills) -> Iterator[Block]:
    def compute_row(result: StrategyResult) -> dict[str, Any]:
        skill = skills[result]
        spread, turnover = skill.compute_quantile_spread(), skill.top_turnover
        ics = {"ic": skill.ic, "rank_ic": skill.rank_ic}
        half_life = estimate_half_life(skill.ic_by_delay)
        return ics | {"spread": spread, "turnover": turnover, "half_life": half_life}

    format_spread = make_interval_formatter(format_signed_percent)
    columns = IC_COLUMNS | {
        "spread": Column("Quantile spread", format_spread, "Top minus bottom quantile, a year."),
        "turnover": Column(
            "Top turnover", format_percent, f"Of the top quantile, a {context.period}."
        ),
        "half_life": Column(
            "Half-life",
            lambda delay: f"over {DELAYS[-1]}" if delay == math.inf else make_formatter(1)(delay),
            f"The delay in {context.period}s that halves a significant rank IC.",
        ),
    }
    caption = "Means over dates, with 95% Newey-West intervals."
    yield context.build_table(
        "Cross-sectional skill", compute_row, columns, skills, caption=caption
    )
    visible = {r: skill for r, skill in skills.items() if r in context.visible_strategies}
    if not visible:
        return
    yield from _plot_intervals(
        context,
        "Return by quantile",
        {result: skill.compute_quantile_intervals() for result, skill in visible.items()},
        caption="Annualised, before costs, minus the mean of all assets; 95% intervals.",
        x_label="Forecast quantile, from lowest to highest",
        percent=True,
    )
    step = max(skill.decay_step for skill in visible.values())
    yield from _plot_intervals(
        context,
        "Rank IC by delay",
        {result: skill.ic_by_delay for result, skill in visible.items()},
        caption="Against the one-period return that starts after the delay; 95% intervals."
        + f" Sampled on one date in {step}." * (step > 1),
        x_label=f"Delay, in {context.period}s",
    )


def _plot_intervals(
    context: PageContext,
    title: str,
    intervals: dict[StrategyResult, pd.DataFrame],
    percent: bool = False,
    **options: Any,
) -> list[Plot]:
    """Plot `estimate`, `low` and `high` on a categorical axis, offset for each strategy."""
    labels = max((table.index for table in intervals.values()), key=len)
    lines = []
    for index, (result, table) in enumerate(intervals.items()):
        offset = 0.4 * (index - (len(intervals) - 1) / 2) / len(intervals)
        table = table.set_axis(labels.get_indexer(table.index) + offset)
        color = context.colors[result.name]
        lines.append(Line(result.name, color, table["estimate"], "marked", table))
    pane = Pane("", lines, 150, percent=percent, guides=[0])
    plot = Plot(title, [pane], x_names=dict(enumerate(map(str, labels))), **options)
    return [] if plot.is_empty else [plot]


def _tabulate_time_series(
    context: PageContext, skills: Skills, constant_folds: dict[StrategyResult, list[int]]
) -> Table:
    def compute_row(result: StrategyResult) -> dict[str, Any]:
        skill = skills[result]
        statistic, p_value = skill.compute_clark_west()
        constant = f"{len(constant_folds[result])} of {len(set(result.folds))}"
        interval = {} if skill.is_cross_sectional or not skill.ic.is_defined else {"ic": skill.ic}
        return skill.metrics | interval | {"t": statistic, "p": p_value, "constant": constant}

    columns = IC_COLUMNS | get_metric_columns("directional_accuracy", "nonzero_share", "up_days")
    if any(len(result.fits) for result in skills):
        columns |= get_metric_columns("oos_r2") | {
            "t": Column("Clark-West", format_signed, "t-statistic against the training mean."),
            "p": Column("p-value", format_probability, "Of that test, one-sided."),
        }
    if any(constant_folds.values()):
        definition = "Folds with a constant forecast, and so no timing."
        columns["constant"] = Column("Constant folds", definition=definition)
    has_portfolio = any(len(result.record.targets) > 1 for result in skills)
    caption = "Computed for each target, then averaged over targets." * has_portfolio
    return context.build_table("Time-series skill", compute_row, columns, skills, caption=caption)


def _describe_constant_folds(result: StrategyResult, folds: list[int]) -> Text:
    count, numbers = format_count(len(folds), "fold"), list(map(str, folds))
    return Text(f"{result.name} is constant in {count}: {format_list(numbers, MAX_LISTED_FOLDS)}.")


def _plot_calibration(context: PageContext, skills: Skills) -> list[Gallery]:
    plots = []
    for result, skill in skills.items():
        bins = 1e4 * skill.compute_calibration()
        if len(bins) < 2:
            continue
        bounds = bins.assign(low=bins.realized - bins.margin, high=bins.realized + bins.margin)
        color = context.colors[result.name]
        lines = [Line(result.name, color, bins.realized, "dots", bounds[["low", "high"]])]
        if result.record.kind == "learned":  # a rule's forecast need not be in return units
            lines.append(Line("mean forecast", DARK_GRAY, bins.forecast, "dashed"))
        names = {number: f"{number:g}" for number in bins.index}
        plots.append(Plot("", [Pane(result.name, lines, 110)], x_names=names, has_legend=False))
    caption = (
        "Mean forward return in bp by forecast bin, from lowest to highest, with 95% intervals. "
        "The dashed line is the mean forecast, which a calibrated model matches."
    )
    return [Gallery("Calibration", plots, caption=caption)] if plots else []
