"""Times portfolios: beside bt, and on many targets.

python benchmarks/portfolios.py [bt] [500] [ridge] [3000]
"""

import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd
from pipeline import measure_process, write_prices

import gfbacktest as gf

RULE = "import gfbacktest as gf\nstrategy = gf.Strategy(lambda m: m.close.pct_change(126))\n"
WIDE = {
    "500": (500, "run rule.py --target all"),
    "ridge": (500, "run ridge --target all --universe T000,T001,SPY --seeds 1 --trials 1 --jobs 1"),
    "3000": (3000, "run rule.py --target all"),
}


def select_top_twenty(market):
    rank = market.close.pct_change(126).dropna(how="all").rank(axis=1, ascending=False)
    return (rank <= 20) / 20


def run_bt(prices: pd.DataFrame) -> pd.Series:
    import bt

    weights = select_top_twenty(gf.Market({"close": prices}, [], [], 252))
    algos = [bt.algos.RunMonthly(), bt.algos.WeighTarget(weights), bt.algos.Rebalance()]
    test = bt.Backtest(bt.Strategy("top", algos), prices[126:], integer_positions=False)
    return bt.run(test).prices["top"] / 100


def compare_with_bt(directory: Path) -> None:
    """The best of three, each with its statistics. The first run audits the function."""
    write_prices(directory / "prices.csv", 129, 6_550)
    prices = pd.read_csv(directory / "prices.csv", index_col=0, parse_dates=True)
    book = {"top": gf.Strategy(gf.Weights(select_top_twenty), rebalance="monthly")}
    sides = {
        "gfbacktest": lambda: gf.backtest(
            prices, book, target="all", cost_bps=0, workspace=directory
        ),
        "bt": lambda: run_bt(prices),
    }
    seconds, results = {name: [] for name in sides}, {}
    for _ in range(4):
        for name, side in sides.items():
            start = time.perf_counter()
            results[name] = side()
            seconds[name].append(time.perf_counter() - start)
    ours, theirs = (min(times[1:]) for times in seconds.values())
    gap = (1 + results["gfbacktest"].returns()["top"]).prod() / results["bt"].iloc[-1] - 1
    print(
        f"Monthly top 20 of 130 stocks, 26 years: {ours:.2f} s ({seconds['gfbacktest'][0]:.2f} s "
        f"with the audit), bt {theirs:.2f} s, ratio {theirs / ours:.1f}. "
        f"Equity differs by {gap:.0e}."
    )


def time_wide_run(directory: Path, targets: int, command: str) -> None:
    write_prices(directory / "prices.csv", targets - 1, 6_400)
    (directory / "rule.py").write_text(RULE)
    measure_process(directory, "-m", "gfbacktest", "data", "import", "prices.csv")
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, megabytes = measure_process(directory, "-m", "gfbacktest", *command.split())
    processor = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(
        f"`{command}`, {targets} x 6,400: {seconds:.1f} s, {processor:.1f} processor seconds, "
        f"{megabytes:.0f} MB."
    )


def main() -> None:
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["bt", *WIDE]:
        with tempfile.TemporaryDirectory() as name:
            compare_with_bt(Path(name)) if part == "bt" else time_wide_run(Path(name), *WIDE[part])


if __name__ == "__main__":
    main()
