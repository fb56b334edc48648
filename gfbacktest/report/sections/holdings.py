"""The Holdings section: exposures, weights over time, and the positions on any date."""

import base64
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.analysis import attribution, holdings
from gfbacktest.analysis.account import MIN_POSITION_WEIGHT
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.formatting import (
    format_count,
    format_integer,
    format_number,
    format_percent,
    format_precise_percent,
    format_value,
    make_formatter,
)
from gfbacktest.formatting import format_signed_precise_percent as format_weight
from gfbacktest.report.axes import to_day_numbers
from gfbacktest.report.blocks import Block, Column, Panel, Section, Table
from gfbacktest.report.colors import DARK_GRAY, GRAY, PALETTE
from gfbacktest.report.context import PageContext
from gfbacktest.report.heat_maps import HeatMap
from gfbacktest.report.plots import Line, Pane, Plot, build_column_lines, plot_time_series
from gfbacktest.results import BUY_AND_HOLD

MAX_WEIGHT_LINE_COUNT = 6  # more targets get a heat map
MAX_HEAT_MAP_ROWS, MAX_HEAT_MAP_COLUMNS = 500, 300
MAX_HEAT_MAP_CELLS = 1_000_000  # per page
MAX_LISTED_POSITIONS = 40
MAX_LISTED_TARGETS = 16
MAX_GROUP_COUNT = 4  # columns of the instrument table
MAX_GROUP_LINE_COUNT = 12
MAX_PACKED_CELLS = 6_000_000  # per page; bounds the compression time
MAX_PACKED_BYTES = 2_400_000  # per page
EXPOSURE_COLORS = {"long": PALETTE[0], "short": PALETTE[1], "gross": GRAY, "net": DARK_GRAY}
CONTRIBUTION_COLUMNS = {
    "net": Column("Contribution", format_weight, "To the annualised net excess return."),
    "mean": Column("Mean weight", format_weight),
    "latest": Column("Latest weight", format_weight),
}


@dataclass
class PositionBrowser(Block):
    """A portfolio's plots and latest positions. positions.js shows other dates from `data`."""

    plots: list[Block]
    date: str
    positions: pd.Series
    data: dict[str, Any]
    format = staticmethod(format_weight)


def build_section(context: PageContext) -> Section:
    results = [result for result in context.results if len(result.net)]
    strategies = [result for result in results if not result.is_baseline] or results
    portfolios = [result for result in strategies if len(result.record.targets) > 1]
    panels = [
        Panel(
            f"{result.name}: weights, positions by date, and return by target",
            [
                _build_position_browser(result.held, len(portfolios)),
                *_build_group_blocks(result),
                _tabulate_targets(result),
            ],
            context.colors[result.name],
            open=result is portfolios[0],
        )
        for result in portfolios
    ]
    plots = _plot_positions(context, [result for result in strategies if result not in portfolios])
    return Section(
        "Holdings",
        [
            _tabulate_exposures(context, results, bool(portfolios)),
            *_plot_margin(context, strategies),
            *plots,
            *panels,
        ],
        "Weights are fractions of equity after each close's trades; a negative weight is short.",
    )


def _tabulate_exposures(
    context: PageContext, results: list[StrategyResult], has_portfolio: bool
) -> Table:
    def compute_row(result: StrategyResult) -> dict[str, float]:
        beta = result.compute_relative_metrics(result.siblings[BUY_AND_HOLD])["beta"]
        return holdings.summarize_trading(result) | {"beta": beta}

    format_leverage, last_day = make_formatter(2, unit="x"), context.comparison.days[-1]
    columns = {
        "long": Column(
            "Long", format_leverage, "Mean sum of long weights, in multiples of equity."
        ),
        "short": Column("Short", format_leverage),
        "gross": Column("Gross", format_leverage, "Mean sum of absolute weights."),
        "max_gross": Column("Max gross", format_leverage),
        "latest": Column("Latest net", format_leverage, f"On {format_value(last_day)}."),
        "beta": Column("Market beta", format_number, "To buy-and-hold."),
        "positions": Column("Positions", make_formatter(1), "Mean count."),
        "net_short": Column("Time net short", format_percent),
        "traded": Column("Traded", make_formatter(1, unit="x"), "Multiples of equity a year."),
        "costs": Column("Costs", format_precise_percent, "All kinds, share of equity a year."),
    }
    if not has_portfolio:
        del columns["positions"]
    if any("margin" in result.daily for result in results):
        columns["margin"] = Column("Margin", format_percent, "In use; mean share of equity.")
        columns["max_margin"] = Column("Max margin", format_percent)
    return context.build_table("Exposure and trading", compute_row, columns, results)


