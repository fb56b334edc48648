"""The simulation study: test error on data with a known regression function."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.errors import make_unknown_name_error
from gfbacktest.learning.fitting.job import Job
from gfbacktest.models import catalog
from gfbacktest.strategy import Learned
from gfbacktest.studies import paper
from gfbacktest.studies.runner import StudyRunner
from gfbacktest.studies.simulation_data import simulate_sample

ORACLE = "oracle-nn"
ABLATIONS = {
    "pca-nn-pca-add": ("pca-nn-pca", "pca-nn-add-pca"),
    "spca-nn-spca-add": ("spca-nn-spca", "spca-nn-add-spca"),
}
ABLATED = tuple(name for names in ABLATIONS.values() for name in names)
MODELS = ("gfnn", *paper.SIMULATION.index, *ABLATED)
DENSE_FIRST = ("vanilla-nn", "autoencoder", "nn-spca-nn")  # slow at large p
DIMENSIONS = (500, 1500, 3000)
COLUMNS = ["model", "observation", "p", "seed", "test_mse"]
Dimensions = Mapping[str, Sequence[int]]


def select_dimensions(names: Sequence[str], dimensions: Sequence[int]) -> Dimensions:
    """Return the feature counts for each model; an empty argument selects its default."""
    if names or dimensions:
        return dict.fromkeys(names or MODELS, sorted(dimensions or DIMENSIONS[:1]))
    return {name: DIMENSIONS[:1] if name in DENSE_FIRST else DIMENSIONS for name in MODELS}


def run_simulation(
    dimensions_by_model: Dimensions,
    observations: Sequence[int],
    seeds: Sequence[int],
    runner: StudyRunner,
    noise: str = "uniform",
) -> pd.DataFrame:
    """Return a row of `COLUMNS` for each model on each sample."""
    models = {name: _get_model(name, runner.space) for name in dimensions_by_model}
    dimensions = sorted({p for counts in dimensions_by_model.values() for p in counts})

    def iter_jobs() -> Iterator[tuple[Job, Any]]:
        for observation, p, seed in product(observations, dimensions, seeds):
            sample = simulate_sample(seed, p, observation, noise=noise)
            for name in (name for name in dimensions_by_model if p in dimensions_by_model[name]):
                # The oracle's problem is the same at every p, so the cache serves all but one.
                task = sample.oracle if name == ORACLE else sample.task
                job = runner.make_job(name, models[name], task, f"the sample of seed {seed}")
                yield job, ((name, observation, p, seed), sample.y_test)

    total = len(observations) * len(seeds) * sum(map(len, dimensions_by_model.values()))
    fits = runner.fit(iter_jobs(), total)
    rows = [(*key, np.mean((fit.test - y_test) ** 2)) for fit, (key, y_test) in fits]
    return pd.DataFrame(rows, columns=COLUMNS)


def _get_model(name: str, space: str) -> Learned:
    if name not in (known := (ORACLE, *catalog.MODEL_DESCRIPTIONS)):
        raise make_unknown_name_error("model", name, known)
    return catalog.build_tabular_model("vanilla-nn" if name == ORACLE else name, space)
