"""Times `data import`, `list`, `export` and the import of one new day, on closes and five fields.

python benchmarks/data_import.py [wide european long parquet files] [--tickers 500] [--years 30]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

LAYOUTS = ("wide", "european", "long", "parquet", "files")


def generate_bars(tickers: int, years: int, all_fields: bool) -> pd.DataFrame:
    """Date x (field, ticker)."""
    random, shape = np.random.default_rng(0), (252 * years, tickers)
    close = 100 * np.exp(random.normal(0.0003, 0.015, shape).cumsum(axis=0))
    fields = {"Close": close}
    if all_fields:
        opens = close * random.normal(1, 0.005, shape)
        fields["Open"], fields["Volume"] = opens, random.integers(10**5, 10**7, shape)
        fields["High"] = 1.004 * np.maximum(opens, close)
        fields["Low"] = 0.996 * np.minimum(opens, close)
    dates = pd.bdate_range("1995-01-02", periods=shape[0], name="Date")
    names = [f"T{number:03}" for number in range(tickers)]
    frames = {name: pd.DataFrame(values.round(6), dates, names) for name, values in fields.items()}
    return pd.concat(frames, axis=1)


def write_csv(frame: pd.DataFrame, path: Path, european: bool = False) -> None:
    """As `to_csv` would write it, but faster."""
    codes, days = pd.factorize(frame.index)
    dates = pa.array(days.strftime("%d/%m/%Y" if european else "%Y-%m-%d")).take(codes)
    columns = [dates, *(pa.array(values) for _, values in frame.items())]
    table = pa.table(columns, names=[str(index) for index in range(len(columns))])
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    pyarrow.csv.write_csv(table, sink, options)
    content = frame[:0].to_csv().encode() + sink.getvalue().to_pybytes()
    path.write_bytes(content.translate(bytes.maketrans(b",./", b";,.")) if european else content)


def write_layout(layout: str, frame: pd.DataFrame, directory: Path) -> list[Path]:
    fields, close = frame.columns.unique(0), frame["Close"]
    wide = frame if len(fields) > 1 else close
    if layout in ("wide", "european"):
        write_csv(wide, directory / "wide.csv", layout == "european")
    elif layout == "parquet":
        wide.to_parquet(directory / "wide.parquet")
    elif layout == "long":
        tickers = pd.Categorical.from_codes(
            np.tile(range(close.shape[1]), len(close)), close.columns
        )
        columns = {"Ticker": tickers} | {name: frame[name].to_numpy().ravel() for name in fields}
        write_csv(pd.DataFrame(columns, close.index.repeat(close.shape[1])), directory / "long.csv")
    else:
        for ticker in close:
            write_csv(frame.xs(ticker, axis=1, level=1), directory / f"{ticker}.csv")
    return sorted(directory.iterdir())


def time_command(workspace: Path, *arguments: str | Path) -> float:
    command = [sys.executable, "-m", "gfbacktest", "--workspace", workspace, "data", *arguments]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, cwd=workspace)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=LAYOUTS)
    parser.add_argument("--tickers", type=int, default=500)
    parser.add_argument("--years", type=int, default=30)
    parser.add_argument("--fields", type=int, nargs="+", choices=(1, 5), default=(1, 5))
    options = parser.parse_args()
    print(
        f"{'layout':10}{'fields':>7}{'MB':>6}{'import s':>10}{'list s':>8}{'export s':>10}", end=""
    )
    print(f"{'append s':>10}")
    for fields in options.fields:
        frame = generate_bars(options.tickers, options.years, fields > 1)
        for layout in options.layouts:
            with tempfile.TemporaryDirectory() as name:
                directory = Path(name)
                files = write_layout(layout, frame[:-1], directory)
                size = sum(file.stat().st_size for file in files) / 1e6
                importing = time_command(directory, "import", *files)
                listing, exporting = (
                    time_command(directory, "list"),
                    time_command(directory, "export"),
                )
                (directory / "day").mkdir()
                day_files = write_layout(layout, frame[-1:], directory / "day")
                appending = time_command(directory, "import", *day_files)
            print(
                f"{layout:10}{fields:7}{size:6.0f}{importing:10.1f}{listing:8.2f}{exporting:10.1f}"
                f"{appending:10.1f}"
            )


if __name__ == "__main__":
    main()
