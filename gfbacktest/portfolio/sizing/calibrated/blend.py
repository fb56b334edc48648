"""The benchmark position and the tilts, each held in proportion to its expected Sharpe ratio.

Arrays of weights are row x target. Until the last step, their unit is a variance of 1 per row.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.portfolio.arrays import compute_ewma, convert_half_life_to_alpha, divide_or_zero
from gfbacktest.portfolio.risk import LONG_HALF_LIFE, RiskModel, estimate_risk_model
from gfbacktest.portfolio.sizing.calibrated import posterior
from gfbacktest.portfolio.sizing.calibrated.kernels import compute_gross_weights
from gfbacktest.portfolio.sizing.calibrated.paper_trading import PaperTrader
from gfbacktest.portfolio.sizing.calibrated.tilts import (
    SCALE_HALF_LIFE,
    SPEEDS,
    Speed,
    Tilt,
    build_tilts,
)
from gfbacktest.portfolio.sizing.protocol import SizingResult, Terms
from gfbacktest.portfolio.sizing.steps import PEAK_HEADROOM, vol_target

ALLOCATION_SMOOTHING_YEARS = 1 / 26  # avoids trading on daily noise in the posterior
BETA_HALF_LIFE = 1260  # long enough that hedging a tilt's beta preserves its timing
BIAS_HALF_LIFE = 504  # of the ratio of realised to predicted variance
BIAS_PRIOR_ROWS = 126  # that ratio starts from this many rows of exact predictions
TILT_FRACTIONS = 0.8 ** np.arange(16)  # the candidates where the gross limit binds


class Benchmark(NamedTuple):
    """The weights of being long, before any gross limit, and their excess returns."""

    weights: np.ndarray
    returns: np.ndarray


class SizedTilt(NamedTuple):
    """A tilt as it is held. Its expected `sharpe` is also its mean volatility."""

    weights: np.ndarray
    sharpe: np.ndarray
    speed_allocations: np.ndarray


def compute_weights(forecasts: pd.DataFrame, market: Market, terms: Terms) -> SizingResult:
    """Return the weights for `forecasts`, and the decisions behind them."""
    values, periods = np.ascontiguousarray(forecasts, float), market.periods
    is_eligible = np.isfinite(values)
    risk = estimate_risk_model(market.returns[forecasts.columns], is_eligible, periods)
    trader = PaperTrader(forecasts, market, terms)

    ones = pd.DataFrame(np.where(is_eligible, 1.0, np.nan), forecasts.index, forecasts.columns)
    long = np.ascontiguousarray(vol_target(np.sqrt(periods))(ones, market).fillna(0))
    benchmark = Benchmark(long, trader.simulate(long).gross)
    # The target volatility per row. Without `vol_target` it is that of always-long.
    volatility = terms.vol_target / np.sqrt(periods) or divide_or_zero(
        1 / PEAK_HEADROOM, long.max(axis=1)
    )
    long_volatility = np.minimum(volatility, divide_or_zero(terms.cap, long.sum(axis=1)))

    common, relative = build_tilts(values, risk, terms.costs.trading_rates(forecasts.columns))
    timing_tilt = None if terms.market_neutral else common
    timing = _size_tilt(timing_tilt, posterior.TIMING_PRIOR, benchmark, trader)
    selection = _size_tilt(relative, posterior.SELECTION_PRIOR, benchmark, trader)
    tilt_sharpe = np.hypot(timing.sharpe, selection.sharpe)

    if terms.market_neutral:
        # Use the full volatility target once `tilt_sharpe >= BENCHMARK_SHARPE_PRIOR`.
        long_sharpe = np.zeros_like(tilt_sharpe)
        total_sharpe = np.maximum(tilt_sharpe, posterior.BENCHMARK_SHARPE_PRIOR)
    else:
        long_sharpe = posterior.estimate_benchmark_sharpe(
            benchmark.returns, trader.is_out_of_sample, periods
        )
        total_sharpe = np.hypot(long_sharpe, tilt_sharpe)
    long_risk, tilt_risk = long_sharpe / total_sharpe, tilt_sharpe / total_sharpe

    base = long_sharpe[:, None] * long
    weights, scale = _combine_parts(base + timing.weights, selection.weights, risk, terms.long_only)
    scale /= total_sharpe
    if terms.vol_target:
        target_variance = (long_risk**2 + tilt_risk**2) * long.any(axis=1)
        scale *= _compute_bias_correction(weights * scale[:, None], target_variance, trader)
    scale *= volatility

    if not terms.market_neutral:
        tilt, max_gross = weights - base, divide_or_zero(terms.cap, scale)
        max_risk = divide_or_zero(long_volatility, volatility)
        fraction = _select_tilt_fraction(base, tilt, long_risk, tilt_risk, max_gross, max_risk)
        weights = base + fraction[:, None] * tilt
        scale /= np.hypot(long_risk, fraction * tilt_risk)
    scale = np.minimum(scale, divide_or_zero(terms.cap, np.abs(weights).sum(axis=1)))

    decisions = {
        "trust": tilt_risk,
        "tilt_sharpe": tilt_sharpe,
        "benchmark_sharpe": long_sharpe,
        "half_life": _compute_half_life(timing.speed_allocations + selection.speed_allocations),
        "benchmark_share": divide_or_zero(long_sharpe * scale, long_volatility),
        "benchmark_return": trader.align_to_returns(long_sharpe * scale) * benchmark.returns,
    }
    weights = np.clip(weights * scale[:, None], -terms.cap, terms.cap)
    return SizingResult(ones * weights, pd.DataFrame(decisions, forecasts.index))


def _size_tilt(
    tilt: Tilt | None, prior: posterior.Prior, benchmark: Benchmark, trader: PaperTrader
) -> SizedTilt:
    """Simulate `tilt` at each speed, and scale it by the posterior of its net Sharpe ratio."""
    row_count, periods = len(benchmark.returns), trader.periods
    is_neutral = trader.terms.market_neutral
    if tilt is None or not tilt.aim.any():
        allocations = np.zeros((row_count, len(SPEEDS)))
        return SizedTilt(0 * benchmark.weights, np.zeros(row_count), allocations)

    def compute_speed_weights(speed: Speed) -> np.ndarray:
        weights = tilt.compute_weights(speed)
        return _demean_weights(weights, tilt.risk) if is_neutral else weights

    returns = [trader.simulate(compute_speed_weights(speed)) for speed in SPEEDS]
    gross, net = np.array(returns).transpose(1, 2, 0)
    risk_ratio = _compute_risk_ratio(gross) if tilt.is_hedged else np.ones(row_count)
    net = net * trader.align_to_returns(1 / risk_ratio)[:, None]
    # Hedge the tilt's long-run beta, whose return belongs to the benchmark.
    long = benchmark.returns[:, None] * (not is_neutral)
    betas = divide_or_zero(
        compute_ewma(net * long, BETA_HALF_LIFE), compute_ewma(long**2, BETA_HALF_LIFE)
    )
    net = (net - trader.align_to_returns(betas) * long) * trader.is_out_of_sample[:, None]

    # The record is that of the speeds as they were chosen at the time, not in hindsight.
    speed_weights = posterior.estimate_speed_weights(net, periods)
    mixture_returns = (trader.align_to_returns(speed_weights) * net).sum(axis=1)
    sharpe = np.where(
        np.count_nonzero(tilt.risk.volatility, axis=1) > 1,
        posterior.estimate_tilt_sharpe(mixture_returns, prior, periods),
        posterior.estimate_tilt_sharpe(mixture_returns, posterior.SINGLE_TARGET_PRIOR, periods),
    )
    window = max(round(ALLOCATION_SMOOTHING_YEARS * periods), 1)
    smoothed = pd.DataFrame(speed_weights * sharpe[:, None]).rolling(window).mean().to_numpy()
    allocations = np.where(smoothed > 1e-12, smoothed, 0)  # a rolling sum leaves rounding error

    weights = -(allocations * betas).sum(axis=1, keepdims=True) * benchmark.weights
    for speed, allocation in zip(SPEEDS, allocations.T / risk_ratio, strict=True):
        weights += allocation[:, None] * compute_speed_weights(speed)  # recomputed, to save memory
    total = allocations.sum(axis=1)
    variance = tilt.risk.predict_variance(weights) * risk_ratio**2
    unit_variance = divide_or_zero(
        compute_ewma(variance, SCALE_HALF_LIFE), compute_ewma(total**2, SCALE_HALF_LIFE)
    )
    return SizedTilt(weights, total * np.sqrt(unit_variance), allocations)


def _compute_risk_ratio(returns: np.ndarray) -> np.ndarray:
    """Return trailing realised over predicted volatility, at least 1, from row x speed `returns`.

    Among hundreds of targets, a hedged tilt loads on common factors that the risk model omits, and
    can be three times as volatile as predicted.
    """
    squares = (returns**2).mean(axis=1)
    variance = compute_ewma(np.where(squares > 0, squares, np.nan), LONG_HALF_LIFE)
    return np.sqrt(np.fmax(variance, 1))


def _combine_parts(
    directional: np.ndarray, selection: np.ndarray, risk: RiskModel, long_only: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum, and each row's multiplier to the variance of two uncorrelated parts."""
    if long_only:
        directional = np.maximum(directional, 0)
    weights = np.maximum(directional + selection, 0) if long_only else directional + selection
    target_variance = risk.predict_variance(directional) + risk.predict_variance(selection)
    variance = risk.predict_variance(weights)
    # Where the parts cancel, the bound keeps the remainder from being levered up.
    ratio = np.minimum(divide_or_zero(target_variance, variance), 2)
    return weights, np.sqrt(np.where(variance > 0, ratio, 1))


