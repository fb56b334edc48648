"""Development figures for FRED-MD, from its first 200 complete months alone.

    python benchmarks/fred_md.py FILE recipe [--every 6]
    python benchmarks/fred_md.py FILE refit [--every 3]

The first 150 months are split 70/30 into training and validation, and the next 50 are scored.
`recipe` moves gfann toward the paper's recipe, one setting at a time. `refit` fits gfnn and the
lasso again on all 150.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gfbacktest.learning.fitting.job import Job, derive_seed
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.space import Int, Uniform
from gfbacktest.learning.fitting.task import Task
from gfbacktest.models import catalog
from gfbacktest.parallel.executor import ComputeOptions
from gfbacktest.strategy import Learned
from gfbacktest.studies.fred_md_data import read_fred_md
from gfbacktest.studies.refit import make_refit_job

TRAIN, FITTED, SCORED, TRIALS = 105, 150, 200, 10
CHANGES = {
    "As it is": {},
    "4 or 5 factors": {"factors": Int(4, 5)},
    "10 selected outputs": {"selected": 10},
    "No pruning": {"prune": False},
    "No blending": {"blend": 0.0},
    "A random start for Soft PCA": {"warm_start": False, "freeze_after": 50},
    "2 or 3 dense layers of 32": {"width": 32, "depth": Int(2, 3)},
}


def iter_recipes() -> Iterator[tuple[str, Learned]]:
    model = replace(catalog.build_model("gfann"), trials=TRIALS)
    for label, change in CHANGES.items():
        searched = {name: value for name, value in change.items() if isinstance(value, Uniform)}
        fixed = {name: value for name, value in change.items() if name not in searched}
        space = {name: value for name, value in model.space.items() if name not in fixed} | searched
        yield label, replace(model, estimator=model.estimator.with_params(**fixed), space=space)
    yield "--space paper", replace(catalog.build_model("gfann", "paper-fred-md"), trials=TRIALS)


def compute_errors(
    model: Learned, months: pd.DataFrame, every: int, refit: bool = False
) -> np.ndarray:
    order = np.random.default_rng(0).permutation(FITTED)
    train, valid = np.sort(order[:TRAIN]), np.sort(order[TRAIN:])
    series_errors = []
    for name in months.columns[::every]:
        x, y = months.drop(columns=name).to_numpy(), months[name].to_numpy()
        task = Task(x[train], y[train], x[valid], y[valid], x[FITTED:])
        job = Job(name, model.estimator, model.space or {}, task, model.trials, derive_seed(name))
        if refit:
            winner = run_jobs([job], ComputeOptions(1, "cpu"))[0] if job.space else None
            job = make_refit_job(job, winner, x[:FITTED], y[:FITTED])
        series_errors.append(
            np.mean((run_jobs([job], ComputeOptions(1, "cpu"))[0].test - y[FITTED:]) ** 2)
        )
    return np.array(series_errors)


def print_row(label: str, ours: np.ndarray, lasso: np.ndarray) -> None:
    ratio = np.exp(np.median(np.log(ours / lasso)))
    print(f"| {label} | {(ours < lasso).sum()} of {len(ours)} | {ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("work", choices=["recipe", "refit"])
    parser.add_argument("--every", type=int, help="Use every Nth series.")
    args = parser.parse_args()
    months, lasso = read_fred_md(args.file).dropna().iloc[:SCORED], catalog.build_model("lasso")
    print("| | Wins against the lasso | Median error over the lasso's |\n|---|---|---|")
    if args.work == "recipe":
        baseline = compute_errors(lasso, months, args.every or 6)
        for label, model in iter_recipes():
            print_row(label, compute_errors(model, months, args.every or 6), baseline)
    else:
        for refit in (False, True):
            pair = (catalog.build_model("gfnn"), lasso)
            series_errors = (
                compute_errors(model, months, args.every or 3, refit) for model in pair
            )
            print_row("Refitted" if refit else "As it is", *series_errors)


if __name__ == "__main__":
    main()
