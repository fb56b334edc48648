import math
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.analysis.metrics import compute_sharpe
from gfbacktest.data.market import Market, compute_returns
from gfbacktest.errors import UserError
from gfbacktest.portfolio.costs import Costs
from gfbacktest.portfolio.risk import SHRINKAGE, estimate_risk_model
from gfbacktest.portfolio.sizing import Terms
from gfbacktest.portfolio.sizing.calibrated import calibrated, kernels, posterior

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
START, FIRST_TEST = 100, 160
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of targets that start late


def make_costs(**options):
    return Costs.from_options(options)


def make_planted_market(rows=1200, targets=8, ic=0.1, memory=5, seed=0, freq="B"):
    """Closes that share a rising factor, and the true forecasts of their own next returns."""
    rng = np.random.default_rng(seed)
    dates, names = pd.date_range("2000-01-03", periods=rows, freq=freq), [*"ABCDEFGH"[:targets]]
    signal = (
        pd.DataFrame(rng.standard_normal((rows, targets)), dates, names).ewm(span=memory).mean()
    )
    forecasts = 0.01 * signal / signal.std()
    noise = rng.normal(4e-4, 0.007, (rows, 1)) + rng.normal(0, 0.01, (rows, targets))
    return (1 + noise + ic * forecasts.shift().fillna(0)).cumprod(), forecasts


def size_forecasts(close, forecasts, step=None, periods=252, fields=None, **changes):
    fields = {"close": close, "returns": compute_returns(close)} | (fields or {})
    market = Market(fields, [*close], [*close], periods)
    terms = Terms(
        costs=make_costs(cost_bps=2),
        lag=0,
        fill="close",
        horizon=1,
        first_test=close.index[FIRST_TEST],
        rebalance="daily",
        smooth=20,
        vol_target=0.1,
        cap=100,
        long_only=False,
        market_neutral=False,
    )
    return (step or calibrated())(forecasts.iloc[START:], market, replace(terms, **changes))


def compute_portfolio_returns(close, weights):
    return (weights.shift() * compute_returns(close)).sum(axis=1).iloc[FIRST_TEST + 1 :]


def compute_momentum(market):
    return market.close.pct_change(5)


@pytest.fixture(scope="module")
def trending():
    """Prices on which momentum works, with a late listing, a halt and an early end."""
    rng = np.random.default_rng(1)
    shocks = pd.DataFrame(rng.normal(2e-4, 0.01, (700, 5)), pd.bdate_range("2015", periods=700))
    close = (1 + shocks + 0.5 * shocks.rolling(5).mean().shift().fillna(0)).cumprod()
    close.iloc[:400, 0] = close.iloc[300:310, 1] = close.iloc[550:, 2] = np.nan
    return close.set_axis([*"ABCDE"], axis=1)


def test_it_keeps_most_of_a_true_edge():
    market = runpy.run_path(BENCHMARKS / "planted_market.py")["generate_planted_market"]
    sharpe_ratios = []
    for seed in range(4):
        prices, oracle = market(seed, 0.25, 3000)
        close, forecasts = prices[["INDEX"]], oracle.to_frame("INDEX")
        weights = size_forecasts(close, forecasts, costs=make_costs()).weights
        sharpe_ratios.append(
            compute_sharpe(compute_portfolio_returns(close, weights), 1)
            / compute_sharpe(compute_portfolio_returns(close, forecasts), 1)
        )
    assert np.mean(sharpe_ratios) > 0.9


@pytest.mark.parametrize("options", [{}, {"vol_target": 0}, {"cap": 0.5}], ids=str)
def test_without_a_record_it_holds_what_always_long_holds(trending, options):
    day = trending.index[200].date()
    result = gf.backtest(
        trending,
        gf.Strategy(compute_momentum),
        target="all",
        sizing="calibrated",
        first_test=day,
        **options,
    )
    weights_with_tilt, long = (
        result.holdings(name).iloc[0] for name in ("compute_momentum", "always-long")
    )
    assert weights_with_tilt.to_numpy() == pytest.approx(long.to_numpy())
    assert result.run.extras["compute_momentum", "sizing"].trust.iloc[-1] > 0.9


