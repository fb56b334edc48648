"""Updates the store from Yahoo. One ticker's failure does not affect the others."""

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gfbacktest.data.currency import find_convertible, split_subunit
from gfbacktest.data.market import SECTORS
from gfbacktest.data.store.history import History
from gfbacktest.data.store.manifest import YAHOO, SeriesEntry, read_manifest
from gfbacktest.data.store.merge import MergeConflictError, inherit_settings, merge_histories
from gfbacktest.data.store.store import Store
from gfbacktest.data.store.transaction import REPLACE_REMEDY, Transaction
from gfbacktest.data.store.yahoo import Download, FetchError, YahooClient
from gfbacktest.errors import UserError

DEFAULT_TICKERS = (*SECTORS, "SPY", "^IRX")
OVERLAP = datetime.timedelta(days=45)  # long enough to include a dividend that was posted late
MAX_WITHDRAWN_ROWS = 5  # a reply that lacks more of the stored rows is incomplete


@dataclass
class FetchResult:
    outcomes: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    fatal_error: FetchError | None = None


def fetch_tickers(
    store: Store,
    client: YahooClient,
    tickers: Iterable[str],
    start: datetime.date | None = None,
    replace: bool = False,
    kind: str | None = None,
) -> FetchResult:
    """Fetch and store `tickers`, and then the exchange rates between the store's currencies.

    Without a `kind`, a series from Yahoo keeps its stored kind.
    """
    result = FetchResult()
    _fetch_batch(store, client, tickers, start, replace, kind, result)
    if result.outcomes and not result.fatal_error:
        pairs = [pair for pair in _list_required_pairs(store) if pair not in result.outcomes]
        _fetch_batch(store, client, pairs, None, False, "fx", result)
    return result


def _list_required_pairs(store: Store) -> list[str]:
    """Return a dollar rate for each stored currency, unless imported rates already connect them."""
    currencies = sorted({split_subunit(code)[0] for code in store.list_currencies()})
    origins = [(n, e.origin) for n, e in read_manifest(store.directory).series.items()]
    imported = [name[:6] for name, origin in origins if origin.kind == "fx" and not origin.fetched]
    if not currencies or find_convertible(imported, currencies[0]) >= set(currencies):
        return []
    connected = find_convertible(imported, "USD")
    return [f"{currency}USD" for currency in currencies if currency not in connected]


def _fetch_batch(
    store: Store,
    client: YahooClient,
    tickers: Iterable[str],
    start: datetime.date | None,
    replace: bool,
    kind: str | None,
    result: FetchResult,
) -> None:
    entries = read_manifest(store.directory).series
    downloads = []
    try:
        for ticker in tickers:
            if result.fatal_error:
                result.failures[ticker] = "not tried"
                continue
            entry = entries.get(ticker.removesuffix("=X") if kind == "fx" else ticker)
            stored_kind = entry.origin.kind if entry and entry.origin.source == YAHOO else None
            first = start if replace else _choose_start_date(entry, start)
            try:
                downloads.append(client.download(ticker, first, kind or stored_kind))
            except UserError as error:
                result.failures[ticker] = str(error)
                if isinstance(error, FetchError) and error.is_fatal:
                    result.fatal_error = error
    finally:  # keeps the tickers that were fetched before a Ctrl-C
        if downloads:
            _store_downloads(store, downloads, replace, result)


def _choose_start_date(
    entry: SeriesEntry | None, start: datetime.date | None
) -> datetime.date | None:
    """A wholly fetched series is requested in full: that is one request, and brings revisions."""
    if entry is None:
        return start
    first, last = map(datetime.date.fromisoformat, (entry.first, entry.last))
    is_all_fetched = entry.origin.fetched == [[entry.first, entry.last]]
    return min(start or last, first if is_all_fetched else max(first, last - OVERLAP))


