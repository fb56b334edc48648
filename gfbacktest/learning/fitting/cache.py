"""Fits on disk, keyed by a hash of their inputs.

An entry holds forecasts as plain arrays, the pickled model, which predicts rows that arrive later,
and the hashes of the files that the fit read. It is invalid once one of those files changes.
Unpickling runs code, so a model is signed with a key tied to the cache directory: a copied cache
still gives its forecasts, but its models are refitted.
"""

import contextlib
import hashlib
import hmac
import io
import json
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gfbacktest.files import write_atomically
from gfbacktest.introspection.io_tracing import has_same_files
from gfbacktest.learning.fitting.keys import HASH_BLOCK_ROWS
from gfbacktest.learning.fitting.task import FitResult, Task

# A missing or corrupt entry is a cache miss. The zip format's checksums detect a changed byte.
READ_ERRORS = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile)
MAX_RETAINED_MODEL_BYTES = 200_000_000
_RETAINED_LOCK = threading.Lock()


class RetainedModels(dict[str, bytes]):
    """Pickled models that no cache holds, by key. Past the size limit, the oldest are dropped."""

    byte_count = 0

    def add_model(self, key: str, model: bytes) -> None:
        with _RETAINED_LOCK:
            self.byte_count += len(model) - len(self.get(key, b""))
            self[key] = model
            while self.byte_count > MAX_RETAINED_MODEL_BYTES:
                self.byte_count -= len(self.pop(next(iter(self))))


@dataclass(frozen=True)
class FitCache:
    directory: Path

    def load_result(self, key: str, task: Task) -> FitResult | None:
        """Return the stored result, without its model, if its test rows begin with the task's."""
        with contextlib.suppress(*READ_ERRORS), self._open_entry(key) as entry:
            if np.array_equal(entry["rows"][: len(task.x_test)], _hash_test_rows(task)):
                forecasts = entry["train"], entry["valid"], entry["test"][: len(task.x_test)]
                return FitResult(*forecasts, **json.loads(entry["summary"].tobytes()))
        return None

    def load_model(self, key: str) -> bytes | None:
        with contextlib.suppress(*READ_ERRORS), self._open_entry(key) as entry:
            model = entry["model"].tobytes()
            if model and hmac.compare_digest(entry["hmac"].tobytes(), self._compute_hmac(model)):
                return model
        return None

    def store_result(
        self, key: str, task: Task, result: FitResult, file_hashes: dict[str, str]
    ) -> None:
        # When a stored model predicts new rows, it still depends on the files that its fit read.
        with contextlib.suppress(*READ_ERRORS), self._open_entry(key) as entry:
            file_hashes = _read_file_hashes(entry) | file_hashes
        self.directory.mkdir(parents=True, exist_ok=True)
        summary = {name: getattr(result, name) for name in ("validation_mse", "params", "details")}
        blobs = {
            "summary": json.dumps(summary).encode(),
            "files": json.dumps(file_hashes).encode(),
            "model": result.model,
            "hmac": self._compute_hmac(result.model),
        }
        arrays = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
        arrays |= {name: getattr(result, name) for name in ("train", "valid", "test")}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, rows=_hash_test_rows(task), **arrays)
        write_atomically(self.directory / f"{key}.npz", buffer.getvalue())

    def _open_entry(self, key: str) -> np.lib.npyio.NpzFile:
        entry = np.lib.npyio.NpzFile(io.BytesIO((self.directory / f"{key}.npz").read_bytes()))
        if not has_same_files(_read_file_hashes(entry)):
            raise KeyError(key)
        return entry

    def _compute_hmac(self, model: bytes) -> bytes:
        """The key is a file's inode and ctime, which no archive or copy can reproduce."""
        key_file = self.directory / "seal"
        with contextlib.suppress(FileExistsError):
            key_file.touch(exist_ok=False)
        status = key_file.lstat()
        return hmac.digest(f"{status.st_ino} {status.st_ctime_ns}".encode(), model, "sha256")


def _read_file_hashes(entry: np.lib.npyio.NpzFile) -> dict[str, str]:
    return json.loads(entry["files"].tobytes())


def _hash_test_rows(task: Task) -> np.ndarray:
    """A forecast may depend on its date's other rows, so a row's hash covers their number."""
    columns = [task.x_test]
    if rows := task.rows_test:
        columns += [rows.dates, rows.assets, np.repeat(rows.date_sizes, rows.date_sizes)]
    digests = (
        hashlib.blake2b(row.tobytes(), digest_size=8).digest()
        for start in range(0, len(task.x_test), HASH_BLOCK_ROWS)
        for row in np.column_stack([column[start : start + HASH_BLOCK_ROWS] for column in columns])
    )
    return np.fromiter(digests, "S8", len(task.x_test))
