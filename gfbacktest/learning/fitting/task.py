"""The input and the output of a fit."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np


@dataclass(frozen=True)
class RowMetadata:
    """The date and asset of each row of a table, for an estimator whose `fit` takes `rows`.

    Attributes:
        dates: Non-decreasing integers; consecutive trading days differ by one.
        assets: An integer for each asset. No asset has two rows on one date.
        units: The return that one unit of each row's label represents.
        horizon: The number of dates that a label spans. Labels of closer dates overlap.
        common: The part of each label that common factors explain, if known. `predict` gets None.

    Example:
        >>> rows = RowMetadata(np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), np.ones(4))
        >>> rows[2:].dates.tolist(), rows.date_starts.tolist()
        ([1, 1], [0, 2])
    """

    dates: np.ndarray
    assets: np.ndarray
    units: np.ndarray
    horizon: int = 1
    common: np.ndarray | None = None

    @classmethod
    def from_row_count(cls, count: int, first: int = 0) -> Self:
        """Describe a table without dates as one asset on `count` dates, starting at `first`."""
        return cls(first + np.arange(count), np.zeros(count, dtype=int), np.ones(count))

    @classmethod
    def from_dates(cls, dates: np.ndarray) -> Self:
        """Describe rows with sorted `dates`. An asset's number is its index within the date."""
        return cls(dates, np.arange(len(dates)) - dates.searchsorted(dates), np.ones(len(dates)))

    def __getitem__(self, selection: slice | np.ndarray) -> Self:
        common = None if self.common is None else self.common[selection]
        arrays = self.dates[selection], self.assets[selection], self.units[selection]
        return type(self)(*arrays, self.horizon, common)

    @property
    def date_starts(self) -> np.ndarray:
        """The index of each date's first row."""
        return np.flatnonzero(np.diff(self.dates, prepend=self.dates[:1] - 1))

    @property
    def date_sizes(self) -> np.ndarray:
        """The number of rows on each date."""
        return np.diff(self.date_starts, append=len(self.dates))


def has_rows_parameter(estimator: Any) -> bool:
    """Whether `estimator.predict` takes `rows`."""
    predict = getattr(estimator, "predict", None)
    return inspect.ismethod(predict) and "rows" in inspect.signature(predict).parameters


def is_cross_sectional(estimator: Any) -> bool:
    """Whether it predicts whole dates: it takes `rows`, and `reads_whole_dates` is not False."""
    return getattr(estimator, "reads_whole_dates", True) and has_rows_parameter(estimator)


class Step(NamedTuple):
    """One update of a stepwise estimator, as indices into a task's training rows."""

    valid_start: int  # earlier steps' forecasts are scored from here to `train_stop`
    train_stop: int  # it learns the labelled rows before this one
    forecast_start: int  # it forecasts from here to the next step's `forecast_start`


@dataclass(frozen=True)
class Task:
    """One regression problem, in raw units. Test labels have no field, so none can leak.

    Rows are sorted by date. A missing feature is imputed with its training mean. Labels are finite,
    except in a task with steps.

    Attributes:
        forecast_start: The first training row that needs a forecast.
        steps: If given, one estimator learns the training rows in these steps, without a search.
        warm_start: A step calls `fit` on all rows so far, not `partial_fit` on the new ones.
        asset_names: The name of each asset of the training rows.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_valid: np.ndarray
    y_valid: np.ndarray
    x_test: np.ndarray
    columns: tuple[str, ...] = ()
    rows_train: RowMetadata | None = None
    rows_valid: RowMetadata | None = None
    forecast_start: int = 0
    steps: tuple[Step, ...] = ()
    warm_start: bool = False
    asset_names: tuple[str, ...] = ()
    rows_test: RowMetadata | None = None

    def truncate_steps(self, step_count: int) -> Self:
        """Keep the first steps. The training rows that the last one forecasts become test rows."""
        assert self.rows_train
        last = self.steps[step_count - 1]
        train, test = slice(last.forecast_start), slice(last.forecast_start, None)
        is_unknown, rows = np.arange(last.forecast_start) >= last.train_stop, self.rows_train[train]
        if rows.common is not None:
            rows = replace(rows, common=np.where(is_unknown, 0, rows.common))
        return replace(
            self,
            x_train=self.x_train[train],
            y_train=np.where(is_unknown, np.nan, self.y_train[train]),
            rows_train=rows,
            x_test=self.x_train[test],
            rows_test=replace(self.rows_train[test], common=None),
            steps=self.steps[:step_count],
            asset_names=self.asset_names[: rows.assets.max(initial=-1) + 1],
        )

    @property
    def fit_inputs(self) -> tuple[object, ...]:
        """All that the fitted model depends on: every field but the test rows."""
        tables = self.x_train, self.y_train, self.x_valid, self.y_valid
        metadata = filter(None, (self.rows_train, self.rows_valid))
        row_fields = (value for rows in metadata for value in vars(rows).values())
        options = self.forecast_start, self.steps, self.warm_start, self.asset_names
        return *tables, self.columns, *row_fields, *options


@dataclass(frozen=True)
class FitResult:
    """A tuned model's forecasts for a task's three sets of rows, in the label's units."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    validation_mse: float  # divided by the variance of the training labels
    params: dict[str, Any]
    details: dict[str, Any] = field(default_factory=dict)
    model: bytes = b""  # the pickled `TunedModel`, on its way to the cache
    model_key: str = ""  # locates it afterwards
