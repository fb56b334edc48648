import re
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.report.sections.provenance import build_repeat_command


@pytest.fixture
def saved(tmp_path, prices, small):
    def save(name, **options):
        result = gf.backtest(prices, ["lasso"], target="SPY", **small, **options)
        return result.save(tmp_path / "reports" / name)

    return save


def test_a_page_is_rebuilt_from_the_directory_without_any_model(saved):
    page = saved("première run") / "report.html"
    original = page.read_bytes()
    page.unlink()
    script = (
        "import sys; from gfbacktest.cli import main; main(sys.argv[1:], standalone_mode=False); "
        "assert not {'torch', 'optuna', 'sklearn', 'matplotlib', 'arch'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, "report", page.parent], check=True, cwd=page.parent
    )
    assert page.read_bytes() == original
    assert len(original) < 8e6


def test_runs_are_compared_on_a_new_page(saved, gfbacktest, tmp_path):
    first, second = saved("cheap"), saved("costly", cost_bps=10)
    before = (first / "report.html").read_bytes()
    stdout = gfbacktest("report", first, "costly", second / "run.json").stdout
    assert stdout.count("lasso (cheap) vs lasso (costly): ") == 1
    assert "--cost-bps: 2 (cheap); 10 (costly)" in stdout
    (page,) = (tmp_path / "reports").glob("comparison-*.html")
    assert "2 walk-forward backtests on SPY" in page.read_text(encoding="utf-8")
    assert (first / "report.html").read_bytes() == before
    assert page.name in (tmp_path / "reports" / "index.html").read_text("utf-8")
    assert page.name in gfbacktest("report", "--list").stdout


def test_out_names_the_page_and_preserves_other_files(saved, gfbacktest, tmp_path):
    directory = saved("one")
    gfbacktest("report", directory, "--out", tmp_path / "new" / "page.html")
    assert (tmp_path / "new" / "page.html").is_file()
    refusal = gfbacktest("report", directory, "--out", directory / "run.json", fails=True)
    assert "would be overwritten" in refusal.stderr
    gfbacktest("report", directory, "--out", tmp_path / "new" / "page.html")
    (user_page := tmp_path / "notes.html").write_text("<p>Notes</p>")
    assert "overwritten" in gfbacktest("report", directory, "--out", user_page, fails=True).stderr
    with pytest.raises(gf.UserError, match="overwritten"):
        gf.load(directory).report(user_page)
    assert user_page.read_text() == "<p>Notes</p>"
    assert gf.load(directory).run.manifest.product == "gfbacktest"


def test_a_directory_that_is_no_run_is_refused(gfbacktest, tmp_path):
    assert "not a run directory" in gfbacktest("report", tmp_path / "absent", fails=True).stderr
    assert list(tmp_path.iterdir()) == []


def test_runs_are_listed_in_the_terminal_and_on_an_index_page(saved, gfbacktest, tmp_path):
    assert "no runs" in gfbacktest("report", "--list").stdout
    first, gone, damaged = saved("a #1", long_only=True), saved("gone"), saved("damaged")
    gfbacktest("report", gone)
    index = tmp_path / "reports" / "index.html"
    assert index.read_text("utf-8").count("Not yet computed") == 2
    shutil.rmtree(gone)
    (damaged / "run.json").write_text("{")
    stdout = " ".join(gfbacktest("report", "--list").stdout.split())
    verdict = f"After costs, lasso was {gf.load(first).verdicts['verdict'].item()}."
    for text in (stdout, index.read_text("utf-8")):
        for words in (
            "a #1",
            "lasso",
            "2 bp per side; lag 0, long-only",
            verdict,
            "Cannot be opened",
        ):
            assert words in text
    assert "gone" not in stdout
    assert 'href="a%20%231/report.html"' in index.read_text("utf-8")
    saved("a #1", cost_bps=7)
    assert "7 bp" in gfbacktest("report", "--list").stdout


def test_an_index_page_of_the_users_own_is_spared(saved, gfbacktest, tmp_path):
    saved("one")
    (index := tmp_path / "reports" / "index.html").write_text("mine")
    assert "one" in gfbacktest("report", "--list").stdout
    assert index.read_text() == "mine"


def test_the_boxed_command_repeats_the_run_after_newer_prices(
    gfbacktest, prices, tmp_path, monkeypatch
):
    def invoke_with_argv(*words):
        monkeypatch.setattr(sys, "argv", ["gfbacktest", *words])
        gfbacktest(*words)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "o.toml").write_text('out = "second"\nlag = 1')
    prices.iloc[:350].to_csv("old.csv")
    prices.to_csv("new.csv")
    gfbacktest("data", "import", "old.csv")
    options = ["ridge", "--train", "100", "--valid", "20", "--seeds", "1", "--jobs", "1"]
    invoke_with_argv("run", *options, "--end=2030-01-01", "--out", "first")
    invoke_with_argv("run", *options, "--config", "o.toml")
    gfbacktest("data", "import", "new.csv")
    for name in ("first", "second"):
        original, before = gf.load(name), set((tmp_path / "reports").glob("*/"))
        command = build_repeat_command(original.run)
        assert f"<pre>{command}</pre>" in (tmp_path / name / "report.html").read_text("utf-8")
        invoke_with_argv(*shlex.split(command)[1:])
        (new,) = set((tmp_path / "reports").glob("*/")) - before
        assert gf.load(new).metrics.equals(original.metrics)
        assert gf.load(name).run.manifest.created == original.run.manifest.created


def test_the_market_has_no_alpha_against_its_own_factor(gfbacktest, prices, tmp_path):
    daily = 100 * prices.pct_change().dropna()
    factors = {"Mkt-RF": daily["SPY"] - 0.02, "SMB": daily["A"], "HML": daily["B"], "RF": 0.02}
    pd.DataFrame(factors).round(4).to_csv(tmp_path / "factors.csv")
    prices.to_csv(tmp_path / "prices.csv")
    gfbacktest("data", "import", tmp_path / "prices.csv")
    gfbacktest("data", "import", tmp_path / "factors.csv", "--kind", "percent-returns")
    gfbacktest("run", "always-long", "--target", "SPY", "--cost-bps", 0, "--out", tmp_path / "run")
    table = (tmp_path / "run" / "report.html").read_text("utf-8").split("Factor exposures")[1]
    alpha, market = re.findall(r'data-value="(.*?)"', table.split("buy-and-hold")[1])[:2]
    assert (float(alpha), float(market)) == pytest.approx((0, 1), abs=2e-3)
