"""Performance and forecast metrics. An undefined metric is NaN, never 0 or infinity."""

import math
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gfbacktest.portfolio.ledger import Ledger

type Vector = pd.Series | np.ndarray
type Matrix = pd.DataFrame | np.ndarray
MIN_ASSET_COUNT = 3  # the correlation of two points is always 1 or -1
REQUIRED_COLUMNS = {"information_ratio", "cross_sectional_ic"}  # else metrics.csv is recomputed


def divide_or_nan(numerator: Any, denominator: Any) -> float:
    return float(numerator / denominator) if denominator > 0 else math.nan


class Moments(NamedTuple):
    """Moments of the non-missing values.

    Attributes:
        std: The standard deviation (ddof 1); exactly zero if the values differ only by rounding.
        downside: The root mean square of the losses, with gains counted as zero.
    """

    mean: float
    std: float
    downside: float

    @classmethod
    def from_values(cls, values: Vector) -> Self:
        array = np.ascontiguousarray(values, float)
        count, mean, squares, loss_squares = _import_kernels().sum_moments(array)
        std = math.sqrt(divide_or_nan(squares, count - 1))
        std = 0.0 if std < 1e-14 + 1e-4 * abs(mean) else std
        return cls(mean, std, math.sqrt(divide_or_nan(loss_squares, count)))

    def compute_sharpe(self, periods_per_year: float) -> float:
        return divide_or_nan(self.mean, self.std) * math.sqrt(periods_per_year)

    def compute_sortino(self, periods_per_year: int) -> float:
        return divide_or_nan(self.mean, self.downside) * math.sqrt(periods_per_year)


def compute_mean(values: Vector) -> float:
    return Moments.from_values(values).mean


def compute_std(values: Vector) -> float:
    return Moments.from_values(values).std


def compute_sharpe(excess: Vector, periods_per_year: int) -> float:
    return Moments.from_values(excess).compute_sharpe(periods_per_year)


def compute_cagr(returns: Vector, periods_per_year: int) -> float:
    return _compute_cagr_and_drawdown(returns, periods_per_year)[0]


def _compute_cagr_and_drawdown(returns: Vector, periods_per_year: int) -> tuple[float, float]:
    log_return, drawdown = _import_kernels().compute_growth(np.ascontiguousarray(returns, float))
    return float(np.expm1(log_return * periods_per_year)), drawdown


def compute_drawdown(returns: Vector) -> Any:
    """Return equity over its running maximum, the initial equity included, minus 1."""
    equity = (1 + returns).cumprod()
    return equity / np.fmax(np.fmax.accumulate(np.asarray(equity)), 1) - 1


def compute_alpha_beta(
    excess: Vector, benchmark: Vector, periods_per_year: float
) -> tuple[float, float]:
    """Return the annualised intercept and the slope of `excess` regressed on `benchmark`."""
    market = Moments.from_values(benchmark)
    if not market.std > 0:
        return math.nan, math.nan
    centered = np.asarray(benchmark) - market.mean
    beta = float((centered * np.asarray(excess)).sum() / market.std**2 / (len(centered) - 1))
    return (compute_mean(excess) - beta * market.mean) * periods_per_year, beta


