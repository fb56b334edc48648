import json

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gfbacktest.models.statistical.linear import PCR, PLS, Lasso, Ridge


def make_problem(rows, features):
    rng = np.random.default_rng(0)
    x = 3 + rng.normal(size=(rows, features)) + rng.normal(size=(rows, 1))
    return x, 1 + x[:, 0] - 2 * x[:, 1] + rng.normal(size=rows)


@parametrize_with_checks([Lasso(), Ridge(), PCR(), PCR(lags=1), PLS()])
def test_estimator_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(80, 12), (30, 70)])
def test_equal_to_scikit_learn(shape):
    x, y = make_problem(*shape)
    largest = np.abs(x.T @ (y - y.mean())).max() / len(y)
    pairs = [
        (Lasso(0.1), linear_model.Lasso(0.1 * largest, tol=1e-10)),
        (Ridge(0.5), linear_model.Ridge(0.5 * len(y))),
        (PCR(4), make_pipeline(PCA(4, svd_solver="full"), linear_model.LinearRegression())),
        (PLS(4), PLSRegression(4, scale=False)),
    ]
    for actual_model, reference_model in pairs:
        expected = reference_model.fit(x, y).predict(x + 1)
        np.testing.assert_allclose(actual_model.fit(x, y).predict(x + 1), expected, atol=5e-3)


def test_diffusion_index_keeps_its_lags_whole():
    x, y = make_problem(80, 12)
    design = np.c_[x[:, :2], PCA(3).fit_transform(x[:, 2:])]
    expected = linear_model.LinearRegression().fit(design, y).predict(design)
    np.testing.assert_allclose(PCR(3, lags=2).fit(x, y).predict(x), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [Lasso(1e-4), Ridge(1e-6), PCR(50), PCR(50, 2), PLS(50)])
def test_degenerate_columns_and_labels(model):
    x, _ = make_problem(20, 3)
    x, y = np.c_[np.tile(x, 10), np.ones(20)], x[:, 0] - x[:, 1]
    np.testing.assert_allclose(model.fit(x, y).predict(x), y, atol=0.02)
    json.dumps(model.details(), allow_nan=False)
    np.testing.assert_allclose(model.fit(x, np.full(20, 2.0)).predict(x), 2)
    np.testing.assert_allclose(model.fit(np.ones((20, 4)), y).predict(x[:, :4]), y.mean())
