"""Validators and parsers for the arguments of the `data` commands."""

import datetime
import io
import itertools
import math
import zoneinfo

import click

from gfbacktest.errors import UserError


def validate_encoding(ctx: click.Context, param: click.Parameter, name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding such as cp1252 or utf-16.") from None
    return name


def validate_timezone(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    if name is not None and name not in zoneinfo.available_timezones():
        raise click.BadParameter(f"{name!r} is not a time zone such as Asia/Tokyo or UTC.")
    return name


def validate_close_time(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    from gfbacktest.data.calendar.sessions import parse_close_time

    if text is not None:
        parse_close_time(text)
    return text


def reject_repeats(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> str | None:
    """Return the one value of an option, where click would silently keep the last of several."""
    if len(set(values)) > 1:
        raise click.BadParameter("it takes one value. Import the file once for each.")
    return values[0] if values else None


def parse_splits(arguments: tuple[str, ...]) -> list[tuple[str, datetime.date, float]]:
    """Parse repeated TICKER DATE RATIO."""
    if len(arguments) % 3:
        raise UserError("Give TICKER DATE RATIO for each split, as in AAPL 2020-08-31 4.")
    triples = itertools.batched(arguments, 3, strict=True)
    return [(ticker, _parse_date(date), _parse_ratio(ratio)) for ticker, date, ratio in triples]


def _parse_date(text: str) -> datetime.date:
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise UserError(f"{text!r} is not a date such as 2020-08-31.") from None


def _parse_ratio(text: str) -> float:
    new_shares, _, old_shares = text.replace("/", ":").replace("-for-", ":").partition(":")
    try:
        ratio = float(new_shares) / float(old_shares or 1)
    except ValueError, ZeroDivisionError:
        ratio = math.nan
    if not 1e-6 <= ratio <= 1e6:
        raise UserError(f"{text!r} is not a ratio such as 4, 3:2, 0.1, or 1 for a real move.")
    return ratio
