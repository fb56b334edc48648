"""Each date's statistics across assets, for all factors at once."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from gfbacktest.analysis.correlation import compute_pearson, rank_rows
from gfbacktest.analysis.cross_section import assign_quantiles
from gfbacktest.analysis.metrics import MIN_ASSET_COUNT
from gfbacktest.analysis.skill import QUANTILE_COUNT
from gfbacktest.progress import Progress, ProgressCounter
from gfbacktest.screening.panel import FactorPanel

DELAYS = (0, 1, 2, 5, 10, 21)


class DailyStatistics:
    """Arrays whose first axis is the date and whose last is the factor; NaN where undefined.

    Attributes:
        ic: Date x horizon x factor.
        rank_ic: The same.
        spread: The same: the highest quantile's mean return less the lowest's.
        turnover: The same: the share of those quantiles' assets that are new since a horizon ago.
        delayed_rank_ic: Date x delay x factor, with the return of the one row after each delay.
        group_rank_ic: Date x group x horizon x factor.
        quantile_returns: Date x horizon x quantile x factor, less the mean of all assets.
        correlations: Factor x factor: the mean over dates of the ranks' correlation.
    """

    def __init__(
        self, panel: FactorPanel, horizons: Sequence[int], progress: Progress | None = None
    ) -> None:
        sample, self.horizons = panel.sample, list(horizons)
        group_codes, self.group_names = pd.factorize(panel.groups, sort=True)
        (date_count, self.asset_count), width = panel.closes.shape, len(sample.feature_names)

        def allocate_array(*shape: int) -> np.ndarray:
            return np.full((date_count, *shape, width), np.nan)

        self.ic, self.rank_ic, self.spread, self.turnover = (
            allocate_array(len(horizons)) for _ in range(4)
        )
        self.delayed_rank_ic = allocate_array(len(DELAYS))
        self.group_rank_ic = allocate_array(len(self.group_names), len(horizons))
        self.quantile_returns = allocate_array(len(horizons), QUANTILE_COUNT)
        self._correlation_totals = np.zeros((2, width, width))  # the sum and the count
        self._legs: dict[int, np.ndarray] = {}  # by date: factor x asset, 1 for top, -1 for bottom

        # An order needs a close to fill at. A position ends at the last close, even after a halt.
        lag, can_fill = panel.settings.lag, panel.closes.notna().to_numpy()
        padding = np.full((lag + max(*horizons, DELAYS[-1] + 1), self.asset_count), np.nan)
        prices = np.vstack([panel.closes.ffill().to_numpy(), padding])
        starts = lag + np.array([0] * len(horizons) + list(DELAYS))
        stops = starts + np.array([*horizons] + [1] * len(DELAYS))
        edges = [*sample.rows.date_starts, len(sample.x)]
        counter = ProgressCounter(progress, len(edges) - 1, "dates")
        for first, last in pairwise(edges):
            date, assets = sample.rows.dates[first], sample.rows.assets[first:last]
            is_filled = can_fill[min(date + lag, date_count - 1), assets]
            if is_filled.sum() >= MIN_ASSET_COUNT:
                assets = assets[is_filled]
                values = np.ascontiguousarray(sample.x[first:last][is_filled].T, float)
                returns = prices[date + stops][:, assets] / prices[date + starts][:, assets] - 1
                self._add_date(date, assets, values, returns, group_codes[assets])
            counter.advance(1)

    @property
    def correlations(self) -> np.ndarray:
        return divide_arrays(*self._correlation_totals)

    def _add_date(
        self,
        date: int,
        assets: np.ndarray,
        values: np.ndarray,
        returns: np.ndarray,
        groups: np.ndarray,
    ) -> None:
        """`values` is factor x asset. `returns` has a row for each horizon, then for each delay."""
        ranks, horizon_returns = rank_rows(values), returns[: len(self.horizons)]
        scores = _center_ranks(ranks)
        rank_ics = _compute_rank_ics(scores, returns)
        self.rank_ic[date], self.delayed_rank_ic[date] = np.split(rank_ics, [len(self.horizons)])
        self.ic[date] = [
            compute_pearson(values, np.broadcast_to(row, values.shape), MIN_ASSET_COUNT)
            for row in horizon_returns
        ]
        for group in np.flatnonzero(np.bincount(groups + 1)[1:] >= MIN_ASSET_COUNT):
            group_scores = _center_ranks(rank_rows(values[:, groups == group]))
            group_returns = horizon_returns[:, groups == group]
            self.group_rank_ic[date, group] = _compute_rank_ics(group_scores, group_returns)
        self._add_quantiles(date, assets, _compute_quantiles(ranks), horizon_returns)

        # Each pair's sums of squares cover the assets that have both factors.
        filled = _fill_zeros(scores).astype(np.float32)
        squares = filled**2 @ (~np.isnan(scores)).T.astype(np.float32)
        correlations = divide_arrays(filled @ filled.T, np.sqrt(squares) * np.sqrt(squares.T))
        self._correlation_totals += _fill_zeros(correlations), ~np.isnan(correlations)

    def _add_quantiles(
        self, date: int, assets: np.ndarray, quantiles: np.ndarray, returns: np.ndarray
    ) -> None:
        """`quantiles` is 0 without a value. With ties, the outer quantiles may be empty."""
        numbers, factors = np.arange(1, QUANTILE_COUNT + 1, dtype=np.int8), range(len(quantiles))
        is_member = quantiles == numbers[:, None, None]
        weights = np.vstack([returns, np.ones(len(assets))])
        totals = np.tensordot(weights, is_member, (1, 2))
        sums, counts = totals[:-1], totals[-1]
        means = divide_arrays(sums, counts)
        self.quantile_returns[date] = (
            means - divide_arrays(sums.sum(axis=1), counts.sum(axis=0))[:, None]
        )
        bottom, top = (counts > 0).argmax(axis=0), -1 - (counts[::-1] > 0).argmax(axis=0)
        self.spread[date] = means[:, top, factors] - means[:, bottom, factors]

        legs = is_member[top, factors].view(np.int8) - is_member[bottom, factors].view(np.int8)
        self._legs[date] = np.zeros((len(legs), self.asset_count), np.int8)
        self._legs[date][:, assets] = legs
        for index, horizon in enumerate(self.horizons):
            if (previous := self._legs.get(date - horizon)) is not None:
                is_new = legs != previous[:, assets]
                top_share = divide_arrays((is_new & (legs > 0)).sum(axis=1), counts[top, factors])
                bottom_share = divide_arrays(
                    (is_new & (legs < 0)).sum(axis=1), counts[bottom, factors]
                )
                turnover = (top_share + bottom_share) / 2
                self.turnover[date, index] = np.where(previous.any(axis=1), turnover, np.nan)
        self._legs.pop(date - max(self.horizons), None)


def _compute_quantiles(ranks: np.ndarray) -> np.ndarray:
    """Return 0 without a value. Ties go to their lowest quantile, as in `pandas.qcut`.

    Where that would leave the top quantile empty, they go by their mean rank.
    """
    cells = np.fmax(ranks, 0).astype(int) + (ranks.shape[1] + 1) * np.arange(len(ranks))[:, None]
    tie_counts = np.bincount(cells.ravel())[cells]
    quantiles = np.fmax(assign_quantiles(ranks - (tie_counts - 1) / 2, QUANTILE_COUNT), 0)
    lacks_top = quantiles.max(axis=1) < QUANTILE_COUNT
    quantiles[lacks_top] = np.fmax(assign_quantiles(ranks[lacks_top], QUANTILE_COUNT), 0)
    return quantiles.astype(np.int8)


def _center_ranks(ranks: np.ndarray) -> np.ndarray:
    return ranks - ((~np.isnan(ranks)).sum(axis=1, keepdims=True) + 1) / 2


def _compute_rank_ics(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation, by row of `returns` and row of the centred ranks `scores`.

    The returns are ranked again for each distinct set of assets that have a factor.
    """
    is_missing, filled = np.isnan(scores), _fill_zeros(scores)
    keys = np.packbits(is_missing, axis=1)
    _, firsts, patterns = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), True, True)
    masked = np.where(is_missing[firsts], np.nan, returns[:, None])
    return_scores = _fill_zeros(_center_ranks(rank_rows(masked.reshape(-1, scores.shape[1]))))
    return_scores = return_scores.reshape(masked.shape)
    products = (return_scores[:, 0] @ filled.T).reshape(len(returns), -1)
    others = np.flatnonzero(patterns)
    products[:, others] = np.vecdot(return_scores[:, patterns[others]], filled[others])
    squares = np.vecdot(return_scores, return_scores)[:, patterns] * np.vecdot(filled, filled)
    has_assets = (~is_missing).sum(axis=1) >= MIN_ASSET_COUNT
    return divide_arrays(products, np.sqrt(squares) * has_assets)


def _fill_zeros(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0, values)  # several times as fast as nan_to_num


def divide_arrays(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
