"""The attributes of a ticker, shared by the importers, the store, runs and orders."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Instrument:
    """All that is known of a series besides its values. Field names are stored keys."""

    closes: str | None = None  # the daily close time, as in "15:00 Asia/Tokyo"
    exchange: str | None = None  # the code in exchange_calendars, as in "XNYS"
    delay: int | None = None  # days from the end of an indicator's period to its publication
    adjusted: bool = True  # False for a raw close, which may contain splits
    # New shares per old share, by ISO date. A ratio of 1 confirms a large move as real.
    splits: dict[str, float] = field(default_factory=dict)
    quote: float | None = None  # the last traded close, before any adjustment
    delisted: bool = False  # the last price includes the delisting return
    excess: bool = False  # an index of returns over cash, such as Mkt-RF
    factor: bool = False  # a long-short factor, such as SMB; excluded from the target "all"
    future: bool = False  # the close is a return index, and the field "price" is the contract's
    # ISO dates on which rows were appended with a large move and no overlap to verify it.
    unverified: list[str] = field(default_factory=list)
    currency: str | None = None  # of the quote, as in "USD" or "GBp"; None: the base currency
    multiplier: float = 1.0  # the value of one contract is price x multiplier
    lot_size: float = 1.0  # orders are multiples of this
    margin: float | None = None
    commission: float | None = None  # per contract or share, in `currency`
    spread_cost: float | None = None  # per trade, in price points
    price_limit: float | None = None  # the largest daily move, as a fraction
    borrow_bps: float | None = None  # the annual fee on a short position
    groups: dict[str, str] = field(default_factory=dict)  # as in {"sector": "Energy"}


def qualify_name(name: str, kind: str) -> str:
    """Return the key of a series whose plain name belongs to one of another kind."""
    return f"{name} ({kind})"
