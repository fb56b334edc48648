"""The arguments of a walk-forward fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gfbacktest.data.alignment import MarketView
from gfbacktest.data.market import Market
from gfbacktest.errors import UserError, format_option
from gfbacktest.learning.features.pooled import list_pooled_assets
from gfbacktest.learning.folds import Fold
from gfbacktest.learning.learned import Learned

MAX_POOLED_CELLS = 1_000_000_000  # float32 values in a pooled model's feature table


class FeatureFrame(NamedTuple):
    """The audited result of one call of a features function.

    Attributes:
        description: Names the call in error messages.
        assets: The assets that the result is for.
        frame: Date x feature; from a dict, date x (feature, ticker), with ticker "" for a Series.
        market: The function's argument.
    """

    description: str
    assets: list[str]
    frame: pd.DataFrame
    market: Market


@dataclass(frozen=True)
class Learner:
    """A model and the data that it may see.

    Attributes:
        name: The strategy's name. The seeds depend on it.
        model: The estimator, its features and its label.
        targets: The tickers to forecast.
        views: The market at each closing time of the targets; see `widen_views` if it is pooled.
        features: Evaluates the model's features function on `views`.
        eligible: Row x target: whether the target may be held.
    """

    name: str
    model: Learned
    targets: list[str]
    views: list[MarketView]
    features: Callable[[], list[FeatureFrame]]
    eligible: np.ndarray


@dataclass(frozen=True)
class WalkForward:
    """What all of a run's models share. `folds` index `market.dates`; the rest are run options."""

    market: Market
    folds: list[Fold]
    train: int
    valid: int
    expanding: bool | None
    lag: int
    fills_at_open: bool
    seed: int
    seeds: int
    trials: int | None

    def format_date(self, row: int) -> str:
        return f"{self.market.dates[row]:%Y-%m-%d}"


def validate_table_size(cell_count: int) -> None:
    if cell_count > MAX_POOLED_CELLS:
        raise UserError(
            f"The pooled model needs {cell_count:,} feature values, and the limit is "
            f"{MAX_POOLED_CELLS:,}. Try fewer features, a smaller {format_option('universe')} or "
            f"a later {format_option('start')}."
        )


def widen_views(views: list[MarketView]) -> list[MarketView]:
    """Make the universe targets of a pooled model's views. Other tickers join the first view."""
    first, *others = views
    assets = list_pooled_assets(first.market)
    added = sorted(set(assets) - set(first.market.targets))
    return [
        replace(view, market=replace(view.market, targets=assets))
        for view in (replace(first, targets=first.targets + added), *others)
    ]
