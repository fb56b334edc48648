"""Small operations on arrays whose first axis is time."""

import numpy as np
import pandas as pd


def compute_ewma(values: np.ndarray, half_life: float) -> np.ndarray:
    """Return the exponentially weighted moving average along the first axis."""
    return pd.DataFrame(values).ewm(halflife=half_life).mean().to_numpy().reshape(values.shape)


def divide_or_zero(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    """Return the quotient, or 0 where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def convert_half_life_to_alpha(half_life: float) -> float:
    """Return the smoothing factor of an exponential average with `half_life` rows."""
    return 1 - 0.5 ** (1 / half_life) if half_life else 1.0
