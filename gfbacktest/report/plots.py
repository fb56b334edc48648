"""Line plots as SVG paths, for both print and screen. plots.js adds zoom and tooltips.

A path's integer coordinates are the data: x is in multiples of the plot's `step` (days since 1970
for dates), and y in multiples of the pane's. Labels are HTML, so their size is fixed at any width.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, reduce
from itertools import cycle
from typing import Any, Literal

import numpy as np
import pandas as pd

from gfbacktest.report.axes import Tick, build_date_ticks, build_value_ticks, to_day_numbers
from gfbacktest.report.blocks import Block
from gfbacktest.report.colors import PALETTE

RESOLUTION = 100_000  # integer coordinates per axis
Y_MARGIN = 0.05  # of a pane's data range, above and below
MAX_STATIC_DATE_COUNT = 500
MAX_ZOOM_POINT_COUNT = 120_000  # per plot: two panes of ten daily lines for 24 years
SEGMENT_COUNT = 30  # a downsampled, zoomable line keeps each segment's extremes


@dataclass(frozen=True)
class Line:
    """`values` is indexed by date or by number. `bounds` has each value's `low` and `high`."""

    name: str
    color: str
    values: pd.Series
    style: Literal["solid", "dashed", "dots", "marked", "bars"] = "solid"
    bounds: pd.DataFrame | None = None
    visible: bool = True


