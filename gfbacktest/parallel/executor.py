"""Dispatches batches to this process and local workers, or to a Dask cluster."""

import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import loky

from gfbacktest.parallel.remote import (
    TransferError,
    call_exclusively,
    make_remote_call,
    pickle_value,
)
from gfbacktest.parallel.workers import LocalWorker, Worker, connect_cluster

MAX_GPU_PROCESSES = 4  # each holds a CUDA context; further processes take only CPU batches


@dataclass(frozen=True)
class ComputeOptions:
    """Where batches run and where fits are cached. No option changes a result."""

    workers: int | None = None  # processes, this one included; None: one for each core
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cluster: str | None = None
    cache: Path | None = None


@dataclass(frozen=True)
class Batch:
    """One call of the function that `run_batches` is given.

    The callbacks run in this process, but in any thread and concurrently.

    Attributes:
        label: Names the batch in error messages.
        arguments: The call's positional arguments.
        on_result: Receives the call's result.
        device: "cpu" or "cuda".
        is_needed: Called when the batch is dequeued; if it returns False, the batch is skipped.
    """

    label: str
    arguments: tuple[Any, ...]
    on_result: Callable[[Any], None]
    device: str = "cpu"
    is_needed: Callable[[], bool] = lambda: True


def run_batches(
    function: Callable[..., Any],
    batches: Sequence[Batch],
    compute: ComputeOptions,
    preload: Sequence[str] = (),
) -> None:
    """Call `function(*batch.arguments)` for each batch, and raise the first error.

    Without a cluster this process runs batches too, including any that a worker cannot load.

    Args:
        function: Pickled once, before any batch starts, so it can carry what the batches share.
        batches: Started in order.
        compute: Gives `cluster` and `workers`.
        preload: Modules that a local worker imports before it takes a batch, so that a short run
            never waits for a worker to start.
    """
    if not batches:
        return
    dispatcher = _Dispatcher(function, batches, is_local=not compute.cluster)
    with contextlib.ExitStack() as stack:
        stack.callback(dispatcher.join_threads)  # last: closing the workers unblocks the threads
        if compute.cluster:
            worker, slot_count = stack.enter_context(connect_cluster(compute.cluster))
            dispatcher.run([worker] * min(slot_count, len(batches)))
        else:
            gpu_count = min(len(dispatcher.gpu_queue), MAX_GPU_PROCESSES)
            count = min(compute.workers or loky.cpu_count(), len(dispatcher.cpu_queue) + gpu_count)
            dispatcher.run([stack.enter_context(LocalWorker(preload)) for _ in range(count - 1)])


class _Dispatcher:
    """Queues of batches, and a thread for each worker that feeds it one batch at a time."""

    def __init__(
        self, function: Callable[..., Any], batches: Sequence[Batch], is_local: bool
    ) -> None:
        self.function, self.label, self.is_local = function, batches[0].label, is_local
        self.gpu_queue = deque(batch for batch in batches if batch.device == "cuda")
        self.cpu_queue = deque(batch for batch in batches if batch.device != "cuda")
        self.returned_queue = deque[Batch]()  # batches that could not be transferred
        self.unfinished_count = len(batches)
        self.errors: list[BaseException] = []
        self.changed = threading.Condition()
        self.threads: list[threading.Thread] = []

    def run(self, workers: Sequence[Worker]) -> None:
        queues = [self.returned_queue, self.gpu_queue, self.cpu_queue] if self.is_local else []
        try:
            self._start_threads(workers)
            while batch := self._wait_for_batch(queues):
                if batch.is_needed():
                    batch.on_result(call_exclusively(self.function, *batch.arguments))
                self._finish_batch()
            if self.errors:
                raise self.errors[0]
        finally:
            with self.changed:
                self.gpu_queue.clear()
                self.cpu_queue.clear()

    def join_threads(self) -> None:
        for thread in self.threads:
            thread.join()

    def _start_threads(self, workers: Sequence[Worker]) -> None:
        if not workers:
            return
        try:
            pickled_function = pickle_value(self.label, self.function)
        except TransferError:
            if self.is_local:
                return
            raise
        for number, worker in enumerate(workers, start=1):
            uses_gpu = number < MAX_GPU_PROCESSES or not self.is_local
            queues = [self.gpu_queue, self.cpu_queue] if uses_gpu else [self.cpu_queue]
            thread = threading.Thread(
                target=self._serve_worker,
                args=(worker, queues, pickled_function),
                daemon=True,
                context=contextvars.copy_context(),
            )
            thread.start()
            self.threads.append(thread)

    def _serve_worker(
        self, worker: Worker, queues: list[deque[Batch]], pickled_function: bytes
    ) -> None:
        worker.start()
        while batch := self._pop_batch(queues):
            try:
                if batch.is_needed():
                    call = make_remote_call(batch.label, pickled_function, batch.arguments)
                    batch.on_result(worker.call(batch.label, call))
            except BaseException as error:
                with self.changed:
                    if self.is_local and isinstance(error, TransferError):
                        self.returned_queue.append(batch)
                    else:
                        self.errors.append(error)
                    self.changed.notify()
            else:
                self._finish_batch()

    def _pop_batch(self, queues: list[deque[Batch]]) -> Batch | None:
        with self.changed:
            return None if self.errors else next((q.popleft() for q in queues if q), None)

    def _wait_for_batch(self, queues: list[deque[Batch]]) -> Batch | None:
        """Return None once every batch has finished or one has failed."""
        with self.changed:
            self.changed.wait_for(lambda: self.errors or not self.unfinished_count or any(queues))
            return self._pop_batch(queues)

    def _finish_batch(self) -> None:
        with self.changed:
            self.unfinished_count -= 1
            self.changed.notify()
