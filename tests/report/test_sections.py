"""Each section's figures, against the run's own tables or a plain calculation."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest import formatting as formats
from gfbacktest.analysis import attribution, metrics, returns, robustness
from gfbacktest.analysis.comparison import compare_runs
from gfbacktest.analysis.skill import ForecastSkill
from gfbacktest.portfolio.costs import Costs
from gfbacktest.report.sections import performance


@pytest.fixture(scope="module")
def results(run):
    return {result.name: result for result in compare_runs([run]).results}


def simulate_sharpe(run, name, lag=None, **costs):
    ledger = run.compute_ledger(
        name, costs=Costs.from_options(vars(run.manifest.settings) | costs), lag=lag
    )
    return metrics.compute_sharpe(ledger.net_return - ledger.rate, 252)


def test_scaled_table_shows_the_runs_metrics(run, page):
    for _, row in run.metrics.query("seed == 'ensemble' and rule == 'scaled'").iterrows():
        expected = {c.label: c.format(row[key]) for key, c in performance.SCALED_COLUMNS.items()}
        assert page.read_table("Peak-scaled forecast")[row["strategy"]] == expected


def test_recomputed_metrics_equal_saved_metrics(run, results):
    for again in compare_runs([run]).strategies:
        again.is_full_span = False
        assert again.metrics == pytest.approx(results[again.name].metrics, nan_ok=True)
    learner = compare_runs([run]).strategies[0]
    learner.is_full_span = False
    expected = robustness.compute_seed_sharpes(results["learner"]).to_dict()
    assert robustness.compute_seed_sharpes(learner).to_dict() == pytest.approx(expected)
    assert len(expected) == 2


def test_return_counts_in_the_year_that_it_was_earned(page, planted_prices):
    ends = planted_prices["SPY"].groupby(planted_prices.index.year).last()
    displayed = page.read_table("Yearly returns")["2017"]["buy-and-hold"]
    assert displayed == f"{ends[2017] / ends[2016] - 1:.1%}"


def test_months_compound(page, results):
    march = results["learner"].returns.loc["2017-03"]
    months = page.read_table("Monthly returns, in percent")
    assert months["2017"]["Mar"] == f"{100 * ((1 + march).prod() - 1):.1f}"
    assert months["2015"]["Jan"] == "n/a"


def test_worst_drawdowns():
    days = pd.bdate_range("2020-01-06", periods=7)
    path = pd.Series([100, 90, 75, 100, 110, 99, 104.5], days).pct_change().fillna(0)
    first, second = returns.find_worst_drawdowns(path).itertuples()
    assert first == (days[0], pytest.approx(-0.25), days[2], days[3], 3)
    assert second == (days[4], pytest.approx(-0.1), days[5], pd.NaT, 2)


def test_tail_risk():
    risk = returns.compute_tail_risk(pd.Series(np.arange(-50, 51) / 1000))
    assert [risk["var"], risk["shortfall"], risk["worst"]] == pytest.approx(
        [-0.045, -0.0475, -0.05]
    )


def test_costs_and_lags_include_the_runs_own(
    backtest, planted_prices, make_sign_strategy, render_page
):
    run = backtest(
        planted_prices, {"right": make_sign_strategy("A")}, cost_bps=25, lag=3, borrow_bps=300
    )
    page = render_page(run)
    costs, lags = (
        page.read_table("Sharpe by trading cost")["right"],
        page.read_table("Sharpe by lag")["right"],
    )
    assert costs["25 bp (as run)"] == page.read_table("Net of costs")["right"]["Sharpe"]
    assert costs["10 bp"] == f"{simulate_sharpe(run, 'right', cost_bps=10):.2f}"
    assert list(lags) == ["Lag 0", "Lag 1", "Lag 2", "Lag 3 (as run)"]
    assert list(lags.values()) == [f"{simulate_sharpe(run, 'right', lag):.2f}" for lag in range(4)]


def test_sharpe_is_zero_at_the_break_even_cost(run, results, page):
    limits = robustness.find_break_evens(results["right"], robustness.build_cost_curve, 1000)
    assert simulate_sharpe(run, "right", cost_bps=limits["zero"]) == pytest.approx(0, abs=1e-3)
    right, long = (
        simulate_sharpe(run, n, cost_bps=limits["benchmark"]) for n in ("right", "always-long")
    )
    assert right == pytest.approx(long, abs=1e-3)
    assert page.read_table("Sharpe by trading cost")["wrong"]["Break-even"] == "none"


def test_sharpe_is_zero_at_the_break_even_capital(portfolio_run, portfolio_page):
    (result,) = compare_runs([portfolio_run]).strategies
    capital = robustness.find_break_evens(result, robustness.build_capital_curve, 1e13)["benchmark"]
    assert simulate_sharpe(portfolio_run, "momentum", capital=capital) == pytest.approx(0, abs=1e-3)
    row = portfolio_page.read_table("Sharpe by capital")["momentum"]
    assert row["Break-even"] == formats.format_amount(capital)
    assert (
        row["2 million (as run)"] == portfolio_page.read_table("Net of costs")["momentum"]["Sharpe"]
    )


def test_return_components_sum_to_the_net_return(run, results, portfolio_run, portfolio_page):
    parts = attribution.decompose_return(results["right"])
    long, right = (run.compute_ledger(name) for name in ("always-long", "right"))
    slope, intercept = np.polyfit(
        *(ledger.gross_return - ledger.rate for ledger in (long, right)), 1
    )
    assert (parts["beta"], parts["alpha"]) == pytest.approx((slope, 252 * intercept))
    total = sum(parts[key] for key in ("benchmark", "exposure", "alpha", "cost:trading"))
    assert total == pytest.approx(252 * (right.net_return - right.rate).mean())

    ledger, row = (
        portfolio_run.compute_ledger("momentum"),
        portfolio_page.read_table("Return decomposition")["momentum"],
    )
    earned = portfolio_run.returns.shift(-1).loc[ledger.held.index].sub(ledger.rate, axis=0)
    for leg, held in {
        "Long": ledger.held.clip(lower=0),
        "Short": ledger.held.clip(upper=0),
    }.items():
        assert row[f"{leg} leg"] == f"{252 * (held * earned).sum(axis=1).mean():+.1%}"
    for kind in ("trading", "impact", "borrow"):
        assert row[f"{kind.title()} cost"] == f"{-252 * ledger.costs[kind].mean():+.2%}"
    shares = [
        float(cells["Contribution"][:-1])
        for cells in portfolio_page.read_table("By target").values()
    ]
    assert sum(shares) == pytest.approx(float(row["Net"][:-1]), abs=0.15)


def test_factor_exposures_equal_a_regression_with_robust_errors(make_prices):
    from statsmodels.api import OLS, add_constant

    factors = make_prices(rows=3000).pct_change().dropna()
    excess = 2e-4 + 0.5 * factors["A"] + factors.pop("SPY")
    alpha, betas, explained = attribution.factor_exposures(excess, factors, 252)
    fit = OLS(excess, add_constant(factors)).fit(cov_type="HAC", cov_kwds={"maxlags": 14})
    actual = np.array([np.divide(alpha, 252), *betas.values()])
    np.testing.assert_allclose(actual[:, 0], fit.params)
    np.testing.assert_allclose(actual[:, 2] - actual[:, 0], 1.96 * fit.bse, rtol=0.02)
    assert explained == pytest.approx(fit.rsquared)


def test_factor_is_matched_to_the_return_of_its_own_day(run, planted_prices, page, render_page):
    assert "Factor exposures" not in page.text
    factors = planted_prices[["SPY"]].pct_change().rename(columns={"SPY": "Mkt-RF"})
    row = render_page(replace(run, factors=factors)).read_table("Factor exposures")["buy-and-hold"]
    assert (row["Mkt-RF"], row["R²"]) == ("1.00 [1.00, 1.00]", "100.0%")


def test_outliers_inflate_ic_but_not_the_headline_rank_ic(backtest, make_prices, render_page):
    changes = make_prices(rows=1500).pct_change().fillna(0)
    for row, size in zip(range(700, 760, 10), [0.15, -0.15] * 3, strict=True):
        changes.loc[changes.index[row], "A"] = changes.loc[changes.index[row + 1], "SPY"] = size
    rule = {"rule": gf.Strategy(lambda market: market.returns["A"])}
    run = backtest((1 + changes).cumprod(), rule)
    page, skill = render_page(run), ForecastSkill(compare_runs([run]).strategies[0])
    predicted, realized = skill.forecast["SPY"], skill.realized["SPY"]
    assert skill.ic.estimate == pytest.approx(predicted.corr(realized))
    assert skill.rank_ic.estimate == pytest.approx(predicted.rank().corr(realized.rank()))
    assert skill.rank_ic.low < 0 < skill.rank_ic.high < 0.1 < 0.4 < skill.ic.estimate
    assert "{:+.3f} [{:+.3f}, {:+.3f}]".format(*skill.rank_ic) in page.first_screen
    assert f"{skill.ic.estimate:.3f}" not in page.first_screen
    assert abs(float(page.read_table("Dependence on 10 days")["rule"]["IC without best"])) < 0.05


def test_portfolios_skill_is_measured_across_assets(portfolio_run, portfolio_page):
    table, figures = (
        portfolio_run.get_table("momentum"),
        compare_runs([portfolio_run]).strategies[0].metrics,
    )
    ranked = table["forecast"].rank(axis=1).corrwith(table["realized"].rank(axis=1), axis=1).mean()
    assert figures["ic"] < 0 < ranked
    assert re.search(rf"\{ranked:+.3f} \[.*?\] cross-sectional", portfolio_page.first_screen)
    row = portfolio_page.read_table("Cross-sectional skill")["momentum"]
    assert row["IC"].startswith(f"{figures['cross_sectional_ic']:+.3f}")
    assert "Return by quantile" in portfolio_page.text
    assert "Rank IC by delay" in portfolio_page.text


def test_time_series_ic_weights_targets_equally(backtest, planted_prices):
    prices = planted_prices.assign(B=planted_prices["B"].iloc[500:])
    rule = {"rule": gf.Strategy(lambda market: market.returns["A"])}
    (result,) = compare_runs([backtest(prices, rule, target="B,SPY")]).strategies
    skill = ForecastSkill(result)
    assert not skill.is_cross_sectional
    assert skill.rank_ic.estimate == pytest.approx(result.metrics["rank_ic"])


def test_sharpe_by_volatility_regime(backtest, make_prices):
    changes = make_prices(rows=1246).pct_change().fillna(0)
    changes["SPY"] = np.where(
        np.arange(1246) < 746, 0.5 * changes.SPY + 0.002, 2 * changes.SPY - 0.004
    )
    held = compare_runs([backtest((1 + changes).cumprod(), ["always-long"])]).baselines[1]
    halves = [metrics.compute_sharpe(half, 252) for half in (held.excess[:500], held.excess[500:])]
    assert list(robustness.compute_regime_sharpes(held).values()) == pytest.approx(halves, rel=0.15)


def test_ic_by_fold_and_rolling(results):
    skill = ForecastSkill(results["learner"])
    predicted, realized = skill.forecast["SPY"], skill.realized["SPY"]
    assert skill.compute_fold_ic().iloc[1] == pytest.approx(predicted[200:400].corr(realized))
    assert skill.compute_rolling_ic().iloc[-1] == pytest.approx(predicted[-252:].corr(realized))


def test_calibration_rises_with_skill(results):
    skill = ForecastSkill(results["learner"])
    bins = skill.compute_calibration()
    top = skill.forecast["SPY"].rank(pct=True) > 0.9
    assert bins["realized"][10] == pytest.approx(skill.realized["SPY"][top].mean())
    assert bins["forecast"].is_monotonic_increasing
    assert bins["realized"][10] - bins["realized"][1] > 2 * bins["margin"].max()


def test_skill_is_tested_against_the_training_mean_where_there_is_one(page):
    skill = page.read_table("Time-series skill")
    assert float(skill["learner"]["Clark-West"]) > 3
    assert skill["right"]["Clark-West"] == skill["right"]["R²"] == "n/a"


def test_constant_folds_are_named(backtest, prices):
    def freeze_forecast(market):
        return market.returns["A"].where(market.dates < prices.index[306], 1.0)

    skill = ForecastSkill(
        compare_runs([backtest(prices, [gf.Strategy(freeze_forecast)])]).strategies[0]
    )
    assert skill.find_constant_folds() == [1, 2]
    assert skill.compute_fold_ic().isna().tolist() == [False, True, True]


@pytest.mark.parametrize("undefined", [None, np.nan, np.inf, -np.inf, pd.NaT])
def test_undefined_values_format_as_not_available(undefined):
    displayed = {
        format(undefined)
        for format in (formats.format_number, formats.format_percent, formats.format_value)
    }
    assert displayed == {"n/a"}


def test_formats():
    assert [formats.format_probability(p) for p in (0, 0.25, 1, np.nan)] == [
        "<0.1%",
        "25.0%",
        ">99.9%",
        "n/a",
    ]
    assert formats.format_number(-0.001) == "0.00"
    assert formats.format_percent(1e12) == "1.0e+14%"
    assert [formats.format_value(value) for value in (0.001234, 1500.0, 3)] == [
        "0.00123",
        "1500",
        "3",
    ]


def test_skill_uses_returns_after_the_lagged_fill(backtest, planted_prices, make_sign_strategy):
    runs = (backtest(planted_prices, {"right": make_sign_strategy("A")}, lag=lag) for lag in (0, 1))
    prompt, late = (ForecastSkill(compare_runs([run]).strategies[0]) for run in runs)
    assert late.rank_ic.low < 0 < 0.3 < prompt.rank_ic.low
    assert late.metrics["rank_ic"] == pytest.approx(late.rank_ic.estimate)


def test_relative_metrics_use_one_named_benchmark(
    backtest, planted_prices, make_sign_strategy, render_page
):
    prices = planted_prices.assign(COPY=planted_prices["B"].mask(np.arange(900) % 10 == 5))
    held = gf.Strategy(gf.Weights({"B": 1.0}))
    run = backtest(
        prices, {"rule": make_sign_strategy("A"), "held": held}, benchmark="COPY", cost_bps=0
    )
    page = render_page(run)
    rows = page.read_table("Risk-adjusted returns")
    assert "Risk-adjusted returns Benchmark: COPY." in page.text
    for name in ("COPY", "held"):  # the benchmark lacks every tenth close of what `held` holds
        assert [rows[name][key] for key in ("Alpha", "Beta", "Tracking error")] == [
            "0.0%",
            "1.00",
            "0.0%",
        ]
    assert abs(float(rows["buy-and-hold"]["Beta"])) < 0.2
    for title in ("Return decomposition", "Sharpe by trading cost", "Deflated Sharpe"):
        assert "Benchmark: COPY." in page.text.split(title)[1][:150]


def test_hit_rate_counts_only_nonzero_forecasts(backtest, planted_prices, render_page):
    rule = gf.Strategy(lambda market: market.returns["A"].clip(lower=0))
    run = backtest(planted_prices, {"rule": rule})
    table, row = run.get_table("rule"), render_page(run).read_table("Time-series skill")["rule"]
    is_nonzero = table["forecast"]["SPY"] != 0
    expected = (table["realized"]["SPY"][is_nonzero] > 0).mean()
    assert row["Hit rate"] == f"{expected:.1%}"
    assert row["Non-zero forecasts"] == f"{is_nonzero.mean():.1%}"
    assert run.metrics["directional_accuracy"].iloc[0] == pytest.approx(expected)


def test_r_squared_by_fold_is_on_the_realized_returns(results, page):
    learner = results["learner"]
    forecast, realized, mean = (
        frame["SPY"][200:400]
        for frame in (
            *map(learner.get_daily_column, ("forecast", "realized")),
            learner.training_mean,
        )
    )
    expected = 1 - ((realized - forecast) ** 2).sum() / ((realized - mean) ** 2).sum()
    assert ForecastSkill(learner).compute_fold_r2().iloc[1] == pytest.approx(expected)
    assert "Out-of-sample R² by fold" in page.text
    assert "Validation error by fold" not in page.text


def test_ic_at_no_delay_is_the_rank_ic_under_open_fills(backtest, stocks, momentum):
    close = stocks.iloc[:400, :8]
    opens = close.shift().bfill() * np.random.default_rng(0).normal(1, 0.003, close.shape)
    run = backtest({"close": close, "open": opens}, {"rule": momentum}, target="all", fill="open")
    skill = ForecastSkill(compare_runs([run]).strategies[0])
    assert skill.ic_by_delay["estimate"][0] == pytest.approx(skill.rank_ic.estimate)
