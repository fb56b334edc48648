"""Runs a study's jobs in batches, so that only one batch's data is in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gfbacktest.learning.fitting.job import Job, derive_seed
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.task import FitResult, Task
from gfbacktest.parallel.executor import ComputeOptions
from gfbacktest.progress import Progress
from gfbacktest.strategy import Learned

MAX_BATCH_BYTES = 400_000_000


@dataclass(frozen=True)
class StudyRunner:
    """The search space and compute options. `trials` overrides each model's trial count."""

    space: str
    trials: int | None
    compute: ComputeOptions
    progress: Progress | None = None

    def make_job(self, name: str, model: Learned, task: Task, problem: str) -> Job:
        trials = self.trials or model.trials or 1
        seed = derive_seed(name, problem)
        return Job(f"{name} on {problem}", model.estimator, model.space or {}, task, trials, seed)

    def fit[Tag](
        self, work: Iterable[tuple[Job, Tag]], total: int
    ) -> Iterator[tuple[FitResult, Tag]]:
        """Run the `total` jobs in `work`, and yield each result with its job's tag."""
        progress, batch_end = self.progress or (lambda *_: None), 0

        def report_progress(done_count: int, uncached_count: int) -> None:
            if done_count:
                progress(batch_end - uncached_count + done_count, total)

        progress(0, total)
        for batch in _split_batches(work):
            jobs, tags = zip(*batch, strict=True)
            batch_end += len(jobs)
            fits = run_jobs(jobs, self.compute, report_progress)
            progress(batch_end, total)
            yield from zip(fits, tags, strict=True)


def _split_batches[Tag](work: Iterable[tuple[Job, Tag]]) -> Iterator[list[tuple[Job, Tag]]]:
    batch: list[tuple[Job, Tag]] = []
    sizes: dict[int, int] = {}  # bytes by task id; jobs share tasks
    for job, tag in work:
        if id(job.task) not in sizes and sum(sizes.values()) > MAX_BATCH_BYTES:
            yield batch
            batch, sizes = [], {}
        sizes[id(job.task)] = job.task.x_train.nbytes + job.task.x_test.nbytes
        batch.append((job, tag))
    if batch:
        yield batch
