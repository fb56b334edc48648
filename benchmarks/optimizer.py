"""Portfolio construction against its peers. Times are process CPU seconds.

python benchmarks/optimizer.py peer            weights and time against cvxportfolio, 300 assets
python benchmarks/optimizer.py scaling         time for 300 to 3,000 assets
python benchmarks/optimizer.py planted         net Sharpe ratios of three sizings, same limits
python benchmarks/optimizer.py selection PYTHON PRICES MEMBERS FORECASTS
                                               a top 50 with 5 swaps on CSI300, against Qlib

`peer` needs the `benchmarks` extra. PYTHON and the files are as in baselines/qlib_peer.py.
"""

import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from planted_panel import generate_planted_panel

import gfbacktest as gf
from gfbacktest.portfolio.mean_variance import MeanVariance

MAX_TURNOVER, MAX_GROSS, SECTOR_COUNT = 0.25, 2, 10


def measure_seconds(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def make_problem(asset_count: int, test_days: int, seed: int = 0) -> tuple[pd.DataFrame, dict]:
    """Return planted prices, and the options of a run on their true forecasts."""
    prices, oracle = generate_planted_panel(seed, 0.04, 300 + test_days, asset_count)
    sectors = pd.DataFrame(
        {"sector": np.arange(asset_count) * SECTOR_COUNT // asset_count}, prices.columns
    )
    return prices, {
        "target": "all",
        "splits": False,
        "first_test": prices.index[300].date(),
        "instruments": "S" + sectors.astype(str),
        "fields": {"score": oracle},
        "delays": 0,
        "neutral": "sector",
        "max_weight": 6 / asset_count,
        "max_turnover": MAX_TURNOVER,
    }


def run_optimizer(prices: pd.DataFrame, options: dict) -> gf.Result:
    strategy = gf.Strategy(gf.Forecasts("score"), sizing=gf.Optimizer(0.1, cap=MAX_GROSS))
    return gf.backtest(prices, {"optimal": strategy}, **options)


def compare_with_cvxportfolio(test_days: int = 500) -> None:
    """Give cvxportfolio each day's expected returns, risk model and costs, as we estimated them."""
    import cvxportfolio as cvx

    prices, options = make_problem(375, test_days)
    prices = prices.dropna(axis=1)  # 300 assets that are listed throughout
    tickers, sectors = prices.columns, options["instruments"].loc[prices.columns]
    options |= {"instruments": sectors, "max_weight": 0.02}
    options["fields"] = {"score": options["fields"]["score"][tickers]}
    spy = mock.patch.object(
        MeanVariance, "make_policy", autospec=True, side_effect=MeanVariance.make_policy
    )
    with spy as make_policy:  # this first run also loads the compiled kernels
        run_optimizer(prices, options)
    result, our_seconds = measure_seconds(lambda: run_optimizer(prices, options))
    holdings = result.holdings("optimal")
    model, _, weights = make_policy.call_args.args

    dates = holdings.index
    objectives = [model.build_objective(row) for row in weights.index.get_indexer(dates)]

    def tabulate_objectives(name: str) -> pd.DataFrame:
        return pd.DataFrame([getattr(item, name) for item in objectives], dates, tickers)

    loadings = {
        date: pd.DataFrame(item.loadings, columns=tickers)
        for date, item in zip(dates, objectives, strict=True)
    }
    risk = cvx.FactorModelCovariance(F=pd.concat(loadings), d=tabulate_objectives("variance"))
    cost = cvx.TransactionCost(a=tabulate_objectives("buy_rate"), b=None)
    utility = cvx.ReturnsForecast(tabulate_objectives("expected_return")) - 0.5 * risk - cost
    turnover = pd.Series(MAX_TURNOVER, dates).mask(dates == dates[0], MAX_GROSS)
    limits = [cvx.MaxWeights(0.02), cvx.MinWeights(-0.02), cvx.LeverageLimit(MAX_GROSS)]
    limits += [cvx.TurnoverLimit(turnover / 2), cvx.FactorNeutral(pd.get_dummies(sectors) * 1.0)]
    policy = cvx.SinglePeriodOptimization(  # in basis points, to suit the solver's tolerances
        1e4 * utility, limits, include_cash_return=False, solver="CLARABEL"
    )
    returns = prices.pct_change().shift(-1).fillna(0).assign(cash=0.0)
    data = cvx.UserProvidedMarketData(returns, cash_key="cash", min_history=pd.Timedelta(0))
    simulator = cvx.MarketSimulator(market_data=data)
    peer, peer_seconds = measure_seconds(
        lambda: simulator.backtest(policy, dates[0], prices.index[-1])
    )
    difference = (peer.w_plus.loc[dates, tickers] - holdings).abs().max(axis=None)
    print(f"{len(tickers)} assets, {len(dates)} days; largest weight difference {difference:.1e}")
    print(
        f"cvxportfolio {peer_seconds:.1f} s; gf.backtest {our_seconds:.2f} s, with all estimation"
    )
    print(f"ratio {peer_seconds / our_seconds:.1f}")


def measure_scaling(test_days: int = 60) -> None:
    run_optimizer(*make_problem(30, 5))
    for asset_count in (300, 1000, 3000):
        problem = make_problem(asset_count, test_days)
        _, seconds = measure_seconds(lambda problem=problem: run_optimizer(*problem))
        print(f"{asset_count} assets: {1e3 * seconds / test_days:.0f} ms a day")


def compare_sizings(seeds: range = range(200, 210), test_days: int = 750) -> None:
    scale = gf.vol_target(0.1), gf.cap(MAX_GROSS)
    sizings = {
        "optimal": gf.Optimizer(0.1, cap=MAX_GROSS),
        "paper": (gf.smooth(20), gf.market_neutral(), *scale),
        "paper, unsmoothed": (gf.market_neutral(), *scale),
        "top and bottom 20": (gf.top(20, bottom=20), gf.cap(MAX_GROSS)),
    }
    strategies = {name: gf.Strategy(gf.Forecasts("score"), sizing=s) for name, s in sizings.items()}
    for cost_bps in (2, 10):
        rows = []
        for seed in seeds:
            prices, options = make_problem(100, test_days, seed)
            summary = gf.backtest(prices, strategies, cost_bps=cost_bps, **options).summary
            rows.append(summary["sharpe"][list(sizings)])
        table = pd.DataFrame(rows)
        lead = table.rsub(table["optimal"], axis=0)
        figures = {"sharpe": table.mean(), "lead": lead.mean(), "its error": lead.sem()}
        print(f"{cost_bps} bp\n{pd.DataFrame(figures).round(2)}")


def compare_with_qlib(
    python: str, prices_file: str, members_file: str, forecasts_file: str
) -> None:
    index, first_test, last_test = "SH000300", "2017-01-01", "2020-07-31"
    close = pd.read_parquet(prices_file).pivot(index="date", columns="ticker", values="close")
    close = close.astype(float).rename(columns=str)["2016":last_test].dropna(axis=1, how="all")
    forecasts = pd.read_parquet(forecasts_file).rename(columns={"forecast": "score"})

    def run_selection() -> gf.Result:
        return gf.backtest(
            close,
            {"top": gf.Strategy(gf.Forecasts("score"))},
            fields=forecasts,
            delays=0,
            max_ages=0,
            splits=False,
            target=sorted({*forecasts["ticker"]} & {*close}),
            first_test=first_test,
            top=50,
            max_swaps=5,
            lag=1,
            price_limit=0.095,
            cost_bps=5,
            sell_cost_bps=15,
        )

    run_selection()
    result, our_seconds = measure_seconds(run_selection)
    returns = result.returns()["top"]
    excess = 238 * (returns - close[index].pct_change()[returns.index]).mean()  # Qlib's year
    script = Path(__file__).parent / "baselines" / "qlib_peer.py"
    command = [python, script, prices_file, members_file, "--first-test", first_test]
    command += ["--last-test", last_test]
    scoring, peer = (
        json.loads(
            subprocess.check_output([*command, "--score", forecasts_file, *extra]).splitlines()[-1]
        )
        for extra in ([], ["--benchmark", index])
    )
    peer_seconds = peer["total_cpu_seconds"] - scoring["total_cpu_seconds"]
    print(f"net excess return a year: Qlib {peer['net_excess_return']:.2%}, ours {excess:.2%}")
    print(f"Qlib's backtest {peer_seconds:.1f} s; gf.backtest {our_seconds:.2f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    commands: dict[str, Callable[..., None]] = {
        "peer": compare_with_cvxportfolio,
        "scaling": measure_scaling,
        "planted": compare_sizings,
        "selection": compare_with_qlib,
    }
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
