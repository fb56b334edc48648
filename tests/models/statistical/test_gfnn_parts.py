import numpy as np
import pytest
from scipy import stats

from gfbacktest.models.statistical.horseshoe import Horseshoe, compress_design
from gfbacktest.models.statistical.smoothing import fit_curve
from gfbacktest.models.statistical.stacking import (
    compute_skill_probability,
    compute_stacking_weights,
)


@pytest.mark.parametrize("shape", [np.abs, np.sin, lambda u: np.cos(4 * u)])
def test_a_curve_finds_its_own_smoothness(shape):
    rng = np.random.default_rng(0)
    values = rng.normal(size=500)
    truth = shape(values) - shape(values).mean()
    curve = fit_curve(values, truth + 0.3 * rng.normal(size=500))
    assert np.mean((curve(values) - truth) ** 2) < 0.005
    assert curve(1e6) == curve(values.max() + 1)


def test_noise_is_no_evidence_for_a_curve():
    values, noise = np.random.default_rng(0).normal(size=(2, 500))
    curve = fit_curve(values, noise)
    assert curve.evidence < 0
    assert curve(values).std() < 0.05


def test_horseshoe_mean_equals_quadrature():
    deviations = stats.halfcauchy.ppf(np.linspace(0, 1, 10_001)[1:-1], scale=0.5)
    likelihood = stats.norm.pdf(2.5, scale=np.hypot(1, deviations))
    expected = np.average(2.5 * deviations**2 / (1 + deviations**2), weights=likelihood)
    prior = Horseshoe(np.arange(20), 10, np.random.default_rng(0))
    draws = [prior.sample_coefficients(np.eye(20), np.full(20, 2.5)) for _ in range(2000)]
    np.testing.assert_allclose(np.mean(draws, axis=(0, 2)), expected, rtol=0.04)


def test_compress_keeps_the_least_squares_answer():
    table = np.random.default_rng(0).normal(size=(50, 4))
    x, y = table[:, 1:], table[:, 0]
    solved = np.linalg.solve(*compress_design(x.T @ x, y @ x))
    np.testing.assert_allclose(solved, np.linalg.lstsq(x, y)[0], atol=1e-7)


def test_stack_shares_weight_and_ignores_a_flat_forecast():
    rng = np.random.default_rng(0)
    labels, first, second, junk = rng.normal(size=(4, 2000))
    forecasts = np.c_[labels + 0.1 * first, labels + 0.1 * second, 1e-4 * junk]
    np.testing.assert_allclose(
        compute_stacking_weights(forecasts, labels, rng), [0.5, 0.5, 0], atol=0.03
    )
    assert compute_stacking_weights(junk[:, None], labels, rng) < 0.05


def test_skill_probability():
    labels, noise = np.random.default_rng(0).normal(size=(2, 500))
    assert compute_skill_probability(labels + 3 * noise, labels) > 0.99
    assert compute_skill_probability(noise, labels) < 0.2
    trend = np.linspace(-1, 1, 500)
    assert compute_skill_probability(trend, trend + 0.01 * noise) == 1
