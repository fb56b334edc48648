import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.calendar import sessions
from gfbacktest.data.calendar.symbols import YAHOO_EXCHANGES


@pytest.mark.parametrize("exchange", YAHOO_EXCHANGES)
def test_every_exchange_has_a_valid_close_time(exchange):
    clock, _ = sessions.parse_close_time(sessions.get_regular_close_time(exchange))
    assert 12 <= clock.hour <= 18


@pytest.mark.parametrize("exchange", ["XLON", "XSHG"])
def test_holidays_are_the_weekdays_without_a_session(exchange):
    weekdays = pd.bdate_range("2019-01-01", "2022-12-31")
    calendar = exchange_calendars.get_calendar(exchange, weekdays[0], weekdays[-1])
    is_holiday = np.isin(sessions.to_day_numbers(weekdays), sessions.load_holidays(exchange))
    assert list(weekdays[~is_holiday]) == list(calendar.sessions)


def test_new_york_only_loads_no_other_holidays(monkeypatch):
    dates = exchange_calendars.get_calendar("XTKS", "2019-01-01", "2022-12-31").sessions
    days, matched, match_holidays = sessions.to_day_numbers(dates), set(), sessions.match_holidays

    def record_exchanges(exchanges, before, after):
        matched.update(exchanges)
        return match_holidays(exchanges, before, after)

    monkeypatch.setattr(sessions, "match_holidays", record_exchanges)
    assert sessions.infer_exchanges(days, days[-1:], 3, new_york_only=True) == [-1]
    assert matched == {"XNYS"}
