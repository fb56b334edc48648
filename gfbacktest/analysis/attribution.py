"""Return attribution. Returns are annualised means in excess of the risk-free rate."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gfbacktest.analysis import metrics
from gfbacktest.analysis.account import MIN_POSITION_WEIGHT
from gfbacktest.analysis.inference import MIN_RETURN_COUNT, Interval, mean_interval
from gfbacktest.analysis.strategy_result import StrategyResult

__all__ = ["factor_exposures"]

MAX_EXTREME_DAY_COUNT = 10


def decompose_return(result: StrategyResult) -> dict[str, float]:
    """Split `net` into `benchmark`, `exposure`, `alpha` and `costs`, and `costs` into `cost:KIND`.

    `benchmark` is the primary benchmark's gross return, and `exposure` is (`beta` - 1) times it.
    `active` is the net return minus the benchmark's net return. `currency`, if any target is
    foreign, is the part of the gross return that is due to exchange rates.
    """
    gross, periods_per_year = result.gross_excess, result.run.periods_per_year
    primary = result.benchmarks[0]
    benchmark_gross = primary.gross_excess.reindex(gross.index, fill_value=0)
    beta = metrics.compute_alpha_beta(gross, benchmark_gross, periods_per_year)[1]
    benchmark_return = benchmark_gross.mean() * periods_per_year
    exposure = 0 if math.isnan(beta) else (beta - 1) * benchmark_return
    costs = -result.costs.mean() * periods_per_year
    active = result.net - primary.net.reindex(gross.index, fill_value=0)
    currency = result.daily.filter(["currency"]).mean() * periods_per_year
    return {
        **dict(zip(currency.index, currency, strict=True)),
        "beta": beta,
        "benchmark": benchmark_return,
        "exposure": exposure,
        "alpha": gross.mean() * periods_per_year - benchmark_return - exposure,
        **{f"cost:{kind}": cost for kind, cost in costs.items()},
        "costs": costs.sum(),
        "net": gross.mean() * periods_per_year + costs.sum(),
        "active": active.mean() * periods_per_year,
    }


def compute_cumulative_active_return(result: StrategyResult) -> pd.Series:
    """Return the cumulative sum of net returns minus the primary benchmark's."""
    return (result.padded_returns - result.benchmarks[0].padded_returns).cumsum()


def compute_leg_returns(result: StrategyResult) -> dict[str, float]:
    """Return the gross return of the `long` and of the `short` positions.

    With next-open fills, an overnight return counts in the leg of the position opened after it.
    """
    short = result.daily["short_return"]
    legs = {"long": result.gross_excess - short, "short": short}
    return {leg: returns.mean() * result.run.periods_per_year for leg, returns in legs.items()}


def summarize_targets(result: StrategyResult) -> pd.DataFrame:
    """Return `account.targets`, with the `net` return annualised."""
    targets = result.account.targets
    return targets.assign(net=targets["net"] * result.run.periods_per_year)


def summarize_groups(result: StrategyResult, labels: pd.Series) -> pd.DataFrame:
    """Return the sums of `summarize_targets` by label, and each label's `count` of targets."""
    return summarize_targets(result).assign(count=1).drop(columns="held").groupby(labels).sum()


def compute_short_frequencies(result: StrategyResult) -> tuple[float, float]:
    """Return the share of days short in folds with a negative training mean, and in the others."""
    is_short = result.held.iloc[:, 0] < -MIN_POSITION_WEIGHT
    is_mean_negative = result.training_mean.iloc[: len(is_short), 0] < 0
    return is_short[is_mean_negative].mean(), is_short[~is_mean_negative].mean()


def count_extreme_days(day_count: int) -> int:
    """Return how many days to trim: 1% of `day_count`, up to `MAX_EXTREME_DAY_COUNT`."""
    return min(MAX_EXTREME_DAY_COUNT, math.ceil(day_count / 100))


def compute_trimmed_returns(result: StrategyResult, day_count: int) -> dict[str, float]:
    """Return the net return with every day, and without the best or the worst `day_count`."""
    excess = result.excess.sort_values() * result.periods_per_year
    return {
        "net": excess.mean(),
        "without_best": excess.iloc[:-day_count].mean(),
        "without_worst": excess.iloc[day_count:].mean(),
    }


def compute_mean_importance(folds: Sequence[Mapping[str, float]]) -> pd.Series:
    """Return each feature's mean importance over `folds`, in descending order."""
    return pd.DataFrame(list(folds), dtype=float).fillna(0).mean().sort_values(ascending=False)


def factor_exposures(
    excess: pd.Series, factors: pd.DataFrame, periods: int
) -> tuple[Interval, dict[str, Interval], float]:
    """Return annual alpha, each factor's beta and R², by least squares with Newey-West intervals.

    Args:
        excess: Excess returns, indexed by the date on which they were earned.
        factors: Date x factor returns, indexed likewise. Dates with a missing factor are dropped.
        periods: Periods per year.

    Example:
        >>> returns = prices.pct_change()
        >>> alpha, betas, r2 = factor_exposures(2 * returns["A"], returns[["A", "B"]], 252)
        >>> round(betas["A"].estimate, 6), round(r2, 6)
        (2.0, 1.0)
    """
    complete = factors.reindex(excess.dropna().index).dropna()
    if len(complete) < MIN_RETURN_COUNT + complete.shape[1]:
        return Interval(), dict.fromkeys(factors.columns, Interval()), math.nan
    design = np.column_stack([np.full(len(complete), 1 / periods), complete])
    returns, pseudo_inverse = excess[complete.index].to_numpy(), np.linalg.pinv(design)
    coefficients = pseudo_inverse @ returns
    residuals = returns - design @ coefficients
    # A coefficient plus its influence function is a series whose mean is that coefficient.
    influences = coefficients[:, None] + len(complete) * pseudo_inverse * residuals
    alpha, *betas = (mean_interval(pd.Series(influence)) for influence in influences)
    r_squared = 1 - metrics.divide_or_nan(residuals.var(), returns.var())
    return alpha, dict(zip(factors.columns, betas, strict=True)), r_squared
