"""Tests of many time-series means, accurate far enough into the tails to correct for their number.

The long-run variance is the equal-weighted cosine estimate, whose t-statistic follows Student's t.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import stdtr, stdtrit

from gfbacktest.analysis.inference import CONFIDENCE, MIN_RETURN_COUNT

HORIZONS_PER_COSINE = 4  # the sample has at least this many label spans for each cosine
MIN_COSINE_COUNT = 2


class MeanTest(NamedTuple):
    """All but `mean` are NaN if the series is too short."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    t_statistic: float = math.nan
    p_value: float = math.nan


def estimate_mean(values: np.ndarray, horizon: int = 1) -> MeanTest:
    """Test that the mean is zero. Consecutive `values` overlap if `horizon` is above 1."""
    values = values[~np.isnan(values)]
    count, mean = len(values), float(values.mean()) if len(values) else math.nan
    cosine_count = int(min(0.4 * count ** (2 / 3), count / (HORIZONS_PER_COSINE * horizon)))
    if count < MIN_RETURN_COUNT or cosine_count < MIN_COSINE_COUNT:
        return MeanTest(mean)
    # Overlap lowers the spectrum away from frequency zero, at most by this factor.
    attenuation = np.sinc(np.arange(1, cosine_count + 1) * horizon / (2 * count)) ** 2
    cosines = dct(values, norm="ortho")[1 : cosine_count + 1]
    error = max(math.sqrt(np.mean(cosines**2 / attenuation) / count), 1e-12)
    margin = stdtrit(cosine_count, (1 + CONFIDENCE) / 2) * error
    p_value = 2 * stdtr(cosine_count, -abs(mean) / error)
    return MeanTest(mean, mean - margin, mean + margin, mean / error, p_value)


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Apply Holm's correction, which bounds the chance of any false discovery. NaN is no test."""
    count = int((~np.isnan(p_values)).sum())
    order, adjusted = np.argsort(p_values)[:count], np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(count, 0, -1)).clip(max=1)
    return adjusted
