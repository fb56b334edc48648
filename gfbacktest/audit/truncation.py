"""The truncation test: removing later rows must not change a function's earlier output."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pandas as pd

from gfbacktest.audit import cutoffs, mismatches
from gfbacktest.audit.budget import Budget
from gfbacktest.audit.calls import Call, InputTransform
from gfbacktest.audit.probes import rank_by_next_day_response
from gfbacktest.audit.rescaling import FIELD_EXPONENTS, uses_price_levels
from gfbacktest.errors import LookAheadError, UserError
from gfbacktest.introspection.hashing import hash_objects
from gfbacktest.introspection.io_tracing import ReadLog, trace_calls
from gfbacktest.introspection.state import StateSnapshot

MAX_RESAMPLING_BIN = pd.Timedelta(days=100)  # resampling dates its last bin up to a quarter ahead
EARLY_CUTOFF_COUNT = 4
EARLY_RESULT_ROW_COUNT = 64  # compared for each early cutoff

# Messages of the leaks found in this process, by function hash and result hash. State that cannot
# be restored now contains future data, with which the same function would pass a second audit.
_leaks: dict[str, dict[str, str]] = {}


@dataclass
class TruncationTest:
    """The test of one call.

    Attributes:
        first_used: Rows before this date are not compared.
        first_test: The function may raise on a history that ends before this date.
        fields: The names of the market fields that the function has read, in order.
    """

    call: Call
    state: StateSnapshot
    first_used: pd.Timestamp
    first_test: pd.Timestamp
    fields: dict[str, None] = field(default_factory=dict)
    _early_results: dict[pd.Timestamp, pd.DataFrame] = field(default_factory=dict)

    def __post_init__(self) -> None:
        fields = self.fields  # a closure over `self` would be a reference cycle

        def record_field(name: str, frame: pd.DataFrame) -> pd.DataFrame:
            fields[name] = None
            return frame

        self.call = replace(self.call, market=self.call.market.map_fields(record_field))

    def run_early_cutoffs(self, reads: ReadLog) -> None:
        """Evaluate a few cutoffs in date order, before the function sees the full history.

        They are valid even if it has state that the snapshot cannot restore. The last is traced.
        """
        dates = self.call.dates
        first = dates.searchsorted(min(self.first_test, dates[-1] - 2 * MAX_RESAMPLING_BIN))
        rows = np.linspace(first, len(dates) - 2, EARLY_CUTOFF_COUNT).astype(int).clip(0)
        for number, row in enumerate(rows, start=1):
            day = dates[row]
            traced = trace_calls(reads) if number == EARLY_CUTOFF_COUNT else nullcontext()
            call = self._reset_call()
            try:
                with _suppress_output(), traced:
                    truncated = call.evaluate_until(day)
            except UserError:  # reported later, after any error on the full history
                continue
            last = truncated.index.max()
            in_year_bin = (last.year, last.month) == (day.year, 12) and last.day > 27
            if last > day + MAX_RESAMPLING_BIN and not in_year_bin:
                mismatch = mismatches.Mismatch(f"it still gives a row for {last:%Y-%m-%d}")
                raise mismatches.make_look_ahead_error(call, day, mismatch)
            compared_dates = dates[: row + 1][-EARLY_RESULT_ROW_COUNT:]
            self._early_results[day] = call.reindex_result(truncated, compared_dates).copy()

    def evaluate_full_history(self) -> pd.DataFrame:
        """Make the one call whose result, output and side effects are kept."""
        with self.state.keep_side_effects():
            return self.call.evaluate()

    def run_cutoffs(self, result: pd.DataFrame, budget: Budget, phase: int = 0) -> int:
        """Test cutoffs and return their count. `phase` shifts the evenly spaced ones."""
        if start := result.index.searchsorted(self.first_used):
            result = result.iloc[start:]
        if (values := result.to_numpy()).flags.writeable:  # a copy, which each cutoff would repeat
            result = pd.DataFrame(values, result.index, result.columns, copy=False)
        day_count = max(len(result) - 1, 0)
        known_leaks = _leaks.get(self.state.graph.code.digest)
        if known_leaks and (message := known_leaks.get(self._hash_result(result))):
            raise LookAheadError(message)
        early = {
            int(result.index.searchsorted(day)): truncated
            for day, truncated in self._early_results.items()
            if day >= self.first_used
        }
        with _suppress_output():
            rows: Sequence[int] = range(day_count)
            if budget.call_count < day_count:
                rankings = self._rank_cutoffs(result, budget)
                order = cutoffs.iter_cutoff_rows(day_count, rankings, phase)
                others = (row for row in order if row not in early)
                rows = list(islice(others, budget.cutoff_count - len(early)))
            for row in rows:
                self._check_cutoff(row, result)
            for row, truncated in early.items():
                self._compare(truncated, result, slice(max(row + 1 - len(truncated), 0), row + 1))
        return len(rows) if len(rows) == day_count else len(rows) + len(early)

    def run_rescaling_test(self, result: pd.DataFrame) -> bool:
        """Return whether the function depends on the level of adjusted prices or volume."""
        if self.fields.keys().isdisjoint(FIELD_EXPONENTS):
            return False
        with _suppress_output():
            return uses_price_levels(self.call, result, self._evaluate_transformed)

    def _evaluate_transformed(self, transform: InputTransform) -> pd.DataFrame:
        return self._reset_call().evaluate(transform)

    def _check_cutoff(self, row: int, result: pd.DataFrame) -> None:
        day = result.index[row]
        try:
            truncated = self._reset_call(day).evaluate_until(day)
        except UserError as error:
            if day < self.first_test or not np.nan_to_num(result.to_numpy()[: row + 1]).any():
                return  # no position depends on these rows
            raise UserError(
                f"{error} This was on the history up to {day:%Y-%m-%d}, in the look-ahead "
                "audit. It must work on any day, with only the rows up to that day."
            ) from error
        self._compare(truncated, result, slice(row + 1))

    def _compare(self, truncated: pd.DataFrame, result: pd.DataFrame, rows: slice) -> None:
        if mismatch := mismatches.find_mismatch(self.call, truncated, result, rows):
            day = result.index[rows][-1]
            first_result, second_result = (self._reset_call().evaluate() for _ in range(2))
            if mismatches.find_mismatch(self.call, first_result, second_result, slice(None)):
                raise mismatches.make_nondeterminism_error(self.call, day)
            error = mismatches.make_look_ahead_error(self.call, day, mismatch, result)
            known_leaks = _leaks.setdefault(self.state.graph.code.digest, {})
            known_leaks[self._hash_result(result)] = str(error)
            raise error

    def _hash_result(self, result: pd.DataFrame) -> str:
        return hash_objects(str(self.call), result)

    def _reset_call(self, day: pd.Timestamp | None = None) -> Call:
        call, function = self.call, self.state.reset(self.call.function, day)
        return call if function is call.function else replace(call, function=function)

    def _rank_cutoffs(self, result: pd.DataFrame, budget: Budget) -> list[np.ndarray]:
        jumps = np.append(0, cutoffs.score_unusual_moves(result)[:-1])  # rare changes in the output
        if not budget.probe_rounds:
            return [cutoffs.rank_rows(jumps)]
        scores = jumps, cutoffs.score_gap_edges(result), *self._score_market_rows(result)
        probed = rank_by_next_day_response(result, self._evaluate_transformed, budget.probe_rounds)
        return [probed[0::2], probed[1::2], *map(cutoffs.rank_rows, scores)]

    def _score_market_rows(self, result: pd.DataFrame) -> Iterator[np.ndarray]:
        """Score the rows before large returns, unusual changes and gaps in the fields read."""
        market = self.call.market
        start = market.dates.searchsorted(result.index[0])
        rows = slice(start, start + len(result))
        close = market.fields["close"].iloc[rows]
        yield cutoffs.score_largest_returns(close.loc[:, close.columns.isin(self.call.targets)])
        # Returns would repeat the scores of the closes.
        frames = [market.fields[name].iloc[rows] for name in self.fields if name != "returns"]
        for score in (cutoffs.score_unusual_moves, cutoffs.score_gap_edges):
            yield np.max([score(frame) for frame in frames], axis=0)


@contextmanager
def _suppress_output() -> Iterator[None]:
    """Discard warnings and standard output, which the call on the full history shows once."""
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        yield
