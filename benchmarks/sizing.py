"""What calibrated sizing keeps of a true edge, and what it costs where there is none.

python benchmarks/sizing.py oracle                 true forecasts, one index and a panel
python benchmarks/sizing.py learned [BASELINE]     gfnn-pooled; BASELINE is a script to beat
python benchmarks/sizing.py noise [MODEL...]       rising markets with nothing to forecast
python benchmarks/sizing.py dying                  a signal that stops halfway through the test
python benchmarks/sizing.py volatility             realised over the target, with no cap in the way
python benchmarks/sizing.py panels FILE...         gfnn-pooled on real markets, with --lag 1
python benchmarks/sizing.py speed                  the step alone, on 500 targets x 6,400 rows

BASELINE is run as `python BASELINE prices.csv forecasts.parquet`. A FILE is a wide CSV of returns
or a parquet file with the columns date, ticker and close. Sharpe ratios are net of costs.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from measures import parse_measure_arguments, read_panel
from planted_market import generate_planted_market
from planted_panel import generate_planted_panel

import gfbacktest as gf
from gfbacktest.analysis.metrics import compute_sharpe

DAYS, FIRST_TEST = 3000, 690  # the row on which a learned model's test begins by default
LONG = "always-long"
DRIFT = 0.0003  # a day, as in the planted panel
Row = dict[str, float]


def run_backtest(prices: pd.DataFrame, strategies: Any, **options: Any) -> gf.Result:
    shared = {"first_test": prices.index[FIRST_TEST].date(), "seeds": 1, "jobs": 1, "splits": False}
    return gf.backtest(prices, strategies, **shared | {"target": "all"} | options)


def backtest_forecasts(
    prices: pd.DataFrame, forecasts: pd.DataFrame, sizings: dict, **options: Any
) -> gf.Result:
    """Backtest `forecasts`, as a field that is known on its date, through each of `sizings`."""
    strategies = {
        name: gf.Strategy(gf.Forecasts("forecast"), sizing=sizing)
        for name, sizing in sizings.items()
    }
    fields = {"forecast": forecasts.fillna(0)}
    return run_backtest(prices, strategies, fields=fields, delays=0, **options)


def make_sizings() -> dict:
    return {"paper": None, "calibrated": gf.calibrated()}


def generate_index(
    seed: int, strength: float = 0.25, drift: float = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    prices, oracle = generate_planted_market(seed, strength, DAYS)
    return (1 + prices.pct_change().fillna(0) + drift).cumprod(), oracle.to_frame("INDEX")


def generate_panel(
    seed: int, strength: float = 0.04, assets: int = 100
) -> tuple[pd.DataFrame, pd.DataFrame]:
    return generate_planted_panel(seed, strength, DAYS, assets)


def measure_oracle(seed: int, _: list[str]) -> Iterator[tuple[str, Row]]:
    result = backtest_forecasts(*generate_index(seed), make_sizings(), target="INDEX")
    yield "index, 2 bp", result.summary.sharpe[["paper", "calibrated"]].to_dict()
    for cost in (2, 10):
        result = backtest_forecasts(
            *generate_panel(seed), make_sizings(), market_neutral=True, cost_bps=cost
        )
        yield f"panel, {cost} bp", result.summary.sharpe[["paper", "calibrated"]].to_dict()


def measure_learned(seed: int, baseline: list[str]) -> Iterator[tuple[str, Row]]:
    prices = generate_panel(seed)[0]
    baseline_forecasts = _run_baseline(baseline[0], prices) if baseline else None
    for cost in (2, 10):
        terms = {"market_neutral": True, "cost_bps": cost}
        row = {"gfnn-pooled": run_backtest(prices, "gfnn-pooled", **terms).summary.sharpe.iloc[0]}
        if baseline_forecasts is not None:
            sharpes = backtest_forecasts(
                prices, baseline_forecasts, _make_smoothings(), **terms
            ).summary.sharpe
            row["baseline, best smoothing"] = sharpes[list(_make_smoothings())].max()
        yield f"panel, {cost} bp", row


def _run_baseline(script: str, prices: pd.DataFrame) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as directory:
        source, out = Path(directory, "prices.csv"), Path(directory, "forecasts.parquet")
        prices.to_csv(source)
        subprocess.run([sys.executable, script, source, out], check=True, capture_output=True)
        return pd.read_parquet(out)


def _make_smoothings() -> dict:
    """The paper's rule with moving means of many lengths, and with exponential ones."""

    def make_exponential_step(half_life: float) -> Any:
        return lambda weights, market: weights.ewm(halflife=half_life).mean()

    steps = {f"mean {days}": gf.smooth(days) for days in (1, 2, 3, 5, 10, 20, 40)}
    steps |= {f"half-life {days}": make_exponential_step(days) for days in (0.5, 1, 2, 4, 8, 16)}
    rest = (gf.market_neutral(), gf.vol_target(), gf.cap())
    return {name: (step, *rest) for name, step in steps.items()}