def _compute_bias_correction(
    weights: np.ndarray, target_variance: np.ndarray, trader: PaperTrader
) -> np.ndarray:
    """Return the multiplier that would so far have given `weights` their `target_variance`.

    Scaling by an estimated volatility overshoots, since leverage is highest where it is too low.
    """
    prior = BIAS_PRIOR_ROWS / np.cumsum(0.5 ** (np.arange(len(weights)) / BIAS_HALF_LIFE))
    returns = trader.simulate(weights).gross * trader.is_out_of_sample
    realized = compute_ewma(returns**2, BIAS_HALF_LIFE) - compute_ewma(returns, BIAS_HALF_LIFE) ** 2
    target_variance = trader.align_to_returns(target_variance) * trader.is_out_of_sample
    return np.sqrt((compute_ewma(target_variance, BIAS_HALF_LIFE) + prior) / (realized + prior))


def _select_tilt_fraction(
    base: np.ndarray,
    tilt: np.ndarray,
    long_risk: np.ndarray,
    tilt_risk: np.ndarray,
    max_gross: np.ndarray,
    max_risk: np.ndarray,
) -> np.ndarray:
    """Return the fraction of `tilt` with the best mean-variance utility within `max_gross`.

    A tilt uses far more gross weight per unit of risk than `base` does, so scaling both equally
    would lose most of the benchmark's return for little of the tilt's. Risks are fractions of the
    volatility target, and `max_risk` is what the gross limit allows always-long.
    """
    long_risk, tilt_risk, max_risk = long_risk[:, None], tilt_risk[:, None], max_risk[:, None]
    unscaled_risk = np.hypot(long_risk, TILT_FRACTIONS * tilt_risk)
    relative_sharpe = (long_risk**2 + TILT_FRACTIONS * tilt_risk**2) / unscaled_risk
    gross = compute_gross_weights(base, tilt, TILT_FRACTIONS)
    risk = np.minimum(divide_or_zero(unscaled_risk * max_gross[:, None], gross), max_risk)
    utility = max_risk * relative_sharpe * risk - risk**2 / 2
    best = np.argmax(utility >= utility.max(axis=1, keepdims=True) - 1e-9, axis=1)
    return compute_ewma(TILT_FRACTIONS[best], SCALE_HALF_LIFE)


def _compute_half_life(allocations: np.ndarray) -> np.ndarray:
    """Return the half-life of the mixture of speeds; NaN where `allocations` are all zero."""
    decay = allocations @ [1 - convert_half_life_to_alpha(speed.half_life) for speed in SPEEDS]
    with np.errstate(divide="ignore", invalid="ignore"):
        return -1 / np.log2(decay / allocations.sum(axis=1))


def _demean_weights(weights: np.ndarray, risk: RiskModel) -> np.ndarray:
    is_eligible = risk.volatility > 0
    mean = divide_or_zero(weights.sum(axis=1), is_eligible.sum(axis=1))
    return weights - is_eligible * mean[:, None]
