"""Downloads completed daily bars from Yahoo through yfinance, and diagnoses failures."""

import datetime
import itertools
import logging
import re
import sqlite3
import time
import warnings
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import curl_cffi
import numpy as np
import pandas as pd
import yfinance as yf
from yfinance.exceptions import YFRateLimitError

from gfbacktest.data.calendar.sessions import get_regular_close_time
from gfbacktest.data.calendar.symbols import get_exchange_by_symbol, get_exchange_by_zone
from gfbacktest.data.currency import normalize_pair
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.store.history import History
from gfbacktest.data.store.manifest import YAHOO, Origin
from gfbacktest.data.store.repairs import Reply, repair_bars
from gfbacktest.errors import UserError

RATE_SYMBOLS = ("^IRX", "^FVX", "^TNX", "^TYX")  # Treasury yields, in percent a year
EXCHANGE_TRADED_TYPES = ("EQUITY", "ETF", "INDEX", "MUTUALFUND")
SETTLEMENT_DELAY = pd.Timedelta(minutes=30)  # for delayed quotes and the closing auction
NO_PRICES = "Yahoo has no prices for these dates."

# yfinance memoises its time zone request by its arguments, even a failed one. A distinct timeout
# for each download makes a retry reach the server.
_timeouts = itertools.count(10, 1e-4)


class FetchError(UserError):
    """The reason why a ticker could not be fetched."""

    def __init__(
        self, cause: str, retry_delays: tuple[int, ...] = (), is_fatal: bool = False
    ) -> None:
        super().__init__(cause)
        self.retry_delays = retry_delays  # seconds before each retry
        self.is_fatal = is_fatal  # any other ticker would fail too


@dataclass(frozen=True)
class Download:
    """One series as Yahoo gave it."""

    name: str
    kind: str
    reply: Reply
    instrument: Instrument

    def to_history(self, repaired_dates: Collection[str] = ()) -> History:
        """Return adjusted bars, with only the repairs of `repaired_dates` applied."""
        bars = self.reply.bars
        if repaired_dates:
            bars = repair_bars(self.reply, self.find_repairs().keys() - repaired_dates)[0]
        closes = bars["Adj Close"]
        history = History(self.name, closes, Origin(self.kind, YAHOO, "Adj Close"), self.instrument)
        history = history.with_fetched_rows(np.ones(len(closes), bool))
        if self.kind != "prices":
            return history
        # Yahoo's close and volume allow for splits but not dividends, so their product was traded.
        prices = bars[["Open", "High", "Low", "Close"]].where(lambda prices: prices > 0)
        factor = closes / prices["Close"]
        columns = {name.lower(): prices[name] * factor for name in ("Open", "High", "Low")}
        columns["volume"] = bars["Volume"] / factor
        fields = {name: values.to_numpy(float) for name, values in columns.items() if values.any()}
        quote = float(prices["Close"].fillna(closes).iloc[-1])
        return replace(history, fields=fields).with_instrument(quote=quote)

    def find_repairs(self) -> dict[str, str]:
        """Return a description of each error that can be repaired, by ISO date."""
        return repair_bars(self.reply)[1] if self.kind == "prices" else {}


