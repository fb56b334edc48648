"""CSV that is safe against formula injection: a name such as =1+1 stays text in a spreadsheet."""

from collections.abc import Iterable
from typing import IO

import pandas as pd

_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


def escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_ESCAPED_PREFIXES) else cell


def to_csv(table: pd.DataFrame) -> str:
    by_index = table.set_axis(range(table.shape[1]), axis=1)  # names may repeat
    for index, cells in by_index.select_dtypes(["object", "string"]).items():
        by_index[index] = cells.map(escape_formula)
    header = [str(escape_formula(name)) for name in table.columns]
    return by_index.to_csv(header=header, index=False, lineterminator="\n")


def from_csv(file: IO[bytes], text_columns: Iterable[str]) -> pd.DataFrame:
    """Read the output of `to_csv`. Cells in `text_columns` stay text, even "0" and "NA"."""
    converters = dict.fromkeys(text_columns, lambda cell: cell.removeprefix("'"))
    return pd.read_csv(file, converters=converters, keep_default_na=False, na_values=[""])
