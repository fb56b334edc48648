"""Sensitivity of a Sharpe ratio to costs, capital, volatility regime, seed and trial count."""

import math
from collections.abc import Callable
from functools import partial

import pandas as pd

from gfbacktest.analysis import inference, metrics
from gfbacktest.analysis.comparison import Comparison
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.results import BUY_AND_HOLD, ENSEMBLE

MAX_COST_BPS = 1000
MAX_CAPITAL = 1e13
type Curve = Callable[[float], float]


def _build_charge_curve(result: StrategyResult, kind: str, unit_cost: pd.Series) -> Curve:
    """Return Sharpe as a function of m, with the cost `kind` replaced by m times `unit_cost`."""
    if result.ruin_date:
        return lambda _: math.nan
    net_before_cost = result.net + result.costs[kind]
    excess = result.compute_excess(net_before_cost).to_numpy()
    charge = excess - result.compute_excess(net_before_cost - unit_cost).to_numpy()
    return lambda m: metrics.compute_sharpe(excess - m * charge, result.periods_per_year)


def build_cost_curve(result: StrategyResult) -> Curve:
    """Return Sharpe as a function of a uniform trading cost in basis points."""
    unit_cost = result.daily["traded"] * (1 + result.daily["rate"]) / 1e4
    return _build_charge_curve(result, "trading", unit_cost)


def build_capital_curve(result: StrategyResult) -> Curve:
    """Return Sharpe as a function of capital. Impact is proportional to its square root."""
    impact_curve = _build_charge_curve(result, "impact", result.costs["impact"])
    run_capital = result.run.manifest.settings.capital
    return lambda capital: impact_curve(math.sqrt(capital / run_capital))


def find_zero_crossing(curve: Curve, upper_bound: float) -> float:
    """Return the root of a decreasing `curve`: 0 if it starts at or below zero, and infinity if it
    is still positive at `upper_bound`.
    """
    start, end = curve(0), curve(upper_bound)
    if math.isnan(start + end):
        return math.nan
    if start <= 1e-9 or end > 0:
        return 0 if start <= 1e-9 else math.inf
    low, high = upper_bound * 1e-12, upper_bound
    for _ in range(20):  # bisection on a log scale; importing scipy.optimize takes longer
        middle = math.sqrt(low * high)
        low, high = (middle, high) if curve(middle) > 0 else (low, middle)
    return math.sqrt(low * high)


def find_break_evens(
    result: StrategyResult, build_curve: Callable[[StrategyResult], Curve], upper_bound: float
) -> dict[str, float]:
    """Return where Sharpe falls to `zero`, and to that of the `benchmark` under the same charge."""
    curve = build_curve(result)
    break_evens = {"zero": find_zero_crossing(curve, upper_bound)}
    if result.benchmarks:
        primary = result.benchmarks[0]
        hurdle = build_curve(primary) if primary.excess.abs().max() > 1e-12 else lambda _: 0.0
        break_evens["benchmark"] = find_zero_crossing(lambda x: curve(x) - hurdle(x), upper_bound)
    return break_evens


def compute_regime_sharpes(result: StrategyResult) -> dict[str, float]:
    """Return Sharpe on days when the targets' trailing volatility is below and above its median."""
    volatility = result.siblings[BUY_AND_HOLD].target_volatility.loc[result.excess.index]
    regimes = {"low": volatility <= volatility.median(), "high": volatility > volatility.median()}
    return {
        regime: metrics.compute_sharpe(result.excess[mask], result.periods_per_year)
        for regime, mask in regimes.items()
    }


def compute_seed_sharpes(result: StrategyResult) -> pd.Series:
    """Return the Sharpe ratio of each seed, up to any ruin."""
    saved = result.saved_metrics["sharpe"]["position"].drop(ENSEMBLE)
    if result.is_full_span:
        return saved

    def compute_seed_sharpe(seed: str) -> float:
        net = result.get_daily_column("net_return", seed).sum(axis=1)
        return result.compute_sharpe(net[~(net <= -1 + 1e-9).cummax().shift(fill_value=False)])

    return saved.index.to_series().map(compute_seed_sharpe)


def summarize_deflation(result: StrategyResult, comparison: Comparison) -> dict[str, float]:
    """Return the probabilistic Sharpe ratio, and the deflated one against 0 and the benchmark."""
    excess = result.excess.iloc[:0] if result.ruin_date else result.excess
    trial_sharpes = comparison.get_trial_sharpes(result)
    deflate = partial(inference.compute_deflated_sharpe, excess, result.periods_per_year)
    summary = {
        "probabilistic": inference.compute_probabilistic_sharpe(excess, result.periods_per_year),
        "trial_count": len(trial_sharpes),
        "expected_max": inference.compute_expected_max_sharpe(trial_sharpes),
        "deflated": deflate(trial_sharpes),
    }
    if result.benchmarks and not (primary := result.benchmarks[0]).ruin_date:
        summary["deflated_active"] = deflate(trial_sharpes, primary.excess)
    return summary
