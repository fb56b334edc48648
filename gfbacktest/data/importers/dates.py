"""The date syntax shared by every kind of file. The day-month order is inferred per column."""

import datetime
import re
from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gfbacktest.data.importers.cells import (
    LETTER,
    SPACES,
    contains_substring,
    is_nonempty,
    match_cells,
    normalize_unicode,
)
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.timestamps import to_trading_dates
from gfbacktest.errors import UserError

_ZONE = r"(?:[a-z]{1,4})?(?:[-+]\d\d:?\d*)?"
_TIME = rf"[-T,_{SPACES}]+\d\d?:\d\d(?::[\d.]+)?[{SPACES}]?(?:[ap]m)? ?{_ZONE}"
_TIME_GROUPS = (
    rf"(?i)(?P<hour>\d\d?):(?P<minute>\d\d)(?::[\d.]+)?[{SPACES}]?(?P<meridiem>[ap]m)? ?"
    r"(?P<zone>z|utc|gmt)?(?:(?P<sign>[-+])(?P<offset_hour>\d\d):?(?P<offset_minute>\d\d)?)?"
)
_SEPARATOR = rf"[-/.,'{SPACES}]"
_WORDS = rf"(?:{_SEPARATOR}*{LETTER}+){{1,3}}{_SEPARATOR}*"
_NUMERIC_DAY = rf"\d{{1,4}}[-/.年년{SPACES}] ?\d\d?[-/.月월{SPACES}] ?\d{{1,4}}"
_NAMED_DAY = rf"\d{{1,4}}{_WORDS}\d{{1,4}}|{_WORDS}\d\d?(?:st|nd|rd|th)?{_SEPARATOR}+\d{{2,4}}"
_WEEKDAY = rf"(?:{LETTER}+{_SEPARATOR}+)?"
_DAY = rf"{_WEEKDAY}(?:{_NUMERIC_DAY}|{_NAMED_DAY})[.( ]*{LETTER}*[.)]?(?:{_TIME})?"
_MONTH = rf"\d{{4}}[-/M年]\d\d?月?|\d\d?[-/]\d{{4}}|{_WORDS}\d{{4}}|\d{{4}}{_WORDS}"
_YYYYMM = r"(?:18|19|20)\d\d(?:0[1-9]|1[0-2])"
_YEAR_DOT_MONTH = r"(?:18|19|20)\d\d[.,](?:0[1-9]|1[0-2]?)"  # as a number, so October is 1990.1
_QUARTER = r"\d{4}[-/: ]?q[1-4]|q[1-4][-/ ]?\d{4}"
_SIX_DIGITS = r"\d{6}"  # such as 240131
_YYYYMMDD = rf"{_YYYYMM}[0-3]\d(?:\.0|{_TIME})?"
_SERIAL = r"[1-6]\d{4}(?:[.,]\d+)?"  # a spreadsheet's days since 1899-12-30
_EPOCH = r"\d{9,10}(?:\d{3}){0,3}(?:\.0)?"  # Unix time, in any unit from seconds to nanoseconds
# These match a date pattern but are not dates: 1e5, RUT2000, 7203.T, 1250 USD.
_FALSE_POSITIVE = r"[\d.,]+e[-+]?\d+|[a-z]+\d+|\d+[.\s]?[a-z]{1,3}"

NUMERIC_DATE = f"{_YYYYMMDD}|{_SIX_DIGITS}|{_YEAR_DOT_MONTH}|{_SERIAL}|{_EPOCH}"
ANY_DATE = f"{_DAY}|{_MONTH}|{_QUARTER}|{NUMERIC_DATE}"

MONTH_NAMES = [pd.Timestamp(2000, month, 1).month_name().lower() for month in range(1, 13)]
YMD_POSITIONS = {"dmy": [2, 1, 0], "mdy": [2, 0, 1], "ymd": [0, 1, 2]}
PERIOD_DAYS = (7, 14, 30.5, 91)
NO_DATE = np.datetime64("NaT", "D")
ONE_DAY, ONE_MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")


