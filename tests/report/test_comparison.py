import re
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.analysis import metrics
from gfbacktest.analysis.comparison import compare_runs
from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.analysis.verdicts import compute_verdicts
from gfbacktest.errors import UserError
from gfbacktest.report.captions import build_comparison_headline, describe_unpaired
from gfbacktest.report.differences import find_differences
from gfbacktest.report.terminal import render_summary


@pytest.fixture
def run_rule(backtest, planted_prices, make_sign_strategy):
    def run_rule(rows=slice(500), weight=1, **options):
        return backtest(
            planted_prices.iloc[rows], {"rule": make_sign_strategy("A", weight)}, **options
        )

    return run_rule


def test_runs_are_measured_on_their_common_dates(run_rule, planted_prices, render_page):
    early, late = run_rule(), run_rule(slice(600), first_test=planted_prices.index[400].date())
    comparison = compare_runs([early, late])
    days = planted_prices.index[400:499]
    assert comparison.days.equals(days)
    assert [entry.name for entry in comparison.strategies] == ["rule (run)", "rule (run 2)"]
    sharpe = metrics.compute_sharpe(early.compute_ledger("rule").net_return[days], 252)
    assert (
        render_page(early, late).read_table("Net of costs")["rule (run)"]["Sharpe"]
        == f"{sharpe:.2f}"
    )


def test_equal_baselines_are_shown_once_with_their_runs(run_rule):
    names = [entry.name for entry in compare_runs([run_rule(), run_rule(vol_target=0.1)]).baselines]
    assert names == ["always-long (run)", "buy-and-hold (run, run 2)", "always-long (run 2)"]


def test_each_strategy_is_compared_with_its_own_runs_baselines(run_rule, render_page):
    runs = [run_rule(), run_rule(target="B", cost_bps=5)]
    for run, verdict in zip(runs, compute_verdicts(compare_runs(runs)), strict=True):
        (alone,) = compute_verdicts(compare_runs([run]))
        differences = [v.comparisons[0].difference.estimate for v in (verdict, alone)]
        assert differences[0] == pytest.approx(differences[1])
    assert "Costs 2 bp per side (run); 5 bp per side (run 2)" in render_page(*runs).first_screen


def test_differences_and_paired_verdict_come_first(backtest, planted_prices, render_page):
    rule = {"rule": gf.Strategy(lambda market: market.returns["A"])}
    runs = [backtest(planted_prices, rule, smooth=1, long_only=only) for only in (True, False)]
    page, printed = render_page(*runs), render_summary(RunAnalysis(runs))
    assert page.read_table("Differences") == {"--long-only": {"run": "yes", "run 2": "no"}}
    ((_, (pair,)),) = RunAnalysis(runs).run_pairs
    sharpes = [gf.Result(run).summary["sharpe"]["rule"] for run in runs]
    assert pair.difference.estimate == pytest.approx(sharpes[1] - sharpes[0])
    figures = "{:+.2f} [{:+.2f}, {:+.2f}]".format(*pair.difference)
    for text in (page.text, printed):
        order = ["Differences", "run 2 is better than run", figures, "beat being long"]
        assert sorted(order, key=text.index) == order


def test_code_and_data_changes_are_listed(run_rule, backtest, planted_prices, make_sign_strategy):
    assert list(find_differences({"a": run_rule(), "b": run_rule(weight=-1)})) == ["Code of rule"]
    revised = planted_prices.iloc[:500].assign(A=lambda prices: prices["A"].round(1))
    runs = {"a": run_rule(), "b": backtest(revised, {"rule": make_sign_strategy("A")})}
    assert list(find_differences(runs)) == ["Data: values of A"]
    assert find_differences({"a": run_rule(), "b": run_rule()}) == {}


def test_every_row_names_its_run_and_portfolios_their_targets(
    backtest, stocks, momentum, render_page
):
    page = render_page(
        backtest(stocks, {"first": momentum}, target="S00,S01,S02,S03"),
        backtest(stocks, {"second": momentum}, target="S04,S05,S06,S07"),
    )
    assert "on S00, S01, S02, S03 (run); S04, S05, S06, S07 (run 2)" in page.text
    assert all(name.endswith(("(run)", "(run 2)")) for name in page.read_table("Net of costs"))
    assert re.search(r"Sharpe vs (first \(run\)|second \(run 2\))", page.first_screen)


