"""Qlib's public benchmark: `gfnn-deep`, its ablations and Qlib's own model on one panel.

    python benchmarks/qlib.py PRICES MEMBERS [MODEL...] [--qlib-python PATH]

PRICES is a long parquet file of adjusted bars, and MEMBERS is the index's membership. The label is
close(t+2) / close(t+1) - 1. Each model runs as a whole command on one core, without the cache.
The ensemble of its three seeds is scored, and so is each seed.

PATH is the Python of an environment with Qlib (see baselines/qlib_peer.py). With it, Qlib's code
also scores each model and runs its top-50 backtest, and two more MODELs are available: `qlib`, its
Alpha158 LightGBM, and `features`, which times Alpha158 against `gf.compute_ohlcv_features`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

PEER = Path(__file__).parent / "baselines" / "qlib_peer.py"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
PLUGIN = """
import gfbacktest as gf
{definition}
model = gf.Learned(estimator, features=gf.compute_ohlcv_features, pooled=True, label="relative",
                   warm_start=True)
strategy = gf.Strategy(model, sizing=gf.calibrated())
"""
NO_FACTOR_LAYER = """
from gfbacktest.nets import CrossSectionalRegressor
estimator = CrossSectionalRegressor().set_params(factors=0)
"""
# It learns the mean of gfnn-deep's targets, and each fold refits it on all known rows.
LIGHTGBM = """
import lightgbm
from sklearn.base import BaseEstimator, RegressorMixin
from gfbacktest.nets.correlation import Correlation

class Boosting(RegressorMixin, BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y, rows):
        params = dict(learning_rate=0.05, num_leaves=63, max_bin=63, min_data_in_leaf=200,
                      feature_fraction=0.2, lambda_l2=100, num_threads=1, verbose=-1)
        target = Correlation((1, 2, 5)).build_targets(y, rows)[:, :-1].mean(1)
        data = lightgbm.Dataset(X, target)
        self.booster_ = lightgbm.train(params | {"seed": self.random_state}, data, 300)
        return self

    def predict(self, X):
        return self.booster_.predict(X, num_threads=1) / 100

estimator = Boosting()
"""
PLUGINS = {
    "no-factor-layer": PLUGIN.format(definition=NO_FACTOR_LAYER),
    "lightgbm-ohlcv": PLUGIN.format(definition=LIGHTGBM),
}
OUR_FEATURES = """
import sys, time, pandas as pd, gfbacktest as gf
bars = pd.read_parquet(sys.argv[1]).set_index(["date", "ticker"]).unstack().astype(float)
fields = {name: bars[name] for name in ("open", "high", "low", "close", "volume")}
close = fields["close"]
fields["returns"] = close / close.ffill().shift() - 1
fields["members"] = pd.read_parquet("members.parquet")
market = gf.Market(fields, list(close), list(close), 252)
gf.compute_ohlcv_features(market.until(close.index[9]))  # loads the compiled kernels
start = time.process_time()
gf.compute_ohlcv_features(market)
print(time.process_time() - start)
"""
QLIB_FEATURES = """
import pathlib, runpy, sys, tempfile, time, pandas as pd
peer = runpy.run_path(sys.argv[3])
with tempfile.TemporaryDirectory() as directory:
    tables = pd.read_parquet(sys.argv[1]), pd.read_csv(sys.argv[2])
    dates = peer["write_qlib_directory"](*tables, pathlib.Path(directory))
    peer["qlib"].init(provider_uri=directory, region="cn", kernels=1, logging_level=40)
    start = time.process_time()
    peer["Alpha158"]("members", dates[0], dates[-1], infer_processors=[], learn_processors=[])
    print(time.process_time() - start)