def _plot_margin(context: PageContext, results: list[StrategyResult]) -> list[Plot]:
    margins = {result: result.daily["margin"] for result in results if "margin" in result.daily}
    pane = Pane(
        "", context.build_lines(margins.__getitem__, margins), 110, percent=True, guides=[0]
    )
    return plot_time_series("Margin in use", pane, caption="Share of equity.", wide=True)


def _plot_positions(context: PageContext, results: list[StrategyResult]) -> list[Plot]:
    """Give each single-target strategy its own pane, since overlaid positions are illegible."""
    lines = context.build_lines(lambda result: result.held.iloc[:, 0], results)
    panes = [
        Pane(f"{line.name}: {line.values.name}", [line], 52, guides=[0])
        for line in lines
        if line.visible
    ]
    return plot_time_series("Positions", *panes, zoomable=True, wide=True, has_legend=False)


def _sort_by_size(held: pd.DataFrame) -> pd.Index:
    return held.abs().mean().sort_values(ascending=False, kind="stable").index


def build_holdings_panes(held: pd.DataFrame) -> tuple[Pane, Pane]:
    """Return the panes of exposures and of weights: all weights, or of many the largest."""
    exposure = holdings.exposures(held)
    sides = list(EXPOSURE_COLORS) if exposure["short"].min() < -MIN_POSITION_WEIGHT else ["gross"]
    exposure_lines = [Line(side, EXPOSURE_COLORS[side], exposure[side]) for side in sides]
    is_large = held.shape[1] > MAX_WEIGHT_LINE_COUNT
    targets, colors = (_sort_by_size(held)[:1], PALETTE[2:]) if is_large else (held, PALETTE[6:])
    lines = [
        Line(str(name), color, held[name]) for name, color in zip(targets, colors, strict=False)
    ]
    return (
        Pane("Exposure, in multiples of equity", exposure_lines, 120, guides=[0]),
        Pane("Weight", lines, 80 if is_large else 150, percent=True, guides=[0]),
    )


def _build_position_browser(held: pd.DataFrame, portfolio_count: int) -> PositionBrowser:
    by_size, is_large = _sort_by_size(held), held.shape[1] > MAX_WEIGHT_LINE_COUNT
    options: dict[str, Any] = {"plot_count": portfolio_count, "zoomable": True, "wide": True}
    plots: list[Block] = [
        *plot_time_series("Exposure and weights", *build_holdings_panes(held), **options),
        *([_build_heat_map(held, by_size, portfolio_count)] if is_large else []),
    ]
    latest = held.iloc[-1][held.iloc[-1].abs() > MIN_POSITION_WEIGHT]
    listed = latest[latest.abs().nlargest(MAX_LISTED_POSITIONS).index].sort_values(ascending=False)
    truncation = f"; the largest {len(listed)}" * (len(listed) < len(latest))
    return PositionBrowser(
        "Positions",
        plots,
        format_value(held.index[-1]),
        listed,
        pack_weights(held, portfolio_count) | {"selected": by_size[0] if is_large else None},
        caption=f"{format_count(len(latest), 'position')}{truncation}.",
    )


