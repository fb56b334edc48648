import json

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.preprocessing import SplineTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from gfbacktest.errors import UserError
from gfbacktest.models.statistical.gam import GAM

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6)) + 0.7 * RNG.normal(size=(300, 1))
Y = np.sin(2 * X[:, 0]) + np.abs(X[:, 2]) - 0.8 + 0.3 * RNG.normal(size=300)


@parametrize_with_checks([GAM(), GAM(link="logit")])
def test_estimator_contract(estimator, check):
    check(estimator)


def compute_modelled_mean(model):
    down, up = model.ends_
    return (model.predict(X) - down) / (up - down)


@pytest.mark.parametrize(("link", "labels"), [("identity", Y), ("logit", Y > 0)])
def test_equal_to_an_independent_solver(link, labels):
    """B-splines and BFGS on the smooth form |b| = min (u.u + v^2) / 2 over b = u v."""
    splines = SplineTransformer(5, degree=2, knots="quantile", include_bias=False)
    bases = [splines.fit_transform(column[:, None]) for column in X.T]
    bases = np.array([np.linalg.qr(basis - basis.mean(axis=0))[0] * 300**0.5 for basis in bases])
    penalty = 0.2 * np.linalg.norm((labels - labels.mean()) @ bases, axis=1).max() / 300

    def compute_predictor(theta):
        groups = theta[1:].reshape(6, 6)
        return theta[0] + np.einsum("jnk,jk->n", bases, groups[:, 1:] * groups[:, :1])

    def compute_objective(theta):
        eta = compute_predictor(theta)
        loss = np.logaddexp(0, eta) - labels * eta if link == "logit" else (labels - eta) ** 2 / 2
        return loss.mean() + penalty * theta[1:] @ theta[1:] / 2

    expected = compute_predictor(minimize(compute_objective, np.full(37, 0.3), tol=1e-8).x)
    model = GAM(3, 0.2, link, tolerance=1e-9).fit(X, Y)
    expected = expit(expected) if link == "logit" else expected
    np.testing.assert_allclose(compute_modelled_mean(model), expected, atol=1e-4)


@pytest.mark.parametrize("penalty", [0.02, 0.3])
@pytest.mark.parametrize(("link", "labels"), [("identity", Y), ("logit", Y > 0)])
def test_optimality_conditions(link, labels, penalty):
    model = GAM(4, penalty, link, tolerance=1e-8).fit(X, Y)
    errors = labels - compute_modelled_mean(model)
    assert errors.mean() == pytest.approx(0, abs=1e-7)
    for basis, block, weight in zip(model.splines_(X), model.coef_, model.penalties_, strict=True):
        gradient = basis @ errors / len(Y)
        if block.any():
            np.testing.assert_allclose(gradient, weight * block / np.linalg.norm(block), atol=1e-6)
        else:
            assert np.linalg.norm(gradient) <= weight


def test_keeps_the_features_that_matter_as_centred_components():
    model = GAM(penalty=0.3).fit(X, Y)
    details = json.loads(json.dumps(model.details(), allow_nan=False))
    assert np.flatnonzero(details["kept"]).tolist() == [0, 2]
    assert {curve["feature"] for curve in details["components"]} == {0, 2}
    assert model.evaluate_component(X, 0).mean() == pytest.approx(0, abs=1e-9)
    assert not len(GAM(penalty=1).fit(X, Y).kept_)


def test_flat_beyond_the_training_range():
    model = GAM().fit(X, Y)
    assert model.predict(np.full((1, 6), 1e6)) == model.predict([X.max(axis=0)])


def test_a_group_is_weighted_by_the_root_of_its_size():
    model = GAM(knots=2).fit(np.c_[X[:, 0], X[:, 2] > 0, np.ones(300)], Y)
    assert model.penalties_[0] == pytest.approx(2 * model.penalties_[1])
    assert 2 not in model.kept_


def test_logit_follows_the_sign_before_standardising():
    shifted = GAM(link="logit").fit(X, Y - 1, label_zero=-1).predict(X)
    np.testing.assert_allclose(shifted + 1, GAM(link="logit").fit(X, Y).predict(X))
    np.testing.assert_allclose(GAM(link="logit").fit(X, Y + 9).predict(X), Y.mean() + 9)


def test_unknown_link():
    with pytest.raises(UserError, match="Did you mean 'logit'"):
        GAM(link="logistic").fit(X, Y)
