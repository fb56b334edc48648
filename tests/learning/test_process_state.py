"""Effects of fitting on the calling process."""

import os
import subprocess
import sys

import numpy as np
import optuna
import pytest
import threadpoolctl
import torch
from torch import nn

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.nets import Dense, NetworkRegressor
from gfbacktest.nets.matmul import multiply_batches
from gfbacktest.parallel.executor import ComputeOptions


def snapshot_global_state():
    return (
        torch.get_num_threads(),
        torch.backends.mkldnn.matmul.fp32_precision,
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        optuna.logging.get_verbosity(),
        dict(os.environ),
    )


def test_global_state_is_restored_after_a_fit_or_a_failed_one(make_job, monkeypatch):
    monkeypatch.setattr("gfbacktest.nets.matmul._ONEDNN_IS_FASTER", True)
    monkeypatch.setattr("gfbacktest.nets.matmul._MIN_ONEDNN_MULTIPLICATIONS", 0)
    good, bad = (NetworkRegressor(nn.Sequential(Dense(n, 1)), epochs=2) for n in (4, 5))
    before = snapshot_global_state()
    run_jobs([make_job(good)], ComputeOptions(1, "cpu"))
    with pytest.raises(UserError, match="failed"):
        run_jobs([make_job(bad)], ComputeOptions(1, "cpu"))
    with pytest.raises(RuntimeError):
        multiply_batches(torch.ones(1, 2, 3), torch.ones(1, 2, 3))
    assert snapshot_global_state() == before


def test_cached_networks_are_found_without_torch_or_scikit_learn(tmp_path):
    program = """
import pathlib, sys, numpy as np
from gfbacktest.learning.fitting.job import Job
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.task import Task
from gfbacktest.models import catalog
from gfbacktest.parallel.executor import ComputeOptions
model, x = catalog.build_model("pca-nn-pca-add", "default"), np.eye(5)
job = Job("", model.estimator.with_params(epochs=1), {}, Task(x, x[0], x, x[0], x), 1, 0)
run_jobs([job], ComputeOptions(1, cache=pathlib.Path("cache")))
print("torch" in sys.modules, "sklearn" in sys.modules)
"""
    command = [sys.executable, "-c", program]
    imported = [subprocess.check_output(command, cwd=tmp_path, text=True) for _ in range(2)]
    assert imported == ["True True\n", "False False\n"]


@pytest.mark.skipif(os.name != "posix", reason="reads POSIX exit statuses")
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("os.abort()", "plugin.py, line 5 crashed the process (Aborted)"),
        ("os._exit(3)", "was killed, perhaps for lack of memory, or made to exit"),
        ("pass", ""),
    ],
)
def test_a_native_crash_gets_one_message(tmp_path, statement, message):
    (tmp_path / "plugin.py").write_text(
        "import os, resource\nfrom gfbacktest.cli.crashes import report_crashes\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"with report_crashes():\n    {statement}\n"
    )
    process = subprocess.run(
        [sys.executable, tmp_path / "plugin.py"], capture_output=True, text=True
    )
    assert message in process.stderr
    assert process.stderr.count("\n") == bool(message) == bool(process.returncode)
