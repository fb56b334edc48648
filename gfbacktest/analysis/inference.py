"""Confidence intervals and significance tests for Sharpe ratios and forecasts."""

import math
from collections.abc import Collection, Sequence
from enum import StrEnum
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.analysis import metrics

__all__ = ["Interval", "mean_interval"]

CONFIDENCE = 0.95
RESAMPLE_COUNT = 2000
RESAMPLE_BATCH_SIZE = 25  # small enough to stay in the CPU cache
MIN_RETURN_COUNT = 30
MIN_SUBPERIOD_COUNT = 4  # with fewer, the interval that allows for refits is unbounded
MAX_WIDTH_RATIO = 20  # of the interval that allows for refits to the one that does not
MIN_SHARPE_DIFFERENCE = 0.005  # a smaller one is printed as 0.00
RETURN_TOLERANCE = 1e-12  # a smaller return counts as zero
NORMAL = NormalDist()
CRITICAL_Z = NORMAL.inv_cdf((1 + CONFIDENCE) / 2)

type Pair = tuple[str, str]


class Outcome(StrEnum):
    """The result of comparing a strategy with its benchmark."""

    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "not distinguishable"
    UNDEFINED = "no verdict"


class Interval(NamedTuple):
    """An estimate and its confidence interval; all NaN if the sample is too small.

    Attributes:
        estimate: The point estimate.
        low: The lower bound of the interval.
        high: The upper bound.
    """

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @property
    def is_defined(self) -> bool:
        return not math.isnan(self.estimate)

    @property
    def outcome(self) -> Outcome:
        """The outcome, for a difference of annual Sharpe ratios."""
        if not self.is_defined:
            return Outcome.UNDEFINED
        if self.low >= MIN_SHARPE_DIFFERENCE:
            return Outcome.BETTER
        return Outcome.WORSE if self.high <= -MIN_SHARPE_DIFFERENCE else Outcome.UNCLEAR


def compute_block_length(row_count: int, horizon: int = 1) -> int:
    """Return the autocorrelation window in rows; it is longer for labels that overlap."""
    return math.ceil(row_count ** (1 / 3)) + 3 * (horizon - 1)


def _compute_block_means(values: np.ndarray, length: int) -> np.ndarray:
    """Return the circular moving average: row t is the mean of `length` rows from t."""
    totals = np.concatenate([values[:1] * 0, values, values[: length - 1]]).cumsum(axis=0)
    return (totals[length:] - totals[:-length]) / length


def compute_long_run_variance(values: np.ndarray, horizon: int = 1) -> np.ndarray:
    """Return each column's Newey-West long-run variance, in circular form."""
    length = compute_block_length(len(values), horizon)
    return length * _compute_block_means(values, length).var(axis=0)


def _compute_mean_and_error(values: pd.Series, horizon: int) -> tuple[float, float]:
    sample = values.dropna().to_numpy(dtype=float)
    if len(sample) < max(MIN_RETURN_COUNT, 4 * compute_block_length(len(sample), horizon)):
        return math.nan, math.nan
    return float(sample.mean()), math.sqrt(compute_long_run_variance(sample, horizon) / len(sample))


def mean_interval(values: pd.Series, horizon: int = 1) -> Interval:
    """Return the mean of a time series, such as a daily IC, with its 95% Newey-West interval.

    Args:
        values: One value per row. Missing values are dropped.
        horizon: The number of rows that each value spans, if consecutive values overlap.
    """
    mean, error = _compute_mean_and_error(values, horizon)
    margin = CRITICAL_Z * error
    return Interval(mean, mean - margin, mean + margin)


def count_nonzero_returns(excess: pd.Series) -> int:
    return int((excess.abs() > RETURN_TOLERANCE).sum())


def is_testable(excess: pd.Series) -> bool:
    """Whether `excess` varies and has at least `MIN_RETURN_COUNT` non-zero values."""
    return count_nonzero_returns(excess) >= MIN_RETURN_COUNT and metrics.compute_std(excess) > 0


def _is_cash(excess: pd.Series) -> bool:
    return len(excess) >= MIN_RETURN_COUNT and bool((excess.abs() <= RETURN_TOLERANCE).all())


