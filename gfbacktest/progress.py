"""Progress of fits or variants, on standard error."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

import click

LOG_INTERVAL_SECONDS = 30
REFRESH_SECONDS = 1
HEADINGS = {"fits": "Fits to make", "variants": "Variants to try", "dates": "Dates to screen"}

type Progress = Callable[..., None]  # progress(done_count, total, unit="fits")

_status = ""


def set_status(text: str) -> None:
    """Describe the current fit of this process, as in "fold 2 of 5, epoch 3 of 12"."""
    global _status
    _status = text


class ProgressCounter:
    """A thread-safe count that reports to `progress`, first on construction."""

    def __init__(self, progress: Progress | None, total: int, *unit: str) -> None:
        self._progress, self._arguments = progress, (total, *unit)
        self._done_count, self._lock = 0, threading.Lock()
        if progress:
            progress(0, *self._arguments)

    def advance(self, count: int) -> None:
        with self._lock:
            self._done_count += count
            if self._progress and count:
                self._progress(self._done_count, *self._arguments)


class _ProgressDisplay:
    """Draws a bar in a terminal, and elsewhere logs a line now and then."""

    def __init__(self, delay_seconds: float) -> None:
        from rich import progress
        from rich.console import Console

        self.bar = progress.Progress(
            *(progress.BarColumn(20), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()),
            *(progress.TimeRemainingColumn(), "left"),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=3600,  # models differ in cost, so the last few fits mislead
        )
        self.task_id, self.lock = self.bar.add_task("", start=False), threading.RLock()
        self.delay_seconds, self.start_time, self.last_log_time = delay_seconds, 0.0, 0.0
        self.done_count, self.total, self.unit = 0, 0, ""

    def update(self, done_count: int, total: int, unit: str = "fits") -> None:
        with self.lock:
            self.done_count, self.total, self.unit = done_count, total, unit
            if not done_count:
                self.start_time = self.last_log_time = time.monotonic()
                self.bar.reset(self.task_id)
                set_status("")
                if not self.delay_seconds:
                    click.echo(f"{HEADINGS[unit]}: {total:,}.", err=True)
            self.refresh()

    def refresh(self) -> None:
        with self.lock:
            done_count, total, now = self.done_count, self.total, time.monotonic()
            elapsed = now - self.start_time
            is_shown = done_count < total and elapsed >= self.delay_seconds
            if self.bar.console.is_terminal:
                description = _status or self.unit
                self.bar.update(
                    self.task_id, completed=done_count, total=total, description=description
                )
                self.bar.start() if is_shown else self.bar.live.stop()
            elif is_shown and now - self.last_log_time > LOG_INTERVAL_SECONDS:
                self.last_log_time = now
                seconds = elapsed * (total / done_count - 1) if done_count else elapsed
                duration = (
                    f"{timedelta(seconds=round(seconds))} {'left' if done_count else 'elapsed'}"
                )
                line = f"{done_count:,} of {total:,} {self.unit}; {duration}. {_status}"
                click.echo(line.rstrip(), err=True)


@contextlib.contextmanager
def show_progress(delay_seconds: float = 0) -> Iterator[Progress]:
    """Yield a callback that shows progress, for work that has lasted `delay_seconds`.

    A thread refreshes the display, so that it changes during a single long fit too.
    """
    display, is_finished = _ProgressDisplay(delay_seconds), threading.Event()

    def refresh_until_finished() -> None:
        while not is_finished.wait(REFRESH_SECONDS):
            display.refresh()

    thread = threading.Thread(target=refresh_until_finished, daemon=True)
    thread.start()
    try:
        yield display.update
    finally:
        is_finished.set()
        thread.join()
        display.bar.live.stop()
