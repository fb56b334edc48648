"""What the benchmarks on planted and real markets share."""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import pandas as pd


def parse_measure_arguments(
    markets: dict[Callable, int], usage: str, first_seed: int
) -> tuple[Callable, range, list[str]]:
    """From the command line: a measure, its seeds and its inputs. `markets` counts the seeds."""
    measures = {measure.__name__.removeprefix("measure_"): measure for measure in markets}
    parser = argparse.ArgumentParser(
        description=usage, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=measures)
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--markets", type=int)
    parser.add_argument("--seed", type=int, default=first_seed, help="of the first market")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # of assets that list late or end early
    measure = measures[arguments.measure]
    count = arguments.markets or markets[measure]
    return measure, range(arguments.seed, arguments.seed + count), arguments.inputs


def read_panel(path: Path) -> pd.DataFrame:
    """Prices, from a CSV file of returns by date and ticker, or parquet rows with a close."""
    if path.suffix == ".parquet":
        return pd.read_parquet(path).pivot(index="date", columns="ticker", values="close")
    return (1 + pd.read_csv(path, index_col=0, parse_dates=True)).cumprod()
