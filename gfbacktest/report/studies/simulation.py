"""The page of the simulation study."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.formatting import format_percent, format_precise, make_formatter
from gfbacktest.report.blocks import Column, Section, Table
from gfbacktest.report.colors import DARK_GRAY, PALETTE, assign_colors
from gfbacktest.report.plots import Line, Pane, Plot
from gfbacktest.report.studies.study_page import PAPER, StripPlot, StudyPage, compare_with_paper
from gfbacktest.studies import paper
from gfbacktest.studies import simulation_data as data
from gfbacktest.studies.sensitivity import Sensitivity
from gfbacktest.studies.simulation import ABLATED, ABLATIONS

OBSERVATION_MODELS: dict[Hashable, str] = {
    1: "linear in the factors",
    2: "linear in the factors' exponentials",
}


def build_page(results: pd.DataFrame, sensitivity: Sensitivity | None, noise: str) -> StudyPage:
    dimensions, seeds = sorted(set(results["p"])), results["seed"]
    p = paper.SIMULATION_P if paper.SIMULATION_P in dimensions else dimensions[0]
    at_p = results[results["p"] == p]
    obstacles = [f"p = {paper.SIMULATION_P}"] * (p != paper.SIMULATION_P)
    obstacles += ["uniform feature noise"] * (noise != "uniform")
    published = paper.SIMULATION.iloc[:0] if obstacles else paper.SIMULATION
    errors = _tabulate_errors(at_p, published)
    introduction = (
        f"Section 4 of {PAPER}. {data.FACTOR_COUNT} latent factors drive p features. The label is "
        f"additive in them, with noise of standard deviation {data.LABEL_NOISE_STD}; test labels "
        "have no noise."
    )
    sections = [Section("Test error", [errors, *_plot_seeds(at_p, published)], introduction)]
    if len(dimensions) > 1:
        is_ablated = results["model"].isin(ABLATED)
        plots = list(_plot_by_dimension("Test MSE", results[~is_ablated]))
        sections.append(Section("Dimension", plots, "Figures 7 and 8."))
        if is_ablated.any():
            ablations = results[is_ablated | results["model"].isin(list(ABLATIONS))]
            caption = "Figures 10 and 11: the additive layers removed, or moved before the factors."
            plots = list(_plot_by_dimension("Ablations", ablations))
            sections.append(Section("Ablation", plots, caption))
    if sensitivity:
        sections.append(_build_schedule_section(sensitivity.schedules))
        sections.append(_build_importance_section(sensitivity.importances))
    facts = [
        (
            "Rows",
            f"{data.TRAIN_ROWS} training, {data.VALID_ROWS} validation, {data.TEST_ROWS:,} test",
        ),
        ("Features", ", ".join(map(str, dimensions))),
        ("Feature noise", noise if noise == "uniform" else f"{noise}; the paper's is uniform"),
        ("Seeds", f"{seeds.nunique()}, from {seeds.min()}"),
    ]
    return StudyPage(
        "The simulation study", errors, _describe_best(at_p, obstacles), sections, facts, []
    )


def _describe_best(results: pd.DataFrame, obstacles: list[str]) -> str:
    sentences = []
    for observation, rows in results.groupby("observation"):
        errors, published = rows.groupby("model")["test_mse"], paper.SIMULATION[observation]
        best, error = errors.mean().idxmin(), errors.mean().min()
        sentences.append(
            f"Observation {observation}: here {best}, with a test MSE of {format_precise(error)} "
            f"at p = {rows['p'].iloc[0]}; in the paper {published.idxmin()}, with "
            f"{format_precise(published.min())} at p = {paper.SIMULATION_P}."
        )
        if not obstacles:
            sentences.append(
                compare_with_paper(published.min() - error, errors.sem()[str(best)], [])
            )
    return " ".join(sentences + [compare_with_paper(0, 0, obstacles)] * bool(obstacles))


def _tabulate_errors(results: pd.DataFrame, published: pd.DataFrame) -> Table:
    values, columns = {}, {}
    for observation, rows in results.groupby("observation"):
        errors = rows.groupby("model")["test_mse"]
        definition = f"Mean test MSE, with features {OBSERVATION_MODELS[observation]}."
        for series, column in (
            (errors.mean(), Column(f"Obs. {observation}", make_formatter(4), definition)),
            (errors.std(), Column("±", make_formatter(4))),
            (published[observation], Column("Paper", format_precise)),
        ):
            key = f"{column.label} {observation}"
            values[key], columns[key] = series, column
    frame = pd.DataFrame(values, _sort_models(results)).dropna(axis=1, how="all")
    caption = "± is the standard deviation over seeds; each draws a new function and sample."
    return Table(
        f"Test MSE at p = {results['p'].iloc[0]}"
        + ", with the paper's Table 2" * (not published.empty),
        frame.rename_axis("Model"),
        {key: columns[key] for key in frame.columns},
        caption=caption * (results["seed"].nunique() > 1),
    )


def _sort_models(results: pd.DataFrame) -> list[str]:
    return list(results.groupby("model")["test_mse"].mean().sort_values().index)


def _plot_seeds(results: pd.DataFrame, published: pd.DataFrame) -> Iterator[StripPlot]:
    for observation, rows in results.groupby("observation"):
        errors = rows.groupby("model")["test_mse"]
        yield StripPlot(
            f"Test MSE by seed, observation {observation}",
            {name: errors.get_group(name) for name in _sort_models(results)},
            {"mean": errors.mean(), "the paper": published[observation]},
            log=True,
            caption=f"Features {OBSERVATION_MODELS[observation]}. Log scale.",
        )


def _plot_by_dimension(title: str, results: pd.DataFrame) -> Iterator[Plot]:
    models = _sort_models(results)
    for observation, rows in results.groupby("observation"):
        lines = []
        for name, color in zip(models, assign_colors(models), strict=True):
            errors = rows[rows["model"] == name].groupby("p")["test_mse"]
            bounds = pd.DataFrame({"low": errors.min(), "high": errors.max()})
            lines.append(Line(name, color, errors.mean(), "marked", bounds))
        yield Plot(
            f"{title} against p, observation {observation}",
            [Pane("", lines, 260, log=True)],
            caption="Mean over seeds, with a bar from the minimum to the maximum. Log scale.",
            x_label="Features (p)",
        )


def _build_schedule_section(schedules: dict[str, dict[str, Any]]) -> Section:
    plots = []
    for label, details in schedules.items():
        curves, (layer,) = details["curves"], details["explained_variance"]
        train, validation = (
            pd.Series(curves[key], range(1, len(curves[key]) + 1), float).clip(upper=1.3)
            for key in ("train", "validation")
        )
        shares = pd.Series(layer["shares"], layer["epochs"], float)
        lines = [
            Line("training error", DARK_GRAY, train),
            Line("validation error", PALETTE[0], validation),
            Line("explained variance", PALETTE[2], shares, "dots"),
        ]
        caption = (
            f"The minimum validation error is {format_precise(np.nanmin(curves['validation']))}."
        )
        pane = Pane("", lines, 170, guides=[0, 1.3])
        plots.append(Plot(f"PCA recomputed at {label}", [pane], caption=caption, x_label="Epoch"))
    introduction = (
        "Figures 2 to 4: one network with a PCA layer between dense layers, from the same initial "
        "weights. Errors are relative to the label's variance, and clipped at 1.3. Unlike the "
        "paper's, our layer aligns its axes between recomputations."
    )
    return Section("PCA schedule", plots, introduction)


def _build_importance_section(importances: pd.DataFrame) -> Section:
    table = Table(
        "Share of the variance of validation error",
        importances.rename(index=lambda name: name.replace("_", " ")).rename_axis("Hyperparameter"),
        {name: Column(name, format_percent, shade_limit=0.6) for name in importances.columns},
        caption="fANOVA on the ranks of one search's trials; imprecise with few trials.",
    )
    return Section("Hyperparameters", [table], "Figure 9.")
