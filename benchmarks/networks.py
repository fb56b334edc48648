"""Time the GFADNN models beside a plain PyTorch implementation of them, on one core, in one run.

    python benchmarks/networks.py RETURNS epoch
    python benchmarks/networks.py RETURNS search [--seeds 3]

RETURNS is the CSV file that baselines/plain_torch.py reads. The baseline runs in its own process.
Both sides count the processor time of fitting, without imports or reading data.
"""

import argparse
import json
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.base import clone

from gfbacktest.learning.fitting.deferred import build_estimator
from gfbacktest.learning.fitting.job import Job, derive_seed
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.task import Task
from gfbacktest.learning.fitting.worker import limit_to_one_thread
from gfbacktest.models import catalog
from gfbacktest.nets.matmul import multiply_batches
from gfbacktest.parallel.executor import ComputeOptions
from gfbacktest.parallel.workers import import_modules

BASELINE = str(Path(__file__).parent / "baselines" / "plain_torch.py")
MODELS = ("pca-nn-pca-add", "spca-nn-spca-add")
EPOCHS, REPEATS = 300, 3


def run_baseline(path: Path, work: str, model: str, seed: int) -> dict:
    command = [sys.executable, BASELINE, str(path), work, model, "--seed", str(seed)]
    return json.loads(subprocess.check_output(command))


def load_tasks(path: Path) -> list[Task]:
    folds = runpy.run_path(BASELINE)["load_folds"](path)
    return [
        Task(*(tensor.double().numpy() for tensor in (x, y[:, 0], x_valid, y_valid[:, 0], x_valid)))
        for (x, y), (x_valid, y_valid) in folds
    ]


def measure_matmul_rate() -> float:
    """Return the peak floating-point operations per second of one core on a large product."""
    matrix, seconds = torch.randn(1, 1000, 1000), []
    for _ in range(10):
        start = time.process_time()
        multiply_batches(matrix, matrix)
        seconds.append(time.process_time() - start)
    return 2e9 / min(seconds)


def count_operations(model: str) -> float:
    """Count the operations in the products of one fit; decompositions are not counted."""
    first, dense, second, additive = 55 * 20, 20 * 300, 300 * 20, 20 * (12 + 12 * 12 + 12)
    soft = model.startswith("spca")
    forward, backward = dense + second + additive, dense + (1 + soft) * second + 2 * additive
    unfrozen = 50 * (564 * first + 504 * (first + dense)) * soft
    return 2 * (EPOCHS * (564 * forward + 504 * backward) + unfrozen)


def time_epoch(path: Path, model: str) -> None:
    task = load_tasks(path)[0]
    settings = {"additive_width": 12, "learning_rate": 3e-3, "patience": EPOCHS, "random_state": 0}
    estimator = build_estimator(catalog.build_model(model, "paper").estimator).set_params(
        **settings
    )
    baseline_seconds, our_seconds = [], []
    for _ in range(REPEATS):
        baseline_seconds.append(run_baseline(path, "epoch", model, 0)["cpu_seconds"])
        start = time.process_time()
        fitted = clone(estimator).fit(task.x_train, task.y_train, task.x_valid, task.y_valid)
        our_seconds.append(time.process_time() - start)
        assert len(fitted.details()["curves"]["validation"]) == EPOCHS
    plain, fast, rate = np.median(baseline_seconds), np.median(our_seconds), measure_matmul_rate()
    print(
        f"{model}: {1000 * plain / EPOCHS:.2f} ms an epoch against {1000 * fast / EPOCHS:.2f}: "
        f"{plain / fast:.1f}x, at {count_operations(model) / fast / rate:.0%} "
        f"of {rate / 1e9:.0f} GFLOP/s"
    )


def time_search(path: Path, model: str, seeds: int) -> None:
    tasks, learned = load_tasks(path), catalog.build_model(model, "paper")
    figures = []
    for seed in range(seeds):
        plain = run_baseline(path, "search", model, seed)
        jobs = [
            Job(model, learned.estimator, learned.space, task, 20, derive_seed(seed, fold))
            for fold, task in enumerate(tasks)
        ]
        start = time.process_time()
        errors = [fit.validation_mse for fit in run_jobs(jobs, ComputeOptions(1, "cpu"))]
        seconds = time.process_time() - start
        figures.append(
            [plain["cpu_seconds"], seconds, *map(np.mean, (plain["validation_mse"], errors))]
        )
        print(_format_line(f"{model}, seed {seed}", *figures[-1]), flush=True)
    print(_format_line(f"{model}, mean", *np.mean(figures, axis=0)))


def _format_line(label: str, plain: float, fast: float, plain_error: float, error: float) -> str:
    return (
        f"{label}: {plain:.1f} s against {fast:.2f}: {plain / fast:.1f}x; best validation MSE "
        f"{plain_error:.4f} against {error:.4f}: {error / plain_error - 1:+.2%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("returns", type=Path)
    parser.add_argument("work", choices=["epoch", "search"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    import_modules(["optuna", "gfbacktest.learning.fitting.worker", "gfbacktest.nets"])
    with limit_to_one_thread():
        for model in args.models:
            if args.work == "epoch":
                time_epoch(args.returns, model)
            else:
                time_search(args.returns, model, args.seeds)


if __name__ == "__main__":
    main()
