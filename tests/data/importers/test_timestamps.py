"""Bars timestamped on the evening before their trading day."""

import pandas as pd
import pytest

from gfbacktest.data.importers.timestamps import AmbiguousTimestampsError, to_trading_dates
from gfbacktest.errors import UserError

WEEKDAYS = pd.bdate_range("2024-03-04", "2024-04-05")  # over both changes to summer time
EVERY_DAY = pd.date_range("2024-03-04", "2024-04-05")
SUNDAY_TO_THURSDAY = WEEKDAYS - pd.Timedelta(days=1)


def make_timestamps(days, hours, zone, display_zone=None):
    return (days + pd.Timedelta(hours=hours)).tz_localize(zone).tz_convert(display_zone or zone)


@pytest.mark.parametrize(
    ("timestamps", "days"),
    [
        (make_timestamps(WEEKDAYS, -7, "America/New_York"), WEEKDAYS),  # a currency's open
        (make_timestamps(WEEKDAYS, -7, "America/New_York", "America/Los_Angeles"), WEEKDAYS),
        (make_timestamps(WEEKDAYS, -7, "America/New_York", "Europe/Helsinki"), WEEKDAYS),
        (make_timestamps(WEEKDAYS, 9, "Asia/Tokyo", "America/Chicago"), WEEKDAYS),
        (make_timestamps(EVERY_DAY, 0, "UTC", "America/Los_Angeles"), EVERY_DAY),  # a coin's open
        (make_timestamps(EVERY_DAY, 23.99, "UTC"), EVERY_DAY),
        (make_timestamps(WEEKDAYS, 16, "America/New_York"), WEEKDAYS),
        (make_timestamps(WEEKDAYS, 16, "America/New_York", "UTC"), WEEKDAYS),
        (make_timestamps(SUNDAY_TO_THURSDAY, 17.25, "Asia/Jerusalem"), SUNDAY_TO_THURSDAY),
    ],
)
def test_files_and_frames_get_the_trading_day(timestamps, days, read_histories):
    assert list(to_trading_dates(timestamps)) == list(days)
    assert list(read_histories(pd.Series(1.0, timestamps, name="A").to_csv())["A"].dates) == list(
        days
    )


@pytest.mark.parametrize(
    ("timestamps", "zone", "days"),
    [
        (make_timestamps(WEEKDAYS, 0, "Europe/Berlin", "UTC"), "Europe/Berlin", WEEKDAYS),
        (make_timestamps(EVERY_DAY, 0, "Asia/Shanghai", "UTC"), "Asia/Shanghai", EVERY_DAY),
        (make_timestamps(WEEKDAYS, -7, "America/New_York", "UTC"), "America/New_York", WEEKDAYS),
        (make_timestamps(WEEKDAYS, -7, "America/New_York", "UTC"), "UTC", WEEKDAYS),
        (WEEKDAYS - pd.Timedelta(hours=7), "America/New_York", WEEKDAYS),
        (SUNDAY_TO_THURSDAY + pd.Timedelta(hours=15), "Asia/Riyadh", SUNDAY_TO_THURSDAY),
    ],
)
@pytest.mark.parametrize("date_format", ["%Y-%m-%dT%H:%M:%S%z", "%m/%d/%Y %I:%M %p %Z"])
def test_ambiguous_timestamps_require_the_time_zone(
    timestamps, zone, days, date_format, read_histories
):
    with pytest.raises(AmbiguousTimestampsError):
        to_trading_dates(timestamps)
    text = pd.Series(1.0, timestamps.strftime(date_format), name="A").to_csv()
    with pytest.raises(UserError, match="--timezone"):
        read_histories(text)
    assert list(read_histories(text, timezone=zone)["A"].dates) == list(days)
