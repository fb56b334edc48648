import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.results import load_run, output, save_run
from gfbacktest.results.manifest import FORMAT_VERSION

FIRST_FORMAT = Path(__file__).parent / "format-1"  # made-up prices; later releases must open it


@pytest.fixture
def saved(tmp_path):
    return Path(shutil.copytree(FIRST_FORMAT, tmp_path / "a run é"))


def test_a_run_is_the_same_after_saving(prices, small, tmp_path):
    run = gf.backtest(prices, "lasso", target="A,B", risk_free=2, **small).run
    save_run(run, tmp_path)
    loaded = load_run(tmp_path / "run.json")
    assert (loaded.manifest, loaded.details) == (run.manifest, run.details)
    for table in ("daily", "metrics", "fits", "close"):
        pd.testing.assert_frame_equal(
            getattr(loaded, table), getattr(run, table), rtol=1e-12, check_freq=False
        )
    for name in run.strategies:
        pd.testing.assert_frame_equal(
            loaded.compute_ledger(name).net, run.compute_ledger(name).net, check_freq=False
        )
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "daily.parquet"), run.daily)
    assert loaded.rate.tolist() == run.rate.tolist()


def test_the_first_format_opens_whole(tmp_path):
    result = gf.load(FIRST_FORMAT)
    assert list(result.run.strategies) == ["ridge", "buy-and-hold", "always-long"]
    assert len(result.fits) == len(result.run.details) == len(result.run.manifest.folds) == 2
    stored = result.daily.query("strategy == 'ridge' and seed == 'ensemble'")["net_return"]
    assert result.returns()["ridge"].tolist() == pytest.approx(stored.tolist())
    assert "ridge" in result.report(tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [output.MANIFEST_FILE, *output.TABLE_FILES])
def test_a_damaged_or_missing_file_is_named(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-9])
    with pytest.raises(gf.UserError, match=f"{name}.*damaged"):
        load_run(saved)
    (saved / name).unlink()
    with pytest.raises(gf.UserError, match=name):
        load_run(saved)


def test_a_later_format_asks_for_an_upgrade(saved):
    record = json.loads((saved / "run.json").read_bytes())
    (saved / "run.json").write_text(json.dumps(record | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(gf.UserError, match="Upgrade"):
        load_run(saved)


def test_a_full_disk_leaves_the_old_run_or_nothing(saved, prices, small, tmp_path, monkeypatch):
    def sync_file(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(output, "sync_file", sync_file)
    run = gf.backtest(prices, "always-long", **small).run
    for directory in (saved, tmp_path / "new"):
        with pytest.raises(OSError, match="No space"):
            save_run(run, directory)
    assert "ridge" in load_run(saved).strategies
    assert list(tmp_path.iterdir()) == [saved]
    assert len(list(saved.iterdir())) == len(list(FIRST_FORMAT.iterdir()))


@pytest.mark.parametrize("moves", [0, 1, 4, 8])
def test_after_a_kill_while_replacing_a_run_one_of_them_opens(saved, prices, monkeypatch, moves):
    run, moved = gf.backtest(prices, "always-long").run, []

    def replace_file(source, destination):
        if len(moved) == moves:
            raise KeyboardInterrupt
        moved.append(source.replace(destination))

    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        killed.setattr(output, "replace_file", replace_file)
        save_run(run, saved)
    assert list(load_run(saved).strategies) == list(run.strategies)
    (saved / output.STAGING).mkdir()
    save_run(run, saved)
    assert not list(saved.glob(".*"))


def test_a_run_with_a_damaged_record_can_be_overwritten(saved, prices):
    (saved / "run.json").write_text("{")
    gf.backtest(prices, "always-long", out=saved)
    assert "ridge" not in load_run(saved).strategies


def test_several_targets_of_the_first_format_keep_their_returns(tmp_path):
    """Its book has a halt and a target that stops, which today's engine would treat otherwise."""
    result = gf.load(FIRST_FORMAT.with_name("format-1-portfolio"))
    stored = result.daily.pivot_table("net_return", "date", "strategy", "sum")
    for run in (result, gf.load(result.save(tmp_path))):
        np.testing.assert_allclose(run.returns()[stored.columns], stored, atol=1e-15)


def test_the_second_format_opens_whole(tmp_path):
    result = gf.load(FIRST_FORMAT.with_name("format-2"))
    stored = result.daily.query("seed == 'ensemble'").pivot_table(
        "net_return", "date", "strategy", "sum"
    )
    np.testing.assert_allclose(result.returns()[stored.columns], stored, atol=1e-15)
    assert (result.costs("mix").sum() > 0).all()
    assert len(result.sweep("swept")) == 2
    sizing = ", ".join(result.run.strategies["always-long"].sizing)
    assert sizing.endswith(
        "20-period moving average, 20% volatility target, gross leverage limit 2x"
    )
    assert "swept" in result.report(tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_third_format_opens_whole(tmp_path):
    result = gf.load(FIRST_FORMAT.with_name("format-3"))
    stored = result.daily.pivot_table("net_return", "date", "strategy", "sum")
    np.testing.assert_allclose(result.returns()[stored.columns], stored, atol=1e-15)
    assert (result.costs("stops")[["stamp", "commission"]].sum() > 0).all()
    assert result.get_trades("stops")["is_stopped"].any()
    assert result.get_exposures("neutral", "sector").abs().max(axis=None) < 1e-6
    assert "EUR" in result.report(tmp_path / "page.html").read_text(encoding="utf-8")


def test_diagnostics_keep_their_code_and_values_and_old_ones_their_severity(tmp_path):
    run = load_run(FIRST_FORMAT.with_name("format-2"))
    note = Diagnostic("gap.missing", Severity.NOTICE, "A", "no {what}", {"what": "{price}"})
    run.manifest.notes = [note]
    save_run(run, tmp_path)
    [loaded] = load_run(tmp_path).manifest.notes
    assert (loaded, str(loaded)) == (note, "A: no {price}")

    stored = json.loads((tmp_path / "run.json").read_bytes())
    stored["notes"] = [{"topic": "ruin", "subject": "A", "message": "{text}", "harm": 0}]
    (tmp_path / "run.json").write_text(json.dumps(stored | {"format_version": 2}))
    [old] = load_run(tmp_path).manifest.notes
    assert (old.code, old.severity, old.message) == ("ruin.legacy", Severity.RUIN, "{text}")


@pytest.mark.parametrize("flags", ["", " --risk-free 0"])
def test_an_old_run_without_a_rate_has_an_open_assumption(saved, flags):
    stored = json.loads((saved / "run.json").read_bytes())
    stored["command"], stored["settings"]["risk_free"] = f"gfbacktest run{flags}", 0
    (saved / "run.json").write_text(json.dumps(stored))
    codes = [note.code for note in load_run(saved).manifest.notes]
    assert ("assumption.cash_rate" in codes) == (not flags)


def test_new_directories_are_distinct_and_stay_in_reports(tmp_path):
    made = {output.create_run_directory(tmp_path, "../<x>") for _ in range(3)}
    assert made == set(tmp_path.iterdir())
    assert len(made) == 3
