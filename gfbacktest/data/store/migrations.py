"""Converts the footers of earlier store formats to the current one.

Nothing is rewritten on disk. The tables are the same in all formats, so an old file, in replaced/
too, is converted whenever it is read, and the store's next change saves the current format.
"""

from pathlib import Path
from typing import Any

from gfbacktest.data.calendar.symbols import get_exchange_by_symbol
from gfbacktest.errors import UserError

FORMAT_VERSION = 3
# The keys that format 2 kept in a series' origin, and format 3 keeps in its instrument.
_INSTRUMENT_KEYS = (
    *("closes", "exchange", "delay", "adjusted", "splits"),
    *("quote", "delisted", "excess", "factor"),
)
_FLAG_KINDS = {
    "split": "possible_split",
    "jump": "large_move",
    "stale": "stale_price",
    "ends": "early_end",
}


def migrate_footer(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    if (version := stored.pop("format")) > FORMAT_VERSION:
        raise UserError(
            f"{path} has store format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade gfbacktest."
        )
    for migrate in (migrate_from_format_1, migrate_from_format_2)[version - 1 :]:
        migrate(stored)
    return stored


def migrate_from_format_1(stored: dict[str, Any]) -> None:
    """Add the attributes that follow from each series' name, source and column."""
    # Imported here, since `data list` should start without pandas.
    from gfbacktest.data.importers import headers

    origins = {ticker: entry["origin"] for ticker, entry in stored["series"].items()}
    factors = headers.find_factor_names([t for t, origin in origins.items() if origin["has_base"]])
    for ticker, origin in origins.items():
        from_returns = origin["has_base"] or origin["scale"] is None
        if origin["kind"] == "prices":
            role = headers.classify_header(origin["column"])
            origin["adjusted"] = from_returns or role == headers.ColumnRole.ADJUSTED
            origin["factor"] = ticker in factors
            origin["excess"] = origin["factor"] or (from_returns and headers.is_excess_name(ticker))
        if origin["source"] == "Yahoo":
            origin["exchange"] = get_exchange_by_symbol(ticker)
    stored["members"] = {}
    for flags in stored["flags"].values():
        flags[:] = [
            {"message": text, "harm": 3 * ("split" in text), "kind": text.split()[0]}
            for text in flags
        ]


def migrate_from_format_2(stored: dict[str, Any]) -> None:
    """Separate each instrument from its origin, add the fetched spans, and give flags codes.

    Format 2 does not say which rows of a series with several sources came from a file, so all of
    them count as imported.
    """
    for entry in stored["series"].values():
        origin = entry["origin"]
        entry["instrument"] = {key: origin.pop(key) for key in _INSTRUMENT_KEYS if key in origin}
        if [*origin["earlier"], origin["source"]] == ["Yahoo"]:
            origin["fetched"] = [[entry["first"], entry["last"]]]
    for ticker, flags in stored["flags"].items():
        for flag in flags:
            kind = _FLAG_KINDS.get(flag["kind"], flag["kind"].replace(" ", "_"))
            flag.update(code=f"data.{kind}", subject=ticker, values={})
