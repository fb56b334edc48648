"""Perturbation probes, which find the rows that respond to the next day's data in a few calls.

One call perturbs many dates. A causal row responds too, but only to an earlier perturbation within
its lookback. Each round keeps the most responsive rows and perturbs fewer dates, further apart, so
a causal response decays while a leak's persists.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.audit.calls import InputTransform
from gfbacktest.errors import UserError

SAMPLE_ROW_COUNT = 256  # for estimating a column's scale


class ProbeRound(NamedTuple):
    """`call_count` calls, each perturbing runs of `length` rows about `spacing` rows apart."""

    call_count: int
    spacing: int
    length: int = 1


class _ColumnScales(NamedTuple):
    """What a perturbation needs to know of each column, estimated on a sample of rows."""

    typical_step: np.ndarray
    is_level: np.ndarray
    is_signed: np.ndarray


def rank_by_next_day_response(
    result: pd.DataFrame,
    evaluate: Callable[[InputTransform], pd.DataFrame],
    rounds: Sequence[ProbeRound],
) -> np.ndarray:
    """Sort the rows of `result` by descending response to the next day."""
    values = result.to_numpy()
    sample = np.nan_to_num(values[:: len(values) // SAMPLE_ROW_COUNT + 1])
    spread = sample.std(axis=0) + 1e-3 * np.abs(sample).mean() + 1e-300
    order = np.arange(len(result) - 1)
    scales_by_input: dict[str, _ColumnScales] = {}

    def measure_response(rows: np.ndarray, length: int) -> np.ndarray:
        def perturb_input(name: str, frame: pd.DataFrame) -> pd.DataFrame:
            inputs = frame.to_numpy()
            if name not in scales_by_input and inputs.dtype != bool:
                scales_by_input[name] = _estimate_scales(inputs)
            first_rows = frame.index.values.searchsorted(result.index.values[rows + 1])
            perturbed = _perturb_values(inputs, first_rows, length, scales_by_input.get(name))
            return pd.DataFrame(perturbed, frame.index, frame.columns, copy=False)

        response = evaluate(perturb_input)
        if not response.columns.equals(result.columns):
            response = response.loc[:, ~response.columns.duplicated()]
            response = response.reindex(columns=result.columns)
        actual = response.to_numpy()[-len(values) :]
        today, before = (_compute_change(actual, values, at, spread) for at in (rows, rows - 1))
        # A response to earlier perturbations is mostly shared with the previous row.
        return np.minimum(np.abs(today), np.abs(today - before)).max(axis=1, initial=0)

    for number, (call_count, spacing, length) in enumerate(rounds):
        kept = max(call_count, call_count * len(values) // spacing) if number else len(order)
        kept = min(kept, len(order))
        rows, score = np.sort(order[:kept]), np.zeros(kept)
        for first in range(min(call_count, kept)):
            with suppress(UserError):
                score[first::call_count] = measure_response(rows[first::call_count], length)
        order = np.concatenate([rows[np.argsort(-score, kind="stable")], order[kept:]])
    return order


def _compute_change(
    actual: np.ndarray, expected: np.ndarray, rows: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    actual, expected = actual[rows], expected[rows]
    change = (actual - expected) / spread
    return np.where(np.isnan(change), np.isnan(actual) != np.isnan(expected), change)


def _estimate_scales(values: np.ndarray) -> _ColumnScales:
    sample = np.arange(1, len(values), len(values) // SAMPLE_ROW_COUNT + 1)
    levels = values[sample].astype(float)
    step = np.nansum(np.abs(levels - values[sample - 1]), axis=0)
    size = np.nansum(np.abs(levels), axis=0)
    typical_step = np.where(step > 0, step, 0.01 * size) / len(sample)
    return _ColumnScales(typical_step, step < 0.5 * size, (levels < 0).any(axis=0))


def _perturb_values(
    values: np.ndarray, first_rows: np.ndarray, length: int, scales: _ColumnScales | None
) -> np.ndarray:
    """Shrink and reverse the changes in `values` for `length` rows from each of `first_rows`.

    A level, such as a price, is reflected about its previous value, and any other number about
    zero. Booleans, which have no `scales`, are inverted.
    """
    rows = np.minimum(first_rows[:, None] + np.arange(length), len(values) - 1).ravel()
    current, last = values[rows], values[np.maximum(first_rows - 1, 0).repeat(length)]
    if scales is None:
        perturbed = ~current
    else:
        centre = np.where(scales.is_level, np.where(np.isnan(last), current, last), 0)
        offset = np.where(current > centre, 0.03, -0.03) * scales.typical_step
        perturbed = centre - 0.3 * (current - centre) - offset
        perturbed = np.where(scales.is_signed, perturbed, np.abs(perturbed))
    values = values.astype(perturbed.dtype, order="K")
    values[rows] = perturbed
    return values
