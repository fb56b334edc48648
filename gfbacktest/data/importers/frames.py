"""Validates frames passed from Python, with the rules for files, and builds a dataset."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gfbacktest.data.calendar.sessions import parse_close_time
from gfbacktest.data.currency import normalize_pair
from gfbacktest.data.custom_fields import FieldData
from gfbacktest.data.dataset import PRICE_FIELDS, Dataset, make_empty_frame, validate_field_name
from gfbacktest.data.importers import headers, kinds
from gfbacktest.data.importers.bars import is_on_close_scale
from gfbacktest.data.importers.cells import MISSING, TEXT
from gfbacktest.data.importers.dates import parse_dates
from gfbacktest.data.importers.grid import Grid
from gfbacktest.data.importers.instruments import parse_instruments
from gfbacktest.data.importers.members import convert_mask, iter_intervals
from gfbacktest.data.importers.ohlc import MAX_COLUMN_COUNT
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.panels import parse_fields
from gfbacktest.data.importers.timestamps import to_trading_dates
from gfbacktest.data.instrument import Instrument, qualify_name
from gfbacktest.data.names import format_names, match_ticker_spellings, normalize_ticker
from gfbacktest.data.splits import is_back_adjusted
from gfbacktest.errors import UserError, make_unknown_name_error

DEFAULT_INDEX_NAME = "members"
type Split = tuple[str, pd.Timestamp, float]  # ticker, first day at the new price, and ratio


def build_dataset(
    prices: Any,
    rates: Any = None,
    indicators: Any = None,
    members: Any = None,
    closes: str | Mapping[str, str] | None = None,
    splits: Mapping[str, Mapping[Any, float]] | bool | None = None,
    delays: int | Mapping[str, int] | None = None,
    instruments: Any = None,
    fields: Any = None,
    max_ages: int | Mapping[str, int] | None = None,
    fx: Any = None,
) -> Dataset:
    """Build the dataset of a run from Python objects.

    Args:
        prices: Closes, date x ticker; or a dict of such frames by field.
        rates: A Series or frame in percent a year.
        indicators: A Series, a frame or a dict of Series.
        members: Rows of ticker, start and end; or date x ticker, True while a member.
        closes: When a daily value is known, as in "15:00 Asia/Tokyo": for all prices, or by name.
        splits: Ratios by ticker and date, where 1 marks a real move; or False if the prices
            contain no split.
        delays: Days until publication: for all indicators and fields, or by name.
        instruments: Ticker x attribute, as for `data import --kind instruments`.
        fields: A dict of date x ticker frames, or rows of date, ticker and values.
        max_ages: Days for which a field's value is carried: for all fields, or by name.
        fx: Exchange rates, with names such as EURUSD.
    """
    bars = _validate_prices(prices)
    rates, indicators = _validate_series(rates, "rate"), _validate_series(indicators, "indicator")
    fx, field_frames = _validate_series(fx, "fx"), _validate_fields(fields, delays)
    if fx.columns.has_duplicates:
        raise UserError(f"fx gives {fx.columns[fx.columns.duplicated()][0]} twice. Keep one.")
    tickers, indicator_names = list(bars["close"].columns), list(indicators.columns)
    # A ticker keeps its plain name, and another series of that name gets a qualified key.
    keys = {
        (name, kind): qualify_name(name, kind) if name in bars["close"] else name
        for kind, frame in {"rate": rates, "indicator": indicators, "fx": fx}.items()
        for name in frame.columns
    }
    names = [*tickers, *keys.values()]
    is_adjusted = splits is False or is_back_adjusted(bars["close"].to_numpy().T)
    records = dict.fromkeys(names, Instrument())
    records |= dict.fromkeys(tickers, Instrument(adjusted=is_adjusted))
    for name, close_time in _expand_by_name(closes, tickers, names, "series in closes").items():
        parse_close_time(close_time)
        records[name] = replace(records[name], closes=close_time)
    delays = _validate_days(delays, [*indicator_names, *field_frames], "delays")
    max_ages = _validate_days(max_ages, [*field_frames], "max_ages")
    for name in delays.keys() & set(indicator_names):
        key = keys[name, "indicator"]
        records[key] = replace(records[key], delay=delays[name])
    split_rows = _validate_splits(splits, tickers)
    bars = {name: _adjust_for_splits(name, frame, split_rows) for name, frame in bars.items()}
    for ticker, date, ratio in split_rows:
        ratios = {**records[ticker].splits, f"{date:%Y-%m-%d}": ratio}
        records[ticker] = replace(records[ticker], splits=ratios)
    intervals = {} if members is None else {DEFAULT_INDEX_NAME: _validate_members(members, tickers)}
    custom_fields = {
        name: FieldData(frame, delays.get(name), max_ages.get(name))
        for name, frame in field_frames.items()
    }
    dataset = Dataset(
        bars, rates, indicators, intervals, records, False, fx=fx, custom_fields=custom_fields
    )
    for name, frame in field_frames.items():
        _require_shared_ticker(frame.columns, tickers, f"fields[{name!r}]")
    if instruments is None:
        return dataset
    table = _validate_instruments(instruments, tickers)
    _require_shared_ticker(table.index, tickers, "instruments")
    return dataset.with_instrument_table(table)


def _require_shared_ticker(names: pd.Index, tickers: list[str], parameter: str) -> None:
    if set(tickers).isdisjoint(match_ticker_spellings(list(names), tickers)):
        raise UserError(
            f"{parameter} shares no ticker with prices: it has {format_names(list(names), 2)}, "
            f"and prices has {format_names(tickers, 2)}."
        )


def _validate_frame(frame: Any, parameter: str) -> pd.DataFrame:
    """Return floats by trading date and name, sorted by date."""
    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"{parameter} must be a pandas DataFrame indexed by date.")
    frame = frame.set_axis(_convert_index(frame.index, parameter)).sort_index()
    if frame.index.hasnans or not frame.index.is_unique:
        raise UserError(f"{parameter} must have one row for each date, and a date for each row.")
    if frame.columns.nlevels > 1 or not frame.columns.map(str).is_unique:
        raise UserError(
            f"{parameter} must have one column for each ticker. "
            "Give several fields as a dict of frames."
        )
    if date_columns := [name for name, dtype in frame.dtypes.items() if dtype.kind in "Mm"]:
        raise UserError(
            f"{parameter} must contain numbers only, and {date_columns[0]!r} has dates."
        )
    try:
        # A single block, because pandas loops over the columns of a frame read from a file.
        values = np.asfortranarray(frame.to_numpy(float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise UserError(f"{parameter} must contain numbers only: {error}.") from None
    return pd.DataFrame(values, frame.index, frame.columns.map(str), copy=False)


def _convert_index(index: pd.Index, parameter: str) -> pd.DatetimeIndex:
    if isinstance(index, pd.PeriodIndex):  # as in a file, a period maps to its last day
        return index.to_timestamp(how="end").normalize()
    try:
        if isinstance(index, pd.DatetimeIndex):
            return to_trading_dates(index)
        if index.inferred_type in ("date", "datetime", "string"):
            cells = pa.array(index.astype(str).tolist(), TEXT, from_pandas=True).fill_null("")
            if not np.isnat(dates := parse_dates(cells, ImportOptions(), parameter)).all():
                return pd.DatetimeIndex(dates.astype("M8[us]"), name=index.name)
    except UserError:
        raise UserError(
            f"The dates of {parameter} are ambiguous: a late timestamp may belong to the next day, "
            "and 01/02 to either month. Give each row its trading date with no time, or convert "
            'the timestamps to the exchange\'s time zone, as in .tz_convert("Asia/Tokyo").'
        ) from None
    raise UserError(f"{parameter} must be indexed by date, with a pandas DatetimeIndex.")


def _validate_prices(prices: Any) -> dict[str, pd.DataFrame]:
    fields = {}
    for key, frame in (prices if isinstance(prices, Mapping) else {"close": prices}).items():
        if (name := str(key).lower()) not in PRICE_FIELDS:
            raise make_unknown_name_error("field of prices", str(key), PRICE_FIELDS)
        frame = _validate_frame(frame, "prices" if name == "close" else f"prices[{key!r}]")
        fields[name], values = frame, frame.to_numpy()
        is_invalid = np.isinf(values) | (values < 0 if name == "volume" else values <= 0)
        if is_invalid.any():
            column, row = np.argwhere(is_invalid.T)[0]
            remedy = "Correct it, or leave it missing."
            if name == "close":
                remedy = "Prices must be above zero; for returns, pass (1 + returns).cumprod()."
            raise UserError(
                f"The {'price' if name == 'close' else name} of {frame.columns[column]} on "
                f"{frame.index[row]:%Y-%m-%d} is {values[row, column]:g}. {remedy}"
            )
    if (close := fields.get("close")) is None:
        raise UserError('A dict of prices needs "close" among its fields.')
    for name, frame in fields.items():
        if len(extra_tickers := frame.columns.difference(close.columns)):
            raise UserError(f"prices has the {name} of {extra_tickers[0]}, but not its close.")
    fields = {name: frame.reindex_like(close) for name, frame in fields.items()}
    _check_price_columns(close.columns, {name: frame.to_numpy() for name, frame in fields.items()})
    return fields


def _check_price_columns(tickers: pd.Index, fields: dict[str, np.ndarray]) -> None:
    """Reject what an import would not read as closes and their bars."""
    if len(tickers) <= MAX_COLUMN_COUNT:
        closes = [n for n in tickers if headers.classify_header(n) >= headers.ColumnRole.CLOSE]
        if closes and len(closes) + sum(bool(headers.parse_bar_name(name)) for name in tickers) > 1:
            raise UserError(
                f"The columns of prices, such as {closes[0]!r}, are one ticker's fields. Pass a "
                'date x ticker frame, or a dict of them: {"close": ..., "open": ...}.'
            )
    for index, ticker in enumerate(tickers):
        normalize_ticker(ticker)
        bar = {name: values[:, index] for name, values in fields.items()}
        if kinds.is_positive_returns(bar["close"]):
            raise UserError(
                f"The prices of {ticker} look like returns. Pass (1 + returns).cumprod()."
            )
        if not is_on_close_scale(bar, bar["close"]):
            raise UserError(
                f"The open, high or low of {ticker} is far from its close. If only the close is "
                "adjusted, multiply the others by adjusted close / traded close."
            )


def _validate_series(series: Any, kind: str) -> pd.DataFrame:
    """Return interest rates, indicators or exchange rates as date x name."""
    if series is None:
        return make_empty_frame()
    if isinstance(series, Mapping):
        frames = [_validate_series(pd.Series(series[name]).rename(name), kind) for name in series]
        return pd.concat([make_empty_frame(), *frames], axis=1, sort=True)
    if isinstance(series, pd.Series) and series.name is None:
        series = series.rename(kind)
    frame = _validate_frame(series, {"rate": "risk_free", "fx": "fx"}.get(kind, "indicators"))
    if kind == "fx":
        if len(invalid := frame.columns[(frame.to_numpy() <= 0).any(axis=0)]):
            raise UserError(f"The exchange rate {invalid[0]} must be above zero, or missing.")
        frame = frame.rename(columns=normalize_pair)
    if len(infinite := frame.columns[np.isinf(frame.to_numpy()).any(axis=0)]):
        raise UserError(f"The {kind} {infinite[0]} has an infinite value. Leave it missing.")
    for name in frame.columns[frame.count() > 0] if kind == "rate" else ():
        rate = frame[name].dropna()
        if kinds.detect_kind_mismatch(kind, [rate]) or rate.min() <= kinds.LOWER_BOUNDS[kind][0]:
            raise UserError(
                f"risk_free ranges from {rate.min():g} to {rate.max():g}, which is not a rate in "
                "percent a year. Convert it, as by rate / 100 for basis points."
            )
        if kinds.is_too_low_for_annual_percent(rate, headers.is_cash_return_name(name)):
            raise UserError(
                f"risk_free never exceeds {rate.abs().max():g}, which is too low for percent a "
                "year. Convert it, as by 100 * rate for decimals; if it is right, give a number."
            )
    return frame


def _expand_by_name(
    value: Any, default_names: list[str], known_names: list[str], description: str
) -> dict[str, Any]:
    """Assign a scalar to each of `default_names`, or validate a mapping against `known_names`."""
    if not isinstance(value, Mapping):
        return {} if value is None else dict.fromkeys(default_names, value)
    for name in value.keys() - set(known_names):
        raise make_unknown_name_error(description, str(name), known_names)
    return dict(value)


def _validate_days(value: Any, names: list[str], parameter: str) -> dict[str, int]:
    if isinstance(value, Mapping):  # the columns of a long frame were renamed
        value = {n if n in names else headers.to_identifier(str(n)): value[n] for n in value}
    days = _expand_by_name(value, names, names, f"name in {parameter}")
    for name, count in days.items():
        if not isinstance(count, int | np.integer) or count < 0:
            raise UserError(f"{parameter} gives {count!r} for {name}: give a whole number of days.")
    return {name: int(count) for name, count in days.items()}


def _validate_fields(fields: Any, delays: Any) -> dict[str, pd.DataFrame]:
    """Return each field as date x ticker. A long frame is parsed as a file is."""

    def parse_long_frame(frame: pd.DataFrame, parameter: str) -> dict[str, pd.DataFrame]:
        names = {headers.to_identifier(str(name)) for name in frame.select_dtypes("number")}
        has_delays = delays is not None
        if isinstance(delays, Mapping):
            has_delays = names <= {headers.to_identifier(str(name)) for name in delays}
        options = ImportOptions(kind="field", delay=0 if has_delays else None)
        return parse_fields([Grid.from_frame(frame, parameter)], options, [])

    if isinstance(fields, pd.DataFrame) and _is_long(fields):
        frames = parse_long_frame(fields, "fields")
    elif fields is None or isinstance(fields, Mapping):
        frames = {}
        for name, frame in (fields or {}).items():
            parameter = f"fields[{name!r}]"
            if isinstance(frame, pd.Series) and frame.index.nlevels == 2:
                [frame] = parse_long_frame(frame.to_frame(name), parameter).values()
            frames[str(name)] = frame = _validate_frame(frame, parameter)
            if np.isinf(frame.to_numpy()).any():
                raise UserError(f"{parameter} has an infinite value. Leave it missing.")
    else:
        raise UserError('fields must be a dict such as {"score": frame}, or have a ticker column.')
    for name in frames:
        validate_field_name(name)
    return frames


def _validate_instruments(instruments: Any, tickers: list[str]) -> pd.DataFrame:
    if isinstance(instruments, Mapping):  # by attribute, as for a DataFrame, or by ticker
        is_by_ticker = not instruments.keys().isdisjoint(tickers)
        try:
            frame = pd.DataFrame(instruments)
        except ValueError as error:
            raise UserError(
                f"instruments must be a frame of ticker x attribute: {error}."
            ) from None
        instruments = frame.T.infer_objects() if is_by_ticker else frame
    instruments = instruments.to_frame() if isinstance(instruments, pd.Series) else instruments
    if not isinstance(instruments, pd.DataFrame):
        raise UserError("instruments must be a frame of ticker x attribute.")
    if not _is_long(instruments):
        instruments = instruments.rename_axis("ticker")
    grid = Grid.from_frame(instruments, "instruments")
    return parse_instruments([grid], ImportOptions(kind="instruments"))[0][1]


def _is_long(frame: pd.DataFrame) -> bool:
    """Whether a column or an index level contains each row's ticker."""
    names = {headers.normalize_name(str(name)) for name in (*frame.index.names, *frame.columns)}
    return not names.isdisjoint({"ticker", "symbol", "instrument"})


