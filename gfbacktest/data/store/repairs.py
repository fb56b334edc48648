"""Repairs of Yahoo's known errors. Each needs evidence, so a sound reply is unchanged."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gfbacktest.data.currency import SUBUNITS, split_subunit

PRICE_COLUMNS = ["Open", "High", "Low", "Close", "Adj Close"]
UNIT_TOLERANCE = 0.3  # in log price: the real move that may accompany a change of unit
MIN_SPLIT_SIZE = np.log(1.4)  # a smaller split cannot be told from a real move
MIN_SUSPECT_DIVIDEND = 0.2  # of the price
MIN_GAIN_MOVE_MULTIPLE = 3  # of the median daily move; the price cannot confirm a smaller gain


@dataclass(frozen=True)
class Reply:
    """Yahoo's daily bars and corporate actions, by local date."""

    bars: pd.DataFrame
    currency: str | None
    last_price: float | None  # the current quote, which is in the unit that `currency` names


def repair_bars(reply: Reply, skipped: Collection[str] = ()) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return repaired bars and a description of each repair by ISO date, less those `skipped`."""
    bars, repairs = reply.bars.astype(float), {}
    dates = pd.DatetimeIndex(bars.index).strftime("%Y-%m-%d")
    closes, adjusted = bars["Close"].to_numpy(), bars["Adj Close"].to_numpy()
    closes = np.where(closes > 0, closes, np.nan)
    moves = np.diff(np.log(closes), prepend=np.nan)
    # The distribution that each day's adjustment implies, as a fraction of the previous close.
    implied = 1 - np.exp(moves - np.diff(np.log(adjusted), prepend=np.nan))
    dividends, gains, splits = (
        bars[name].to_numpy() if name in bars else np.zeros(len(bars))
        for name in ("Dividends", "Capital Gains", "Stock Splits")
    )

    def scale_earlier_rows(row: int, columns: list[str], factor: float, description: str) -> None:
        if dates[row] not in skipped:
            bars.loc[: bars.index[row - 1], columns] *= factor
            repairs[dates[row]] = description

    if unit_size := _get_subunit_count(reply.currency):
        is_unit_change = np.abs(np.abs(moves) - np.log(unit_size)) < UNIT_TOLERANCE
        for row in np.flatnonzero(is_unit_change & (splits == 0)).tolist():
            factor = unit_size ** np.sign(moves[row])
            scale_earlier_rows(row, PRICE_COLUMNS, factor, "a change of currency unit")
        if repairs and reply.last_price:
            power = np.round(np.log(reply.last_price / closes[-1]) / np.log(unit_size))
            bars[PRICE_COLUMNS] *= unit_size ** np.nan_to_num(power)
    for row in np.flatnonzero(splits > 0).tolist():
        size = np.log(splits[row])
        if abs(size) > MIN_SPLIT_SIZE and abs(moves[row] + size) < abs(size) / 4:
            scale_earlier_rows(row, PRICE_COLUMNS, 1 / splits[row], "an unadjusted split")
            scale_earlier_rows(row, ["Volume"], splits[row], "an unadjusted split")
    for row in np.flatnonzero((dividends > 0) & (implied > 0)).tolist():
        drop, gain = -np.expm1(moves[row]), gains[row] / closes[row - 1]
        is_gain_included = 0 < gains[row] <= dividends[row] and (
            gain > MIN_GAIN_MOVE_MULTIPLE * np.nanmedian(np.abs(moves))
        )
        if is_gain_included and abs(implied[row] - gain - drop) < gain / 2 < implied[row] - gain:
            factor = (1 - implied[row] + gain) / (1 - implied[row])
            scale_earlier_rows(row, ["Adj Close"], factor, "a capital gain counted twice")
        elif unit_size and implied[row] > MIN_SUSPECT_DIVIDEND and abs(drop) < implied[row] / 4:
            factor = (1 - implied[row] / unit_size) / (1 - implied[row])
            scale_earlier_rows(row, ["Adj Close"], factor, "a dividend in the wrong currency unit")
    return bars, dict(sorted(repairs.items()))


def _get_subunit_count(code: str | None) -> float | None:
    """Return the subunits per unit, for a currency whose markets quote in both."""
    currency = split_subunit(code or "")[0]
    sizes = (1 / value for parent, value in SUBUNITS.values() if parent == currency)
    return next(sizes, None) if code != "USD" else None
