"""Tracing of what user code reads while it runs: files, sockets and subprocesses."""

import functools
import hashlib
import os
import re
import sys
import sysconfig
import threading
import zoneinfo
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from gfbacktest.errors import is_user_source

SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/etc/", "/usr/share/", "/usr/lib/", *zoneinfo.TZPATH)
TABLE_SUFFIXES = {".csv", ".parquet"}  # of the sample datasets inside libraries
FILE_NAME = re.compile(r"[^\n\0]{1,500}\.[A-Za-z]\w{0,7}")
BYTECODE = re.compile(r"__pycache__[/\\]([^./\\]+)[^/\\]*\.pyc$")
WRITER = re.compile(r"to_|write|save|dump")
COMPILED_WRITERS = {"to_parquet", "to_feather", "write_table", "write_parquet"}
MIN_CACHED_HASH_BYTES = 1 << 20
STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@dataclass
class ReadLog:
    """The external inputs of some code.

    Attributes:
        files: The digest of each file that it opened for reading, as the file was then.
        named: The same for files that it only named. Compiled readers, such as pyarrow's, open
            a file unseen by Python.
        written: The files that it opened for writing.
        non_file_source: A description of a socket or subprocess that it used.
        call_count: How many Python functions it called while it was traced.
    """

    files: dict[str, str] = field(default_factory=dict)
    named: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    non_file_source: str | None = None
    call_count: int = 0

    @property
    def inputs(self) -> dict[str, str]:
        return self._exclude_written(self.named) | self.files

    @property
    def read_only_inputs(self) -> dict[str, str]:
        """The inputs, excluding files that the code also wrote."""
        return self._exclude_written(self.inputs)

    def _exclude_written(self, files: dict[str, str]) -> dict[str, str]:
        written = set(map(os.path.abspath, self.written))
        return {path: item for path, item in files.items() if os.path.abspath(path) not in written}  # noqa: PTH100

    def add_names(self, names: Iterable[object]) -> None:
        """Add to `named` each of `names` that may be a file path."""
        for name in names:
            path = str(name) if isinstance(name, str | Path) else ""
            if path in self.named or not FILE_NAME.fullmatch(path) or path.endswith(".py"):
                continue
            if _is_input(path):  # including a missing file, whose creation changes the hash
                self.named[path] = hash_file(path)


def hash_file(path: str) -> str:
    """Hash a file, or a directory's files. Return an empty string if `path` is unreadable."""
    _hook.paused = True
    try:
        file = Path(path)
        if file.is_dir():
            parts = [f"{item.name} {hash_file(str(item))}" for item in sorted(file.iterdir())]
            return hashlib.sha256(" ".join(parts).encode()).hexdigest()
        if not file.is_file():  # reading a pipe would empty it
            return ""
        status = file.stat()
        if status.st_size < MIN_CACHED_HASH_BYTES:
            return _hash_file_content.__wrapped__(file, None)
        version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _hash_file_content(file.resolve(), version)
    except OSError:
        return ""
    finally:
        _hook.paused = False


def has_same_files(files: dict[str, str]) -> bool:
    """Whether each file still has that digest."""
    return all(hash_file(path) == digest for path, digest in files.items())


@functools.lru_cache(maxsize=1024)
def _hash_file_content(file: Path, version: object) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def watch_reads(reads: ReadLog) -> Iterator[ReadLog]:
    """Record in `reads` what this thread reads, and any thread that starts meanwhile."""
    _install_hook()
    others = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
    _watches[id(others)] = reads, others
    try:
        yield reads
    finally:
        del _watches[id(others)]


@contextmanager
def trace_calls(reads: ReadLog) -> Iterator[None]:
    """Count Python calls, and record the paths that the user's code passes to libraries.

    This slows Python code about twofold, so callers trace one call of many.
    """

    def handle_call(frame: FrameType, event: str, argument: object) -> None:
        reads.call_count += 1
        name, caller = frame.f_code.co_name, frame.f_back
        direct = caller is not None and is_user_source(caller.f_code.co_filename)
        if direct and name in COMPILED_WRITERS:  # these bypass Python's audit hooks
            values = [*frame.f_locals.values(), *frame.f_locals.get("args", ())]
            reads.written.update(str(item) for item in values if isinstance(item, str | Path))
        elif (direct or name.startswith("read_")) and not WRITER.match(name):
            for value in list(frame.f_locals.values()):
                # `self` may be a Path that is not yet built.
                if type(value) is str or (name[0] != "_" and issubclass(type(value), Path)):
                    reads.add_names([value])
                elif type(value) in (list, tuple) and name.startswith(("read", "scan")):
                    reads.add_names(value)

    previous = sys.gettrace()
    sys.settrace(handle_call)
    try:
        yield
    finally:
        sys.settrace(previous)


_watches: dict[int, tuple[ReadLog, set[int | None]]] = {}
_hook = threading.local()
_EVENTS = {"open", "sqlite3.connect", "socket.connect", "subprocess.Popen", "os.system"}


@functools.cache
def _install_hook() -> None:
    """Python cannot remove an audit hook, so this one does nothing outside `watch_reads`."""
    sys.addaudithook(_handle_event)


def _handle_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watches or getattr(_hook, "paused", False):
        return
    for reads, other_threads in list(_watches.values()):
        if threading.get_ident() not in other_threads:
            _record_event(reads, event, arguments, _list_caller_files(sys._getframe(1)))


def _record_event(
    reads: ReadLog, event: str, arguments: tuple[Any, ...], callers: list[str]
) -> None:
    importing = any(caller.startswith("<frozen importlib") for caller in callers)
    if event == "socket.connect" and not importing and isinstance(arguments[1], tuple):
        reads.non_file_source = "it opens a network connection"
    elif event in ("subprocess.Popen", "os.system"):
        # Libraries run programs too, to count cores or to find a compiler.
        if not importing and all(map(_is_standard_library, callers)):
            reads.non_file_source = "it runs another program"
    elif event != "socket.connect" and isinstance(arguments[0], str | bytes | Path):
        path = os.fsdecode(arguments[0])
        path = BYTECODE.sub(r"\1.py", path)
        flags = arguments[2] if event == "open" else os.O_RDONLY
        if flags & (os.O_WRONLY | os.O_RDWR):
            reads.written.add(path)
        elif path in reads.files or (importing and not path.endswith(".py")):
            return
        elif _is_input(path) and not Path(path).is_dir():
            reads.files[path] = hash_file(path)


def _list_caller_files(frame: FrameType | None) -> list[str]:
    """List the source files on the stack, from `frame` out to the first user frame."""
    files = []
    while frame is not None and not is_user_source(frame.f_code.co_filename):
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    return files


def _is_standard_library(filename: str) -> bool:
    return filename.startswith(("<frozen", STANDARD_LIBRARY)) and "-packages" not in filename


def _is_input(path: str) -> bool:
    """False for libraries' own files: configuration, time zones and compiled code."""
    if TABLE_SUFFIXES.intersection(Path(path).suffixes):
        return True
    return (
        is_user_source(path)
        and not path.startswith(SYSTEM_DIRECTORIES)
        and "__pycache__" not in path
    )
