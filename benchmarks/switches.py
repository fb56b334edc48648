"""What each optimisation or constant is worth, by switching it off.

python benchmarks/switches.py onednn      # on AMD processors with AVX-512
python benchmarks/switches.py scheduler   # needs two idle cores
python benchmarks/switches.py pursuit [--samples 6]
"""

import argparse
import time
from collections.abc import Callable, Sequence
from unittest.mock import patch

import loky
import numpy as np
from gpu import SIZES, make_task
from planted_market import generate_planted_market

import gfbacktest as gf
from gfbacktest.learning.features.moving_averages import WINDOWS
from gfbacktest.learning.fitting.deferred import build_estimator
from gfbacktest.learning.fitting.job import Job
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.worker import limit_to_one_thread
from gfbacktest.models import catalog
from gfbacktest.models.statistical import pursuit
from gfbacktest.parallel.executor import Batch, ComputeOptions, run_batches
from gfbacktest.parallel.workers import WORKER_ENVIRONMENT, import_modules
from gfbacktest.studies.simulation_data import simulate_sample

PURSUIT_OFF = {
    "Nothing": {"BURN_IN": pursuit.BURN_IN},
    "The evidence asked of a new direction": {"FIRST_PENALTY": 0, "LATER_PENALTY": 0},
    "Asking less of the first": {"FIRST_PENALTY": pursuit.LATER_PENALTY},
    "The sparse prior": {"PRIOR_MASS": 100},
    "The inflated noise": {"NOISE_INFLATION": 1},
    "The search within groups": {"GROUPS_SEARCHED": 0},
    "The burn-in": {"BURN_IN": 0},
}


def measure_onednn() -> None:
    task = make_task(*SIZES["single"])
    for name in ("pca-nn-pca-add", "spca-nn-spca-add"):
        model = build_estimator(catalog.build_model(name, "paper").estimator).set_params(epochs=100)
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for on in [True, False] * 6:
            with patch("gfbacktest.nets.matmul._ONEDNN_IS_FASTER", on):
                start = time.process_time()
                model.fit(task.x_train, task.y_train, task.x_valid, task.y_valid)
                seconds[on].append(time.process_time() - start)
        on, off = (10 * min(times) for times in seconds.values())
        print(f"{name}: {on:.2f} ms an epoch, and {off:.2f} without oneDNN")


def run_in_plain_pool(
    function: Callable, batches: Sequence[Batch], compute: ComputeOptions, preload: Sequence[str]
) -> None:
    with loky.ProcessPoolExecutor(compute.workers, env=WORKER_ENVIRONMENT) as pool:
        futures = [pool.submit(function, *batch.arguments) for batch in batches]
        for batch, future in zip(batches, futures, strict=True):
            batch.on_result(future.result())


def measure_scheduler() -> None:
    """Either way this process has its libraries loaded, as after an earlier call from Python."""
    task = make_task(*SIZES["single"])
    for name, count in (("lasso", 7), ("pca-nn-pca-add", 24)):
        model, seconds = catalog.build_model(name), []
        jobs = [
            Job(name, model.estimator, model.space, task, model.trials, s) for s in range(count)
        ]
        for run in (run_batches, run_in_plain_pool):
            with patch("gfbacktest.learning.fitting.runner.run_batches", run):
                start = time.perf_counter()
                run_jobs(jobs, ComputeOptions(2, "cpu"))
                seconds.append(time.perf_counter() - start)
        print(f"{count} fits of {name}: {seconds[0]:.1f} s, and {seconds[1]:.1f} in a plain pool")


def compute_planted_error(seed: int, strength: float) -> float:
    """One fold's squared distance from the best forecast, in percent of the label's variance."""
    prices, oracle = generate_planted_market(seed, strength, 1700)
    returns = prices.pct_change()
    x = np.hstack([returns.drop(columns="INDEX").rolling(days).mean() for days in WINDOWS])[130:-1]
    y, best = returns["INDEX"].to_numpy()[131:], oracle.to_numpy()[130:-1]
    model = gf.regressor("gfnn").fit(x[:504], y[:504], x[504:564], y[504:564])
    return 100 * np.mean((model.predict(x[564:]) - best[564:]) ** 2) / y.var()


def compute_simulation_error(seed: int) -> float:
    sample = simulate_sample(seed, 100, test_rows=2000)
    task = sample.task
    model = gf.regressor("gfnn").fit(task.x_train, task.y_train, task.x_valid, task.y_valid)
    return np.mean((model.predict(task.x_test) - sample.y_test) ** 2)


def measure_constants(samples: int) -> None:
    print("| Switched off | Planted market | Simulation, p = 100 | Seconds |\n" + "|---" * 4 + "|")
    for label, values in PURSUIT_OFF.items():
        with patch.multiple(pursuit, **values):
            start = time.process_time()
            planted = np.mean([compute_planted_error(seed, 0.5) for seed in range(samples)])
            simulated = np.mean([compute_simulation_error(seed) for seed in range(samples // 3)])
        seconds = time.process_time() - start
        print(f"| {label} | {planted:.1f} | {simulated:.4f} | {seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["onednn", "scheduler", "pursuit"])
    parser.add_argument("--samples", type=int, default=6)
    args = parser.parse_args()
    import_modules(["optuna", "gfbacktest.learning.fitting.worker", "gfbacktest.nets"])
    works = {
        "onednn": measure_onednn,
        "scheduler": measure_scheduler,
        "pursuit": lambda: measure_constants(args.samples),
    }
    with limit_to_one_thread():
        works[args.work]()


if __name__ == "__main__":
    main()
