"""Fits learners fold by fold: samples, then tasks, then a job for each seed, then forecasts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gfbacktest.errors import LookAheadError
from gfbacktest.learning.collector import ForecastCollector
from gfbacktest.learning.fitting.cache import RetainedModels
from gfbacktest.learning.fitting.job import Job, PredictionLeakError, derive_seed
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.task import has_rows_parameter
from gfbacktest.learning.forecasts import Forecasts
from gfbacktest.learning.inputs import Learner, WalkForward
from gfbacktest.learning.labels import compute_purge_length
from gfbacktest.learning.samples import SampleBuilder
from gfbacktest.learning.tasks import FoldTask, make_refit_task, make_stepwise_task
from gfbacktest.parallel.executor import ComputeOptions
from gfbacktest.progress import Progress

DEFAULT_TRIALS = 20
MAX_PENDING_TASK_BYTES = 100_000_000  # of copied features and of results


class _PendingFit(NamedTuple):
    collector: ForecastCollector
    fold_task: FoldTask
    jobs: list[Job]  # one for each seed


def forecast_walk_forward(
    learners: Sequence[Learner],
    walk_forward: WalkForward,
    compute: ComputeOptions,
    progress: Progress | None = None,
) -> dict[str, Forecasts]:
    """Return each learner's forecasts, by name.

    The jobs of all learners are submitted together as far as memory allows, so that no worker
    waits for a learner to finish.
    """
    collectors = [ForecastCollector(learner, walk_forward) for learner in learners]
    retained, earlier_count, fit_count = RetainedModels(), 0, 0

    def report_progress(done_count: int, total: int) -> None:
        nonlocal fit_count
        fit_count = earlier_count + total
        if progress:
            progress(earlier_count + done_count, fit_count)

    for chunk in _split_by_memory(_iter_pending_fits(collectors)):
        _run_chunk(chunk, compute, report_progress, retained)
        earlier_count = fit_count
        chunk.clear()  # frees its tasks before the next chunk is built
    return {c.learner.name: c.build_forecasts(compute.cache, retained) for c in collectors}


def _iter_pending_fits(collectors: list[ForecastCollector]) -> Iterator[list[_PendingFit]]:
    """For each task, yield the fits of all learners that share it."""
    groups = defaultdict(list)
    for collector in collectors:
        model = collector.learner.model
        key = id(model.features), model.horizon, model.label, model.pooled
        protocol = model.incremental, model.warm_start, has_rows_parameter(model.estimator)
        groups[*key, *protocol, *collector.learner.targets].append(collector)
    for group in groups.values():
        for fold_task in _iter_fold_tasks(group):
            yield [_PendingFit(c, fold_task, _make_jobs(c, fold_task)) for c in group]


def _iter_fold_tasks(group: list[ForecastCollector]) -> Iterator[FoldTask]:
    learner, walk_forward = group[0].learner, group[0].walk_forward
    purge_length = compute_purge_length(learner, walk_forward)
    builder = SampleBuilder(learner, walk_forward, purge_length)
    # The paper's sizing divides by the largest forecast on this many training dates.
    peak_window = len(walk_forward.market.dates) if walk_forward.expanding else walk_forward.train
    model = learner.model
    whole_dates = model.pooled and has_rows_parameter(model.estimator)
    for sample, folds in builder.iter_samples():
        if not model.is_stepwise:
            for fold in folds:
                yield make_refit_task(sample, fold, purge_length, peak_window, whole_dates)
        elif folds:
            is_rolling = walk_forward.expanding is False
            for chain in [[fold] for fold in folds] if is_rolling else [folds]:
                yield make_stepwise_task(
                    sample, chain, purge_length, walk_forward.train, model.warm_start
                )
    group[0].diagnostics += builder.diagnostics
    for collector in group[1:]:
        collector.diagnostics += [
            replace(diagnostic, values={**diagnostic.values, "strategy": collector.learner.name})
            for diagnostic in builder.diagnostics
            if "strategy" in diagnostic.values
        ]


def _make_jobs(collector: ForecastCollector, fold_task: FoldTask) -> list[Job]:
    name, model = collector.learner.name, collector.learner.model
    walk_forward, group, fold = collector.walk_forward, fold_task.group, fold_task.windows[0][0]
    first_date = walk_forward.format_date(fold.test.start)
    label = f"{name!r} on {'all assets' if model.pooled else group}"
    if len(fold_task.windows) == 1:
        label += f" in fold {fold.number} (from {first_date})"
    is_seeded = not model.is_stepwise or any(
        parameter.endswith("random_state") for parameter in model.estimator.get_params()
    )
    return [
        Job(
            label,
            model.estimator,
            model.space or {},
            fold_task.task,
            trials=walk_forward.trials or model.trials or DEFAULT_TRIALS,
            seed=derive_seed(walk_forward.seed, seed, name, group, first_date) if is_seeded else 0,
            keeps_details=model.is_stepwise or collector.is_reported(fold_task, seed),
        )
        for seed in range(walk_forward.seeds if is_seeded else 1)
    ]


def _split_by_memory(task_fits: Iterable[list[_PendingFit]]) -> Iterator[list[_PendingFit]]:
    """Per-target tasks each hold their own results and, given gaps, a copy of the features."""
    chunk, byte_count = [], 0
    for fits in task_fits:
        collector, fold_task, _ = fits[0]
        if not collector.learner.model.pooled:
            task = fold_task.task
            row_count = len(task.y_train) + len(task.y_valid) + len(task.x_test)
            job_count = sum(len(fit.jobs) for fit in fits)
            byte_count += fold_task.copied_bytes + 8 * row_count * job_count
        chunk += fits
        if byte_count > MAX_PENDING_TASK_BYTES:
            yield chunk
            chunk, byte_count = [], 0
    if chunk:
        yield chunk


def _run_chunk(
    chunk: list[_PendingFit], compute: ComputeOptions, progress: Progress, retained: RetainedModels
) -> None:
    all_jobs = [job for fit in chunk for job in fit.jobs]
    try:
        results = iter(run_jobs(all_jobs, compute, progress, retained))
    except PredictionLeakError as error:
        collector, fold_task, _ = next(fit for fit in chunk if fit.jobs[0].label == error.label)
        assert fold_task.task.rows_test
        date = collector.walk_forward.format_date(fold_task.task.rows_test.dates[error.row])
        raise LookAheadError(
            f"{error.label} has look-ahead: its forecast for {date} changes with later rows, whose "
            "features hold that day's label. `predict` must treat each row independently, using "
            "only statistics that `fit` stored."
        ) from error
    for collector, fold_task, jobs in chunk:
        collector.add_results(fold_task, [next(results) for _ in jobs])
