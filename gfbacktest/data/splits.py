"""Detects unadjusted splits. A run stops at one in raw closes until the user gives its ratio."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial

import numpy as np
import pandas as pd

from gfbacktest.data.dataset import Dataset
from gfbacktest.errors import UserError

MIN_SAMPLE_ROWS = 20
MIN_MEDIAN_MOVE_MULTIPLE = 8  # about five standard deviations
MAX_MEDIAN_STEP_MULTIPLE = 30  # over a longer gap, a price may really double
MIN_TAIL_MOVE_MULTIPLE = 3  # of the largest move that is not split-sized
CERTAIN_SPLIT_FACTOR = 2.7  # a 3-for-1 split on a day that rose; news rarely moves a price as far
SMALL_SPLIT_RATIOS = np.array([5 / 4, 4 / 3, 3 / 2])  # news often moves a price as far
CLOSE_TOLERANCE, OPEN_TOLERANCE, VOLUME_TOLERANCE = 0.06, 0.015, 0.1  # in logs, around such a ratio
NEWS_VOLUME_MULTIPLE = 2.5  # of the usual volume; a day that trades as much had news
MAX_LISTED_SPLITS = 10
MIN_ADJUSTED_SERIES_COUNT = 5


@dataclass(frozen=True)
class SuspectedSplit:
    """A split-sized move between two consecutive closes."""

    ticker: str
    day: str
    before: float
    after: float
    is_confirmed: bool = True  # False for a small ratio that neither open nor volume confirms
    small_ratio: float | None = None

    @property
    def ratio(self) -> float:
        """New shares per old share of the nearest common split; 1 if none is near."""
        if self.small_ratio:
            return self.small_ratio
        factor = max(self.before / self.after, self.after / self.before)
        nearest = 1.5 if factor < 1.6 else round(factor)
        if abs(factor / nearest - 1) > 0.1:
            return 1
        return nearest if self.after < self.before else 1 / nearest


def has_large_move(ratios: np.ndarray) -> bool:
    """Return False, cheaply, if no price ratio is large enough for any test for splits."""
    return len(ratios) > 0 and not (ratios.min() > 0.86 and ratios.max() < 1.7)


def is_split_sized(ratios: np.ndarray) -> np.ndarray:
    """Return whether each price ratio is near a 3-for-2 split, or a factor above 1.8 either way.

    A rise by half is more often news than a 2-for-3 reverse split.
    """
    return (np.maximum(ratios, 1 / ratios) > 1.8) | (np.abs(1.5 * ratios - 1) < 0.03)


def mask_small_splits(prices: np.ndarray) -> np.ndarray:
    """Mask the moves that are near a small split's ratio, and far larger than the median move."""
    moves = -np.diff(np.log(prices))
    low, high = np.log(SMALL_SPLIT_RATIOS[[0, -1]])
    mask = (moves > low - CLOSE_TOLERANCE) & (moves < high + CLOSE_TOLERANCE)
    if not mask.any() or len(moves) < MIN_SAMPLE_ROWS or _has_excess_precision(prices):
        return np.zeros_like(mask)
    return mask & (moves > MIN_MEDIAN_MOVE_MULTIPLE * np.median(np.abs(moves)))


def is_back_adjusted(closes: Iterable[np.ndarray]) -> bool:
    """Return whether the closes from one source are adjusted, whatever their column's name.

    Adjustment leaves the newest prices in whole cents and gives older ones more decimals. Several
    series must show that without a split-sized move, which an unadjusted reverse split would have.
    """
    adjusted_count = 0
    for close in closes:
        prices = close[close >= 1]  # below a dollar, quotes have more decimals too
        if len(prices) < 3 * MIN_SAMPLE_ROWS:
            continue
        if abs(100 * prices[-1] - round(100 * prices[-1])) > 0.01:
            continue
        # The tick was 1/64 before 2001. The tolerance allows for float32.
        ticks = np.multiply.outer([100, 64], [prices[:MIN_SAMPLE_ROWS], prices[-5:].repeat(4)])
        old_share, new_share = np.isclose(ticks, ticks.round(), rtol=2e-7).any(axis=0).mean(axis=1)
        if old_share < 0.5 and new_share == 1:
            adjusted_count += not is_split_sized(prices[1:] / prices[:-1]).any()
        if adjusted_count >= MIN_ADJUSTED_SERIES_COUNT:
            return True
    return False


def check_splits(
    dataset: Dataset,
    tickers: Iterable[str],
    start: date | str | None = None,
    end: date | str | None = None,
    confirmed_only: bool = True,
) -> None:
    """Raise UserError if a close has an unresolved suspected split from `start` to `end`."""
    if not (tickers := _select_tickers_to_check(dataset, tickers)):
        return
    splits = find_suspected_splits(dataset.slice_dates(start, end), tickers, confirmed_only)
    if not splits:
        return
    lines = [f"  {s.ticker} on {s.day}: {s.before:g} to {s.after:g}" for s in splits]
    if (omitted_count := len(splits) - MAX_LISTED_SPLITS) > 0:
        lines[MAX_LISTED_SPLITS:] = [f"  and {omitted_count:,} more, all named below"]
    raise UserError(
        "Possible unadjusted splits, which a run would treat as returns:\n"
        + "\n".join(lines)
        + "\nCheck each ratio (new shares per old share; 1 confirms that the move was real), then "
        + (_format_split_command(splits) if dataset.is_stored else _format_split_keyword(splits))
    )


def _select_tickers_to_check(dataset: Dataset, tickers: Iterable[str]) -> list[str]:
    instruments = {ticker: dataset.get_instrument(ticker) for ticker in tickers}
    return [ticker for ticker, i in instruments.items() if not i.adjusted or i.unverified]


