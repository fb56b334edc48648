"""The tables of an `Execution`, from a market: prices, limits and costs in the base currency."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gfbacktest.data.calendar.schedule import infer_periods_per_year
from gfbacktest.data.currency import convert_prices
from gfbacktest.data.market import Market, compute_returns
from gfbacktest.portfolio.costs import compute_illiquidity
from gfbacktest.portfolio.status import LIMIT_DOWN, LIMIT_UP, TRADING, compute_trading_status

if TYPE_CHECKING:
    from gfbacktest.portfolio.execution import ExecutionTerms


def build_tables(
    market: Market, targets: list[str], rate: pd.Series, terms: ExecutionTerms
) -> dict[str, pd.DataFrame]:
    """Return the date x target tables that `targets` need, named as the fields of `Execution`."""
    local_close = market.close[targets]
    local_opens = get_field(market, "open", targets) if terms.fill == "open" else None
    close, opens = convert_prices(market, targets, local_opens)
    members = market.members if "members" in market.fields else None
    status = compute_trading_status(close, market.periods, members, terms.delisted_tickers)
    excess_tickers = [ticker for ticker in targets if ticker in terms.excess_tickers]
    if excess_tickers and rate.any():
        returns = compute_returns(close[excess_tickers])
        factors = (1 + compute_interest(close[excess_tickers], rate) / (1 + returns)).fillna(1)
        factors = factors.cumprod().reindex(columns=targets, fill_value=1.0)
        close, opens = close * factors, None if opens is None else opens * factors
    tables = {"close": close, "status": status} | ({} if opens is None else {"open": opens})

    def get_attribute(name: str) -> np.ndarray:
        column = market.instruments.get(name, pd.Series(dtype=float))
        return column.reindex(targets).to_numpy(float, na_value=np.nan)

    limits = get_attribute("price_limit")
    limits = np.where(np.isnan(limits), terms.price_limit or np.nan, limits) - 1e-12
    if not np.isnan(limits).all():
        price = local_close if local_opens is None else local_opens.fillna(local_close)
        moves = (price / local_close.ffill().shift() - 1).where(status == TRADING)
        tables["status"] = status.mask(moves >= limits, LIMIT_UP).mask(moves <= -limits, LIMIT_DOWN)

    if "fx" in market.fields:
        tables["fx"] = market.fields["fx"][targets].where(close.notna())
    is_future, fx = get_attribute("future") == 1, tables.get("fx", 1)
    price, multiplier = local_close, np.nan_to_num(get_attribute("multiplier"), nan=1)
    if is_future.any():
        price = get_field(market, "price", targets).where(price.notna() & is_future, price)
        tables["notional"] = price * np.where(is_future, multiplier, np.nan) * fx
    if terms.costs.impact:
        value_traded = price * multiplier * get_field(market, "volume", targets) * fx
        tables["illiquidity"] = compute_illiquidity(market.returns[targets], value_traded)

    fees = np.array([get_attribute("commission") / multiplier, get_attribute("spread_cost")])
    if (has_fee := ~np.isnan(fees).all(axis=0)).any():
        total_fees = np.where(has_fee, np.nansum(fees, axis=0), np.nan)
        tables["commission"] = price.ffill().rdiv(total_fees)
    if not np.isnan(margin := get_attribute("margin")).all():  # above 1, an amount per contract
        tables["margin"] = ((price.ffill() * multiplier) ** (margin > 1)).rdiv(margin)
    if not np.isnan(borrow_bps := get_attribute("borrow_bps")).all():
        tables["borrow"] = pd.DataFrame(np.tile(borrow_bps, (len(close), 1)), close.index, targets)
    return tables


def compute_interest(close: pd.DataFrame, rate: pd.Series) -> pd.DataFrame:
    """Return the risk-free return from each column's previous close; NaN where `close` is."""
    cash = close.notna().mul((1 + rate).cumprod().shift(fill_value=1), axis=0)
    return compute_returns(cash.where(close.notna()))


def get_field(market: Market, name: str, targets: list[str]) -> pd.DataFrame:
    return market.fields.get(name, market.close.iloc[:, :0]).reindex(columns=targets)


def count_periods_by_year(dates: pd.DatetimeIndex) -> pd.Series:
    """Return the rows a year for each date, counted over the three preceding years.

    The first year is counted over itself. Later rows therefore change no earlier year's accounts.
    """
    years = ((dates - dates[0]).days // 365).to_numpy()
    counts = {
        year: infer_periods_per_year(dates[(years >= year - 3) & (years < max(year, 1))])
        for year in set(years)
    }
    return pd.Series(years, dates).map(counts)
