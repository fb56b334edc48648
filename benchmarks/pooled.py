"""Measures pooled models.

python benchmarks/pooled.py planted [BASELINE]   correlation with the oracle of planted_panel.py
python benchmarks/pooled.py shapes [BASELINE]    the same for the signals of planted_shapes.py
python benchmarks/pooled.py noise [NAME]         IC and verdicts where nothing can be forecast
python benchmarks/pooled.py models [NAME...]     other models under --pooled
python benchmarks/pooled.py panels FILE...       IC on real markets, with and without a lag
python benchmarks/pooled.py speed [BASELINE]     the whole command, by the size of the panel
python benchmarks/pooled.py growth [NAME]        CPU time at ten times the assets, and the days

BASELINE is plain_panel.py, which runs LightGBM. It runs as it is, in a process of its own.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from measures import parse_measure_arguments, read_panel
from pipeline import measure_process
from planted_panel import compute_default_signal, generate_planted_panel
from planted_shapes import DEVELOPMENT, HELD_OUT

import gfbacktest as gf
from gfbacktest.analysis.cross_section import daily_ic
from gfbacktest.analysis.inference import mean_interval

NAME = "gfnn-pooled"
STRENGTH, DAYS, ASSETS = 0.04, 3000, 100
SIZES = [(125, 6400), (500, 3200), (500, 6400)]
Rows = Iterator[tuple[str, dict[str, float]]]


def run_backtest(prices: pd.DataFrame, name: str = NAME, **options: object) -> gf.Result:
    shared = {"target": "all", "pooled": True, "seeds": 1, "jobs": 1, "splits": False}
    return gf.backtest(prices, name, **shared | options)


def compute_forecasts(prices: pd.DataFrame, name: str = NAME, lag: int = 0) -> pd.DataFrame:
    return run_backtest(prices, name, sizing="paper", lag=lag).forecasts(name)


def run_baseline(script: str, directory: Path) -> tuple[float, float]:
    return measure_process(directory, str(Path(script).resolve()), "prices.csv", "baseline.parquet")


def compute_accuracy(seed: int, shape: object, baseline: list[str]) -> dict[str, float]:
    prices, oracle = generate_planted_panel(seed, STRENGTH, DAYS, ASSETS, shape)
    forecasts = compute_forecasts(prices)
    row = {NAME: daily_ic(forecasts, oracle).mean()}
    for script in baseline:
        with tempfile.TemporaryDirectory() as directory:
            prices.to_csv(Path(directory, "prices.csv"))
            run_baseline(script, Path(directory))
            baseline_forecasts = pd.read_parquet(Path(directory, "baseline.parquet")).loc[
                forecasts.index
            ]
        row["LightGBM"] = daily_ic(baseline_forecasts, oracle).mean()
        row["ratio"] = row[NAME] / row["LightGBM"]
    return row


def measure_planted(seeds: range, baseline: list[str]) -> Rows:
    for seed in seeds:
        yield f"seed {seed}", compute_accuracy(seed, compute_default_signal, baseline)


def measure_shapes(seeds: range, baseline: list[str]) -> Rows:
    for number, (name, shape) in enumerate((DEVELOPMENT | HELD_OUT).items()):
        rows = [compute_accuracy(1000 * number + seed, shape, baseline) for seed in seeds]
        yield name + " (held out)" * (name in HELD_OUT), pd.DataFrame(rows).mean().to_dict()


def measure_noise(seeds: range, names: list[str]) -> Rows:
    name = names[0] if names else NAME
    for seed in seeds:
        prices, _ = generate_planted_panel(seed, 0, DAYS, ASSETS)
        result = run_backtest(prices, name)
        ic = mean_interval(daily_ic(result.forecasts(name), prices.pct_change().shift(-1)))
        row = {"IC": ic.estimate, "its interval is above zero": float(ic.low > 0)}
        row["judged better"] = float(result.verdicts.outcome[name] == "better")
        yield f"seed {seed}", row


def measure_growth(seeds: range, names: list[str]) -> Rows:
    """The first, smallest run loads the libraries."""
    for assets, days in ((10, 700), (50, 800), (500, 800), (50, 8000)):
        prices, _ = generate_planted_panel(seeds[0], STRENGTH, days, assets)
        start = time.process_time()
        compute_forecasts(prices, names[0] if names else NAME)
        yield f"{assets} x {days}", {"CPU seconds": time.process_time() - start}


def measure_models(seeds: range, names: list[str]) -> Rows:
    panels = [generate_planted_panel(seed, STRENGTH, DAYS, ASSETS) for seed in seeds]
    for name in names or [NAME, "ridge", "pcr", "lasso"]:
        start = time.process_time()
        values = [
            daily_ic(compute_forecasts(prices, name), oracle).mean() for prices, oracle in panels
        ]
        seconds = (time.process_time() - start) / len(panels)
        yield name, {"correlation": sum(values) / len(values), "CPU seconds": seconds}


def measure_panels(_: range, files: list[str]) -> Rows:
    for path in map(Path, files):
        prices = read_panel(path)
        for lag in (0, 1):
            try:
                values = compute_forecasts(prices, lag=lag)
            except gf.UserError as error:  # without a lag, for series that close at other times
                if lag:
                    raise
                print(f"{path.stem}, lag {lag}: {error}")
                continue
            realized = prices.pct_change().shift(-1 - lag)
            ic, rank_ic = (
                mean_interval(daily_ic(values, realized, rank)) for rank in (False, True)
            )
            row = {"IC": ic.estimate, "+/-": ic.high - ic.estimate, "rank IC": rank_ic.estimate}
            yield f"{path.stem}, lag {lag}", row | {"rank +/-": rank_ic.high - rank_ic.estimate}


def measure_speed(seeds: range, baseline: list[str]) -> Rows:
    """The baseline runs only on the last, largest panel."""
    command = f"-m gfbacktest run {NAME} --target all --jobs 1".split()
    for assets, days in SIZES:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            generate_planted_panel(seeds[0], STRENGTH, days, assets)[0].to_csv(
                directory / "prices.csv"
            )
            measure_process(directory, "-m", "gfbacktest", "data", "import", "prices.csv")
            seconds, megabytes = measure_process(directory, *command)
            row = {
                "seconds": seconds,
                "MB": megabytes,
                "cached": measure_process(directory, *command)[0],
            }
            for script in baseline if (assets, days) == SIZES[-1] else ():
                row["baseline seconds"] = run_baseline(script, directory)[0]
                row["speed-up"] = row["baseline seconds"] / seconds
        yield f"{assets} x {days}", row


MARKETS = {
    measure_planted: 10,
    measure_shapes: 1,
    measure_noise: 20,
    measure_models: 1,
    measure_panels: 1,
    measure_speed: 1,
    measure_growth: 1,
}


def main() -> None:
    """Development used the seeds below 100."""
    measure, seeds, inputs = parse_measure_arguments(MARKETS, __doc__, first_seed=100)
    table = pd.DataFrame.from_dict(dict(measure(seeds, inputs)), orient="index")
    if measure in (measure_planted, measure_shapes, measure_noise):
        table.loc["mean"] = table.mean()
    print(table.to_string(float_format="{:.4f}".format, na_rep=""))


if __name__ == "__main__":
    main()
