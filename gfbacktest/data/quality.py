"""Data quality checks on a table of prices. Nothing here changes a price."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.data.calendar.sessions import (
    SATURDAY,
    count_weekdays_between,
    to_day_numbers,
    to_iso_date,
    to_weekday,
)
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.names import format_names
from gfbacktest.data.splits import has_large_move, is_split_sized, mask_small_splits
from gfbacktest.diagnostics import MAX_LISTED_SUBJECTS, Diagnostic, Severity

MIN_STALE_ROWS = 5
MIN_GAP_WEEKDAYS = 5
# The longest median step, in days, of each frequency.
MAX_STEP_DAYS = {"daily": 4, "weekly": 10, "fortnightly": 20, "monthly": 45, "quarterly": 135}
PERIOD_START = "bars may be timestamped at period start; each is treated as available at period end"
# For each kind of diagnostic: its severity, its template for one series, and that for several.
KINDS = {
    "possible_split": (
        Severity.DATA_ERROR,
        "possible unadjusted split on {prices}",
        "possible unadjusted splits",
    ),
    "large_move": (
        Severity.WARNING,
        "a split-sized move, treated as a real return: {detail}",
        "split-sized moves, treated as real returns",
    ),
    "other_exchange": (
        Severity.WARNING,
        "it may close on another exchange, so from {date} it is read a row late; give its closing "
        "time with {option} to align it from the first row",
        "their holidays indicate another exchange, so from then on they are read a row late (give "
        "closing times with {option} to align them from the first row)",
    ),
    "stale_price": (
        Severity.NOTICE,
        "stale price: {price:g} for {row_count} rows from {date}",
        f"the same price for {MIN_STALE_ROWS} rows or more",
    ),
    "gap": (Severity.NOTICE, "gap: no price between {start} and {end}", "gaps with no price"),
    "early_end": (
        Severity.NOTICE,
        "ends on {date}, before other series",
        "they end before other series",
    ),
    "missing_days": (
        Severity.INFO,
        "gap or different calendar: no price on {date}, when other series have one",
        "no price on days when other series have one",
    ),
    "extra_days": (
        Severity.INFO,
        "different calendar: a price on {date}, when most series have none",
        "prices on days when most series have none",
    ),
    "period_start_bars": (Severity.INFO, PERIOD_START, PERIOD_START),
    "not_daily": (Severity.INFO, "not daily: the rows are {detail}", "not daily"),
}


def make_diagnostic(kind: str, ticker: str = "", count: int = 1, **values: Any) -> Diagnostic:
    """Describe the first or worst of `count` occurrences. A summary keeps the value `detail`."""
    severity, template, _ = KINDS[kind]
    template += f" (and {count - 1:,} more)" if count > 1 else ""
    return Diagnostic(f"data.{kind}", severity, ticker, template, {"count": count, **values})


def check_prices(close: pd.DataFrame, instruments: Mapping[str, Instrument]) -> list[Diagnostic]:
    """Find gaps, stale prices, possible splits, non-daily series and differing calendars."""
    days, table = to_day_numbers(close.index), close.to_numpy(float).T
    masks = ~np.isnan(table)
    price_counts, listed_counts = masks.sum(axis=0), mask_first_to_last(masks.T).sum(axis=1)
    is_trading_day = (price_counts > 0) & (2 * price_counts >= listed_counts)
    by_mask: dict[bytes, tuple[np.ndarray, list[Diagnostic]]] = {}
    diagnostics: list[Diagnostic] = []
    for ticker, column, has_price in zip(map(str, close.columns), table, masks, strict=True):
        if (key := np.packbits(has_price).tobytes()) not in by_mask:
            by_mask[key] = days[has_price], list(_check_dates(days, has_price, is_trading_day))
        price_days, date_diagnostics = by_mask[key]
        prices, instrument = column[has_price], instruments.get(ticker) or Instrument()
        diagnostics += [
            replace(diagnostic, subject=ticker)
            for diagnostic in (
                *_check_moves(price_days, prices, instrument),
                *_check_staleness(price_days, prices),
                *date_diagnostics,
            )
            if diagnostic.code != "data.early_end" or not instrument.delisted
        ]
    return diagnostics


def summarize_by_code(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return one diagnostic per code, the most severe first. A warning names all its series."""
    by_code: dict[str, list[Diagnostic]] = {}
    for diagnostic in diagnostics:
        by_code.setdefault(diagnostic.code, []).append(diagnostic)
    summaries = map(_summarize_group, by_code.values())
    return sorted(summaries, key=lambda summary: -summary.severity)


