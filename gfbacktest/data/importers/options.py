"""The options of `data import`. An option that is None is inferred from the file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ImportOptions:
    kind: str = "prices"
    ticker: str | None = None
    columns: tuple[str, ...] = ()
    date_column: str | None = None
    ticker_column: str | None = None
    date_order: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    force: bool = False
    unit: str | None = None  # of a rate
    log: bool = False
    excess: bool = False
    factor: bool = False
    adjusted: bool = False
    closes: str | None = None
    delay: int | None = None
    max_age: int | None = None
    name: str | None = None  # of an index, or of the field in a date x ticker table
    volume: str | None = None  # "traded" or "adjusted"
    end_date: str | None = None  # of a membership: "first-day-out" or "last-day-in"

    @property
    def has_dates(self) -> bool:
        return self.kind not in ("holdings", "instruments")

    @property
    def reads_displayed_percent(self) -> bool:
        """Whether a workbook cell that stores 0.05 and displays 5% is read as 5, as in a CSV."""
        is_percent_kind = self.kind in ("percent-returns", "rate", "indicator", "field")
        return is_percent_kind and not (self.unit or "").startswith("decimal")
