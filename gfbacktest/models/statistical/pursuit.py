"""The additive layer of gfnn: a linear term plus smooth curves along learnt directions.

Directions are sampled rather than optimised, and the forecast is the mean over the draws. Their
prior is sparse in the features' loadings: a direction is expected to resemble a few features.
"""

from dataclasses import dataclass

import numpy as np

from gfbacktest.models.statistical.factors import Axis
from gfbacktest.models.statistical.horseshoe import Horseshoe, compress_design
from gfbacktest.models.statistical.smoothing import Curve, fit_curve

MAX_CURVES = 10
GROUPS_SEARCHED = 6
BURN_IN = 8
# The log evidence that a new direction needs for each free coordinate. The first needs less,
# because averaging over draws makes a spurious one nearly harmless.
FIRST_PENALTY, LATER_PENALTY = 0.1, 0.4
NOISE_INFLATION = 1.2  # drawing a direction given its curve understates its variance
PRIOR_MASS = 0.3
LENGTH_PRECISION = 1e4


@dataclass(frozen=True)
class Component:
    direction: np.ndarray
    curve: Curve

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.curve(inputs @ self.direction)


@dataclass(frozen=True)
class AdditiveFit:
    """A linear term, and the mean over draws of a sum of components."""

    intercept: float
    linear: np.ndarray
    draws: tuple[list[Component], ...]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        curves = sum(component(inputs) for draw in self.draws for component in draw)
        return self.intercept + inputs @ self.linear + curves / len(self.draws)


@dataclass(frozen=True)
class DirectionPrior:
    """The prior over directions in the input space, estimated without labels."""

    loadings: np.ndarray  # inputs x features
    groups: np.ndarray  # features of one group share a prior variance
    axes: list[Axis]

    def add_inputs(self, loadings: np.ndarray) -> DirectionPrior:
        """Return the prior with more inputs, on which the features have `loadings`."""
        axes = [(np.pad(axis, (0, len(loadings))), precision) for axis, precision in self.axes]
        return DirectionPrior(np.vstack([self.loadings, loadings]), self.groups, axes)


@dataclass
class _Term:
    component: Component
    fitted: np.ndarray
    prior: Horseshoe
    axis: Axis


