"""The paper's simulated data (its section 4.1): five hidden factors, an additive label."""

from dataclasses import dataclass

import numpy as np

from gfbacktest.learning.fitting.task import Task

FACTOR_COUNT = 5
LABEL_NOISE_STD = 0.3  # standard deviation
TRAIN_ROWS, VALID_ROWS, TEST_ROWS = 500, 150, 10_000
SHAPES = (
    lambda z: np.cos(np.pi * z),
    np.sin,
    lambda z: (1 - np.abs(z)) ** 2,
    lambda z: 1 / (1 + np.exp(-z)),
    lambda z: 2 * np.sqrt(np.abs(z)) - 1,
    np.square,
)


@dataclass(frozen=True)
class Sample:
    """`oracle` is `task` with the true factors as features; `y_test` has no noise."""

    task: Task
    oracle: Task
    y_test: np.ndarray


def simulate_sample(
    seed: int,
    p: int = 500,
    observation: int = 1,
    test_rows: int = TEST_ROWS,
    noise: str = "uniform",
) -> Sample:
    """Features load on the factors (observation 1) or on their exponentials (observation 2).

    A seed gives the same factors and labels at every p and observation, so comparisons are paired.
    The features' own `noise` is the paper's uniform, or normal with the same variance.
    """
    label_rng, feature_rng = np.random.default_rng(seed).spawn(2)
    edges = [TRAIN_ROWS, TRAIN_ROWS + VALID_ROWS]
    shapes = label_rng.integers(len(SHAPES), size=FACTOR_COUNT)
    shapes[[0, -1]] = 0  # as in the authors' code
    label_noise = label_rng.normal(0, LABEL_NOISE_STD, edges[-1])
    factors = label_rng.uniform(-1, 1, (edges[-1] + test_rows, FACTOR_COUNT))
    labels = np.sum([SHAPES[shape](z) for shape, z in zip(shapes, factors.T, strict=True)], axis=0)
    labels[: edges[-1]] += label_noise
    y_train, y_valid, y_test = np.split(labels, edges)

    loadings = feature_rng.uniform(-(3**0.5), 3**0.5, (FACTOR_COUNT, p))
    if noise == "uniform":
        features = feature_rng.uniform(-1, 1, (len(factors), p))
    else:
        features = feature_rng.normal(0, 3**-0.5, (len(factors), p))
    features += (factors if observation == 1 else np.exp(factors)) @ loadings

    def make_task(x: np.ndarray) -> Task:
        x_train, x_valid, x_test = np.split(x, edges)
        return Task(x_train, y_train, x_valid, y_valid, x_test)

    return Sample(make_task(features), make_task(factors), y_test)
