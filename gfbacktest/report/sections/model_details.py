"""Charts of a model's `details()`, which are stored for the first seed and the first target."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.analysis.attribution import compute_mean_importance
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.formatting import Formatter, format_number, format_percent, format_signed
from gfbacktest.learning.features.ohlcv import describe_feature
from gfbacktest.learning.features.pooled import POOLED_FEATURE_NAMES
from gfbacktest.report.blocks import BarList, Block, Column, Facts, Table, Text
from gfbacktest.report.colors import DARK_GRAY, GRAY
from gfbacktest.report.heat_maps import HeatMap
from gfbacktest.report.plots import Line, Pane, Plot, Sparklines

MALFORMED_DETAILS_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
POOLED_TARGET = "all"  # in fits and details
MAX_FACTOR_COUNT = 12
MAX_WINDOW_COUNT = 5
MAX_BAR_COUNT = 10
MAX_ROW_COUNT = 15
MAX_COMPONENT_COUNT = 60
MAX_DEFINITION_COUNT = 30
POOLED_DEFINITIONS = {
    "raw": "The asset's {}-bar return, over its volatility; likewise for other windows.",
    "market": "The part of the {}-bar return that the first factor explains.",
    "factor": "The part of the {}-bar return that the other factors explain.",
    "own": "The residual {}-bar return, over its volatility.",
    "season": "The market-adjusted return in the coming calendar month of earlier years.",
    "own_share": "Residual over total volatility.",
}


@dataclass
class ModelDetails:
    """A strategy's name and colour, and the details of the folds that have one key."""

    name: str
    color: str
    folds: list[dict[str, Any]]

    @property
    def last(self) -> dict[str, Any]:
        return self.folds[-1]

    @property
    def fit_label(self) -> str:
        target = self.last["target"]
        return f"Seed {self.last['seed']}, {'all assets' if target == POOLED_TARGET else target}."

    @property
    def last_fit_label(self) -> str:
        return f"Fold {self.last['fold']}. {self.fit_label}"


def build_charts(result: StrategyResult, name: str, label: str, color: str) -> Iterator[Block]:
    """Yield a chart for each key of `CHART_BUILDERS` in the details, or a note if malformed.

    `name` is that of the strategy or of one of its parts in the run, and `label` that on the page.
    """
    fold_numbers = set(result.folds)
    details = [d for d in result.run.details if d["strategy"] == name and d["fold"] in fold_numbers]
    for key, build_chart in CHART_BUILDERS.items():
        if folds := [fold for fold in details if fold.get(key)]:
            try:
                yield from filter(None, [build_chart(ModelDetails(label, color, folds))])
            except MALFORMED_DETAILS_ERRORS as error:
                yield Text(f"The model's {key!r} details are malformed: {error!r}.")
    with suppress(*MALFORMED_DETAILS_ERRORS):
        if definitions := _define_features(result, details):
            yield Facts("Feature names", definitions)


