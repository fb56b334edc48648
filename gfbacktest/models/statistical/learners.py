"""The base learners that gfnn stacks. All take standardised features and labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from gfbacktest.learning.fitting.panel import sample_row_indices
from gfbacktest.models.statistical.condensing import condense_xy
from gfbacktest.models.statistical.factors import (
    Factors,
    compute_whitening_matrix,
    count_factors,
    find_independent_axes,
    fit_factors,
    group_by_time_scale,
)
from gfbacktest.models.statistical.gam import GAM
from gfbacktest.models.statistical.principal import compute_principal_axes
from gfbacktest.models.statistical.pursuit import AdditiveFit, DirectionPrior, Pursuit
from gfbacktest.models.statistical.sparse import (
    LinearFit,
    fit_horseshoe,
    fit_lasso_path,
    fit_ridge,
    fit_ridge_path,
)

FOLD_COUNT = 5
MAX_COMPONENTS, ROWS_PER_COMPONENT = 24, 8
MAX_EXTRA_FEATURES, FALSE_POSITIVE_RATE = 8, 0.01
# A short chain suffices to rank a learner. Only a learner with skill gets several longer chains.
FOLD_SWEEPS, CHAIN_SWEEPS, CHAIN_COUNT = 20, 50, 3
LINEAR_FOLD_SWEEPS, LINEAR_SWEEPS = 50, 400
SPLINE_KNOTS, SPLINE_PENALTY = 2, 0.15


Folds = list[tuple[np.ndarray, np.ndarray]]  # masks of the rows to fit, and of those held out


def make_contiguous_folds(count: int) -> Folds:
    numbers = np.arange(count) * FOLD_COUNT // count
    return [(numbers != k, numbers == k) for k in range(FOLD_COUNT)]


def predict_out_of_fold(fit: Callable, x: np.ndarray, y: np.ndarray, folds: Folds) -> np.ndarray:
    """Predict each row with a model fitted without its fold."""
    return np.concatenate([fit(x[fitted], y[fitted])(x[held_out]) for fitted, held_out in folds])


def has_skill(held_out: np.ndarray, y: np.ndarray) -> bool:
    return bool((((held_out.T - y) ** 2).sum(axis=-1) < y @ y).any())


class BaseLearner(ABC):
    name: str

    @abstractmethod
    def fit(
        self, x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, folds: Folds
    ) -> np.ndarray:
        """Returns held-out forecasts of the training rows, then of the validation rows."""

    @abstractmethod
    def predict(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def compute_relevance(self) -> np.ndarray:
        """Return the magnitude of each feature's effect on the forecast."""


class LinearLearner(BaseLearner):
    """Where `final` gives several forecasts, the best on the held-out rows is kept."""

    def __init__(self, name: str, final: Callable, quick: Callable | None = None) -> None:
        self.name, self.final, self.quick = name, final, quick or final

    def fit(
        self, x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, folds: Folds
    ) -> np.ndarray:
        held_out = predict_out_of_fold(self.quick, x, y, folds)
        self.linear_fit = path = (self.final if has_skill(held_out, y) else self.quick)(x, y)
        held_out = np.concatenate([held_out, path(x_valid)])
        if held_out.ndim == 1:
            return held_out
        best = ((held_out.T - np.concatenate([y, y_valid])) ** 2).sum(axis=1).argmin()
        self.linear_fit = LinearFit(path.coefficients[:, best], path.intercept[best])
        return held_out[:, best]

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.linear_fit(x)

    def compute_relevance(self) -> np.ndarray:
        return np.abs(self.linear_fit.coefficients)


@dataclass(frozen=True)
class Chain:
    """An additive model of `table[:, columns] @ whiten`; see `build_table`."""

    columns: np.ndarray
    whiten: np.ndarray
    additive: AdditiveFit

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return self.additive(table[:, self.columns] @ self.whiten)


