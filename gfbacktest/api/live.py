"""Orders for an account, and the record of logged signals, on frames."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from gfbacktest.api.backtesting import (
    Prices,
    Strategies,
    attach_progress,
    build_backtest,
    emit_warnings,
)
from gfbacktest.api.options import accept_options
from gfbacktest.api.result import PathInput
from gfbacktest.data.dataset import Dataset
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.live.orders import COLUMNS, compute_share_orders
from gfbacktest.live.signal_log import log_signal, read_signal_log
from gfbacktest.live.tracking import Track, track_accounts
from gfbacktest.models.catalog import DEFAULT_MODELS
from gfbacktest.results import BUY_AND_HOLD


@accept_options
def orders(
    prices: Prices,
    strategy: Strategies = (),
    *,
    holdings: Mapping[str, float] | pd.Series | pd.DataFrame | PathInput | None = None,
    quotes: Mapping[str, float] | pd.Series | None = None,
    min_trade: float | None = None,
    allow_stale: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """The whole shares or contracts to trade for one strategy's signal. No broker is contacted.

    Args:
        prices: As for `backtest`.
        strategy: One name, path or `Strategy`; or a dict of one by its name.
        holdings: Shares by ticker, a table of ticker and shares, or a file of those.
        quotes: Real last prices by ticker, where they differ from the last of `prices`.
        min_trade: The value below which a trade is dropped. By default 0.1% of the account, or
            5% of the mean position if that is less.
        allow_stale: Give orders even if the prices are old.
        options: As for `backtest`. `capital`, the account's whole value, is required. With
            `workspace`, the signal is logged for `track`.

    Example:
        >>> mix = gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}))
        >>> account = {"capital": 10_000, "holdings": {"A": 100, "C": 7}}
        >>> table = gf.orders(prices, mix, **account, quotes={"A": 50, "B": 20}, allow_stale=True)
        >>> dict(zip(table["ticker"], table["trade"]))
        {'C': -7, 'A': 20, 'B': 200}
    """
    if options.get("capital") is None:
        raise UserError("Give the account's whole value, cash included, as in capital=100_000.")
    backtest = build_backtest(prices, strategy or DEFAULT_MODELS[0], options)
    backtest = replace(backtest, dataset=_set_quotes(backtest.dataset, quotes))
    with attach_progress(backtest) as backtest:
        result = compute_share_orders(backtest, holdings, min_trade, allow_stale)
    log_diagnostics = log_signal(backtest, result.signal, options.get("workspace"))
    emit_warnings(result.diagnostics + log_diagnostics)
    return result.table[COLUMNS]


@accept_options
def track(prices: Prices, strategies: Strategies = (), **options: Any) -> Track:
    """What the signals logged from Python have earned, and where a backtest now disagrees.

    Args:
        prices: Today's, as for `backtest`.
        strategies: Those to track, under the names that they had. By default, all that are logged.
        options: `workspace`, as given to `signal` or `orders`; data such as `indicators` or a
            `risk_free` Series; and `jobs`. Each signal's other options are in the log.

    Example:
        >>> mix = {"mix": gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}))}
        >>> _ = gf.signal(prices[:-5], mix, workspace="live")
        >>> record = gf.track(prices, mix, workspace="live")
        >>> len(record.daily), record.summary["signals"].tolist()
        (5, [1])
    """
    workspace = Path(options.get("workspace") or ".")
    base = build_backtest(prices, strategies or BUY_AND_HOLD, options)
    names = [named.name for named in base.strategies]
    accounts, log_diagnostics = read_signal_log(workspace, names, stored=False)
    with attach_progress(base) as base:
        record, diagnostics = track_accounts(accounts, base, workspace)
    emit_warnings(log_diagnostics + diagnostics)
    return record


def _set_quotes(dataset: Dataset, quotes: Any) -> Dataset:
    instruments = dict(dataset.instruments)
    for ticker, quote in dict({} if quotes is None else quotes).items():
        if ticker not in dataset.close:
            raise make_unknown_name_error("ticker in quotes", str(ticker), dataset.close.columns)
        if not 0 < pd.to_numeric(quote, errors="coerce") < float("inf"):
            raise UserError(f"The quote of {ticker} is {quote!r}: give a price above zero.")
        instruments[ticker] = replace(instruments[ticker], quote=float(quote))
    return replace(dataset, instruments=instruments)
