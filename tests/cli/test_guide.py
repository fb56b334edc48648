"""The code and the commands in the docs, run as they stand, on made-up prices."""

import re
import shlex
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.cli import main
from gfbacktest.config import parse_settings, read_config

DOCS = Path(__file__).parents[2] / "docs"


def list_code_blocks(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture
def run_docs(gfbacktest, plugin, make_prices, quick, tmp_path, monkeypatch):
    """Does what a page shows, in a directory with prices.csv and tbill.csv. Returns its plugins."""
    monkeypatch.chdir(tmp_path)
    prices = make_prices(760, (*gf.SECTORS, "SPY"))
    prices.index = pd.bdate_range(end=pd.Timestamp.today().normalize(), periods=760, name="Date")
    prices.to_csv("prices.csv")
    pd.Series(2.0, prices.index, name="DTB3").to_csv("tbill.csv")

    quick = [*quick, "--test=252"]  # one or two folds

    def run_page(page):
        written = []
        for language, code in list_code_blocks(page):
            if language == "console":
                for line in code.splitlines():
                    words = shlex.split(line.removeprefix("$ gfbacktest "))
                    assert "fetch" not in words
                    gfbacktest(
                        *words,
                        *(quick if {"run", "check", "signal", "orders"} & set(words) else []),
                    )
            elif name := re.match(r"# strategies/(\w+)\.py", code):
                written.append(plugin(name[1], code).stem)
            else:
                exec(code, {})
        return written

    return run_page


@pytest.mark.filterwarnings("ignore")
def test_the_plugin_guide(run_docs, gfbacktest, store, quick, tmp_path):
    store(pd.read_csv("prices.csv", index_col=0)[:320])
    written = run_docs("plugins.md")
    assert (tmp_path / "reports/first/report.html").is_file()
    assert (tmp_path / "dip.html").is_file()
    gfbacktest("run", *written, *quick, "--audit", "full", "--out", "all")
    assert (gf.load("all").summary["volatility"][written] > 0.01).tolist() == [True] * 5


@pytest.mark.filterwarnings("ignore")
def test_the_worked_guide(run_docs, gfbacktest, make_prices, tmp_path):
    tickers = [f"S{number}" for number in range(12)]
    trends = np.exp(np.outer(range(330), np.linspace(-4e-3, 4e-3, 12)))  # something to forecast
    close = (trends * make_prices(330, tickers)).set_axis(pd.read_csv("prices.csv")["Date"][-330:])
    opens, volume = close.shift().bfill(), 1e4 * make_prices(330, tickers, seed=1).to_numpy()
    bars = {"open": opens, "high": np.maximum(opens, close), "low": np.minimum(opens, close)}
    bars |= {"close": close, "volume": 0 * close + volume.round()}
    stocks = pd.DataFrame({name: frame.stack() for name, frame in bars.items()})
    stocks.rename_axis(["date", "ticker"]).to_csv("stocks.csv")
    sectors = pd.DataFrame({"ticker": tickers, "sector": ["Energy", "Banks", "Retail"] * 4})
    sectors.to_csv("sectors.csv", index=False)
    Path("holdings.csv").write_text("ticker,shares\nS1,10\n")

    assert run_docs("guide.md") == ["ranker"]
    factors = pd.read_csv("reports/screen/results.csv")["factor"]
    assert set(factors) == {"momentum", "reversal", "volatility"}
    result = gf.load("reports/neutral")
    orders = result.run.orders["gfnn-deep", "position"]
    assert 0 < orders.abs().max(axis=None) <= 0.05 + 1e-6
    assert result.get_exposures("gfnn-deep", "sector").abs().max(axis=None) < 0.01
    assert "ranker" in (tmp_path / "comparison.html").read_text(encoding="utf-8")
    assert "gfnn-deep" in gfbacktest("track").stdout


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", ["audit.md", "sweeps.md"])
def test_a_page_runs_as_it_stands(run_docs, store, page):
    store(pd.read_csv("prices.csv", index_col=0))
    run_docs(page)
    assert list_code_blocks(page)


def test_the_data_page(run_docs):
    run_docs("data.md")
    assert set(pd.read_parquet("data/series.parquet")) == {*gf.SECTORS, "SPY", "TBILL"}


def test_the_days_work(run_docs, tmp_path):
    pd.read_csv("prices.csv")[:300].to_csv("prices.csv", index=False)
    run_docs("commands.md")
    cheap, costly = (gf.load(f"reports/{name}").summary["cagr"] for name in ("linear", "costly"))
    assert (costly < cheap).all()
    assert (tmp_path / "costs.html").is_file()


def iter_commands(command, name=""):
    yield name, command
    for word in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from iter_commands(command.get_command(None, word), f"{name} {word}".strip())


def test_the_reference_has_every_command_and_option_and_no_others():
    page = (DOCS / "commands.md").read_text(encoding="utf-8")
    offered = {"--help"}
    for name, command in iter_commands(main):
        offered |= {word for p in command.params for word in p.opts + p.secondary_opts}
        assert isinstance(command, click.Group) or f"| `{name}" in page
    assert set(re.findall(r"--[a-z][a-z-]*", page)) == {w for w in offered if w.startswith("--")}


def test_the_config_example(tmp_path):
    [example] = [code for language, code in list_code_blocks("method.md") if language == "toml"]
    (tmp_path / "example.toml").write_text(example)
    assert parse_settings(read_config(tmp_path / "example.toml")).first_test.year == 2017