def compute_sharpe_differences(
    excess: pd.DataFrame,
    pairs: Sequence[Pair],
    periods_per_year: int,
    refitted: Collection[str] = (),
) -> dict[Pair, Interval]:
    """Return each strategy's Sharpe ratio minus its benchmark's, with simultaneous intervals.

    This is Ledoit and Wolf's studentised block bootstrap, with the same dates resampled for every
    column and a critical value from the maximum t-statistic. Untestable pairs are omitted.

    Args:
        excess: Date x name excess returns. A benchmark of zeros is cash, with Sharpe 0.
        pairs: The columns to compare, as (strategy, benchmark).
        periods_per_year: The annualisation factor.
        refitted: The columns whose model or parameters are selected again in each fold. Their
            intervals include the variance between fits.
    """
    names = {name for pair in pairs for name in pair}.intersection(excess)
    cash = {name for name in names if _is_cash(excess[name])}
    sharpes = {
        n: metrics.compute_sharpe(excess[n], periods_per_year)
        for n in names
        if is_testable(excess[n])
    }
    pairs = [
        (strategy, benchmark)
        for strategy, benchmark in pairs
        if (strategy in sharpes and (benchmark in sharpes or benchmark in cash))
        or {strategy, benchmark} <= cash
    ]
    if not pairs:
        return {}
    excess = excess[list(dict.fromkeys(name for pair in pairs for name in pair))]
    first, second = (
        excess.columns.get_indexer(pd.Index(side)) for side in zip(*pairs, strict=True)
    )
    returns = excess.to_numpy(dtype=float)

    ratios, influence = _compute_sharpe_and_influence(returns, returns**2)
    influence = influence[:, first] - influence[:, second]
    variances = compute_long_run_variance(influence) / len(returns)
    critical = _bootstrap_critical_value(returns, first, second, np.sqrt(variances))
    is_refitted = np.array([any(name in refitted for name in pair) for pair in pairs])
    differences = ratios[first] - ratios[second]

    def compute_margins(side: int) -> np.ndarray:
        """Invert the test: return the offset of the nearest rejected difference on `side`."""
        offsets = np.geomspace(1, MAX_WIDTH_RATIO, 100)[:, None] * critical * np.sqrt(variances)
        refits = _estimate_refit_variances(
            influence, differences + side * offsets, variances, periods_per_year
        )
        thresholds = critical * np.sqrt(variances + is_refitted * refits)
        rejected = offsets >= thresholds
        rejected[-1] = True
        margins = thresholds[rejected.argmax(axis=0), np.arange(len(pairs))]
        return side * margins * math.sqrt(periods_per_year)

    estimates = np.array([sharpes.get(a, 0.0) - sharpes.get(b, 0.0) for a, b in pairs])
    intervals = np.column_stack(
        [estimates, estimates + compute_margins(-1), estimates + compute_margins(1)]
    )
    return {pair: Interval(*row) for pair, row in zip(pairs, intervals.tolist(), strict=True)}