@pytest.mark.parametrize("forecast", ["wrong", "zero"])
def test_without_skill_it_stays_with_the_benchmark_or_in_cash(forecast):
    close, forecasts = make_planted_market(ic=0.3)
    forecasts *= {"wrong": -1, "zero": 0}[forecast]
    weights, decisions, _ = size_forecasts(close, forecasts)
    assert decisions.trust.mean() < 0.02
    assert (decisions.trust == 0).mean() > 0.8
    assert weights[decisions.trust == 0].std(axis=1).max() < 1e-12
    assert decisions.benchmark_share.iloc[FIRST_TEST:].mean() == pytest.approx(1, abs=0.05)
    assert (size_forecasts(close, forecasts, market_neutral=True).weights == 0).all(
        axis=1
    ).mean() > 0.8


def test_noise_costs_little_on_average():
    losses = []
    for seed in range(20):
        close, forecasts = make_planted_market(2400, targets=1 + seed % 2 * 3, ic=0, seed=seed)
        weights_with_tilt, long = (
            size_forecasts(close, values).weights for values in (forecasts, 0 * forecasts)
        )
        losses.append(
            compute_sharpe(compute_portfolio_returns(close, long), 252)
            - compute_sharpe(compute_portfolio_returns(close, weights_with_tilt), 252)
        )
    assert np.mean(losses) < 0.04


def test_forecasts_before_the_first_test_day_earn_no_trust():
    close, forecasts = make_planted_market(ic=0)
    forecasts.iloc[:FIRST_TEST] = (
        compute_returns(close).shift(-1).iloc[:FIRST_TEST]
    )  # fitted to them
    assert (size_forecasts(close, forecasts).decisions.trust[: close.index[FIRST_TEST]] == 0).all()


def test_trust_fades_when_the_signal_ends():
    close, forecasts = make_planted_market(2000, ic=0.15)
    forecasts.iloc[1000:] = make_planted_market(2000, seed=1)[1].iloc[1000:]
    trust = size_forecasts(close, forecasts).decisions.trust
    assert trust[close.index[1000]] > 0.95
    assert trust[close.index[1300] :].mean() < 0.25


def test_it_trades_more_slowly_where_trading_is_expensive():
    close, forecasts = make_planted_market(memory=20)
    free, expensive = (
        size_forecasts(close, forecasts, costs=make_costs(cost_bps=bps)) for bps in (0, 15)
    )
    assert expensive.decisions.half_life.median() > free.decisions.half_life.median()
    assert expensive.weights.diff().abs().mean(axis=None) < 0.4 * free.weights.diff().abs().mean(
        axis=None
    )
    traded = (
        size_forecasts(close, forecasts, costs=make_costs(cost_bps={"A": 30, "default": 1}))
        .weights.diff()
        .abs()
        .sum()
    )
    assert traded["A"] < 0.6 * traded["B"]


@pytest.mark.parametrize(
    "terms",
    [
        {"lag": 1},
        {"fill": "open"},
        {"rebalance": "monthly"},
        {"costs": make_costs(cost_bps=100)},
        {"costs": make_costs(impact=1, capital=1e9)},
        {"costs": make_costs(borrow_bps=50_000)},
    ],
    ids=["lag", "open", "monthly", "fees", "impact", "borrow"],
)
def test_an_edge_that_cannot_be_traded_earns_no_trust(terms):
    close, forecasts = make_planted_market(ic=0.15, memory=1)
    fields = {"open": close, "volume": 0 * close + 1e8}  # each whole move comes overnight
    assert size_forecasts(close, forecasts, fields=fields).decisions.trust.median() > 0.9
    assert size_forecasts(close, forecasts, fields=fields, **terms).decisions.trust.mean() < 0.35


def test_the_risk_free_rate_is_not_counted_as_an_edge():
    close, forecasts = make_planted_market(targets=2, ic=0)
    close["B"] = (1 + 0.05 / 252 + compute_returns(close)["B"].fillna(0) / 100).cumprod()
    forecasts = forecasts.assign(A=-1.0, B=1.0)
    rate = {"cash_rate": pd.DataFrame(6.0, close.index, ["cash_rate"])}
    without_rate, with_rate = (
        size_forecasts(close, forecasts, fields=fields).decisions for fields in (None, rate)
    )
    assert with_rate.trust.mean() < without_rate.trust.mean() - 0.1


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_unit_of_the_forecasts_does_not_matter(unit):
    close, forecasts = make_planted_market()
    expected = size_forecasts(close, forecasts).weights
    pd.testing.assert_frame_equal(
        size_forecasts(close, unit * forecasts).weights, expected, atol=1e-8
    )


