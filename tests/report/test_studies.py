"""The studies' pages at their full layout, and at sizes that cannot be compared with the paper."""

import pytest

from gfbacktest.report.studies import etf, fred_md, simulation
from gfbacktest.studies.etf import tabulate_results


def test_full_simulation_has_every_section(simulation_page):
    page = simulation_page
    rows = page.read_table("Test MSE at p = 500, with the paper&#39;s Table 2")
    assert (rows["pcr"]["Obs. 1"], rows["pcr"]["Obs. 2"], rows["pcr"]["Paper"]) == (
        "2.1380",
        "1.5110",
        "1.511",
    )
    assert page.text.count("This matches the paper") == 2
    for title in (
        "Test MSE by seed",
        "Test MSE against p",
        "Ablations against p",
        "PCA recomputed",
    ):
        assert page.markup.count(f"<h3>{title}") == 2
    assert page.read_table("Share of the variance of validation error")["learning rate"] == {
        "pca-nn": "70.0%"
    }


@pytest.mark.parametrize(("scale", "verb"), [(0.5, "beats"), (2, "trails")])
def test_simulation_says_how_it_compares(simulation_results, scale, verb):
    results = simulation_results.assign(test_mse=scale * simulation_results["test_mse"])
    assert (
        simulation.build_page(results, None, "uniform").conclusion.count(f"{verb} the paper") == 2
    )


def test_smaller_simulation_is_not_presented_as_the_papers(simulation_results, render_study):
    study = simulation.build_page(
        simulation_results.query("p == 100 and seed == 0"), None, "uniform"
    )
    assert "cannot be compared with the paper, which has p = 500" in study.conclusion
    assert list(render_study(study).read_table("Test MSE at p = 100")["pcr"]) == [
        "Obs. 1",
        "Obs. 2",
    ]


def test_full_fred_md_study_is_compared_by_wins(fred_md_results, fred_md_page):
    means = fred_md_results[0].groupby("series").mean()
    wins = (means["gfann"] > means["lasso"]).sum()
    row = fred_md_page.read_table("Ranking on 127 series, with the paper&#39;s Table 6")["gfann"]
    assert (row["Wins"], row["Paper's wins"], row["Paper's rank"]) == (str(wins), "77", "1.77")
    assert f"on {wins} series, and on 77 in the paper. This matches the paper" in fred_md_page.text
    assert len(fred_md_page.read_table("Test R² of every series")) == 127


def test_smaller_fred_md_study_cannot_be_compared(fred_md_results):
    r2, months = fred_md_results
    study = fred_md.build_page(r2[["lasso", "pcr"]].iloc[:12], months)
    assert "cannot be compared with the paper, which has 127 series" in study.conclusion
    assert study.headline.title == "Ranking on 4 series"


def test_etf_study_shows_seeds_and_says_that_it_cannot_be_compared(backtest, prices, render_page):
    run = backtest(prices, ["pcr", "lasso"], seeds=2, test=200)
    page = render_page(run, extra=[etf.build_section(run, tabulate_results(run))])
    assert (
        "cannot be compared with the paper, which has another test period and other options"
        in page.text
    )
    rows = page.read_table("Trading the smoothed position, with the paper&#39;s Table 4")
    assert rows["pcr: the paper"]["Sharpe"] == "0.51"
    assert "±" in rows["lasso: single seeds"]["Sharpe"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sell_cost_bps": 20}, "--sell-cost-bps 20.0 (the paper: 0)"),
        ({"max_weight": 0.5}, "--max-weight 0.5"),
        ({"max_turnover": 0.1}, "--max-turnover 0.1"),
        ({"band": 0.2}, "--band 0.2"),
        ({"price_limit": 0.1}, "--price-limit 0.1"),
    ],
)
def test_etf_study_lists_limits_as_departures(backtest, prices, options, expected):
    run = backtest(prices, ["pcr"], test=200, **options)
    departures = dict(etf.build_section(run, tabulate_results(run)).blocks[2].facts)
    assert expected in departures["Options"]
