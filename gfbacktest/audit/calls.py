"""Invocation of a strategy's functions, and conversion of their results to frames."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.errors import UserError, describe_exception, make_unknown_name_error
from gfbacktest.introspection.hashing import traverse_object_graph
from gfbacktest.portfolio.sizing import SizingResult

Role = Literal["rule", "weights function", "features function", "sizing step"]
UNNAMED = ""  # the column of a Series, which applies to every target
MAX_VALUE_LENGTH = 80

# Maps a market field's name and frame to a frame. The name of the input weights is UNNAMED.
type InputTransform = Callable[[str, pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class Call:
    """A user's function with its arguments: `function([weights,] market, **keywords)`."""

    strategy: str
    role: Role
    function: Callable[..., Any]
    market: Market
    weights: pd.DataFrame | None = None
    keywords: Mapping[str, Any] = field(default_factory=dict)
    is_pooled: bool = False  # whether one model receives all tickers' features
    is_secondary: bool = False  # whether another closing time's call gets the full audit

    def __str__(self) -> str:
        description = f"{self.role} `{get_function_name(self.function)}` of {self.strategy!r}"
        parameters = f" with {format_parameters(self.keywords)}" if self.is_variant else ""
        return description + parameters

    @property
    def is_variant(self) -> bool:
        """Whether `keywords` are the parameters of one variant of a grid."""
        return bool(self.keywords) and self.weights is None

    @property
    def dates(self) -> pd.DatetimeIndex:
        if self.weights is None:
            return self.market.dates
        return cast(pd.DatetimeIndex, self.weights.index)

    @property
    def targets(self) -> list[str]:
        """The tickers whose forecasts this call provides."""
        return [self.market.current_target] if self.market.current_target else self.market.targets

    def evaluate_with_imports(self) -> pd.DataFrame:
        """Call `evaluate` with the plugin's sibling modules importable."""
        with traverse_object_graph(self.function).code.enable_imports():
            return self.evaluate()

    def evaluate(self, transform: InputTransform = lambda _, frame: frame) -> pd.DataFrame:
        """Return the result on each of `dates`. An infinite forecast becomes NaN."""
        market = self.market.map_fields(lambda name, frame: transform(name, frame).copy(deep=False))
        weights = None if self.weights is None else transform(UNNAMED, self.weights)
        return self.reindex_result(self._invoke(market, weights), self.dates)

    def evaluate_until(self, day: pd.Timestamp) -> pd.DataFrame:
        """Return the result for the history truncated at `day`, on the function's own index."""
        weights = None if self.weights is None else self.weights.loc[:day]
        return self._invoke(self.market.until(day), weights)

    def _invoke(self, market: Market, input_weights: pd.DataFrame | None) -> pd.DataFrame:
        weights = [] if input_weights is None else [input_weights.copy(deep=False)]
        try:
            result = self.function(*weights, market, **self.keywords)
            result = result.weights if isinstance(result, SizingResult) else result
            template = weights[0] if weights else market.close
            if self.role == "features function" and isinstance(result, Mapping):
                frames = {name: _convert_to_frame(item, template) for name, item in result.items()}
                return _mask_infinite(_join_features(frames))
            if self.role == "weights function":
                return _validate_weights(_convert_to_frame(result, template), market)
            return _mask_infinite(_convert_to_frame(result, template))
        except (Exception, SystemExit) as error:
            cause = describe_exception(error) + _suggest_market_name(error, market)
            raise UserError(f"The {self} failed: {cause}") from error

    def reindex_result(self, result: pd.DataFrame, dates: pd.Index) -> pd.DataFrame:
        """Reindex `result` to `dates`. Weights are forward-filled."""
        if result.index.equals(dates):
            return result
        if self.role == "weights function":
            return result.sort_index().reindex(dates, method="ffill")
        return result.reindex(dates)


