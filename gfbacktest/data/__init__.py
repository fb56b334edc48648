"""Market data: importers, the store, calendars, and the `Market` that strategies read."""
