import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.utils.estimator_checks import parametrize_with_checks

from gfbacktest.models.statistical import learners
from gfbacktest.models.statistical.gfnn import GFNN
from gfbacktest.studies.simulation_data import simulate_sample


@pytest.fixture
def short_chains(monkeypatch):
    for name in (
        "FOLD_SWEEPS",
        "CHAIN_SWEEPS",
        "CHAIN_COUNT",
        "LINEAR_FOLD_SWEEPS",
        "LINEAR_SWEEPS",
    ):
        monkeypatch.setattr(learners, name, 1)
    monkeypatch.setattr(learners, "FOLD_COUNT", 2)


@parametrize_with_checks([GFNN()])
def test_estimator_contract(estimator, check, short_chains):
    check(estimator)


@pytest.mark.parametrize(("observation", "max_error"), [(1, 0.022), (2, 0.032)])
def test_recovers_the_simulation(observation, max_error):
    sample = simulate_sample(0, observation=observation, test_rows=1000)
    task = sample.task
    model = GFNN(0).fit(task.x_train, task.y_train, task.x_valid, task.y_valid)
    assert np.mean((model.predict(task.x_test) - sample.y_test) ** 2) < max_error
    details = json.loads(json.dumps(model.details(), allow_nan=False))
    assert np.shape(details["loadings"]) == (5, 500)
    assert details["members"]["factors"] > 0.8
    assert len(details["components"]) >= 2


def test_finds_a_few_curved_features_without_factors():
    x, truth = make_friedman1(1400, 40, random_state=0)
    y = truth + np.random.default_rng(0).normal(size=1400)
    model = GFNN(0).fit(x[:400], y[:400])
    assert np.mean((model.predict(x[400:]) - truth[400:]) ** 2) < 1  # a line leaves 6
    assert set(np.argsort(model.details()["kept"])[-5:]) == {0, 1, 2, 3, 4}


def test_finds_a_sparse_line_among_more_features_than_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 400))
    y = x[:, 3] - x[:, 250] + 0.01 * rng.normal(size=300)
    np.testing.assert_allclose(GFNN(0).fit(x[:100], y[:100]).predict(x[100:]), y[100:], atol=0.08)


@pytest.mark.parametrize("horizon", [1, 20])
def test_forecast_stays_near_the_mean_on_noise(horizon):
    """Slow features and overlapping labels are where spurious regressions come from."""
    excess_errors = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        walk = rng.standard_t(4, (900, 11)).cumsum(axis=0)
        x = (walk[60:] - walk[:-60])[:800, 1:]
        y = (walk[horizon:, 0] - walk[:-horizon, 0])[:800]
        model = GFNN(0).fit(x[:500], y[:500], x[520:580], y[520:580])
        excess_errors.append(np.mean((model.predict(x[600:]) - y[:500].mean()) ** 2) / y.var())
    assert np.mean(excess_errors) < 0.002 * horizon


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["duplicates", "binary", "outlier", "one spike", "constant"])
def test_degenerate_features(kind, short_chains):
    rng = np.random.default_rng(0)
    base = rng.normal(size=(60, 2))
    x = {
        "duplicates": np.c_[np.tile(base, 15), np.ones(60)],
        "binary": base > 0,
        "outlier": np.r_[base[1:], [[1e9, 0]]],
        "one spike": np.eye(60, 1),
        "constant": np.ones((60, 3)),
    }[kind]
    y = 2.0 * x[:, -1] + x[:, 0].clip(-9, 9)
    model = GFNN(0).fit(x, y)
    assert np.mean((model.predict(x) - y) ** 2) <= 1.001 * y.var()
    json.dumps(model.details(), allow_nan=False)


def test_the_seed_fixes_the_forecast(short_chains):
    x, y = make_friedman1(100, 6, noise=1, random_state=0)
    first, again, other = (GFNN(seed).fit(x, y).predict(x) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("seed", range(3))
def test_rounding_error_in_the_features_does_not_change_the_forecast(seed, short_chains):
    """Moving averages have nearly as many factors as features, so their eigenvalues tie."""
    rng = np.random.default_rng(seed)
    returns = pd.DataFrame(rng.normal(size=(220, 3)))
    x = np.hstack([returns.rolling(window).mean() for window in (1, 2, 5, 20, 120)])[120:]
    y, perturbed = rng.normal(size=len(x)), x * (1 + 1e-15 * rng.normal(size=x.shape))
    expected, actual = (GFNN(0).fit(features, y).predict(x) for features in (x, perturbed))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * expected.std())