def find_suspected_splits(
    dataset: Dataset, tickers: Iterable[str], confirmed_only: bool = True
) -> list[SuspectedSplit]:
    """Return the unresolved moves that a split explains better than news does.

    An adjusted series is checked only where rows were appended without an overlap.
    """
    close, splits = dataset.close[_select_tickers_to_check(dataset, tickers)], []
    days, table = close.index.to_numpy().astype("M8[D]"), close.to_numpy(float).T
    get_tail_move = cache(partial(_find_largest_ordinary_move, table))
    for ticker, column in zip(close.columns, table, strict=True):
        rows, instrument = np.flatnonzero(~np.isnan(column)), dataset.get_instrument(ticker)
        prices = column[rows]
        ratios = prices[1:] / prices[:-1]
        if not has_large_move(ratios):
            continue
        is_large = is_split_sized(ratios)
        moves, steps = np.abs(np.log(ratios)), np.diff(days[rows]).astype(int)
        if len(moves) >= MIN_SAMPLE_ROWS:
            is_large &= moves > MIN_MEDIAN_MOVE_MULTIPLE * np.median(moves)
        is_seven_day = np.is_busday(days[rows]).mean() < 0.75
        is_checked = is_large.any() and not instrument.adjusted
        if is_checked and (is_seven_day or _has_excess_precision(prices)):
            # These are not stock quotes, so require a move beyond the dataset's own tails.
            tail_limit = MIN_TAIL_MOVE_MULTIPLE * get_tail_move()
            is_large &= moves > min(tail_limit, np.log(CERTAIN_SPLIT_FACTOR))
        max_step = MAX_MEDIAN_STEP_MULTIPLE * np.median(steps)
        is_small = mask_small_splits(prices) & ~is_seven_day
        is_suspected = (is_large | is_small) & (steps <= max_step)
        if (days[-1] - days[rows[-1]]).astype(int) > max_step:
            is_suspected[-1] = False  # a delisting or a spin-off: nothing splits on its last day
        for row in np.flatnonzero(is_suspected).tolist():
            day = str(days[rows[row + 1]])
            is_verified = instrument.adjusted and day not in instrument.unverified
            if is_verified or day in instrument.splits:
                continue
            opens, volumes = (
                _get_positive_values(dataset, name, ticker, close.index[rows])
                for name in ("open", "volume")
            )
            split = SuspectedSplit(ticker, day, float(prices[row]), float(prices[row + 1]))
            overnight = opens[row + 1] / prices[row]  # a split happens overnight
            if is_large[row] and (np.isnan(overnight) or is_split_sized(overnight)):
                splits.append(split)
            elif moves[row] < np.log(1.6) and (
                small := _match_small_split(split, overnight, volumes, row + 1)
            ):
                splits.append(small)
    return [split for split in splits if split.is_confirmed or not confirmed_only]


def _get_positive_values(dataset: Dataset, name: str, ticker: str, dates: pd.Index) -> np.ndarray:
    if name not in dataset.fields or ticker not in dataset.fields[name]:
        return np.full(len(dates), np.nan)
    values = dataset.fields[name][ticker].reindex(dates).to_numpy()
    return np.where(values > 0, values, np.nan)


def _match_small_split(
    split: SuspectedSplit, overnight: float, volumes: np.ndarray, row: int
) -> SuspectedSplit | None:
    """Return `split` with its small ratio, or None if the open or the volume shows news."""
    factor = split.before / split.after if np.isnan(overnight) else 1 / overnight
    distances = np.abs(np.log(SMALL_SPLIT_RATIOS / factor))
    before, after = (
        pd.Series(volumes[rows]).median()
        for rows in (slice(max(row - MIN_SAMPLE_ROWS, 0), row), slice(row, row + MIN_SAMPLE_ROWS))
    )
    # After a split more shares trade, in proportion to the ratio.
    volume_distances = np.abs(np.log(after / before / SMALL_SPLIT_RATIOS))
    fits_volume = (volume_distances < VOLUME_TOLERANCE) & (distances < CLOSE_TOLERANCE)
    fits_open = not np.isnan(overnight) and distances.min() < OPEN_TOLERANCE
    scores = distances if fits_open or not fits_volume.any() else volume_distances + ~fits_volume
    ratio = float(SMALL_SPLIT_RATIOS[scores.argmin()])
    if distances.min() > CLOSE_TOLERANCE or volumes[row] > NEWS_VOLUME_MULTIPLE * ratio * before:
        return None
    return replace(split, is_confirmed=bool(fits_open or fits_volume.any()), small_ratio=ratio)


def _has_excess_precision(prices: np.ndarray) -> bool:
    """Return whether most prices have more digits than a quote, even one stored as float32."""
    is_quote = np.isclose(prices, prices.round(6), rtol=1e-13, atol=0)
    return bool((is_quote | (prices == prices.astype(np.float32))).mean() < 0.25)


def _find_largest_ordinary_move(table: np.ndarray) -> float:
    """Return the largest absolute log return in any series that is not split-sized."""
    ratios = (prices[1:] / prices[:-1] for prices in table)
    return max(np.nanmax(np.abs(np.log(r[~is_split_sized(r)])), initial=0) for r in ratios)


def _format_split_command(splits: list[SuspectedSplit]) -> str:
    words = [word for split in splits for word in (split.ticker, split.day, f"{split.ratio:.10g}")]
    return f"run\n  gfbacktest data split {shlex.join(words)}"


def _format_split_keyword(splits: list[SuspectedSplit]) -> str:
    ratios: dict[str, dict[str, float]] = {}
    for split in splits:
        ratios.setdefault(split.ticker, {})[split.day] = split.ratio
    return f"pass\n  splits={ratios}\nor splits=False if the prices are adjusted already."
