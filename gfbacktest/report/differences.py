"""The options, code and data that differ between runs, as display text."""

from collections.abc import Iterator, Mapping
from typing import Any

from gfbacktest.config import RUNTIME_OPTIONS
from gfbacktest.formatting import format_list
from gfbacktest.results import Run

HASH_LENGTH = 8
MAX_LISTED_SERIES = 5


def find_differences(runs: Mapping[str, Run]) -> dict[str, dict[str, str]]:
    """Return {item: {run label: text}} for each item whose value differs between `runs`."""
    # Each release hashes code in its own way, so code hashes are comparable only within one.
    include_code = len({run.manifest.release for run in runs.values()}) == 1
    differences = _select_differing(
        {label: dict(_iter_properties(run, include_code)) for label, run in runs.items()}
    )
    hashes = _select_differing({label: run.manifest.data.hashes for label, run in runs.items()})
    if len(hashes) > MAX_LISTED_SERIES:
        hashes = {f"{len(hashes)} series": next(iter(hashes.values()))}
    for name, by_run in hashes.items():
        texts = {label: f"hash {digest[:HASH_LENGTH]}" for label, digest in by_run.items()}
        differences[f"Data: values of {name}"] = texts
    return {
        name: {label: _format_item(value, list(by_run.values())) for label, value in by_run.items()}
        for name, by_run in differences.items()
    }


def _select_differing(items: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Transpose {run label: {item: value}}, and keep the items whose values are not all equal."""
    values: dict[str, dict[str, Any]] = {}
    for label, run_items in items.items():
        for name, value in run_items.items():
            values.setdefault(name, {})[label] = value
    return {
        name: by_run
        for name, by_run in values.items()
        if any(value != next(iter(by_run.values())) for value in by_run.values())
    }


def _iter_properties(run: Run, include_code: bool) -> Iterator[tuple[str, Any]]:
    manifest, data = run.manifest, run.manifest.data
    dates = {"start": data.first, "end": data.last, "first_test": manifest.folds[0].test[0]}
    options = manifest.settings.to_dict(exclude={*RUNTIME_OPTIONS, "strategies"})
    for key, value in (options | dates).items():
        yield f"--{key.replace('_', '-')}", value
    records = [record for record in manifest.strategies if record.kind != "baseline"]
    yield "Strategies", sorted(record.name for record in records)
    for record in records if include_code else ():
        yield f"Code of {record.name}", f"hash {record.hash[:HASH_LENGTH]}"
    for library, version in manifest.versions.items():
        yield f"Version of {library}", version
    yield "Data: dates", f"{data.first} to {data.last}, {data.rows:,} rows"
    yield "Data: series", sorted(data.hashes)


def _format_item(value: Any, all_values: list[Any]) -> str:
    """Format a long list as its length and the names that some other run lacks."""
    if isinstance(value, list) and len(value) > MAX_LISTED_SERIES:
        shared = set(value).intersection(*all_values)
        distinct = [name for name in value if name not in shared]
        return f"{len(value):,}" + (f", with {format_list(distinct)}" if distinct else "")
    return format_setting(value)


def format_setting(value: Any, max_count: int = 30) -> str:
    """Format an option's JSON value, with at most `max_count` items of a list."""
    match value:
        case bool():
            return "yes" if value else "no"
        case None | "" | []:
            return "not set"
        case dict():
            return ", ".join(f"{name} {format_setting(item)}" for name, item in value.items())
        case list():
            return format_list(list(map(str, value)), max_count)
        case float():
            return f"{value:,.12g}"
    return str(value)