class Pursuit:
    """Adds components on white `inputs` while there is evidence for one; `sample` then draws."""

    def __init__(
        self,
        direction_prior: DirectionPrior,
        inputs: np.ndarray,
        labels: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.direction_prior, self.inputs, self.rng = direction_prior, inputs, rng
        self.centre, self.level = inputs.mean(axis=0), labels.mean()
        self.centred = inputs - self.centre
        self.gram = self.centred.T @ self.centred
        self.residual = labels - self.level
        self.linear, self.linear_prior = np.zeros(inputs.shape[1]), self._create_prior()
        self.terms: list[_Term] = []
        self.unused_axes = direction_prior.axes
        while True:
            for _ in range(3):
                self._sweep()
            if len(self.terms) >= MAX_CURVES or not (self._add_axes() or self._add_direction()):
                break

    def sample(self, sweeps: int) -> AdditiveFit:
        samples = [self._sweep() for _ in range(BURN_IN + sweeps)]
        linears, draws = zip(*samples[BURN_IN:], strict=True)
        linear = np.mean(linears, axis=0)
        return AdditiveFit(self.level - self.centre @ linear, linear, draws[::3])

    def _sweep(self) -> tuple[np.ndarray, list[Component]]:
        """Redraw each term given the others. Returns the linear term's mean, and the components."""
        for term in self.terms:
            _, direction = self._update_direction(
                term.component, self.residual, term.prior, term.axis
            )
            self.residual += term.fitted
            term.component = self._fit_along(direction)
            term.fitted = term.component(self.inputs)
            self.residual -= term.fitted
        noise = _estimate_noise_variance(self.residual)
        self.residual += self.centred @ self.linear
        moment = self.residual @ self.centred
        mean, self.linear = self._draw(self.linear_prior, self.gram / noise, moment / noise)
        self.residual -= self.centred @ self.linear
        return mean, [term.component for term in self.terms]

    def _update_direction(
        self, component: Component, errors: np.ndarray, prior: Horseshoe, axis: Axis
    ) -> np.ndarray:
        """A Gauss-Newton step for a direction: its mean and a draw, both of unit length."""
        anchor, precision = axis
        direction, noise = component.direction, _estimate_noise_variance(errors)
        values = self.inputs @ direction
        orthogonal = self.inputs - np.outer(values, direction)
        jacobian = component.curve.compute_slope(values)[:, None] * orthogonal
        jacobian -= jacobian.mean(axis=0)
        gram = jacobian.T @ jacobian / noise + precision * np.eye(len(direction))
        moment = errors @ jacobian / noise + precision * anchor
        # The length is not identifiable, so a tight prior fixes it at 1.
        length = LENGTH_PRECISION * direction
        directions = self._draw(prior, gram + np.outer(length, direction), moment + length)
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def _draw(self, prior: Horseshoe, gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
        design, target = compress_design(gram, moment)
        loadings = self.direction_prior.loadings
        return prior.sample_coefficients(design @ loadings, target) @ loadings.T

    def _create_prior(self) -> Horseshoe:
        return Horseshoe(self.direction_prior.groups, PRIOR_MASS, self.rng)

    def _fit_along(self, direction: np.ndarray) -> Component:
        return Component(direction, fit_curve(self.inputs @ direction, self.residual))

    def _add_if_significant(self, component: Component, axis: Axis, cost: float = 0) -> bool:
        fitted = component(self.inputs)
        # Autocorrelation, as from overlapping labels, lowers the effective number of rows.
        errors = self.residual - fitted
        correlation = _compute_autocorrelation(fitted) * _compute_autocorrelation(errors)
        evidence = component.curve.evidence * (1 - correlation) / (1 + correlation)
        if is_significant := evidence > 1 + cost:
            self.terms.append(_Term(component, fitted, self._create_prior(), axis))
            self.residual -= fitted
        return is_significant

    def _add_axes(self) -> bool:
        before = self.unused_axes
        self.unused_axes = [
            axis for axis in before if not self._add_if_significant(self._fit_along(axis[0]), axis)
        ]
        return len(self.unused_axes) < len(before)

    def _add_direction(self) -> bool:
        free = (np.zeros_like(self.linear), 0.0)
        candidates = [self._refine(start, free) for start in self._list_initial_directions()]
        best = max(candidates, key=lambda component: component.curve.evidence)
        cost = LATER_PENALTY if self.terms else FIRST_PENALTY
        return self._add_if_significant(best, free, cost * (len(self.linear) - 1))

    def _list_initial_directions(self) -> list[np.ndarray]:
        """Candidate directions, from the residual's first three moments against the inputs."""
        compressed = 3 * np.tanh(self.centred / 3)
        hessian = compressed.T * self.residual @ compressed
        _, curved = np.linalg.eigh(hessian)
        third_moment = (self.residual * (compressed**2).sum(axis=1)) @ compressed
        within_group = self._find_max_curvature_direction(hessian)
        starts = [curved[:, 0], curved[:, -1], self.linear, third_moment, within_group]
        return [start / np.linalg.norm(start) for start in starts if start.any()]

    def _find_max_curvature_direction(self, hessian: np.ndarray) -> np.ndarray:
        """The most curved direction within any one group of features."""
        loadings, groups = self.direction_prior.loadings, self.direction_prior.groups
        curvature = np.bincount(groups, (hessian @ loadings * loadings).sum(axis=0) ** 2)
        best, direction = 0.0, np.zeros(len(hessian))
        for group in np.argsort(-curvature)[:GROUPS_SEARCHED]:
            span, sizes, _ = np.linalg.svd(loadings[:, groups == group], full_matrices=False)
            span *= np.sqrt(sizes / (sizes[0] + 1e-12))
            curvatures, vectors = np.linalg.eigh(span.T @ hessian @ span)
            if (largest := float(abs(curvatures).max())) > best:
                best, direction = largest, span @ vectors[:, abs(curvatures).argmax()]
        return direction

    def _refine(self, direction: np.ndarray, axis: Axis) -> Component:
        component = self._fit_along(direction)
        for _ in range(2):
            if component.curve.evidence > 0:
                errors = self.residual - component(self.inputs)
                direction, _ = self._update_direction(component, errors, self._create_prior(), axis)
                component = self._fit_along(direction)
        return component


def _estimate_noise_variance(errors: np.ndarray) -> float:
    return NOISE_INFLATION * errors @ errors / len(errors) + 1e-6


def _compute_autocorrelation(series: np.ndarray) -> float:
    return max(series[1:] @ series[:-1], 0) / (series @ series + 1e-12)
