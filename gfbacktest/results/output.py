"""Output directories: which files gfbacktest owns there, and their atomic replacement.

A writer takes the directory's lock, writes to a staging directory and commits by renaming that to
`COMMITTED`. The files then move into place, the manifest last. Readers prefer a file in
`COMMITTED`, and the next writer completes an interrupted move, so a kill loses nothing.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock

from gfbacktest.errors import UserError, format_option
from gfbacktest.files import replace_file, sync_file

MANIFEST_FILE = "run.json"
REPORT_FILE = "report.html"
RESULTS_FILE = "results.csv"
TABLE_FILES = (
    "daily.parquet",
    "metrics.csv",
    "fits.csv",
    "details.json",
    "orders.parquet",
    "close.parquet",
    "rate.parquet",
)
RUN_FILES = (REPORT_FILE, MANIFEST_FILE, *TABLE_FILES, "status.parquet")  # written by every run
STUDY_HEADERS = {
    "simulation": b"model,observation,p,seed,test_mse",
    "fred-md": b"model,series,r2",
    "screen": b"factor,horizon,ic,",
    "etf": b"model,seed,rule,annual_return,sharpe,max_drawdown,turnover,directional_accuracy,",
}
SCREEN_TABLES = ("correlations", "by_delay", "by_year", "by_group", "quantile_returns")
STUDY_FILES = {  # beside the results and the page; each is written every time
    "etf": RUN_FILES,
    "screen": tuple(f"{name}.csv" for name in SCREEN_TABLES),
}
PAGE_SIGNATURE = b"<footer>Made with gfbacktest "
LOCK = ".gfbacktest-lock"
STAGING = ".gfbacktest-staging"
COMMITTED = ".complete"


def create_run_directory(reports: Path, label: str) -> Path:
    """Create a uniquely named directory in `reports`, from the current time and `label`."""
    name = f"{datetime.now():%Y-%m-%d-%H%M%S}-" + re.sub(r"[^\w-]+", "_", label)[:40]
    reports.mkdir(parents=True, exist_ok=True)
    attempts = count(2)
    directory = reports / name
    while True:
        with suppress(FileExistsError):
            directory.mkdir()
            return directory
        directory = reports / f"{name}-{next(attempts)}"


def find_run_directory(reports: Path, path: Path) -> Path:
    """Return `path`, or the run of that name in `reports` if only that exists."""
    return reports / path if not path.exists() and (reports / path).exists() else path


def check_writable(directory: Path) -> None:
    """Raise unless `directory` can be created and written to."""
    ancestor = next(path for path in (directory, *directory.resolve().parents) if path.exists())
    if not ancestor.is_dir():
        raise UserError(f"{ancestor} is a file. Give {format_option('out')} a directory.")
    if not os.access(ancestor, os.W_OK):
        raise UserError(
            f"{ancestor} is read-only. Give {format_option('out')} a writable directory."
        )


def check_destination(directory: Path, study: str | None = None) -> None:
    """Raise, before any fitting, if a run or `study` could not be saved to `directory`."""
    check_writable(directory)
    names = _list_study_files(study) if study else RUN_FILES
    with _lock_directory(directory) if (directory / LOCK).exists() else nullcontext():
        _check_overwrite(directory, [*names, MANIFEST_FILE], study)


def check_page_destination(path: Path) -> None:
    """Raise if writing a page to `path` would overwrite a file that gfbacktest did not write."""
    if path.is_file() and path.stat().st_size and not _is_generated_page(path):
        raise UserError(
            f"{path} is not a gfbacktest page, and would be overwritten. "
            "Move it, or choose another path."
        )


@contextmanager
def stage_output(directory: Path, study: str | None = None) -> Iterator[Path]:
    """Yield an empty directory whose files replace the previous output in `directory` on exit."""
    check_writable(directory)
    is_new, staging = not directory.exists(), directory / STAGING
    try:
        with _lock_directory(directory):
            _finish_commit(directory)
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                yield staging
                names = sorted(file.name for file in staging.iterdir())
                _check_overwrite(directory, [REPORT_FILE, *names], study)
                for name in names:
                    sync_file(staging / name)
                if REPORT_FILE not in names:  # the previous page would describe other tables
                    (directory / REPORT_FILE).unlink(missing_ok=True)
                staging.rename(directory / COMMITTED)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            _finish_commit(directory)
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()  # succeeds only if nothing was committed


def locate_file(directory: Path, name: str) -> Path:
    """Return the path of the most recently committed version of a file."""
    committed = directory / COMMITTED / name
    return committed if committed.exists() else directory / name


def identify_study(directory: Path) -> str | None:
    """Return the name of the study saved in `directory`, from the header of its results."""
    results = locate_file(directory, RESULTS_FILE)
    if not results.is_file():
        return None
    with results.open("rb") as file:
        header = file.readline(200)
    study = next((name for name, text in STUDY_HEADERS.items() if header.startswith(text)), None)
    if study == "etf":
        return study if _list_run_files(directory) else None
    page = locate_file(directory, REPORT_FILE)
    return study if not _list_run_files(directory) and _is_generated_page(page) else None


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / LOCK):
        try:
            yield
        finally:
            with suppress(OSError):  # filelock retries if the file that it locked was unlinked
                (directory / LOCK).unlink()


def _check_overwrite(directory: Path, names: Iterable[str], study: str | None) -> None:
    """A run may replace a previous run's files, and a study those of the same study."""
    previous_study = identify_study(directory)
    if previous_study not in (None, study):
        remedy = f"Give {format_option('out')} another directory."
        raise UserError(f"{directory} holds {_describe_output(previous_study)}. {remedy}")
    owned = _list_run_files(directory) if previous_study == study else set()
    owned.update(_list_study_files(previous_study) if previous_study else ())
    conflicts = [name for name in names if name not in owned and os.path.lexists(directory / name)]
    conflicts += [COMMITTED] if (directory / COMMITTED).is_file() else []
    if conflicts:
        raise UserError(
            f"{directory / conflicts[0]} is not part of {_describe_output(study)}, and would be "
            f"overwritten. Move it, or give {format_option('out')} another directory."
        )