def _store_downloads(
    store: Store, downloads: list[Download], replace: bool, result: FetchResult
) -> None:
    """Store each reply as it came, and then its new repairs as a version that `restore` undoes.

    Repairs that are in the stored series already are made again, and undone ones are not.
    """
    pending = []
    with store.open_transaction() as transaction:
        for download in downloads:
            try:
                history = transaction.assign_key(download.to_history())
                old = transaction.series.get(key := history.ticker)
                decisions = old.origin.repairs if old and not replace else {}
                repairs = download.find_repairs()
                if applied := [date for date in repairs if decisions.get(date)]:
                    history = download.to_history(applied)
                result.outcomes[key] = _add_fetched(transaction, history, replace, decisions)
            except UserError as error:
                result.failures[download.name] = str(error)
                continue
            if new_repairs := {d: text for d, text in repairs.items() if d not in decisions}:
                pending.append((download, [*applied, *new_repairs], new_repairs))
    if not pending:
        return
    with store.open_transaction() as transaction:
        for download, dates, repairs in pending:
            old, repaired = transaction.series[download.name], download.to_history(dates)
            decisions = old.origin.repairs | dict.fromkeys(repairs, True)
            outcome = ", ".join(f"{text} on {date}" for date, text in repairs.items())
            try:
                is_whole = old.is_fetched.all() and old.dates.equals(repaired.dates)
                _add_fetched(transaction, repaired, bool(is_whole), decisions)
            except UserError:
                result.outcomes[download.name] += f"; imported rows prevent repairing {outcome}"
                continue
            undone = old.origin.repairs | dict.fromkeys(repairs, False)
            transaction.replaced[download.name] = old.with_origin(repairs=undone)
            undo = f"`gfbacktest data restore {download.name}` undoes it"
            result.outcomes[download.name] += f"; repaired {outcome} ({undo})"


def _add_fetched(
    transaction: Transaction, new: History, replace: bool, repairs: Mapping[str, bool]
) -> str:
    """Yahoo may revise or withdraw the rows that it gave. Imported rows yield only to `replace`."""
    old = transaction.series.get(new.ticker)
    if old is None or replace:
        return transaction.add_history(new.with_origin(repairs=repairs), replace)
    if old.origin.kind == new.origin.kind and not new.dates.isin(old.dates).any():
        raise UserError(
            f"Yahoo's prices from {new.dates[0]:%Y-%m-%d} share no day with the stored ones, which "
            f"end on {old.dates[-1]:%Y-%m-%d}: the symbol may belong to another security now. "
            f"{REPLACE_REMEDY}"
        )
    is_dropped = old.is_fetched & (old.dates >= new.dates[0]) & ~old.dates.isin(new.dates)
    changes = []
    if (absent_count := int(is_dropped.sum())) > MAX_WITHDRAWN_ROWS:
        changes.append(f"kept {absent_count:,} rows that the reply lacks")
        is_dropped = np.zeros_like(is_dropped)
    elif absent_count:
        dates = ", ".join(old.dates[is_dropped].strftime("%Y-%m-%d"))
        changes.append(f"removed {dates}, which Yahoo withdrew")
    inherited = inherit_settings(old, new)
    try:
        merge_histories(old.select_rows(~is_dropped), inherited, revise=True)
    except MergeConflictError as conflict:
        revised: pd.DatetimeIndex = conflict.dates
        if revised.empty or not revised.isin(old.dates[old.is_fetched]).all():
            raise UserError(f"{conflict} {REPLACE_REMEDY}") from conflict
        is_dropped |= old.dates.isin(revised)
        changes.append(f"took Yahoo's revision from {revised[0]:%Y-%m-%d}")
    if is_dropped.any():
        if not is_dropped.all():
            inherited = merge_histories(old.select_rows(~is_dropped), inherited, True, revise=True)
        if inherited.dates[-1] == new.dates[-1]:
            inherited = inherited.with_instrument(quote=new.instrument.quote)
        transaction.replace_history(inherited)
    else:
        changes.insert(0, transaction.add_history(new, revise=True))
    if (stored := transaction.series[new.ticker]).origin.repairs != repairs:
        transaction.series[new.ticker] = stored.with_origin(repairs=repairs)
    return "; ".join(changes)