def compound_over_gaps(gaps: np.ndarray | None, *returns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Merge each period marked in `gaps`, whose closing price is missing, with the next period."""
    if gaps is None or not gaps.any():
        return returns
    starts = np.flatnonzero(np.append(True, ~gaps[: len(returns[0]) - 1]))
    return tuple(np.multiply.reduceat(1 + values, starts) - 1 for values in returns)


def compute_performance(
    ledger: Ledger,
    buy_and_hold: Vector,
    periods_per_year: int,
    benchmark: Vector | None = None,
    benchmark_gaps: np.ndarray | None = None,
) -> dict[str, float]:
    """Return the performance columns of metrics.csv, up to any ruin.

    Args:
        ledger: The strategy's ledger.
        buy_and_hold: Net returns on its dates: the reference for alpha and beta.
        periods_per_year: The annualisation factor.
        benchmark: Net returns: the reference for tracking error; by default `buy_and_hold`.
        benchmark_gaps: As for `compound_over_gaps`.
    """
    count, arrays = ledger.solvent_period_count, ledger.arrays
    net, gross, rate = arrays.net_return[:count], arrays.gross_return[:count], arrays.rate[:count]
    market = np.asarray(buy_and_hold)[:count]
    reference = market if benchmark is None else np.asarray(benchmark)[:count]
    weight_changes, value_traded, gross_weight = _import_kernels().sum_activity(
        arrays.held[:count].ravel(), arrays.traded[:count].ravel(), arrays.held.shape[1]
    )
    net_excess = net - rate
    total, excess = Moments.from_values(net), Moments.from_values(net_excess)
    merged_net, merged_reference = compound_over_gaps(benchmark_gaps, net, reference)
    cagr, max_drawdown = _compute_cagr_and_drawdown(net, periods_per_year)
    alpha, beta = compute_alpha_beta(net_excess, market - rate, periods_per_year)
    return {
        "annual_return": total.mean * periods_per_year,
        "cagr": cagr,
        "volatility": total.std * math.sqrt(periods_per_year),
        "sharpe": excess.compute_sharpe(periods_per_year),
        "gross_sharpe": compute_sharpe(gross - rate, periods_per_year),
        "sortino": excess.compute_sortino(periods_per_year),
        "max_drawdown": max_drawdown,
        "calmar": divide_or_nan(cagr, -max_drawdown),
        "alpha": alpha,
        "beta": beta,
        "turnover": weight_changes / count,  # excludes drift between rebalances
        "traded": value_traded / count,
        "average_position": gross_weight / count,
        "days": count,
        **compute_active_risk(merged_net, merged_reference, count / periods_per_year),
    }


def compute_active_risk(net: np.ndarray, benchmark: np.ndarray, years: float) -> dict[str, float]:
    """Return the tracking error and information ratio of returns that span `years`."""
    active, periods_per_year = Moments.from_values(net - benchmark), len(net) / years
    return {
        "tracking_error": active.std * math.sqrt(periods_per_year),
        "information_ratio": active.compute_sharpe(periods_per_year),
    }


def compute_hit_rate(forecast: np.ndarray, realized: np.ndarray) -> tuple[float, float]:
    """Return the share of non-zero forecasts with the right sign, and their share of all."""
    is_paired = ~np.isnan(forecast + realized)
    nonzero_count = np.count_nonzero(is_paired & (forecast != 0))
    hit_rate = divide_or_nan(np.count_nonzero(np.sign(forecast) * realized > 0), nonzero_count)
    return hit_rate, divide_or_nan(nonzero_count, np.count_nonzero(is_paired))


def compute_forecast_metrics(
    forecast: Matrix,
    realized: Matrix,
    training_mean: Matrix | None = None,
    realized_ranks: np.ndarray | None = None,
) -> dict[str, float]:
    """Return the forecast columns of metrics.csv, over the date x target cells with both values.

    A time-series IC is the mean over targets, and a cross-sectional IC the mean over dates.
    `realized_ranks` (target x date) avoids ranking the same labels again for each forecast.
    """
    from gfbacktest.analysis.correlation import compute_correlations  # numba is slow to import

    predicted, labels = np.asarray(forecast), np.asarray(realized)
    is_paired = ~np.isnan(predicted + labels)
    pair_count, r_squared = np.count_nonzero(is_paired), math.nan
    if training_mean is not None:
        predictions = predicted, np.asarray(training_mean)
        errors = (np.square(labels - prediction)[is_paired].sum() for prediction in predictions)
        r_squared = 1 - divide_or_nan(*errors)
    ic, rank_ic = map(compute_mean, compute_correlations(predicted.T, labels.T, 2, realized_ranks))
    daily_ic = daily_rank_ic = math.nan
    if predicted.shape[1] >= MIN_ASSET_COUNT:
        daily_ics = compute_correlations(predicted, labels, MIN_ASSET_COUNT)
        daily_ic, daily_rank_ic = map(compute_mean, daily_ics)
    return {
        "directional_accuracy": compute_hit_rate(predicted, labels)[0],
        "up_days": divide_or_nan(np.count_nonzero(is_paired & (labels > 0)), pair_count),
        "ic": ic,
        "rank_ic": rank_ic,
        "oos_r2": r_squared,
        "cross_sectional_ic": daily_ic,
        "cross_sectional_rank_ic": daily_rank_ic,
    }


@cache
def _import_kernels() -> Any:
    from gfbacktest.analysis import kernels  # numba is slow to import

    return kernels
