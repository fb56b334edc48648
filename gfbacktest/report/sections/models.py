"""The Models section: walk-forward folds, and what was fitted in them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.formatting import format_count, format_integer, format_list
from gfbacktest.report.blocks import Block, Column, Panel, Section, Table
from gfbacktest.report.colors import DARK_GRAY
from gfbacktest.report.context import PageContext
from gfbacktest.report.plots import Line, Pane, Plot, plot_time_series
from gfbacktest.report.sections.model_details import POOLED_TARGET, build_charts
from gfbacktest.results import Run
from gfbacktest.results.manifest import FoldRecord

WINDOW_LABELS = {"train": "Training", "valid": "Validation", "test": "Test"}
WINDOW_COLORS = {"train": "#c3cad3", "valid": "#e69f00", "test": DARK_GRAY}
FIT_COLUMNS = ["strategy", "target", "seed", "fold", "validation_mse", "features", "training_mean"]
MAX_FOLD_COUNT = 40


class Training(NamedTuple):
    """How a model's training window differs from its fold's."""

    is_from_start: bool
    is_stepwise: bool  # it also trains on the validation window, and is not tuned


def build_section(context: PageContext) -> Section:
    learned = [result for result in context.strategies if len(result.fits)]
    is_comparison = len(context.comparison.runs) > 1
    runs = {
        f" ({label})" * is_comparison: run
        for label, run in context.comparison.runs.items()
        if len(run.fits)
    }
    blocks: list[Block] = []
    for suffix, run in runs.items():
        blocks += _plot_folds(run, suffix, context.period)
    blocks += _plot_fold_r2(context, learned)
    panels: list[Block] = []
    for result in context.strategies:
        color, own_name = context.colors[result.name], result.record.name
        for name in _list_models(result.run):
            if name == own_name or name.startswith(f"{own_name}/"):  # a part of a combination
                label = result.name + name.removeprefix(own_name)
                charts = build_charts(result, name, label, color)
                if details := [*charts, *_tabulate_hyperparameters(result, name)]:
                    panels.append(Panel(label, details, color, open=not panels))
    blocks += panels
    for suffix, run in runs.items():
        blocks.append(Panel(f"Fold dates and feature counts{suffix}", [_tabulate_folds(run)]))
    introduction = (
        "Each fold fits on its training window, is tuned on any validation window that follows, "
        "and then forecasts its test window."
    )
    return Section("Models", blocks, introduction)


def _plot_folds(run: Run, suffix: str, period: str) -> Iterator[Plot]:
    """Yield one plot for each way of training: pooled models have their own windows."""
    groups: dict[Training, list[str]] = {}
    settings, stride = run.manifest.settings, len(run.manifest.folds) // MAX_FOLD_COUNT + 1
    for name, training in _list_models(run).items():
        groups.setdefault(training, []).append(name)
    for training, names in groups.items():
        windows, lines = _list_windows(run, training)[::stride], []
        for key, label in WINDOW_LABELS.items():
            spans = {-fold.number: span for fold in windows if (span := getattr(fold, key))}
            dates = pd.DatetimeIndex([span[end] for span in spans.values() for end in (0, 1, 1)])
            heights = [y for height in spans for y in (height, height, math.nan)]
            lines.append(
                Line(label.lower(), WINDOW_COLORS[key], pd.Series(heights, dates, float), "bars")
            )
        length = f"{settings.train:,}, {'expanding' if settings.expanding else 'rolling'}"
        caption = (
            f"{format_count(len(run.manifest.folds), 'fold')}. Windows in {period}s: training "
            f"{'all earlier ones' if training.is_from_start else length}; validation "
            f"{0 if training.is_stepwise else settings.valid:,}; test {settings.test:,}."
        ) + f" One fold in {stride} is drawn." * (stride > 1)
        title = "Folds" + f" of {format_list(names)}" * (len(groups) > 1) + suffix
        yield Plot(
            title, [Pane("", lines, 30 + 4 * len(windows), has_ticks=False)], caption=caption
        )


def _list_models(run: Run) -> dict[str, Training]:
    """Return each fitted strategy or part, and how it was trained."""
    is_expanding = run.manifest.settings.expanding is not False
    stepwise = {details["strategy"] for details in run.details if details.get("stepwise")}
    fits = run.fits.drop_duplicates("strategy")
    return {
        name: Training(is_expanding and target == POOLED_TARGET, name in stepwise)
        for name, target in zip(fits["strategy"], fits["target"], strict=True)
    }


def _list_windows(run: Run, training: Training) -> list[FoldRecord]:
    folds = []
    for fold in run.manifest.folds:
        if (train := fold.train) and (valid := fold.valid):
            start = run.manifest.data.first if training.is_from_start else train[0]
            fold = fold.model_copy(update={"train": (start, train[1])})
            if training.is_stepwise:
                fold = fold.model_copy(update={"train": (start, valid[1]), "valid": None})
        folds.append(fold)
    return folds


def _plot_fold_r2(context: PageContext, learned: list[StrategyResult]) -> list[Plot]:
    skills = context.analysis.skills
    lines = context.build_lines(lambda r: skills[r].compute_fold_r2(), learned, style="marked")
    caption = "On each test window's returns, against the training mean: one scale for all models."
    pane = Pane("", lines, 110, percent=True, guides=[0])
    return plot_time_series("Out-of-sample R² by fold", pane, caption=caption)


def select_latest_folds(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the rows of the last `MAX_FOLD_COUNT` folds, and a caption if any were dropped."""
    latest = rows[rows["fold"] > rows["fold"].max() - MAX_FOLD_COUNT]
    return latest, f"The last {MAX_FOLD_COUNT} folds." if len(latest) < len(rows) else ""