class YahooClient:
    def __init__(self, directory: Path, session: Any = None) -> None:
        _reset_caches(directory)
        yf.set_tz_cache_location(str(directory))  # else it keeps its caches in the home directory
        yf.config.debug.hide_exceptions = False
        logging.getLogger("yfinance").setLevel(logging.CRITICAL)
        self.session: Any = session or curl_cffi.Session(impersonate="chrome")
        self._last_response: Any = None
        send = self.session.get

        def record_response(url: str, **options: Any) -> Any:
            # yfinance raises one error for an unknown ticker and for a failing server.
            response = send(url, **options)
            if "/chart/" in url:
                self._last_response = response
            return response

        self.session.get = record_response  # type: ignore[method-assign]

    def download(self, symbol: str, start: datetime.date | None, kind: str | None) -> Download:
        """Fetch bars from `start`, or from the first day. Retries transient errors."""
        kind = kind or ("rate" if symbol in RATE_SYMBOLS else "prices")
        if not re.fullmatch(r"[A-Z0-9^][A-Z0-9^.=&_-]{0,30}", symbol):  # it becomes part of a URL
            raise FetchError("not a Yahoo symbol; those look like SPY, BRK-B, ^GSPC or SAP.DE.")
        name = normalize_pair(symbol) if kind == "fx" else symbol
        symbol = f"{name}=X" if kind == "fx" else symbol
        for attempt in itertools.count():
            try:
                bars, metadata = self._request_bars(symbol, start)
                break
            except Exception as cause:  # a bad reply can end in any error inside the library
                error = self._diagnose_error(cause)
                if attempt >= len(error.retry_delays):
                    raise error from cause
                if delay := error.retry_delays[attempt]:
                    time.sleep(delay)
        bars = _drop_open_session(bars.dropna(subset="Adj Close"), metadata)
        closes = bars["Adj Close"]
        if closes.empty:
            raise FetchError(NO_PRICES)
        if (is_invalid := np.isinf(closes) | ((closes <= 0) & (kind in ("prices", "fx")))).any():
            day = closes.index[is_invalid][-1]
            raise FetchError(
                f"Yahoo gives {closes[day]:g} on {day:%Y-%m-%d}. Use a --start after that."
            )
        reply = Reply(bars, metadata.get("currency"), metadata.get("regularMarketPrice"))
        return Download(name, kind, reply, _build_instrument(symbol, metadata))

    def _request_bars(
        self, symbol: str, start: datetime.date | None
    ) -> tuple[pd.DataFrame, Mapping]:
        self._last_response = None
        span = {"start": start.isoformat()} if start else {"period": "max"}
        ticker = yf.Ticker(symbol, session=self.session)
        with warnings.catch_warnings(action="ignore"):
            bars = ticker.history(**span, auto_adjust=False, timeout=next(_timeouts))
        return bars, ticker.get_history_metadata()

    def _diagnose_error(self, cause: Exception) -> FetchError:
        response = self._last_response
        status = None if response is None else response.status_code
        if isinstance(cause, YFRateLimitError):
            return FetchError("rate-limited by Yahoo. Try again in an hour.", (2, 8, 30), True)
        if status in (401, 403):
            return FetchError(
                f"Yahoo refused access (HTTP {status}). It may block this network or client: "
                "upgrade yfinance, try without a VPN or proxy, or import a file.",
                is_fatal=True,
            )
        if status == 404:
            return FetchError("unknown to Yahoo, or delisted. Check the symbol on its site.")
        # Invalid JSON is an OSError too, and so is a fallback request after a failed one.
        is_network_error = isinstance(cause, OSError) and not isinstance(cause, ValueError)
        if is_network_error and status in (None, 200):
            remedy = "Check the connection and any proxy."
            return FetchError(f"no network ({type(cause).__name__}). {remedy}", (2,), True)
        is_chart = status == 200 and '"meta"' in response.text
        if status == 400 or (is_chart and not re.search(r'"timestamp": ?\[-?\d', response.text)):
            return FetchError(NO_PRICES)
        detail = str(cause) or type(cause).__name__ if status in (None, 200) else f"HTTP {status}"
        return FetchError(f"Yahoo's server failed ({detail}). Try again later.", (0, 2))


def _reset_caches(directory: Path) -> None:
    """Forget yfinance's cookie, since a bad one fails every request, and delete corrupt caches."""
    for path in directory.glob("*.db"):
        try:
            with closing(sqlite3.connect(path, autocommit=True)) as connection:
                query = "SELECT name FROM sqlite_master WHERE type = 'table'"
                for (table,) in connection.execute(query).fetchall():
                    action = "SELECT *" if "tz" in path.name else "DELETE"
                    connection.execute(f'{action} FROM "{table}"').fetchall()
        except sqlite3.DatabaseError:
            for file in directory.glob(f"{path.name}*"):
                file.unlink()


def _get_session_end(metadata: Mapping) -> pd.Timestamp | None:
    return metadata.get("currentTradingPeriod", {}).get("regular", {}).get("end")


def _drop_open_session(bars: pd.DataFrame, metadata: Mapping) -> pd.DataFrame:
    """Index `bars` by local date, without the bar of a session that is still open."""
    dates = pd.DatetimeIndex(bars.index)
    now = pd.Timestamp.now(dates.tz)
    first_open_date = now.date()
    if end := _get_session_end(metadata):
        day = (end - pd.Timedelta(seconds=1)).date()
        is_over = now >= end + SETTLEMENT_DELAY
        first_open_date = max(first_open_date, day + datetime.timedelta(days=1)) if is_over else day
    bars = bars.set_axis(dates.tz_localize(None).normalize().as_unit("ns"))
    return bars[dates.date < first_open_date]


def _build_instrument(ticker: str, metadata: Mapping) -> Instrument:
    """Yahoo gives today's close time, which may be early, so prefer the exchange's regular one."""
    zone, end = metadata["exchangeTimezoneName"], _get_session_end(metadata)
    clock = f"{end:%H:%M}".replace("00:00", "24:00") if end else "24:00"
    exchange = None
    if metadata["instrumentType"] in EXCHANGE_TRADED_TYPES:
        exchange = get_exchange_by_zone(zone) or get_exchange_by_symbol(ticker)
    if exchange:
        regular_clock, regular_zone = get_regular_close_time(exchange).split()
        if regular_zone == zone:
            clock = max(clock, regular_clock) if end else regular_clock
    return Instrument(f"{clock} {zone}", exchange, currency=metadata.get("currency"))
