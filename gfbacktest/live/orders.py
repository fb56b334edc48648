"""A strategy's latest signal as whole shares for one account. Nothing here contacts a broker."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.backtesting import Backtest, Signal
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.importers.holdings import read_holdings
from gfbacktest.data.names import format_names
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import UserError, format_option

COLUMNS = ["ticker", "date", "price", "weight", "held", "target", "trade", "currency", "multiplier"]
# The default `min_trade` is the smaller of these fractions of the account and of a mean position.
MIN_TRADE_ACCOUNT_FRACTION, MIN_TRADE_POSITION_FRACTION = 0.001, 0.05
MAX_UPDATE_DELAY = pd.Timedelta(days=45)  # a series without a close for longer has ended
# Holdings are refused above this multiple of the capital, or of the strategy's own gross weight.
MAX_HOLDINGS_RATIO, MAX_FUTURES_RATIO = 5, 50


@dataclass(frozen=True)
class ShareOrders:
    """`table` has a row for each ticker that is held or has a weight: sales, then purchases.

    Beside `COLUMNS`, it has `unit_value`, of one share or contract in the base currency, `lot_size`
    and `is_future`.
    """

    table: pd.DataFrame
    signal: Signal
    diagnostics: list[Diagnostic]


def compute_share_orders(
    backtest: Backtest,
    holdings: Any = None,
    min_trade: float | None = None,
    allow_stale: bool = False,
) -> ShareOrders:
    """Return the trades that take `holdings` to the strategy's weights, on the run's `capital`.

    A strategy that decides from its holdings is applied to these, not to the backtest's.
    """
    if min_trade is not None and not 0 <= min_trade < math.inf:
        option = format_option("min_trade")
        raise UserError(f"{option} cannot be {min_trade!r}: give a value of zero or more.")
    dataset = backtest.dataset
    quantities = pd.Series(read_holdings(holdings, dataset.close.columns), dtype=float)
    name = _get_strategy_name(backtest)
    signal = backtest.compute_signal()
    signal = replace(signal, table=signal.table[signal.table["strategy"] == name])
    weights, capital = signal.table.set_index("target")["position"], signal.settings.capital
    table = _quote_tickers(signal, dataset, weights.index.union(quantities.index, sort=False))
    table["weight"] = weights.reindex(table.index, fill_value=0.0)
    quantities = quantities.reindex(table.index, fill_value=0)
    table["held"] = _round_to_lots(quantities, table["lot_size"].clip(upper=1))
    held_weights = (table["held"] * table["unit_value"] / capital).fillna(0)
    _validate_holdings(table, held_weights, capital)
    if rebalance_holdings := signal.strategies[name].rebalance_holdings:
        orders = rebalance_holdings(held_weights[weights.index].to_numpy())
        table.loc[weights.index, "weight"] = pd.Series(orders, weights.index).fillna(held_weights)
    table["is_fractional"] = (quantities - table["held"]).abs() > 1e-9
    table = table[(table["weight"] != 0) | (quantities != 0)]
    _validate_prices(table)
    if not allow_stale:
        _validate_freshness(signal, dataset, table.index)

    table["target"] = _compute_target_shares(table, capital, min_trade)
    table["trade"] = (table["target"] - table["held"]).round(9)
    if not (table["lot_size"] % 1).any():
        table = table.astype(dict.fromkeys(["held", "target", "trade"], np.int64))
    table = table.iloc[np.lexsort([table["trade"] > 0, table["trade"] == 0])]
    diagnostics = [*signal.diagnostics, *_diagnose_orders(name, signal, table)]
    table = table[(table["weight"] != 0) | (table["held"] != 0)]
    return ShareOrders(table.rename_axis("ticker").reset_index(), signal, diagnostics)


def _get_strategy_name(backtest: Backtest) -> str:
    """Return the one requested strategy, which may be a baseline."""
    names = [named.name for named in backtest.strategies] or list(backtest.settings.strategies)
    if len(names) != 1:
        raise UserError(f"Orders follow one strategy. Name one of {format_names(names)}.")
    return names[0]


def _quote_tickers(signal: Signal, dataset: Dataset, tickers: pd.Index) -> pd.DataFrame:
    """Return each ticker's last price and its instrument's terms; NaN for an unknown price."""
    day, instruments = signal.table["date"].iloc[0], list(map(dataset.get_instrument, tickers))
    quotes = [_get_quote(dataset, ticker, day) for ticker in tickers]
    table = pd.DataFrame(quotes, tickers, ["date", "price"])
    table = table.astype({"date": signal.table["date"].dtype, "price": float})
    for name in ("currency", "multiplier", "lot_size"):
        table[name] = [getattr(instrument, name) for instrument in instruments]
    table["is_future"] = [instrument.future for instrument in instruments]
    table["unit_value"] = table["price"].abs() * table["multiplier"]
    if signal.base_currency:
        table["currency"] = table["currency"].astype(object).fillna(signal.base_currency)
    if signal.fx is not None:
        table["unit_value"] *= signal.fx.reindex(tickers)
    return table


def _get_quote(dataset: Dataset, ticker: str, day: pd.Timestamp) -> tuple[Any, float]:
    """Return the date and unadjusted price of the last close up to `day`; NaN if there is none."""
    if ticker not in dataset.close or (close := dataset.close[ticker].dropna()).loc[:day].empty:
        return day, math.nan
    instrument, last_date = dataset.get_instrument(ticker), close.loc[:day].index[-1]
    if instrument.future and last_date != close.index[-1]:
        return last_date, dataset.fields["price"][ticker].loc[last_date]
    quote = instrument.quote or (math.nan if dataset.is_stored else close.iloc[-1])
    # An earlier date's price is stated per current share.
    return last_date, quote * (close.loc[last_date] / close.iloc[-1])


def _validate_prices(table: pd.DataFrame) -> None:
    unvalued = table[table["unit_value"].isna() & (table["weight"] != 0)]
    if len(unpriced := unvalued.index[unvalued["price"].isna()]):
        raise UserError(
            f"{format_names(list(unpriced))} came as returns, so there is no price at which to "
            "count shares. Import prices with --replace, or use `signal` for the weights."
        )
    if len(unvalued):
        ticker, currency = unvalued.index[0], unvalued["currency"].iloc[0]
        raise UserError(f"{ticker} is quoted in {currency}, which has no rate. Import or fetch it.")


def _validate_holdings(table: pd.DataFrame, held_weights: pd.Series, capital: float) -> None:
    """Refuse holdings that suggest a misread number, or a capital in another unit."""
    for is_future, ratio in ((False, MAX_HOLDINGS_RATIO), (True, MAX_FUTURES_RATIO)):
        rows = table["is_future"] == is_future
        sizes = held_weights[rows].abs()
        if sizes.sum() > max(ratio, MAX_HOLDINGS_RATIO * table["weight"][rows].abs().sum()):
            largest = str(sizes.idxmax())
            raise UserError(
                f"The holdings are worth {sizes.sum() * capital:,.0f}, which is {sizes.sum():,.0f} "
                f"times {format_option('capital')}; the largest is {table['held'][largest]:,.0f} "
                f"of {largest}. Check the quantities, and that the capital is the whole account."
            )


def _round_to_lots(quantities: pd.Series, lot_sizes: pd.Series) -> pd.Series:
    """Round toward zero, so that no position exceeds its weight."""
    return (lot_sizes * np.trunc((quantities / lot_sizes).round(6))).round(9)


def _validate_freshness(signal: Signal, dataset: Dataset, tickers: pd.Index) -> None:
    day = signal.table["date"].iloc[0]
    recent = dataset.close.loc[day - MAX_UPDATE_DELAY : day]
    missing = [
        diagnostic.subject
        for diagnostic in signal.diagnostics
        if diagnostic.code == "stale.missing_close"
        and (diagnostic.subject in tickers or recent[diagnostic.subject].notna().any())
    ]
    causes = [
        "the last close is {last_close}, {age_days} days old".format_map(diagnostic.values)
        for diagnostic in signal.diagnostics
        if diagnostic.code == "stale.prices"
    ]
    if missing:
        causes.append(f"there is no close on {day:%Y-%m-%d} for {format_names(missing)}")
    if causes:
        raise UserError(
            f"The prices are stale: {causes[0]}; fetch or import newer ones, or give "
            f"{format_option('allow_stale', True)}."
        )


def _compute_target_shares(
    table: pd.DataFrame, capital: float, min_trade: float | None
) -> pd.Series:
    """A trade worth less than `min_trade` is dropped, unless the ticker's weight is zero."""
    values = table["weight"] * capital
    quantities = (values / table["unit_value"]).fillna(0)
    shares = _round_to_lots(quantities, table["lot_size"])
    if min_trade is None:
        mean_position = values[values != 0].abs().mean()
        min_trade = min(
            MIN_TRADE_ACCOUNT_FRACTION * capital, MIN_TRADE_POSITION_FRACTION * mean_position
        )
    is_too_small = (shares - table["held"]).abs() * table["unit_value"] < min_trade
    is_unchanged = (quantities - table["held"]).abs() < 1e-6  # even as an odd lot
    return shares.mask((is_too_small | is_unchanged) & (values != 0), table["held"])


