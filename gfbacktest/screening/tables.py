"""Summarises the daily statistics of a screen over time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from gfbacktest.analysis.inference import CONFIDENCE
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import UserError, format_option
from gfbacktest.progress import Progress
from gfbacktest.screening.daily import DELAYS, QUANTILE_COUNT, DailyStatistics, divide_arrays
from gfbacktest.screening.panel import FactorPanel
from gfbacktest.screening.significance import MeanTest, adjust_p_values, estimate_mean

MIN_CLUSTER_CORRELATION = 0.5  # the mean absolute correlation at which two clusters merge
MIN_RESIDUAL_VARIANCE = 0.02  # a factor with less is a combination of those ranked above it
MAX_HORIZON_COUNT = 20


def parse_horizons(horizons: Any) -> tuple[int, ...]:
    """Accept an integer, a sequence of integers, or text such as "1,5,21"."""
    values = list(np.ravel(horizons.split(",") if isinstance(horizons, str) else horizons))
    values = [int(v) if isinstance(v, str) and v.strip().isdecimal() else v for v in values]
    are_counts = all(isinstance(value, Integral) and int(value) >= 1 for value in values)
    if not are_counts or not 1 <= len(values) <= MAX_HORIZON_COUNT:
        raise UserError(
            f"{format_option('horizons')} takes 1 to {MAX_HORIZON_COUNT} positive numbers of rows, "
            f"such as 1,5,21; it was {horizons!r}."
        )
    return tuple(sorted(set(map(int, values))))


def is_significance_withheld(diagnostics: list[Diagnostic]) -> bool:
    """As with a verdict, unaudited code or an open assumption rules out a favourable result."""
    return any(d.topic == "assumption" or d.code == "audit.unaudited" for d in diagnostics)


@dataclass(frozen=True, repr=False)
class ScreenTables:
    """The results of a screen. `gf.Screen` describes them."""

    summary: pd.DataFrame
    correlations: pd.DataFrame
    by_delay: pd.DataFrame
    by_year: pd.DataFrame
    by_group: pd.DataFrame
    quantile_returns: pd.DataFrame
    daily_rank_ic: pd.DataFrame
    name: str
    periods_per_year: int
    facts: list[tuple[str, str]]
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @classmethod
    def from_panel(
        cls, panel: FactorPanel, horizons: Sequence[int], progress: Progress | None = None
    ) -> Self:
        dates, settings = pd.DatetimeIndex(panel.closes.index), panel.settings
        if max(horizons) + settings.lag >= len(dates):
            raise UserError(
                f"A horizon of {max(horizons)} after a lag of {settings.lag} is longer than the "
                f"{len(dates):,} rows of prices. Lower {format_option('horizons')}."
            )
        daily = DailyStatistics(panel, horizons, progress)
        has_ic = ~np.isnan(daily.rank_ic).all(axis=(1, 2))
        if not has_ic.any():
            raise UserError(
                f"No factor of {panel.name!r} differs between three or more assets on any date. "
                "Return a dict with a date x asset frame for each factor."
            )
        factors = pd.Index(panel.sample.feature_names, name="factor")
        horizon_index = pd.Index(horizons, name="horizon")
        correlations = pd.DataFrame(daily.correlations, factors, factors)
        clusters = _cluster_factors(correlations)
        summary = _summarize_factors(daily, factors, horizon_index, panel.cost)
        summary["significant"] &= not is_significance_withheld(panel.diagnostics)
        summary["cluster"] = clusters[summary.index.get_level_values("factor")].to_numpy()

        years = pd.Index(dates[has_ic].year.unique(), name="year")
        by_year = {
            year: _test_means(daily.rank_ic[dates.year == year], factors, horizon_index)
            for year in years
        }
        by_group = {
            group: _test_means(daily.group_rank_ic[:, index], factors, horizon_index)
            for index, group in enumerate(daily.group_names)
        }
        by_delay = _test_means(daily.delayed_rank_ic, factors, pd.Index(DELAYS, name="delay"))
        index = pd.MultiIndex.from_product([factors, horizon_index])
        quantile_means = _compute_mean(daily.quantile_returns).transpose(2, 0, 1)
        quantiles = pd.RangeIndex(1, QUANTILE_COUNT + 1, name="quantile")
        daily_rank_ic = daily.rank_ic.transpose(0, 2, 1).reshape(len(dates), -1)
        first, last = dates[has_ic][[0, -1]]
        facts = [
            ("Factors", f"{len(factors):,}"),
            ("Assets", f"{len(np.unique(panel.sample.rows.assets)):,}"),
            ("Dates", f"{first:%Y-%m-%d} to {last:%Y-%m-%d}"),
            ("Horizons", ", ".join(map(str, horizons))),
            ("Lag", str(settings.lag)),
            ("Cost", f"{1e4 * panel.cost:.3g} bp per side"),
            *([("Index", settings.members)] if settings.members else []),
            *([("Groups", str(panel.groups.name))] if by_group else []),
        ]
        return cls(
            summary,
            correlations.loc[clusters.index, clusters.index],
            _select_intervals(by_delay),
            _stack_tests(by_year, "year"),
            _stack_tests(by_group, "group"),
            pd.DataFrame(quantile_means.reshape(len(index), -1), index, quantiles),
            pd.DataFrame(daily_rank_ic[has_ic], dates[has_ic], index),
            panel.name,
            panel.periods_per_year,
            facts,
            panel.diagnostics,
        )


def _summarize_factors(
    daily: DailyStatistics, factors: pd.Index, horizons: pd.Index, cost: float
) -> pd.DataFrame:
    """Return a row for each factor and horizon, in descending order of the largest |t|."""
    ic, rank_ic, spread = (
        _test_means(values, factors, horizons) for values in (daily.ic, daily.rank_ic, daily.spread)
    )
    strengths = rank_ic["t_statistic"].abs().fillna(rank_ic["mean"].abs()).fillna(0)
    orders = np.argsort(-strengths.to_numpy().reshape(len(factors), -1).T, kind="stable")
    residual_ics = [
        _residualize_ics(daily.rank_ic[:, index], daily.correlations, order)
        for index, order in enumerate(orders)
    ]
    incremental = _test_means(np.stack(residual_ics, axis=1), factors, horizons)
    within_group = _test_means(_compute_mean(daily.group_rank_ic, axis=1), factors, horizons)
    turnover, direction = _compute_mean(daily.turnover).T.ravel(), np.sign(rank_ic["mean"])
    # Volatile assets have lower median returns, so a rank IC alone can be real and earn nothing.
    p_values = np.maximum(rank_ic["p_value"], spread["p_value"])
    p_values = adjust_p_values(np.where(direction * spread["mean"] < 0, 1, p_values))
    columns = {
        **{f"ic{suffix}": ic[name] for suffix, name in _INTERVAL_COLUMNS.items()},
        **{f"rank_ic{suffix}": rank_ic[name] for suffix, name in _INTERVAL_COLUMNS.items()},
        "t_statistic": rank_ic["t_statistic"],
        "p_value": p_values,
        "significant": p_values < 1 - CONFIDENCE,
        "spread": spread["mean"],
        "spread_t_statistic": spread["t_statistic"],
        "turnover": turnover,
        # Replacing an asset takes two trades, in each of two legs.
        "net_spread": direction * spread["mean"] - 4 * cost * turnover,
        "within_group_rank_ic": within_group["mean"],
        "incremental_rank_ic": incremental["mean"],
        "incremental_t_statistic": incremental["t_statistic"],
    }
    ranking = (
        strengths.groupby("factor", sort=False).max().sort_values(ascending=False, kind="stable")
    )
    return pd.DataFrame(columns).reindex(pd.MultiIndex.from_product([ranking.index, horizons]))


_INTERVAL_COLUMNS = {"": "mean", "_low": "low", "_high": "high"}


def _test_means(values: np.ndarray, factors: pd.Index, spans: pd.Index) -> pd.DataFrame:
    """Test date x span x factor. Only horizons overlap; each delay is a one-row return."""
    tests = [
        estimate_mean(values[:, index, factor], span if spans.name == "horizon" else 1)
        for factor in range(len(factors))
        for index, span in enumerate(spans)
    ]
    return pd.DataFrame(tests, pd.MultiIndex.from_product([factors, spans]), MeanTest._fields)


def _select_intervals(tests: pd.DataFrame) -> pd.DataFrame:
    names = {name: f"rank_ic{suffix}" for suffix, name in _INTERVAL_COLUMNS.items()}
    return tests.reindex(columns=list(names)).rename(columns=names)


def _stack_tests(tests: dict[Any, pd.DataFrame], level: str) -> pd.DataFrame:
    levels = ["factor", "horizon", level]
    if not tests:
        return _select_intervals(pd.DataFrame(columns=levels).set_index(levels))
    return _select_intervals(pd.concat(tests, names=[level]).reorder_levels(levels).sort_index())


def _compute_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Return the mean of the values that are not NaN, or NaN if there are none."""
    return divide_arrays(np.nansum(values, axis=axis), (~np.isnan(values)).sum(axis=axis))