@dataclass(frozen=True)
class Pane:
    """Lines on one y axis. `guides` are y values that get a dashed line and stay in view."""

    label: str
    lines: Sequence[Line]
    height: int = 190  # pixels
    _: KW_ONLY
    percent: bool = False
    log: bool = False
    guides: Sequence[float] = ()
    has_ticks: bool = True

    def to_axis_values(self, values: pd.Series | pd.DataFrame) -> np.ndarray:
        array = values.to_numpy(dtype=float)
        array = np.where(np.isfinite(array) & ((array > 0) | (not self.log)), array, np.nan)
        return np.log(array) if self.log else array

    def _compute_range(self, lines: Sequence[Line]) -> tuple[float, float]:
        tables = [table for line in lines for table in (line.values, line.bounds)]
        arrays = [self.to_axis_values(table).ravel() for table in tables if table is not None]
        values = np.concatenate([*arrays, self.guides])
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if len(values) else (0, 0)
        margin = Y_MARGIN * max(high - low, 0.02 * abs(high)) or Y_MARGIN
        return low - margin, high + margin

    @cached_property
    def range(self) -> tuple[float, float]:
        return self._compute_range([line for line in self.lines if line.visible])

    @cached_property
    def step(self) -> float:
        low, high = self._compute_range(self.lines)
        step = max(high - low, abs(low), abs(high)) / RESOLUTION
        return min(step, 1e-4) if self.log else step

    @property
    def ticks(self) -> list[Tick]:
        if not self.has_ticks:
            return []
        return build_value_ticks(*self.range, max(self.height // 24, 4), self.percent, self.log)


@dataclass
class Plot(Block):
    """Stacked panes that share an x axis of dates or numbers. `x_names` replaces numeric ticks."""

    panes: Sequence[Pane]
    _: KW_ONLY
    x_label: str = ""
    x_names: Mapping[Any, str] = field(default_factory=dict)
    zoomable: bool = False
    has_legend: bool = True

    @cached_property
    def lines(self) -> list[Line]:
        return [line for pane in self.panes for line in pane.lines if len(line.values)]

    @property
    def is_empty(self) -> bool:
        return not any(line.values.count() for line in self.lines)

    @cached_property
    def is_dated(self) -> bool:
        return isinstance(self.lines[0].values.index, pd.DatetimeIndex)

    @cached_property
    def legend(self) -> dict[str, Line]:
        return {line.name: line for line in self.lines}

    def _to_x_values(self, line: Line) -> np.ndarray:
        index = line.values.index
        return to_day_numbers(index) if self.is_dated else index.to_numpy(dtype=float)

    @cached_property
    def range(self) -> tuple[float, float]:
        values = np.concatenate(list(map(self._to_x_values, self.lines)))
        low, high = values.min(), values.max()
        has_markers = any(line.style in ("dots", "marked") for line in self.lines)
        margin = (0.04 * has_markers * (high - low)) if high > low else 1
        return low - margin, high + margin

    @cached_property
    def step(self) -> float:
        return 1 if self.is_dated else (self.range[1] - self.range[0]) / RESOLUTION

    @property
    def x_ticks(self) -> list[Tick]:
        low, high = self.range
        if self.is_dated:
            return build_date_ticks(low, high)
        named = [Tick(100 * (x - low) / (high - low), name) for x, name in self.x_names.items()]
        stride = math.ceil(sum(len(name) + 1 for name in self.x_names.values()) / 40) or 1
        return named[::stride] or build_value_ticks(low, high, 6)

    @property
    def x_scale(self) -> dict[str, Any]:
        """What plots.js needs to label a point on a numeric axis."""
        return {"step": self.step, "label": self.x_label, "names": list(self.x_names.items())}

    def format_view_box(self, pane: Pane) -> str:
        (left, right), (low, high) = np.divide(self.range, self.step), pane.range
        box = left, -high / pane.step, right - left, (high - low) / pane.step
        return " ".join(f"{number:.1f}" for number in box)

    def encode_line(self, pane: Pane, line: Line) -> dict[str, str]:
        """Return SVG path data for each part of `line`, by CSS class."""
        x, y = self._to_x_values(line) / self.step, -pane.to_axis_values(line.values) / pane.step
        paths = {}
        if line.bounds is not None:
            bounds = -pane.to_axis_values(line.bounds[["low", "high"]]) / pane.step
            bars = np.column_stack([x, bounds])
            bars = bars[np.isfinite(bars).all(axis=1)].round().astype(int)
            paths["range"] = "".join("M{} {}V{}".format(*bar) for bar in bars)
        if line.style != "dots":
            paths["solid" if line.style == "marked" else line.style] = encode_path(x, y)
        if line.style in ("dots", "marked"):
            points = np.column_stack([x, y])[np.isfinite(y)].round().astype(int)
            paths["dots"] = "".join("M{} {}l0 0".format(*point) for point in points)
        return paths


def build_column_lines(frame: pd.DataFrame) -> list[Line]:
    """Return a line for each column, in the palette's colours."""
    return [Line(str(name), color, frame[name]) for name, color in zip(frame, cycle(PALETTE))]


def encode_path(x: np.ndarray, y: np.ndarray) -> str:
    """Return SVG path data in relative integer moves, with a gap wherever `y` is missing."""
    rows = np.flatnonzero(np.isfinite(y))
    points = np.column_stack([x, y])[rows].round().astype(int)
    subpaths = []
    for subpath in np.split(points, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else []:
        moves = " ".join(map(str, np.diff(subpath, axis=0).ravel().tolist()))
        subpaths.append(f"M{subpath[0, 0]} {subpath[0, 1]}l{moves or '0 0'}")
    return "".join(subpaths)


def plot_time_series(title: str, *panes: Pane, plot_count: int = 1, **options: Any) -> list[Plot]:
    """Return the plot in a list, which is empty if there are no values.

    Long lines are downsampled to some of their dates, with unchanged values. `plot_count` plots
    share one budget of `MAX_ZOOM_POINT_COUNT` points.
    """
    plot = Plot(title, panes, **options)
    if plot.is_empty:
        return []
    dates = reduce(pd.Index.union, (line.values.index for line in plot.lines))
    zoom_date_count = plot.zoomable * MAX_ZOOM_POINT_COUNT // (plot_count * len(plot.lines))
    stride = math.ceil(len(dates) / max(zoom_date_count, MAX_STATIC_DATE_COUNT))
    if stride == 1:
        return [plot]
    mask = np.arange(len(dates)) % stride == 0
    for line in plot.lines:
        extremes = _find_extremes(line.values, SEGMENT_COUNT if plot.zoomable else 1)
        mask[dates.get_indexer(extremes)] = True

    def downsample_line(line: Line) -> Line:
        return replace(line, values=line.values[mask[dates.get_indexer(line.values.index)]])

    downsampled = [replace(pane, lines=list(map(downsample_line, pane.lines))) for pane in panes]
    note = f" Downsampled to one date in {stride}, plus peaks and troughs." * plot.zoomable
    return [replace(plot, panes=downsampled, caption=plot.caption + note)]


def _find_extremes(values: pd.Series, segment_count: int) -> pd.Index:
    """Return the dates of the first and last values, and of each segment's minimum and maximum."""
    array = values.to_numpy(dtype=float)
    rows = np.flatnonzero(np.isfinite(array))
    segments = [segment for segment in np.array_split(rows, segment_count) if len(segment)]
    extremes = [s[select(array[s])] for s in segments for select in (np.argmin, np.argmax)]
    return values.index.take([*rows[:1], *rows[-1:], *extremes])


@dataclass
class Sparklines(Block):
    """Small (name, x, y) curves on one y scale, each centred in a 100 x 100 box."""

    curves: Sequence[tuple[str, np.ndarray, np.ndarray]]
    color: str

    def __post_init__(self) -> None:
        y_range = max(np.ptp(y) for _, _, y in self.curves) or 1
        self.paths = []
        for name, x, y in self.curves:
            scaled_x = 100 * (x - x.min()) / (np.ptp(x) or 1)
            scaled_y = 50 - 90 * (y - (y.min() + y.max()) / 2) / y_range
            self.paths.append((name, encode_path(scaled_x, scaled_y)))
