"""The FRED-MD study: each macroeconomic series from the others in the same month."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.analysis.metrics import divide_or_nan
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.learning.fitting.job import Job
from gfbacktest.learning.fitting.task import FitResult
from gfbacktest.models import catalog
from gfbacktest.strategy import Learned
from gfbacktest.studies import paper
from gfbacktest.studies.fred_md_data import make_series_task, select_development_rows
from gfbacktest.studies.loose_lasso import LooseLasso
from gfbacktest.studies.refit import make_refit_job
from gfbacktest.studies.runner import StudyRunner

MODELS = ("gfnn", *paper.FRED_MD_RANK.index)
COLUMNS = ["model", "series", "r2"]
BASELINE = "lasso"
LOOSE_LASSO = "loose-lasso"


def run_fred_md(
    months: pd.DataFrame,
    names: Sequence[str],
    series: Sequence[str],
    seeds: Sequence[int],
    runner: StudyRunner,
    refit: bool = False,
) -> pd.DataFrame:
    """Return test R2 against the training mean, (seed, series) x model. Seeds also draw splits.

    With `refit`, every model is fitted again on the training and validation months together.
    """
    if refit and LOOSE_LASSO in names:
        raise UserError(
            f"{LOOSE_LASSO} needs validation months to select its penalty: omit --refit."
        )
    models = {name: _build_model(name, runner.space) for name in names}
    for target in series:
        if target not in months:
            raise make_unknown_name_error("series", target, months.columns)
    cells = list(product(seeds, series))

    def iter_search_jobs() -> Iterator[tuple[Job, str, np.ndarray]]:
        for seed, target in cells:
            task, y_test = make_series_task(months, target, seed)
            for name, model in models.items():
                yield runner.make_job(name, model, task, f"{target}, seed {seed}"), target, y_test

    best_fits: dict[str, FitResult] = {}
    if refit:
        searched = ((job, job.label) for job, *_ in iter_search_jobs() if job.space)
        total = len(cells) * sum(bool(model.space) for model in models.values())
        best_fits = {label: fit for fit, label in runner.fit(searched, total)}

    def iter_final_jobs() -> Iterator[tuple[Job, Any]]:
        for job, target, y_test in iter_search_jobs():
            tag = y_test, job.task.y_train.mean()
            if refit:
                x, y = select_development_rows(months, target)
                job = make_refit_job(job, best_fits.get(job.label), x, y)
            yield job, tag

    scores = [
        1 - divide_or_nan(np.sum((fit.test - y_test) ** 2), np.sum((mean - y_test) ** 2))
        for fit, (y_test, mean) in runner.fit(iter_final_jobs(), len(cells) * len(models))
    ]
    index = pd.MultiIndex.from_tuples(cells, names=["seed", "series"])
    return pd.DataFrame(np.reshape(scores, (len(cells), -1)), index, pd.Index(models, name="model"))


def average_over_seeds(r2: pd.DataFrame) -> pd.DataFrame:
    """Return the mean R2, series x model."""
    return r2.groupby("series", sort=False).mean()


def tabulate_results(r2: pd.DataFrame) -> pd.DataFrame:
    return average_over_seeds(r2).melt(value_name="r2", ignore_index=False).reset_index()[COLUMNS]


def rank_models(r2: pd.DataFrame) -> pd.DataFrame:
    """Rank the models by mean R2 over seeds, with the range of single seeds' win counts."""
    table = _compute_ranks(average_over_seeds(r2))
    if "wins" in table:
        wins = pd.concat([_compute_ranks(rows)["wins"] for _, rows in r2.groupby("seed")], axis=1)
        table = table.assign(fewest_wins=wins.min(axis=1), most_wins=wins.max(axis=1))
    return table.sort_values("rank")


def _build_model(name: str, space: str) -> Learned:
    return (
        Learned(LooseLasso()) if name == LOOSE_LASSO else catalog.build_tabular_model(name, space)
    )


def _compute_ranks(r2: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame({"rank": r2.rank(axis=1, ascending=False).mean(), "median": r2.median()})
    if set(paper_models := paper.FRED_MD_RANK.index) <= set(r2):
        table["rank_of_five"] = r2[paper_models].rank(axis=1, ascending=False).mean()
    if BASELINE in r2:
        table["wins"] = r2.drop(columns=BASELINE).gt(r2[BASELINE], axis=0).sum()
    return table