def _residualize_ics(ics: np.ndarray, correlations: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return date x factor: the IC of each factor's residual on those before it in `order`.

    This is a Cholesky decomposition of `correlations` that skips redundant factors.
    """
    correlations = np.nan_to_num(correlations)
    loadings, residual_ics = np.zeros(correlations.shape), np.zeros(ics.shape)
    for factor in order:
        covariances = correlations[factor] - loadings @ loadings[factor]
        if covariances[factor] >= MIN_RESIDUAL_VARIANCE:
            deviation = np.sqrt(covariances[factor])
            explained = residual_ics @ loadings[factor]
            residual_ics[:, factor] = np.nan_to_num(ics[:, factor] - explained) / deviation
            loadings[:, factor] = covariances / deviation
    return np.where(np.isnan(ics), np.nan, residual_ics)


def _cluster_factors(correlations: pd.DataFrame) -> pd.Series:
    """Return each factor's cluster number, in an order that keeps similar factors adjacent."""
    if len(correlations) == 1:
        return pd.Series(1, correlations.index)
    distances = squareform((1 - correlations.abs().fillna(0)).clip(lower=0), checks=False)
    tree = hierarchy.linkage(distances, "average", optimal_ordering=True)
    labels = hierarchy.fcluster(tree, 1 - MIN_CLUSTER_CORRELATION, "distance")
    order = hierarchy.leaves_list(tree)
    return pd.Series(pd.factorize(labels[order])[0] + 1, correlations.index[order])
