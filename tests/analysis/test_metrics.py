import empyrical
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import r2_score

from gfbacktest.analysis import metrics
from gfbacktest.analysis.correlation import compute_pearson, compute_spearman, rank_rows
from gfbacktest.portfolio.costs import Costs
from gfbacktest.portfolio.execution import Execution


def simulate_ledger(weights, returns, rate=0.0, cost_bps=0):
    returns = returns.to_frame("X")
    weights = pd.DataFrame({"X": weights}, returns.index, dtype=float)
    status, rate = pd.DataFrame(0, returns.index, ["X"]), pd.Series(rate, returns.index)
    execution = Execution((1 + returns).cumprod(), status, rate, 252, returns.index[0])
    return execution.simulate(weights, Costs.from_options({"cost_bps": cost_bps}))


def test_correlations_by_row_agree_with_pandas_on_ties_and_gaps():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 30, 12)).round(1)
    first[rng.random(first.shape) < 0.2] = second[rng.random(first.shape) < 0.2] = np.nan
    for actual, method in ((compute_pearson, "pearson"), (compute_spearman, "spearman")):
        expected = pd.DataFrame(first).corrwith(pd.DataFrame(second), axis=1, method=method)
        np.testing.assert_allclose(actual(first, second), expected, atol=1e-12)


def test_ranks_agree_with_scipy_on_zeros_infinities_and_gaps():
    cells = [np.nan, -np.inf, -0.5, -0.0, 0.0, 0.25, 0.5, np.inf]
    values = np.random.default_rng(0).choice(cells, (50, 40))
    values[:3] = [[0], [np.nan], [np.inf]]
    expected = stats.rankdata(values, axis=1, nan_policy="omit")
    np.testing.assert_array_equal(rank_rows(values), expected)


def test_metrics_of_known_series():
    assert metrics.compute_cagr(pd.Series([2 ** (1 / 252) - 1] * 252), 252) == pytest.approx(1)
    assert metrics.compute_sharpe(pd.Series([0.01, -0.01, 0.02, 0]), 252) == pytest.approx(6.148170)
    assert metrics.compute_drawdown(pd.Series([-0.1, -1 / 6])).min() == pytest.approx(-0.25)


def test_undefined_metrics_are_nan():
    assert np.isnan(metrics.compute_sharpe(pd.Series([0.1 / 3] * 77), 252))
    from_a_file = pd.Series(100 * 1.001 ** np.arange(99)).round(6).pct_change()
    assert np.isnan(metrics.compute_sharpe(from_a_file, 252))
    assert np.isnan(metrics.Moments.from_values([0.01, 0.02]).compute_sortino(252))
    realized = pd.DataFrame({"X": [0.01, -0.02, 0.03, 0.0]})
    skill = metrics.compute_forecast_metrics(realized * 0 + 0.1, realized, realized * np.nan)
    assert np.isnan([skill["ic"], skill["rank_ic"], skill["oos_r2"]]).all()
    assert skill["directional_accuracy"] == skill["up_days"] == 0.5


def test_performance_agrees_with_empyrical(prices):
    returns, rate = prices["SPY"].pct_change()[1:], 1e-4
    weights = np.random.default_rng(1).uniform(-1, 2, len(returns))
    ledger = simulate_ledger(weights, returns, rate, cost_bps=2)
    net, benchmark = ledger.net_return, simulate_ledger(1, returns).net_return
    figures = metrics.compute_performance(ledger, benchmark, 252)
    alpha, beta = empyrical.alpha_beta(net, benchmark, risk_free=rate)
    expected = {
        "cagr": empyrical.cagr(net),
        "volatility": empyrical.annual_volatility(net),
        "sharpe": empyrical.sharpe_ratio(net, risk_free=rate),
        "gross_sharpe": empyrical.sharpe_ratio(ledger.gross_return, risk_free=rate),
        "sortino": empyrical.sortino_ratio(net, required_return=rate),
        "max_drawdown": empyrical.max_drawdown(net),
        "calmar": empyrical.calmar_ratio(net),
        "alpha": ((1 + alpha) ** (1 / 252) - 1) * 252,  # theirs is compounded
        "beta": beta,
        "tracking_error": empyrical.annual_volatility(net - benchmark),
        "information_ratio": empyrical.excess_sharpe(net, benchmark) * 252**0.5,
        "annual_return": net.mean() * 252,
        "turnover": np.abs(np.diff(weights[:-1], prepend=0)).mean(),
        "average_position": np.abs(weights[:-1]).mean(),
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_skill_agrees_with_scipy_and_scikit_learn():
    realized, error = np.random.default_rng(2).normal(size=(2, 200))
    forecast = 0.3 * (realized + error)
    frames = (pd.DataFrame({"X": x}) for x in (forecast, realized, [realized.mean()] * 200))
    skill = metrics.compute_forecast_metrics(*frames)
    assert skill["ic"] == pytest.approx(stats.pearsonr(forecast, realized).statistic)
    assert skill["rank_ic"] == pytest.approx(stats.spearmanr(forecast, realized).statistic)
    assert skill["oos_r2"] == pytest.approx(r2_score(realized, forecast))
    assert skill["directional_accuracy"] == np.mean(forecast * realized > 0)


def test_benchmark_against_itself_and_against_a_rate(prices):
    returns = prices["SPY"].pct_change()[1:]
    plain, financed = (
        metrics.compute_performance(ledger, ledger.net_return, 252)
        for ledger in (simulate_ledger(1, returns), simulate_ledger(1, returns, rate=3.95e-5))
    )
    assert (financed["alpha"], financed["beta"]) == pytest.approx((0, 1))
    assert (financed["cagr"], financed["max_drawdown"]) == (plain["cagr"], plain["max_drawdown"])
    assert financed["sharpe"] < plain["sharpe"]


def test_metrics_after_ruin(prices):
    returns = prices["SPY"].pct_change()[1:]
    returns.iloc[100] = -0.7
    ledger = simulate_ledger(2, returns)
    figures = metrics.compute_performance(ledger, ledger.net_return, 252)
    assert (figures["cagr"], figures["max_drawdown"], figures["days"]) == (-1, -1, 100)