def _bootstrap_critical_value(
    returns: np.ndarray, first: np.ndarray, second: np.ndarray, errors: np.ndarray
) -> float:
    """Return the `CONFIDENCE` quantile, over resamples, of the pairs' maximum |t|."""
    row_count, length = len(returns), compute_block_length(len(returns))
    moments = np.array([_compute_block_means(returns**power, length) for power in (1, 2)])
    ratios = _compute_sharpe_and_influence(*moments)[0]
    contrast = np.zeros((returns.shape[1], len(first)))
    contrast[first, np.arange(len(first))] += 1
    contrast[second, np.arange(len(first))] -= 1
    # A resample can miss the few dates on which a pair differs. Without a floor on its standard
    # error, t would be infinite, and so would every pair's interval.
    min_errors = np.maximum(errors / 2, 1e-10)
    generator = np.random.default_rng(0)
    max_statistics: list[float] = []
    for _ in range(RESAMPLE_COUNT // RESAMPLE_BATCH_SIZE):
        starts = generator.integers(
            row_count, size=(math.ceil(row_count / length), RESAMPLE_BATCH_SIZE)
        )
        sample_ratios, influence = _compute_sharpe_and_influence(*moments.take(starts, axis=1))
        influence = (influence.reshape(-1, len(contrast)) @ contrast).reshape(*starts.shape, -1)
        sample_errors = influence.std(axis=0) / math.sqrt(row_count / length)
        deviations = abs((sample_ratios - ratios) @ contrast)
        max_statistics.extend((deviations / np.maximum(sample_errors, min_errors)).max(axis=1))
    return float(np.quantile(max_statistics, CONFIDENCE))


def _estimate_refit_variances(
    influence: np.ndarray, differences: np.ndarray, variances: np.ndarray, periods_per_year: int
) -> np.ndarray:
    """Return the between-fit variance for each row of hypothesised `differences`.

    A fit's quality persists for a fold, which is longer than a bootstrap block, so each year has a
    random effect. This is the posterior mean of its variance, under a uniform prior on its
    standard deviation between zero and the Sharpe difference.
    """
    years = np.array_split(
        influence, max(round(len(influence) / periods_per_year), MIN_SUBPERIOD_COUNT)
    )
    yearly_variance = np.var([year.mean(axis=0) for year in years], axis=0)
    candidates = np.multiply.outer(np.linspace(0, 1, 51), differences) ** 2 / len(years)
    totals = variances + candidates + RETURN_TOLERANCE**2
    log_likelihood = -((len(years) - 1) * np.log(totals) + yearly_variance / totals) / 2
    return np.average(
        candidates, axis=0, weights=np.exp(log_likelihood - log_likelihood.max(axis=0))
    )


def _compute_sharpe_and_influence(
    means: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the per-period Sharpe ratio and each block's influence, from blocks' moments."""
    mean, square = means.mean(axis=0), squares.mean(axis=0)
    variance = square - mean**2
    std = np.sqrt(np.where(variance > RETURN_TOLERANCE**2, variance, np.inf))  # cash gives 0
    cube = std**3
    return mean / std, square / cube * means - mean / (2 * cube) * squares


def compute_expected_maximum(trial_count: int, std: float) -> float:
    """Return the expected maximum Sharpe of trials without skill (Bailey and López de Prado)."""
    if trial_count < 2:
        return 0.0
    lower, upper = (NORMAL.inv_cdf(1 - 1 / (trial_count * scale)) for scale in (1, math.e))
    return std * ((1 - np.euler_gamma) * lower + np.euler_gamma * upper)


def compute_expected_max_sharpe(trial_sharpes: Sequence[float | None]) -> float:
    """Return the expected maximum of annual Sharpe ratios. An undefined one counts as a trial."""
    sample = pd.Series(np.array(trial_sharpes, dtype=float)).dropna()
    return compute_expected_maximum(len(trial_sharpes), sample.std() if len(sample) > 1 else 0)


def compute_probabilistic_sharpe(
    excess: pd.Series, periods_per_year: int, hurdle: float = 0, benchmark: pd.Series | None = None
) -> float:
    """Return the probability that the true Sharpe exceeds `hurdle`, given skew and kurtosis.

    Args:
        excess: Excess returns.
        periods_per_year: The annualisation factor.
        hurdle: The annual Sharpe ratio to exceed.
        benchmark: Its excess returns on the same rows. `hurdle` is added to its Sharpe ratio.
    """
    if not is_testable(excess):
        return math.nan
    if benchmark is None or _is_cash(benchmark):
        ratio = metrics.compute_sharpe(excess, 1)
        skew, kurtosis = np.array([excess.skew(), excess.kurt()], dtype=float)
        variance = 1 - skew * ratio + (kurtosis + 2) / 4 * ratio**2
        error = math.sqrt(max(variance, 0) / (len(excess) - 1))
        return NORMAL.cdf(
            metrics.divide_or_nan(ratio - hurdle / math.sqrt(periods_per_year), error)
        )
    if not is_testable(benchmark):
        return math.nan
    returns = np.column_stack([excess, benchmark])
    influence = _compute_sharpe_and_influence(returns, returns**2)[1] @ [1, -1]
    error = math.sqrt(compute_long_run_variance(influence) / len(excess) * periods_per_year)
    own, other = (metrics.compute_sharpe(side, periods_per_year) for side in (excess, benchmark))
    # The floor gives a copy of the benchmark a probability of 0.5.
    return NORMAL.cdf((own - other - hurdle) / max(error, MIN_SHARPE_DIFFERENCE))


def compute_deflated_sharpe(
    excess: pd.Series,
    periods_per_year: int,
    trial_sharpes: Sequence[float | None],
    benchmark: pd.Series | None = None,
) -> float:
    """Return the probabilistic Sharpe ratio, with the trials' expected maximum as the hurdle.

    `trial_sharpes` has the annual Sharpe ratio of every configuration tried, this one included.
    """
    hurdle = compute_expected_max_sharpe(trial_sharpes)
    return compute_probabilistic_sharpe(excess, periods_per_year, hurdle, benchmark)


def compute_clark_west(
    realized: pd.DataFrame, forecast: pd.DataFrame, baseline: pd.DataFrame, horizon: int = 1
) -> tuple[float, float]:
    """Return the t-statistic and p-value that `forecast` improves on the nested `baseline`.

    Clark and West's adjustment removes the larger model's estimation noise from its squared error.
    The adjusted loss difference is proportional to (forecast - baseline) * (realized - baseline).

    Args:
        realized: Date x target labels.
        forecast: The model's forecasts of them.
        baseline: The nested forecasts, such as each fold's training mean.
        horizon: The number of rows that a label spans.
    """
    error, increment = realized - baseline, forecast - baseline
    mean_error = metrics.compute_mean(np.abs(error.to_numpy()).ravel("K"))
    if not increment.abs().max().max() > 1e-6 * mean_error:
        return math.nan, math.nan
    loss_differences = (error * increment).mean(axis=1)
    statistic = metrics.divide_or_nan(*_compute_mean_and_error(loss_differences, horizon))
    return statistic, NORMAL.cdf(-statistic)