@dataclass(eq=False)
class AdditiveLearner(BaseLearner):
    """Additive in the factors, and in the few features that explain the factors' residual."""

    name: str
    layer: Factors
    direction_prior: DirectionPrior
    rng: np.random.Generator
    panel: bool

    def fit(
        self, x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, folds: Folds
    ) -> np.ndarray:
        table = self.build_table(x)
        run_short_chain = partial(self._run_chain, sweeps=FOLD_SWEEPS)
        held_out = predict_out_of_fold(run_short_chain, table, y, folds)
        lengths = [CHAIN_SWEEPS] * CHAIN_COUNT if has_skill(held_out, y) else [FOLD_SWEEPS]
        self.chains = [self._run_chain(table, y, sweeps) for sweeps in lengths]
        return np.concatenate([held_out, self.predict(x_valid)])

    def predict(self, x: np.ndarray) -> np.ndarray:
        table = self.build_table(x)
        return np.mean([chain(table) for chain in self.chains], axis=0)

    def compute_relevance(self) -> np.ndarray:
        total, count = np.zeros(len(self.layer.weights)), len(self.layer.loadings)
        for chain in self.chains:
            additive = chain.additive
            slopes = [part.direction * part.curve.y.std() for part in additive.draws[-1]]
            weights = chain.whiten @ np.column_stack([additive.linear, *slopes])
            total += np.abs(self.layer.weights @ weights[:count]).sum(axis=1)
            total[chain.columns[count:] - count] += np.abs(weights[count:]).sum(axis=1)
        return total / len(self.chains)

    def build_table(self, x: np.ndarray) -> np.ndarray:
        """Return the factors, followed by each feature's idiosyncratic component."""
        factors = self.layer(x)
        return np.hstack([factors, x - factors @ self.layer.loadings])

    def _run_chain(self, table: np.ndarray, y: np.ndarray, sweeps: int) -> Chain:
        if self.panel:  # the sampler's time is linear in the row count
            table, y = table[chosen := sample_row_indices(len(y))], y[chosen]
        count = len(self.layer.loadings)
        factors, idiosyncratic = table[:, :count], table[:, count:]
        extra, whiten = np.zeros(0, int), np.zeros((0, 0))
        pursuit = Pursuit(self.direction_prior, np.ascontiguousarray(factors), y, self.rng)
        for _ in range(2):  # weaker features show once the stronger are accounted for
            significant = _find_significant_columns(idiosyncratic, pursuit.residual)
            if np.isin(significant, extra).all():
                break
            extra = np.union1d(extra, significant)
            whiten = compute_whitening_matrix(idiosyncratic[:, extra], len(extra))
            inputs = idiosyncratic[:, extra] @ whiten
            direction_prior = self.direction_prior.add_inputs(inputs.T @ idiosyncratic / len(y))
            pursuit = Pursuit(direction_prior, np.hstack([factors, inputs]), y, self.rng)
        columns = np.concatenate([np.arange(count), count + extra])
        return Chain(columns, block_diag(np.eye(count), whiten), pursuit.sample(sweeps))


class SplineLearner(BaseLearner):
    """A curve for each feature, on all of a panel's rows: weak effects do not show in a sample."""

    name = "splines"

    def fit(
        self, x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, folds: Folds
    ) -> np.ndarray:
        held_out = predict_out_of_fold(lambda x, y: self._fit_gam(x, y).predict, x, y, folds)
        self.gam = self._fit_gam(x, y)
        return np.concatenate([held_out, self.predict(x_valid)])

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.gam.predict(x) if len(x) else np.zeros(0)

    def compute_relevance(self) -> np.ndarray:
        return np.linalg.norm(self.gam.coef_, axis=1)

    def _fit_gam(self, x: np.ndarray, y: np.ndarray) -> GAM:
        gam = GAM(SPLINE_KNOTS, SPLINE_PENALTY)
        gam.fit_trials([gam], x, y, panel=True, label_zero=0)
        return gam


def build_base_learners(x: np.ndarray, rng: np.random.Generator, panel: bool) -> list[BaseLearner]:
    x = x[sample_row_indices(len(x))] if panel else x
    max_component_count = min(MAX_COMPONENTS, 1 + len(x) // ROWS_PER_COMPONENT)
    axes, variances = compute_principal_axes(x, max_component_count)
    deviations = np.sqrt(variances)
    groups = np.arange(x.shape[1]) if panel else group_by_time_scale(x)
    component_layer = Factors(axes / deviations, (axes * deviations).T, np.ones(len(axes)))
    factor_layer = fit_factors(x, component_layer(x)[:, : count_factors(variances)])
    prior = DirectionPrior(factor_layer.loadings, groups, find_independent_axes(factor_layer(x)))
    component_prior = DirectionPrior(component_layer.loadings, groups, [])
    additive = [
        AdditiveLearner("factors", factor_layer, prior, rng, panel),
        AdditiveLearner("components", component_layer, component_prior, rng, panel),
    ]
    if panel:
        lasso = LinearLearner("lasso", partial(_fit_on_condensed, fit_lasso_path))
        ridge = LinearLearner("ridge", partial(_fit_on_condensed, fit_ridge_path))
        return [*additive, SplineLearner(), lasso, ridge]
    final = partial(fit_horseshoe, rng=rng, sweeps=LINEAR_SWEEPS)
    quick = partial(fit_horseshoe, rng=rng, sweeps=LINEAR_FOLD_SWEEPS)
    return [
        *additive,
        LinearLearner("horseshoe", final, quick),
        LinearLearner("lasso", fit_lasso_path),
        LinearLearner("ridge", fit_ridge),
    ]


def _fit_on_condensed(fit: Callable, x: np.ndarray, y: np.ndarray) -> LinearFit:
    return fit(*condense_xy(x, y))


def _find_significant_columns(x: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the columns whose linear and quadratic terms significantly explain `errors`."""
    slope = np.tanh(x / (2 * x.std(axis=0) + 1e-3))
    # Chi-squared with two degrees of freedom, robust to heteroskedasticity.
    statistic = np.zeros(x.shape[1])
    for term in (slope, slope**2):
        term = term - term.mean(axis=0)
        statistic += (errors @ term) ** 2 / (errors**2 @ term**2 + 1e-9)
    best = np.argsort(-statistic)[:MAX_EXTRA_FEATURES]
    return best[statistic[best] > 2 * np.log(x.shape[1] / FALSE_POSITIVE_RATE)]
