"""An additive model with a quadratic spline for each feature, backfitted under a group lasso."""

from itertools import groupby, product
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gfbacktest.errors import make_unknown_name_error
from gfbacktest.learning.fitting.panel import is_panel, sample_row_indices, split_into_blocks
from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.models.statistical.condensing import SharedPanelPassMixin, condense_rows
from gfbacktest.models.statistical.principal import NEGLIGIBLE

# The link, its inverse, and a bound on that inverse's slope.
LINKS: dict[str, tuple[Any, Any, float]] = {
    "identity": (np.positive, np.positive, 1.0),
    "logit": (logit, expit, 0.25),
}
MAX_ROUNDS, SWEEPS_PER_ROUND, ADDED_PER_ROUND = 200, 10, 20
MAX_REPORTED_CURVES = 12


class Splines:
    """For each feature a centred, orthonormal basis, with knots at the training quantiles.

    Features are clipped to their training range, beyond which a quadratic would diverge.
    """

    def __init__(self, x: np.ndarray, knots: int) -> None:
        self.low, self.high = x.min(axis=0), x.max(axis=0)
        levels = np.linspace(0, 1, knots + 2)[1:-1]
        self.knots = np.quantile(self._scale_to_unit(x), levels, axis=0).T
        self.standardise(self.compute_powers(x))

    def standardise(self, powers: np.ndarray) -> None:
        """Make the basis centred and orthonormal on these rows, which it centres in place."""
        self.means = powers.mean(axis=2, keepdims=True)
        powers -= self.means
        variances, vectors = np.linalg.eigh(powers @ powers.mT / powers.shape[2])
        is_significant = variances > NEGLIGIBLE * variances[:, -1:].clip(NEGLIGIBLE)
        self.sizes = is_significant.sum(axis=1)  # a feature with few distinct values spans less
        self.whiten = vectors.mT * np.where(is_significant, variances, np.inf)[:, :, None] ** -0.5

    def __call__(self, x: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        """Columns x basis functions x rows."""
        return self.whiten[columns] @ (self.compute_powers(x, columns) - self.means[columns])

    def _scale_to_unit(self, x: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        low, high = self.low[columns], self.high[columns]
        return (x[:, columns].clip(low, high) - low) / np.where(high > low, high - low, 1)

    def compute_powers(self, x: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        unit = self._scale_to_unit(x, columns).T[:, None]
        past_knots = (unit - self.knots[columns, :, None]).clip(0)
        return np.concatenate([unit, unit**2, past_knots**2], axis=1)


def backfit_groups(
    bases: np.ndarray, y: np.ndarray, penalties: np.ndarray, link: str, tolerance: float
) -> tuple[float, np.ndarray]:
    """The intercept and coefficients that minimise mean deviance / 2 + sum(penalty x group norm).

    As each basis is orthonormal, a block's update is its smoothed partial residual, shrunk. Sweeps
    visit only the active set; a group joins it when it violates the optimality conditions.
    """
    to_linear, to_mean, slope = LINKS[link]
    rows, coefficients = len(y), np.zeros(bases.shape[:2])
    linear = np.full(rows, to_linear(y.mean()))
    for _ in range(MAX_ROUNDS):
        errors = y - to_mean(linear)
        gradient = bases @ errors / rows
        sizes = np.linalg.norm(coefficients, axis=1)
        used = sizes > 0
        gradient[used] -= coefficients[used] * (penalties[used] / sizes[used])[:, None]
        violation = np.linalg.norm(gradient, axis=1) - penalties * ~used
        if max(violation.max(), abs(errors.mean())) <= tolerance:
            break
        worst = np.argsort(-violation * ~used)[:ADDED_PER_ROUND]
        active = np.union1d(np.flatnonzero(used), worst[violation[worst] > 0])
        groups = [(bases[j], coefficients[j], penalties[j] / slope) for j in active]
        for _ in range(SWEEPS_PER_ROUND):
            working = (y - to_mean(linear)) / slope
            residual = working - working.mean()
            for basis, block, penalty in groups:
                smoothed = block + basis @ residual / rows
                size = (smoothed @ smoothed) ** 0.5
                shrunk = smoothed * (1 - penalty / size if size > penalty else 0)
                residual -= (shrunk - block) @ basis
                block[:] = shrunk
            linear += working - residual
    return linear.mean(), coefficients


class GAM(SharedPanelPassMixin, RegressorMixin, BaseEstimator):
    """`penalty` is a share of the smallest penalty that drops every feature.

    With the logit link it models the probability that the label is above zero, and forecasts the
    mean label on each side weighted by it. `tolerance` bounds the violation of the optimality
    conditions, relative to that smallest penalty. On a panel the log odds come from linear
    discriminant analysis on the splines, which needs only one pass over the rows.
    """

    def __init__(
        self, knots: int = 3, penalty: float = 0.1, link: str = "identity", tolerance: float = 2e-3
    ) -> None:
        self.knots = knots
        self.penalty = penalty
        self.link = link
        self.tolerance = tolerance

    def fit(
        self, X: ArrayLike, y: ArrayLike, label_zero: float = 0.0, rows: RowMetadata | None = None
    ) -> Self:
        """`label_zero` is the standardised value of a zero label."""
        x, labels = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self.fit_trials([self], x, labels.astype(float), is_panel(rows), label_zero)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, dtype=np.float64)
        linear = np.full(len(x), self.intercept_)
        for block, feature in product(split_into_blocks(len(x)), self.kept_):
            linear[block] += self.evaluate_component(x[block], feature)
        down, up = self.ends_
        return down + (up - down) * LINKS[self.link][1](linear)

    def evaluate_component(self, x: np.ndarray, feature: int) -> np.ndarray:
        """One feature's term of the linear predictor."""
        return self.coef_[feature] @ self.splines_(x, slice(feature, feature + 1))[0]

    def details(self) -> dict[str, Any]:
        sizes = np.linalg.norm(self.coef_, axis=1)  # each component's standard deviation
        grid = np.linspace(self.splines_.low, self.splines_.high, 41)
        shown = sorted(self.kept_, key=lambda j: -sizes[j])[:MAX_REPORTED_CURVES]
        curves = [
            {"feature": j, "x": grid[:, j].tolist(), "y": self.evaluate_component(grid, j).tolist()}
            for j in shown
        ]
        return {"kept": sizes.tolist(), "components": curves}

    def fit_trials(
        self, trials: list[Any], x: np.ndarray, y: np.ndarray, panel: bool, label_zero: float
    ) -> None:
        design = attrgetter("knots", "link")
        for (knots, link), same_design in groupby(sorted(trials, key=design), design):
            labels, ends = _transform_labels(y, link, label_zero)
            if panel:
                splines, bases, labels = _condense_panel(x, labels, knots, link)
            else:
                splines = Splines(x, knots)
                bases = splines(x)
            for trial in same_design:
                trial.splines_, trial.ends_, trial.n_features_in_ = splines, ends, x.shape[1]
                trial._solve(bases, labels, "identity" if panel else link)
                if panel and link == "logit":
                    trial._convert_to_log_odds(bases, labels)

    def _solve(self, bases: np.ndarray, labels: np.ndarray, link: str) -> None:
        weights = np.sqrt(self.splines_.sizes.clip(1))
        gradient = np.linalg.norm(bases @ (labels - labels.mean()), axis=1) / len(labels)
        largest = (gradient / weights).max()
        self.penalties_ = self.penalty * largest * weights
        self.intercept_, self.coef_ = backfit_groups(
            bases, labels, self.penalties_, link, self.tolerance * largest
        )
        self.kept_ = np.flatnonzero(self.coef_.any(axis=1)).tolist()

    def _convert_to_log_odds(self, bases: np.ndarray, response: np.ndarray) -> None:
        """From least squares to linear discriminant analysis, which has the same direction."""
        fitted = np.tensordot(self.coef_, bases, 2)
        gap = fitted @ response / len(response)  # between the two classes' mean fitted values
        scale = 1 / max(1 - gap / max(response.var(), 1e-12), 0.01)  # 1 / (1 - R2)
        self.coef_ *= scale
        self.intercept_ -= (0.5 - expit(self.intercept_)) * scale * gap


def _transform_labels(
    y: np.ndarray, link: str, zero: float
) -> tuple[np.ndarray, tuple[float, float]]:
    """Return the response for `link`, and the forecasts at which its mean is 0 and 1."""
    if link not in LINKS:
        raise make_unknown_name_error("link", link, LINKS)
    if link == "identity":
        return y, (0.0, 1.0)
    up = y > zero
    if up.all() or not up.any():
        return np.full(len(y), 0.5), (y.mean(), y.mean())
    return up.astype(float), (y[~up].mean(), y[up].mean())


def _condense_panel(
    x: np.ndarray, y: np.ndarray, knots: int, link: str
) -> tuple[Splines, np.ndarray, np.ndarray]:
    """Return splines with knots from a sample, and condensed rows of bases and labels."""
    if link == "logit":  # least squares on this is one Newton step from the constant forecast
        share = y.mean()
        y = logit(share) + (y - share) / (share * (1 - share))
    sample = np.vstack([x[sample_row_indices(len(x))], x.min(axis=0), x.max(axis=0)])
    splines = Splines(sample, knots)
    # The sample's basis is nearly orthonormal already, so the covariances are well conditioned.
    table = condense_rows(
        np.vstack([splines(x[block]).reshape(-1, len(y[block])), y[block]]).T
        for block in split_into_blocks(len(x))
    ).T
    bases = table[:-1].reshape(x.shape[1], knots + 2, -1)
    powers = np.linalg.pinv(splines.whiten) @ bases + splines.means
    splines.standardise(powers)
    return splines, splines.whiten @ powers, table[-1]
