import html
import os
import re

import numpy as np
import pandas as pd
import pytest

from gfbacktest.config import Settings, parse_settings
from gfbacktest.models.statistical.linear import PCR
from gfbacktest.parallel.executor import ComputeOptions
from gfbacktest.report.studies import fred_md as study_fred_md
from gfbacktest.strategy import Learned
from gfbacktest.studies import etf, fred_md, paper, runner, sensitivity, simulation
from gfbacktest.studies.fred_md_data import make_series_task
from gfbacktest.studies.simulation_data import simulate_sample

QUICK = ("--trials", 3, "--jobs", 1)


@pytest.fixture
def macro_file(tmp_path):
    """TWICE is an exact function of FEDFUNDS; the third series is noise with an awkward name."""
    rate, noise = np.random.default_rng(0).normal(size=(2, 120))
    months = pd.date_range("1980-01-01", periods=120, freq="MS").strftime("%m/%d/%Y")
    table = pd.DataFrame({"FEDFUNDS": rate, "TWICE": 2 * rate, "=<script>": noise}, months)
    table = pd.concat([pd.DataFrame(1, ["Transform:"], table.columns), table])
    table.to_csv(tmp_path / "macro.csv", index_label="sasdate")
    return tmp_path / "macro.csv"


def test_simulation_scores_every_cell_and_resumes(gfbacktest, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "MAX_BATCH_BYTES", 1)
    command = ("study", "simulation", "pcr", "ridge", "--p", "20,30", "--seeds", 2, *QUICK)
    stdout = gfbacktest(*command, "--out", tmp_path / "first").stdout
    results = pd.read_csv(tmp_path / "first" / "results.csv")
    assert list(results) == ["model", "observation", "p", "seed", "test_mse"]
    assert len(results.drop_duplicates(list(results)[:4])) == len(results) == 16
    variances = results["seed"].map(
        {seed: simulate_sample(seed, 1).y_test.var() for seed in (1000, 1001)}
    )
    assert (results["test_mse"] / variances).between(0.6, 1.1).all()  # a line explains little
    assert "cannot be compared with the paper" in " ".join(stdout.split())
    assert re.search("here (pcr|ridge), .* in the paper spca-nn-spca-add, with 0.038", stdout)
    assert "Test MSE against p" in (tmp_path / "first" / "report.html").read_text("utf-8")

    monkeypatch.setattr(
        "gfbacktest.learning.fitting.worker.fit_jobs", None
    )  # a new fit would now fail
    for _ in range(2):  # the second replaces the first
        gfbacktest(*command, "--out", tmp_path / "again")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "again" / "results.csv"), results)


def test_simulation_with_the_oracle_and_diagnostics(gfbacktest, tmp_path, monkeypatch):
    monkeypatch.setattr(sensitivity, "MIN_TRIAL_COUNT", 3)
    monkeypatch.setattr(sensitivity, "SEARCHED_MODELS", ("far-nn",))
    monkeypatch.setattr(sensitivity, "EPOCHS", 5)
    gfbacktest(
        "study",
        "simulation",
        "oracle-nn",
        "--observation",
        1,
        "--seeds",
        1,
        "--diagnostics",
        *QUICK,
    )
    (directory,) = (tmp_path / "reports").glob("*/")
    assert directory.name in (tmp_path / "reports" / "index.html").read_text("utf-8")
    assert pd.read_csv(directory / "results.csv")["test_mse"].item() < 0.5
    page = (directory / "report.html").read_text("utf-8")
    for words in ("0.080", "PCA recomputed at every epoch", "learning rate"):
        assert words in page


def test_only_the_default_plan_limits_the_slow_networks():
    default = simulation.select_dimensions((), ())
    assert (default["gfnn"], default["vanilla-nn"]) == ((500, 1500, 3000), (500,))
    assert simulation.select_dimensions((), (3000, 500))["vanilla-nn"] == [500, 3000]
    assert simulation.select_dimensions(["gam"], ()) == {"gam": [500]}


def test_importance_goes_to_the_setting_that_matters():
    draws = np.random.default_rng(0).uniform(size=(40, 2))
    trials = [{"params": {"a": a, "b": b}, "validation_mse": a} for a, b in draws]
    trials[draws[:, 0].argmax()]["validation_mse"] = None  # it diverged
    assert sensitivity.compute_importances(trials)["a"] > 0.9