def test_returns_compound_over_days_that_one_run_lacks(
    backtest, make_prices, make_sign_strategy, render_page
):
    prices = make_prices(rows=1400).iloc[[row for row in range(1400) if row % 29 != 28]]
    kept = (pd.RangeIndex(len(prices)) % 25 != 24) | (pd.RangeIndex(len(prices)) < 247)
    runs = [
        backtest(frame, {"rule": make_sign_strategy("A")}, cost_bps=0)
        for frame in (prices, prices[kept])
    ]
    page, spy = render_page(*runs), prices["SPY"].iloc[246:]
    cagr = (spy.iloc[-1] / spy.iloc[0]) ** (252 / (len(spy) - 1)) - 1
    assert page.read_table("Net of costs")["buy-and-hold (run, run 2)"]["CAGR"] == f"{cagr:.1%}"
    assert f"run: {(~kept).sum()} days that other runs lack" in page.first_screen


def test_strategy_ruined_before_the_common_dates_has_no_figures(
    run_rule, planted_prices, render_page
):
    page = render_page(run_rule(weight=-200), run_rule(first_test=planted_prices.index[400].date()))
    row = page.read_table("Net of costs")["rule (run)"]
    assert row["CAGR"] == row["Sharpe"] == row["Max drawdown"] == "n/a"
    assert "rule (run) ruined on" in page.text


def test_runs_that_cannot_be_paired_are_refused(run_rule, backtest, make_prices):
    with pytest.raises(UserError, match="no test day in common"):
        compare_runs([run_rule(), run_rule(slice(400, 800))])
    with pytest.raises(UserError, match="different calendars"):
        compare_runs([run_rule(), backtest(make_prices(freq="W"), ["always-long"])])


@pytest.fixture
def collect_headlines(backtest, planted_prices, make_sign_strategy):
    """Return the distinct headlines over every order of the runs, and both orders of strategies."""
    skilled, wrong = make_sign_strategy("A"), make_sign_strategy("A", -1)
    rules = {"+": skilled, "0": make_sign_strategy("B"), "-": wrong}

    def build_headlines(**specifications):
        headlines = set()
        for step in (1, -1):
            runs = []
            for label, (kinds, options) in specifications.items():
                strategies = {name: rules[kind] for name, kind in list(kinds.items())[::step]}
                run = backtest(planted_prices.iloc[:600], strategies, **options)
                runs.append(replace(run, directory=Path(label)))
            headlines |= {
                build_comparison_headline(RunAnalysis(order)) for order in permutations(runs)
            }
        return headlines

    return build_headlines


def test_runs_without_a_common_name_are_compared_by_their_best(collect_headlines):
    headlines = collect_headlines(a=({"p": "-", "q": "+"}, {}), b=({"r": "0", "s": "-"}, {}))
    assert headlines == {"After costs, a is better than b."}


def test_every_two_of_three_runs_are_compared(collect_headlines):
    headlines = collect_headlines(
        best=({"rule": "+"}, {}), middle=({"rule": "0"}, {}), worst=({"other": "-"}, {})
    )
    assert headlines == {
        "After costs, best is better than middle and worst; middle is better than worst."
    }


def test_runs_that_split_their_pairs_have_no_winner(collect_headlines):
    headlines = collect_headlines(a=({"p": "+", "q": "-"}, {}), b=({"p": "-", "q": "+"}, {}))
    assert headlines == {"After costs, a and b each win some pairs."}


def test_runs_at_different_rates_are_not_comparable(collect_headlines):
    headlines = collect_headlines(
        a=({"p": "+"}, {"risk_free": 0}), b=({"p": "+"}, {"risk_free": 5})
    )
    assert headlines == {"After costs, a and b are not comparable."}


def test_strategies_without_a_match_are_named(run, backtest, planted_prices, make_sign_strategy):
    other = backtest(planted_prices, {"right": make_sign_strategy("A")}, risk_free=2)
    text = describe_unpaired(RunAnalysis([run, other]))
    assert text.endswith(": learner (run), random (run), wrong (run).")


def test_runs_in_different_currencies_are_not_comparable(backtest, prices, make_sign_strategy):
    data = {
        "instruments": pd.DataFrame({"currency": ["USD"]}, ["SPY"]),
        "fx": prices[["C"]].set_axis(["EURUSD"], axis=1) / 100,
    }
    rules = {"rule": make_sign_strategy("A")}
    runs = [backtest(prices, rules, base_currency=code, **data) for code in ("USD", "EUR")]
    ((_, (pair,)),) = RunAnalysis(runs).run_pairs
    assert pair.withheld.values == {"settings": "base currencies"}
