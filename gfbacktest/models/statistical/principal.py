"""Principal components, from whichever Gram matrix is the smaller."""

import numpy as np
from scipy.linalg import eigh

NEGLIGIBLE = 1e-10  # share of the largest variance below which a component is rounding error


def compute_principal_axes(
    x: np.ndarray, max_component_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Unit axes (features x components) of centred `x` and their variances, the largest first.

    There are fewer than `max_component_count` where the rank of `x` is lower.
    """
    rows, features = x.shape
    size = min(rows, features)
    if min(size, max_component_count) < 1:
        return np.zeros((features, 0)), np.zeros(0)
    gram = x @ x.T if features > rows else x.T @ x
    squares, vectors = eigh(gram, subset_by_index=(max(size - max_component_count, 0), size - 1))
    significant = np.flatnonzero(squares > NEGLIGIBLE * max(squares[-1], 0))[::-1]
    squares, vectors = squares[significant], vectors[:, significant]
    # LAPACK's signs depend on rounding error. Make each inner product with a fixed vector positive.
    vectors = vectors * np.copysign(1, np.sqrt(np.arange(1, size + 1)) @ vectors)
    return (x.T @ vectors / np.sqrt(squares) if features > rows else vectors), squares / rows
