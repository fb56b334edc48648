"""Differences between the results on a truncated and on the full history, and their errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gfbacktest.audit.calls import UNNAMED, Call
from gfbacktest.errors import LookAheadError, UserError

RELATIVE_TOLERANCE = 1e-6
PERIOD_ENDS = {"Y": "year-end", "Q": "quarter-end", "M": "month-end", "W": "week-end"}


@dataclass(frozen=True)
class Mismatch:
    """A difference. `is_last_row_only` is whether only the cutoff's own row differs."""

    description: str
    is_last_row_only: bool = False


def find_mismatch(
    call: Call, truncated: pd.DataFrame, result: pd.DataFrame, rows: slice
) -> Mismatch | None:
    """Compare `truncated`, on the function's own index, with `rows` of `result`."""
    dates, expected = result.index.values[rows], result.to_numpy()[rows]
    if not np.array_equal(truncated.index.values[-len(dates) :], dates):
        truncated = call.reindex_result(truncated, result.index[rows])
    is_weights = call.role == "weights function"  # where a missing value means 0
    if not truncated.columns.equals(result.columns):
        truncated = truncated.iloc[-len(dates) :, ~truncated.columns.duplicated()]
        has_values = truncated.fillna(0).any() if is_weights else truncated.notna().any()
        for label in truncated.columns[has_values]:
            if label not in result.columns:
                return Mismatch(f"it gives a {_describe_column(label)} that later data removes")
        truncated = truncated.reindex(columns=result.columns)
    actual = truncated.to_numpy()[-len(dates) :]
    unequal = actual.view(np.int64) != expected.view(np.int64)
    if not unequal.any():
        return None
    mismatches = []
    for column in map(int, np.flatnonzero(unequal.any(axis=0))):
        if len(bad_rows := _find_unequal_rows(actual[:, column], expected[:, column], is_weights)):
            is_target = result.columns[column] in call.market.targets
            mismatches.append((is_target, bad_rows[-1], column, bad_rows[0]))
    if not mismatches:
        return None
    _, row, column, _ = max(mismatches)
    return Mismatch(
        f"its {_describe_column(result.columns[column])} on {result.index[rows][row]:%Y-%m-%d} is "
        f"{actual[row, column]:.7g}, but with later data it is {expected[row, column]:.7g}",
        is_last_row_only=min(first for *_, first in mismatches) == len(dates) - 1,
    )


def _find_unequal_rows(actual: np.ndarray, expected: np.ndarray, is_weights: bool) -> np.ndarray:
    if is_weights:
        actual, expected = np.nan_to_num(actual), np.nan_to_num(expected)
    error, size = np.abs(actual - expected), np.abs(expected)
    allowed = RELATIVE_TOLERANCE * size + 1e-8 * np.nansum(size) / len(size) + 1e-15
    return np.flatnonzero((error > allowed) | (np.isnan(actual) != np.isnan(expected)))


def _describe_column(column: object) -> str:
    if isinstance(column, tuple) and len(column) == 2:
        return f"feature {column[0]!r}" + (f" of {column[1]!r}" if column[1] != UNNAMED else "")
    return "value" if column == UNNAMED else f"column {column!r}"


def make_look_ahead_error(
    call: Call, day: pd.Timestamp, mismatch: Mismatch, result: pd.DataFrame | None = None
) -> LookAheadError:
    """Return the error for `mismatch`, with its most likely remedy."""
    remedy = (
        "Look for shift(-n), bfill, interpolate, center=True, a statistic of the whole sample, "
        "or something kept from an earlier call. If it takes data from outside the market, import "
        "the series with `data import` and read it from `market`."
    )
    if (
        mismatch.is_last_row_only
        and result is not None
        and (schedule := _detect_period_end_schedule(result))
    ):
        remedy = (
            "It seems to take a period's last row, as groupby(...).tail(1) does, and only the next "
            f'row shows which that is. Use market.schedule("{schedule}"), known on the day.'
        )
    return LookAheadError(
        f"The {call} has look-ahead: when the history ends on {day:%Y-%m-%d}, "
        f"{mismatch.description}. Row t may use only the market's rows up to t. {remedy}"
    )


def _detect_period_end_schedule(result: pd.DataFrame) -> str | None:
    """Return the schedule on or just after whose dates some column makes nearly all changes."""
    values = result.to_numpy()
    changes = (values[1:] != values[:-1]) & ~(np.isnan(values[1:]) & np.isnan(values[:-1]))
    for unit, schedule in PERIOD_ENDS.items():
        starts = np.diff(pd.DatetimeIndex(result.index).to_period(unit).astype("int64")) > 0
        ends = np.append(starts[1:], True)
        count, on_ends = changes.sum(axis=0), changes[ends].sum(axis=0)
        near_ends = changes[ends | starts].sum(axis=0)
        fits = (on_ends >= np.maximum(3, 0.4 * count)) & (near_ends > 0.9 * count)
        if fits.any() and starts.mean() < 0.3:
            return schedule
    return None


def make_nondeterminism_error(call: Call, day: pd.Timestamp) -> UserError:
    """Return the error for a function that gives different results on the same history."""
    return UserError(
        f"The {call} gives another result each time that it is called, so it cannot pass the "
        f"look-ahead audit, first at {day:%Y-%m-%d}. Create any random number generator "
        "inside the function, with a fixed seed, because a shared one advances with each call. "
        "Do not read the clock."
    )