def test_fred_md(gfbacktest, tmp_path, macro_file):
    stdout = gfbacktest(
        "study",
        "fred-md",
        macro_file,
        "lasso",
        "pls",
        "--seeds",
        2,
        "--jobs",
        1,
        "--out",
        tmp_path / "out",
    ).stdout
    results = pd.read_csv(tmp_path / "out" / "results.csv")
    assert list(results) == ["model", "series", "r2"]
    r2 = results.set_index(["series", "model"])["r2"]
    assert len(r2) == 6
    assert (r2["TWICE"] > 0.99).all()
    assert (r2["'=<script>"] < 0.1).all()
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "=<script>" not in page
    assert "whole sample" in page
    wins = (r2.unstack()["pls"] > r2.unstack()["lasso"]).sum()
    assert re.search(rf"^pls +\S+ +{wins} +\d to \d ", stdout, re.MULTILINE)
    assert "0.377" in page  # the paper's lasso on FEDFUNDS


def test_r2_is_against_the_training_mean(monkeypatch):
    monkeypatch.setattr(
        "gfbacktest.models.catalog.build_tabular_model", lambda *_: Learned(PCR(components=0))
    )
    months = pd.DataFrame({"A": np.arange(60.0), "B": np.arange(60.0)})
    r2 = fred_md.run_fred_md(
        months, ["mean"], ["A"], [0], runner.StudyRunner("default", 1, ComputeOptions(1))
    )
    assert r2.to_numpy().item() == pytest.approx(0, abs=1e-12)


def test_the_loose_lasso_selects_its_penalty_on_the_validation_months():
    months = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 30))).add_prefix("S")
    months["S0"] = 2 * months["S1"]
    quick = runner.StudyRunner("default", None, ComputeOptions(1))
    r2 = fred_md.run_fred_md(months, ["loose-lasso"], ["S0", "S2"], [0], quick)["loose-lasso"]
    assert r2[0, "S0"] > 0.95
    assert r2[0, "S2"] > -0.2  # noise: the smallest penalty would overfit


def test_standings():
    index = pd.MultiIndex.from_product([[0, 1], ["A", "B"]], names=["seed", "series"])
    r2 = pd.DataFrame({"lasso": 0.5, "gfnn": [0.6, 0.7, 0.6, 0.4]}, index).rename_axis(
        columns="model"
    )
    best = fred_md.rank_models(r2).iloc[0]
    assert (best.name, best["rank"], best["wins"]) == ("gfnn", 1, 2)  # of 0.6 and 0.55 against 0.5
    assert (best["fewest_wins"], best["most_wins"]) == (1, 2)


@pytest.mark.parametrize(("models", "series"), [(2, 127), (5, 127), (5, 3)])
def test_the_papers_standings_are_shown_only_beside_their_like(models, series):
    index = pd.MultiIndex.from_product([[0], range(series)], names=["seed", "series"])
    scores = np.random.default_rng(0).random((series, models))
    r2 = pd.DataFrame(scores, index, pd.Index(paper.FRED_MD_RANK.index[:models], name="model"))
    months = pd.DataFrame(1, pd.date_range("1980", periods=40, freq="MS"), range(series))
    page = study_fred_md.build_page(r2, months)
    assert ("Paper's rank" in page.render_summary()) == (models == 5)
    assert ("Paper's wins" in page.render_summary()) == (series == 127)
    assert "In the paper gfann, with 1.77 among its 5" in page.conclusion


@pytest.mark.parametrize("name", ["pls", "gfnn", "vanilla-nn"])
def test_a_refit_learns_from_the_validation_months(name):
    """The series is 0 in the training months, and 1 in the validation and test months."""
    months = pd.DataFrame(np.random.default_rng(0).normal(size=(66, 2)), columns=["A", "B"])
    months["A"] = 1.0 - months["B"].isin(make_series_task(months, "B")[0].y_train)
    quick = runner.StudyRunner("default", 1, ComputeOptions(1))
    plain, refitted = (
        fred_md.run_fred_md(months, [name], ["A"], [0], quick, refit).to_numpy().item()
        for refit in (False, True)
    )
    assert plain == pytest.approx(0, abs=1e-9)
    assert refitted > 0.3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("simulation", "laso"), "Did you mean 'lasso'"),
        (("simulation", "ar"), "only runs in a backtest"),
        (("simulation", "--p", "500,many"), "--p"),
        (("simulation", "--observation", "3"), "--observation"),
        (("fred-md", "FILE", "lasso", "--series", "FEDFUND"), "Did you mean 'FEDFUNDS'"),
    ],
)
def test_mistakes_leave_nothing_behind(gfbacktest, tmp_path, macro_file, arguments, cause):
    arguments = [macro_file if word == "FILE" else word for word in arguments]
    assert cause in gfbacktest("study", *arguments, fails=True).stderr
    assert list(tmp_path.iterdir()) == [macro_file]


