"""Forecast skill of a strategy, before sizing."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from gfbacktest.analysis import cross_section, inference
from gfbacktest.analysis.correlation import compute_pearson, rank_rows
from gfbacktest.analysis.inference import Interval, mean_interval
from gfbacktest.analysis.metrics import (
    MIN_ASSET_COUNT,
    compute_forecast_metrics,
    compute_hit_rate,
    compute_mean,
)
from gfbacktest.analysis.strategy_result import StrategyResult

QUANTILE_COUNT = 5
MAX_BIN_COUNT = 10
MIN_BIN_SIZE = 10
MAX_DECAY_CELL_COUNT = 300_000  # per delay; larger panels are subsampled by date


@dataclass(eq=False)
class ForecastSkill:
    """ICs are cross-sectional if the forecasts rank assets on most dates, and else time-series.

    With a lag, forecasts are paired with the returns after the fill, which are the tradable ones.
    """

    result: StrategyResult

    @property
    def lag(self) -> int:
        return self.result.run.manifest.settings.lag

    @cached_property
    def _pairs(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        forecast = self.result.get_daily_column("forecast")
        realized = self.result.get_daily_column("realized").shift(-self.lag)
        return forecast.where(realized.notna()), realized.where(forecast.notna())

    @property
    def forecast(self) -> pd.DataFrame:
        return self._pairs[0]

    @property
    def realized(self) -> pd.DataFrame:
        """Missing in the same cells as `forecast`."""
        return self._pairs[1]

    @property
    def metrics(self) -> dict[str, float]:
        """The forecast columns of metrics.csv, adjusted for the lag, and `nonzero_share`."""
        values, (forecast, realized) = self.result.metrics, self._pairs
        if self.lag:
            values = compute_forecast_metrics(forecast, realized, self.result.training_mean)
        hit_rate, nonzero_share = compute_hit_rate(forecast.to_numpy(), realized.to_numpy())
        return values | {"directional_accuracy": hit_rate, "nonzero_share": nonzero_share}

    @cached_property
    def is_cross_sectional(self) -> bool:
        """Whether most dates with forecasts have `MIN_ASSET_COUNT` of them, not all equal."""
        values = self.forecast.to_numpy()
        counts = np.isfinite(values).sum(axis=1)
        is_varying = _is_varying(np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1))
        return 2 * (is_varying & (counts >= MIN_ASSET_COUNT)).sum() > (counts > 0).sum()

    @cached_property
    def daily_ic(self) -> pd.Series:
        """A series whose mean is the IC."""
        return self._compute_daily_ic(rank=False)

    def _compute_daily_ic(self, rank: bool) -> pd.Series:
        compute = cross_section.daily_ic if self.is_cross_sectional else _compute_ic_contributions
        return compute(self.forecast, self.realized, rank)

    @cached_property
    def ic(self) -> Interval:
        return self._estimate_mean(self.daily_ic)

    @cached_property
    def rank_ic(self) -> Interval:
        return self._estimate_mean(self._compute_daily_ic(rank=True))

    def _estimate_mean(self, daily: pd.Series) -> Interval:
        return mean_interval(daily, self.result.record.horizon)

    def compute_trimmed_ic(self, day_count: int) -> float:
        """Return the IC without the `day_count` dates that contribute most to it."""
        mask = ~self.daily_ic.index.isin(self.daily_ic.dropna().nlargest(day_count).index)
        return self._compute_ic(mask)

    def _compute_ic(self, rows: np.ndarray | slice) -> float:
        if self.is_cross_sectional:
            return self.daily_ic.iloc[rows].mean()
        forecast, realized = self.forecast.to_numpy()[rows], self.realized.to_numpy()[rows]
        return compute_mean(compute_pearson(forecast.T, realized.T, min_count=3))

    def compute_clark_west(self) -> tuple[float, float]:
        """Return the t-statistic and p-value against the training mean; NaN for a rule."""
        if self.result.fits.empty:
            return math.nan, math.nan
        baseline, horizon = self.result.training_mean, self.result.record.horizon
        return inference.compute_clark_west(self.realized, self.forecast, baseline, horizon)

    @cached_property
    def _fold_starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.result.folds, prepend=-1))

    def find_constant_folds(self) -> list[int]:
        """Return the folds of more than one day in which every target's forecast is constant."""
        values, starts = self.forecast.to_numpy(), self._fold_starts
        is_varying = _is_varying(np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts))
        day_counts = np.add.reduceat(np.isfinite(values).any(axis=1), starts)
        return self.result.folds[starts][~is_varying.any(axis=1) & (day_counts > 1)].tolist()

    def compute_fold_ic(self) -> pd.Series:
        """Return the IC within each fold, indexed by the fold's first test day."""
        bounds = pairwise([*self._fold_starts, len(self.forecast)])
        ics = [self._compute_ic(slice(start, stop)) for start, stop in bounds]
        return pd.Series(ics, self.forecast.index[self._fold_starts])

    def compute_fold_r2(self) -> pd.Series:
        """Return R² against the training mean in each fold, indexed by its first test day."""
        baseline = self.result.training_mean.where(self.forecast.notna())
        model_error, baseline_error = (
            (self.realized - forecast).pow(2).sum(axis=1).groupby(self.result.folds).sum()
            for forecast in (self.forecast, baseline)
        )
        r_squared = 1 - model_error / baseline_error.where(baseline_error > 0)
        return r_squared.set_axis(self.forecast.index[self._fold_starts])

    def compute_rolling_ic(self) -> pd.Series:
        """Return the IC of the trailing year."""
        length = max(self.result.run.periods_per_year, 3)
        if self.is_cross_sectional:
            return self.daily_ic.rolling(length, min_periods=length // 2).mean()
        window = self.forecast.rolling(length, min_periods=math.ceil(0.9 * length))
        ics = window.corr(self.realized).where(_is_varying(window.min(), window.max()))
        return ics.where(ics.abs() <= 1 + 1e-6).mean(axis=1)

    def compute_calibration(self) -> pd.DataFrame:
        """Return the mean `forecast` and `realized` return, with a 95% `margin`, by bin."""
        forecast = self.forecast
        bin_count = min(MAX_BIN_COUNT, len(forecast) // MIN_BIN_SIZE)
        frames = {"forecast": forecast, "realized": self.realized, "bin": forecast.rank(pct=True)}
        cells = pd.DataFrame({name: frame.to_numpy().ravel() for name, frame in frames.items()})
        cells["bin"] = np.ceil(cells["bin"] * bin_count - 1e-9)
        bins = cells.groupby(["bin", cells.index // forecast.shape[1]]).mean().groupby("bin")
        error = bins["realized"].sem() * math.sqrt(self.result.record.horizon)  # labels overlap
        return bins.mean().assign(margin=inference.CRITICAL_Z * error)

    @cached_property
    def _quantile_statistics(self) -> tuple[pd.DataFrame, float]:
        """Annualised date x quantile returns, and the mean turnover of the top quantile."""
        groups = cross_section.quantiles(self.forecast, min(QUANTILE_COUNT, self.forecast.shape[1]))
        labels_per_year = self.result.run.periods_per_year / self.result.record.horizon
        returns = cross_section.quantile_returns(groups, self.realized) * labels_per_year
        return returns, cross_section.quantile_turnover(groups, int(returns.columns[-1])).mean()

    def compute_quantile_intervals(self) -> pd.DataFrame:
        """Return each quantile's annual return minus the mean of all assets, with its interval."""
        returns, _ = self._quantile_statistics
        intervals = [self._estimate_mean(returns[quantile]) for quantile in returns.columns]
        return pd.DataFrame(intervals, returns.columns, list(Interval._fields))

    def compute_quantile_spread(self) -> Interval:
        """Return the annual return of each date's highest quantile minus its lowest."""
        returns, _ = self._quantile_statistics
        highest, lowest = returns.ffill(axis=1).iloc[:, -1], returns.bfill(axis=1).iloc[:, 0]
        return self._estimate_mean(highest - lowest)

    @property
    def top_turnover(self) -> float:
        """The mean share of the top quantile that entered it on each date."""
        return self._quantile_statistics[1]

    @property
    def decay_step(self) -> int:
        return math.ceil(self.forecast.size / MAX_DECAY_CELL_COUNT)

    @cached_property
    def ic_by_delay(self) -> pd.DataFrame:
        execution = self.result.run.execution
        fills = (
            execution.close if execution.open is None else execution.open.fillna(execution.close)
        )
        prices = fills.shift(-self.lag - execution.label_delay)
        return cross_section.compute_ic_by_delay(self.forecast, prices, step=self.decay_step)


def _is_varying[Values: (np.ndarray, pd.Series, pd.DataFrame)](low: Values, high: Values) -> Values:
    return high - low > 1e-12 * abs(high)


def _compute_ic_contributions(
    forecast: pd.DataFrame, realized: pd.DataFrame, rank: bool
) -> pd.Series:
    """Return a series by date whose mean is the targets' mean time-series correlation.

    `forecast` and `realized` must be missing in the same cells.
    """
    sides = [frame.to_numpy(dtype=float).T for frame in (forecast, realized)]
    first_varies, second_varies = (
        _is_varying(np.fmin.reduce(side, axis=1), np.fmax.reduce(side, axis=1)) for side in sides
    )

    def normalize_rows(values: np.ndarray) -> np.ndarray:
        values = rank_rows(values) if rank else values
        centered = values - np.nanmean(values, axis=1, keepdims=True)
        return centered / np.sqrt(np.nansum(centered**2, axis=1, keepdims=True))

    first, second = (normalize_rows(side[first_varies & second_varies]) for side in sides)
    has_value = ~np.isnan(first).all(axis=0)
    shares = np.nansum(first * second, axis=0) * has_value.sum() / max(len(first), 1)
    return pd.Series(np.where(has_value, shares, np.nan), forecast.index)