def _tabulate_folds(run: Run) -> Table:
    trainings = set(_list_models(run).values())
    training = trainings.pop() if len(trainings) == 1 else Training(False, False)
    rows = [
        {key: " to ".join(map(str, getattr(fold, key) or ["none"])) for key in WINDOW_LABELS}
        | {"fold": fold.number}
        for fold in _list_windows(run, training)
    ]
    latest, caption = select_latest_folds(pd.DataFrame(rows))
    caption += " Models that train on other windows have their own plots above." * bool(trainings)
    frame = latest.set_index("fold").rename_axis("Fold")
    columns = {key: Column(label) for key, label in WINDOW_LABELS.items()}
    counts = run.fits.groupby(["strategy", "fold"], sort=False)["features"].max().unstack()
    names_by_counts: dict[tuple[float, ...], list[str]] = {}
    for name, row in counts.iterrows():
        names_by_counts.setdefault(tuple(row.fillna(0)), []).append(str(name))
    for names in names_by_counts.values():
        label = "Features" if len(names_by_counts) == 1 else f"Features of {format_list(names)}"
        frame[label], columns[label] = counts.loc[names[0]], Column(label, format_integer)
    return Table("Windows", frame, columns, caption=caption, sortable=False)


def _tabulate_hyperparameters(result: StrategyResult, name: str) -> list[Table]:
    """Of a fold's fits, show the lower median or the mode: always a value that was selected."""
    rows = result.run.fits
    fits, truncation = select_latest_folds(
        rows[(rows["strategy"] == name) & rows["fold"].isin(result.folds)]
    )
    parameters = fits.drop(columns=FIT_COLUMNS).dropna(axis=1, how="all")
    if parameters.empty:
        return []
    frame = parameters.select_dtypes("number").groupby(fits["fold"]).quantile(0.5, "lower")
    for key in parameters.columns.difference(frame.columns):
        groups = parameters[key].groupby(fits["fold"])
        frame[key] = groups.agg(lambda values: next(iter(values.value_counts().index), math.nan))
    aggregation = "Median over seeds and targets. " * (len(fits) > len(frame))
    table = Table(
        "Selected hyperparameters",
        frame.rename_axis("Fold"),
        {key: Column(key) for key in parameters.columns},
        caption=f"{aggregation}{truncation} fits.csv lists every fit.",
        wide=False,
        sortable=False,
    )
    return [table]