@pytest.mark.parametrize("in_returns", [True, False])
def test_risk_is_spread_equally_by_expected_returns_and_by_scores(in_returns):
    close, forecasts = make_planted_market(ic=0.2)
    scales = np.geomspace(0.4, 2, 8)
    close = (1 + compute_returns(close).fillna(0) * scales).cumprod()
    weights = size_forecasts(close, forecasts * scales**in_returns, market_neutral=True).weights
    risks = weights.std() * scales
    assert 0.45 < risks["A"] / risks["H"] < 1.2  # the wrong unit gives 0.2 or 5


@pytest.mark.parametrize("terms", [{}, {"long_only": True}, {"market_neutral": True}], ids=str)
@pytest.mark.parametrize("ic", [0.2, 0.1])
def test_realised_volatility_is_near_the_target(terms, ic):
    close, forecasts = make_planted_market(2500, ic=ic)
    weights = size_forecasts(close, forecasts, **terms).weights
    assert compute_portfolio_returns(close, weights).std() * math.sqrt(252) == pytest.approx(
        0.1, rel=0.05
    )


def test_a_risk_that_the_factors_miss_does_not_inflate_the_tilt():
    rng = np.random.default_rng(0)
    dates, styles = pd.bdate_range("2000", periods=800), rng.choice([-1, 1], (7, 300))
    factor_returns = rng.normal(0, 0.004, (800, 7)) * [3, 2, 2, 2, 2, 2, 1]
    factor_returns[:, -1] += 0.001  # the smallest of seven factors pays
    close = (
        1 + pd.DataFrame(factor_returns @ styles + rng.normal(0, 0.01, (800, 300)), dates)
    ).cumprod()
    weights = size_forecasts(close, 0 * close + styles[-1], market_neutral=True).weights
    assert compute_portfolio_returns(close, weights)[:252].std() * math.sqrt(252) < 0.11


def test_limits_hold_on_every_day(trending):
    forecasts = trending.pct_change(5, fill_method=None)
    long = size_forecasts(
        trending, forecasts, calibrated(volatility=0.3, cap=1.5, long_only=True)
    ).weights
    neutral = size_forecasts(trending, forecasts, calibrated(cap=1, market_neutral=True)).weights
    assert long.min(axis=None) >= 0
    assert long.sum(axis=1).max() == pytest.approx(1.5)
    assert neutral.sum(axis=1).abs().max() < 1e-12
    assert neutral.abs().sum(axis=1).max() == pytest.approx(1)
    assert long.isna().equals(forecasts.iloc[START:].isna())


def test_a_tilt_that_the_cap_cannot_fit_does_not_displace_the_benchmark():
    close, forecasts = make_planted_market(2500, ic=0.03, memory=50)
    returns = compute_returns(close).fillna(0)
    correlated = (1 + (0.1 * returns).add(returns.mean(axis=1), axis=0)).cumprod()
    free, capped = (
        size_forecasts(correlated, forecasts, cap=cap, costs=make_costs()) for cap in (100, 1)
    )
    shrinkage = (1 / free.weights.abs().sum(axis=1)).clip(upper=1)
    proportional_share = (free.decisions.benchmark_share * shrinkage).mean()
    assert capped.decisions.benchmark_share.mean() > 2 * proportional_share


@pytest.mark.parametrize(("freq", "periods"), [("W", 52), ("ME", 12)])
def test_weekly_and_monthly_data_is_sized(freq, periods):
    close, forecasts = make_planted_market(600, ic=0.3, freq=freq)
    weights, decisions, _ = size_forecasts(close, forecasts, periods=periods)
    assert decisions.trust.iloc[-1] > 0.8
    assert compute_portfolio_returns(close, weights).std() * math.sqrt(periods) == pytest.approx(
        0.1, rel=0.1
    )


def test_a_price_that_never_moves_and_an_outlier_forecast_are_handled():
    close, forecasts = make_planted_market()
    close["A"] = 1.0
    forecasts.iloc[500, 1] = 1e9
    weights = size_forecasts(close, forecasts).weights
    assert np.isfinite(weights).all(axis=None)
    assert compute_sharpe(compute_portfolio_returns(close, weights).iloc[400:600], 252) > 2


