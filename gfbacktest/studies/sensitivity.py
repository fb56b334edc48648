"""The networks' sensitivity to the PCA schedule and to hyperparameters, on one sample."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from gfbacktest.learning.fitting.deferred import build_estimator
from gfbacktest.learning.fitting.space import Choice, Int, Space
from gfbacktest.models import catalog
from gfbacktest.strategy import Learned
from gfbacktest.studies.runner import StudyRunner
from gfbacktest.studies.simulation_data import TRAIN_ROWS, simulate_sample

EPOCHS = 100
SEARCHED_MODELS = ("far-nn", "pca-nn-pca-add", "spca-nn-spca-add")
MIN_TRIAL_COUNT = 30
EXTENDED_SPACE: Space = {
    "width": Int(16, 64),
    "factors": Int(5, 15),
    "batch_size": Choice(TRAIN_ROWS // 4, TRAIN_ROWS // 2, TRAIN_ROWS),
}


@dataclass(frozen=True)
class Sensitivity:
    schedules: dict[str, dict[str, Any]]  # each schedule's `details`
    importances: pd.DataFrame  # hyperparameter x model; a column sums to 1


def analyze_sensitivity(
    seed: int, p: int, observation: int, runner: StudyRunner, noise: str
) -> Sensitivity:
    from gfbacktest.nets.factors import DEFAULT_PCA_SCHEDULE

    schedules = {
        "every epoch": range(1, EPOCHS + 1),
        "the default schedule": DEFAULT_PCA_SCHEDULE,
        "epochs 1 to 40": range(1, 41),
    }
    task = simulate_sample(seed, p, observation, test_rows=100, noise=noise).task
    problem = f"the sample of seed {seed}"
    runner = replace(runner, trials=max(runner.trials or 0, MIN_TRIAL_COUNT))
    # The seed derives from the name, so the schedules start from the same weights.
    work = [
        (runner.make_job("an inner PCA", _make_inner_pca_model(epochs), task, problem), label)
        for label, epochs in schedules.items()
    ]
    work += [
        (runner.make_job(name, _make_unpruned_model(name, runner), task, problem), name)
        for name in SEARCHED_MODELS
    ]
    details = {name: fit.details for fit, name in runner.fit(work, len(work))}
    importances = {name: compute_importances(details[name]["trials"]) for name in SEARCHED_MODELS}
    return Sensitivity({label: details[label] for label in schedules}, pd.DataFrame(importances))


def compute_importances(trials: list[dict[str, Any]]) -> dict[str, float]:
    """Return each hyperparameter's fANOVA importance, on ranks for robustness to outliers."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    errors = pd.Series([trial["validation_mse"] for trial in trials], dtype=float)
    ranks = pd.DataFrame([trial["params"] for trial in trials]).rank(pct=True)
    ranges: dict[Any, Any] = dict.fromkeys(ranks, optuna.distributions.FloatDistribution(0, 1))
    study = optuna.create_study()
    for row, error in zip(ranks.to_numpy().tolist(), errors.rank(na_option="bottom"), strict=True):
        params = dict(zip(ranks.columns, row, strict=True))
        study.add_trial(optuna.create_trial(params=params, distributions=ranges, value=error))
    evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _make_inner_pca_model(schedule: Any) -> Learned:
    from gfbacktest.nets import NetworkRegressor
    from gfbacktest.nets.architectures import architecture

    network = NetworkRegressor(architecture, batch_size=64, epochs=EPOCHS, patience=EPOCHS)
    sizes = {"blocks": "dense pca dense", "width": 64, "factors": 10, "schedule": schedule}
    return Learned(network.set_params(**sizes))


def _make_unpruned_model(name: str, runner: StudyRunner) -> Learned:
    """Pruned trials would bias the importances, so every trial runs to completion."""
    model = catalog.build_model(name, runner.space)
    estimator = build_estimator(model.estimator).set_params(prune=False)
    return Learned(estimator, EXTENDED_SPACE | (model.space or {}))
