"""Checksums of the data behind a signal, and how that data has changed since."""

import zlib
from collections.abc import Iterable, Iterator
from datetime import date

import numpy as np
import pandas as pd

from gfbacktest.data.calendar.sessions import to_day_numbers
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.names import format_names

# By field and series name: the series' last date, and its checksum up to that date.
Checksums = dict[str, dict[str, tuple[date, int]]]
MEMBERS = "members"
FIELD_LABELS = {
    "close": "prices",
    "rates": "rates",
    "indicators": "indicators",
    "fx": "exchange rates",
}
MAX_LISTED_NAMES = 5


def compute_checksums(dataset: Dataset, day: pd.Timestamp, members: str | None) -> Checksums:
    """Cover every close, rate and indicator up to `day`, and the other fields that were read."""
    read_fields = [
        name
        for fields in (dataset.fields, dataset.custom_fields)
        for name in getattr(fields, "computed", fields)
    ]
    checksums: Checksums = {
        field: {
            name: (days[-1].astype("M8[D]").item(), _hash_series(days, values))
            for name, days, values in _iter_series(dataset, field, day)
        }
        for field in dict.fromkeys([*FIELD_LABELS, *read_fields])
    }
    if members:
        checksums[MEMBERS] = {members: (day.date(), _hash_members(dataset, members, day))}
    return checksums


def describe_changes(
    checksums: Checksums, dataset: Dataset, day: pd.Timestamp, priority_names: Iterable[str]
) -> list[str]:
    """Describe how the data up to `day` differs from `checksums`; list `priority_names` first."""
    changes: dict[str, list[str]] = {}
    for field, logged in checksums.items():
        if field == MEMBERS:
            for name, (_, checksum) in logged.items():
                if name not in dataset.members or _hash_members(dataset, name, day) != checksum:
                    changes["members were revised"] = [name]
            continue
        label = FIELD_LABELS.get(field, f"{field} values")
        current = {name: (days, values) for name, days, values in _iter_series(dataset, field, day)}
        for name in logged | current:
            if name not in current or name not in logged:
                change = "were removed" if name in logged else "were imported after the signal"
            else:
                (last_date, checksum), (days, values) = logged[name], current[name]
                count = days.searchsorted(np.datetime64(last_date, "D").astype(int), side="right")
                if _hash_series(days[:count], values[:count]) != checksum:
                    change = "were revised"
                elif count < len(days):
                    change = "up to that day arrived after the signal"
                else:
                    continue
            changes.setdefault(f"{label} {change}", []).append(name)
    priority_names = set(priority_names)
    for names in changes.values():
        names.sort(key=lambda name: name not in priority_names)
    return [
        f"{change}: {format_names(names, MAX_LISTED_NAMES)}" for change, names in changes.items()
    ]


def _iter_series(
    dataset: Dataset, field: str, day: pd.Timestamp
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    if field in dataset.custom_fields:
        frame = dataset.custom_fields[field].values
    elif field in dataset.fields:
        frame = dataset.fields[field]
    elif field in FIELD_LABELS:
        frame = getattr(dataset, field)
    else:
        return
    frame = frame.loc[:day]
    days = to_day_numbers(pd.DatetimeIndex(frame.index))
    for name, values in zip(frame.columns, frame.to_numpy(float).T, strict=True):
        if (has_value := ~np.isnan(values)).any():
            yield name, days[has_value], values[has_value]


def _hash_series(days: np.ndarray, values: np.ndarray) -> int:
    return zlib.crc32(values.tobytes(), zlib.crc32(days.tobytes()))


def _hash_members(dataset: Dataset, name: str, day: pd.Timestamp) -> int:
    spells = dataset.members[name]
    spells = spells[~(spells["start"] > day)].assign(end=spells["end"].where(spells["end"] <= day))
    return zlib.crc32("".join(sorted(spells.to_csv(index=False).splitlines())).encode())
