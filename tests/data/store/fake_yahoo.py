"""A transport adapter for `requests` that serves Yahoo's chart replies from memory."""

import json
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pandas as pd
import requests

ZONE = "America/New_York"
BARS = {"open": 0.999, "high": 1.004, "low": 0.996, "close": 1}
ERROR = json.dumps({"chart": {"result": None, "error": {"code": "x", "description": "No data"}}})


class FakeYahooAdapter(requests.adapters.BaseAdapter):
    def __init__(self):
        self.adjusted = {}  # ticker -> closes
        self.faults = {}  # ticker -> (status, body), or an exception
        self.traded = {}  # ticker -> closes before dividends, where they differ
        self.meta = {}
        self.meta_by_ticker = {}
        self.queued_replies = []  # (status, body) for the next requests for a span of days
        self.events = {}
        self.session_end = pd.Timestamp("2024-12-31 16:00", tz=ZONE)
        self.starts = []
        self.delays = []

    def send(self, request, **settings):
        url = urlsplit(request.url)
        status, body = 200, "crumb"
        if "/chart/" in url.path:
            status, body = self.serve_chart(
                unquote(url.path.rpartition("/")[2]), parse_qs(url.query)
            )
        elif "/quote" in url.path:
            status, body = 401, "{}"
        response = requests.Response()
        response.status_code, response._content, response.url = status, body.encode(), request.url
        return response

    def serve_chart(self, ticker, query):
        if isinstance(fault := self.faults.get(ticker), BaseException):
            raise fault
        if fault or ticker not in self.adjusted:
            return fault or (404, ERROR)
        if self.queued_replies and "period1" in query:
            return self.queued_replies.pop()
        if query.get("interval") != ["1d"] and "range" not in query:
            return 422, ERROR
        zone = self.meta.get("exchangeTimezoneName", ZONE)
        adjusted = self.adjusted[ticker].astype(np.float32).astype(float)
        stamps = (adjusted.index + pd.Timedelta("9.5h")).tz_localize(zone).as_unit("s").asi8
        start = int(query.get("period1", [0])[0])
        self.starts.append(pd.Timestamp(start, unit="s"))
        adjusted, stamps = adjusted[stamps >= start], stamps[stamps >= start]
        end = int(self.session_end.timestamp())
        period = {"timezone": "EST", "start": end - 23_400, "end": end, "gmtoffset": -18_000}
        meta = {"currency": "USD", "instrumentType": "ETF", "exchangeTimezoneName": ZONE}
        meta |= {"currentTradingPeriod": {"regular": period}, "validRanges": ["1d", "max"]}
        meta |= self.meta | self.meta_by_ticker.get(ticker, {})
        close = self.traded.get(ticker, adjusted)[adjusted.index]
        bars = {name: list(close * factor) for name, factor in BARS.items()}
        bars["volume"] = [1000 + 10 * (n % 7) for n in range(len(close))]
        indicators = {
            "quote": [bars if len(stamps) else {}],
            "adjclose": [{"adjclose": list(adjusted)}],
        }
        result = {"meta": meta, "timestamp": stamps.tolist(), "events": self.events}
        return 200, json.dumps(
            {"chart": {"result": [result | {"indicators": indicators}], "error": None}}
        )
