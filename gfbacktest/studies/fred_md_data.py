"""FRED-MD as published, made stationary by McCracken and Ng's rules and cut into tasks."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.task import Task

FIRST_MONTH = "1980-01-01"
OUTLIER_IQR_COUNT = 10  # interquartile ranges from the median
DEVELOPMENT_SHARE = 200 / 330  # the paper's months for training and validation
TRAIN_SHARE = 0.7
MIN_MONTH_COUNT = 30
TRANSFORMS: dict[int, Callable[[pd.Series], pd.Series]] = {
    1: lambda x: x,
    2: lambda x: x.diff(),
    3: lambda x: x.diff().diff(),
    4: lambda x: np.log(x.where(x > 0)),
    5: lambda x: TRANSFORMS[4](x).diff(),
    6: lambda x: TRANSFORMS[5](x).diff(),
    7: lambda x: (x / x.shift() - 1).diff(),
}


def read_fred_md(path: Path) -> pd.DataFrame:
    """Month x series from 1980, transformed; NaN where a value is absent or an outlier."""
    try:
        table = pd.read_csv(path, index_col=0).dropna(how="all").astype(float)
        codes = table.T["Transform:"]
        levels = table.drop("Transform:")
        levels.index = pd.to_datetime(levels.index, format="%m/%d/%Y")
    except (KeyError, ValueError) as error:
        raise UserError(
            f"{path} is not a monthly FRED-MD file ({str(error).splitlines()[0]}). Give it as "
            "published: series names, a 'Transform:' row, then a row of numbers for each month."
        ) from error
    if len(invalid_codes := codes[~codes.isin(TRANSFORMS)]):
        raise UserError(f"{path}: {invalid_codes.index[0]} needs a transform code from 1 to 7.")
    months = pd.DatetimeIndex(levels.index)
    if (np.diff(months.year * 12 + months.month) != 1).any():
        raise UserError(f"{path}: give one row for each month, in order and without gaps.")
    levels = levels.loc[FIRST_MONTH:]
    stationary = pd.DataFrame(
        {name: TRANSFORMS[codes[name]](levels[name]) for name in levels.columns}
    )
    return mask_outliers(stationary.iloc[2:].replace([np.inf, -np.inf], np.nan))


def mask_outliers(series: pd.DataFrame) -> pd.DataFrame:
    """Uses the whole sample, as the paper does. Hazen's quartiles are those of MATLAB."""
    if series.count().min() == 0:
        raise UserError(f"{series.count().idxmin()} has no values from 1980 on; remove its column.")
    low, median, high = np.nanpercentile(series, [25, 50, 75], axis=0, method="hazen")
    return series.mask((series - median).abs() > OUTLIER_IQR_COUNT * (high - low))


def make_series_task(months: pd.DataFrame, series: str, seed: int = 0) -> tuple[Task, np.ndarray]:
    """Predict `series` from the others in the same month. Returns the task and its test labels.

    Incomplete months are dropped. The earlier ones get one random split for all series.
    """
    months = months.dropna()
    if len(months) < MIN_MONTH_COUNT or months.shape[1] < 2:
        raise UserError(
            f"The study needs 2 series and {MIN_MONTH_COUNT} complete months from 1980 on; the "
            f"file has {months.shape[1]} and {len(months)}. Remove the series with many gaps."
        )
    development = round(DEVELOPMENT_SHARE * len(months))
    shuffled = np.random.default_rng(seed).permutation(development)
    train, valid = map(np.sort, np.split(shuffled, [round(TRAIN_SHARE * development)]))
    features = months.drop(columns=series)
    x, y = features.to_numpy(), months[series].to_numpy()
    task = Task(x[train], y[train], x[valid], y[valid], x[development:], tuple(features.columns))
    return task, y[development:]


def select_development_rows(months: pd.DataFrame, series: str) -> tuple[np.ndarray, np.ndarray]:
    """The features and labels of the training and validation months together, in date order."""
    months = months.dropna()
    months = months.iloc[: round(DEVELOPMENT_SHARE * len(months))]
    return months.drop(columns=series).to_numpy(), months[series].to_numpy()
