"""Saving a run to its directory, and loading it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import ValidationError

from gfbacktest.config import RUNTIME_OPTIONS, Settings, parse_settings
from gfbacktest.data.parquet import open_native_file
from gfbacktest.errors import UserError, describe_exception
from gfbacktest.results.manifest import FORMAT_VERSION, Manifest
from gfbacktest.results.migration import list_obsolete_options, upgrade_manifest
from gfbacktest.results.output import (
    MANIFEST_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    TABLE_FILES,
    locate_file,
    stage_output,
)
from gfbacktest.results.run import Run
from gfbacktest.results.tables import read_tables, write_tables
from gfbacktest.spreadsheet import to_csv

MAX_BUFFERED_BYTES = 32_000_000  # a larger file stays open, and only the needed parts are read


def save_run(
    run: Run,
    directory: Path,
    write_page: Callable[[Path], object] | None = None,
    etf_results: pd.DataFrame | None = None,
) -> None:
    """Replace the run in `directory` atomically, together with its page.

    If `write_page(path)` raises, the run is saved without a page before the error is reported.
    """
    page_error = None
    with stage_output(directory, None if etf_results is None else "etf") as staging:
        write_tables(run, staging)
        run.manifest.format_version, run.manifest.extras = FORMAT_VERSION, list(run.extras)
        run.manifest.files = {file.name: _hash_file(file) for file in sorted(staging.iterdir())}
        (staging / MANIFEST_FILE).write_bytes(run.manifest.model_dump_json(indent=1).encode())
        if etf_results is not None:
            (staging / RESULTS_FILE).write_bytes(to_csv(etf_results).encode())
        run.directory = directory
        try:
            if write_page:
                write_page(staging / REPORT_FILE)
        except Exception as error:
            page_error = error
    if page_error:
        raise UserError(
            f"The run is saved in {directory}, but its report failed: "
            f"{describe_exception(page_error)}. Retry with `gfbacktest report` on that directory."
        ) from page_error


def load_run(directory: Path) -> Run:
    """Load the run in `directory`, which may also be the path of one of its files."""
    directory = directory.parent if directory.is_file() else directory
    if not locate_file(directory, MANIFEST_FILE).is_file():
        raise UserError(f"{directory} is not a run directory: it has no {MANIFEST_FILE}.")
    manifest = read_manifest(locate_file(directory, MANIFEST_FILE))
    names = dict.fromkeys([*TABLE_FILES, *(Path(name).name for name in manifest.files)])
    files = {name: _open_verified(directory, name, manifest) for name in names}
    try:
        run = read_tables(manifest, files)
    except (ValueError, KeyError, OSError) as error:
        raise UserError(f"{directory} has an invalid table: {error}") from error
    run.directory = directory
    return run


def read_manifest(path: Path) -> Manifest:
    """Parse a run.json of any supported format."""
    try:
        return Manifest.model_validate(upgrade_manifest(json.loads(path.read_bytes()), path))
    except UserError:
        raise
    except ValidationError as error:
        detail = error.errors()[0]
        cause = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = describe_exception(error)
    raise UserError(f"{path} is damaged, or is not a run's manifest ({cause}). Repeat the run.")


def build_repeat_settings(
    manifest: Manifest, overrides: dict[str, Any], until_newest: bool = False
) -> Settings:
    """Return the settings that repeat a run on its own dates, with `overrides` applied.

    With `until_newest`, prices imported since the run are included.
    """
    if manifest.cost_models:
        raise UserError(
            f"That run used cost models from Python ({', '.join(manifest.cost_models)}), which "
            "run.json cannot hold. Repeat it from Python, with `cost_models`."
        )
    excluded = RUNTIME_OPTIONS | list_obsolete_options(manifest, overrides)
    options = manifest.settings.to_dict(excluded)
    options["start"] = options["start"] or manifest.data.first
    options["end"] = None if until_newest else options["end"] or manifest.data.last
    explicit = (set(manifest.settings.explicit) - excluded) | overrides.keys()
    return replace(parse_settings(options | overrides), explicit=tuple(sorted(explicit)))


def _open_verified(directory: Path, name: str, manifest: Manifest) -> pa.NativeFile:
    """Open a file and check its hash. The handle keeps that content if the run is replaced."""
    if (path := locate_file(directory, name)).is_file():
        file = open_native_file(path)
        if file.size() <= MAX_BUFFERED_BYTES:
            with file as source:
                file = pa.BufferReader(source.read_buffer())
        if hashlib.file_digest(file, "sha256").hexdigest() == manifest.files.get(name):
            file.seek(0)
            return file
    raise UserError(
        f"{directory / name} is missing, damaged or changed since the run. "
        f"Recreate it with `gfbacktest run --config {directory / MANIFEST_FILE}`."
    )


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
