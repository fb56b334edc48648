"""Atomic file writes."""

import errno
import os
import sys
import uuid
from pathlib import Path

from gfbacktest.errors import UserError

READ_ONLY_ERRNOS = (errno.EROFS, errno.EACCES, errno.EPERM)
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` so that a reader, a kill or a full disk never sees a partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        sync_file(partial)
        replace_file(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Flush `path` to disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def replace_file(source: Path, destination: Path) -> None:
    try:
        source.replace(destination)
    except PermissionError as error:
        if sys.platform == "win32":  # there, an open file cannot be replaced
            raise UserError(
                f"{destination} is open in another program. Close it there, and try again."
            ) from error
        raise
