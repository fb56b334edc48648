"""Maps timestamps to trading dates, for files and frames alike.

Midnight east of London is the previous evening in UTC, and some vendors timestamp a bar with its
open on the previous evening. In both cases the written date would expose each close a day early.
"""

from calendar import FRIDAY, SATURDAY, SUNDAY

import numpy as np
import pandas as pd

from gfbacktest.errors import UserError

FIRST_LATE_HOUR = 11  # 11:00 UTC is midnight in New Zealand's summer
LAST_SUNDAY_CLOSE_HOUR = 19  # every exchange that trades on Sundays has closed by this local hour
HOUR = pd.Timedelta(hours=1)


class AmbiguousTimestampsError(UserError):
    """Each bar may belong to its written date or to the next day."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the timestamps {cause}, so each bar may belong to the next day. Name the exchange's "
            "time zone, such as --timezone Asia/Tokyo or --timezone UTC."
        )


def to_trading_dates(
    timestamps: pd.DatetimeIndex,
    timezone: str | None = None,
    utc_offsets: pd.TimedeltaIndex | None = None,
) -> pd.DatetimeIndex:
    """Return each timestamp's date, or the next date if it is an evening session open.

    Args:
        timestamps: Naive or zone-aware.
        timezone: The exchange's zone. Aware timestamps are converted to it; naive ones are in it.
        utc_offsets: The offsets with which naive `timestamps` were written, if any.

    Raises:
        AmbiguousTimestampsError: If the dates cannot be determined without `timezone`.
    """
    local = timestamps.tz_localize(None)
    if timestamps.tz is not None:
        utc_offsets = _compute_utc_offsets(timestamps)
    if timezone and utc_offsets is not None:
        converted = (local - utc_offsets).tz_localize("UTC").tz_convert(timezone)
        return _to_session_dates(converted.tz_localize(None), _compute_utc_offsets(converted))
    is_late = local.hour >= FIRST_LATE_HOUR
    if not is_late.any():
        return local.normalize()
    if timezone:
        midnight = local[:1].normalize().tz_localize(timezone, True, "shift_forward")
        return _to_session_dates(local, _compute_utc_offsets(midnight))
    is_late_on_sundays = (is_late & (local.day_of_week == SUNDAY)).any()
    if is_late_on_sundays and SATURDAY in local.day_of_week:
        return local.normalize() if utc_offsets is None else _to_seven_day_dates(local, utc_offsets)
    if utc_offsets is None:
        if _is_sunday_to_thursday(local):
            raise AmbiguousTimestampsError("fall late on Sundays")
        return local.normalize()
    if is_late_on_sundays and not np.any(utc_offsets / HOUR):
        raise AmbiguousTimestampsError("are in UTC and fall on Sundays")
    return _to_session_dates(local, utc_offsets)


def _compute_utc_offsets(timestamps: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    return timestamps.tz_localize(None) - timestamps.tz_convert(None)


def _is_sunday_to_thursday(local: pd.DatetimeIndex) -> bool:
    """Whether the late timestamps span Sunday to Thursday. 23:59 is a close, and is excluded."""
    weekdays = local.day_of_week[(local.hour >= FIRST_LATE_HOUR) & (local.minute != 59)]
    return bool((weekdays == SUNDAY).sum() > 4 * weekdays.isin([FRIDAY, SATURDAY]).sum())


def _to_session_dates(local: pd.DatetimeIndex, utc_offsets: pd.TimedeltaIndex) -> pd.DatetimeIndex:
    """Move Sunday to Thursday evenings to the next date, except in the Middle East."""
    hours = np.asarray(utc_offsets / HOUR)
    is_middle_east = (hours >= 0) & (hours <= 4) & (local.hour < LAST_SUNDAY_CLOSE_HOUR)
    if is_middle_east.all() or not _is_sunday_to_thursday(local):
        return local.normalize()
    return (local + (24 - FIRST_LATE_HOUR) * HOUR).normalize()


def _to_seven_day_dates(
    local: pd.DatetimeIndex, utc_offsets: pd.TimedeltaIndex
) -> pd.DatetimeIndex:
    """Date the bars of a market that trades every day, whose day usually starts at 00:00 UTC."""
    if (utc := local - utc_offsets).is_normalized:
        return utc
    if (local.hour >= FIRST_LATE_HOUR).all() and (local == local.floor("h")).all():
        raise AmbiguousTimestampsError("are late whole hours, which is midnight in some time zone")
    return local.normalize()
