"""Real worker processes, and a real Dask scheduler on the loopback address."""

import copy
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
import types
from dataclasses import replace

import dask
import distributed
import psutil
import pytest

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.space import Log
from gfbacktest.models import catalog
from gfbacktest.parallel.executor import ComputeOptions

PLUGIN = """
import os, pathlib, time
import numpy as np
from sklearn.linear_model import Ridge

DIRECTORY = pathlib.Path(__file__).parent

class Model(Ridge):
    def fit(self, X, y):
        if (DIRECTORY / "parent").read_text() != str(os.getpid()):
            (DIRECTORY / f"worker-{os.getpid()}").touch()
            for marker in DIRECTORY.glob("die-*"):
                marker.unlink()
                os._exit(1)
        while (DIRECTORY / "wait").exists() and not any(DIRECTORY.glob("worker-*")):
            time.sleep(0.02)  # until a worker has taken a job
        return super().fit(X, y + np.random.normal(0, 0.1, len(y)))
"""


@pytest.fixture
def jobs(tmp_path, make_job, make_task):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "parent").write_text(str(os.getpid()))
    model = runpy.run_path(str(tmp_path / "plugin.py"))["Model"]()
    return [make_job(model, {"alpha": Log(1, 9)}, make_task(fold), 2) for fold in range(6)]


def compute_forecasts(jobs, **compute):
    return [fit.test.tolist() for fit in run_jobs(jobs, ComputeOptions(**compute))]


def test_workers_give_the_same_forecasts_even_if_one_is_killed(jobs, make_job, tmp_path):
    network = catalog.build_model("pca-nn-pca-add", "paper")
    jobs.insert(1, make_job(network.estimator.with_params(epochs=5), network.space))
    expected = compute_forecasts(jobs, workers=1)
    (tmp_path / "wait").touch()
    (tmp_path / "die-once").touch()
    assert compute_forecasts(jobs, workers=2) == expected
    assert len(list(tmp_path.glob("worker-*"))) == 2


def test_a_job_that_no_worker_can_load_is_fitted_in_the_main_process(jobs, tmp_path, monkeypatch):
    expected = compute_forecasts(jobs, workers=1)
    monkeypatch.setitem(sys.modules, "only_here", types.ModuleType("only_here"))
    unloadable = copy.deepcopy(jobs[0].estimator)
    unloadable.module = sys.modules["only_here"]
    jobs[1:3] = [replace(job, estimator=unloadable) for job in jobs[1:3]]
    (tmp_path / "wait").touch()
    assert compute_forecasts(jobs, workers=2) == expected


def test_a_job_that_kills_every_worker_is_named(jobs, tmp_path):
    for name in ("wait", "die-once", "die-again"):
        (tmp_path / name).touch()
    with pytest.raises(UserError, match="the job: each worker that tried it died"):
        compute_forecasts(jobs, workers=2)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_no_worker_outlives_the_run(tmp_path, signal_name):
    program = """
import os, pathlib, signal, time
from gfbacktest.parallel.executor import Batch, ComputeOptions, run_batches
signal.signal(signal.SIGINT, signal.default_int_handler)

def hang(parent_id):
    if os.getpid() != parent_id:
        pathlib.Path("worker-started").touch()
    time.sleep(600)

run_batches(hang, [Batch("", (os.getpid(),), print)] * 4, ComputeOptions(2))
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as run:
        while not any(tmp_path.glob("worker-*")):
            assert run.poll() is None
            time.sleep(0.05)
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(getattr(signal, signal_name))
        run.wait(60)
    for _ in range(600):
        if not any(map(is_alive, children)):
            return
        time.sleep(0.1)
    pytest.fail("a worker is still running")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_cluster_gives_the_local_forecasts_even_if_a_worker_is_killed(jobs, tmp_path):
    expected = compute_forecasts(jobs, workers=1)
    (tmp_path / "die-once").touch()
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        assert compute_forecasts(jobs, cluster=cluster.scheduler_address) == expected
    assert not (tmp_path / "die-once").exists()


def test_a_missing_scheduler_is_named(jobs, monkeypatch):
    monkeypatch.setattr("gfbacktest.parallel.workers.CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="No Dask scheduler answers"):
            compute_forecasts(jobs, cluster=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}")


def test_a_missing_gpu_is_named(jobs, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(UserError, match="finds no GPU"):
        compute_forecasts(jobs, device="cuda")


def test_auto_skips_a_gpu_that_cannot_compute(make_job, monkeypatch):
    probes = []

    def raise_kernel_error(*shape, device):
        probes.append(device)
        raise RuntimeError("no kernel image is available")

    jobs = [make_job(catalog.build_model("vanilla-nn").estimator.with_params(epochs=2))]
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.ones", raise_kernel_error)
    expected = compute_forecasts(jobs, workers=1, device="cpu")
    assert (compute_forecasts(jobs, workers=1), probes) == (
        expected,
        [],
    )  # too small to gain from a GPU
    monkeypatch.setattr("gfbacktest.learning.fitting.runner.MIN_GPU_ROW_COUNT", 80)
    assert (compute_forecasts(jobs, workers=1), probes) == (expected, ["cuda"])
    with pytest.raises(UserError, match=r"cannot compute on it .*no kernel image"):
        compute_forecasts(jobs, device="cuda")


def test_a_lost_scheduler_gets_one_message(jobs, caplog, monkeypatch):
    monkeypatch.setattr("gfbacktest.parallel.workers.CONNECT_TIMEOUT_SECONDS", 3)

    def close_scheduler(done, total):
        if done == 1:
            cluster.sync(cluster.scheduler.close)

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    loopback |= {"protocol": "tcp://"}
    many_jobs = [replace(job, seed=seed) for job in jobs for seed in range(5)]
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),  # the teardown waits for it
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster,
    ):
        with pytest.raises(UserError, match=r"connection to the Dask scheduler .* was lost"):
            run_jobs(many_jobs, ComputeOptions(cluster=cluster.scheduler_address), close_scheduler)
        assert not [record for record in caplog.records if record.name == "distributed.client"]