@pytest.mark.parametrize(
    "options",
    [{}, {"lag": 1, "rebalance": "weekly"}, {"market_neutral": True}, {"long_only": True}],
    ids=str,
)
def test_later_days_change_no_weight_and_the_signal_agrees(trending, options):
    options = {"target": "all", "sizing": "calibrated", "first_test": "2015-06-01"} | options
    positions = gf.backtest(trending, gf.Strategy(compute_momentum), **options).run.get_table(
        "compute_momentum"
    )["position"]
    for day in trending.index[[305, 380, 405, 560]]:  # in a halt; around a listing; after an end
        known = trending[:day].dropna(axis=1, how="all")
        signal = (
            gf.signal(known, gf.Strategy(compute_momentum), **options).set_index("target").position
        )
        assert signal.to_numpy() == pytest.approx(
            positions.loc[day, signal.index].to_numpy(), abs=1e-9
        )


def test_it_passes_the_look_ahead_audit(trending):
    def size_as_plugin(forecasts, market, terms):
        return calibrated()(forecasts, market, terms).weights

    strategy = gf.Strategy(compute_momentum, sizing=(gf.unscaled(), size_as_plugin))
    result = gf.backtest(trending, strategy, target="all")
    assert result.verdicts.outcome.item() == "better"


def test_the_benchmark_s_part_of_the_profit_is_all_of_it_without_a_tilt(trending):
    zero_forecast = gf.Strategy(lambda market: 0 * market.close, sizing=calibrated())
    run = gf.backtest(
        trending[["D", "E"]], {"none": zero_forecast}, target="all", lag=1, risk_free=3
    ).run
    ledger, decisions = run.compute_ledger("none"), run.extras["none", "sizing"]
    benchmark_returns = decisions.benchmark_return.shift(-1)[ledger.rate.index]
    assert benchmark_returns.to_numpy() == pytest.approx(
        (ledger.gross_return - ledger.rate).to_numpy(), abs=1e-12
    )


def test_bad_arguments_are_refused():
    with pytest.raises(UserError, match="above zero"):
        calibrated(cap=0)
    with pytest.raises(UserError, match="several targets"):
        size_forecasts(*make_planted_market(targets=1), calibrated(market_neutral=True))


def test_the_risk_model_agrees_with_plain_matrices():
    returns = compute_returns(make_planted_market(targets=8)[0])
    risk = estimate_risk_model(returns, np.ones((600, 8), bool), 252)
    scores = np.random.default_rng(0).standard_normal((600, 8))
    correlation = risk.loadings[-1].T @ risk.loadings[-1] + np.diag(risk.specific_variance[-1])
    assert correlation == pytest.approx(returns.tail(504).corr().to_numpy(), abs=0.1)
    risks = scores[-1] * risk.volatility[-1]
    assert risk.predict_variance(scores)[-1] == pytest.approx(risks @ correlation @ risks)
    shrunk = (1 - SHRINKAGE) * correlation + SHRINKAGE * np.eye(8)
    assert risk.decorrelate(scores)[-1] == pytest.approx(np.linalg.solve(shrunk, scores[-1]))


def test_the_filter_is_bayes_s_rule_where_edges_never_end():
    returns = np.random.default_rng(0).normal(0.05, 1, (500, 2))
    means, prior = posterior.SHARPE_GRID / 16, posterior.SINGLE_TARGET_PRIOR.probabilities
    gains = returns[..., None] * means
    density = prior * np.exp((gains - gains**2 / 2).sum(axis=0))
    actual = kernels.filter_posterior_means(returns, means, prior, 0 * means)[-1]
    assert actual == pytest.approx(density @ means / density.sum())


def test_the_benchmark_return_of_an_excess_series_matches_the_ledger(gfbacktest, tmp_path):
    returns = compute_returns(make_planted_market(400, targets=1)[0]).dropna()
    returns.to_csv(tmp_path / "excess.csv", index_label="Date")
    gfbacktest("data", "import", tmp_path / "excess.csv", "--kind", "returns", "--excess")
    plugin = tmp_path / "flat.py"
    plugin.write_text("import gfbacktest as gf\nstrategy = gf.Strategy(lambda m: 0 * m.close)\n")
    options = "--sizing", "calibrated", "--risk-free", 5, "--out", tmp_path / "run"
    gfbacktest("run", plugin, "--target", "A", *options)
    run = gf.load(tmp_path / "run").run
    ledger = run.compute_ledger("flat")
    actual = run.extras["flat", "sizing"].benchmark_return.shift(-1)[ledger.dates]
    np.testing.assert_allclose(actual, ledger.gross_return - ledger.rate, atol=1e-12)
