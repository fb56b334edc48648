"""Assembles a learner's fit results into date x target forecasts."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import UserError, format_option
from gfbacktest.learning.coverage import make_diagnostic
from gfbacktest.learning.fitting.cache import RetainedModels
from gfbacktest.learning.fitting.task import FitResult, Task
from gfbacktest.learning.forecasts import ENSEMBLE, Forecasts
from gfbacktest.learning.inputs import Learner, WalkForward
from gfbacktest.learning.tasks import FoldTask


class ForecastCollector:
    """Holds row x target arrays in return units, NaN where a target has no forecast."""

    def __init__(self, learner: Learner, walk_forward: WalkForward) -> None:
        self.learner, self.walk_forward = learner, walk_forward
        make_table = partial(np.full, learner.eligible.shape, np.nan)
        self.values: dict[str, np.ndarray] = defaultdict(make_table)
        make_series = partial(np.full, len(learner.eligible), np.nan)
        self.peaks: dict[str, np.ndarray] = defaultdict(make_series)
        self.training_mean = make_table()
        self.fits: list[dict[str, Any]] = []
        self.details: list[dict[str, Any]] = []
        self.diagnostics: list[Diagnostic] = []
        self.model_keys: list[tuple[str, int, int, str]] = []

    def is_reported(self, fold_task: FoldTask, seed: int) -> bool:
        """Whether the report draws this fit's details."""
        return seed == 0 and (self.learner.model.pooled or fold_task.target_indices[0] == 0)

    def add_results(self, fold_task: FoldTask, results: list[FitResult]) -> None:
        """Add one result for each seed."""
        rows, columns = fold_task.concatenate_rows(), fold_task.target_indices
        is_target = columns >= 0
        by_seed = {
            str(seed): np.concatenate([result.train, result.valid, result.test])
            for seed, result in enumerate(results)
        }
        ensemble: dict[str, Any] = {ENSEMBLE: sum(by_seed.values()) / len(results)}
        is_deterministic = self.learner.model.is_stepwise and len(results) == 1
        by_seed = ensemble if is_deterministic else by_seed | ensemble
        summaries = zip(*(_summarize_folds(fold_task.task, r) for r in results), strict=True)

        group, last_fold = fold_task.group, fold_task.windows[-1][0].number
        self.model_keys += [(group, last_fold, seed, r.model_key) for seed, r in enumerate(results)]
        for (fold, train, later), summary in zip(fold_task.windows, summaries, strict=True):
            mean_unit = rows.units[train].mean() if len(rows.units[train]) else np.nan
            for seed, result in enumerate(results):
                self._record_fit(fold_task, fold.number, seed, result, summary[seed], mean_unit)

            # Only the first fold contributes its validation rows.
            start = fold.test.start if fold.number else fold.valid.start
            is_used = is_target[rows.assets[later]] & (rows.dates[later] >= start)
            used = later.start + np.flatnonzero(is_used)
            cells = rows.dates[used], columns[rows.assets[used]]
            is_target_row = is_target[rows.assets[train]]
            for name, forecasts in by_seed.items():
                self.values[name][cells] = forecasts[used] * rows.units[used]
                sizes = np.abs(forecasts[train] * rows.units[train])
                sizes = sizes[is_target_row] if is_target_row.any() else sizes
                peak = np.fmax.reduce(sizes, initial=np.nan)
                peaks = self.peaks[name][start : fold.test.stop]
                np.fmax(peaks, peak, out=peaks)
            test = used[rows.dates[used] >= fold.test.start]
            means = summary[0]["training_mean"] * rows.units[test]
            self.training_mean[rows.dates[test], columns[rows.assets[test]]] = means

    def build_forecasts(self, cache: Path | None, retained: RetainedModels) -> Forecasts:
        learner, market = self.learner, self.walk_forward.market
        if not self.values or np.isnan(self.values[ENSEMBLE]).all():
            raise UserError(
                f"No target of {learner.name!r} has a whole fold of closes and features on the "
                f"calendar of {', '.join(market.targets[:5])}. Give {format_option('target')} the "
                f"same tickers, or change {format_option('first_test')}."
            )
        if learner.model.pooled:
            self._fill_halts()
            self._report_targets_without_features()
        rows = slice(self.walk_forward.folds[0].valid.start, None)
        dates, targets = market.dates[rows], pd.Index(learner.targets)

        def to_frame(table: np.ndarray) -> pd.DataFrame:
            table[~learner.eligible] = np.nan
            return pd.DataFrame(table[rows], dates, targets, copy=False)

        models = pd.DataFrame(self.model_keys, columns=["target", "fold", "seed", "key"])
        return Forecasts(
            {seed: to_frame(table) for seed, table in self.values.items()},
            {seed: peaks[rows] for seed, peaks in self.peaks.items()},
            to_frame(self.training_mean),
            self.fits,
            self.details,
            self.diagnostics,
            models.assign(cache=str(cache.resolve()) if cache else ""),
            retained,
        )

    def _record_fit(
        self,
        fold_task: FoldTask,
        fold_number: int,
        seed: int,
        result: FitResult,
        summary: dict[str, Any],
        mean_unit: float,
    ) -> None:
        name, group = self.learner.name, fold_task.group
        key = {"strategy": name, "target": group, "seed": str(seed), "fold": fold_number}
        record = key | {
            "validation_mse": summary["validation_mse"],
            "features": len(fold_task.task.columns),
            "training_mean": summary["training_mean"] * mean_unit,
        }
        for parameter, value in result.params.items():
            column = f"param_{parameter}" if parameter in record else parameter
            record[column] = value if isinstance(value, int | float | str) else repr(value)
        self.fits.append(record)
        if self.is_reported(fold_task, seed):
            marker = {"stepwise": True} if self.learner.model.is_stepwise else {}
            self.details.append(key | marker | _round_details(summary["details"]))

    def _fill_halts(self) -> None:
        """A day without a close has no row, so a target keeps its last forecast through it."""
        close = self.walk_forward.market.close[self.learner.targets]
        is_halted = close.isna().to_numpy() & self.learner.eligible
        for row in np.flatnonzero(is_halted[1:].any(axis=1)) + 1:
            for table in (*self.values.values(), self.training_mean):
                np.copyto(table[row], table[row - 1], where=is_halted[row])

    def _report_targets_without_features(self) -> None:
        learner, first_test_row = self.learner, self.walk_forward.folds[0].test.start
        is_tested = learner.eligible[first_test_row:].any(axis=0)
        self.diagnostics += [
            make_diagnostic("gap.no_features", learner.targets[column], strategy=learner.name)
            for column in np.flatnonzero(is_tested & np.isnan(self.values[ENSEMBLE]).all(axis=0))
        ]


def _summarize_folds(task: Task, result: FitResult) -> list[dict[str, Any]]:
    """Return each fold's "training_mean", "validation_mse" and "details"."""
    if task.steps:
        return result.details["steps"][1:]
    mean, error = task.y_train.mean(), result.validation_mse
    return [{"training_mean": mean, "validation_mse": error, "details": result.details}]


def _round_details(details: dict[str, Any]) -> dict[str, Any]:
    """Convert to strict JSON values, with the five significant digits that a chart needs."""
    return json.loads(
        json.dumps(details, default=repr),
        parse_float=lambda number: float(f"{float(number):.5g}"),
        parse_constant=lambda _: None,
    )
