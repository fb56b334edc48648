"""The market data that strategies read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import pandas as pd

from gfbacktest.config import Schedule
from gfbacktest.data.calendar.schedule import Calendar
from gfbacktest.data.dataset import PRICE_FIELDS
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.lazy import LazyMapping

SECTORS = ("XLB", "XLC", "XLE", "XLF", "XLI", "XLK", "XLP", "XLRE", "XLU", "XLV", "XLY")
MAX_HOLIDAY_ROWS = 5  # a longer absence is a gap in the data


class TargetRequired(BaseException):
    """`market.target` was read among several targets, so the caller must run once for each.

    It is not an `Exception`, so that a plugin's `except Exception` does not hide it.
    """


class MarketFields(LazyMapping[str, pd.DataFrame]):
    """The importer stores field names in lower case, so a file's own spelling finds them too."""

    def __getitem__(self, name: str) -> pd.DataFrame:
        is_other_case = name not in self and str(name).lower() in self
        return super().__getitem__(name.lower() if is_other_case else name)


@dataclass(repr=False, eq=False)
class Market:
    """What a rule, a features function or a sizing step may read.

    Every field is a date x name frame in which row t holds what is known at the close of day t.

    Attributes:
        fields: The frames by name. Each is also an attribute, as in `market.close`.
            Imported fields are read by name, as in `market.fields["score"]`.
        universe: The tickers that models learn from.
        targets: The tickers that the strategy trades.
        periods: Rows a year.
        instruments: Ticker x attribute: currency, multiplier and so on, and groups such as sector.
        base_currency: The account's currency, if any is stated. Prices stay in their own, and
            `fields["fx"]` converts them where they differ.

    Example:
        >>> def momentum(market: gf.Market):
        ...     return market.close.pct_change(126)
    """

    fields: Mapping[str, pd.DataFrame]
    universe: list[str]
    targets: list[str]
    periods: int
    calendar: Calendar = field(default_factory=Calendar)
    current_target: str | None = None
    instruments: pd.DataFrame = field(default_factory=pd.DataFrame)
    base_currency: str | None = None
    custom_field_names: tuple[str, ...] = ()

    @cached_property
    def close(self) -> pd.DataFrame:
        """Adjusted closes of every stored price series; missing on a day without a close."""
        return self.get_field("close")

    @cached_property
    def returns(self) -> pd.DataFrame:
        """The return since each ticker's previous close; missing where `close` is."""
        return self.get_field("returns")

    @cached_property
    def open(self) -> pd.DataFrame:
        """Opens, adjusted as the closes are."""
        return self.get_field("open")

    @cached_property
    def high(self) -> pd.DataFrame:
        """Highs, adjusted as the closes are."""
        return self.get_field("high")

    @cached_property
    def low(self) -> pd.DataFrame:
        """Lows, adjusted as the closes are."""
        return self.get_field("low")

    @cached_property
    def volume(self) -> pd.DataFrame:
        """Shares traded, adjusted against the closes: close x volume is the value traded."""
        return self.get_field("volume")

    @cached_property
    def rates(self) -> pd.DataFrame:
        """Every stored rate series, in percent a year, carried forward."""
        return self.get_field("rates")

    @cached_property
    def cash_rate(self) -> pd.Series:
        """What cash earns in this run, in effective percent a year."""
        if "cash_rate" in self.fields:
            return self.fields["cash_rate"].iloc[:, 0]
        return pd.Series(0.0, self.dates)

    @cached_property
    def indicators(self) -> pd.DataFrame:
        """Every stored indicator, from the day it was published, carried forward."""
        return self.get_field("indicators")

    @cached_property
    def members(self) -> pd.DataFrame:
        """True while a ticker is in the run's index; always, in a run without one."""
        if "members" in self.fields:
            return self.fields["members"]
        return pd.DataFrame(True, self.dates, self.fields["close"].columns)

    @property
    def dates(self) -> pd.DatetimeIndex:
        """The rows: the targets' trading days."""
        return cast(pd.DatetimeIndex, self.fields["close"].index)

    @property
    def target(self) -> str:
        """The ticker being forecast. A function that reads this is called once for each target."""
        if self.current_target is None and len(self.targets) > 1:
            raise TargetRequired
        return self.current_target or self.targets[0]

    def schedule(self, name: Schedule) -> pd.Series:
        """True on each day of a rebalancing schedule, such as "month-end".

        A period's last trading day comes from the calendar, so it is known on the day itself.
        """
        return pd.Series(self.calendar.compute_schedule(name, self.dates), self.dates, name=name)

    def map_fields(self, transform: Callable[[str, pd.DataFrame], pd.DataFrame]) -> Market:
        """Return a copy with `transform(name, frame)` for each field, computed lazily."""
        fields = MarketFields(self.fields, lambda name: transform(name, self.fields[name]))
        return replace(
            self,
            fields=fields,
            universe=list(self.universe),
            targets=list(self.targets),
            instruments=self.instruments.copy(deep=False),
        )

    def add_field(self, name: str, frame: pd.DataFrame) -> None:
        others = self.fields
        self.fields = MarketFields(
            [*others, name], lambda key: frame if key == name else others[key]
        )

    def until(self, day: pd.Timestamp) -> Market:
        """Return a copy of the market as of the close of `day`."""
        row_count = self.dates.searchsorted(day, side="right")
        return self.map_fields(lambda _, frame: frame.iloc[:row_count])

    def get_field(self, name: str) -> pd.DataFrame:
        """Return `fields[name]`, or raise a UserError that says how to provide it."""
        name = name if name in self.fields or name.lower() not in self.fields else name.lower()
        if name not in self.fields and name not in PRICE_FIELDS:
            error = make_unknown_name_error("field", name, self.custom_field_names)
            raise UserError(f"{error} Import it with --kind field, or pass `fields=` from Python.")
        if name not in self.fields:
            raise UserError(
                f"The data has no {name}. Import a file that has it or, from Python, give prices "
                "as a dict of frames by field."
            )
        return self.fields[name]


def compute_returns(close: pd.DataFrame) -> pd.DataFrame:
    return close / close.ffill().shift() - 1
