"""The parts that the studies' pages share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.formatting import format_value
from gfbacktest.report.axes import build_value_ticks
from gfbacktest.report.blocks import Block, Section, Table
from gfbacktest.report.colors import DARK_GRAY, PALETTE

PAPER = "Guo, Cucuringu and Shestopaloff (arXiv:2502.11310)"


@dataclass(frozen=True)
class StudyPage:
    title: str
    headline: Table  # also printed in the terminal, with `conclusion` and `warnings`
    conclusion: str  # whether our best model beats the paper's
    sections: Sequence[Section]
    facts: Sequence[tuple[str, str]]
    warnings: Sequence[str]

    def render_summary(self) -> str:
        rows = {name: [cell.text for cell in cells] for name, cells in self.headline.iter_rows()}
        labels = [column.label for column in self.headline.columns.values()]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=labels)
        return "\n".join([self.headline.title, table.to_string(), self.conclusion, *self.warnings])


def compare_with_paper(gain: float, standard_error: float, obstacles: Sequence[str]) -> str:
    """State whether our figure beats the paper's, which it exceeds by `gain` (positive is better).

    It matches within two standard errors. `obstacles` are what the paper has and this study lacks.
    """
    if obstacles:
        return f"This cannot be compared with the paper, which has {' and '.join(obstacles)}."
    if math.isnan(standard_error):
        return "One seed gives no standard error, so this cannot be compared with the paper."
    verb = "matches" if abs(gain) <= 2 * standard_error else "beats" if gain > 0 else "trails"
    return f"This {verb} the paper (standard error {standard_error:.2g})."


@dataclass
class StripPlot(Block):
    """A row per model, with a dot for each seed and a marker for each of two `summaries`."""

    seed_values: Mapping[Any, pd.Series]
    summaries: Mapping[str, pd.Series]
    log: bool = False

    def __post_init__(self) -> None:
        colors = PALETTE[5], DARK_GRAY, PALETTE[1]
        series = [("one seed", name, values) for name, values in self.seed_values.items()]
        for label, values in self.summaries.items():
            series += [(label, name, values.reindex([name])) for name in self.seed_values]
        points = [
            (label, name, value, np.log(value) if self.log else value)
            for label, name, values in series
            for value in values.dropna()
        ]
        labels = {label for label, *_ in points}
        legend = zip(["one seed", *self.summaries], colors, strict=True)
        self.legend = {label: color for label, color in legend if label in labels}
        coordinates = [x for *_, x in points] or [0]
        margin = 0.05 * np.ptp(coordinates) or 0.5
        low, high = min(coordinates) - margin, max(coordinates) + margin
        self.x_ticks = build_value_ticks(low, high, 5, log=self.log)
        # By model: (legend label, position in percent, formatted value).
        self.rows: dict[Any, list[tuple[str, float, str]]] = {name: [] for name in self.seed_values}
        for label, name, value, x in points:
            self.rows[name].append((label, 100 * (x - low) / (high - low), format_value(value)))
