"""Heat maps, embedded as a PNG with one pixel per cell."""

import base64
import io
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageColor

from gfbacktest.formatting import Formatter, format_value
from gfbacktest.report.axes import Tick, build_date_ticks, to_day_numbers
from gfbacktest.report.blocks import Block
from gfbacktest.report.colors import LIGHT_GRAY, PALETTE

SHADE_COUNT = 12  # on each side of white
ROW_HEIGHT = 15  # pixels
MAX_ROW_LABEL_COUNT = 40
MAX_TOOLTIP_CELL_COUNT = 10_000
MAX_AXIS_CHARACTER_COUNT = 40  # of all column labels together, to fit a phone


@dataclass
class HeatMap(Block):
    """White at `center`, blue at `center + half_range`, and orange at `center - half_range`."""

    frame: pd.DataFrame
    _: KW_ONLY
    x_label: str = ""
    center: float = 0
    half_range: float = 1
    format: Formatter | None = None  # if given, a colour bar is drawn and labelled with it
    marks_maximum: bool = False

    def __post_init__(self) -> None:
        scaled = ((self.frame.to_numpy(dtype=float) - self.center) / self.half_range).clip(-1, 1)
        shades = np.nan_to_num(np.round(SHADE_COUNT * (scaled + 1)), nan=2 * SHADE_COUNT + 1)
        image = Image.fromarray(shades.astype(np.uint8))
        stops = np.array([ImageColor.getrgb(color) for color in (PALETTE[1], "white", PALETTE[0])])
        positions = np.linspace(0, 2, 2 * SHADE_COUNT + 1)
        ramp = np.array([np.interp(positions, range(3), channel) for channel in stops.T], int)
        image.putpalette([*ramp.T.ravel().tolist(), *ImageColor.getrgb(LIGHT_GRAY)])
        image.save(file := io.BytesIO(), "png", compress_level=2)
        self.png = base64.b64encode(file.getvalue()).decode()

    @property
    def tooltip_data(self) -> dict[str, list[Any]] | None:
        """The labels and the formatted cells, unless they would add too much to the page."""
        if self.frame.size > MAX_TOOLTIP_CELL_COUNT or isinstance(
            self.frame.columns, pd.DatetimeIndex
        ):
            return None
        names = self.frame.index.name or "", self.frame.columns.name or self.x_label.split(",")[0]
        rows, columns = (
            [f"{name} {_format_label(label)}".strip() for label in axis]
            for name, axis in zip(names, self.frame.axes, strict=True)
        )
        cells = self.frame.map(self.format or format_value).to_numpy().tolist()
        return {"rows": rows, "columns": columns, "cells": cells}

    @property
    def maximum_box(self) -> tuple[float, ...]:
        """The left, top, width and height of the largest cell, in percent."""
        row_count, column_count = self.frame.shape
        row, column = divmod(int(np.nanargmax(self.frame.to_numpy(dtype=float))), column_count)
        width, height = 100 / column_count, 100 / row_count
        return column * width, row * height, width, height

    @property
    def y_ticks(self) -> list[Tick]:
        count = len(self.frame)
        stride = 1 if count <= MAX_ROW_LABEL_COUNT else math.ceil(2 * count / MAX_ROW_LABEL_COUNT)
        return _center_ticks(list(map(format_value, self.frame.index)), stride)

    @property
    def height(self) -> int:
        return max(ROW_HEIGHT * len(self.y_ticks), 45)

    @property
    def x_ticks(self) -> list[Tick]:
        columns = self.frame.columns
        if isinstance(columns, pd.DatetimeIndex):
            first, last = to_day_numbers(columns[[0, -1]])
            return build_date_ticks(first, max(last, first + 1))
        labels = list(map(format_value, columns.unique(0)))  # the outer level of a MultiIndex
        character_count = len(labels) * (max(map(len, labels)) + 1)
        return _center_ticks(labels, math.ceil(character_count / MAX_AXIS_CHARACTER_COUNT))


def _format_label(label: Any) -> str:
    return " / ".join(map(format_value, label if isinstance(label, tuple) else [label]))


def _center_ticks(labels: list[str], stride: int) -> list[Tick]:
    return [Tick(100 * (n + 0.5) / len(labels), labels[n]) for n in range(0, len(labels), stride)]
