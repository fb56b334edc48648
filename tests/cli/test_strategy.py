import re
import shutil
from pathlib import Path

import pytest

import gfbacktest as gf

ROOT = Path(__file__).parents[2]
NEED_FIELDS = ("trend_and_carry", "value_within_sectors")  # run by tests/data/test_examples.py
EXAMPLES = [path for path in sorted(ROOT.glob("strategies/*.py")) if path.stem not in NEED_FIELDS]
TREND = "strategy = gf.Strategy(lambda market: market.close.pct_change(20))"


@pytest.mark.parametrize("options", [[], ["--learned"]])
def test_a_new_plugin_passes_the_audit(gfbacktest, store, prices, quick, options):
    store(prices)
    gfbacktest("strategy", "new", "my-idée", *options)
    assert re.search(r"^my-idée +\w", gfbacktest("strategy", "list").stdout, re.MULTILINE)
    assert "399 of 399 days" in gfbacktest("strategy", "check", "my-idée", *quick).stdout


@pytest.mark.parametrize("name", ["lasso", "always-long", "mine", "../x", "<script>", "_hidden"])
def test_new_overwrites_nothing_and_stays_in_its_directory(gfbacktest, plugin, tmp_path, name):
    path = plugin("mine", TREND)
    gfbacktest("strategy", "new", name, fails=True)
    assert list(tmp_path.rglob("*.py")) == [path]
    assert TREND in path.read_text()


def test_check_and_run_both_stop_a_leak(gfbacktest, store, prices, plugin, quick, tmp_path):
    store(prices)
    plugin("peek", "strategy = gf.Strategy(lambda market: market.returns.shift(-1))")
    for command in (["strategy", "check"], ["run"], ["signal"]):
        output = gfbacktest(*command, "peek", *quick, fails=True)
        assert re.search(r"'peek' has look-ahead.* 201\d-\d\d-\d\d", output.stderr)
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("1 / 0", r"ZeroDivisionError.*broken.py, line 2"),
        ("def (", r"SyntaxError.*broken.py, line 2"),
        ("import sys; sys.exit(0)", r"SystemExit.*broken.py, line 2"),
        ("strategy = gf.Strategy(3)", r"takes a function.*broken.py, line 2"),
        ("strategy = 3", "must define"),
    ],
)
def test_a_broken_plugin_breaks_only_itself(gfbacktest, store, prices, plugin, quick, code, cause):
    store(prices)
    plugin("broken", code)
    plugin("fine", TREND)
    assert re.search(f"broken +BROKEN.*{cause}", gfbacktest("strategy", "list").stdout)
    assert re.search(cause, gfbacktest("run", "broken", *quick, fails=True).stderr)
    assert "fine" in gfbacktest("signal", "fine", *quick).stdout


@pytest.mark.parametrize("name", ["lasso", "buy-and-hold"])
def test_a_plugin_cannot_take_a_built_in_name(gfbacktest, plugin, name):
    path = plugin(name, TREND)
    for asked in (name, path):
        assert "clashes" in gfbacktest("run", asked, fails=True).stderr


def test_an_installed_plugin_is_found(
    gfbacktest, store, prices, plugin, quick, tmp_path, monkeypatch
):
    store(prices)
    site = tmp_path / "site"
    (site / "pack-1.0.dist-info").mkdir(parents=True)
    (site / "pack-1.0.dist-info/METADATA").write_text("Name: pack\nVersion: 1.0\n")
    (site / "pack-1.0.dist-info/entry_points.txt").write_text(
        "[gfbacktest.strategies]\nas_module = packed\nas_object = packed:strategy\n"
    )
    plugin("packed", TREND).rename(site / "packed.py")
    monkeypatch.syspath_prepend(site)
    assert "as_object" in gfbacktest("signal", "as_module", "as_object", *quick).stdout
    plugin("as_module", TREND)
    assert "clashes" in gfbacktest("signal", "as_module", *quick, fails=True).stderr


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda p: p.stem)
def test_each_example_passes_the_audit_and_trades(path, make_prices, small, tmp_path):
    row_count = 160 if path.stem == "breakout" else 300  # each of its variants is audited
    prices = make_prices(row_count, (*gf.SECTORS, "SPY", "EFA", "TLT"))
    result = gf.backtest(prices, shutil.copy(path, tmp_path), audit="full", **small)
    assert result.summary["volatility"][path.stem] > 0.01
