import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from gfbacktest.studies.simulation_data import simulate_sample


@pytest.mark.parametrize(("observation", "link"), [(1, lambda z: z), (2, np.exp)])
def test_features_are_loaded_factors_plus_uniform_noise(observation, link):
    sample = simulate_sample(0, p=40, observation=observation)
    x, drivers = sample.task.x_test, link(sample.oracle.x_test)
    noise = x - LinearRegression().fit(drivers, x).predict(drivers)
    assert noise.var() == pytest.approx(1 / 3, rel=0.01)
    assert (sample.task.x_train.shape, sample.task.x_valid.shape) == ((500, 40), (150, 40))


def test_only_training_labels_are_noisy():
    sample = simulate_sample(3, p=10)

    def compute_basis(z):
        return np.c_[np.cos(np.pi * z), np.sin(z), abs(z), z**2, np.tanh(z / 2), abs(z) ** 0.5]

    truth = LinearRegression().fit(compute_basis(sample.oracle.x_test), sample.y_test)
    np.testing.assert_allclose(
        truth.predict(compute_basis(sample.oracle.x_test)), sample.y_test, atol=1e-6
    )
    noise = sample.task.y_train - truth.predict(compute_basis(sample.oracle.x_train))
    assert noise.std() == pytest.approx(0.3, rel=0.1)


def test_a_seed_pairs_labels_across_settings():
    np.testing.assert_array_equal(
        simulate_sample(1, 10, 1).y_test, simulate_sample(1, 20, 2).y_test
    )
    assert not np.array_equal(simulate_sample(1, 10).y_test, simulate_sample(2, 10).y_test)
