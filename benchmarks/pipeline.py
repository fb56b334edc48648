"""Times each step from import to signal, through the command line and through Python.

python benchmarks/pipeline.py [usual] [wide] [long] [widest]

Commands are timed whole. Python calls are timed once pandas and the package are imported and the
prices are read. Memory is the peak of the process and its workers together.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

SIZES = {"usual": (11, 6_400), "wide": (110, 6_400), "long": (11, 60_000), "widest": (500, 6_400)}
WIDEST_STEPS = ("data import", "data list", "features")

MODEL = "ridge --seeds 1 --trials 5"
ARGUMENTS = "prices, 'ridge', seeds=1, trials=5, workspace='python'"
# Each step's command and Python statement, if any. Later steps use what earlier ones made.
STEPS = {
    "--help": ("--help", None),
    "data import": ("data import prices.csv", None),
    "data list": ("data list", None),
    "features": (None, "gf.moving_averages(align_dataset(dataset, ['SPY'], universe).market)"),
    "run ridge": (f"run {MODEL} --out first", f"gf.backtest({ARGUMENTS})"),
    "cached, other costs": (f"run {MODEL} --cost-bps 5", f"gf.backtest({ARGUMENTS}, cost_bps=5)"),
    "report": ("report first", "gf.load('first').report('page.html')"),
    "signal": (f"signal {MODEL}", f"gf.signal({ARGUMENTS})"),
}
TIMED_PYTHON = """
import time
import pandas as pd
import gfbacktest as gf, gfbacktest.api
from gfbacktest.data.alignment import align_dataset
from gfbacktest.data.dataset import Dataset
prices = pd.read_parquet("data/series.parquet")
dataset, universe = Dataset({{"close": prices}}), list(prices.columns.drop("SPY"))
start = time.perf_counter()
{statement}
open("seconds", "w").write(str(time.perf_counter() - start))
"""


def write_prices(path: Path, tickers: int, rows: int) -> None:
    steps = np.random.default_rng(0).normal(0, 0.01, (rows, tickers + 1))
    dates = pd.bdate_range(end="2024-08-01", periods=rows, name="Date")
    names = [*(f"T{number:03}" for number in range(tickers)), "SPY"]
    pd.DataFrame(1e4 * np.exp(steps.cumsum(axis=0)), dates, names).round(6).to_csv(path)


def measure_process(
    directory: Path, *arguments: str, poll_interval: float = 0.02
) -> tuple[float, float]:
    """The seconds and the peak megabytes of a Python process."""
    peak, start = 0, time.perf_counter()
    with (directory / "output").open("wb") as output:
        process = psutil.Popen(
            [sys.executable, *arguments], cwd=directory, stdout=output, stderr=subprocess.STDOUT
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in process_tree))
            time.sleep(poll_interval)
    if process.returncode:
        sys.exit((directory / "output").read_text())
    return time.perf_counter() - start, peak / 1e6


def measure_step(directory: Path, command: str | None, program: str | None) -> list[str]:
    """Return the seconds and megabytes of each. `program` writes its own time to `seconds`."""
    by_command = by_python = ["", ""]
    if command:
        seconds, megabytes = measure_process(directory, "-m", "gfbacktest", *command.split())
        by_command = [f"{seconds:.2f}", f"{megabytes:.0f}"]
    if program:
        _, megabytes = measure_process(directory, "-c", program)
        by_python = [f"{float((directory / 'seconds').read_text()):.2f}", f"{megabytes:.0f}"]
    return by_command + by_python


def main() -> None:
    print("| Tickers x rows | Step | Command, s | MB | Python, s | MB |\n" + "|---" * 6 + "|")
    for size in sys.argv[1:] or SIZES:
        tickers, rows = SIZES[size]
        with tempfile.TemporaryDirectory() as name:
            write_prices(Path(name, "prices.csv"), tickers, rows)
            for step in WIDEST_STEPS if size == "widest" else STEPS:
                command, statement = STEPS[step]
                program = statement and TIMED_PYTHON.format(statement=statement)
                cells = " | ".join(measure_step(Path(name), command, program))
                print(f"| {tickers} x {rows:,} | `{step}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