def _define_features(result: StrategyResult, folds: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """Define the built-in names in the charts: each OHLCV feature, and one of each other form."""
    importance = compute_mean_importance([f["importance"] for f in folds if f.get("importance")])
    last = folds[-1] if folds else {}
    names = list(importance.index[:MAX_BAR_COUNT])
    names += [name for factor in last.get("factors", ()) for name in factor["features"]]
    definitions = {name: (name, text) for name in names if (text := describe_feature(name))}
    universe = set(result.run.manifest.settings.universe)
    for name in [*names, *last.get("columns", ())]:
        prefix, _, suffix = name.rpartition("_")
        if last["target"] == POOLED_TARGET and name in POOLED_FEATURE_NAMES:
            form = prefix if suffix.isdigit() else name
            definitions.setdefault(form, (name, POOLED_DEFINITIONS[form].format(suffix)))
        elif prefix in universe and suffix.isdigit():
            text = f"The mean return of {prefix} over a {suffix}-bar window; likewise for others."
            definitions.setdefault("", (name, text))
    return list(definitions.values())[:MAX_DEFINITION_COUNT]


def _plot_importance(model: ModelDetails) -> Block:
    shares = compute_mean_importance([fold["importance"] for fold in model.folds])
    if not shares.max() > 0:
        return Text(f"No feature affects the forecasts of {model.name}.")
    truncation = f" Top {MAX_BAR_COUNT} of {len(shares)}." * (len(shares) > MAX_BAR_COUNT)
    caption = (
        "Share of the change in forecasts when each is permuted: use, not predictive value. "
        f"Mean over folds.{truncation} {model.fit_label}"
    )
    title, largest = f"Feature importance of {model.name}", shares.head(MAX_BAR_COUNT)
    return BarList(title, largest, format_percent, model.color, caption=caption)


def _plot_family_importance(model: ModelDetails) -> Block:
    shares = compute_mean_importance([fold["family_importance"] for fold in model.folds])
    if not shares.max() > 0:
        return Text(f"No feature family affects the forecasts of {model.name}.")
    caption = f"The same measure, with a family's features together. {model.fit_label}"
    title = f"Importance by feature family of {model.name}"
    return BarList(title, shares, format_percent, model.color, caption=caption)


def _tabulate_factors(model: ModelDetails) -> Block:
    def format_loadings(loadings: dict[str, float], formatter: Formatter) -> str:
        return ", ".join(f"{name} {formatter(value)}" for name, value in loadings.items())

    rows = [
        (
            float(factor["share"]),
            format_loadings(factor["assets"], format_number),
            format_loadings(factor["features"], format_signed),
        )
        for factor in model.last["factors"][:MAX_FACTOR_COUNT]
    ]
    columns = {
        0: Column("Mean loading", format_percent),
        1: Column("Largest loadings", definition="On the last training date.", is_text=True),
        2: Column("Related features", definition="Correlation with the loadings.", is_text=True),
    }
    frame = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="Factor"))
    title = f"Cross-sectional factors of {model.name}"
    return Table(title, frame, columns, caption=model.last_fit_label)


def _plot_interactions(model: ModelDetails) -> Block:
    sizes = {
        " x ".join(model.last["columns"][index] for index in pair["features"]): float(pair["size"])
        for pair in model.last["interactions"][:MAX_BAR_COUNT]
    }
    relative = pd.Series({name: size / max(sizes.values()) for name, size in sizes.items()})
    caption = f"Pairwise interaction strength, relative to the largest. {model.last_fit_label}"
    title = f"Interactions in {model.name}"
    return BarList(title, relative, format_number, model.color, caption=caption)


def _plot_by_epoch(title: str, caption: str, pane: Pane) -> Block:
    plot = Plot(title, [pane], caption=caption, x_label="Epoch")
    if plot.is_empty:
        raise ValueError("no values")
    if plot.range[1] - plot.range[0] < 6:  # avoid fractional ticks
        plot.x_names = {n: str(n) for n in range(int(plot.range[0]) + 1, int(plot.range[1]) + 1)}
    return plot


def _plot_members(model: ModelDetails) -> Block:
    weights = pd.DataFrame({f["fold"]: f["members"] for f in model.folds}, dtype=float).fillna(0)
    caption = (
        f"They sum to {weights.sum().mean():.0%} on average; the remainder is shrinkage to the "
        f"training mean. {model.fit_label}"
    )
    return HeatMap(f"Ensemble weights of {model.name}", weights, caption=caption, x_label="Fold")


def _plot_training_curves(model: ModelDetails) -> Block:
    curves, lines = model.last["curves"], []
    for key, color in (("train", DARK_GRAY), ("validation", model.color)):
        losses = pd.Series(curves.get(key, []), dtype=float).rename(lambda epoch: epoch + 1)
        lines.append(Line(key, color, losses / losses.head(1).sum()))
    best_epoch = curves.get("best_epoch")
    selection = "" if best_epoch is None else f" Epoch {best_epoch} was selected."
    caption = f"Loss relative to the first epoch.{selection} {model.last_fit_label}"
    return _plot_by_epoch(f"Training curves of {model.name}", caption, Pane("", lines, 130))


