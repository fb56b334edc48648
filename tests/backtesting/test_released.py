"""From the same first test day, one target's results are those of release 0.1.0.

expected.parquet holds what that release gave for `compute_figures` of each case. On these features,
that release's gfnn depended on BLAS rounding, so its four rows come from release 0.1.0 with the
stabilisations of `models/statistical/` (eigenvector signs, whitening, ICA) applied.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import gfbacktest as gf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
METRICS = [
    *("annual_return", "cagr", "volatility", "sharpe", "gross_sharpe", "sortino", "max_drawdown"),
    *("calmar", "alpha", "beta", "turnover", "traded", "average_position", "days"),
    *("directional_accuracy", "up_days", "ic", "rank_ic", "oos_r2"),
]
DAILY = ["forecast", "realized", "scaled", "position", "gross_return", "net_return"]


def compute_trend(market):
    return market.close.pct_change(20)


def halve_weights(weights, market):
    return weights / 2


PLUGINS = {
    "trend": gf.Strategy(compute_trend),
    "own-sizing": gf.Strategy(
        compute_trend, sizing=[halve_weights, gf.smooth(3)], rebalance="weekly"
    ),
    "week": gf.Strategy(gf.Learned(Ridge(), {"alpha": gf.Log(1, 1e3)}, horizon=5)),
}
CASES = {
    "rule": ({"trend": PLUGINS["trend"]}, {}),
    "plugins": (PLUGINS, {"seeds": 2}),
    "terms": (PLUGINS, {"lag": 1, "cost_bps": 7, "risk_free": 3, "long_only": True}),
    "monthly": (PLUGINS, {"rebalance": "monthly", "expanding": True, "vol_target": 0, "cap": 0.5}),
    "statistical": (["gfnn", "lasso", "ar"], {}),
    "networks": (["pca-nn-pca-add", "spca-nn-spca-add"], {"test": 200}),
}


def compute_figures(case):
    strategies, options = CASES[case]
    returns = np.random.default_rng(5).normal(3e-4, 0.01, (400, 4))
    dates = pd.bdate_range("2015-01-05", periods=400)
    prices = 100 * (1 + pd.DataFrame(returns, dates, ["A", "B", "C", "SPY"])).cumprod()
    small_options = {"train": 100, "valid": 30, "test": 60, "seeds": 1, "trials": 2, "jobs": 1}
    options = {"first_test": "2016-01-15", **small_options, **options}
    if options.get("long_only"):  # that release did not apply it to a strategy's own sizing
        unlimited = tabulate_result(
            gf.backtest(prices, strategies, **options | {"long_only": False})
        )
        figures = tabulate_result(gf.backtest(prices, strategies, **options))
        figures.loc[["own-sizing"]] = unlimited.loc[["own-sizing"]]
        return figures
    return tabulate_result(gf.backtest(prices, strategies, **options))


def tabulate_result(result):
    daily = result.daily.groupby(["strategy", "seed"])[DAILY]
    sums = daily.apply(lambda days: days.mul(np.linspace(1, 2, len(days)), axis=0).sum())
    return result.metrics.set_index(["strategy", "seed", "rule"])[METRICS].join(sums).sort_index()


@pytest.mark.parametrize("case", CASES)
def test_a_single_target_keeps_its_results(case):
    expected = pd.read_parquet(Path(__file__).with_name("released.parquet")).loc[case]
    # Networks train in single precision, which rounds differently on another processor.
    tolerance = {"networks": 2e-2, "statistical": 1e-6}.get(case, 1e-9)
    figures = compute_figures(case)
    if case == "terms":  # under a lag, `position` now drifts from the fill, not from the decision
        assert figures.loc["own-sizing", "position"].tolist() == pytest.approx(
            [-4.324673984560] * 2
        )
        figures.loc[["own-sizing"], "position"] = expected.loc[["own-sizing"], "position"]
    pd.testing.assert_frame_equal(figures, expected, rtol=tolerance, atol=tolerance / 10)