def _diagnose_orders(name: str, signal: Signal, table: pd.DataFrame) -> Iterator[Diagnostic]:
    settings, strategy = signal.settings, signal.strategies[name]
    date = f"{signal.table['date'].iloc[0]:%Y-%m-%d}"
    if not (strategy.has_orders or strategy.rebalance_holdings):
        template = (
            "{date} is not a rebalancing day ({schedule}). The weights have drifted since the last "
            "one, so an account that follows the strategy has nothing to trade"
        )
        values: dict[str, Any] = {"date": date, "schedule": strategy.rebalance}
        yield Diagnostic("orders.no_rebalance", Severity.WARNING, name, template, values)
    if strategy.rebalance_holdings and table.empty and signal.table["position"].any():
        message = "no position is worth its cost from cash today, though the backtest holds some"
        yield Diagnostic("orders.no_entry", Severity.WARNING, name, message)
    if settings.lag or settings.fill == "open":
        closes = "closes" if settings.lag > 1 else "close"
        time = f"{{lag}} {closes} after {{date}}" if settings.lag else "{date}"
        time = f"the open that follows {time}" if settings.fill == "open" else time
        template = f"the backtest fills these at {time}"
        values = {"date": date, "lag": settings.lag, "fill": settings.fill}
        yield Diagnostic("orders.delayed_fill", Severity.WARNING, name, template, values)
    if (table["is_future"] | (table["lot_size"] > 1)).any():
        errors = table["target"] * table["unit_value"] / settings.capital - table["weight"]
        errors = errors.fillna(0).abs()
        template = (
            "whole contracts and lots miss the weights by {total:.1%} of the account in all, of a "
            "gross weight of {gross:.1%}; most in {ticker}, by {largest:.1%}"
        )
        values = {"total": errors.sum(), "gross": table["weight"].abs().sum()}
        values |= {"ticker": errors.idxmax(), "largest": errors.max()}
        yield Diagnostic("orders.rounding_error", Severity.WARNING, name, template, values)
    position_values = table["weight"].abs() * settings.capital
    is_unpriced = table["price"].isna()
    is_small = (position_values > 0) & (position_values < table["unit_value"] * table["lot_size"])
    for kind, rows, message in (
        ("unpriced_holding", is_unpriced, "held, with no known price and no weight: sold"),
        ("below_one_share", is_small, "the weight buys less than a share, lot or contract"),
        ("fractional_holding", table["is_fractional"], "the fraction of a share is not traded"),
    ):
        if tickers := list(table.index[rows]):
            subject, values = format_names(tickers), {"tickers": tickers}
            yield Diagnostic(f"orders.{kind}", Severity.WARNING, subject, message, values)