def _suggest_market_name(error: BaseException, market: Market) -> str:
    """For a KeyError, list the column names of the field that the function probably indexed."""
    name = error.args[0] if isinstance(error, KeyError) and error.args else None
    if not isinstance(name, str) or "[" in name:  # pandas' message for a list key
        return ""
    fields = getattr(market.fields, "computed", {})
    columns_by_field = {item: frame.columns for item, frame in fields.items()}
    fields_without_name = [item for item, names in columns_by_field.items() if name not in names]
    if not fields_without_name:
        return ""
    fields_with_other_case = [
        item
        for item in fields_without_name
        if name.casefold() in columns_by_field[item].astype(str).str.casefold()
    ]
    field_name = (fields_with_other_case or fields_without_name)[-1]
    if columns_by_field[field_name].empty:
        return f". market.{field_name} is empty."
    kind = f"name in market.{field_name}:"
    return f". {make_unknown_name_error(kind, name, columns_by_field[field_name])}"


def _join_features(features: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """Return one frame with columns (feature, ticker). The ticker of a Series is UNNAMED."""
    if not features:
        raise ValueError("its dict has no features")
    return pd.concat(features, axis=1, names=["feature", "ticker"], sort=True)


def _convert_to_frame(result: Any, template: pd.DataFrame) -> pd.DataFrame:
    if isinstance(result, np.ndarray) and result.ndim == 1:
        result = pd.Series(result, template.index)
    elif isinstance(result, np.ndarray):
        columns = template.columns if result.shape == template.shape else None
        result = pd.DataFrame(result, template.index, columns)
    if isinstance(result, pd.Series):
        result = result.to_frame(UNNAMED)
    if not isinstance(result, pd.DataFrame) or not isinstance(result.index, pd.DatetimeIndex):
        raise TypeError("it must return a DataFrame or a Series indexed by the market's dates")
    if not result.index.is_unique or result.index.tz is not None:
        raise ValueError("its result must have each date once, without a time zone")
    values = result.to_numpy()
    if values.dtype != float or values.flags.writeable:  # a copy is writeable: it has mixed blocks
        values = values if values.dtype == float else result.astype(float).to_numpy()
        result = pd.DataFrame(values, result.index, result.columns, copy=False)
    return result


def _mask_infinite(result: pd.DataFrame) -> pd.DataFrame:
    infinite = np.isinf(result.to_numpy())
    return result.mask(infinite) if infinite.any() else result


def _validate_weights(result: pd.DataFrame, market: Market) -> pd.DataFrame:
    """Reject infinite weights, which would otherwise become NaN and so 0."""
    if (infinite := np.isinf(result.to_numpy())).any():
        row, column = np.argwhere(infinite)[0]
        ticker = result.columns[column] or "the targets"
        raise UserError(
            f"its weight for {ticker} on {result.index[row]:%Y-%m-%d} is infinite. Look for a "
            "division by zero; a missing weight counts as 0."
        )
    if result.index.equals(market.dates) or result.index.isin(market.dates).all():
        return result
    return move_to_last_trading_days(result.sort_index(), market)


def move_to_last_trading_days(result: pd.DataFrame, market: Market) -> pd.DataFrame:
    """Move a row dated after a week's or a month's last trading day back to that day.

    `resample("ME")` dates a month by its last day, which may be a Sunday. A row dated at a
    period's start takes effect on the next trading day, like any other row.
    """
    dates, result_dates = market.dates, pd.DatetimeIndex(result.index)
    if (result_dates.day == 1).all():
        return result
    rows = dates.searchsorted(result_dates, side="right") - 1
    before, after = dates[rows], market.calendar.predict_next_dates(dates)[rows]
    at_end = result_dates.is_month_end | (result_dates.to_period("W") == before.to_period("W"))
    moved = (rows >= 0) & (result_dates < after) & at_end & ~before.isin(result_dates)
    result = result.set_axis(result_dates.where(~moved, before))
    return result[~result.index.duplicated(keep="last")]


def get_function_name(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)  # of a partial
    return getattr(function, "__name__", type(function).__name__)


def format_parameters(parameters: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={format_value(value)}" for name, value in parameters.items())


def format_value(value: Any) -> str:
    """Format a parameter's value on one short line."""
    description = getattr(value, "__name__", None) if callable(value) else None
    return " ".join(str(description or value).split())[:MAX_VALUE_LENGTH]
