"""What the look-ahead audit costs, and how many leaks of a single day it catches.

python benchmarks/audit.py [cost|leaks]
"""

import sys
import tempfile
import time
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from gfbacktest.audit.auditor import Auditor
from gfbacktest.audit.calls import Call
from gfbacktest.data.alignment import align_dataset
from gfbacktest.data.dataset import Dataset
from gfbacktest.errors import LookAheadError

ROWS = 6400


def compute_momentum(market):
    return market.close.pct_change(126)


def compute_crossover(market):
    return np.sign(market.close.rolling(20).mean() - market.close.rolling(200).mean())


def compute_rsi(market):
    moves = market.close.diff()
    up, size = (
        moves_part.ewm(alpha=1 / 14).mean() for moves_part in (moves.clip(lower=0), moves.abs())
    )
    return up / size - 0.5


def compute_reversal(market):
    return -market.returns.rolling(5).sum()


RULES = compute_momentum, compute_crossover, compute_rsi, compute_reversal


def make_market(tickers):
    returns = np.random.default_rng(0).standard_t(4, (ROWS, tickers)) * 0.007 + 3e-4
    names = ["SPY", *(f"T{number}" for number in range(1, tickers))]
    prices = (
        100 * (1 + pd.DataFrame(returns, pd.bdate_range("2000", periods=ROWS), names)).cumprod()
    )
    return align_dataset(Dataset({"close": prices}, prices.iloc[:, :0]), ["SPY"], names[1:]).market


def time_audit(rule, market, cache=None):
    auditor = Auditor(market.dates[0], market.dates[690], cache=cache)
    start = time.process_time()
    auditor.evaluate(Call("rule", "rule", rule, market))
    return time.process_time() - start, auditor.records[0].cuts


def measure_cost():
    print("tickers  rule       one call  audit  cached  cuts   (CPU seconds)")
    for tickers in (12, 500):
        market = make_market(tickers)
        for rule in RULES[:3]:
            start = time.process_time()
            rule(market)
            call = time.process_time() - start
            with tempfile.TemporaryDirectory() as cache:
                (first, cuts), (cached, _) = (
                    time_audit(rule, market, Path(cache)) for _ in range(2)
                )
            print(
                f"{tickers:7}  {rule.__name__:18} {call:8.3f} {first:6.2f} {cached:7.3f} {cuts:5}"
            )
    tracemalloc.start()
    time_audit(compute_momentum, market)
    print(f"Peak memory of momentum's audit at 500: {tracemalloc.get_traced_memory()[1] >> 20} MB")


def inject_leak(rule, row, ahead):
    """The rule for SPY, but that on one row it takes the side of the coming move."""

    def compute_leaking_forecast(market):
        values = rule(market)["SPY"]
        future_sign = np.sign(market.close["SPY"].pct_change(ahead).shift(-ahead))
        is_leak_row = np.arange(len(values)) == row
        return values.mask(
            is_leak_row & future_sign.notna(), future_sign * values.abs().expanding().mean()
        )

    return compute_leaking_forecast


def measure_leaks(trials=20):
    market, rows = make_market(2), np.random.default_rng(1).integers(700, ROWS - 9, 10 * trials)
    for rule, ahead in product(RULES, (1, 5)):
        causal = rule(market)["SPY"]
        # On some rows the leak happens to agree with the rule, and leaves no trace.
        effective_rows = (
            row for row in rows if (inject_leak(rule, row, ahead)(market) != causal).iloc[row]
        )
        caught = 0
        for _, row in zip(range(trials), effective_rows, strict=False):
            try:
                time_audit(inject_leak(rule, row, ahead), market)
            except LookAheadError:
                caught += 1
        print(f"{rule.__name__:18} {ahead} days ahead on one row: caught {caught} of {trials}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("cost", "leaks"):
        {"cost": measure_cost, "leaks": measure_leaks}[part]()
