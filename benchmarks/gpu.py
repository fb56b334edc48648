"""Seconds for one fold's search on one core and on a GPU, for each network.

    python benchmarks/gpu.py [MODEL...] [--space paper] [--seeds 3] [--sizes single panel]

The rows are made up: weak signal in much noise, as in daily returns. Start-up is not counted.
"""

import argparse
import time

import numpy as np
import torch

from gfbacktest.learning.fitting.job import Job
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.task import RowMetadata, Task
from gfbacktest.models.catalog import networks
from gfbacktest.parallel.executor import ComputeOptions

# Training dates, assets and features.
SIZES = {"single": (504, 1, 55), "panel": (3000, 100, 20), "large": (6000, 500, 20)}
VALID = 60


def make_task(dates: int, assets: int, features: int) -> Task:
    rng, count, cut = np.random.default_rng(0), (dates + VALID) * assets, dates * assets
    x = rng.standard_normal((count, 8)) @ rng.standard_normal((8, features)) / 3
    x += rng.standard_normal(x.shape)
    y = 0.05 * np.abs(x[:, 0]) + rng.standard_normal(count)
    rows = RowMetadata(*np.divmod(np.arange(count), assets), np.ones(count))
    return Task(x[:cut], y[:cut], x[cut:], y[cut:], x[cut:], (), rows[:cut], rows[cut:])


def time_search(name: str, space: str, task: Task, seeds: int, device: str) -> float:
    model = networks.build_network_model(name, space, pooled=task.rows_train.assets.any())
    jobs = [Job(name, model.estimator, model.space, task, model.trials, s) for s in range(seeds)]
    start = time.perf_counter()
    run_jobs(jobs, ComputeOptions(1, device))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(networks.BLOCKS))
    parser.add_argument("--space", choices=["default", "paper"], default="default")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["single", "panel"])
    args = parser.parse_args()
    devices = ("cpu", "cuda")
    for device in devices:  # loads the libraries and the kernels
        time_search("pca-nn-pca-add", "default", make_task(50, 10, 20), 1, device)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {args.seeds} seeds")
    tasks = {size: make_task(*SIZES[size]) for size in args.sizes}
    print("| Model | " + " | ".join(f"{s}, {d}" for s in tasks for d in devices) + " |")
    for name in args.models:
        row = [
            time_search(name, args.space, t, args.seeds, d) for t in tasks.values() for d in devices
        ]
        print(f"| `{name}` | " + " | ".join(f"{elapsed:.1f}" for elapsed in row) + " |", flush=True)


if __name__ == "__main__":
    main()
