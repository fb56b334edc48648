"""Runs jobs: each result is loaded from the cache, or computed once by any free process."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from gfbacktest.errors import UserError, format_option
from gfbacktest.files import READ_ONLY_ERRNOS
from gfbacktest.introspection.hashing import traverse_object_graph
from gfbacktest.learning.fitting.cache import FitCache, RetainedModels
from gfbacktest.learning.fitting.job import Job
from gfbacktest.learning.fitting.keys import JobHasher, JobKey
from gfbacktest.learning.fitting.task import FitResult
from gfbacktest.parallel.executor import Batch, ComputeOptions, run_batches
from gfbacktest.progress import Progress, ProgressCounter

# Training rows times seeds. Below this a GPU is no faster than one core (benchmarks/gpu.py).
MIN_GPU_ROW_COUNT = 4_000
MAX_RESUMED_STEPS = 3  # each candidate costs a hash of the labels


def run_jobs(
    jobs: Sequence[Job],
    compute: ComputeOptions,
    progress: Progress | None = None,
    retained: RetainedModels | None = None,
) -> list[FitResult]:
    """Return the jobs' results, in order.

    Args:
        jobs: Equal jobs are fitted once.
        compute: Where they run and where they are cached.
        progress: Receives the number of finished fits and the number that the cache lacks.
        retained: Receives the models that are not cached.
    """
    runner = _JobRunner(jobs, compute, retained)
    runner.run(progress)
    return [runner.results[index] for index in range(len(jobs))]


class _JobRunner:
    """Collects results by job index. The threads that feed workers write to it too."""

    def __init__(
        self, jobs: Sequence[Job], compute: ComputeOptions, retained: RetainedModels | None
    ) -> None:
        self.jobs, self.compute, self.retained = jobs, compute, retained
        self.cache = FitCache(compute.cache) if compute.cache else None
        self.results: dict[int, FitResult] = {}
        self.unfitted_keys: set[JobKey] = set()
        models = {_get_model_id(job): (job.estimator, job.space) for job in jobs}
        self.user_code = {key: traverse_object_graph(*model).code for key, model in models.items()}
        self.indices: dict[JobKey, list[int]] = defaultdict(list)
        self.hasher = JobHasher()
        for index, job in enumerate(jobs):
            self.indices[self.hasher.compute_key(job)].append(index)
        self.unique_jobs = {key: jobs[indices[0]] for key, indices in self.indices.items()}

    def run(self, progress: Progress | None) -> None:
        missing = [key for key in self.indices if not self._load_result(key)]
        gpu_keys = self._select_gpu_jobs()
        gpu = _select_device(self.compute, is_gpu_useful=not gpu_keys.isdisjoint(missing))
        groups: dict[tuple[object, str, bytes | None], list[JobKey]] = defaultdict(list)
        for key in missing:
            cached = self._load_model(key, key)
            if not cached:
                self.unfitted_keys.add(key)
                cached = self._load_earlier_model(key)
            device, model = cached or (gpu if key in gpu_keys else "cpu", None)
            # On a GPU all seeds of a fold train as one stack; on a CPU each takes a core.
            group = key._replace(seed=0) if device == "cuda" and not model else key
            groups[group, device, model].append(key)
        self.counter = ProgressCounter(progress, len(self.unfitted_keys))
        if not groups:
            return

        from gfbacktest.learning.fitting import worker  # imports scikit-learn

        by_estimator = defaultdict(list)
        for (_, device, model), keys in groups.items():
            estimator = self.unique_jobs[keys[0]].estimator
            by_estimator[id(estimator)].append(self._make_batch(keys, device, model))
        # Interleaved, so that a broken estimator fails early and progress is steady.
        batches = list(filter(None, chain.from_iterable(zip_longest(*by_estimator.values()))))
        preload = ["optuna", worker.__name__]
        if any(self.unique_jobs[key].uses_gpu for key in missing):
            preload.append("gfbacktest.nets")
        run_batches(worker.fit_jobs, batches, self.compute, preload)

    def _make_batch(self, keys: list[JobKey], device: str, model: bytes | None) -> Batch:
        """For jobs that differ only in seed, or one whose cached `model` lacks some forecasts."""
        jobs = [self.unique_jobs[key] for key in keys]
        count_fits = partial(self.counter.advance, len(self.unfitted_keys.intersection(keys)))

        def is_needed() -> bool:  # another run in this workspace may have fitted them meanwhile
            is_cached = all(self._load_result(key, device) for key in keys)
            if is_cached:
                count_fits()
            return not is_cached

        def store_results(output: tuple[list[FitResult], dict[str, str] | None]) -> None:
            results, file_hashes = output
            for key, result in zip(keys, results, strict=True):
                self._add_result(key, device, result)
                is_cached = self._cache_result(key, device, result, file_hashes)
                if not is_cached and self.retained is not None:
                    self.retained.add_model(key.to_cache_key(device), result.model)
            count_fits()

        arguments = jobs, self.user_code[_get_model_id(jobs[0])], device, model
        return Batch(jobs[0].label, arguments, store_results, device, is_needed)

    def _select_gpu_jobs(self) -> set[JobKey]:
        """With `device="auto"`, only networks whose seeds together make a large stack."""
        jobs = {key: job for key, job in self.unique_jobs.items() if job.uses_gpu}
        row_counts = Counter[str]()
        for key, job in jobs.items():
            row_counts[key.search_hash] += len(job.task.y_train)
        minimum = MIN_GPU_ROW_COUNT if self.compute.device == "auto" else 0
        return {key for key in jobs if row_counts[key.search_hash] >= minimum}

    def _list_devices(self, key: JobKey) -> list[str]:
        """With `device="auto"` either device's fit is valid, so a cached run probes no GPU."""
        if not self.unique_jobs[key].uses_gpu:
            return ["cpu"]
        return ["cuda", "cpu"] if self.compute.device == "auto" else [self.compute.device]

    def _load_result(self, key: JobKey, device: str | None = None) -> bool:
        task = self.unique_jobs[key].task
        for candidate in [device] if device else self._list_devices(key):
            cache_key = key.to_cache_key(candidate)
            if self.cache and (result := self.cache.load_result(cache_key, task)):
                self._add_result(key, candidate, result)
                return True
        return False

    def _load_model(self, key: JobKey, model_key: JobKey) -> tuple[str, bytes] | None:
        """Return the device that a cached model was fitted on, and the model."""
        for device in self._list_devices(key):
            if self.cache and (model := self.cache.load_model(model_key.to_cache_key(device))):
                return device, model
        return None

    def _load_earlier_model(self, key: JobKey) -> tuple[str, bytes] | None:
        """Find the model of the most steps from which a warm-started job can continue."""
        job = self.unique_jobs[key]
        step_count = len(job.task.steps) if self.cache and job.task.warm_start else 0
        for count in range(step_count - 1, max(step_count - 1 - MAX_RESUMED_STEPS, 1), -1):
            earlier = self.hasher.compute_key(replace(job, task=job.task.truncate_steps(count)))
            if cached := self._load_model(key, earlier):
                return cached
        return None

    def _cache_result(
        self, key: JobKey, device: str, result: FitResult, file_hashes: dict[str, str] | None
    ) -> bool:
        if not self.cache or file_hashes is None:
            return False
        task = self.unique_jobs[key].task
        try:
            self.cache.store_result(key.to_cache_key(device), task, result, file_hashes)
        except OSError as error:
            if error.errno not in READ_ONLY_ERRNOS:  # a read-only workspace can still be backtested
                raise
            return False
        return True

    def _add_result(self, key: JobKey, device: str, result: FitResult) -> None:
        result = replace(result, model=b"", model_key=key.to_cache_key(device))
        for index in self.indices[key]:
            keeps_details = self.jobs[index].keeps_details
            self.results[index] = result if keeps_details else replace(result, details={})


def _get_model_id(job: Job) -> tuple[int, int]:
    """All empty spaces are one, or each job's estimator would be traversed separately."""
    return id(job.estimator), id(job.space or None)


def _select_device(compute: ComputeOptions, is_gpu_useful: bool) -> str:
    if compute.cluster:  # this machine's GPU says nothing about the cluster's
        return "cuda" if compute.device == "cuda" else "cpu"
    if compute.device == "cpu" or (compute.device == "auto" and not is_gpu_useful):
        return "cpu"
    from gfbacktest.nets.devices import diagnose_gpu

    if (problem := diagnose_gpu()) and compute.device == "cuda":
        raise UserError(
            f"{format_option('device', 'cuda')}: {problem}. Use {format_option('device', 'cpu')}."
        )
    return "cpu" if problem else "cuda"
