"""Date x target frames as parquet rows, one for each date and target, and back."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq


def stack_frames(key: Mapping[str, str], columns: Mapping[str, pd.DataFrame]) -> pa.Table:
    """Stack frames with the same dates and targets; `key` adds constant columns."""
    first = next(iter(columns.values()))
    date_count, target_count = first.shape
    constant = np.zeros(first.size, np.int8)
    target = np.tile(np.arange(target_count, dtype=np.int32), date_count)
    return pa.table(
        {"date": first.index.to_numpy("M8[us]").repeat(target_count)}
        | {name: pa.DictionaryArray.from_arrays(constant, [text]) for name, text in key.items()}
        | {"target": pa.DictionaryArray.from_arrays(target, first.columns.tolist())}
        | {name: frame.to_numpy().ravel() for name, frame in columns.items()}
    )


def write_stacked(path: Path, parts: Iterable[pa.Table]) -> None:
    """Write one table of `parts` at a time, so that memory does not grow with their count."""
    parts = iter(parts)
    part: pa.Table | None = next(parts)
    assert part is not None
    keys = [field.name for field in part.schema if not pa.types.is_floating(field.type)]
    options = {"use_dictionary": keys, "write_statistics": keys[1:-1], "store_schema": False}
    with pq.ParquetWriter(str(path), part.schema, **options) as writer:
        while part is not None:
            writer.write_table(part)
            part = next(parts, None)


def read_frame(
    file: pa.NativeFile, key: Mapping[str, str], column: str, targets: list[str]
) -> pd.DataFrame:
    """Read `column` of the rows that match `key` as a date x target frame."""
    matches = pq.filters_to_expression([(name, "==", text) for name, text in key.items()])
    groups = ds.ParquetFileFormat().make_fragment(file).subset(matches).row_groups
    bounds = {name: {"min": text, "max": text} for name, text in key.items()}
    if all(bounds.items() <= group.statistics.items() for group in groups):
        # `write_stacked` gives each key its own row groups; a filter takes ten times as long.
        rows = pq.ParquetFile(file).read_row_groups([g.id for g in groups], ["date", column])
    else:
        rows = pq.read_table(file, columns=["date", column], filters=matches)
    dates = pd.DatetimeIndex(rows["date"].to_numpy()[:: len(targets)], name="date")
    return pd.DataFrame(rows[column].to_numpy().reshape(-1, len(targets)), dates, targets)
