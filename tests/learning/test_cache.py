import ctypes
import errno
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.space import Log
from gfbacktest.parallel.executor import ComputeOptions


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "data" / "cache"


def run_counted(jobs, cache):
    """Return the test forecasts, and the number of fits that the cache lacked."""
    counts = []
    fits = run_jobs(jobs, ComputeOptions(1, cache=cache), lambda *args: counts.append(args))
    assert counts[-1][0] == counts[0][1]
    return [fit.test.tolist() for fit in fits], counts[0][1]


def test_the_same_fit_never_runs_twice(make_job, cache):
    jobs = [make_job(), make_job(label="again"), make_job(seed=1)]
    expected, fit_count = run_counted(jobs, None)
    assert fit_count == 2
    assert run_counted(jobs, cache) == (expected, 2)
    assert run_counted(jobs, cache) == (expected, 0)


def test_a_cached_result_equals_a_fresh_one(make_job, cache):
    fresh, cached = (run_jobs([make_job()], ComputeOptions(1, cache=cache))[0] for _ in range(2))
    np.testing.assert_equal(vars(fresh), vars(cached))


def test_a_change_to_any_input_causes_a_refit(make_job, cache):
    job = make_job()
    run_counted([job], cache)
    perturbed = job.task.x_train.copy()
    perturbed[40, 2] += 1e-12
    changes = [
        {"task": replace(job.task, x_train=perturbed)},
        {"task": replace(job.task, y_valid=-job.task.y_valid)},
        {"estimator": Ridge(fit_intercept=False)},
        {"space": {"alpha": Log(0.01, 101)}},
        {"trials": 4},
        {"seed": 1},
    ]
    assert run_counted([replace(job, **change) for change in changes], cache)[1] == len(changes)


def test_new_or_revised_test_days_need_no_fit(make_job, make_task, cache, monkeypatch):
    longer = make_task(test_rows=50)
    tasks = [longer, make_task(test_rows=10), replace(longer, x_test=longer.x_test + 1)]
    expected = run_counted([make_job(task=task) for task in tasks], None)[0]
    run_counted([make_job()], cache)
    monkeypatch.delattr("gfbacktest.learning.fitting.worker.tune_jobs")
    for task, forecasts in zip(tasks, expected, strict=True):
        assert run_counted([make_job(task=task)], cache) == (
            [pytest.approx(forecasts, rel=1e-12)],
            0,
        )


def test_a_copied_cache_gives_forecasts_but_its_models_are_not_loaded(make_job, make_task, cache):
    run_counted([make_job()], cache)
    copied = shutil.copytree(cache, cache.with_name("copied"))
    assert run_counted([make_job()], copied)[1] == 0
    assert run_counted([make_job(task=make_task(test_rows=50))], copied)[1] == 1


@pytest.mark.parametrize(
    "corrupt", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:400] + b"\1\2\3" + b[403:]]
)
def test_only_a_corrupt_entry_is_refitted(make_job, cache, corrupt):
    jobs = [make_job(seed=seed) for seed in range(3)]
    expected, _ = run_counted(jobs, cache)
    entry = next(cache.glob("*.npz"))
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert run_counted(jobs, cache)[0] == expected
    assert run_counted(jobs, cache) == (expected, 0)


def test_finished_fits_are_cached_despite_a_later_failure(make_job, cache):
    with pytest.raises(UserError, match="alpha"):
        run_counted([make_job(), make_job(Ridge(alpha=-1))], cache)
    assert run_counted([make_job()], cache)[1] == 0


def test_the_commands_show_and_clear_only_the_cache(make_job, cache, gfbacktest):
    assert gfbacktest("cache", "info").stdout.startswith("0 fits")
    run_counted([make_job(), make_job(seed=1)], cache)
    (prices := cache.with_name("series.parquet")).touch()
    assert gfbacktest("cache", "info").stdout.startswith("2 fits")
    assert gfbacktest("cache", "clear").stdout.startswith("Deleted 2 fits")
    assert prices.exists()
    assert run_counted([make_job()], cache)[1] == 1


def test_a_read_only_cache_is_ignored_but_a_full_disk_raises(make_job, cache, monkeypatch):
    def fail_write(path, content):
        raise OSError(codes.pop(), "refused")

    codes = [errno.ENOSPC, errno.EROFS]
    monkeypatch.setattr("gfbacktest.learning.fitting.cache.write_atomically", fail_write)
    assert run_counted([make_job()], cache) == run_counted([make_job()], None)
    with pytest.raises(OSError, match="refused"):
        run_counted([make_job()], cache)


class HoldsPointer(Ridge):
    def fit(self, X, y):
        self.handle_ = ctypes.pointer(ctypes.c_int())  # pickling it raises ValueError
        return super().fit(X, y)


def test_a_model_that_cannot_be_pickled_still_caches_its_forecasts(make_job, cache):
    expected, _ = run_counted([make_job(Ridge())], None)
    assert run_counted([make_job(HoldsPointer())], cache) == (expected, 1)
    assert run_counted([make_job(HoldsPointer())], cache) == (expected, 0)
