"""Fits a batch of jobs, in the main process or in a worker."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

import cloudpickle
from threadpoolctl import ThreadpoolController

from gfbacktest.errors import LookAheadError, UserError, describe_exception
from gfbacktest.introspection.user_code import UserCode
from gfbacktest.learning.fitting.deferred import build_estimator
from gfbacktest.learning.fitting.job import Job, seed_global_generators
from gfbacktest.learning.fitting.prediction import predict_task
from gfbacktest.learning.fitting.search import TunedModel, fit_stepwise_job, tune_jobs
from gfbacktest.learning.fitting.task import FitResult


def fit_jobs(
    jobs: Sequence[Job], code: UserCode, device: str, cached_model: bytes | None
) -> tuple[list[FitResult], dict[str, str] | None]:
    """Fit jobs that differ only in seed. Given a `cached_model`, fit only steps that it lacks.

    Returns:
        Each job's result, and the hashes of the files that were read. The hashes are None if the
        results depend on something unhashable, and so must not be cached.
    """
    try:
        # Built first, so that the thread limit and the seed reach the libraries that it imports.
        estimator = build_estimator(jobs[0].estimator)
        jobs = [replace(job, estimator=estimator) for job in jobs]
        with (
            limit_to_one_thread(),
            seed_global_generators(jobs[0].seed),
            code.track_fit_reads(bool(cached_model)) as reads,
        ):
            models = _deserialize_model(cached_model) or tune_jobs(jobs, device)
            if len(models[0].details.get("steps", ())) < len(jobs[0].task.steps):
                models = [fit_stepwise_job(jobs[0], device, models[0])]
            results = list(map(predict_task, jobs, models, strict=True))
    except LookAheadError:
        raise
    except (Exception, SystemExit) as error:
        raise UserError(f"{jobs[0].label} failed: {describe_exception(error)}") from error
    results = [
        replace(result, model=_serialize_model(model))
        for result, model in zip(results, models, strict=True)
    ]
    return results, code.get_file_dependencies(reads)


@contextlib.contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """One thread is fastest for small fits, and rounds the same for any number of workers."""
    with _find_thread_pools(len(sys.modules)).limit(limits=1), contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


@functools.lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> ThreadpoolController:
    """The search is slow and only an import adds a pool, so `module_count` keys the cache."""
    return ThreadpoolController()


def _deserialize_model(pickled: bytes | None) -> list[TunedModel]:
    """Return no model if the pickle names a module that this process lacks."""
    with contextlib.suppress(ImportError, AttributeError):
        return [pickle.loads(pickled)] if pickled else []
    return []


def _serialize_model(model: TunedModel) -> bytes:
    """Return no bytes if pickling fails; the model is then refitted when new rows arrive."""
    try:
        return cloudpickle.dumps(model)
    except Exception:  # an object's `__reduce__` may raise any type
        return b""
