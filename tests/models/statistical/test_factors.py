import numpy as np
import pytest

from gfbacktest.models.statistical.density import estimate_score
from gfbacktest.models.statistical.factors import (
    compute_whitening_matrix,
    count_factors,
    find_independent_axes,
    fit_factors,
    group_by_time_scale,
)


@pytest.mark.parametrize(("freedom", "information"), [(1e6, 1), (3, 2)])
def test_information_of_student_t(freedom, information):
    values = (
        np.random.default_rng(0).standard_t(freedom, 100_000) / (freedom / (freedom - 2)) ** 0.5
    )
    assert estimate_score(values).information == pytest.approx(information, rel=0.05)


@pytest.mark.parametrize(
    ("noise", "max_ratio"), [("normal", 1.02), ("uniform", 0.5), ("heavy", 0.75)]
)
def test_the_noises_shape_sharpens_the_factors(noise, max_ratio):
    rng = np.random.default_rng(0)
    shape = (1000, 300)
    truth = rng.normal(size=(1000, 2))
    x = (
        truth @ rng.normal(size=(2, 300))
        + {
            "normal": rng.normal(size=shape),
            "uniform": rng.uniform(-2, 2, shape),
            "heavy": rng.standard_t(3, shape),
        }[noise]
    )
    x, truth = (x - x.mean(axis=0)) / x.std(axis=0), truth - truth.mean(axis=0)
    principal = x @ compute_whitening_matrix(x, 2)
    errors = [np.linalg.lstsq(z, truth)[1].sum() for z in (fit_factors(x, principal)(x), principal)]
    assert errors[0] < max_ratio * errors[1]


def test_only_axes_that_are_not_normal_are_identified():
    rng = np.random.default_rng(0)
    sources = np.c_[rng.uniform(size=1000), rng.exponential(size=1000), rng.normal(size=(1000, 2))]
    mixed = (sources - sources.mean(axis=0)) @ rng.normal(size=(4, 4))
    white = mixed @ compute_whitening_matrix(mixed, 4)
    recovered = [white @ axis for axis, _ in find_independent_axes(white)]
    assert len(recovered) == 2
    assert np.abs(np.corrcoef(recovered, sources.T)[:2, 2:4]).max(axis=0).min() > 0.995


def test_factor_count():
    assert count_factors(np.array([50, 9, 8, 1, 0.9, 0.8])) == 3
    assert count_factors(np.array([3, 2.9, 2, 1.9])) == 2
    assert count_factors(np.array([3, 2.9, 2.5, 2.4])) == 1


def test_time_scales_need_an_order():
    rng = np.random.default_rng(0)
    walk = rng.normal(size=(1100, 4)).cumsum(axis=0)
    x = np.hstack([(walk[days:] - walk[:-days])[:1000] / days**0.5 for days in (1, 5, 20)])
    assert group_by_time_scale(x).tolist() == [2] * 4 + [1] * 4 + [0] * 4
    assert group_by_time_scale(rng.permutation(x)).tolist() == list(range(12))