def _plot_explained_variance(model: ModelDetails) -> Block:
    lines = []
    for layer, color in zip(
        model.last["explained_variance"], cycle([DARK_GRAY, model.color, GRAY])
    ):
        shares = pd.Series(layer["shares"], np.array(layer["epochs"], float), float)
        lines.append(Line(str(layer["layer"]), color, shares, "marked"))
    caption = f"Share of input variance that each factor layer retains. {model.last_fit_label}"
    pane = Pane("", lines, 130, percent=True)
    return _plot_by_epoch(f"Explained variance in {model.name}", caption, pane)


def _select_largest_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the `MAX_ROW_COUNT` rows with the largest absolute sums, in their original order."""
    return frame[frame.index.isin(frame.abs().sum(axis=1).nlargest(MAX_ROW_COUNT).index)]


def _plot_loadings(model: ModelDetails) -> Block:
    loadings = pd.DataFrame(model.last["loadings"], columns=model.last["columns"], dtype=float).T
    loadings = (loadings / loadings.abs().max()).rename(columns=lambda factor: factor + 1)
    caption = (
        f"The leading factors, of {len(loadings.columns)}. Blue and orange are opposite signs. "
        f"{model.last_fit_label}"
    )
    frame, x_label = loadings.iloc[:, :MAX_FACTOR_COUNT], "Factor"
    parts = loadings.index.str.extract(r"^(.+)_(\d+)$")  # a ticker and a window, as in XLK_20
    if parts.notna().all(axis=None) and parts[1].nunique() <= MAX_WINDOW_COUNT:
        index = pd.MultiIndex.from_arrays([parts[0], parts[1].astype(int)])
        frame = pd.DataFrame(frame.iloc[:, : MAX_FACTOR_COUNT // 3].set_axis(index).unstack())
        x_label = f"Factor, each by window: {', '.join(map(str, frame.columns.unique(1)))}"
    title = f"Factor loadings of {model.name}"
    return HeatMap(title, _select_largest_rows(frame), caption=caption, x_label=x_label)


def _plot_components(model: ModelDetails) -> Block:
    curves = []
    for component in model.last["components"]:
        name = component.get("name") or model.last["columns"][component["feature"]]
        x, y = np.array([component["x"], component["y"]], dtype=float)
        curves.append((str(name), x, y))
    largest = sorted(curves, key=lambda curve: -np.ptp(curve[2]))[:MAX_COMPONENT_COUNT]
    truncation = f" Top {len(largest)} of {len(curves)}." * (len(curves) > len(largest))
    caption = (
        "Contribution to the forecast as a function of the input, on one scale, the largest "
        f"first.{truncation} {model.last_fit_label}"
    )
    return Sparklines(f"Additive components of {model.name}", largest, model.color, caption=caption)


def _plot_selected_features(model: ModelDetails) -> Block | None:
    by_fold = {f["fold"]: dict(zip(f["columns"], f["kept"], strict=True)) for f in model.folds}
    weights = pd.DataFrame(by_fold, dtype=float).abs()
    shares = (weights / weights.max()).fillna(0)
    frame, counts = _select_largest_rows(shares[shares.any(axis=1)]), (weights > 0).sum()
    if frame.empty:
        return Text(f"{model.name} selected no feature in any fold.")
    selection = f"{counts.min()} to {counts.max()} of {len(weights)}, median {counts.median():g}."
    if counts.equals(weights.count()):
        if "importance" in model.folds[0]:
            return None  # redundant with the importance chart
        selection = "All, in every fold."
    caption = f"{selection} Darker is a larger weight within the fold. {model.fit_label}"
    return HeatMap(f"Features selected by {model.name}", frame, caption=caption, x_label="Fold")


CHART_BUILDERS: dict[str, Callable[[ModelDetails], Block | None]] = {
    "importance": _plot_importance,
    "family_importance": _plot_family_importance,
    "factors": _tabulate_factors,
    "members": _plot_members,
    "curves": _plot_training_curves,
    "explained_variance": _plot_explained_variance,
    "loadings": _plot_loadings,
    "components": _plot_components,
    "interactions": _plot_interactions,
    "kept": _plot_selected_features,
}
