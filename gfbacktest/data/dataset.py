"""Input series on their own dates, before they are aligned to a run's calendar."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date

import pandas as pd

from gfbacktest.data.custom_fields import FieldData
from gfbacktest.data.instrument import Instrument, qualify_name
from gfbacktest.data.instrument_table import apply_instrument_table, validate_instrument_table
from gfbacktest.errors import UserError
from gfbacktest.lazy import LazyMapping

PRICE_FIELDS = ("close", "open", "high", "low", "volume")
FUTURES_FIELDS = ("price", "back_adjusted")
RESERVED_FIELD_NAMES = (
    *PRICE_FIELDS,
    *FUTURES_FIELDS,
    *("returns", "rates", "indicators", "members", "cash_rate", "fx", "instruments"),
)


def validate_field_name(name: str) -> None:
    if name in RESERVED_FIELD_NAMES:
        raise UserError(f"A field cannot be named {name!r}: the market uses that name. Rename it.")


def make_empty_frame() -> pd.DataFrame:
    return pd.DataFrame(index=pd.DatetimeIndex([], dtype="datetime64[us]"), dtype=float)


@dataclass(frozen=True)
class Dataset:
    """Frames are date x name. `fields` always has "close", and may load the others lazily."""

    fields: Mapping[str, pd.DataFrame]
    rates: pd.DataFrame = field(default_factory=make_empty_frame)  # percent a year, as published
    indicators: pd.DataFrame = field(default_factory=make_empty_frame)
    # Each index's membership intervals: rows of ticker, start and end (NaT for a current member).
    members: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    instruments: Mapping[str, Instrument] = field(default_factory=dict)  # absent: the defaults
    is_stored: bool = True  # False for frames from Python, to which no `data` command applies
    parent: Dataset | None = field(default=None, repr=False)  # the dataset before `slice_dates`
    fx: pd.DataFrame = field(default_factory=make_empty_frame)  # columns such as "EURUSD"
    custom_fields: Mapping[str, FieldData] = field(default_factory=dict)  # may load lazily

    @property
    def close(self) -> pd.DataFrame:
        return self.fields["close"]

    @property
    def unsliced(self) -> Dataset:
        """The dataset with all its dates, from which frequencies and holidays are inferred."""
        return self.parent or self

    def get_instrument(self, name: str, kind: str = "prices") -> Instrument:
        """`kind` distinguishes a "rate", "indicator" or "fx" from a ticker of the same name."""
        instruments = self.instruments
        return instruments.get(qualify_name(name, kind)) or instruments.get(name) or Instrument()

    def with_instrument_table(self, table: pd.DataFrame) -> Dataset:
        """Return a copy with the attributes of a ticker x attribute `table`, which is validated."""
        table = validate_instrument_table(table)
        instruments = apply_instrument_table(table, self.instruments, self.close.columns)
        return replace(self, instruments=instruments)

    def slice_dates(self, start: date | str | None, end: date | str | None) -> Dataset:
        """Return the prices from `start` to `end`, inclusive.

        Other series keep their rows before `start`, since those are carried forward.
        """
        first, last = (pd.Timestamp(day) if day else None for day in (start, end))

        def slice_frame(frame: pd.DataFrame, first: pd.Timestamp | None = first) -> pd.DataFrame:
            # In microseconds, so that a bound may lie outside the range of nanosecond timestamps.
            return frame.set_axis(pd.DatetimeIndex(frame.index).as_unit("us")).loc[first:last]

        return replace(
            self._map_fields(slice_frame),
            rates=slice_frame(self.rates, None),
            indicators=slice_frame(self.indicators, None),
            fx=slice_frame(self.fx, None),
            parent=self.unsliced,
        )

    def select_tickers(self, names: Iterable[str]) -> Dataset:
        """Return the prices of `names` only, with every rate and indicator."""
        tickers = set(names)
        selected = self._map_fields(lambda frame: frame.loc[:, frame.columns.isin(tickers)])
        return replace(selected, parent=self.parent and self.parent.select_tickers(tickers))

    def _map_fields(self, transform: Callable[[pd.DataFrame], pd.DataFrame]) -> Dataset:
        fields = LazyMapping(self.fields, lambda name: transform(self.fields[name]))
        return replace(self, fields=fields)
