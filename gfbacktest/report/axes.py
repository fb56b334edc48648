"""Axis ticks for the initial view of a plot. plots.js computes new ones on zoom."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

# Date tick steps: (NumPy unit, units per step, days per step, maximum tick count on a phone).
DATE_STEPS = [
    *(("D", days, days, 3) for days in (1, 2, 7, 14)),
    *(("M", months, 30.4 * months, 4) for months in (1, 2, 3, 6)),
    *(("Y", years, 365.25 * years, 7) for years in (1, 2, 5, 10, 20, 50, 100, 200)),
]


class Tick(NamedTuple):
    position: float  # percent of the axis length, from its low end
    label: str


def choose_tick_values(low: float, high: float, max_count: int) -> list[float]:
    """Return the multiples in [`low`, `high`] of a step of 1, 2 or 5 times a power of ten."""
    min_step = (high - low) / max_count
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= min_step)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def choose_axis_values(low: float, high: float, max_count: int, log: bool) -> list[float]:
    """Return tick values. With `log`, `low` and `high` are natural logarithms."""
    if not log:
        return choose_tick_values(low, high, max_count)
    if high - low < math.log(8):
        return choose_tick_values(math.exp(low), math.exp(high), max_count)
    first, last = math.floor(low / math.log(10)), math.ceil(high / math.log(10))
    exponents = range(first, last + 1, math.ceil((last - first) / max_count))
    digits = (1, 2, 5) if high - low < math.log(200) else (1,)
    return [digit * 10.0**exponent for exponent in exponents for digit in digits]


def build_value_ticks(
    low: float, high: float, max_count: int, percent: bool = False, log: bool = False
) -> list[Tick]:
    values = choose_axis_values(low, high, max_count, log)
    positions = [100 * ((math.log(v) if log else v) - low) / (high - low) for v in values]
    return [
        Tick(position, f"{100 * value:z.5g}%" if percent else f"{value:z.5g}")
        for position, value in zip(positions, values, strict=True)
        if 0 <= position <= 100
    ]


def to_day_numbers(dates: pd.Index) -> np.ndarray:
    """Convert dates to days since 1970-01-01."""
    return dates.to_numpy().astype("datetime64[D]").astype(int)


def build_date_ticks(low: float, high: float) -> list[Tick]:
    """Return ticks between the day numbers `low` and `high`."""
    steps = (step for step in DATE_STEPS if (high - low) / step[2] <= step[3])
    unit, unit_count, *_ = next(steps, DATE_STEPS[-1])
    dtype = f"datetime64[{unit}]"
    first, last = np.array([low, high], int).astype("datetime64[D]").astype(dtype).astype(int)
    offsets = np.arange(first, last + 1)
    dates = offsets[(offsets + (1970 if unit == "Y" else 0)) % unit_count == 0].astype(dtype)
    positions = 100 * (dates.astype("datetime64[D]").astype(int) - low) / (high - low)
    limit = 100 if unit == "Y" else 90  # past 90%, a longer label overflows the plot
    return [Tick(p, str(date)) for p, date in zip(positions, dates, strict=True) if 0 <= p <= limit]
