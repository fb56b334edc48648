"""The sizing that a run's options select, for strategies that have none of their own."""

import numpy as np
import pandas as pd

from gfbacktest.config import Settings
from gfbacktest.data.market import Market
from gfbacktest.portfolio.optimizer import Optimizer
from gfbacktest.portfolio.sizing import steps
from gfbacktest.portfolio.sizing.calibrated import calibrated
from gfbacktest.portfolio.sizing.protocol import SizingStep, declare_step, get_traits


def make_sizing(settings: Settings) -> tuple[SizingStep, ...]:
    """Return the steps that the option `sizing` selects."""
    if settings.sizing == "calibrated":
        return (calibrated(),)
    if settings.sizing == "optimal":
        return (Optimizer(),)
    return make_paper_sizing(settings)


def make_paper_sizing(settings: Settings) -> tuple[SizingStep, ...]:
    """Return the steps of the paper's rule.

    A selection by rank is smoothed, and one whose holdings drift is scaled to a volatility, only
    if that option was given.
    """
    counts = settings.top or 0, settings.bottom or 0
    is_drifting = any(counts) and bool(settings.buffer or settings.max_swaps)
    sizing: list[SizingStep] = []
    if settings.smooth > 1 and (not any(counts) or "smooth" in settings.explicit):
        sizing.append(steps.smooth(settings.smooth))
    if any(counts):
        selection = steps.top(*counts, settings.buffer, settings.max_swaps)
        sizing.insert(len(sizing) if is_drifting else 0, selection)
    if settings.long_only:
        sizing.append(steps.long_only())
    if settings.market_neutral:
        is_balanced = is_drifting and all(counts)  # by the selection, which must come last
        sizing.insert(0 if is_balanced else len(sizing), steps.market_neutral())
    if is_drifting and not (settings.vol_target and "vol_target" in settings.explicit):
        return (*sizing, steps.cap(min(settings.cap, sum(map(bool, counts)))))
    return (*sizing, *_make_risk_steps(settings))


def make_long_sizing(settings: Settings) -> SizingStep:
    """Return the paper's rule for a constant forecast, as one step that needs no warm-up."""
    smoothing = [steps.smooth(settings.smooth)] if settings.smooth > 1 else []
    sizing = [*smoothing, *_make_risk_steps(settings)]
    traits, initial_gross = get_traits(*sizing), min(settings.cap, 1)

    @declare_step(traits.description, gross_limit=traits.gross_limit)
    def size_long_position(forecasts: pd.DataFrame, market: Market) -> pd.DataFrame:
        weights = forecasts
        for step in sizing:
            weights = step(weights, market).where(forecasts.notna())
        # The first rows have no volatility estimate, and a benchmark in cash would be too weak.
        is_warm_up = weights.index.isin(market.dates[: traits.warm_up])
        if is_warm_up.any():
            equal_weights = assign_equal_weights(forecasts[is_warm_up], market)
            weights.loc[is_warm_up] = initial_gross * equal_weights
        return weights

    return size_long_position


@declare_step("equal weights")
def assign_equal_weights(weights: pd.DataFrame, market: Market) -> pd.DataFrame:
    """A step that divides a weight of 1 equally among the eligible targets."""
    is_eligible = weights.notna().to_numpy()
    shares = is_eligible / np.maximum(is_eligible.sum(axis=1, keepdims=True), 1)
    return pd.DataFrame(np.where(is_eligible, shares, np.nan), weights.index, weights.columns)


def _make_risk_steps(settings: Settings) -> list[SizingStep[pd.DataFrame]]:
    targeting = [steps.vol_target(settings.vol_target)] if settings.vol_target else []
    return [*targeting, steps.cap(settings.cap)]
