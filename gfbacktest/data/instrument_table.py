"""The ticker x attribute table: as users give it, and as strategies read it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from gfbacktest.data.currency import normalize_currency, split_subunit
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.names import match_distinct_spellings
from gfbacktest.errors import UserError

# Each numeric attribute, with whether it may be zero.
NUMERIC_ATTRIBUTES = {
    "multiplier": False,
    "lot_size": False,
    "margin": True,
    "commission": True,
    "spread_cost": True,
    "price_limit": False,
    "borrow_bps": True,
}
FLAG_ATTRIBUTES = ("future", "excess")  # these follow from how the prices were imported


def validate_instrument_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with float attributes, currency codes and text groups; NaN is "not stated"."""
    table = table.rename(index=lambda name: str(name).strip(), columns=str)
    table = table.rename_axis(index=None, columns=None)
    for kind, labels in (("ticker", table.index), ("column", table.columns)):
        if labels.has_duplicates:
            name = labels[labels.duplicated()][0]
            raise UserError(f"The instruments list the {kind} {name} twice. Keep one.")
    columns = {}
    for name in table.columns:
        given = table[name].dropna()
        given = given[given.astype(str).str.strip() != ""]
        if name in FLAG_ATTRIBUTES:
            raise UserError(f"The instruments' column name {name!r} is reserved. Rename it.")
        if name in NUMERIC_ATTRIBUTES:
            columns[name] = _validate_numbers(name, given)
        elif name == "currency":
            codes = [normalize_currency(code, f" of {ticker}") for ticker, code in given.items()]
            columns[name] = pd.Series(codes, given.index, dtype="str")
        else:  # a numeric code such as 10 is a float in a column with gaps
            labels_by_ticker = given.map(lambda v: f"{v:.15g}" if isinstance(v, float) else str(v))
            columns[name] = labels_by_ticker.astype("str").str.strip()
    return pd.DataFrame(columns, table.index)


def _validate_numbers(name: str, given: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(given, errors="coerce").astype(float)
    is_valid = (numbers >= 0 if NUMERIC_ATTRIBUTES[name] else numbers > 0) & (numbers < np.inf)
    requirement = "a number, zero or more" if NUMERIC_ATTRIBUTES[name] else "a number above zero"
    if name == "price_limit":
        is_valid, requirement = is_valid & (numbers < 1), "a fraction, such as 0.1 for 10%"
    if not is_valid.all():
        ticker = str(is_valid.idxmin())
        text = str(given[ticker]).removesuffix(".0")
        raise UserError(
            f"The {name} of {ticker} is {text}, and must be {requirement}. "
            "Correct it, or leave it empty."
        )
    return numbers


def apply_instrument_table(
    table: pd.DataFrame, instruments: Mapping[str, Instrument], tickers: pd.Index
) -> dict[str, Instrument]:
    """Return `instruments` with the attributes that a validated `table` states for `tickers`."""
    updated = dict(instruments)
    names = match_distinct_spellings(list(table.index), tickers)
    for ticker, row in zip(names, table.to_dict("records"), strict=True):
        if ticker in tickers:
            groups = {str(name): value for name, value in row.items() if pd.notna(value)}
            stated = {n: groups.pop(n) for n in ("currency", *NUMERIC_ATTRIBUTES) if n in groups}
            instrument = updated.get(ticker) or Instrument()
            if stated.get("currency") == split_subunit(instrument.currency or "")[0]:
                del stated["currency"]  # "GBP" for a stock that its source quotes in pence
            updated[ticker] = replace(instrument, **stated, groups=groups)
    return updated


def build_instrument_table(
    instruments: Mapping[str, Instrument], tickers: pd.Index
) -> pd.DataFrame:
    """Return the attributes that strategies may read. Quotes and splits would reveal the future."""
    default = Instrument()
    records = [instruments.get(ticker, default) for ticker in tickers]
    dtypes = {"currency": "str"} | dict.fromkeys(NUMERIC_ATTRIBUTES, "float64")
    columns = {
        name: pd.Series([getattr(record, name) for record in records], tickers, dtype=dtype)
        for name, dtype in (dtypes | dict.fromkeys(FLAG_ATTRIBUTES, "bool")).items()
    }
    for name in dict.fromkeys(name for record in records for name in record.groups):
        columns[name] = pd.Series([r.groups.get(name) for r in records], tickers, dtype="str")
    return pd.DataFrame(columns)
