"""Whole commands that meet a kill, a read-only directory, no network or flagged prices."""

import os
import re
import socket
import subprocess
import sys

import pandas as pd

import gfbacktest as gf

EXITS_IN_THIRD_FIT = """
import os, pathlib
from sklearn.linear_model import Ridge

class Crashing(Ridge):
    def fit(self, x, y):
        workspace = pathlib.Path(__file__).parents[1]
        if (workspace / "die").exists() and len(list(workspace.glob("data/cache/*.npz"))) == 2:
            os._exit(9)
        return super().fit(x, y)

strategy = gf.Strategy(gf.Learned(Crashing()))
"""


def test_a_killed_run_resumes_to_the_same_result(
    gfbacktest, store, prices, plugin, quick, small, tmp_path
):
    store(prices)
    plugin("crashing", EXITS_IN_THIRD_FIT)
    run = ["run", "crashing", *quick, "--test=31", "--out"]
    command = [sys.executable, "-m", "gfbacktest", "--workspace", tmp_path, *run, tmp_path / "a"]
    (tmp_path / "die").touch()
    killed = subprocess.run(command, capture_output=True, text=True)
    (tmp_path / "die").unlink()
    assert (killed.returncode, "Fits to make: 5." in killed.stderr) == (9, True)
    assert not (tmp_path / "a").exists()

    assert "Fits to make: 3." in gfbacktest(*run, tmp_path / "a").stderr
    uninterrupted = gf.backtest(
        prices, tmp_path / "strategies" / "crashing.py", **small | {"test": 31}
    )
    pd.testing.assert_frame_equal(gf.load(tmp_path / "a").daily, uninterrupted.daily)


def test_an_unwritable_output_is_reported_before_any_fit(
    gfbacktest, store, prices, quick, tmp_path, monkeypatch
):
    store(prices)
    output = gfbacktest("run", *quick, "--out", tmp_path / "import.csv" / "a", fails=True).stderr
    assert "import.csv is a file" in output
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and access(path, mode))
    assert "is read-only" in gfbacktest("run", "lasso", *quick, fails=True).stderr
    assert not (tmp_path / "data" / "cache").exists()


def test_flags_reach_a_page_that_needs_no_network(
    gfbacktest, store, prices, quick, tmp_path, monkeypatch
):
    def reject_connection(*arguments):
        raise AssertionError("a connection was attempted")

    monkeypatch.setattr(socket.socket, "connect", reject_connection)
    monkeypatch.setattr(socket, "getaddrinfo", reject_connection)
    prices.loc["2016-03-01":, "A"] /= 2
    prices.loc["2016-04-01", "B"] = None
    store(prices, "--adjusted")
    gfbacktest("run", "ridge", *quick, "--out", tmp_path / "a")
    gfbacktest("signal", "ridge", *quick)
    page = (tmp_path / "a" / "report.html").read_text(encoding="utf-8")
    assert "2016-03-01" in page.partition("A: ")[2][:200]
    assert "no price on 2016-04-01" in page
    markup = re.sub(r"(<script[^>]*>).*?</script>", r"\1", page, flags=re.DOTALL)
    assert not re.search(r"""(src=|href=|url\(|@import )["']?(https?:)?//""", markup)