def _summarize_group(group: list[Diagnostic]) -> Diagnostic:
    first = group[0]
    if len(group) == 1:
        return first
    labels = [
        f"{d.subject} ({d.values['detail']})" if "detail" in d.values else d.subject for d in group
    ]
    lists_all = first.severity >= Severity.WARNING or len(group) <= MAX_LISTED_SUBJECTS + 1
    values = {
        "tickers": [diagnostic.subject for diagnostic in group],
        "labels": format_names(labels, len(group) if lists_all else MAX_LISTED_SUBJECTS),
    }
    template = KINDS[first.code.removeprefix("data.")][2].format_map(first.values) + ": {labels}"
    return Diagnostic(first.code, first.severity, f"{len(group):,} series", template, values)


def infer_frequency(days: np.ndarray) -> str:
    """Return a word such as "daily" or "weekly", from the median step between sorted dates."""
    return _classify_step(_compute_median_step(np.diff(days) / np.timedelta64(1, "D")))


def mask_first_to_last(present: np.ndarray) -> np.ndarray:
    """Return True from each column's first True to its last."""
    if not len(present):
        return present
    rows = np.arange(len(present), dtype=np.int32).reshape(-1, *[1] * (present.ndim - 1))
    start, stop = present.argmax(axis=0), len(present) - present[::-1].argmax(axis=0)
    stop = np.where(present.any(axis=0), stop, 0)
    return (rows >= start.astype(np.int32)) & (rows < stop.astype(np.int32))


def _classify_step(step: float) -> str:
    return next((name for name, limit in MAX_STEP_DAYS.items() if step <= limit), "yearly")


def _compute_median_step(steps: np.ndarray) -> float:
    return float(np.median(steps)) if 2 * (steps == 1).sum() <= len(steps) > 0 else 1.0


def _check_moves(
    days: np.ndarray, prices: np.ndarray, instrument: Instrument
) -> Iterator[Diagnostic]:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = prices[1:] / prices[:-1]
        if not has_large_move(ratios):
            return
        is_small_split = not instrument.adjusted and mask_small_splits(prices)
        rows = np.flatnonzero(is_split_sized(ratios) | is_small_split)
    moves = {to_iso_date(days[row + 1]): row for row in rows}
    moves = {day: row for day, row in moves.items() if day not in instrument.splits}
    if moves:
        yield make_diagnostic(
            "large_move" if instrument.adjusted else "possible_split",
            dates=list(moves),
            detail=", ".join(f"{ratios[row] - 1:+.0%} on {day}" for day, row in moves.items()),
            prices="; ".join(
                f"{day}: {prices[r]:g} to {prices[r + 1]:g}" for day, r in moves.items()
            ),
        )


def _check_staleness(days: np.ndarray, prices: np.ndarray) -> Iterator[Diagnostic]:
    if np.count_nonzero(prices[1:] == prices[:-1]) < MIN_STALE_ROWS - 1:
        return
    starts = np.flatnonzero(np.diff(prices, prepend=np.nan) != 0)
    lengths = np.diff(starts, append=len(prices))
    if count := int((lengths >= MIN_STALE_ROWS).sum()):
        row = starts[lengths.argmax()]
        price, row_count, date = float(prices[row]), int(lengths.max()), to_iso_date(days[row])
        yield make_diagnostic(
            "stale_price", count=count, price=price, row_count=row_count, date=date
        )


def _check_dates(
    days: np.ndarray, has_price: np.ndarray, is_trading_day: np.ndarray
) -> Iterator[Diagnostic]:
    """Yield the diagnostics that depend only on which days have a price."""
    rows = np.flatnonzero(has_price)
    if len(rows) < 2:
        return
    price_days = days[rows]
    steps = np.diff(price_days)
    frequency = _classify_step(median_step := _compute_median_step(steps))
    if frequency != "daily":
        gaps = np.flatnonzero(steps > 1.6 * median_step)
    elif (to_weekday(price_days[:500]) >= SATURDAY).mean() > 0.25:  # seven days, with no holidays
        gaps = np.flatnonzero(steps > 1)
    else:
        gaps = np.flatnonzero(steps > MIN_GAP_WEEKDAYS)
        weekday_counts = count_weekdays_between(price_days[gaps], price_days[gaps + 1])
        gaps = gaps[weekday_counts >= MIN_GAP_WEEKDAYS]
    if len(gaps):
        row = gaps[steps[gaps].argmax()]
        start, end = map(to_iso_date, price_days[row : row + 2])
        yield make_diagnostic("gap", count=len(gaps), start=start, end=end)
    if frequency != "daily":
        yield make_diagnostic("not_daily", detail=frequency)
        return
    listed = slice(rows[0], rows[-1])
    if len(missing := days[listed][(is_trading_day & ~has_price)[listed]]):
        yield make_diagnostic("missing_days", count=len(missing), date=to_iso_date(missing[0]))
    if len(extra := days[has_price & ~is_trading_day]):
        yield make_diagnostic("extra_days", count=len(extra), date=to_iso_date(extra[0]))
    if is_trading_day[rows[-1] + 1 :].sum() >= MIN_GAP_WEEKDAYS:
        yield make_diagnostic("early_end", date=to_iso_date(price_days[-1]))
