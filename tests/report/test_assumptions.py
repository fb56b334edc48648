"""A favourable verdict must not rest on an assumption that the user never stated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.analysis import inference
from gfbacktest.analysis.assumptions import CASH_RATE, TRADABLE_CLOSE, compute_excess_at_stress_rate
from gfbacktest.analysis.comparison import compare_runs
from gfbacktest.analysis.inference import Interval, Outcome
from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.report.terminal import render_summary


def add_assumption(run, code, subject=""):
    note = Diagnostic(code, Severity.WARNING, subject, "state it with --option")
    others = [other for other in run.manifest.notes if other.code != code]
    return replace(run, manifest=run.manifest.model_copy(update={"notes": [*others, note]}))


def get_verdict(run, name):
    return next(verdict for verdict in RunAnalysis([run]).verdicts if verdict.result.name == name)


@pytest.mark.parametrize("subject", ["", "right"])
def test_open_assumption_withholds_better_and_is_named(run, render_page, subject):
    conditional = add_assumption(run, "assumption.price_level", subject)
    verdict = get_verdict(conditional, "right")
    assert verdict.outcome is Outcome.UNDEFINED
    assert verdict.reason.values == {"assumption": "price level"}
    assert verdict.caveats[0].values["message"] == "state it with --option"
    assert get_verdict(conditional, "wrong").outcome is Outcome.WORSE
    assert len(get_verdict(conditional, "wrong").caveats) == (subject == "")
    sharpe = f"{verdict.result.metrics['sharpe']:.2f}"
    assert sharpe not in render_summary(RunAnalysis([conditional])).split()
    page = render_page(conditional)
    assert page.read_table("Net of costs")["right"]["Sharpe"] == "withheld"
    assert sharpe not in page.text.split()
    assert "right" not in page.read_table("Sharpe by lag")


@pytest.fixture(scope="module")
def run_levered_bills(backtest, planted_prices):
    noise = np.random.default_rng(0).normal(0, 1e-4, len(planted_prices))
    prices = planted_prices.assign(BILL=100 * np.cumprod(1 + 0.02 / 252 + noise))
    strategies = {"bills": gf.Strategy(gf.Weights({"BILL": 2.0}))}
    return lambda **options: backtest(prices, strategies, cost_bps=0, **options)


def test_free_leverage_fails_the_retest_at_five_percent(run_levered_bills):
    run = add_assumption(run_levered_bills(benchmark="SPY"), CASH_RATE)
    verdict = get_verdict(run, "bills")
    assert verdict.result.metrics["sharpe"] > 10
    assert (verdict.outcome, verdict.reason.code) == (Outcome.UNDEFINED, "verdict.failed_retest")
    assert [caveat.code for caveat in verdict.caveats] == ["caveat.assumption", "caveat.retest"]
    (at_five,) = compare_runs([run_levered_bills(benchmark="SPY", risk_free=5)]).strategies
    np.testing.assert_allclose(
        compute_excess_at_stress_rate(verdict.result), at_five.excess, atol=1e-5
    )


def test_sharpe_that_only_measures_the_missing_rate_is_withheld(run_levered_bills, render_page):
    analysis = RunAnalysis([add_assumption(run_levered_bills(target="BILL"), CASH_RATE)])
    assert analysis.verdicts[0].outcome is not Outcome.BETTER
    assert analysis.withheld_results == set(analysis.comparison.results)
    assert "Robustness" not in render_page(*analysis.comparison.runs.values()).text


def test_retest_charges_no_rate_to_excess_returns(run_levered_bills):
    run = replace(run_levered_bills(), instruments=pd.DataFrame({"excess": [True]}, ["BILL"]))
    (result,) = compare_runs([run]).strategies
    pd.testing.assert_series_equal(compute_excess_at_stress_rate(result), result.excess)


def test_real_skill_passes_the_retest_silently(backtest, planted_prices, make_sign_strategy):
    run = add_assumption(backtest(planted_prices, {"right": make_sign_strategy("A")}), CASH_RATE)
    verdict = get_verdict(run, "right")
    assert verdict.outcome is Outcome.BETTER
    assert [caveat.code for caveat in verdict.caveats] == ["caveat.delay"]


def test_averaged_prices_are_not_better_unless_the_lag_is_stated(backtest, make_sign_strategy):
    walk = np.random.default_rng(0).normal(0, 0.002, 1500 * 25).cumsum().reshape(1500, 25)
    prices = pd.DataFrame(
        {"SPY": np.exp(walk).mean(axis=1)}, pd.bdate_range("2015-01-01", periods=1500)
    )
    strategies = {"trend": make_sign_strategy("SPY")}
    verdict = get_verdict(backtest(prices, strategies), "trend")
    assert verdict.outcome is Outcome.UNDEFINED
    assert "delay" in verdict.reason.message
    assert verdict.caveats[0].values["assumption"] == TRADABLE_CLOSE
    assert get_verdict(backtest(prices, strategies, lag=0), "trend").outcome is Outcome.BETTER


def test_imported_forecasts_are_marked_as_unauditable(run):
    imported = replace(run, manifest=run.manifest.model_copy(deep=True))
    imported.strategies["right"].is_external = True
    assert get_verdict(imported, "right").caveats[0].code == "caveat.external"


def test_assumption_that_cannot_change_the_verdict_withholds_nothing(run, monkeypatch):
    intervals = {
        ("right", "always-long"): Interval(1, -1, 3),
        ("right", "buy-and-hold"): Interval(1, 0.5, 2),
    }
    monkeypatch.setattr(inference, "compute_sharpe_differences", lambda *_, **__: intervals)
    analysis = RunAnalysis([add_assumption(run, "assumption.survivors")])
    assert analysis.verdicts[1].reason.values == {"benchmark": "always-long"}
    assert analysis.verdicts[1].outcome is Outcome.UNCLEAR
    assert not analysis.withheld_results