"""


def run_process(directory: Path, *arguments: object) -> tuple[str, dict[str, float]]:
    """Return the last line of output, and the CPU seconds and peak gigabytes of the process."""
    with (directory / "output").open("w+") as output:
        command, environment = list(map(str, arguments)), os.environ | ONE_THREAD
        with subprocess.Popen(command, cwd=directory, env=environment, stdout=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{text}")
    cost = {"cpu_seconds": usage.ru_utime + usage.ru_stime}
    cost["gigabytes"] = usage.ru_maxrss * 1024 / 1e9
    return text.strip().rpartition("\n")[2], cost


def read_membership(path: Path, close: pd.DataFrame) -> pd.DataFrame:
    is_member = pd.DataFrame(False, close.index, close.columns)
    for ticker, start, last in pd.read_csv(path).iloc[:, :3].itertuples(index=False):
        if ticker in close:
            is_member.loc[start : None if pd.isna(last) else last, ticker] = True
    return is_member


def score_forecasts(
    forecasts: pd.DataFrame, close: pd.DataFrame, is_member: pd.DataFrame, limit: float
) -> dict[str, float]:
    """Also score without the rows whose entry close, on day t+1, is at the price limit."""
    labels = (close.shift(-2) / close.shift(-1) - 1).where(is_member)
    at_limit = (close / close.ffill().shift() - 1).abs().shift(-1) >= limit
    scores = {}
    for prefix, table in (("", labels), ("tradable_", labels.mask(at_limit))):
        realized = table.reindex_like(forecasts).where(forecasts.notna()).dropna(how="all")
        predicted = forecasts.reindex_like(realized).where(realized.notna())
        scores[f"{prefix}ic"] = predicted.corrwith(realized, axis=1).mean()
        ranks = predicted.rank(axis=1), realized.rank(axis=1)
        scores[f"{prefix}rank_ic"] = ranks[0].corrwith(ranks[1], axis=1).mean()
    return scores


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("prices", "members"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("models", nargs="*", default=["gfnn-deep"], help=", ".join(PLUGINS))
    parser.add_argument("--qlib-python", type=lambda text: Path(text).absolute())
    parser.add_argument("--first-test", default="2017-01-01")
    parser.add_argument("--last-test", default="2020-07-31")
    parser.add_argument("--index", default="SH000300", help="the benchmark's ticker, if in PRICES")
    parser.add_argument("--closes", default="15:00 Asia/Shanghai")
    parser.add_argument("--price-limit", type=float, default=0.095)
    parser.add_argument("--run-options", default="", help='more options, as in "--device cuda"')
    arguments = parser.parse_args()
    if {"qlib", "features"} & set(arguments.models) and not arguments.qlib_python:
        parser.error("qlib and features need --qlib-python.")
    return arguments


def run_benchmark(options: argparse.Namespace, directory: Path) -> None:
    import gfbacktest as gf

    close = pd.read_parquet(options.prices).pivot(index="date", columns="ticker", values="close")
    is_member = read_membership(options.members, close)
    is_member.to_parquet(directory / "members.parquet")
    command, files = [sys.executable, "-m", "gfbacktest"], [options.prices, options.members]
    peer = [options.qlib_python, PEER, *files, "--first-test", options.first_test]
    peer += ["--last-test", options.last_test]
    peer += ["--benchmark", options.index] if options.index in close else []
    importing = directory, *command, "data", "import"
    run_process(*importing, options.prices, "--adjusted", "--closes", options.closes)
    run_process(*importing, options.members, "--kind", "members", "--name", "index")
    run_options = f"--target all --members index --lag 1 --first-test {options.first_test} --jobs 1"
    run_options += f" --no-cache --out run {options.run_options}"

    for model in options.models:
        if model == "features":
            ours, _ = run_process(directory, sys.executable, "-c", OUR_FEATURES, options.prices)
            theirs, _ = run_process(directory, peer[0], "-c", QLIB_FEATURES, *files, PEER)
            print(f"features: {float(ours):.1f} CPU seconds; Alpha158: {float(theirs):.1f}")
            continue
        path, line, tables = directory / "forecasts.parquet", "{}", {}
        if model == "qlib":
            line, cost = run_process(directory, *peer, "--output", path)
            tables["ensemble"] = pd.read_parquet(path)
        else:
            name = f"{model}.py" if model in PLUGINS else model
            if model in PLUGINS:
                (directory / name).write_text(PLUGINS[model])
            _, cost = run_process(directory, *command, "run", name, *run_options.split())
            daily = gf.load(directory / "run").daily.rename(columns={"target": "ticker"})
            daily = daily[(daily.strategy == model) & (daily.date <= options.last_test)]
            for seed, rows in daily.groupby("seed", observed=True):
                tables[seed] = rows[["date", "ticker", "forecast"]].dropna()
            tables["ensemble"].to_parquet(path)
            if options.qlib_python:
                line, _ = run_process(directory, *peer, "--score", path)
        by_qlib = {f"qlib_{key}": value for key, value in json.loads(line).items()}
        for seed, table in tables.items():
            forecasts = table.pivot(index="date", columns="ticker", values="forecast")
            scores = score_forecasts(forecasts, close, is_member, options.price_limit)
            scores |= by_qlib | cost if seed == "ensemble" else {}
            figures = " ".join(f"{key}={value:.4g}" for key, value in scores.items())
            print(f"{model}, {seed}: {figures}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        run_benchmark(parse_arguments(), Path(name))
