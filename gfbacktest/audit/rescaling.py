"""The rescaling test: positions must not depend on the level of an adjusted price or volume.

Adjustment divides earlier prices by later splits, so a low level reveals later gains. The test
multiplies each ticker's prices by a constant and divides its volume by the same constant.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from gfbacktest.audit.calls import UNNAMED, Call, InputTransform
from gfbacktest.errors import UserError

FIELD_EXPONENTS = {"open": 1, "high": 1, "low": 1, "close": 1, "volume": -1}
FACTORS = 2.0 ** np.array([-6, 5, -2, 3, -4, 6, -3, 2, -5, 4])  # powers of 2 scale floats exactly
RELATIVE_TOLERANCE = 1e-3
MAX_CHANGED_SHARE = 2e-3  # of the non-zero values; rounding error may break a few ties
MAX_COMPARED_CELLS = 500_000


def uses_price_levels(
    call: Call, result: pd.DataFrame, evaluate: Callable[[InputTransform], pd.DataFrame]
) -> bool:
    """Whether rescaling the market changes `result` in a way that would change positions."""
    if call.role == "rule":
        result = result.loc[:, result.columns.isin([*call.targets, UNNAMED])]
    result = result.loc[:, ~result.columns.duplicated()]
    stride = result.size // MAX_COMPARED_CELLS + 1
    for factors in (FACTORS, 1 / FACTORS):
        try:
            rescaled = evaluate(partial(_rescale_field, factors))
        except UserError:
            return True
        rescaled = rescaled.loc[:, ~rescaled.columns.duplicated()].iloc[::stride]
        expected = result.iloc[::stride].to_numpy()
        actual = rescaled.reindex(columns=result.columns).to_numpy()
        if not np.array_equal(actual, expected, equal_nan=True) and any(
            _has_changed(call, actual[:, columns].ravel(), expected[:, columns].ravel())
            for columns in _group_columns(call, result.columns)
        ):
            return True
    return False


def _rescale_field(factors: np.ndarray, name: str, frame: pd.DataFrame) -> pd.DataFrame:
    if name not in FIELD_EXPONENTS:
        return frame
    return frame * np.resize(factors, frame.shape[1]) ** FIELD_EXPONENTS[name]


def _group_columns(call: Call, columns: pd.Index) -> list[np.ndarray | slice]:
    """Return the indices of the columns that a later stage scales together."""
    if call.role != "features function":
        return [slice(None)]
    if not call.is_pooled or columns.nlevels == 1:
        return [slice(index, index + 1) for index in range(len(columns))]
    labels, features = columns.get_level_values(0).factorize()
    return [np.flatnonzero(labels == label) for label in range(len(features))]


def _has_changed(call: Call, actual: np.ndarray, expected: np.ndarray) -> bool:
    """Compare up to what later stages remove: a rule's scale, and a feature's scale and mean."""
    is_feature = call.role == "features function"
    has_own_scale = call.market.current_target and len(call.market.targets) > 1
    if is_feature or (call.role == "rule" and not has_own_scale):
        actual, expected = (_normalize_values(item, is_feature) for item in (actual, expected))
    actual, expected = np.nan_to_num(actual), np.nan_to_num(expected)
    magnitudes = np.maximum(np.abs(actual), np.abs(expected))
    tolerance = RELATIVE_TOLERANCE * (magnitudes + magnitudes.mean())
    changed_count = np.count_nonzero(np.abs(actual - expected) > tolerance)
    return bool(changed_count > MAX_CHANGED_SHARE * np.count_nonzero(magnitudes))


def _normalize_values(values: np.ndarray, subtract_mean: bool) -> np.ndarray:
    finite = values[np.isfinite(values)]
    if not finite.size or (subtract_mean and np.ptp(finite) == 0):
        return np.zeros_like(values)
    mean = finite.mean() if subtract_mean else 0
    return (values - mean) / (np.abs(finite - mean).mean() or 1)
