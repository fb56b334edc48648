"""The factor screen against alphalens-reloaded, and its false discoveries on noise.

python benchmarks/screen.py alphalens OHLCV.parquet MEMBERS.csv [--factors N]
python benchmarks/screen.py noise [--screens N]
"""

import argparse
import contextlib
import io
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

import gfbacktest as gf
from gfbacktest.cli import main as run_command
from gfbacktest.config import parse_settings
from gfbacktest.data.store.store import Store
from gfbacktest.screening.panel import FactorPanel, build_panel
from gfbacktest.screening.tables import ScreenTables

HORIZONS = (1, 5, 21)


def run_alphalens(factor: pd.Series, closes: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Compute rank ICs, quantile returns and turnover: a part of what the screen computes."""
    from alphalens import performance, utils

    with contextlib.redirect_stdout(io.StringIO()):
        data = utils.get_clean_factor_and_forward_returns(
            factor, closes, periods=HORIZONS, filter_zscore=None, max_loss=1
        )
    quantiles = data["factor_quantile"]
    turnover = {
        horizon: sum(performance.quantile_turnover(quantiles, q, horizon) for q in (1, 5)) / 2
        for horizon in HORIZONS
    }
    means = performance.mean_return_by_quantile(data, by_date=True)[0]
    return {
        "rank_ic": performance.factor_information_coefficient(data),
        "spread": means.loc[5] - means.loc[1],
        "turnover": pd.DataFrame(turnover),
    }


def select_factor(panel: FactorPanel, index: int) -> pd.Series:
    rows = panel.sample.rows
    levels = panel.closes.index[rows.dates], panel.closes.columns[rows.assets]
    return pd.Series(panel.sample.x[:, index], pd.MultiIndex.from_arrays(levels), float).dropna()


def compare_with_alphalens(prices: Path, members: Path, factor_count: int) -> None:
    from gfbacktest.screening.daily import DailyStatistics

    with tempfile.TemporaryDirectory() as workspace:
        for arguments in (
            [prices, "--adjusted", "--closes", "15:00 Asia/Shanghai"],
            [members, "--kind", "members", "--name", "index"],
        ):
            command = ["--workspace", workspace, "data", "import", *map(str, arguments)]
            result = CliRunner().invoke(run_command, command)
            assert not result.exit_code, result.output
        dataset = Store(Path(workspace) / "data").read_dataset()
        settings = parse_settings({"members": next(iter(dataset.members))})
        start = time.process_time()
        panel = build_panel(dataset, None, settings, None, Path(workspace), None)
    screen = ScreenTables.from_panel(panel, HORIZONS)
    seconds = time.process_time() - start
    names = screen.summary["rank_ic"].dropna().index.unique("factor")
    print(f"The screen, features included: {seconds:.1f} s for {len(names)} factors")

    daily, peer_seconds, differences = DailyStatistics(panel, HORIZONS), [], []
    candidates = np.flatnonzero(np.isin(panel.sample.feature_names, names))
    for index in np.random.default_rng(0).permutation(candidates)[:factor_count]:
        factor, start = select_factor(panel, index), time.process_time()
        expected = run_alphalens(factor, panel.closes)
        peer_seconds.append(time.process_time() - start)
        # alphalens omits dates on which tied values make quantile edges equal, and the last 21.
        errors = {}
        for name, frame in expected.items():
            actual = pd.DataFrame(getattr(daily, name)[:, :, index], panel.closes.index)
            errors[name] = np.abs(actual.reindex(frame.index).to_numpy() - frame.to_numpy()).ravel()
        differences.append(pd.concat({n: pd.Series(e).dropna() for n, e in errors.items()}))
    errors = pd.concat(differences).groupby(level=0)
    print(
        pd.DataFrame(
            {"max": errors.max(), "share over 1e-9": errors.agg(lambda e: (e > 1e-9).mean())}
        )
    )
    estimate = np.mean(peer_seconds) * len(names)
    print(f"alphalens: {np.mean(peer_seconds):.1f} s a factor, over {len(peer_seconds)} factors")
    print(f"For all factors: {estimate:.0f} s, or {estimate / seconds:.0f} times the screen's")


def count_false_discoveries(screen_count: int) -> None:
    """Screen the built-in features of fat-tailed returns with unequal volatilities."""
    count, dates = 0, pd.bdate_range("2015-01-05", periods=500)
    for seed in range(screen_count):
        rng = np.random.default_rng(seed)
        shocks = rng.standard_t(8, (len(dates), 50)) + rng.standard_normal((len(dates), 1))
        returns = pd.DataFrame(shocks * rng.uniform(0.005, 0.02, 50), dates).add_prefix("T")
        screen = gf.screen_factors((1 + returns).cumprod(), splits=False)
        count += screen.summary["significant"].any()
    print(f"{count} of {screen_count} screens of noise call a factor significant")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=["alphalens", "noise"])
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--factors", type=int, default=5, help="how many alphalens is timed on")
    parser.add_argument("--screens", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.task == "noise":
        count_false_discoveries(arguments.screens)
    else:
        compare_with_alphalens(*arguments.paths, factor_count=arguments.factors)


if __name__ == "__main__":
    main()
