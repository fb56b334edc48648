"""Formatters from values to display text. An undefined value is rendered as "n/a"."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

NOT_AVAILABLE = "n/a"
type Formatter = Callable[[Any], str]


def make_formatter(digits: int, scale: float = 1, unit: str = "", sign: str = "") -> Formatter:
    """Return a formatter of `value * scale` with `digits` decimals. Strings pass through."""

    def format_fixed(value: Any) -> str:
        if isinstance(value, str):
            return value
        if pd.isna(value) or math.isinf(scaled := value * scale):
            return NOT_AVAILABLE
        specification = f"z,.{digits}f" if abs(scaled) < 1e7 else ".1e"
        return f"{scaled:{sign}{specification}}{unit}"

    return format_fixed


def make_interval_formatter(formatter: Formatter) -> Formatter:
    """Return a formatter of an (estimate, low, high) tuple, or of an estimate alone."""

    def format_interval(value: Any) -> str:
        if not isinstance(value, tuple):
            return formatter(value)
        estimate, low, high = map(formatter, value)
        return estimate if pd.isna(value[1]) else f"{estimate} [{low}, {high}]"

    return format_interval


format_integer = make_formatter(0)
format_number = make_formatter(2)
format_precise = make_formatter(3)
format_signed = make_formatter(2, sign="+")
format_percent = make_formatter(1, 100, "%")
format_precise_percent = make_formatter(2, 100, "%")
format_signed_percent = make_formatter(1, 100, "%", "+")
format_signed_precise_percent = make_formatter(2, 100, "%", "+")


def format_probability(probability: float) -> str:
    """Format a percentage that is never rounded to 0% or 100%."""
    if probability < 0.001:
        return "<0.1%"
    return ">99.9%" if probability > 0.999 else format_percent(probability)


def format_value(value: Any) -> str:
    """Format any scalar: a timestamp as an ISO date, a float to three significant digits."""
    if pd.isna(value) or value in (math.inf, -math.inf):
        return NOT_AVAILABLE
    if isinstance(value, pd.Timestamp):
        return str(value.date())
    if isinstance(value, float):
        return f"{value:z.0f}" if 100 <= abs(value) < 1e7 else f"{value:z.3g}"
    return str(value)


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_list(names: Sequence[str], max_count: int = 4) -> str:
    """Join `names`. Past `max_count`, the remaining ones are replaced by their count."""
    if len(names) <= max_count:
        return ", ".join(names)
    return f"{', '.join(names[: max_count - 1])} and {len(names) - max_count + 1:,} more"


def format_amount(amount: float) -> str:
    """Format to two significant digits, as in "3.4 million"."""
    rounded = float(f"{amount:.2g}")
    for scale, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if rounded >= scale:
            return f"{rounded / scale:g} {word}"
    return f"{rounded:,.0f}"
