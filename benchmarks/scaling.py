"""How fitting scales with workers and seeds, and what each model costs at two sizes.

    python benchmarks/scaling.py workers
    python benchmarks/scaling.py models [MODEL...]

`workers` times whole commands, start-up and report included, on seven folds of made-up prices.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from pipeline import measure_process, write_prices

import gfbacktest as gf
from gfbacktest.models import catalog

RUN = "run pca-nn-pca-add spca-nn-spca-add --space paper --no-cache"
ROWS = 126 + 564 + 7 * 252


def measure_workers() -> None:
    print("| Seeds | Workers | Seconds | All processes, MB |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as name:
        write_prices(Path(name, "prices.csv"), 11, ROWS)
        measure_process(Path(name), "-m", "gfbacktest", "data", "import", "prices.csv")
        for seeds, jobs in ((1, 1), (20, 1), (20, 2)):
            arguments = f"-m gfbacktest {RUN} --seeds {seeds} --jobs {jobs}".split()
            seconds, megabytes = measure_process(Path(name), *arguments, poll_interval=0.25)
            print(f"| {seeds} | {jobs} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


def measure_models(names: list[str]) -> None:
    """One search on noise, which is what daily returns mostly are."""
    sizes = ((504, 55), (504, 550), (5040, 55))
    print("| Model | " + " | ".join(f"{rows} x {columns}" for rows, columns in sizes) + " |")
    print("|---" * (1 + len(sizes)) + "|")
    rng = np.random.default_rng(0)
    for name in names:
        seconds = []
        for rows, columns in ((50, 5), *sizes):  # the first only loads the libraries
            x = rng.standard_normal((rows + 60, 8)) @ rng.standard_normal((8, columns))
            x, y = x + rng.standard_normal(x.shape), rng.standard_normal(rows + 60)
            start = time.process_time()
            gf.regressor(name).fit(x[:rows], y[:rows], x[rows:], y[rows:])
            seconds.append(time.process_time() - start)
        print(
            f"| `{name}` | " + " | ".join(f"{elapsed:.2f}" for elapsed in seconds[1:]) + " |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["workers", "models"])
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    if args.work == "workers":
        measure_workers()
    else:
        built = {name: catalog.build_model(name) for name in catalog.MODEL_DESCRIPTIONS}
        measure_models(
            args.names or [n for n, model in built.items() if not (model.features or model.pooled)]
        )


if __name__ == "__main__":
    main()
