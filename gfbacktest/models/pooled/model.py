"""The pooled model: it accumulates rows, solves for coefficients and predicts by table lookup."""

from dataclasses import dataclass, field

import numpy as np

from gfbacktest.learning.fitting.panel import split_into_blocks
from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.models.pooled import curves
from gfbacktest.models.pooled.components import Components, select_components
from gfbacktest.models.pooled.moments import BlockMean, RunningSums, split_date_blocks
from gfbacktest.models.pooled.shrinkage import RidgePrior

TOTAL_LABEL_LIMIT, SPECIFIC_LABEL_LIMIT = 3, 1.5  # soft clips, in standard deviations
DRIFT_PRIOR_DATES = 1600  # a Sharpe ratio of 0.4 is one standard error after this many days
WEIGHT_GRID = np.linspace(0, 1, 11)  # candidate values of the components' weight
WEIGHT_PRIOR = np.r_[np.full(10, 0.01), 0.9]


@dataclass
class PooledModel:
    """forecast = drift + a linear term + weight x specific share x components.

    The linear term is fitted without and with the components. The weight blends the two fits.
    """

    moments: RunningSums
    components: Components | None = None
    univariate_tables: np.ndarray = field(default_factory=lambda: np.empty(0))  # feature x bin
    interaction_tables: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)  # bin x bin
    # The linear term without and with the components: 2 x (intercept, slopes).
    linear_fits: np.ndarray = field(default_factory=lambda: np.empty(0))
    drift: float = 0
    weight: float = 1
    holdout_scores: BlockMean = field(default_factory=lambda: BlockMean(is_joint=False))
    # The sums of the derivative of each label's soft clip, and the row count.
    tanh_slope_sums: np.ndarray = field(default_factory=lambda: np.zeros(3))

    def add_rows(
        self,
        bins: np.ndarray,
        total_label: np.ndarray,
        specific_label: np.ndarray,
        shares: np.ndarray,
        rows: RowMetadata,
    ) -> None:
        """Add later rows. Both labels have a standard deviation of about one.

        Labels pass through tanh: with fat tails this lowers the variance of the estimates.
        """
        total = np.tanh(total_label / TOTAL_LABEL_LIMIT)
        specific = np.tanh(specific_label / SPECIFIC_LABEL_LIMIT)
        count = len(total)
        self.tanh_slope_sums += [count - total @ total, count - specific @ specific, count]
        if self.components:
            self._score_holdout(bins, self._gains[0] * TOTAL_LABEL_LIMIT * total, shares, rows)
        labels = TOTAL_LABEL_LIMIT * total, SPECIFIC_LABEL_LIMIT * specific
        self.moments.add_rows(bins, *labels, shares, rows)

    def solve(self) -> None:
        """Fit the components to the specific label, then the linear term to the total label."""
        moments, (total_gain, specific_gain) = self.moments, self._gains
        self.components = select_components(moments, self.components)
        univariate, pairs = self.components.build_lookup_tables()
        self.univariate_tables = specific_gain * univariate
        self.interaction_tables = {pair: specific_gain * table for pair, table in pairs.items()}
        fitted = self._predict_components(moments.sample)
        self.univariate_tables[0] -= fitted.mean()
        explained = moments.shares * (fitted - fitted.mean()) / total_gain

        values = curves.build_linear_design(moments.sample)[:, 1:].astype(float)
        means = values.mean(axis=0)
        values -= means
        covariance, centre = values.T @ values / len(values), np.c_[-means, np.eye(len(means))]
        scores = centre @ moments.linear.mean
        residual_scores = scores - explained @ values / len(values)
        error = self._shrink_error_covariance(centre @ moments.linear.error @ centre.T, covariance)
        ridge, label_std = RidgePrior(covariance, error), moments.variances[0] ** 0.5
        all_scores = np.array([scores, residual_scores]) / label_std
        slopes = np.array(list(map(ridge.compute_posterior_mean, all_scores)))
        slopes *= total_gain * label_std
        dates = moments.effective_date_count
        self.drift = total_gain * moments.linear.mean[0] * dates / (dates + DRIFT_PRIOR_DATES)
        self.linear_fits = np.c_[self.drift - slopes @ means, slopes]
        self.weight = self._estimate_component_weight()

    def predict(self, bins: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return forecasts in the total label's units."""
        linear = _predict_linear(self.linear_coefficients, bins)
        return self.weight * shares * self._predict_components(bins) + linear

    @property
    def linear_coefficients(self) -> np.ndarray:
        """The intercept, then each feature's slope."""
        return [1 - self.weight, self.weight] @ self.linear_fits

    @property
    def _gains(self) -> np.ndarray:
        """The factors that compensate each label for its soft clip."""
        return self.tanh_slope_sums[2] / (self.tanh_slope_sums[:2] + 1)

    def _predict_components(self, bins: np.ndarray) -> np.ndarray:
        """Return the components' forecast, in specific standard deviations."""
        return _sum_tables(bins, self.univariate_tables, self.interaction_tables)

    def _score_holdout(
        self, bins: np.ndarray, total_label: np.ndarray, shares: np.ndarray, rows: RowMetadata
    ) -> None:
        """On new rows, regress the linear residual on the components' contribution."""
        linear, joint_linear = (_predict_linear(fit, bins) for fit in self.linear_fits)
        increment = shares * self._predict_components(bins) + joint_linear - linear
        counts = rows.date_sizes
        if counts.max() > 1:  # demeaning by date removes the market's noise
            increment -= np.repeat(np.add.reduceat(increment, rows.date_starts) / counts, counts)
        self.holdout_scores.apply_decay(self.moments.compute_decay(rows.dates[-1]))
        for block in split_date_blocks(rows):
            product = np.array(increment[block] @ (total_label[block] - linear[block]))
            self.holdout_scores.add_block(product, increment[block] @ increment[block])

    def _estimate_component_weight(self) -> float:
        """The posterior mean of that regression's slope."""
        scores = self.holdout_scores
        if scores.block_count < 10 or scores.weight < 1e-12:
            return 1
        evidence = -0.5 * (WEIGHT_GRID - scores.mean) ** 2 / max(float(scores.error), 1e-12)
        posterior = WEIGHT_PRIOR * np.exp(evidence - evidence.max())
        return float(WEIGHT_GRID @ posterior / posterior.sum())

    def _shrink_error_covariance(self, error: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Shrink a covariance estimated from few blocks toward a scaled feature covariance."""
        moments = self.moments
        error = error / moments.variances[0]
        ratios = np.diag(error) / (np.diag(covariance) + 1e-9)
        ratios = np.maximum(ratios, 1 / moments.effective_row_count)
        target = covariance * np.sqrt(np.outer(ratios, ratios))
        intensity = len(error) / (len(error) + moments.linear.block_count)
        return (1 - intensity) * error + intensity * target


def _predict_linear(coefficients: np.ndarray, bins: np.ndarray) -> np.ndarray:
    return coefficients[0] + _sum_tables(bins, np.outer(coefficients[1:], curves.LINEAR_CURVE), {})


def _sum_tables(
    bins: np.ndarray, univariate: np.ndarray, pairs: dict[tuple[int, int], np.ndarray]
) -> np.ndarray:
    """Sum table by table, so that a row's rounding does not depend on the other rows."""
    totals = np.zeros(len(bins))
    for block in split_into_blocks(len(bins)):  # a block stays in the processor's cache
        total, columns = totals[block], bins[block, : len(univariate)].T.astype(np.intp, order="C")
        for table, column in zip(univariate, columns, strict=True):
            total += table.take(column)
        for (first, second), table in pairs.items():
            total += table.take(columns[first] * curves.BIN_COUNT + columns[second])
    return totals
