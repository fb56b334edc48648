import math
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.api import OLS

from gfbacktest.analysis import inference
from gfbacktest.analysis.inference import Interval, Outcome, compute_sharpe_differences

PAIR = ("strategy", "baseline")


def generate_returns(rows=2520, columns=PAIR, seed=0):
    values = np.random.default_rng(seed).normal(3e-4, 0.01, (rows, len(columns)))
    return pd.DataFrame(values, columns=list(columns))


def compute_margin(difference):
    return difference.high - difference.estimate


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_interval_of_one_pair_matches_the_formula_for_normal_returns(correlation):
    margins = []
    for seed in range(8):
        excess = generate_returns(seed=seed)
        excess["strategy"] = excess @ [math.sqrt(1 - correlation**2), correlation]
        difference = compute_sharpe_differences(excess, [PAIR], 252)[PAIR]
        sharpes = excess.mean() / excess.std() * math.sqrt(252)
        assert difference.estimate == pytest.approx(sharpes["strategy"] - sharpes["baseline"])
        margins.append(compute_margin(difference))
    assert np.mean(margins) == pytest.approx(1.96 * math.sqrt(2 * (1 - correlation) / 10), rel=0.05)


def test_more_strategies_widen_the_interval_but_copies_of_one_do_not():
    others = [f"other {number}" for number in range(19)]
    excess = generate_returns(columns=[*PAIR, *others])
    pairs = [PAIR, *((other, "baseline") for other in others)]
    alone = compute_margin(compute_sharpe_differences(excess, [PAIR], 252)[PAIR])
    assert (
        1.35 < compute_margin(compute_sharpe_differences(excess, pairs, 252)[PAIR]) / alone < 1.65
    )
    copies = excess.assign(**dict.fromkeys(others, excess["strategy"]))
    assert compute_margin(compute_sharpe_differences(copies, pairs, 252)[PAIR]) == pytest.approx(
        alone
    )


def test_autocorrelated_returns_widen_the_interval():
    plain, smoothed = (
        compute_margin(
            compute_sharpe_differences(
                generate_returns().rolling(days).mean().dropna(), [PAIR], 252
            )[PAIR]
        )
        for days in (1, 5)
    )
    assert smoothed > 1.8 * plain


@pytest.mark.parametrize("leverage", [1, 2])
def test_baseline_itself_is_not_distinguishable(leverage):
    excess = generate_returns().assign(strategy=lambda frame: leverage * frame["baseline"])
    difference = compute_sharpe_differences(excess, [PAIR], 252)[PAIR]
    assert difference == pytest.approx((0, 0, 0), abs=1e-9)
    assert difference.outcome is Outcome.UNCLEAR


def test_pair_differing_on_two_days_is_unclear_and_keeps_other_intervals_finite():
    excess = generate_returns()
    excess["lucky"] = excess["baseline"].mask(excess["baseline"].rank() <= 2, 0)
    differences = compute_sharpe_differences(excess, [PAIR, ("lucky", "baseline")], 252)
    assert differences["lucky", "baseline"].outcome is Outcome.UNCLEAR
    assert compute_margin(differences[PAIR]) < 1.7 * compute_margin(
        compute_sharpe_differences(excess, [PAIR], 252)[PAIR]
    )


@pytest.mark.parametrize(
    "excess",
    [
        generate_returns(29),
        generate_returns().assign(strategy=0.0),
        generate_returns().assign(strategy=0.001),
        generate_returns().assign(
            strategy=lambda frame: frame["strategy"].where(frame.index < 29, 0)
        ),
    ],
    ids=["short", "in cash", "constant", "hardly ever invested"],
)
def test_untestable_returns_give_no_interval(excess):
    assert compute_sharpe_differences(excess, [PAIR], 252) == {}
    assert math.isnan(inference.compute_probabilistic_sharpe(excess["strategy"], 252))


@pytest.mark.parametrize(
    ("difference", "outcome"),
    [
        (Interval(0.5, 0.1, 0.9), Outcome.BETTER),
        (Interval(-0.5, -0.9, -0.1), Outcome.WORSE),
        (Interval(0.5, -0.1, 1.1), Outcome.UNCLEAR),
        (Interval(0.002, 0.001, 0.003), Outcome.UNCLEAR),
        (Interval(), Outcome.UNDEFINED),
    ],
)
def test_outcomes(difference, outcome):
    assert difference.outcome is outcome


@pytest.mark.parametrize(("trials", "expected"), [(100, 2.5306), (10, 1.5746), (1, 0)])
def test_expected_maximum(trials, expected):
    assert inference.compute_expected_maximum(trials, 1) == pytest.approx(expected, abs=5e-5)


def test_expected_max_sharpe_counts_trials_without_a_sharpe():
    assert inference.compute_expected_max_sharpe([-1, 0, 1, *[None] * 7]) == pytest.approx(
        1.5746, abs=5e-5
    )


def test_with_one_trial_deflated_equals_probabilistic_sharpe():
    excess = generate_returns()["strategy"]
    probabilistic = inference.compute_probabilistic_sharpe(excess, 252)
    assert inference.compute_deflated_sharpe(excess, 252, [0.4]) == probabilistic
    assert inference.compute_deflated_sharpe(excess, 252, [0.4, -0.2, 0.1]) < probabilistic


