"""Moving-window statistics and cross-sectional ranks of date x asset arrays.

Windows end at their own row and skip missing values. A result is missing unless a quarter of the
window is present. Sums are accumulated in float64, and results are float32.
"""

import numpy as np

from gfbacktest.jit import compile_kernel

MIN_VARIANCE = 1e-12  # below this, a variance is rounding error
MISSING_KEY = 2**63 - 1


def lag_rows(values: np.ndarray, count: int = 1) -> np.ndarray:
    if not count:
        return values
    lagged = np.full_like(values, np.nan)
    lagged[count:] = values[:-count]
    return lagged


def compute_moving_mean(values: np.ndarray, window: int) -> np.ndarray:
    return values if window == 1 else _compute_means(_as_float32(values), window)


def compute_moving_max(values: np.ndarray, window: int) -> np.ndarray:
    """Double the covered window in each pass. One present value suffices."""
    maxima, covered = values.copy(), 1
    while covered < window:
        step = min(covered, window - covered)
        maxima[step:] = np.fmax(maxima[step:], maxima[:-step])
        covered += step
    return maxima


def compute_moving_std(values: np.ndarray, window: int) -> np.ndarray:
    values = _as_float32(values)
    return np.sqrt(_compute_covariances(values, values, window, False))


def compute_moving_correlation(left: np.ndarray, right: np.ndarray, window: int) -> np.ndarray:
    return _compute_covariances(_as_float32(left), _as_float32(right), window, True)


class CrossSection:
    """Statistics over the assets that are included on each date."""

    def __init__(self, is_included: np.ndarray) -> None:
        self.is_included = np.ascontiguousarray(is_included)
        self._keys = np.empty((len(is_included), is_included.sum(1).max(initial=0)), np.int64)

    def compute_mean(self, values: np.ndarray) -> np.ndarray:
        """Return date x 1; missing on a date without values."""
        return _compute_row_means(_as_float32(values), self.is_included)

    def compute_ranks(self, values: np.ndarray) -> np.ndarray:
        """Return ranks between -1 and 1, equal for ties; missing for excluded assets."""
        _pack_keys(_as_float32(values), self.is_included, self._keys)
        self._keys.sort()  # NumPy's vectorised sort is several times faster than an argsort
        return _unpack_ranks(self._keys, values.shape[1])


def _as_float32(values: np.ndarray) -> np.ndarray:
    return np.require(values, np.float32, ["C", "W"])


@compile_kernel(error_model="numpy")
def _compute_means(values: np.ndarray, window: int) -> np.ndarray:
    means, min_count = np.empty_like(values), max(window // 4, 1)
    sums, counts = np.zeros(values.shape[1]), np.zeros(values.shape[1])
    for row in range(len(values)):
        for source, sign in ((row, 1.0), (row - window, -1.0)):
            for column in range(len(sums) if source >= 0 else 0):
                value = values[source, column]
                sums[column] += sign * value if np.isfinite(value) else 0.0
                counts[column] += sign if np.isfinite(value) else 0.0
        for column in range(len(sums)):
            mean = sums[column] / counts[column]
            means[row, column] = mean if counts[column] >= min_count else np.nan
    return means


@compile_kernel(error_model="numpy")
def _compute_covariances(
    left: np.ndarray, right: np.ndarray, window: int, as_correlation: bool
) -> np.ndarray:
    result, min_count, width = np.empty_like(left), max(window // 4, 3), left.shape[1]
    count, sum_x, sum_y = np.zeros(width), np.zeros(width), np.zeros(width)
    sum_xx, sum_yy, sum_xy = np.zeros(width), np.zeros(width), np.zeros(width)
    for row in range(len(left)):
        for source, sign in ((row, 1.0), (row - window, -1.0)):
            for column in range(width if source >= 0 else 0):
                x, y = np.float64(left[source, column]), np.float64(right[source, column])
                is_valid = np.isfinite(x + y)
                x, y = (x, y) if is_valid else (np.float64(0), np.float64(0))
                count[column] += sign if is_valid else 0.0
                sum_x[column] += sign * x
                sum_y[column] += sign * y
                sum_xx[column] += sign * x * x
                sum_yy[column] += sign * y * y
                sum_xy[column] += sign * x * y
        for column in range(width):
            weight = 1 / count[column]
            mean_x, mean_y = sum_x[column] * weight, sum_y[column] * weight
            variance_x = sum_xx[column] * weight - mean_x**2
            variance_y = sum_yy[column] * weight - mean_y**2
            value = sum_xy[column] * weight - mean_x * mean_y
            value = value / np.sqrt(variance_x * variance_y) if as_correlation else value
            value = value if min(variance_x, variance_y) > MIN_VARIANCE else 0.0
            result[row, column] = value if count[column] >= min_count else np.nan
    return result


@compile_kernel(error_model="numpy")
def _compute_row_means(values: np.ndarray, is_included: np.ndarray) -> np.ndarray:
    means = np.empty((len(values), 1), np.float32)
    for row in range(len(values)):
        total = count = 0.0
        for column in range(values.shape[1]):
            if is_included[row, column] and np.isfinite(values[row, column]):
                total, count = total + values[row, column], count + 1
        means[row, 0] = total / count
    return means


@compile_kernel()
def _pack_keys(values: np.ndarray, is_included: np.ndarray, keys: np.ndarray) -> None:
    """A key's upper half sorts as the value does, and its lower half is the column."""
    bits = values.view(np.int32)
    for row in range(len(values)):
        count = 0
        for column in range(values.shape[1]):
            if is_included[row, column] and np.isfinite(values[row, column]):
                magnitude = np.int64(bits[row, column]) & 0x7FFFFFFF
                signed = -magnitude if bits[row, column] < 0 else magnitude
                keys[row, count] = (signed << 32) + column
                count += 1
        keys[row, count:] = MISSING_KEY


@compile_kernel()
def _unpack_ranks(keys: np.ndarray, width: int) -> np.ndarray:
    ranks = np.full((len(keys), width), np.nan, np.float32)
    for row in range(len(keys)):
        count, start = np.searchsorted(keys[row], MISSING_KEY), 0
        while start < count:
            stop = start + 1
            while stop < count and keys[row, stop] >> 32 == keys[row, start] >> 32:
                stop += 1
            for index in range(start, stop):
                ranks[row, keys[row, index] & 0xFFFFFFFF] = (start + stop) / count - 1
            start = stop
    return ranks