def _validate_splits(splits: Any, tickers: list[str]) -> list[Split]:
    try:
        rows = [
            (ticker, pd.Timestamp(date), float(ratio))
            for ticker, ratios in (splits or {}).items()
            for date, ratio in ratios.items()
        ]
    except AttributeError, TypeError, ValueError:
        raise UserError(
            'Give splits by ticker and date, as in {"AAPL": {"2020-08-31": 4}}, or False.'
        ) from None
    for ticker, date, ratio in rows:
        if ticker not in tickers:
            raise make_unknown_name_error("ticker in splits", str(ticker), tickers)
        if not 0 < ratio < np.inf:
            raise UserError(f"The split of {ticker} on {date:%Y-%m-%d} needs a ratio above zero.")
    return rows


def _adjust_for_splits(name: str, frame: pd.DataFrame, splits: list[Split]) -> pd.DataFrame:
    if not splits:
        return frame
    values = frame.to_numpy(copy=True)
    for ticker, date, ratio in splits:
        factor = ratio if name == "volume" else 1 / ratio
        values[frame.index < date, frame.columns.get_loc(ticker)] *= factor
    return pd.DataFrame(values, frame.index, frame.columns, copy=False)


def _validate_members(members: Any, tickers: list[str]) -> pd.DataFrame:
    """Return rows of ticker, start and exclusive end. An open bound is NaT."""
    if not isinstance(members, pd.DataFrame):
        raise UserError(
            "members must be a table of ticker, start and end, or booleans by date and ticker."
        )
    if _is_long(members):
        grid = Grid.from_frame(members, "members")
        intervals = iter_intervals(grid, ImportOptions(kind="members"), open_start=MISSING)
    else:
        mask = _validate_frame(members, "members").fillna(0)
        if not np.isin(mask, (0, 1)).all():
            raise UserError("A date x ticker frame of members must contain True and False only.")
        intervals = convert_mask(mask.index.to_numpy(), list(mask.columns), mask.to_numpy())
    table = pd.DataFrame(intervals, columns=["ticker", "start", "end"])
    table["ticker"] = match_ticker_spellings(list(table["ticker"]), tickers)
    return table.astype({"start": "M8[us]", "end": "M8[us]"})