def test_probabilistic_sharpe_follows_its_formula():
    excess = pd.Series(0.011 - np.random.default_rng(1).exponential(0.01, 500))
    ratio = excess.mean() / excess.std()
    skew, kurtosis = stats.skew(excess), stats.kurtosis(excess, fisher=False)
    spread = math.sqrt(1 - skew * ratio + (kurtosis - 1) / 4 * ratio**2)
    expected = stats.norm.cdf((ratio - 0.5 / math.sqrt(252)) * math.sqrt(499) / spread)
    assert inference.compute_probabilistic_sharpe(excess, 252, 0.5) == pytest.approx(
        expected, abs=1e-3
    )


def test_against_cash_the_interval_is_that_of_the_sharpe_ratio_itself():
    excess = generate_returns().assign(baseline=0.0)
    interval = compute_sharpe_differences(excess, [PAIR], 252)[PAIR]
    own = excess["strategy"]
    assert interval.estimate == pytest.approx(own.mean() / own.std() * math.sqrt(252))
    assert compute_margin(interval) == pytest.approx(1.96 / math.sqrt(10), rel=0.15)
    assert compute_sharpe_differences(excess * 0, [PAIR], 252) == {PAIR: (0, 0, 0)}


def test_low_tracking_error_gives_a_narrow_interval():
    excess = generate_returns()
    excess["strategy"] = excess @ [0.01, 1]
    interval = compute_sharpe_differences(excess, [PAIR], 252)[PAIR]
    assert compute_margin(interval) == pytest.approx(0.01 * 1.96 / math.sqrt(10), rel=0.15)


def test_between_fit_variance_widens_only_refitted_intervals():
    excess = generate_returns()
    excess["rule"] = excess["strategy"] = excess["strategy"] + np.repeat([0, 0.003] * 5, 252)
    pairs = [PAIR, ("rule", "baseline")]
    refitted, rule = compute_sharpe_differences(excess, pairs, 252, refitted={"strategy"}).values()
    assert compute_margin(refitted) > 1.4 * compute_margin(rule)
    assert 0 < refitted.low < rule.low
    assert rule == compute_sharpe_differences(excess, pairs, 252)[pairs[1]]


@pytest.mark.parametrize("rows", [60, 250, 370, 500, 2520])
def test_refits_change_no_verdict_and_leave_the_interval_bounded(rows):
    lows = []
    for edge in (-0.003, 0, 1e-6, 0.001, 0.003, 0.01):
        excess = generate_returns(rows)
        excess["strategy"] += edge
        plain, refitted = (
            compute_sharpe_differences(excess, [PAIR], 252, names)[PAIR] for names in ((), PAIR)
        )
        assert refitted.outcome is plain.outcome
        assert compute_margin(plain) <= compute_margin(refitted) < 3 * compute_margin(plain)
        lows.append(refitted.low)
    assert lows == sorted(lows)


def test_deflated_sharpe_against_a_benchmark():
    long = generate_returns()["baseline"] + 5e-4
    assert inference.compute_deflated_sharpe(long, 252, [1.0]) > 0.99
    assert inference.compute_deflated_sharpe(long, 252, [1.0], benchmark=long) == 0.5
    assert inference.compute_deflated_sharpe(long, 252, [1.0, 0.9, 0.8], benchmark=long) < 0.01
    assert (
        inference.compute_deflated_sharpe(long + 5e-4, 252, [1.8, 1.0, 0.9], benchmark=long) > 0.99
    )
    against_cash = inference.compute_deflated_sharpe(long, 252, [1.0, 0.2], benchmark=long * 0)
    assert against_cash == inference.compute_deflated_sharpe(long, 252, [1.0, 0.2])


def test_interval_of_a_mean_agrees_with_a_newey_west_regression():
    values = generate_returns()["strategy"].rolling(3).mean()
    known = values.dropna()
    fit = OLS(known, np.ones(len(known))).fit(cov_type="HAC", cov_kwds={"maxlags": 13})
    interval = inference.mean_interval(values)
    assert interval.estimate == pytest.approx(known.mean())
    assert compute_margin(interval) == pytest.approx(1.96 * fit.bse.item(), rel=0.01)
    assert not inference.mean_interval(values[:20]).is_defined


def test_clark_west_follows_its_definition():
    realized, extra = (generate_returns(columns="A", seed=seed) for seed in (0, 1))
    baseline = realized * 0 + 3e-4
    forecast = baseline + 0.02 * realized + 0.3 * extra
    adjusted = (realized - baseline) ** 2 - (realized - forecast) ** 2 + (baseline - forecast) ** 2
    fit = OLS(adjusted, np.ones(len(adjusted))).fit(cov_type="HAC", cov_kwds={"maxlags": 13})
    statistic, p_value = inference.compute_clark_west(realized, forecast, baseline)
    assert statistic == pytest.approx(fit.tvalues.item(), rel=0.01)
    assert p_value == pytest.approx(stats.norm.sf(statistic))
    assert np.isnan(inference.compute_clark_west(realized, baseline, baseline)).all()


@pytest.fixture(scope="module")
def simulation():
    return runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "verdicts.py")


def test_false_positive_rate_and_coverage_on_noise(simulation, monkeypatch):
    monkeypatch.setattr(inference, "RESAMPLE_COUNT", 400)
    trials = [simulation["simulate_rules"](seed, days=500) for seed in range(400)]
    shares = simulation["score_trials"](trials, is_null=True)
    assert shares["any is better than either"] <= 0.05
    assert 0.92 <= shares["all intervals cover"] <= 0.99


def test_power_on_a_planted_signal(simulation):
    trials = [simulation["SCENARIOS"]["planted"](seed) for seed in range(20)]
    assert simulation["score_trials"](trials, is_null=False)["any is better than both"] >= 0.95
