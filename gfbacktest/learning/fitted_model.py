"""A backtest's fitted model, for use outside the backtest."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import pandas as pd

from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.files import write_atomically
from gfbacktest.learning.fitting.cache import FitCache
from gfbacktest.learning.fitting.task import RowMetadata

if TYPE_CHECKING:
    from gfbacktest.learning.fitting.search import TunedModel


@dataclass(frozen=True)
class FittedModel:
    """One fold's fitted estimators with their scaling, as `Result.get_model` returns them.

    Attributes:
        strategy: The strategy's name.
        target: The target, or "all" for a pooled model.
        fold: The fold's number.

    Example:
        >>> from sklearn.linear_model import Ridge
        >>> ridge = gf.Strategy(gf.Learned(Ridge(), features=lambda market: market.returns))
        >>> result = gf.backtest(prices, ridge, train=100, valid=20, seeds=1)
        >>> forecasts = result.get_model("Ridge").predict(prices.pct_change())
        >>> bool(np.isclose(forecasts.iloc[-2], result.forecasts("Ridge")["SPY"].iloc[-1]))
        True
    """

    strategy: str
    target: str
    fold: int
    _models: list[TunedModel] = field(repr=False)  # one for each seed

    @property
    def estimator(self) -> Any:
        """The first seed's estimator. Unless stepwise, it was fitted on standardised values."""
        return self._models[0].predictor.estimator

    @property
    def params(self) -> dict[str, Any]:
        """The hyperparameters that the first seed's search chose."""
        return self._models[0].params

    @property
    def feature_names(self) -> list[str]:
        """The features that `predict` needs, in order."""
        return list(self._models[0].predictor.columns)

    def predict(self, features: Any) -> Any:
        """Forecasts the label, averaged over the seeds. With the default label, that is a return.

        Args:
            features: Unscaled features. A frame with a column for each, which gives a Series; an
                array, which gives an array; or a dict as a features function returns it, which
                gives date x asset. A model that reads whole dates takes them from the first index
                level, and takes an array as one date.
        """
        if isinstance(features, Mapping):
            return self._predict_mapping(features)
        if isinstance(features, pd.Series):
            features = features.to_frame(features.name or "feature")
        if not isinstance(features, pd.DataFrame):
            x = np.asarray(features, float)
            if x.shape[1:] != (width := len(self.feature_names),):
                raise UserError(f"features has the shape {x.shape}; expected (rows, {width}).")
            return self._predict_rows(x, np.zeros(len(x), int))
        features = features.rename(columns=str)
        self._validate_names(list(features.columns))
        dates = pd.factorize(features.index.get_level_values(0), sort=True)[0]
        if not isinstance(features.index, pd.MultiIndex | pd.DatetimeIndex):
            dates = np.zeros_like(dates)
        forecasts = self._predict_rows(features[self.feature_names].to_numpy(float), dates)
        return pd.Series(forecasts, features.index, name=self.strategy)

    def save(self, path: str | PathLike[str]) -> None:
        """Pickles the model.

        Args:
            path: The file to write.
        """
        write_atomically(Path(path), cloudpickle.dumps(self))

    @staticmethod
    def load(path: str | PathLike[str]) -> FittedModel:
        """Unpickles a model. That runs code, so load only files that you trust.

        Args:
            path: A file that `save` wrote.
        """
        return pickle.loads(Path(path).read_bytes())

    def _predict_mapping(self, features: Mapping[str, Any]) -> pd.DataFrame:
        """An asset has a row on each date on which it has any feature of its own."""
        self._validate_names(list(features))
        values = {name: features[name] for name in self.feature_names}
        frames = {name: v.stack() for name, v in values.items() if isinstance(v, pd.DataFrame)}
        if not frames:
            return self.predict(pd.DataFrame(values)).to_frame(self.target)
        table = pd.DataFrame(frames).dropna(how="all")
        for name in values.keys() - frames.keys():
            table[name] = values[name].reindex(table.index.get_level_values(0)).to_numpy()
        return self.predict(table).unstack()

    def _predict_rows(self, x: np.ndarray, dates: np.ndarray) -> np.ndarray:
        order, forecasts = np.argsort(dates, kind="stable"), np.empty(len(x))
        x, rows = np.where(np.isfinite(x), x, np.nan)[order], RowMetadata.from_dates(dates[order])
        predictors = [model.predictor for model in self._models]
        forecasts[order] = np.mean([p(x.astype(p.dtype), rows) for p in predictors], axis=0)
        return forecasts

    def _validate_names(self, names: list[str]) -> None:
        if missing := [name for name in self.feature_names if name not in names]:
            raise UserError(
                f"features lacks {len(missing)} of the model's {len(self.feature_names)} features, "
                f"such as {missing[0]!r}. See `feature_names`."
            )


def load_fitted_model(
    strategy: str,
    models: pd.DataFrame | None,
    pickled_models: Mapping[str, bytes],
    fold: int = -1,
    target: str | None = None,
    seed: int | None = None,
) -> FittedModel:
    """Load a model that `Forecasts.models` lists. A negative `fold` counts from the last."""
    if models is None:
        raise UserError(f"{strategy!r} has no fitted model in this run.")
    targets = list(models["target"].unique())
    if len(targets) > 1 and target is None:
        raise UserError(f"{strategy!r} has a model for each target. Give target={targets[0]!r}.")
    if target is not None and targets != ["all"]:
        if target not in targets:
            raise make_unknown_name_error("target", target, targets)
        models = models[models["target"] == target]
    selection = {"fold": fold + models["fold"].max() + 1 if fold < 0 else fold, "seed": seed}
    for name, value in selection.items():
        if value is not None and value not in (kept := models[name].unique().tolist()):
            hint = " A model that continues from fold to fold is kept after the last fold only."
            raise UserError(
                f"{strategy!r} has no model with {name}={value}; choose from {kept}."
                + hint * (name == "fold" and len(kept) == 1 and 0 <= value < kept[0])
            )
        models = models if value is None else models[models[name] == value]
    pickles = [
        pickled_models.get(key) or (cache and FitCache(Path(cache)).load_model(key)) or b""
        for key, cache in zip(models["key"], models["cache"], strict=True)
    ]
    if not all(pickles):
        raise UserError(
            f"That model of {strategy!r} is not in memory or in the cache, or cannot be pickled. "
            "Run the backtest again with a workspace, which caches every model."
        )
    first = models.iloc[0]
    return FittedModel(
        strategy, first["target"], int(first["fold"]), list(map(pickle.loads, pickles))
    )
