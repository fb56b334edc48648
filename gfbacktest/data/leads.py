"""Finds series whose return predicts a target's next one, as when they close later in the day."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.data.calendar.sessions import (
    SATURDAY,
    find_closures,
    follows_one_exchange,
    to_day_numbers,
    to_weekday,
)
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.market import Market
from gfbacktest.errors import UserError, format_option

FALSE_ALARM_RATE = 1e-4  # for a run, over all its pairs
MIN_ROW_COUNT, MAX_ROW_COUNT = 60, 2500
MAX_TARGET_COUNT = 60
MAX_SCORE = 2  # in mean absolute deviations, so that a few extreme days make no lead
MIN_GAIN_STATISTIC = 3
MAX_PLANTED_REVERSAL = 0.25


class Lead(NamedTuple):
    leader: str  # a ticker or a rate
    target: str
    correlation: float  # of the leader's return, or the rate, with the target's next return
    # The dates follow one exchange's holidays, so illiquidity may be the cause.
    is_one_calendar: bool = False


def find_leads(market: Market, targets: list[str], dataset: Dataset) -> list[Lead]:
    """Return the significant leads, strongest first, of pairs that lack a stated close time."""
    tickers, rates = market.close.columns, market.rates
    names = [*tickers, *rates.columns, *rates.columns]
    kinds = ["prices"] * len(tickers) + ["rate"] * 2 * rates.shape[1]
    instruments = map(dataset.get_instrument, names, kinds, strict=True)
    is_timed = np.array([bool(i.closes or i.exchange) for i in instruments])
    if len(market.dates) < MIN_ROW_COUNT or len(names) == 1 or is_timed.all():
        return []
    frames = market.returns, rates, rates.diff()
    scores = _standardize_columns(np.hstack([f.to_numpy(float)[-MAX_ROW_COUNT:] for f in frames]))
    sampled = targets[:: len(targets) // MAX_TARGET_COUNT + 1]
    columns = tickers.get_indexer(pd.Index(sampled))
    today, tomorrow = scores[:-1], scores[1:, columns]
    products, squares = today.T @ tomorrow, today**2
    variances = squares.sum(axis=0) + 1e-150
    # Self-normalised, so that volatility clustering does not inflate it.
    statistics = products / np.sqrt(squares.T @ tomorrow**2 + 1e-300)
    correlations = products / np.sqrt(np.outer(variances, variances[columns]))
    is_lead = np.abs(statistics) > -NormalDist().inv_cdf(FALSE_ALARM_RATE / 2 / statistics.size)
    is_lead &= ~np.outer(is_timed, is_timed[columns])
    is_lead[columns, np.arange(len(columns))] = False
    is_ticker = np.arange(len(names))[:, None] < len(tickers)
    # A return that predicts itself as well as the target has stale or bouncing prices instead.
    autocorrelations = (today * scores[1:]).sum(axis=0) / variances
    is_lead &= ~is_ticker | (np.abs(correlations) > 2 * np.abs(autocorrelations)[:, None])
    days = to_day_numbers(market.dates)
    # A five-day market with no holiday, not even a forward-filled one, is a simulation, in which
    # a moderate reversal is planted on purpose.
    is_five_day = (to_weekday(days) < SATURDAY).all()
    if is_five_day and not len(find_closures(days)[0]):
        is_filled = np.r_[(market.returns == 0).mean() > 0.02, np.ones(2 * rates.shape[1], bool)]
        is_planted = (correlations < 0) & (correlations > -MAX_PLANTED_REVERSAL)
        is_lead &= (is_filled[:, None] | is_filled[columns]) | ~is_planted
    strongest: dict[tuple[str, str], Lead] = {}
    pairs = np.argwhere(is_lead).tolist()
    for row, column in sorted(pairs, key=lambda pair: -abs(correlations[*pair])):
        lead = Lead(names[row], sampled[column], float(correlations[row, column]))
        strongest.setdefault(lead[:2], lead)
    is_one_calendar = bool(strongest) and follows_one_exchange(days[-MAX_ROW_COUNT:])
    return [lead._replace(is_one_calendar=is_one_calendar) for lead in strongest.values()]


def is_profitable_difference(difference: np.ndarray, next_returns: np.ndarray) -> bool:
    """Return whether the part of a position that is due to a lead earns a significant return."""
    gains = np.nan_to_num(difference) * _standardize_columns(next_returns[:, None])[:, 0]
    return bool(gains.sum() > MIN_GAIN_STATISTIC * np.linalg.norm(gains))


def _standardize_columns(values: np.ndarray) -> np.ndarray:
    counts = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    deviations = np.nan_to_num(values - np.nansum(values, axis=0) / counts)
    scales = np.abs(deviations).sum(axis=0) / counts + 1e-12
    return (deviations / scales).clip(-MAX_SCORE, MAX_SCORE)


def make_lead_error(lead: Lead, is_stored: bool = True) -> UserError:
    remedy = (
        'import each again with --closes, as in --closes "16:00 America/New_York"'
        if is_stored
        else f'pass closes={{"{lead.leader}": "16:00 America/New_York", "{lead.target}": ...}}'
    )
    return UserError(
        f"Possible look-ahead: {lead.leader} correlates {lead.correlation:.2f} with "
        f"the next return of {lead.target}, as if {lead.leader} closed later in the day. State "
        f"their closing times: {remedy}. Or trade a close later, with {format_option('lag', 1)}."
    )
