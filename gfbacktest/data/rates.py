"""Selects the cash rate, and converts a published rate to an effective annual one."""

import re
from collections.abc import Iterable

import pandas as pd

from gfbacktest.data.currency import select_base_currency
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.market import Market

# Treasury bills quoted as a discount on a 360-day year, with their days to maturity.
DISCOUNT_MATURITY_DAYS = {
    **dict.fromkeys(["IRX", "DTB3", "WTB3MS", "TB3MS"], 91),
    **dict.fromkeys(["DTB4WK", "WTB4WK", "TB4WK"], 28),
    **dict.fromkeys(["DTB6", "WTB6MS", "TB6MS"], 182),
    **dict.fromkeys(["DTB1YR", "WTB1YR", "TB1YR"], 364),
}
# In order of preference, each with its currency; None for a name that suits any.
CASH_RATES: dict[str, str | None] = {
    **dict.fromkeys(DISCOUNT_MATURITY_DAYS, "USD"),
    **dict.fromkeys(["TBILL", "TBILLS"]),
    **dict.fromkeys(["DGS3MO", "DGS1MO", "GS3M", "GS1M"], "USD"),
    **dict.fromkeys(["RF", "RISKFREE", "CASH"]),
    **dict.fromkeys(["SOFR", "EFFR", "DFF", "FEDFUNDS", "OBFR"], "USD"),
    **dict.fromkeys(["ESTR", "€STR", "EONIA"], "EUR"),
    "SONIA": "GBP",
    "SARON": "CHF",
    "TONA": "JPY",
    "TONAR": "JPY",
    "CORRA": "CAD",
    "AONIA": "AUD",
}
# Words that may accompany such a name. Any other, as in "Mkt-RF", makes it another series.
_QUALIFIER = re.compile(r"RATES?|YIELD|DAILY|WEEKLY|MONTHLY|INDEX|FRED|USD?|\d+(M|MO|W|WK)?|MONTH")


def select_default_cash_rate(
    dataset: Dataset, targets: Iterable[str] = (), base_currency: str | None = None
) -> str | None:
    """Return the most preferred stored rate in CASH_RATES that suits the account's currency."""
    codes = (dataset.get_instrument(ticker).currency for ticker in targets)
    currency = select_base_currency(base_currency, codes)
    ranks = {
        name: min(map(list(CASH_RATES).index, words))
        for name in dataset.rates.columns
        if (words := _parse_cash_rate_names(name))
        and not (currency and {CASH_RATES[word] for word in words} - {currency, None})
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def compute_cash_rate(market: Market, name: str) -> pd.Series:
    """Return the rate `name` in effective percent a year; NaN before it begins."""
    published = market.rates[name]
    maturities = map(DISCOUNT_MATURITY_DAYS.get, _parse_cash_rate_names(name))
    if not (days := next(filter(None, maturities), None)):
        return published
    price = 1 - published / 100 * days / 360
    return 100 * (price ** (-365 / days) - 1)


def _parse_cash_rate_names(name: str) -> list[str]:
    """Return the CASH_RATES in a name such as "tbill_dtb3"; none if it has other words."""
    joined = re.sub(r"(?<![A-Z])(T|RISK|FED)[-_ ](?=BILL|FREE|FUNDS)", r"\1", name.upper())
    words = [word for word in re.findall(r"[A-Z0-9€]+", joined) if not _QUALIFIER.fullmatch(word)]
    return words if set(words) <= set(CASH_RATES) else []
