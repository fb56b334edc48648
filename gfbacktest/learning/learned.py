"""The definition of a model that is fitted walk-forward."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from gfbacktest.data.market import Market
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.learning.fitting.deferred import DeferredEstimator
from gfbacktest.learning.fitting.space import Choice, Space, Uniform

Label = Literal["return", "relative", "scaled", "rank", "sign"]


@dataclass(frozen=True)
class Learned:
    """A scikit-learn estimator, tuned and refitted for each fold and seed.

    Args:
        estimator: A regressor, or a classifier with `label="sign"`.
        space: A range for each parameter to tune, such as `gf.Log(1e-3, 1)`.
        features: `features(market)` gives its inputs: a frame with a column for each feature, or a
            dict in which a frame has a value for each asset and a Series is common to all. By
            default, `gf.moving_averages`; for a pooled model, `gf.pooled_features`.
        horizon: The number of rows that the label's return spans.
        trials: The number of search trials, unless the run sets one.
        pooled: One model for the universe and the targets, on all earlier rows. Otherwise each
            target has its own.
        label: "return"; "relative", less that day's mean; "scaled", over trailing volatility;
            "rank" among that day's assets; or "sign". Forecasts come back in return units.
        incremental: Give a pooled estimator's `partial_fit` only each fold's new rows, not
            standardised, instead of refitting it.
        warm_start: Call one pooled estimator's `fit` for each fold on all known rows, not
            standardised, so that it continues from its previous state.

    Example:
        >>> from sklearn.linear_model import Ridge
        >>> def features(market):
        ...     return {"week": market.close.pct_change(5), "index": market.returns["SPY"]}
        >>> model = gf.Learned(Ridge(), features=features, pooled=True, label="rank", horizon=5)
    """

    estimator: Any
    space: Space | None = None
    features: Callable[[Market], Any] | None = None
    horizon: int = 1
    trials: int | None = None
    pooled: bool = False
    label: Label = "return"
    incremental: bool = False
    warm_start: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.estimator, DeferredEstimator):
            self._validate_estimator()
        if self.features is not None and not callable(self.features):
            raise UserError("features must be a function of the market, so that it can be audited.")
        counts = (self.horizon, 1 if self.trials is None else self.trials)
        if not all(isinstance(count, Integral) and count >= 1 for count in counts):
            raise UserError("horizon and trials must be integers, 1 or more.")
        if self.label not in get_args(Label):
            raise make_unknown_name_error("label", str(self.label), get_args(Label))
        if self.incremental and self.warm_start:
            raise UserError("Give incremental=True or warm_start=True, not both.")
        if self.is_stepwise and (self.space or not self.pooled):
            kind = "An incremental" if self.incremental else "A warm_start"
            raise UserError(f"{kind} model needs pooled=True, and cannot have a space.")

    @property
    def is_stepwise(self) -> bool:
        """Whether one estimator is carried from fold to fold."""
        return self.incremental or self.warm_start

    @property
    def table_function(self) -> Callable[..., Any] | None:
        """The built-in function that computes `features` directly as a pooled table, if any."""
        module = getattr(self.features, "__module__", None) or ""
        is_built_in = module.startswith("gfbacktest.") and not hasattr(self.features, "__wrapped__")
        has_table = is_built_in and self.pooled
        return getattr(self.features, "compute_table", None) if has_table else None

    def _validate_estimator(self) -> None:
        methods = ("fit", "predict", "get_params")

        def has_method(method: str) -> bool:  # stacking hides `predict` until it is fitted
            return hasattr(self.estimator, method) or hasattr(type(self.estimator), method)

        if isinstance(self.estimator, type) or not all(map(has_method, methods)):
            raise UserError(
                "Learned takes an instance of a scikit-learn regressor, as in Learned(Ridge()). "
                "Derive your own from sklearn.base.BaseEstimator, with fit and predict."
            )
        if self.incremental and not hasattr(self.estimator, "partial_fit"):
            raise UserError("An incremental model needs an estimator with partial_fit.")
        self._validate_classifier()
        for name, bounds in (self.space or {}).items():
            if name not in self.estimator.get_params():
                raise make_unknown_name_error("parameter", name, self.estimator.get_params())
            if not isinstance(bounds, Uniform | Choice):
                raise UserError(f"Give the range of {name!r} as gf.Log, Uniform, Int or Choice.")

    def _validate_classifier(self) -> None:
        from sklearn.base import BaseEstimator, is_classifier  # the estimator has loaded it

        if not isinstance(self.estimator, BaseEstimator) or not is_classifier(self.estimator):
            return
        if self.label != "sign":
            raise UserError('A classifier learns whether a return is positive: give label="sign".')
        if not hasattr(self.estimator, "predict_proba"):
            raise UserError(
                "A classifier's forecast is its probability, and this one has no predict_proba. "
                "Wrap it in sklearn.calibration.CalibratedClassifierCV."
            )
