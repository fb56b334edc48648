"""Replacing a run's directory: users' files, concurrent writers and kills."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import gfbacktest as gf
from gfbacktest.results import load_run, output, save_run, storage

FORMAT_2 = Path(__file__).parent / "format-2"  # has sweep.csv, open.parquet and extra-N.parquet
USER_FILES = ["factors.parquet", "open.parquet", "sweep.csv", "extra-2024-prices.parquet"]


@pytest.fixture(scope="module")
def run(make_prices):
    return gf.backtest(make_prices(), "always-long").run


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_unlisted_files_survive_and_listed_ones_are_deleted(run, tmp_path):
    shutil.copytree(FORMAT_2, tmp_path, dirs_exist_ok=True)
    save_run(run, tmp_path)
    assert set(read_files(tmp_path)) == {*run.manifest.files, "run.json"}
    for name in USER_FILES:
        (tmp_path / name).write_text("user data")
    gf.Result(run).save(tmp_path)
    assert {(tmp_path / name).read_text() for name in USER_FILES} == {"user data"}
    assert load_run(tmp_path).execution.open is None


@pytest.mark.parametrize("name", ["open.parquet", "sweep.csv", "extra-0.parquet", ".complete"])
def test_a_name_collision_is_refused_and_changes_nothing(run, tmp_path, name):
    save_run(run, tmp_path)
    (tmp_path / name).write_text("user data")
    before = read_files(tmp_path)
    with pytest.raises(gf.UserError, match=f"{name} is not part of a previous run"):
        save_run(load_run(FORMAT_2), tmp_path)
    assert read_files(tmp_path) == before


def test_a_manifest_cannot_delete_files_outside_its_directory(run, tmp_path):
    save_run(run, tmp_path / "out")
    manifest = json.loads((tmp_path / "out/run.json").read_bytes())
    manifest["files"]["../notes.txt"] = ""
    (tmp_path / "out/run.json").write_text(json.dumps(manifest))
    (tmp_path / "notes.txt").touch()
    save_run(run, tmp_path / "out")
    assert (tmp_path / "notes.txt").exists()


def test_concurrent_saves_all_finish_and_the_page_matches_the_tables(run, tmp_path):
    def save(command):
        copy = replace(run, manifest=run.manifest.model_copy(update={"command": command}))
        output.check_destination(tmp_path / "out")
        save_run(copy, tmp_path / "out", lambda path: path.write_text(command))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(save, "abcdefgh"))
    page = (tmp_path / "out/report.html").read_text()
    assert page == load_run(tmp_path / "out").manifest.command
    assert not list(tmp_path.glob("out/.*"))


def test_a_kill_at_any_step_leaves_a_page_and_a_complete_run(run, tmp_path, monkeypatch):
    directory = shutil.copytree(FORMAT_2, tmp_path / "out")
    (directory / "report.html").write_text("old")
    snapshots = []

    def snapshot_before(function):
        def wrapper(*arguments):
            snapshots.append(shutil.copytree(directory, tmp_path / str(len(snapshots))))
            return function(*arguments)

        return wrapper

    with monkeypatch.context() as patch:
        patch.setattr(output, "sync_file", snapshot_before(output.sync_file))
        patch.setattr(output, "replace_file", snapshot_before(output.replace_file))
        save_run(run, directory, snapshot_before(lambda path: path.write_text("new")))
    assert {(snapshot / "report.html").read_text() for snapshot in snapshots} == {"old", "new"}
    for snapshot in snapshots:
        is_old = output.locate_file(snapshot, "report.html").read_text() == "old"
        assert ("swept" in load_run(snapshot).strategies) == is_old
        save_run(run, snapshot)
        assert set(read_files(snapshot)) == {*run.manifest.files, "run.json"}


@pytest.mark.parametrize("max_buffered_bytes", [0, storage.MAX_BUFFERED_BYTES])
def test_a_loaded_run_outlives_its_files(run, tmp_path, monkeypatch, max_buffered_bytes):
    monkeypatch.setattr(storage, "MAX_BUFFERED_BYTES", max_buffered_bytes)
    loaded = gf.load(shutil.copytree(FORMAT_2, tmp_path / "out"))
    save_run(run, tmp_path / "out")
    assert loaded.daily.equals(gf.load(FORMAT_2).daily)
    assert loaded.returns().equals(gf.load(FORMAT_2).returns())