@pytest.mark.parametrize("content", ["mine", "model,observation,p,seed,test_mse"])
@pytest.mark.parametrize("name", ["results.csv", "report.html"])
def test_other_files_are_not_overwritten(gfbacktest, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert "--out" in gfbacktest("study", "simulation", "pcr", "--out", tmp_path, fails=True).stderr
    assert (tmp_path / name).read_text() == content


@pytest.mark.parametrize("study", [("simulation",), ("fred-md", "FILE")])
def test_an_unwritable_out_is_refused_before_fitting(gfbacktest, macro_file, monkeypatch, study):
    monkeypatch.setattr(runner, "run_jobs", None)
    command = ["study", *(macro_file if word == "FILE" else word for word in study), "pcr"]
    assert "is a file" in gfbacktest(*command, "--out", macro_file / "out", fails=True).stderr
    monkeypatch.setattr("os.access", lambda path, mode: mode != os.W_OK)
    assert "read-only" in gfbacktest(*command, fails=True).stderr


def test_normal_noise_has_the_variance_of_the_papers():
    noises = []
    for noise in ("uniform", "normal"):
        sample = simulate_sample(0, 5, noise=noise)
        x, factors = sample.task.x_test, sample.oracle.x_test
        noises.append(x - factors @ np.linalg.lstsq(factors, x)[0])
    assert [noise.var() for noise in noises] == pytest.approx([1 / 3] * 2, rel=0.03)
    assert np.abs(noises[0]).max() < 1.1 < 2 < np.abs(noises[1]).max()


def test_the_etf_studys_help_gives_its_own_defaults(gfbacktest, make_prices):
    stdout = " ".join(gfbacktest("study", "etf", "--help").stdout.split())
    settings = etf.apply_paper_defaults(Settings(), make_prices(1000))
    assert f"Seeds in each ensemble. [default: {settings.seeds}]" in stdout
    assert f"value traded. [default: {settings.cost_bps:g}]" in stdout
    assert f"What cash earns. [default: {settings.risk_free:g}]" in stdout
    assert f"[default: {etf.FIRST_TEST} if" in stdout


def test_the_papers_terms_yield_to_the_user_and_to_short_data(make_prices):
    prices = make_prices(1000, ("A", "SP500")).shift(-200, freq="B")
    settings = etf.apply_paper_defaults(parse_settings({"cost_bps": 5}), prices)
    assert (settings.cost_bps, settings.seeds, settings.target) == (5, 20, ("SP500",))
    assert (settings.first_test, len(settings.strategies)) == (etf.FIRST_TEST, 7)
    assert (
        etf.apply_paper_defaults(parse_settings({"start": "2016-01-01"}), prices).first_test is None
    )


def test_etf(gfbacktest, tmp_path, prices):
    prices.to_csv(tmp_path / "prices.csv")
    gfbacktest("data", "import", tmp_path / "prices.csv")
    out = tmp_path / "out"
    gfbacktest(
        "study", "etf", "pcr", "--train", 100, "--valid", 20, "--seeds", 2, *QUICK, "--out", out
    )
    results = pd.read_csv(out / "results.csv").set_index(["model", "seed", "rule"])
    row = results.loc["pcr", "ensemble", "position"]
    days = pd.read_parquet(out / "daily.parquet").query("strategy == 'pcr' and seed == 'ensemble'")
    assert row["ic"] == pytest.approx(days["position"].corr(days["realized"]))
    assert row["annual_return"] == pytest.approx(252 * (days["position"] * days["realized"]).mean())
    assert row["paper_sharpe"] == 0.505
    page = html.unescape((out / "report.html").read_text("utf-8"))
    assert "pcr: the paper" in page
    assert f"here pcr, {row['sharpe']:.2f}; in the paper pca-nn-pca-add, 1.28".replace(
        ", -", ", \u2212"
    ) in page.replace(", -", ", \u2212")
    assert "--train 100 (the paper: 504), --valid 20 (the paper: 60), --seeds 2 (" in page
    assert "The moving-average returns of A, B" in page
    assert page.count("with the paper's Table 4") == 1

    gfbacktest("report", out)
    assert "pcr: the paper" in (out / "report.html").read_text("utf-8")
    before = {file: file.read_bytes() for file in out.iterdir()}
    for other in (("run", "pcr"), ("study", "simulation", "pcr")):
        assert "holds the etf study" in gfbacktest(*other, "--out", out, fails=True).stderr
    assert before == {file: file.read_bytes() for file in out.iterdir()}
    again = ("study", "etf", "pls", "--train", 100, "--valid", 20, "--seeds", 1, *QUICK)
    gfbacktest(*again, "--out", out)
    assert "pcr" not in set(pd.read_csv(out / "results.csv")["model"])
    (out / "results.csv").unlink()  # it is now an ordinary run's directory
    assert "not part of the etf study" in gfbacktest(*again, "--out", out, fails=True).stderr