def is_text_date(cells: pa.Array) -> np.ndarray:
    """Return a mask of the cells that match a date pattern and cannot be a plain number."""
    return match_cells(cells, f"{_DAY}|{_MONTH}|{_QUARTER}") & ~match_cells(cells, _FALSE_POSITIVE)


def parse_dates(cells: pa.Array, options: ImportOptions, source: str) -> np.ndarray:
    """Return each cell's trading date, or NaT. A month or a quarter maps to its last day.

    Raises:
        UserError: If the dates are ambiguous. The message starts with `source`.
    """
    encoded = cells.dictionary_encode()
    distinct = normalize_unicode(encoded.dictionary)
    try:
        if (dates := _parse_iso_dates(distinct)) is None:
            dates = _parse_dominant_format(distinct, options)
    except UserError as error:
        raise UserError(f"{source}: {error}") from error
    return dates[encoded.indices.to_numpy()]


def _parse_iso_dates(cells: pa.Array) -> np.ndarray | None:
    """Fast path for a column in which every cell with a digit is an ISO date, else None."""
    is_iso = match_cells(cells, r"(?:1[7-9]|2[01])\d\d-\d\d-\d\d")
    if not match_cells(cells.filter(~is_iso), r"\D*").all():
        return None
    dates = np.full(len(cells), NO_DATE)
    try:
        dates[is_iso] = cells.filter(is_iso).cast(pa.date32()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return dates


def _parse_dominant_format(cells: pa.Array, options: ImportOptions) -> np.ndarray:
    is_quarter = match_cells(cells, _QUARTER)
    is_month = match_cells(cells, f"{_MONTH}|{_YEAR_DOT_MONTH}") & ~is_quarter
    is_day = match_cells(cells, f"{_DAY}|{_YYYYMMDD}") & ~is_month & ~is_quarter
    if (is_six_digits := match_cells(cells, _SIX_DIGITS)).any():
        is_yyyymm = match_cells(cells, _YYYYMM)  # 200103 is March 2001, or 3 January 2020
        if not options.date_order and is_yyyymm[is_six_digits].mean() > 0.9:
            is_month |= is_yyyymm
        else:
            is_day |= is_six_digits
    masks = {
        _parse_days: is_day,
        _parse_months: is_month,
        _parse_quarters: is_quarter,
        _parse_serials: match_cells(cells, _SERIAL),
        _parse_epochs: match_cells(cells, _EPOCH),
    }
    # Only the first rows count, so that a second table below cannot change the format.
    parser, mask = max(masks.items(), key=lambda item: item[1][:1000].sum())
    dates = np.full(len(cells), NO_DATE)
    if mask.any():
        dates[mask] = parser(cells.filter(mask), options)
    return dates


def _parse_serials(cells: pa.Array, options: ImportOptions) -> np.ndarray:
    serials = np.array([int(cell[:5]) for cell in cells.to_pylist()])
    dates = np.datetime64("1899-12-30") + serials * ONE_DAY
    if dates.min() > np.datetime64("today") + 366 * ONE_DAY:
        raise UserError(
            f"the date {cells[0]} would be {dates[0]} as a spreadsheet serial. If it has lost a "
            "leading zero, write the dates in full."
        )
    return dates


def _parse_epochs(cells: pa.Array, options: ImportOptions) -> np.ndarray:
    epochs = cells.cast(pa.float64()).to_numpy()
    seconds = epochs / 1000 ** ((np.log10(epochs.clip(min=1e8)) - 8) // 3)
    timestamps = pd.to_datetime(seconds, unit="s", utc=True)
    return to_trading_dates(timestamps, options.timezone).to_numpy().astype("M8[D]")


def _parse_quarters(cells: pa.Array, options: ImportOptions) -> np.ndarray:
    pairs = [_split_tokens(text)[0] for text in cells.to_pylist()]
    return _to_month_ends([(max(pair), 3 * min(pair)) for pair in pairs])


def _parse_months(cells: pa.Array, options: ImportOptions) -> np.ndarray:
    cells = pc.replace_substring_regex(cells, r"^(\d{4})[.,]1$", r"\1-10")
    cells = pc.replace_substring_regex(cells, r"^(\d{4})(\d\d)$", r"\1-\2")
    parts = _resolve_month_names(cells.to_pylist(), part_count=2)
    return _to_month_ends(
        [(max(numbers), month if len(numbers) == 1 else min(numbers)) for numbers, month in parts]
    )


def _to_month_ends(year_months: list[tuple[int, int]]) -> np.ndarray:
    first_days = _build_dates(np.array([(*year_month, 1) for year_month in year_months]))
    return (first_days.astype("M8[M]") + ONE_MONTH).astype("M8[D]") - ONE_DAY


def _parse_days(cells: pa.Array, options: ImportOptions) -> np.ndarray:
    has_times = contains_substring(cells, ":")
    days = pc.replace_substring_regex(cells, rf"(?i)(?:{_TIME})$", "") if has_times else cells
    days = pc.replace_substring_regex(days, r"^(\d\d|\d{4})(\d\d)(\d\d)(?:\.0)?$", r"\1-\2-\3")
    encoded = days.dictionary_encode()
    dates = _resolve_date_order(encoded.dictionary, options.date_order)[encoded.indices.to_numpy()]
    if has_times and (is_valid := ~np.isnat(dates)).any():
        times, utc_offsets = _parse_times(cells.filter(is_valid))
        timestamps = pd.DatetimeIndex(dates[is_valid]) + times
        dates[is_valid] = to_trading_dates(timestamps, options.timezone, utc_offsets).to_numpy()
    return dates


def _parse_times(cells: pa.Array) -> tuple[pd.TimedeltaIndex, pd.TimedeltaIndex | None]:
    """Return each cell's time of day and, if every cell has one, its UTC offset."""
    groups = [group.fill_null("") for group in pc.extract_regex(cells, _TIME_GROUPS).flatten()]
    meridiem, zone, sign = groups[2:5]
    hours, minutes, offset_hours, offset_minutes = (
        pc.utf8_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()
        for digits in (*groups[:2], *groups[5:])
    )
    hours = np.where(is_nonempty(meridiem), hours % 12 + 12 * match_cells(meridiem, "pm"), hours)
    times = pd.to_timedelta(np.minimum(60 * hours + minutes, 24 * 60 - 1), "min")
    if not (is_nonempty(zone) | is_nonempty(sign)).all():
        return times, None
    utc_offsets = np.where(match_cells(sign, "-"), -1, 1) * (60 * offset_hours + offset_minutes)
    return times, pd.to_timedelta(utc_offsets, "min")


def _extract_date_parts(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return three integers for each cell, and a mask of those known to be year, month, day."""
    groups = pc.extract_regex(cells, r"(?P<a>\d+)\D+(?P<b>\d+)\D+(?P<c>\d+)")
    parts = np.column_stack([group.fill_null("0").cast(pa.int64()) for group in groups.flatten()])
    has_month_name = np.asarray(groups.is_null())
    if has_month_name.any():
        texts = cells.filter(has_month_name).to_pylist()
        parts[has_month_name] = [
            (first, month, last) if first > 31 else (last, month, first)
            for (first, last), month in _resolve_month_names(texts, part_count=3)
        ]
    return parts, has_month_name | (parts[:, 0] > 31)


def _resolve_date_order(cells: pa.Array, date_order: str | None) -> np.ndarray:
    """Parse in the order that gives the most valid dates or, in a tie, a regular calendar."""
    parts, is_ymd = _extract_date_parts(cells)
    by_order = {
        order: _build_dates(np.where(is_ymd[:, None], parts, parts[:, YMD_POSITIONS[order]]))
        for order in ([date_order] if date_order else ["ymd"] if is_ymd.all() else YMD_POSITIONS)
    }
    invalid_counts = {order: np.isnat(dates).sum() for order, dates in by_order.items()}
    best = {o: by_order[o] for o in by_order if invalid_counts[o] == min(invalid_counts.values())}
    candidates = list({dates.tobytes(): dates for dates in best.values()}.values())
    if len(candidates) > 1:
        regular = [dates for dates in candidates if _is_regular(dates)]
        candidates = regular or [dates for dates in candidates if _is_regular(np.sort(dates))]
    if len(candidates) != 1:
        row = int(np.argmax(np.ptp([dates.view(int) for dates in best.values()], axis=0) > 0))
        choices = " or ".join(f"--date-order {order} ({best[order][row]})" for order in best)
        raise UserError(f"dates such as '{cells[row]}' are ambiguous. Add {choices}.")
    dates = candidates[0]
    is_ymd = is_ymd[~np.isnat(dates)]
    steps = np.diff(dates[~np.isnat(dates)]).astype(int)
    if is_ymd.any() and not is_ymd.all() and (steps > 0).any() and (steps < 0).any():
        raise UserError(
            "the dates have two formats and are out of order, as when a spreadsheet has "
            "swapped day and month in some. Import the file as it was downloaded."
        )
    return dates


def _is_regular(dates: np.ndarray) -> bool:
    """Whether the dates are monotonic, in steps of a trading day or of one of `PERIOD_DAYS`."""
    steps = np.diff(dates[~np.isnat(dates)]).astype(int)
    if not len(steps):
        return False
    steps = steps * np.sign(np.median(steps))
    masks = [(steps >= 1) & (steps <= 5), *(abs(steps / days - 1) < 0.2 for days in PERIOD_DAYS)]
    return any(mask.mean() >= 0.95 for mask in masks)


def _build_dates(parts: np.ndarray) -> np.ndarray:
    """Convert rows of year, month and day to dates, with NaT for a day that does not exist."""
    year, month, day = parts.T
    max_year = datetime.date.today().year + 1  # for two-digit years
    year = np.where(year < 100, max_year - (max_year - year) % 100, year)
    months = (12 * (year - 1970) + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + (day - 1) * ONE_DAY
    is_valid = (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == months)
    return np.where(is_valid & (year >= 1700) & (year <= 2200), dates, NO_DATE)


def _resolve_month_names(texts: list[str], part_count: int) -> list[tuple[tuple[int, ...], int]]:
    """Return each text's numbers and, if there are under `part_count`, its named month, else 0."""
    tokens = [_split_tokens(text) for text in texts]
    phrases = {words for numbers, words in tokens if len(numbers) < part_count}
    best = dict.fromkeys(phrases, 0)
    for names in _iter_month_names() if phrases else ():
        months = {
            words: next((names[word] for word in reversed(words) if word in names), 0)
            for words in phrases
        }
        best = max(best, months, key=lambda mapping: np.count_nonzero(list(mapping.values())))
        if all(best.values()):
            break
    return [(numbers, best.get(words, 0)) for numbers, words in tokens]


@cache  # files that are imported together usually share their dates
def _split_tokens(text: str) -> tuple[tuple[int, ...], tuple[str, ...]]:
    numbers = tuple(map(int, re.findall("[0-9]+", text)))
    return numbers, tuple(re.findall(r"[^\W\d_]+", text.lower()))


def _iter_month_names() -> Iterator[dict[str, int]]:
    """Yield month numbers by name for each language: English, then the others by popularity."""
    yield {name[:size]: month for month, name in enumerate(MONTH_NAMES, 1) for size in (3, 4, 9)}

    from dateparser.languages.loader import default_loader  # slow to import and rarely needed

    for locale in default_loader.get_locales(languages=None):
        yield {
            name.lower().rstrip("."): month
            for month, english_name in enumerate(MONTH_NAMES, 1)
            for name in locale.info[english_name]
        }
