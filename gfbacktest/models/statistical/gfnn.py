"""gfnn: a factor layer, additive components and a sparse linear path, which tune themselves."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gfbacktest.learning.fitting.panel import is_panel, make_date_folds
from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.models.statistical.learners import (
    FOLD_COUNT,
    AdditiveLearner,
    BaseLearner,
    build_base_learners,
    make_contiguous_folds,
)
from gfbacktest.models.statistical.stacking import (
    compute_skill_probability,
    compute_stacking_weights,
)

MIN_DATE_COUNT = 10


class GFNN(RegressorMixin, BaseEstimator):
    """Fits several members on the training rows and weights them by their held-out errors.

    Those errors come from contiguous folds of the training rows, and from the validation rows if
    any are given. Where no member shows skill the forecast stays near the training mean. On a
    panel the folds, the bootstrap and the test of skill all go by date.
    """

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        rows: RowMetadata | None = None,
        rows_val: RowMetadata | None = None,
    ) -> Self:
        x, labels = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        self.scaler_ = StandardScaler().set_output(transform="default").fit(x)
        self.mean_, self.scale_ = labels.mean(dtype=float), labels.std(dtype=float)
        self.members_: list[BaseLearner] = []
        self.weights_ = np.zeros(0)
        panel = rows if is_panel(rows) else None
        dates = len(panel.date_starts) / panel.horizon if panel else len(x)
        if dates < MIN_DATE_COUNT or not np.ptp(x, axis=0).any() or (labels == labels[0]).all():
            return self
        x, labels = self.scaler_.transform(x), (labels - self.mean_) / self.scale_
        x_valid, y_valid = x[:0], labels[:0]
        if X_val is not None or y_val is not None:
            x_valid, y_valid = validate_data(
                self, X_val, y_val, reset=False, dtype=np.float64, y_numeric=True
            )
            x_valid, y_valid = self.scaler_.transform(x_valid), (y_valid - self.mean_) / self.scale_

        folds = make_date_folds(panel, FOLD_COUNT) if panel else make_contiguous_folds(len(x))
        self.members_ = build_base_learners(x, rng, panel=bool(panel))
        held_out = np.column_stack(
            [member.fit(x, labels, x_valid, y_valid, folds) for member in self.members_]
        )
        labels, starts = np.concatenate([labels, y_valid]), None
        if panel:
            rows_val = rows_val or RowMetadata.from_row_count(len(x_valid))
            starts = np.r_[panel.date_starts, len(x) + rows_val.date_starts[: len(x_valid)]]
        weights = compute_stacking_weights(held_out, labels, rng, starts)
        self.weights_ = weights * compute_skill_probability(held_out @ weights, labels, starts)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        x = self.scaler_.transform(validate_data(self, X, reset=False, dtype=np.float64))
        forecast = np.zeros(len(x))
        for weight, member in zip(self.weights_, self.members_, strict=True):
            if weight:
                forecast += weight * member.predict(x)
        return self.mean_ + self.scale_ * forecast

    def details(self) -> dict[str, Any]:
        """The members' weights, and the factors and curves of the leading additive one."""
        if not self.members_:
            return {}
        weights = dict(zip(self.members_, self.weights_.tolist(), strict=True))
        additive = (member for member in weights if isinstance(member, AdditiveLearner))
        best_member = max(additive, key=weights.__getitem__)
        curves = [part.curve for part in best_member.chains[0].additive.draws[-1]]
        scale = weights[best_member] * self.scale_
        return {
            "members": {member.name: weight for member, weight in weights.items()},
            "kept": (self.weights_ @ [member.compute_relevance() for member in weights]).tolist(),
            "loadings": best_member.layer.loadings.tolist(),
            "components": [
                {
                    "name": f"Direction {number}",
                    "x": curve.x[::5].tolist(),
                    "y": (scale * curve.y[::5]).tolist(),
                }
                for number, curve in enumerate(curves, 1)
            ],
        }
