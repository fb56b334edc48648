"""Joint constraints and the optimiser, checked against plain cvxpy formulations."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.portfolio import constraints, dual_newton, solver
from gfbacktest.portfolio.solver import FeasibleSet, Objective, SolverError, solve_rebalance

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TICKERS = [f"T{number:02}" for number in range(20)]
SECTORS = pd.DataFrame({"sector": [*"abcd"] * 5}, TICKERS)
OPTIONS = {"target": "all", "instruments": SECTORS, "first_test": "2015-03-02"}


@pytest.fixture(scope="module")
def panel():
    """Prices with a common factor, on which `forecast_reversal` has skill."""
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.01, (130, 20))
    returns = noise - 0.3 * np.roll(noise, 1, axis=0)
    returns += rng.normal(0, 0.01, (130, 1)) * np.linspace(0.5, 1.5, 20)
    return (1 + pd.DataFrame(returns, pd.bdate_range("2015", periods=130), TICKERS)).cumprod()


def forecast_reversal(market):
    return -market.close.ffill().pct_change()


def run_strategy(prices, sizing=None, limits=None, **options):
    strategy = gf.Strategy(forecast_reversal, sizing=sizing, constraints=limits)
    run = gf.backtest(prices, {"s": strategy}, **OPTIONS | options).run
    return run, run.compute_ledger("s")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["dual", "piqp"])
def test_the_solver_equals_a_plain_formulation(method, seed, monkeypatch):
    if method == "dual":
        monkeypatch.delattr(solver, "_solve_with_piqp")
    else:
        monkeypatch.setattr(dual_newton, "solve_dual", lambda *arguments: (None, False))
    rng = np.random.default_rng(seed)
    holdings = rng.normal(0, 0.05, 30) * (rng.random(30) < 0.7)
    rates = rng.uniform(0, 0.02, (4, 30))
    variance, impact, loadings = rng.uniform(1, 2, 30), rng.random(30), rng.normal(0, 0.5, (3, 30))
    objective = Objective(rng.normal(0, 0.1, 30), variance, loadings, *rates, impact)
    lower, upper = np.full(30, -0.08), np.full(30, 0.06)
    lower[:2] = upper[:2] = holdings[0], 0
    exposures = rng.normal(size=(2, 30))
    rows = np.array([-np.inf, -np.inf, 0, -0.01]), np.array([0.8, 0.9, 0, 0.01])
    actual = solve_rebalance(objective, FeasibleSet(lower, upper, exposures, *rows), holdings)

    w = cp.Variable(30)
    trade = w - holdings
    risk = variance @ w**2 + cp.sum_squares(loadings @ w) + impact @ trade**2
    amounts = cp.pos(trade), cp.neg(trade), cp.pos(w), cp.neg(w)
    cost = sum(rate @ amount for rate, amount in zip(rates, amounts, strict=True))
    limits = [w >= lower, w <= upper, cp.norm1(trade) <= 0.8, cp.norm1(w) <= 0.9]
    limits += [exposures[0] @ w == 0, cp.abs(exposures[1] @ w) <= 0.01]
    cp.Problem(cp.Maximize(objective.expected_return @ w - risk / 2 - cost), limits).solve(
        "CLARABEL"
    )
    np.testing.assert_allclose(actual, w.value, atol=2e-5)


@pytest.mark.parametrize("sizing", ["paper", "calibrated", "optimal"])
def test_limits_hold_jointly_after_any_sizing(sizing, panel):
    size = pd.DataFrame(np.tile(np.linspace(-1e9, 3e9, 20), (130, 1)), panel.index, TICKERS)
    limits = {"max_weight": 0.06, "neutral": "sector,beta,size", "max_turnover": 0.25, "cap": 0.8}
    strategy = {"s": gf.Strategy(forecast_reversal)}
    run = gf.backtest(
        panel, strategy, sizing=sizing, fields={"size": size}, **OPTIONS, **limits
    ).run
    ledger, records = run.compute_ledger("s"), run.extras["s", "constraints"]
    assert 0.05 < ledger.held.abs().max(axis=None) <= 0.06 + 1e-7
    assert ledger.held.abs().sum(axis=1).max() <= 0.8 + 1e-6
    assert ledger.traded.sum(axis=1).iloc[1:].max() <= 0.25 + 1e-6
    assert ledger.held.T.groupby(SECTORS["sector"]).sum().abs().max(axis=None) < 1e-6
    assert (ledger.held @ size.iloc[0]).abs().max() < 1e-6 * 3e9
    assert records["exposure:beta"].abs().max() < 1e-6
    np.testing.assert_allclose(records["turnover"][:-1], ledger.traded.sum(axis=1), atol=1e-9)
    assert records["binds:max_weight"].any()


def test_the_result_is_the_nearest_feasible_portfolio(panel):
    steps = gf.top(5, bottom=5)
    target = run_strategy(panel, steps)[1].held.iloc[0].to_numpy()
    limits = gf.Constraints(max_weight=0.15, max_exposure={"sector": 0.05})
    run, ledger = run_strategy(panel, steps, limits)
    w, groups = cp.Variable(20), pd.get_dummies(SECTORS).to_numpy(float).T
    bounds = [cp.abs(w) <= 0.15, cp.abs(groups @ w) <= 0.05]
    cp.Problem(cp.Minimize(cp.sum_squares(w - target)), bounds).solve("CLARABEL")
    np.testing.assert_allclose(ledger.held.iloc[0], w.value, atol=1e-5)
    expected = target @ w.value / np.linalg.norm(target) / np.linalg.norm(w.value)
    actual = run.extras["s", "constraints"]["transfer_coefficient"].iloc[0]
    assert actual == pytest.approx(expected, abs=1e-4)


def test_turnover_is_relaxed_first_and_frozen_holdings_are_fixed(panel):
    prices = panel.copy()
    prices.iloc[60:64, 1] = np.nan
    prices.iloc[80:, 0] *= 1.3
    limits = gf.Constraints(max_weight=0.05, max_turnover=0.002)
    run, ledger = run_strategy(prices, lambda weights, market: 0 * weights + 0.1, limits)
    assert not ledger.traded.loc[prices.index[60:64], "T01"].any()
    assert ledger.held.drop(columns="T01").max(axis=None) <= 0.05 + 1e-7
    (note,) = [note for note in run.manifest.notes if note.code == "constraints.turnover_relaxed"]
    turnover = ledger.traded.sum(axis=1).iloc[1:]
    exceeded = turnover.index[turnover > 0.002 + 1e-6].strftime("%Y-%m-%d")
    assert f"{prices.index[80]:%Y-%m-%d}" in exceeded
    assert set(exceeded) == set(note.values["dates"]) - {f"{prices.index[-1]:%Y-%m-%d}"}


def test_a_frozen_sector_relaxes_only_its_own_exposure(panel):
    prices = panel.copy()
    prices.iloc[62, ::4] = np.nan
    run, ledger = run_strategy(prices, limits=gf.Constraints(neutral="sector"), rebalance="weekly")
    exposures = ledger.held.T.groupby(SECTORS["sector"]).sum()
    assert exposures[prices.index[62]].drop("a").abs().max() < 1e-6
    (note,) = [note for note in run.manifest.notes if note.code == "constraints.exposure_relaxed"]
    assert note.values["dates"] == [f"{prices.index[62]:%Y-%m-%d}"]


@pytest.mark.parametrize(
    ("sizing", "limits", "cause"),
    [
        (gf.long_only(), {"neutral": "sector"}, "long-only portfolio cannot be sector-neutral"),
        (
            gf.Optimizer(long_only=True),
            {"max_weight": 0.01},
            "20 eligible.*full investment.*at most 1%",
        ),
        (None, {"neutral": "sectr"}, "Did you mean 'sector'"),
        (None, {"max_turnover": -1}, "max_turnover of Constraints cannot be -1"),
        (gf.Optimizer, {}, r"Call it, as in Optimizer\(\)"),
        ((gf.Optimizer(), gf.smooth(5)), {}, "cannot follow"),
    ],
)
def test_contradictory_limits_are_named(sizing, limits, cause, panel):
    with pytest.raises(gf.UserError, match=cause):
        run_strategy(panel, sizing, gf.Constraints(**limits))


def test_a_solver_failure_stops_the_run(panel, monkeypatch):
    def fail_to_converge(*arguments):
        raise SolverError("PIQP_MAX_ITER_REACHED")

    monkeypatch.setattr(constraints, "solve_rebalance", fail_to_converge)
    with pytest.raises(gf.UserError, match=r"solver failed on 2015-03-02 \(PIQP_MAX_ITER"):
        run_strategy(panel, gf.Optimizer())


def test_the_optimiser_meets_its_volatility_and_trades_less_at_a_higher_cost(panel):
    free, costly = (run_strategy(panel, gf.Optimizer(0.05), cost_bps=bps)[1] for bps in (0, 30))
    assert free.gross_return.std() * 252**0.5 == pytest.approx(0.05, rel=0.35)
    assert free.net_return.mean() > 0.3 * free.net_return.std()
    assert costly.traded.sum(axis=None) < 0.5 * free.traded.sum(axis=None)
    assert costly.held.sum(axis=1).abs().max() < 1e-6


def test_a_long_only_optimiser_is_neutral_relative_to_its_benchmark(panel):
    benchmark = pd.Series(np.arange(1, 21), TICKERS)
    ledger = run_strategy(panel, gf.Optimizer(benchmark=benchmark), neutral="sector")[1]
    assert ledger.held.min(axis=None) >= 0
    active = (ledger.held - benchmark / 210).T.groupby(SECTORS["sector"]).sum()
    assert active.abs().max(axis=None) < 1e-6


@pytest.mark.parametrize("options", [{}, {"lag": 1, "rebalance": "weekly"}], ids=str)
def test_later_prices_change_no_optimised_position(options, panel):
    options = OPTIONS | options | {"sizing": "optimal", "neutral": "beta", "max_turnover": 0.5}
    strategy = {"s": gf.Strategy(forecast_reversal)}
    positions = gf.backtest(panel, strategy, **options).run.get_table("s")["position"]
    for day in panel.index[[62, 90]]:
        signal = gf.signal(panel[:day], strategy, **options)
        np.testing.assert_allclose(signal["position"], positions.loc[day], atol=1e-7)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("long_only", [False, True])
def test_the_optimiser_holds_nothing_before_it_has_a_risk_estimate(long_only, panel):
    optimizer = gf.Optimizer(long_only=long_only)
    held = run_strategy(panel[:30], optimizer, first_test=panel.index[3].date())[1].held
    assert not held[: panel.index[9]].any(axis=None)
    assert held.iloc[-1].any()
