"""Page elements. blocks.html renders each block with the macro named after its class."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.formatting import NOT_AVAILABLE, Formatter, format_value

SHADE_COUNT = 4


@dataclass
class Block:
    """The base of page elements. All text is HTML-escaped when rendered."""

    title: str
    _: KW_ONLY
    caption: str = ""
    wide: bool = False  # a wide block takes a whole row; others share one


class Cell(NamedTuple):
    text: str
    sort_value: float | None
    shade: int  # from -SHADE_COUNT (orange) to SHADE_COUNT (blue)


@dataclass(frozen=True)
class Column:
    label: str
    format: Formatter = format_value
    definition: str = ""  # shown in the glossary under the table
    shade_limit: float = 0  # the magnitude at which a cell's tint saturates; 0: no tint
    is_text: bool = False  # text is left-aligned and may wrap

    def build_cell(self, value: Any) -> Cell:
        estimate = value[0] if isinstance(value, tuple) and value else value
        text, is_number = self.format(value), isinstance(estimate, int | float | np.number)
        if not is_number or math.isnan(estimate) or text == NOT_AVAILABLE:
            return Cell(text, None, 0)
        number = max(-1e300, min(float(estimate), 1e300))  # "over 1,000 bp" is infinite
        intensity = max(-1, min(1, number / self.shade_limit)) if self.shade_limit else 0
        return Cell(text, float(f"{number:.6g}"), round(SHADE_COUNT * intensity))


@dataclass
class Table(Block):
    """The index of `frame` labels the rows, and `columns` selects and describes its columns."""

    frame: pd.DataFrame
    columns: Mapping[Any, Column]
    _: KW_ONLY
    wide: bool = True
    colors: Mapping[str, str] = field(default_factory=dict)  # by row label
    links: Mapping[str, str] = field(default_factory=dict)  # URLs by row label
    sortable: bool = True
    has_glossary: bool = True

    def iter_rows(self) -> Iterator[tuple[str, list[Cell]]]:
        rows = self.frame.reindex(columns=list(self.columns)).to_numpy(dtype=object)
        for label, values in zip(self.frame.index, rows, strict=True):
            cells = map(Column.build_cell, self.columns.values(), values, strict=True)
            yield format_value(label), list(cells)


class Text(Block):
    """A paragraph, whose text is `title`."""


@dataclass
class Code(Block):
    text: str


@dataclass
class Facts(Block):
    """A definition list of (name, text) pairs."""

    facts: Sequence[tuple[str, str]]


@dataclass
class BarList(Block):
    """A horizontal bar chart of positive values."""

    values: pd.Series
    format: Formatter
    color: str


@dataclass
class Gallery(Block):
    """Small blocks, as many per row as fit."""

    blocks: Sequence[Block]


@dataclass
class Panel(Block):
    """A collapsible group of blocks."""

    blocks: Sequence[Block]
    color: str = ""
    open: bool = False


@dataclass
class Section:
    """A section without a title has no heading and no navigation link."""

    title: str
    blocks: Sequence[Block]
    introduction: str = ""
