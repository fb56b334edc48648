"""The output of the first stage of a backtest, for a model and for a rule."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.diagnostics import Diagnostic

ENSEMBLE = "ensemble"


@dataclass(frozen=True)
class Forecasts:
    """A strategy's forecasts, from the first fold's first validation row on.

    Attributes:
        values: By seed, and `ENSEMBLE` for their mean: date x target, NaN without a forecast.
        peaks: By seed: for each date, the largest absolute forecast on its fold's training rows.
        training_mean: Date x target: a model's forecast without features.
        fits: A record for each model, seed and fold.
        details: What the report draws of the first seed's models.
        diagnostics: Targets and features that joined, left or had gaps.
        models: The target, fold, seed, key and cache directory of each fitted model.
        pickled_models: By key, the models that the cache does not hold.
    """

    values: dict[str, pd.DataFrame]
    peaks: dict[str, np.ndarray]
    training_mean: pd.DataFrame | None = None
    fits: list[dict[str, Any]] = field(default_factory=list)
    details: list[dict[str, Any]] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    models: pd.DataFrame | None = None
    pickled_models: dict[str, bytes] = field(default_factory=dict)
