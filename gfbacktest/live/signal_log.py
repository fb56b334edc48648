"""The signals that a workspace has given: one immutable file for each."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from datetime import date as Date
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ValidationError

from gfbacktest.backtesting import Backtest, Signal
from gfbacktest.backtesting.provenance import get_library_versions
from gfbacktest.config import RUNTIME_OPTIONS, Settings
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.files import write_atomically
from gfbacktest.introspection.hashing import hash_objects
from gfbacktest.live.checksums import Checksums, compute_checksums

FORMAT_VERSION = 2
LOG_DIRECTORY = "signals"
UNLOGGED_OPTIONS = {*RUNTIME_OPTIONS, "strategies", "end", "audit", "benchmark"}  # move no position
# Giving one of these overrides a strategy's own sizing or another default, even at its default.
OVERRIDING_OPTIONS = {"smooth", "vol_target", "cap"}


class LoggedSignal(BaseModel, frozen=True):
    """One strategy's positions at one close, with what is needed to recompute them."""

    format_version: int = FORMAT_VERSION
    given: datetime
    first_test: Date | None  # set if the run's other strategies or benchmark may have moved it
    date: Date
    live: bool  # the data had no later close of its targets
    strategy: str
    source: str  # the name or path by which the strategy is looked up
    options: dict[str, Any]  # those that differ from the defaults
    run_targets: list[str]  # their trading days were the rows
    positions: dict[str, float]
    code: str  # the strategy's hash
    inputs: Checksums
    stored: bool  # the prices came from the store, not from a frame
    versions: dict[str, str]
    # Format 1 lacks these, and its positions count as orders.
    orders: dict[str, float] | None = None  # those given at this close; other holdings drift
    previous_order_date: Date | None = None
    stop_fills: dict[str, float] = {}  # within this date's bar
    gross_limit: float = 0
    run_universe: list[str] = []  # set with `first_test`: those strategies also affect defaults

    @property
    def account_key(self) -> str:
        """Equal for the signals of one strategy under the same options."""
        return hash_objects(self.strategy, sorted(self.options.items()), self.stored)[:12]


def log_signal(backtest: Backtest, signal: Signal, workspace: Path | None) -> list[Diagnostic]:
    """Append each strategy's signal to any workspace's log. Report a failure to write."""
    if not workspace:
        return []
    directory = Path(workspace) / LOG_DIRECTORY
    try:
        for entry in _build_entries(backtest, signal):
            name = f"{entry.date}_{entry.given:%Y%m%dT%H%M%S%f}.json"
            write_atomically(directory / entry.account_key / name, entry.model_dump_json().encode())
    except OSError as error:
        template = "not logged in {directory} ({reason}), so `track` will not include it"
        values = {"directory": str(directory), "reason": error.strerror}
        return [Diagnostic("signal.not_logged", Severity.WARNING, "this signal", template, values)]
    return []


def read_signal_log(
    workspace: Path, names: Collection[str], stored: bool
) -> tuple[list[list[LoggedSignal]], list[Diagnostic]]:
    """Return each account's signals by date, and a diagnostic for each unreadable file.

    Of several signals for one date, the last live one counts, since it could be traded; without a
    live one, the first. `names` selects strategies, and `stored` the signals given on the store's
    prices or else on frames.
    """
    directory, diagnostics = workspace / LOG_DIRECTORY, []
    by_account: dict[str, dict[Date, LoggedSignal]] = {}
    # The key is recomputed, because a directory's name depends on the release that wrote it.
    for path in sorted(directory.glob("*/[!.]*.json"), key=lambda path: path.name):
        entry = _read_entry(path)
        if isinstance(entry, Diagnostic):
            diagnostics.append(entry)
            continue
        by_date = by_account.setdefault(entry.account_key, {})
        if entry.live or entry.date not in by_date:
            by_date[entry.date] = entry
    if not by_account:
        raise UserError(f"No signal is logged in {directory}. `signal` and `orders` log theirs.")
    accounts = [list(by_date.values()) for by_date in by_account.values()]
    accounts = [signals for signals in accounts if signals[0].stored == stored]
    if not accounts:
        remedy = "from Python: use gf.track" if stored else "on its store: use `gfbacktest track`"
        raise UserError(f"The signals in {directory} were given {remedy}.")
    accounts.sort(key=lambda signals: signals[0].given)
    logged_names = {signals[0].strategy for signals in accounts}
    selected = {name if name in logged_names else Path(name).stem for name in names} or logged_names
    for name in selected - logged_names:
        raise make_unknown_name_error("logged strategy", name, logged_names)
    return [signals for signals in accounts if signals[0].strategy in selected], diagnostics


def _read_entry(path: Path) -> LoggedSignal | Diagnostic:
    try:
        entry = LoggedSignal.model_validate_json(path.read_bytes())
    except ValidationError:
        code, message = "signal.damaged_file", "skipped: it is damaged"
    else:
        if entry.format_version <= FORMAT_VERSION:
            return _migrate_entry(entry)
        code, message = "signal.newer_format", "skipped: a later release wrote it"
    return Diagnostic(code, Severity.WARNING, str(path), message)


def _migrate_entry(entry: LoggedSignal) -> LoggedSignal:
    """In format 1, the default smoothing also applied to a selection by rank."""
    if entry.format_version == 1 and entry.options.keys() & {"top", "bottom"}:
        return entry.model_copy(update={"options": {"smooth": 20} | entry.options})
    return entry


def _get_last_row(frame: pd.DataFrame | None) -> dict[Any, float]:
    return {} if frame is None else frame.iloc[-1].dropna().to_dict()


def _build_entries(backtest: Backtest, signal: Signal) -> Iterator[LoggedSignal]:
    dataset, day, targets = backtest.dataset, signal.table["date"].iloc[0], signal.settings.target
    checksums = compute_checksums(dataset, day, signal.settings.members)
    is_live = not dataset.close.loc[dataset.close.index > day, list(targets)].notna().any(axis=None)
    is_shared = len(backtest.strategies) > 1 or backtest.benchmark is not None
    for name in signal.table["strategy"].unique():
        rows, strategy = signal.table[signal.table["strategy"] == name], signal.strategies[name]
        named, has_order = strategy.named, strategy.orders.notna().any(axis=1).iloc[:-1]
        yield LoggedSignal(
            given=datetime.now(UTC),
            date=day.date(),
            live=is_live,
            strategy=name,
            source=named.source if named.by_path else named.name,
            options=_select_logged_options(backtest.settings),
            first_test=signal.execution.start.date() if is_shared else None,
            run_targets=list(targets),
            run_universe=list(signal.settings.universe) if is_shared else [],
            positions=dict(zip(rows["target"], rows["position"], strict=True)),
            code=hash_objects(named.strategy),
            inputs=checksums,
            stored=dataset.is_stored,
            versions=get_library_versions(),
            orders=_get_last_row(strategy.orders),
            previous_order_date=has_order.index[has_order][-1].date() if has_order.any() else None,
            stop_fills=_get_last_row(strategy.stop_fills),
            gross_limit=strategy.gross_limit,
        )


def _select_logged_options(settings: Settings) -> dict[str, Any]:
    excluded = UNLOGGED_OPTIONS | (set() if settings.impact else {"capital"})
    given = {
        name: getattr(settings, name) for name in settings.explicit if name in OVERRIDING_OPTIONS
    }
    return settings.to_dict(exclude=excluded, exclude_defaults=True) | given
