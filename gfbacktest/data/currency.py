"""Currency codes, exchange rates, and prices in a run's base currency."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gfbacktest.data.names import format_names
from gfbacktest.errors import UserError, format_option, make_unknown_name_error

if TYPE_CHECKING:
    from gfbacktest.data.market import Market

# ISO 4217, the offshore yuan, the euro's main predecessors, and the two largest coins.
CURRENCIES = frozenset(
    """AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP
    BYN BZD CAD CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL
    GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF
    KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR
    MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG
    SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU
    UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG
    CNH ATS BEF DEM ESP FIM FRF GRD IEP ITL NLG PTE BTC ETH""".split()  # noqa: SIM905
)
# Each subunit in which exchanges quote, with its currency and its value in that currency.
SUBUNITS = {
    **dict.fromkeys(["GBp", "GBX"], ("GBP", 0.01)),
    **dict.fromkeys(["ZAc", "ZAC"], ("ZAR", 0.01)),
    **dict.fromkeys(["USd", "USX"], ("USD", 0.01)),
    "ILA": ("ILS", 0.01),
    "KWF": ("KWD", 0.001),
}
MAX_CHAIN_LENGTH = 4  # rates from a currency to the base
FX_REMEDY = "Import a column such as {pair} with `gfbacktest data import FILE --kind fx`"


def normalize_currency(text: str, context: str = "") -> str:
    """Return a known code in upper case, except for subunits such as "GBp", where case matters."""
    code = str(text).strip()
    code = code if code in SUBUNITS else code.upper()
    if code not in CURRENCIES and code not in SUBUNITS:
        error = make_unknown_name_error(f"currency{context}:", str(text), CURRENCIES)
        raise UserError(f"{error} Use an ISO code such as USD, or GBp for pence.")
    return code


def split_subunit(code: str) -> tuple[str, float]:
    """Return the currency of `code`, and the value of one unit of `code` in it."""
    return SUBUNITS.get(code, (code, 1.0))


def normalize_pair(text: str) -> str:
    """Return a name such as "eur/usd" or "EURUSD=X" as "EURUSD"."""
    match = re.fullmatch(r"([A-Z]{3})[-/._ ]?([A-Z]{3})(?:=X)?", str(text).strip().upper())
    if not match or match[1] == match[2]:
        raise UserError(
            f"{text!r} is not a currency pair. Name each rate like EURUSD, the price of the first "
            "currency in the second."
        )
    for code in match.groups():
        if normalize_currency(code, f" in {text}") in SUBUNITS:
            raise UserError(f"{text} is a rate of the subunit {code}. Give its currency's rate.")
    return match[1] + match[2]


def select_base_currency(stated: str | None, target_codes: Iterable[str | None]) -> str | None:
    """Return the `stated` currency, or else the one that the targets have in common, if any."""
    option = format_option("base_currency")
    if stated:
        return split_subunit(normalize_currency(stated, f" in {option}"))[0]
    currencies = sorted({split_subunit(code)[0] for code in target_codes if code})
    if len(currencies) > 1:
        example = format_option("base_currency", "USD" if "USD" in currencies else currencies[0])
        raise UserError(
            f"The targets are quoted in {format_names(currencies)}. Choose the account's currency, "
            f"as in {example}."
        )
    return currencies[0] if currencies else None


def find_convertible(pairs: Iterable[str], base: str) -> set[str]:
    """Return the currencies that `pairs` connect to `base`, itself included."""
    return set(_compute_currency_prices(pd.DataFrame(columns=list(pairs), dtype=float), base))


def _compute_currency_prices(rates: pd.DataFrame, base: str) -> dict[str, np.ndarray]:
    """Return each currency's price in `base`, by the shortest chain of rates on each date."""
    prices = {base: np.ones(len(rates))}
    for _ in range(MAX_CHAIN_LENGTH):
        known = dict(prices)
        for pair in rates.columns:
            first, second = pair[:3], pair[3:]
            for currency, quoted_in, exponent in ((first, second, 1), (second, first, -1)):
                if quoted_in in known:
                    derived = known[quoted_in] * rates[pair].to_numpy() ** exponent
                    current = prices.get(currency, derived)
                    prices[currency] = np.where(np.isnan(current), derived, current)
    return prices


def compute_ticker_fx(rates: pd.DataFrame, codes: pd.Series, base: str) -> pd.DataFrame:
    """Return date x ticker: the price in `base` of one unit of each ticker's code in `codes`."""
    prices, codes = _compute_currency_prices(rates, base), codes.fillna(base)
    values = np.full((len(rates), len(codes)), np.nan, order="F")
    for code in codes.unique():
        currency, unit_value = split_subunit(code)
        if currency in prices:
            values[:, (codes == code).to_numpy()] = unit_value * prices[currency][:, None]
    return pd.DataFrame(values, rates.index, codes.index, copy=False)


def validate_fx(market: Market, tickers: list[str], start: pd.Timestamp) -> None:
    """Raise UserError if a close of `tickers` from `start` on has no exchange rate."""
    if "fx" not in market.fields:
        return
    fx = market.fields["fx"].loc[start:, tickers]
    is_missing = fx.isna() & market.close.loc[start:, tickers].notna()
    if not is_missing.any(axis=None):
        return
    ticker = is_missing.columns[is_missing.any()][0]
    dates = fx.index[is_missing[ticker]]
    currency = split_subunit(str(market.instruments.loc[ticker, "currency"]))[0]
    remedy = FX_REMEDY.format(pair=f"{currency}{market.base_currency}")
    if len(later := fx[ticker].loc[dates[-1] :].dropna()):
        remedy += f", or start with {format_option('first_test', f'{later.index[0]:%Y-%m-%d}')}"
    raise UserError(
        f"{ticker} is quoted in {currency}, which has no rate in {market.base_currency} from "
        f"{dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}. {remedy}."
    )


def convert_prices(
    market: Market, tickers: list[str], opens: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the closes of `tickers`, and `opens`, as indices of returns in the base currency.

    An asset's return is (1 + r)(1 + fx) - 1. An index of excess returns, such as a future's, needs
    no cash, so only its profit is converted: r(1 + fx). An open uses the rate of the previous
    close. Where a rate is missing the result is too.
    """
    close = market.close[tickers]
    if "fx" not in market.fields:
        return close, opens
    fx = market.fields["fx"][tickers].where(close.notna())
    converted = close * fx
    if unfunded := [ticker for ticker in tickers if market.instruments.loc[ticker, "excess"]]:
        local, rates = close[unfunded].where(fx[unfunded].notna()), fx[unfunded]
        returns = (local / local.ffill().shift() - 1) * rates / rates.ffill().shift()
        converted[unfunded] = (1 + returns.fillna(0)).cumprod().where(local.notna())
    if opens is None:
        return converted, None
    factors = converted / close
    return converted, opens * factors.ffill().shift().fillna(factors)
