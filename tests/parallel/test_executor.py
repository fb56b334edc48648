"""The dispatcher, with threads in place of worker processes."""

import contextlib
import threading
from collections import defaultdict

import pytest

from gfbacktest.errors import UserError, format_option, use_flag_syntax
from gfbacktest.parallel import executor
from gfbacktest.parallel.executor import Batch, ComputeOptions, run_batches


class InProcessWorker(contextlib.nullcontext):
    def __enter__(self):
        return self

    def start(self):
        pass

    def call(self, label, function):
        return function()


@pytest.fixture(autouse=True)
def in_process_workers(monkeypatch):
    monkeypatch.setattr(executor, "LocalWorker", InProcessWorker)
    monkeypatch.setattr("loky.cpu_count", lambda: 8)


def test_gpu_batches_use_few_processes_and_cpu_batches_the_rest():
    barrier, threads_by_device = threading.Barrier(8, timeout=60), defaultdict(set)

    def record_thread(device):
        threads_by_device[device].add(threading.get_ident())
        if not barrier.broken:
            with contextlib.suppress(threading.BrokenBarrierError):
                barrier.wait()  # until all eight hold a batch
            barrier.abort()

    devices = ["cuda", "cpu"] * 20
    batches = [Batch("batch", (device,), record_thread, device) for device in devices]
    run_batches(str, batches, ComputeOptions())
    assert len(threads_by_device["cuda"]) == executor.MAX_GPU_PROCESSES
    assert len(threads_by_device["cuda"] | threads_by_device["cpu"]) == 8


def test_a_batch_that_is_not_needed_is_skipped():
    results = []
    batches = [Batch("batch", (-n,), results.append, "cpu", lambda n=n: n % 2) for n in range(20)]
    run_batches(abs, batches, ComputeOptions())
    assert sorted(results) == list(range(1, 20, 2))


def test_a_function_that_cannot_be_pickled_runs_in_the_calling_thread():
    lock, results = threading.Lock(), []
    batches = [Batch("batch", (), results.append)] * 5
    run_batches(lambda: lock and threading.get_ident(), batches, ComputeOptions())
    assert results == [threading.get_ident()] * 5


def test_a_workers_error_is_raised_in_the_callers_option_syntax():
    main_thread, has_failed = threading.get_ident(), threading.Event()

    def fail_in_worker(option):
        if threading.get_ident() != main_thread:
            has_failed.set()
            raise UserError(option)
        has_failed.wait(60)

    batches = [Batch("batch", ("first_test",), fail_in_worker)] * 2
    with use_flag_syntax(), pytest.raises(UserError, match="--first-test"):
        run_batches(format_option, batches, ComputeOptions())
