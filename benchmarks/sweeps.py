"""Sweeps: their speed beside vectorbt, their memory, and their error rates on simulated markets.

python benchmarks/sweeps.py speed|large|noise|planted [--markets N] [--jobs N]
python benchmarks/sweeps.py speed --prices FILE --ticker NAME
"""

import argparse
import resource
import time
import warnings
from functools import partial
from importlib.util import find_spec
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd

import gfbacktest as gf
from gfbacktest.backtesting.sweep import result_cache

GRID = {"fast": range(5, 105, 5), "slow": range(110, 310, 10)}
SMALL_GRID = {"fast": range(5, 55, 10), "slow": range(60, 260, 25)}
COST_BPS = 2


def compute_crossover(market, fast, slow):
    return (market.close.rolling(fast).mean() > market.close.rolling(slow).mean()) * 1.0


def compound_returns(returns):
    dates = pd.bdate_range("2000", periods=len(returns))
    return pd.DataFrame({"SPY": 100 * np.cumprod(1 + returns)}, dates)


def generate_random_walk(rows, seed=0, drift=3e-4):
    return compound_returns(np.random.default_rng(seed).normal(drift, 0.012, rows))


def run_sweep(prices, function=compute_crossover, grid=GRID, **options):
    strategy = gf.Strategy(gf.Weights(function), grid=grid)
    return gf.backtest(prices, {"sweep": strategy}, **{"cost_bps": COST_BPS} | options)


def time_call(work, *arguments, clock=time.perf_counter, **keywords):
    start = clock()
    work(*arguments, **keywords)
    return clock() - start


def measure_speed(options):
    """400 crossovers in processor time, on one core. Both libraries are warm, and alternate."""
    import vectorbt as vbt

    prices = generate_random_walk(5400)
    if options.prices:
        table = pd.read_csv(options.prices, index_col=0, parse_dates=True)
        prices = table.loc["2003":, options.ticker].dropna().to_frame("SPY")
    fast, slow = zip(*product(*GRID.values()), strict=True)

    def run_vectorbt(engine, prices):
        vbt.settings["engine"], close = engine, prices["SPY"]
        fast_mean = vbt.MA.run(close, list(fast), short_name="fast")
        slow_mean = vbt.MA.run(close, list(slow), short_name="slow")
        signals = fast_mean.ma_crossed_above(slow_mean), fast_mean.ma_crossed_below(slow_mean)
        portfolio = vbt.Portfolio.from_signals(close, *signals, fees=COST_BPS / 1e4, freq="1D")
        return portfolio.sharpe_ratio()

    def run_function_only(prices):
        for pair in zip(fast, slow, strict=True):
            compute_crossover(SimpleNamespace(close=prices), *pair)

    def run_without_results(prices):
        result_cache._get_cache.cache_clear()
        run_sweep(prices, cost_bps=5, jobs=1)

    calls = {
        "vectorbt": partial(run_vectorbt, "numba"),
        **({"vectorbt, Rust": partial(run_vectorbt, "rust")} if find_spec("vectorbt_rust") else {}),
        "the function alone": run_function_only,
        "first call, with the audit": partial(run_sweep, jobs=1),
        "second call, at another cost": partial(run_sweep, cost_bps=10, jobs=1),
        "audit cached, results not": run_without_results,
    }
    # Each round has other prices, so that its first call finds no cached audit. The first warms up.
    rounds = [
        [time_call(call, scale * prices, clock=time.process_time) for call in calls.values()]
        for scale in range(1, 7)
    ][1:]
    medians = pd.DataFrame(rounds, columns=list(calls)).median()
    print(f"{len(prices):,} rows")
    for name, seconds in medians.items():
        print(f"{name:30}{seconds:6.2f} s, {seconds / medians['vectorbt']:.2f} of vectorbt's time")


def measure_large(options):
    """The peak memory of this process so far, after each size of grid."""
    for count in (10, 100):
        grid = {"fast": range(2, 102), "slow": range(110, 110 + 2 * count, 2)}
        taken = time_call(run_sweep, generate_random_walk(6400), grid=grid, jobs=options.jobs)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{100 * count:,} variants, first audit included: {taken:.1f} s, {peak} MB")


def summarize_sweep(result):
    summary = result.run.extras["sweep", "sweep_summary"].iloc[0]
    better = str(result.verdicts.loc["sweep", "outcome"]) == "better"
    return {"better": better, **summary[["pbo", "best_sharpe", "chosen_sharpe"]]}


def measure_noise(options):
    """40 variants on random walks without drift, where no variant and no benchmark has an edge."""
    markets = (generate_random_walk(2520, seed, drift=0) for seed in range(options.markets))
    outcomes = pd.DataFrame(
        summarize_sweep(run_sweep(prices, grid=SMALL_GRID, jobs=1)) for prices in markets
    )
    print(outcomes.astype(float).agg(["mean", "sem"]).round(3))


def compute_delayed_momentum(market, skip, days):
    return np.sign(market.returns.rolling(days).sum().shift(skip)).fillna(0)


def measure_planted(options):
    """Returns follow the mean of those 11 to 20 days before: skip=10, days=10 is the truth."""
    grid, outcomes = {"skip": range(0, 40, 5), "days": range(5, 30, 5)}, []
    for seed in range(options.markets):
        returns = np.random.default_rng(seed).normal(0, 0.012, 2520)
        for row in range(20, len(returns)):
            returns[row] += 0.35 * returns[row - 20 : row - 10].mean()
        result = run_sweep(compound_returns(returns), compute_delayed_momentum, grid, jobs=1)
        choices = result.run.extras["sweep", "sweep_choices"]
        start, stop = choices["skip"], choices["skip"] + choices["days"]
        inside = np.minimum(stop, 20) - np.maximum(start, 10) >= choices["days"] / 2
        outcomes.append(
            summarize_sweep(result) | {"folds_in_region": inside.mean(), "last": inside.iloc[-1]}
        )
    print(pd.DataFrame(outcomes).astype(float).agg(["mean", "sem"]).round(3))


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (measure_speed, measure_large, measure_noise, measure_planted)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--markets", type=int, default=200)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--prices", help="a CSV file of closes, date x ticker")
    parser.add_argument("--ticker")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[arguments.part](arguments)
