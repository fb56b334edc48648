"""How often the verdict is wrong, and how often it finds a real edge, over simulated markets.

python benchmarks/verdicts.py [SCENARIO...] [--markets 1000] [--seed 0]

A market has fat tails and clustered volatility. With no drift and no costs, every strategy's true
Sharpe equals the baselines', which is where "better" is easiest to say wrongly. With a drift or a
planted signal, the true difference has two meanings. The method's is taken from all of a scenario's
markets joined end to end. The positions' is what that market's own positions could expect to earn.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gfbacktest as gf
from gfbacktest.analysis import metrics
from gfbacktest.analysis.comparison import compare_runs
from gfbacktest.analysis.inference import Interval, Outcome, Pair, compute_sharpe_differences
from gfbacktest.analysis.verdicts import compute_verdicts
from gfbacktest.results import BASELINES

WARM_UP = 260


class Trial(NamedTuple):
    """One market's excess returns, their unpredictable component, and the intervals given."""

    excess: pd.DataFrame
    noise_returns: pd.DataFrame
    intervals: dict[Pair, Interval]


def generate_market(
    seed: int, days: int, drift: float = 0, ic: float = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """Returns of five sectors, and of an index whose next one follows the first by `ic`; and the
    part of the index's return that is unpredictable.
    """
    rng = np.random.default_rng(seed)
    sectors = rng.standard_normal((days, 5))
    noise = np.sqrt(1 - ic**2) * rng.standard_t(5, days) / np.sqrt(5 / 3)
    shocks = ic * np.roll(sectors[:, 0], 1) + noise
    variance = np.ones(days)
    for day in range(1, days):  # GARCH, in which falls raise volatility most
        reaction = 0.12 if shocks[day - 1] < 0 else 0.02
        variance[day] = 0.03 + (0.9 + reaction * shocks[day - 1] ** 2) * variance[day - 1]
    dates, deviation = pd.bdate_range("1990-01-01", periods=days), 0.01 * np.sqrt(variance)
    returns = pd.DataFrame(0.01 * sectors, dates, [*"ABCDE"])
    return returns.assign(INDEX=drift / 252 + deviation * shocks), pd.Series(
        deviation * noise, dates
    )


def simulate_rules(
    seed: int, days: int, count: int = 4, rare: bool = False, **terms: float
) -> Trial:
    """Rules on the sectors and on the index's own trend, straight into the statistics."""
    returns, innovation = generate_market(seed, WARM_UP + days, **terms)
    index = returns["INDEX"]
    leverage = (0.2 / np.sqrt(252) / index.rolling(60).std()).clip(upper=2)
    weights = {"buy-and-hold": 1, "always-long": leverage}
    for number in range(count):
        window = (1, 60, 20, 250, 5)[number % 5]
        signal = returns[["A", "INDEX", "B", "C"][number % 4]].rolling(window).mean()
        bias = 0.01 / np.sqrt(window) * (number % 3 == 2)  # some are mostly long
        weights[f"rule {number}"] = leverage * np.sign(signal + bias)
    if rare:
        weights["seldom in"] = returns["D"] > 0.02
        weights["seldom out"] = leverage * (returns["E"] < 0.03)
    held = pd.DataFrame(weights, dtype=float).shift()
    excess, noise_returns = (held.mul(item, axis=0).iloc[WARM_UP:] for item in (index, innovation))
    pairs = [(name, base) for name in excess if name not in BASELINES for base in BASELINES]
    return Trial(excess, noise_returns, compute_sharpe_differences(excess, pairs, 252))


def simulate_backtests(seed: int, ic: float = 0, drift: float = 0, **options: object) -> Trial:
    """The whole product: three tuned models, walked forward for five years and given verdicts."""
    returns, innovation = generate_market(seed, 1951, drift, ic)
    prices = (1 + returns).cumprod()
    quick: dict[str, Any] = {"seeds": 1, "trials": 3, "jobs": 1, "cost_bps": 0, "splits": False}
    quick["closes"] = "16:00 America/New_York"  # so that a planted lead is genuine
    run = gf.backtest(prices, ["lasso", "ridge", "pcr"], target="INDEX", **quick | options).run
    comparison = compare_runs([run])
    intervals = {
        (verdict.result.name, pair.benchmark.name): pair.difference
        for verdict in compute_verdicts(comparison)
        for pair in verdict.comparisons
        if pair.difference.is_defined
    }
    excess = pd.DataFrame({result.name: result.excess for result in comparison.results})
    held = pd.DataFrame({result.name: result.held["INDEX"] for result in comparison.results})
    return Trial(excess, held.mul(innovation.shift(-1)[held.index], axis=0), intervals)


NULL_SCENARIOS: dict[str, Callable[[int], Trial]] = {
    "40-days": partial(simulate_rules, days=40),
    "1-year": partial(simulate_rules, days=252),
    "7-years": partial(simulate_rules, days=1764),
    "25-years": partial(simulate_rules, days=6300),
    "1-rule": partial(simulate_rules, days=1764, count=1),
    "20-rules": partial(simulate_rules, days=1764, count=20),
    "rare-trades": partial(simulate_rules, days=1764, rare=True),
    "backtests": simulate_backtests,
    "calibrated": partial(simulate_backtests, sizing="calibrated"),
}
SCENARIOS = NULL_SCENARIOS | {
    "rising": partial(simulate_rules, days=1764, drift=0.08),
    "planted": partial(simulate_rules, days=1764, drift=0.08, ic=0.25),
    "planted-backtests": partial(simulate_backtests, ic=0.3, smooth=1, cost_bps=2),
    "rising-calibrated": partial(simulate_backtests, drift=0.08, sizing="calibrated", cost_bps=2),
    "planted-calibrated": partial(simulate_backtests, ic=0.3, sizing="calibrated", cost_bps=2),
}


def score_trials(trials: list[Trial], is_null: bool) -> dict[str, float]:
    """Shares of the markets in which each thing happened."""
    method = pd.concat(trial.excess for trial in trials).apply(metrics.compute_sharpe, args=(252,))
    rows = []
    for excess, noise_returns, intervals in trials:
        wins = [name for (name, _), item in intervals.items() if item.outcome is Outcome.BETTER]
        positions = (excess.mean() - noise_returns.mean()) / excess.std() * np.sqrt(252)
        rows.append(
            {
                "any is better than both": len(wins) > len(set(wins)),
                "any is better than either": bool(wins),
                "all intervals cover": is_covered(intervals, method * (not is_null)),
                "all cover the positions' edge": is_covered(intervals, positions),
            }
        )
    return pd.DataFrame(rows).mean().to_dict()


def is_covered(intervals: dict[Pair, Interval], sharpes: pd.Series) -> bool:
    return all(
        low - 1e-9 <= sharpes[strategy] - sharpes[benchmark] <= high + 1e-9
        for (strategy, benchmark), (_, low, high) in intervals.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--markets", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first market")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # of crashes as large as a split
    seeds = range(arguments.seed, arguments.seed + arguments.markets)
    for name in arguments.scenarios or SCENARIOS:
        shares = score_trials([SCENARIOS[name](seed) for seed in seeds], name in NULL_SCENARIOS)
        print(f"{name:18}", "; ".join(f"{what} {share:.1%}" for what, share in shares.items()))


if __name__ == "__main__":
    main()