def measure_noise(seed: int, models: list[str]) -> Iterator[tuple[str, Row]]:
    models = models or ["gfnn-pooled", "ridge", "lasso", "ewma"]
    cases = {
        "index": (generate_index(seed, 0, DRIFT)[0], models, {"target": "INDEX"}),
        "panel of 20": (generate_panel(seed, 0, 20)[0], models, {"pooled": True}),
    }
    for case, (prices, names, options) in cases.items():
        if options.get("pooled"):
            names = [name for name in names if name not in ("ar", "ewma")]  # they cannot pool
        result = run_backtest(prices, names, sizing="calibrated", trials=3, **options)
        sharpes = result.metrics.query("seed == 'ensemble'").set_index(["strategy", "rule"]).sharpe
        for name in names:
            sharpe_difference = sharpes[name] - sharpes[LONG, "position"]
            yield (
                f"{case}, {name}",
                {"paper": sharpe_difference["paper"], "calibrated": sharpe_difference["position"]},
            )


def measure_dying(seed: int, _: list[str]) -> Iterator[tuple[str, Row]]:
    middle = (FIRST_TEST + DAYS) // 2
    cases = {"index": generate_index(seed, drift=DRIFT), "panel": generate_panel(seed)}
    for case, (prices, forecasts) in cases.items():
        returns = prices[forecasts.columns].pct_change()
        returns.iloc[middle:] -= forecasts.shift().iloc[middle:]
        result = backtest_forecasts((1 + returns).cumprod()[1:], forecasts, make_sizings())
        later = result.returns()[prices.index[middle] :].apply(compute_sharpe, args=(252,))
        trust = result.run.extras["calibrated", "sizing"].trust
        row = (later - later[LONG])[["paper", "calibrated"]].to_dict()
        row["trust at the end of the signal"] = trust[prices.index[middle]]
        row["a year later"] = trust[prices.index[middle + 252]]
        yield f"{case}, second half", row


def measure_volatility(seed: int, _: list[str]) -> Iterator[tuple[str, Row]]:
    prices, forecasts = generate_panel(seed)
    cases = {
        "index": (*generate_index(seed), {"target": "INDEX"}),
        "panel": (prices, forecasts, {}),
        "panel, market-neutral": (prices, forecasts, {"market_neutral": True}),
        "panel, long only": (prices, forecasts, {"long_only": True}),
        "panel, no skill": (generate_panel(seed, 0)[0], forecasts, {}),
    }
    for case, (prices, forecasts, options) in cases.items():
        result = backtest_forecasts(
            prices, forecasts, make_sizings(), vol_target=0.1, cap=100, **options
        )
        yield case, (result.summary.volatility / 0.1)[[LONG, "paper", "calibrated"]].to_dict()


def measure_panels(_: int, files: list[str]) -> Iterator[tuple[str, Row]]:
    for path in map(Path, files):
        prices = read_panel(path)
        result = run_backtest(prices, "gfnn-pooled", lag=1)
        sharpes = result.metrics.query("seed == 'ensemble'").set_index(["strategy", "rule"]).sharpe
        sharpe_difference = sharpes["gfnn-pooled"] - sharpes[LONG, "position"]
        uncapped = run_backtest(prices, "gfnn-pooled", lag=1, vol_target=0.1, cap=100).summary
        row = {
            LONG: sharpes[LONG, "position"],
            "paper": sharpe_difference["paper"],
            "calibrated": sharpe_difference["position"],
            "no cap": uncapped.sharpe["gfnn-pooled"] - uncapped.sharpe[LONG],
            "its volatility over the target": uncapped.volatility["gfnn-pooled"] / 0.1,
        }
        yield path.stem, row


def measure_speed(seed: int, _: list[str]) -> Iterator[tuple[str, Row]]:
    prices, forecasts = generate_planted_panel(seed, 0.04, 6400, 500)
    seconds = []

    def time_step(weights: pd.DataFrame, market: gf.Market, terms: gf.Terms) -> pd.DataFrame:
        start = time.process_time()
        sized = gf.calibrated()(weights, market, terms)
        seconds.append(time.process_time() - start)
        return sized

    time_step.__module__ = gf.calibrated.__module__  # as a built-in step, so that it is called once
    backtest_forecasts(prices, forecasts, {"calibrated": (gf.unscaled(), time_step)})
    yield "500 x 6,400", {"CPU seconds": seconds[0]}


# Each with the number of markets that it takes by default.
MEASURES = {
    measure_oracle: 10,
    measure_learned: 5,
    measure_noise: 30,
    measure_dying: 60,
    measure_volatility: 5,
    measure_panels: 1,
    measure_speed: 1,
}


def main() -> None:
    measure, seeds, inputs = parse_measure_arguments(MEASURES, __doc__, first_seed=1000)
    cases, rows = zip(*(row for seed in seeds for row in measure(seed, inputs)), strict=True)
    groups = pd.DataFrame(list(rows), list(cases)).groupby(level=0, sort=False)
    table = groups.mean().map("{:.3f}".format)
    if len(seeds) > 1:
        print(f"Means of {len(seeds)} markets, with standard errors.")
        table += groups.sem().map(" ({:.3f})".format)
    print(table.to_string())


if __name__ == "__main__":
    main()
