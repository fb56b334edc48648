"""The inputs of `Optimizer` for each row: expected returns, risk, risk aversion and costs."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.portfolio.arrays import compute_ewma, divide_or_zero
from gfbacktest.portfolio.constraints import ConstrainedPolicy
from gfbacktest.portfolio.construction import PolicyInputs
from gfbacktest.portfolio.optimizer import Optimizer
from gfbacktest.portfolio.risk import MAX_Z_SCORE, convert_to_risk_units, estimate_risk_model
from gfbacktest.portfolio.sizing.calibrated.posterior import BENCHMARK_SHARPE_PRIOR
from gfbacktest.portfolio.sizing.protocol import Terms
from gfbacktest.portfolio.solver import Objective

# The prior of the information coefficient per row, and its weight in returns of one target.
PRIOR_IC, PRIOR_RETURN_COUNT = 0.01, 10_000
RECORD_HALF_LIFE_YEARS = 3
MIN_SPECIFIC_VARIANCE = 0.05  # as a share of a target's variance; it bounds leverage on spreads
# These two were chosen on planted panels. A frictionless optimum far above the gross limit would be
# replaced by a few positions at their bounds, with a lower Sharpe ratio.
MAX_GROSS_RATIO, BAND_SCALE = 1.5, 0.7
REBALANCES_A_YEAR = {"week": 52, "month": 12, "quarter": 4, "year": 1}


class MeanVariance:
    """Arrays are row x target, and returns are per row. No row uses a later one."""

    def __init__(
        self, optimizer: Optimizer, forecasts: pd.DataFrame, market: Market, terms: Terms
    ) -> None:
        assert optimizer.volatility
        values, periods = np.ascontiguousarray(forecasts, float), market.periods
        returns, factor_count = market.returns[forecasts.columns], int(optimizer.factors)
        risk = estimate_risk_model(returns, np.isfinite(values), periods, factor_count)
        specific_variance = np.maximum(risk.specific_variance, MIN_SPECIFIC_VARIANCE)
        self.risk = risk._replace(specific_variance=specific_variance)
        self._is_eligible = is_eligible = risk.volatility > 0
        self._eligible_counts = np.maximum(is_eligible.sum(axis=1), 1)
        volatility = np.where(is_eligible, risk.volatility, 1)
        schedule = terms.rebalance.removesuffix("-end").removesuffix("ly")
        self._interval = max(round(periods / REBALANCES_A_YEAR.get(schedule, periods)), 1)

        self._scores = _standardize_forecasts(values, volatility, is_eligible)
        ic = self._estimate_ic(forecasts, volatility, market, terms)
        information = ic[:, None] * self._scores
        self.expected_returns = information * risk.volatility
        risks = self.risk.decorrelate(information, shrinkage=0) * is_eligible
        sharpe = np.sqrt(np.maximum((risks * information).sum(axis=1), 0) * periods)
        # Below the Sharpe ratio of being long, risk falls in proportion to the expected return.
        self.risk_aversion = np.maximum(sharpe, BENCHMARK_SHARPE_PRIOR) / optimizer.volatility
        if not optimizer.long_only and optimizer.cap:
            gross = np.abs(risks / volatility).sum(axis=1)
            min_aversion = gross / (MAX_GROSS_RATIO * optimizer.cap)
            self.risk_aversion = np.maximum(self.risk_aversion, min_aversion)

        weights = risks / volatility / self.risk_aversion[:, None]
        self.benchmark = None
        if optimizer.long_only:
            self.benchmark = _load_benchmark(optimizer.benchmark, forecasts, market, is_eligible)
            weights += self.benchmark
        self.frictionless_weights = pd.DataFrame(weights, forecasts.index, forecasts.columns)

    def make_policy(self, inputs: PolicyInputs, weights: pd.DataFrame) -> ConstrainedPolicy:
        trade_sizes = 1 / (4 * self._eligible_counts)
        execution = inputs.execution.with_start(weights.index[0])
        self.cost_rates = execution.estimate_cost_rates(
            weights.columns, inputs.terms.costs, trade_sizes
        )
        self.cost_weights = self._compute_cost_weights(trade_sizes)
        weights = weights.where(self._is_eligible)
        return ConstrainedPolicy(inputs, weights, self.build_objective, self.benchmark)

    def build_objective(self, row: int) -> Objective:
        estimate = row // self.risk.refit_interval
        scales = self.risk.volatility[row] * np.sqrt(self.risk_aversion[row])
        loadings = self.risk.loadings[estimate] * scales
        loadings = loadings[loadings.any(axis=1)]
        variance = self.risk.specific_variance[estimate] * scales**2
        expected_return = self.expected_returns[row]
        if self.benchmark is not None:  # risk is measured from the benchmark
            benchmark = self.benchmark[row]
            expected_return = (
                expected_return + variance * benchmark + loadings @ benchmark @ loadings
            )
        buy, sell, long, short, impact = (rates[row] for rates in self.cost_rates)
        buy, sell, impact = (self.cost_weights[row] * rates for rates in (buy, sell, impact))
        return Objective(expected_return, variance, loadings, buy, sell, long, short, impact)

    def _estimate_ic(
        self, forecasts: pd.DataFrame, volatility: np.ndarray, market: Market, terms: Terms
    ) -> np.ndarray:
        """Return the posterior slope of standardised returns on scores, or 0 if it is negative."""
        execution = terms.build_execution(market, list(forecasts.columns), forecasts.index[0])
        labels = execution.compute_labels(self._interval).shift(-terms.lag).loc[forecasts.index]
        labels = labels.where(self._is_eligible)
        labels = labels.sub(labels.mean(axis=1), axis=0).to_numpy() / volatility
        bound = MAX_Z_SCORE * math.sqrt(self._interval)
        # Earlier forecasts may have been fitted to the returns that follow them.
        scores = self._scores * ~np.isnan(labels) * (forecasts.index >= terms.first_test)[:, None]
        products = scores * np.nan_to_num(labels.clip(-bound, bound)) / self._interval
        sums = pd.DataFrame({"products": products.sum(axis=1), "squares": (scores**2).sum(axis=1)})
        known = sums.shift(self._interval + terms.lag + execution.label_delay, fill_value=0)
        half_life = RECORD_HALF_LIFE_YEARS * market.periods
        products, squares = known.ewm(halflife=half_life).sum().to_numpy().T
        ic = (PRIOR_IC * PRIOR_RETURN_COUNT + products) / (PRIOR_RETURN_COUNT + squares)
        return np.maximum(ic, 0)

    def _compute_cost_weights(self, trade_sizes: np.ndarray) -> np.ndarray:
        """Return the share of a trade's cost that one row's expected return must pay for.

        A trade earns for as long as the forecast lasts. The no-trade band that suits an
        autoregressive forecast grows as the cube root of cost x decay x mean square return. It is
        at least cost x decay, and at most the whole cost.
        """
        scores, interval = self._scores, self._interval
        changes = np.zeros(len(scores))
        changes[interval:] = ((scores[interval:] - scores[:-interval]) ** 2).sum(axis=1) / 2
        squares = (scores**2).sum(axis=1) * (np.arange(len(scores)) >= interval)
        decay = divide_or_zero(compute_ewma(changes, 252), compute_ewma(squares, 252))
        decay, counts = decay.clip(0.004, 1), self._eligible_counts
        buy, sell, _, _, impact = self.cost_rates
        rates = (buy + sell) / 2 + impact * trade_sizes[:, None]
        cost = (rates * self._is_eligible).sum(axis=1) / counts
        mean_square = interval**2 * (self.expected_returns**2).sum(axis=1) / counts
        shares = BAND_SCALE * np.cbrt(decay * divide_or_zero(mean_square, cost**2))
        return shares.clip(decay, 1) / interval


def _standardize_forecasts(
    forecasts: np.ndarray, volatility: np.ndarray, is_eligible: np.ndarray
) -> np.ndarray:
    """Return winsorised z-scores of each row's forecasts, in units of each target's risk."""
    count = np.maximum(is_eligible.sum(axis=1, keepdims=True), 1)
    values = np.where(is_eligible, forecasts, 0)
    relative = (values - values.sum(axis=1, keepdims=True) / count) * is_eligible
    relative[np.abs(relative) <= 1e-12 * np.abs(values)] = 0  # rounding error is no forecast
    scores = convert_to_risk_units(relative, volatility)
    deviation = np.sqrt((scores**2).sum(axis=1, keepdims=True) / count)
    return divide_or_zero(scores, deviation).clip(-MAX_Z_SCORE, MAX_Z_SCORE)


def _load_benchmark(
    benchmark: Mapping[str, float] | str | None,
    forecasts: pd.DataFrame,
    market: Market,
    is_eligible: np.ndarray,
) -> np.ndarray:
    """Return weights that sum to 1 over each row's eligible targets."""
    sizes: np.ndarray = np.ones(forecasts.shape[1])
    if isinstance(benchmark, str):
        sizes = market.get_field(benchmark).reindex_like(forecasts).fillna(0).to_numpy()
    elif benchmark is not None:
        for ticker in set(benchmark) - set(forecasts.columns):
            raise make_unknown_name_error("target in the benchmark", ticker, forecasts.columns)
        sizes = np.array([benchmark.get(ticker, 0) for ticker in forecasts.columns])
    sizes = sizes.clip(min=0) * is_eligible
    if not sizes.any():
        raise UserError("Optimizer's benchmark has no positive weight in an eligible target.")
    return divide_or_zero(sizes, sizes.sum(axis=1, keepdims=True))
