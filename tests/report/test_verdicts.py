from dataclasses import replace

import pytest

import gfbacktest as gf
from gfbacktest.analysis import inference
from gfbacktest.analysis.comparison import compare_runs
from gfbacktest.analysis.inference import Interval, Outcome
from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.analysis.verdicts import compute_verdicts, tabulate_verdicts
from gfbacktest.report.captions import format_difference
from gfbacktest.report.terminal import render_summary

UP, DOWN, LEVEL = Interval(1, 0.5, 1.5), Interval(-1, -1.5, -0.5), Interval(0.2, -0.3, 0.7)


def index_verdicts(*runs):
    return {verdict.result.name: verdict for verdict in compute_verdicts(compare_runs(runs))}


def test_verdicts_of_right_wrong_and_random_rules(run):
    verdicts = index_verdicts(run)
    assert verdicts["right"].reason.message == "better than being long"
    assert verdicts["wrong"].reason.message == "worse than being long"
    assert verdicts["random"].reason.message == "not distinguishable from being long"


def test_difference_is_of_the_runs_own_net_sharpes(run):
    sharpes = run.metrics.query("seed == 'ensemble' and rule == 'position'")
    sharpes = sharpes.set_index("strategy")["sharpe"]
    for name, verdict in index_verdicts(run).items():
        differences = {c.benchmark.name: c.difference.estimate for c in verdict.comparisons}
        baselines = sharpes[["always-long", "buy-and-hold"]]
        assert differences == pytest.approx((sharpes[name] - baselines).to_dict())


@pytest.mark.parametrize(
    ("long", "held", "outcome", "expected"),
    [
        (LEVEL, UP, Outcome.UNCLEAR, "not distinguishable from always-long"),
        (UP, DOWN, Outcome.WORSE, "worse than buy-and-hold"),
        (DOWN, LEVEL, Outcome.WORSE, "worse than always-long"),
    ],
)
def test_better_requires_both_baselines_and_worse_either(
    run, monkeypatch, long, held, outcome, expected
):
    differences = {("random", "always-long"): long, ("random", "buy-and-hold"): held}
    monkeypatch.setattr(inference, "compute_sharpe_differences", lambda *_, **__: differences)
    verdict = index_verdicts(run)["random"]
    assert (verdict.outcome, verdict.reason.message) == (outcome, expected)


def test_costs_can_reverse_the_verdict(backtest, planted_prices, make_sign_strategy):
    run = backtest(planted_prices, {"right": make_sign_strategy("A")}, cost_bps=100)
    assert index_verdicts(run)["right"].outcome is Outcome.WORSE


def test_ruin_is_worse_whatever_the_sharpe(backtest, planted_prices, make_sign_strategy):
    prices = planted_prices.copy()
    day = prices.index[-20:][prices["A"].pct_change().shift().iloc[-20:] > 0][0]
    prices.loc[day:, "SPY"] *= 0.65
    run = backtest(prices, {"levered": make_sign_strategy("A", 3)}, splits=False)
    assert run.metrics.query("strategy == 'levered' and rule == 'position'").sharpe.item() > 2
    verdict = index_verdicts(run)["levered"]
    assert verdict.outcome is Outcome.WORSE
    assert verdict.reason.message == f"ruined on {day:%Y-%m-%d}"
    assert not any(pair.difference.is_defined for pair in verdict.comparisons)


def test_undefined_verdict_has_a_reason(backtest, planted_prices, make_sign_strategy):
    short = backtest(planted_prices.iloc[:270], {"right": make_sign_strategy("A")})
    reason = index_verdicts(short)["right"].reason
    assert (reason.code, reason.values["count"]) == ("verdict.short_span", 23)
    idle = backtest(planted_prices.iloc[:400], {"cash": make_sign_strategy("A", 0)}, risk_free=3)
    reason = index_verdicts(idle)["cash"].reason
    assert (reason.code, reason.values["count"]) == ("verdict.few_returns", 0)


def test_many_trials_add_a_caveat(run):
    assert "caveat.trial_count" not in [c.code for c in index_verdicts(run)["right"].caveats]
    searched = replace(run, manifest=run.manifest.model_copy(deep=True))
    searched.strategies["right"].tried += [0.1] * 36
    caveat = index_verdicts(searched)["right"].caveats[0]
    assert (caveat.code, caveat.values["count"]) == ("caveat.trial_count", 40)


def test_sensitivity_to_delay_or_cost_adds_a_caveat(run, monkeypatch):
    (delay,) = index_verdicts(run)["right"].caveats
    assert delay.code == "caveat.delay"
    assert index_verdicts(run)["random"].caveats == []
    monkeypatch.setattr("gfbacktest.analysis.verdicts.STRESS_COST_BPS", 50)
    cost = index_verdicts(run)["right"].caveats[1]
    assert (cost.code, cost.values["cost_bps"]) == ("caveat.cost", 50)


def test_different_targets_add_a_caveat(backtest, prices):
    other = gf.Strategy(lambda market: market.returns, targets=["A", "B"])
    (caveat,) = index_verdicts(backtest(prices, {"other": other}))["other"].caveats
    assert caveat.code == "caveat.other_targets"
    assert caveat.values == {"targets": "A, B", "baseline_targets": "SPY"}


def test_verdict_is_against_the_named_benchmark(backtest, planted_prices, make_sign_strategy):
    rules = {"right": make_sign_strategy("A"), "wrong": make_sign_strategy("A", -1)}
    for benchmark in ("cash", "B"):
        table = tabulate_verdicts(backtest(planted_prices, rules, benchmark=benchmark))
        assert table["verdict"].tolist() == [f"{w} than {benchmark}" for w in ("better", "worse")]
        assert (table["difference"] == table["sharpe"]).all() == (benchmark == "cash")
    table = tabulate_verdicts(backtest(planted_prices, rules, benchmark="wrong"))
    assert table["verdict"]["right"] == "better than wrong"


def test_unaudited_strategy_is_never_better(run, render_page):
    manifest = run.manifest.model_copy(deep=True)
    manifest.audit = [
        replace(check, unaudited="it reads the file a.csv") for check in manifest.audit
    ]
    unaudited = replace(run, manifest=manifest)
    verdicts = index_verdicts(unaudited)
    assert verdicts["right"].outcome is Outcome.UNDEFINED
    assert verdicts["right"].reason.code == "verdict.unaudited"
    assert Outcome.BETTER not in [pair.outcome for pair in verdicts["right"].comparisons]
    assert verdicts["wrong"].reason.message == "not audited, and worse than being long"
    page = render_page(unaudited, run)
    assert "right (run) not audited" in page.first_screen
    assert "it reads the file a.csv" in page.first_screen


def test_terminal_gives_the_pages_verdicts_in_80_columns(run, page):
    printed = render_summary(RunAnalysis([run]))
    assert max(map(len, printed.splitlines())) <= 80
    assert printed.isascii()
    for name, verdict in index_verdicts(run).items():
        assert f"{name}: {verdict.reason.message}\n" in printed
        assert f"{name} {verdict.reason.message}" in page.text
        for figures in (format_difference(pair.difference) for pair in verdict.comparisons):
            assert figures in printed
            assert figures in page.first_screen
    rows = [line.split()[:6] for line in printed.splitlines()]
    for name, cells in page.read_table("Net of costs").items():
        assert [name, *cells.values()] in rows


def test_terminal_never_truncates_a_name(backtest, prices, make_sign_strategy):
    name = "[bold]" + "long-" * 20
    assert (
        render_summary(RunAnalysis([backtest(prices, {name: make_sign_strategy("A")})])).count(name)
        == 3
    )
