"""Validation and matching of series names. A ticker is text, and keeps its spelling."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from gfbacktest.data import limits
from gfbacktest.errors import UserError, make_unknown_name_error

DATE_COLUMN = "Date"


def normalize_ticker(text: str) -> str:
    """Return the name to store: whitespace collapsed, without the apostrophe that export adds."""
    name = " ".join(unicodedata.normalize("NFC", text).split()).removeprefix("'")
    if not name.isprintable() or name in ("", DATE_COLUMN) or len(name) > limits.MAX_NAME_LENGTH:
        raise UserError(
            f"{name[:40]!r} cannot name a series: a name has 1 to {limits.MAX_NAME_LENGTH} "
            f"printable characters and is not {DATE_COLUMN!r}. Rename it, or give one with "
            "--ticker."
        )
    return name


def format_names(names: Sequence[str], max_count: int = 8) -> str:
    """List the first `max_count` names, and count the rest."""
    more = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + more


def rejoin_comma_names(parts: Sequence[str], known: Iterable[str]) -> list[str]:
    """Rejoin the `parts` of a comma-separated list that form a known name with commas."""
    by_parts = {tuple(map(str.strip, name.split(","))): name for name in known if "," in name}
    names, start = [], 0
    while start < len(parts):
        rest = tuple(map(str.strip, parts[start:])) if by_parts else ()
        match = max((p for p in by_parts if rest[: len(p)] == p), key=len, default=None)
        names.append(by_parts[match] if match else parts[start])
        start += len(match) if match else 1
    return names


def validate_tickers(tickers: Iterable[str], known: Iterable[str]) -> list[str]:
    """Return `tickers` without duplicates, or raise UserError for one that is not `known`."""
    unique, known = list(dict.fromkeys(tickers)), set(known)
    for ticker in unique:
        if not known:
            raise UserError(
                f"The store has no prices for {ticker!r}, or for anything else. "
                "Run `gfbacktest data fetch` or `gfbacktest data import FILE`."
            )
        if ticker not in known:
            raise make_unknown_name_error("ticker", ticker, known)
    return unique


def match_distinct_spellings(names: Sequence[str], tickers: Iterable[str]) -> list[str]:
    """As `match_ticker_spellings`, but names that would become equal keep their own spellings."""
    matched = match_ticker_spellings(names, tickers)
    counts = Counter(matched)
    return [new if counts[new] == 1 else old for old, new in zip(names, matched, strict=True)]


def match_ticker_spellings(names: Sequence[str], tickers: Iterable[str]) -> list[str]:
    """Map each name to the one ticker that differs from it only in case or punctuation, if any.

    Vendors write a share class as BRK.B, BRK-B, BRK_B or BRK/B.
    """

    def to_key(name: str) -> str:
        folded = unicodedata.normalize("NFKC", name).casefold()
        return re.sub(r"[-._/ ]", ".", folded).rstrip(".")

    exact = set(tickers)
    counts = Counter(map(to_key, exact))
    spellings = {to_key(ticker): ticker for ticker in exact if counts[to_key(ticker)] == 1}
    return [name if name in exact else spellings.get(to_key(name), name) for name in names]
