"""The two kinds of worker: a local process from loky, and a Dask cluster."""

import concurrent.futures
import contextlib
import functools
import importlib
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import loky

from gfbacktest.errors import UserError, format_option

WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # By default loky restarts a worker that grows by 300 MB, as loading a pooled task makes it.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",
}
LOCAL_ATTEMPT_COUNT = 2
CONNECT_TIMEOUT_SECONDS = 10
STATUS_POLL_SECONDS = 0.5
PENDING_CALLS_PER_THREAD = 4  # of a cluster; the bound keeps memory flat


def _make_death_error(label: str) -> UserError:
    return UserError(
        f"{label}: each worker that tried it died, from a crash in native code or for lack of "
        f"memory. Finished fits are kept; lower {format_option('jobs')}."
    )


class Worker(Protocol):
    def start(self) -> None:
        """Block until the worker can start a call at once."""

    def call(self, label: str, function: Callable[[], Any]) -> Any:
        """Block until `function` returns. It is retried if its process dies."""


class LocalWorker:
    """One process, used from one thread and killed on exit.

    loky keeps an executor for each thread and replaces a broken one, so a crash affects only the
    call that caused it. No process outlives a run, because it would keep stale user modules.
    """

    def __init__(self, preload: Sequence[str]) -> None:
        self._preload = preload
        self._parent_pipe = multiprocessing.Pipe(duplex=False)
        self._lock = threading.Lock()
        self._executor: Any = None
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            if self._executor:
                self._executor.shutdown(kill_workers=True)
        for connection in self._parent_pipe:
            connection.close()

    def start(self) -> None:
        with contextlib.suppress(Exception):  # the first batch raises it again
            self._submit(functools.partial(import_modules, self._preload)).result()

    def call(self, label: str, function: Callable[[], Any]) -> Any:
        for _ in range(LOCAL_ATTEMPT_COUNT):
            with contextlib.suppress(loky.BrokenProcessPool):
                return self._submit(function).result()
        raise _make_death_error(label)

    def _submit(self, function: Callable[[], Any]) -> concurrent.futures.Future[Any]:
        with self._lock:
            if self._is_closed:
                raise concurrent.futures.CancelledError
            self._executor = loky.get_reusable_executor(
                max_workers=1,
                timeout=None,
                initializer=_watch_parent,
                initargs=self._parent_pipe[:1],
                env=WORKER_ENVIRONMENT,
            )
            return self._executor.submit(function)


def import_modules(names: Sequence[str]) -> None:
    for name in names:
        importlib.import_module(name)


def _watch_parent(parent_pipe: Any) -> None:
    """Ignore Ctrl-C, which the parent handles, and exit when the parent does, even if killed."""

    def wait_for_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            parent_pipe.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()


@dataclass(frozen=True)
class _ClusterWorker:
    """All of a cluster's workers. The scheduler reassigns the calls of one that dies."""

    client: Any
    executor: concurrent.futures.Executor
    address: str

    def start(self) -> None:
        pass

    def call(self, label: str, function: Callable[[], Any]) -> Any:
        from distributed import KilledWorker

        try:
            with _translate_connection_errors(self.client, self.address):
                future = self.executor.submit(function)
                # Dask never resolves a future whose client disconnects during the transfer.
                while concurrent.futures.wait([future], STATUS_POLL_SECONDS).not_done:
                    if self.client.status != "running":
                        raise ConnectionError
                return future.result()
        except KilledWorker as error:
            raise _make_death_error(label) from error


@contextlib.contextmanager
def connect_cluster(address: str) -> Iterator[tuple[Worker, int]]:
    """Yield the Dask cluster at `address`, and the number of calls to keep pending on it."""
    try:
        import distributed
    except ImportError as error:
        raise UserError(
            f'{format_option("cluster")} needs Dask: install gfbacktest with ".[cluster]".'
        ) from error
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}: {error}") from error
    with _suppress_log("distributed.client"), client:
        with _translate_connection_errors(client, address):
            try:
                client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
            except TimeoutError as error:
                raise UserError(f"The Dask scheduler at {address} has no workers.") from error
            thread_count = sum(client.nthreads().values())
        worker = _ClusterWorker(client, client.get_executor(pure=False), address)
        yield worker, PENDING_CALLS_PER_THREAD * thread_count


@contextlib.contextmanager
def _translate_connection_errors(client: Any, address: str) -> Iterator[None]:
    """The exception that Dask raises for a lost connection depends on the call."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        is_disconnected = isinstance(error, concurrent.futures.CancelledError | OSError)
        if not is_disconnected and client.status == "running":
            raise
        raise UserError(
            f"The connection to the Dask scheduler at {address} was lost. Finished fits are kept; "
            "start it again and repeat the command."
        ) from error


@contextlib.contextmanager
def _suppress_log(name: str) -> Iterator[None]:
    """Dask logs a traceback for each error that is raised here as one message."""

    def reject_record(record: logging.LogRecord) -> bool:
        return False

    logging.getLogger(name).addFilter(reject_record)
    try:
        yield
    finally:
        logging.getLogger(name).removeFilter(reject_record)
