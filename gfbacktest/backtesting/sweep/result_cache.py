"""The latest grid's results, kept in memory so that a run at other costs need not repeat them.

They are reused only while the audit cache holds a pass for the same code and inputs. The auditor
compares their checksum with that pass, and a covering subset of the variants is always evaluated.
"""

from functools import lru_cache
from typing import NamedTuple

import pandas as pd

from gfbacktest.backtesting.context import TradingWindow
from gfbacktest.introspection.hashing import hash_objects
from gfbacktest.portfolio.ledger import Ledger

MAX_CACHED_CELLS = 30_000_000
LEDGER_TABLE_COUNT = 12  # arrays of rows x targets in a ledger, with its cost columns


class CachedVariant(NamedTuple):
    results: list[pd.DataFrame]  # one for each view
    checksum: int
    forecast_metrics: dict[str, float]  # empty until scored
    ledgers: list[Ledger]  # only of weights that are traded as stated, which no cost changes


def open_result_cache(window: TradingWindow) -> dict[int, CachedVariant] | None:
    """Return the cache of this grid by variant, or None if it is disabled or too large."""
    strategy, execution = window.strategy, window.execution
    cell_count = window.views[0].market.close.size + LEDGER_TABLE_COUNT * window.is_live.size
    if window.settings.no_cache or strategy.variant_count * cell_count > MAX_CACHED_CELLS:
        return None
    key = hash_objects(
        strategy.function,
        strategy.grid,
        strategy.targets,
        strategy.rebalance,
        strategy.is_traded_as_stated,
        window.is_rebalance_row,
        window.is_holdable,
        execution.to_tables(),
        execution.rate,
        execution.lag,
        str(execution.start),
    )
    return _get_cache(key)


@lru_cache(maxsize=1)
def _get_cache(key: str) -> dict[int, CachedVariant]:
    return {}
