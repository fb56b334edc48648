"""Posterior Sharpe ratios, given a record of returns.

Returns are in standard deviations, on the row at which they are known. Sharpe ratios are annual.
"""

from typing import NamedTuple

import numpy as np

from gfbacktest.portfolio.sizing.calibrated.kernels import filter_posterior_means

SHARPE_GRID = np.array([0.25, 0.5, 1, 2, 4])  # the Sharpe ratios that a tilt may have
EDGE_LIFETIME_YEARS = 30  # of a small edge; a large one is arbitraged away sooner

BENCHMARK_SHARPE_PRIOR = 0.4  # about the long-run Sharpe ratio of broad markets
BENCHMARK_PRIOR_YEARS = 10  # the length of record that has the same weight as that prior
MIN_BENCHMARK_SHARPE = 0.2  # so that a drawdown does not shift the risk to a weak tilt


class Prior(NamedTuple):
    """The prior distribution of a tilt's Sharpe ratio."""

    null_probability: float  # that it has no edge
    decay: float  # otherwise, doubling the Sharpe ratio divides its probability by this

    @property
    def probabilities(self) -> np.ndarray:
        """Of each value of `SHARPE_GRID`, given that there is an edge."""
        odds = self.decay ** -np.log2(SHARPE_GRID)
        return odds / odds.sum()


# Among several targets, small edges in selection are common, and timing is one bet beside many.
SINGLE_TARGET_PRIOR, SELECTION_PRIOR, TIMING_PRIOR = Prior(0.25, 2), Prior(0, 4), Prior(0.8, 4)


def estimate_speed_weights(returns: np.ndarray, periods: int) -> np.ndarray:
    """Return row x speed mixture weights that sum to 1, from row x speed `returns`."""
    sharpes = _filter_sharpes(returns, SHARPE_GRID, SINGLE_TARGET_PRIOR.probabilities, periods)
    return sharpes / sharpes.sum(axis=1, keepdims=True)


def estimate_tilt_sharpe(returns: np.ndarray, prior: Prior, periods: int) -> np.ndarray:
    """Return the posterior mean Sharpe ratio after each return, or 0 where it is negative.

    The prior is symmetric about zero, so the result is 0 without a record.
    """
    one_side = prior.probabilities * (1 - prior.null_probability) / 2
    grid = np.r_[-SHARPE_GRID, 0, SHARPE_GRID]
    probabilities = np.r_[one_side, prior.null_probability, one_side]
    sharpe = _filter_sharpes(returns[:, None], grid, probabilities, periods)[:, 0]
    return np.where(sharpe > 1e-9, sharpe, 0)


def estimate_benchmark_sharpe(returns: np.ndarray, mask: np.ndarray, periods: int) -> np.ndarray:
    """Return the posterior mean Sharpe ratio of being long, from the `returns` within `mask`."""
    total, years = np.cumsum(returns * mask) / np.sqrt(periods), np.cumsum(mask) / periods
    prior_total = BENCHMARK_SHARPE_PRIOR * BENCHMARK_PRIOR_YEARS
    return np.maximum((prior_total + total) / (BENCHMARK_PRIOR_YEARS + years), MIN_BENCHMARK_SHARPE)


def _filter_sharpes(
    returns: np.ndarray, grid: np.ndarray, prior: np.ndarray, periods: int
) -> np.ndarray:
    """Old evidence decays, because on any row the Sharpe ratio may be redrawn from `prior`."""
    hazard, annualizer = (1 + grid**2) / (EDGE_LIFETIME_YEARS * periods), np.sqrt(periods)
    returns = np.ascontiguousarray(returns)
    return annualizer * filter_posterior_means(returns, grid / annualizer, prior, hazard)
