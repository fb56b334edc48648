"""The default features of pooled models: specific, total and common returns over many windows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.learning.features.factor_layer import FactorLayer
from gfbacktest.learning.features.volatility import (
    estimate_volatility,
    normalise_dispersion,
    standardise_returns,
)

# The windows of the specific ("own") return are dense, so that any look-back is approximated.
OWN_WINDOWS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 42, 63, 90, 126, 180, 252)
OTHER_WINDOWS = (1, 5, 20, 63, 126, 252)
WINDOWS = {"own": OWN_WINDOWS} | dict.fromkeys(("raw", "market", "factor"), OTHER_WINDOWS)
KIND_WINDOW_PAIRS = [(kind, window) for kind, windows in WINDOWS.items() for window in windows]
POOLED_FEATURE_NAMES = (*(f"{kind}_{n}" for kind, n in KIND_WINDOW_PAIRS), "season", "own_share")
MAX_STANDARDISED_RETURN = 10  # standard deviations
MAX_FACTOR_INPUT = 5


@dataclass(frozen=True)
class PooledFeatureSource:
    """The arrays from which the features of any range of dates are computed."""

    cumulative_returns: dict[str, np.ndarray]  # by kind of return; the first row is zero
    seasonal_scores: np.ndarray  # month x asset
    next_month_indices: np.ndarray  # for each date, the row of `seasonal_scores` to use
    own_share: np.ndarray  # specific over total volatility; missing during the warm-up

    def select_assets(self, indices: np.ndarray) -> PooledFeatureSource:
        totals = {kind: total[:, indices] for kind, total in self.cumulative_returns.items()}
        scores, own_share = self.seasonal_scores[:, indices], self.own_share[:, indices]
        return PooledFeatureSource(totals, scores, self.next_month_indices, own_share)

    def read_block(self, rows: slice) -> np.ndarray:
        """Return feature x date x asset in the order of the names. A missing return counts as 0."""
        ends = np.arange(len(self.own_share))[rows] + 1
        table = np.empty((len(POOLED_FEATURE_NAMES), *self.own_share[rows].shape), np.float32)
        for feature, (kind, window) in zip(table, KIND_WINDOW_PAIRS, strict=False):
            totals = self.cumulative_returns[kind]
            np.subtract(totals[1:][rows], totals[np.maximum(ends - window, 0)], out=feature)
            feature *= window**-0.5
        table[-2:] = self.seasonal_scores[self.next_month_indices[rows]], self.own_share[rows]
        return table


@dataclass(frozen=True)
class ReturnDecomposition:
    """Date x asset returns, split by the factor layer and put in units of trailing volatility."""

    layer: FactorLayer
    is_member: np.ndarray  # where an asset is used to estimate the factors
    volatility: np.ndarray  # the forecast standard deviation of the next return
    feature_source: PooledFeatureSource

    def compute_common_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the part of `labels`, in units of `volatility`, that the factors explain."""
        clipped = labels.clip(-2 * MAX_STANDARDISED_RETURN, 2 * MAX_STANDARDISED_RETURN)
        return self.layer.compute_common_returns(clipped, self.is_member).sum(axis=0)


def decompose_returns(market: Market, assets: list[str]) -> ReturnDecomposition:
    returns = np.ascontiguousarray(market.returns[assets], float)
    is_member = get_membership(market, assets)
    volatility = estimate_volatility(returns, is_member)
    raw = standardise_returns(returns, volatility, 2 * MAX_STANDARDISED_RETURN)
    layer = FactorLayer.fit(raw.clip(-MAX_FACTOR_INPUT, MAX_FACTOR_INPUT), is_member)
    market_part, factor_part = layer.compute_common_returns(raw, is_member)

    def standardise_part(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a part of `raw` in units of its own volatility, and that volatility."""
        part[1:] *= volatility[:-1]
        part_volatility = estimate_volatility(part, is_member)
        return standardise_returns(part, part_volatility, MAX_STANDARDISED_RETURN), part_volatility

    months = _compute_month_indices(market.dates)
    # The month of the middle of the next row, or of the next few days.
    offset = pd.Timedelta(days=3 + 182 // market.periods)
    next_months = _compute_month_indices(market.dates + offset) - months[0]
    excess = standardise_part(raw - market_part)[0]
    seasonal_scores = _compute_seasonal_scores(excess, months - months[0], next_months[-1] + 1)
    specific, specific_volatility = standardise_part(raw - market_part - factor_part)
    totals = {
        "own": _compute_cumulative_sum(normalise_dispersion(specific, is_member)),
        "raw": _compute_cumulative_sum(raw.clip(-MAX_STANDARDISED_RETURN, MAX_STANDARDISED_RETURN)),
        "market": _compute_cumulative_sum(standardise_part(market_part)[0]),
        "factor": _compute_cumulative_sum(standardise_part(factor_part)[0]),
    }
    own_share = specific_volatility / volatility
    source = PooledFeatureSource(totals, seasonal_scores, next_months, own_share)
    return ReturnDecomposition(layer, is_member, volatility, source)


def get_membership(market: Market, assets: list[str]) -> np.ndarray:
    return np.ascontiguousarray(market.members[assets], bool)


def list_pooled_assets(market: Market) -> list[str]:
    """Return the universe and the targets, sorted so that results do not depend on their order."""
    return sorted({*market.universe, *market.targets})


def pooled_features(market: Market) -> dict[str, pd.DataFrame]:
    """The default features of a pooled model, for a features function to add to or choose from.

    `raw_20` is an asset's return over 20 rows in units of its trailing volatility. `market_20` is
    the part explained by the first factor, `factor_20` that of the other factors and `own_20` the
    residual, each over its own volatility. `season` is the asset's market-adjusted return in the
    coming calendar month of earlier years. `own_share` is residual over total volatility.

    Args:
        market: Its universe and targets are the assets.

    Returns:
        A date x asset frame for each feature, missing until an asset has 40 returns.

    Example:
        >>> def features(market):
        ...     return gf.pooled_features(market) | {"year": market.close.pct_change(252)}
    """
    assets = list_pooled_assets(market)
    source = decompose_returns(market, assets).feature_source
    table = source.read_block(slice(None))
    table[:, np.isnan(source.own_share)] = np.nan
    return {
        name: pd.DataFrame(values, market.dates, assets, copy=False)
        for name, values in zip(POOLED_FEATURE_NAMES, table, strict=True)
    }


def _compute_cumulative_sum(returns: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(returns) + 1, returns.shape[1]))
    np.copyto(totals[1:], returns, where=~np.isnan(returns))
    return np.cumsum(totals, axis=0, out=totals)


def _compute_month_indices(dates: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(12 * dates.year + dates.month)


def _compute_seasonal_scores(returns: np.ndarray, months: np.ndarray, count: int) -> np.ndarray:
    """For each month, compute the z-score of the returns in the same month of earlier years."""
    by_month = pd.DataFrame(returns, copy=False).groupby(months)
    sums, counts = (
        table.reindex(range(count), fill_value=0).groupby(np.arange(count) % 12).cumsum().shift(12)
        for table in (by_month.sum(), by_month.count())
    )
    return (sums / counts**0.5).fillna(0).to_numpy()