def _describe_output(study: str | None) -> str:
    return {None: "a previous run", "screen": "a factor screen"}.get(study, f"the {study} study")


def _list_study_files(study: str) -> tuple[str, ...]:
    return RESULTS_FILE, REPORT_FILE, *STUDY_FILES.get(study, ())


def _list_run_files(directory: Path) -> set[str]:
    """The files of the run in `directory`. With a damaged manifest, only those of every run."""
    if names := _read_file_list(locate_file(directory, MANIFEST_FILE)):
        return names | _read_file_list(directory / MANIFEST_FILE) | {MANIFEST_FILE, REPORT_FILE}
    return set(RUN_FILES) if all((directory / name).exists() for name in TABLE_FILES) else set()


def _read_file_list(manifest_path: Path) -> set[str]:
    """The file names that a manifest of any format version lists; empty if it is unreadable."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads(manifest_path.read_bytes())
        if manifest["product"] == "gfbacktest":
            return {name for name in manifest["files"] if name == Path(name).name}
    return set()


def _is_generated_page(path: Path) -> bool:
    return path.is_file() and PAGE_SIGNATURE in path.read_bytes()


def _finish_commit(directory: Path) -> None:
    committed = directory / COMMITTED
    if not committed.is_dir():
        return
    if names := _read_file_list(committed / MANIFEST_FILE):
        for obsolete in _read_file_list(directory / MANIFEST_FILE) - names:
            (directory / obsolete).unlink(missing_ok=True)
    for file in sorted(committed.iterdir(), key=lambda file: file.name == MANIFEST_FILE):
        replace_file(file, directory / file.name)
    committed.rmdir()