def _build_heat_map(held: pd.DataFrame, by_size: pd.Index, portfolio_count: int) -> HeatMap:
    by_size = by_size[held.any()[by_size]] if held.any(axis=None) else by_size
    largest = held[by_size[:MAX_HEAT_MAP_ROWS]]
    cell_ratio = largest.size * portfolio_count / MAX_HEAT_MAP_CELLS
    stride = math.ceil(max(len(held) / MAX_HEAT_MAP_COLUMNS, cell_ratio))
    means = largest.groupby(np.arange(len(held)) // stride).mean().set_axis(held.index[::stride])
    means = means[means.mean().sort_values(ascending=False, kind="stable").index]
    magnitudes = np.abs(means.to_numpy()[means.to_numpy() != 0])
    scope = (
        f"The {MAX_HEAT_MAP_ROWS} largest targets"
        if len(by_size) > MAX_HEAT_MAP_ROWS
        else "Targets ever held"
    )
    return HeatMap(
        "Weights over time",
        means.T,
        caption=f"{scope}, sorted by mean weight.",
        half_range=float(np.quantile(magnitudes, 0.98)) if len(magnitudes) else 1,
        format=format_weight,
        wide=True,
    )


def pack_weights(held: pd.DataFrame, portfolio_count: int) -> dict[str, Any]:
    """Quantise weights to multiples of `unit`, delta-encode them by date, and compress them.

    If all dates exceed the page's budget, one in `stride` is kept, and always the last.
    """
    weights = held.to_numpy()
    unit = 1e-4 if np.count_nonzero(weights[-1]) <= 1000 else 1e-5
    stride = math.ceil(weights.size * portfolio_count / MAX_PACKED_CELLS)
    while True:
        rows = np.arange(len(weights))[::-stride][::-1]
        quantized = np.rint(weights[rows] / unit).clip(-1e9, 1e9).astype(np.int32)
        deltas = np.diff(quantized, axis=0, prepend=np.int32(0))
        item_size = next(n for n in (1, 2, 4) if np.abs(deltas).max() < 2 ** (8 * n - 1))
        compressed = zlib.compress(deltas.astype(f"<i{item_size}").tobytes(), level=1)
        size_ratio = len(compressed) * portfolio_count / MAX_PACKED_BYTES
        if size_ratio <= 1 or len(rows) == 1:
            break
        stride = math.ceil(1.2 * stride * size_ratio)
    return {
        "targets": list(held.columns),
        "dayDeltas": np.diff(to_day_numbers(held.index[rows]), prepend=0).tolist(),
        "stride": stride,
        "unit": unit,
        "itemSize": item_size,
        "weightDeltas": base64.b64encode(compressed).decode(),
    }


def _tabulate_targets(result: StrategyResult) -> Table:
    columns = CONTRIBUTION_COLUMNS | {"held": Column("Time held", format_percent)}
    frame, caption = _truncate_contributions(attribution.summarize_targets(result))
    return Table("By target", frame.rename_axis("Target"), columns, caption=caption)


def _build_group_blocks(result: StrategyResult) -> Iterator[Block]:
    """Yield weight and profit by group, for the columns with the fewest values.

    A column with one value, or with another for nearly every target, such as a name, is skipped.
    """
    groups = result.run.groups.reindex(result.held.columns)
    counts = groups.nunique().sort_values(kind="stable")
    is_useful = (counts > 1) & (counts <= max(len(groups) / 2, min(len(groups) - 1, 8)))
    columns = CONTRIBUTION_COLUMNS | {
        "gross": Column("Mean gross weight", format_precise_percent),
        "count": Column("Targets", format_integer),
    }
    for name in counts.index[is_useful][:MAX_GROUP_COUNT]:
        summary = attribution.summarize_groups(result, groups[name])
        frame, caption = _truncate_contributions(summary)
        yield Table(f"By {name}", frame.rename_axis(name), columns, caption=caption, wide=False)
        weights = result.held.T.groupby(groups[name]).sum().T.round(6)
        largest = summary["gross"].nlargest(MAX_GROUP_LINE_COUNT).index.sort_values()
        pane = Pane("", build_column_lines(weights[largest]), percent=True, guides=[0])
        caption = f"The {len(largest)} largest of {len(summary)}." * (len(largest) < len(summary))
        yield from plot_time_series(f"Net weight by {name}", pane, caption=caption)


def _truncate_contributions(frame: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Sort by contribution, and merge the middle rows of a long table. Return it and a caption."""
    frame, count = frame.sort_values("net", ascending=False, kind="stable"), MAX_LISTED_TARGETS // 2
    if len(frame) <= 1.5 * MAX_LISTED_TARGETS:
        return frame, ""
    middle = frame.iloc[count:-count]
    others = middle.agg({key: "mean" if key == "held" else "sum" for key in frame.columns})
    rows = [frame.iloc[:count], others.to_frame(f"{len(middle):,} others").T, frame.iloc[-count:]]
    return pd.concat(rows), f"The top {count} and bottom {count} contributors."
