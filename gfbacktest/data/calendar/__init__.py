"""Trading calendars: exchange sessions, bar periods and rebalancing schedules.

Days are integers since 1970-01-01, and instants are minutes since then in UTC.
"""
