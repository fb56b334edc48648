"""The output of the `data` commands. It must not import pandas, which would slow `data list`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gfbacktest.data.instrument import qualify_name
from gfbacktest.data.names import format_names, match_ticker_spellings, validate_tickers
from gfbacktest.data.store.manifest import (
    INSTRUMENT_TABLE,
    Membership,
    SeriesEntry,
    StoreManifest,
    TableEntry,
    read_manifest,
)
from gfbacktest.diagnostics import Diagnostic, Severity

if TYPE_CHECKING:
    from gfbacktest.data.store.history import History

EMPTY_STORE = "The store is empty. Run `gfbacktest data fetch` or `gfbacktest data import FILE`."
MAX_ROW_COUNT, TRUNCATED_ROW_COUNT = 60, 10  # of the table of changes
MAX_DIAGNOSTIC_COUNT = 10  # beyond this, each code gets one line


def print_changes(
    directory: Path, outcomes: Mapping[str, str], imported: Iterable[History] = ()
) -> None:
    """Print a row for each series, as `imported` or else as stored, and then its warnings."""
    manifest = read_manifest(directory)
    tickers = list(outcomes)[: TRUNCATED_ROW_COUNT if len(outcomes) > MAX_ROW_COUNT else None]
    entries = dict(manifest.series)
    for history in imported:
        key = qualify_name(history.ticker, history.namespace)  # as in "RF (rate)"
        if (key := key if key in outcomes else history.ticker) in tickers:
            entries[key] = history.to_entry()
    if tickers:
        click.echo(_format_table(entries, "outcome", {name: outcomes[name] for name in tickers}))
    if omitted_count := len(outcomes) - len(tickers):
        click.echo(f"and {omitted_count:,} more; `gfbacktest data list` shows all.")
    for line in _format_warnings(manifest, outcomes, MAX_DIAGNOSTIC_COUNT):
        click.echo(line, err=True)


def print_tables(directory: Path, outcomes: Mapping[str, str], tickers: Iterable[str]) -> None:
    """Print a line for each field or instrument table, and which `tickers` have no prices."""
    manifest = read_manifest(directory)
    for name, outcome in outcomes.items():
        click.echo(f"{_describe_table(name, manifest.tables[name])}: {outcome}")
    _print_unpriced(manifest, tickers, "tickers")


def _print_unpriced(manifest: StoreManifest, names: Iterable[str], description: str) -> None:
    priced = manifest.list_names("prices")
    tickers = set(match_ticker_spellings(list(names), priced))
    if priced and (unpriced := sorted(tickers.difference(priced))):
        click.echo(
            f"Note: {len(unpriced):,} of the {len(tickers):,} {description} have no stored prices, "
            f"so a run omits them: {format_names(unpriced)}",
            err=True,
        )


def print_notes(notes: Sequence[Diagnostic]) -> None:
    groups = _group_by_code(notes) if len(notes) > MAX_DIAGNOSTIC_COUNT else [[n] for n in notes]
    for first, *others in groups:
        suffix = f" (and {len(others):,} similar notes)" if others else ""
        click.echo(f"Note: {first}{suffix}", err=True)


def print_members(directory: Path, name: str, outcome: str) -> None:
    """Print a summary of the index, and the members that have no stored prices."""
    manifest = read_manifest(directory)
    membership, priced = manifest.members[name], manifest.list_names("prices")
    click.echo(f"{_describe_members(name, membership)}: {outcome}")
    if not priced:
        return
    first = min(manifest.series[ticker].first for ticker in priced)
    last = max(manifest.series[ticker].last for ticker in priced)
    tickers = [
        t for t, start, end in membership.spells if start <= last and (not end or end > first)
    ]
    _print_unpriced(manifest, tickers, f"members from {first} to {last}")


def print_contents(directory: Path, tickers: Sequence[str]) -> None:
    """Print `tickers` with all their warnings or, if there are none, the whole store."""
    manifest = read_manifest(directory)
    sources = {}
    selected = validate_tickers(tickers, [*manifest.series, *manifest.tables])
    for ticker in (name for name in selected or manifest.series if name in manifest.series):
        names = manifest.series[ticker].origin.list_sources()
        sources[ticker] = ", ".join(names if len(names) <= 3 else [names[0], "...", names[-1]])
    lines = [_format_table(manifest.series, "source", sources)] if sources else []
    for name, entry in manifest.tables.items():
        if name in selected or not selected:
            lines.append(f"{_describe_table(name, entry)}, from {entry.source}")
    for name, membership in () if tickers else manifest.members.items():
        lines.append(f"{_describe_members(name, membership)}, from {membership.source}")
    click.echo("\n".join(lines) or EMPTY_STORE)
    for line in _format_warnings(manifest, sources, None if tickers else MAX_ROW_COUNT):
        click.echo(line)
    restorable = [*manifest.replaced, *manifest.replaced_tables, *manifest.replaced_members]
    if restorable and not tickers:
        click.echo(f"Earlier versions for `data restore`: {', '.join(restorable)}")


def _describe_table(name: str, entry: TableEntry) -> str:
    if name == INSTRUMENT_TABLE:
        return f"Instruments: {entry.ticker_count:,} tickers"
    delay = "" if entry.delay is None else f", delay {entry.delay} days"
    max_age = "" if entry.max_age is None else f", maximum age {entry.max_age} days"
    span = f"{entry.first} to {entry.last}"
    return f"Field {name}: {entry.ticker_count:,} tickers, {span}{delay}{max_age}"


def _describe_members(name: str, membership: Membership) -> str:
    tickers, starts, ends = zip(*membership.spells, strict=True)
    return (
        f"Members of {name}: {len(set(tickers)):,} tickers in {len(tickers):,} intervals since "
        f"{min(starts)}, {ends.count(''):,} still open"
    )


def _group_by_code(diagnostics: Iterable[Diagnostic]) -> list[list[Diagnostic]]:
    groups = defaultdict(list)
    for diagnostic in diagnostics:
        groups[diagnostic.code].append(diagnostic)
    return list(groups.values())


def _format_warnings(
    manifest: StoreManifest, tickers: Iterable[str], max_count: int | None
) -> list[str]:
    """Return the most severe first. Beyond `max_count`, return one line for each code."""
    warnings = [warning for ticker in tickers for warning in manifest.flags.get(ticker, [])]
    warnings.sort(key=lambda warning: -warning.severity)
    if max_count is None or len(warnings) <= max_count:
        return [f"Warning: {warning}" for warning in warnings]
    lines = []
    for first, *others in _group_by_code(warnings):
        listed_count = len(others) if first.severity >= Severity.WARNING else 3
        subjects = format_names([other.subject for other in others], listed_count)
        lines.append(f"Warning: {first}; likewise {subjects}" if others else f"Warning: {first}")
    return [*lines, "Note: `gfbacktest data list TICKER` gives a series' warnings in full."]


def _format_table(
    entries: Mapping[str, SeriesEntry], heading: str, cells: Mapping[str, str]
) -> str:
    """Format a row for each ticker in `cells`, which fills the extra column called `heading`."""
    rows = [["ticker", "kind", "column", "first", "last", "rows", "frequency", heading, "with"]]
    for ticker, cell in cells.items():
        entry = entries[ticker]
        column = " ".join(entry.origin.column.split()) or "-"
        span = [entry.first, entry.last, str(entry.rows), entry.frequency]
        rows.append([ticker, _describe_kind(entry), column, *span, cell, _describe_details(entry)])
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-1] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _describe_kind(entry: SeriesEntry) -> str:
    if entry.instrument.future:
        return "future"
    if entry.instrument.factor or entry.instrument.excess:
        return f"index of {'factor' if entry.instrument.factor else 'excess'} returns"
    return "index of returns" if entry.origin.has_base else entry.origin.kind


def _describe_details(entry: SeriesEntry) -> str:
    instrument = entry.instrument
    details = [
        " ".join(entry.fields),
        instrument.currency,
        instrument.closes and f"closes {instrument.closes}",
        instrument.delay is not None and f"delay {instrument.delay} days",
        instrument.delisted and "delisting return",
    ]
    return "; ".join(detail for detail in details if detail)
