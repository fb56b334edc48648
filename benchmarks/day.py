"""Times a researcher's day on four kinds of made-up data, through commands and through Python.

python benchmarks/day.py [stocks] [futures] [funds] [coins] [--times N] [--skip STEP...]

`--times` multiplies the number of tickers. Later steps use what earlier ones made.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from pipeline import measure_step

TODAY = pd.Timestamp.today().normalize()
# Each kind's tickers, dates, and options of a run.
KINDS = {
    "stocks": (500, pd.bdate_range(end=TODAY, periods=2_520), {}),
    "futures": (40, pd.bdate_range(end=TODAY, periods=5_000), {"lag": 1}),
    "funds": (100, pd.date_range(end=TODAY, periods=360, freq="ME"), {"train": 60, "valid": 12}),
    "coins": (30, pd.date_range(end=TODAY, periods=2_500), {}),
}
RULE = """import gfbacktest as gf

def leaders(market, days=12):
    rank = market.close[market.targets].pct_change(days).rank(axis=1, pct=True)
    return (rank > 0.8).div((rank > 0.8).sum(axis=1).clip(lower=1), axis=0)

strategy = gf.Strategy(gf.Weights(leaders), rebalance="month-end"{grid})
"""
PYTHON = """
import time, warnings
import pandas as pd
import gfbacktest as gf, gfbacktest.api
warnings.simplefilter("ignore")
prices = pd.read_parquet("data/series.parquet")
data_options = dict(workspace="python", splits=False)
if {members}:
    data_options["members"] = pd.read_csv("members.csv")
options = dict(target="all", **data_options, **{options})
start = time.perf_counter()
{statement}
open("seconds", "w").write(str(time.perf_counter() - start))
"""
STEPS = {
    "import": ("data import prices.csv --adjusted", None),
    "export": ("data export", None),
    "screen": ("screen {data_flags}", "gf.screen_factors(prices, **data_options)"),
    "rule": ("run rule.py {flags} --out a", "gf.backtest(prices, 'rule.py', **options)"),
    "pooled": ("run gfnn-pooled {flags} --out b", "gf.backtest(prices, 'gfnn-pooled', **options)"),
    "sweep": ("run grid.py {flags}", "gf.backtest(prices, 'grid.py', **options)"),
    "compare": ("report a b", "gf.load('a').report('page.html', gf.load('b'))"),
    "trades": ("trades a", "gf.load('a').get_trades('rule')"),
    "signal": ("signal rule.py {flags}", "gf.signal(prices, 'rule.py', **options)"),
    "track": ("track rule", "gf.track(prices, 'rule.py', **data_options)"),
    "orders": (
        "orders gfnn-pooled {flags} --capital 1e6 --allow-stale",
        "gf.orders(prices, 'gfnn-pooled', capital=1e6, allow_stale=True, **options)",
    ),
}


def write_inputs(directory: Path, kind: str, times: int) -> None:
    import exchange_calendars

    count, dates, _ = KINDS[kind]
    rng, names = np.random.default_rng(0), [f"T{number:04}" for number in range(count * times)]
    steps = rng.normal(0, 0.01, (len(dates), len(names))) + rng.normal(3e-4, 0.01, (len(dates), 1))
    prices = pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), dates.rename("Date"), names)
    if kind == "futures":
        for first, code in enumerate(("XNYS", "XLON", "XTKS", "XETR")):
            sessions = exchange_calendars.get_calendar(code, start=dates[0], end=TODAY).sessions
            prices.loc[~dates.isin(sessions), names[first::4]] = np.nan
    if kind == "stocks":
        spans = np.sort(rng.integers(-len(dates), 2 * len(dates), (len(names), 2)))
        days = pd.Series(dates).reindex(spans.clip(min=0).ravel()).to_numpy().reshape(-1, 2)
        intervals = pd.DataFrame({"ticker": names, "start": days[:, 0], "end": days[:, 1]})
        intervals.query("start == start and start != end").to_csv(
            directory / "members.csv", index=False
        )
    prices.round(4).to_csv(directory / "prices.csv")
    (directory / "rule.py").write_text(RULE.format(grid=""))
    (directory / "grid.py").write_text(RULE.format(grid=', grid={"days": range(3, 23)}'))


def time_steps(directory: Path, kind: str, times: int, steps: list[str]) -> Iterator[list[str]]:
    """Yield each step's name, its seconds and megabytes as a command, and the same from Python."""
    write_inputs(directory, kind, times)
    options, members = KINDS[kind][2], kind == "stocks"
    data_flags = "--target all" + " --members index" * members
    flags = " ".join([data_flags, *(f"--{name} {value}" for name, value in options.items())])
    for step in steps:
        command, statement = STEPS[step]
        program = statement and PYTHON.format(options=options, members=members, statement=statement)
        command = command.format(flags=flags, data_flags=data_flags)
        yield [step, *measure_step(directory, command, program)]
        if step == "import" and members:
            measure_step(directory, "data import members.csv --kind members --name index", None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--skip", nargs="+", choices=STEPS, default=[])
    arguments = parser.parse_args()
    steps = [step for step in STEPS if step not in arguments.skip]
    print("| Data | Step | Command, s | MB | Python, s | MB |\n" + "|---" * 6 + "|")
    for kind in arguments.kinds:
        count, dates, _ = KINDS[kind]
        label = f"{count * arguments.times:,} {kind} x {len(dates):,}"
        with tempfile.TemporaryDirectory() as name:
            for row in time_steps(Path(name), kind, arguments.times, steps):
                print(f"| {label} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
