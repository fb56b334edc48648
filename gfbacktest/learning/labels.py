"""The labels that a model learns, and the return that one unit of each represents."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.errors import UserError, format_option
from gfbacktest.learning.features.pooled import ReturnDecomposition, get_membership
from gfbacktest.learning.features.volatility import estimate_volatility
from gfbacktest.learning.inputs import Learner, WalkForward

DISPERSION_HALF_LIFE = 63


@dataclass(frozen=True)
class Labels:
    """Date x asset arrays. `units` is known on its own date; `common` is the factors' part."""

    values: np.ndarray
    units: np.ndarray
    common: np.ndarray | None = None

    def __getitem__(self, selection: np.ndarray) -> Labels:
        common = None if self.common is None else self.common[selection]
        return Labels(self.values[selection], self.units[selection], common)

    def replace_assets(self, other: Labels, asset_mask: np.ndarray) -> Labels:
        values = np.where(asset_mask, other.values, self.values)
        units = np.where(asset_mask, other.units, self.units)
        if self.common is None or other.common is None:
            return Labels(values, units)
        return Labels(values, units, np.where(asset_mask, other.common, self.common))


def compute_purge_length(learner: Learner, walk_forward: WalkForward) -> int:
    """Return how many rows before a window's end have labels that end after it."""
    model, lag = learner.model, _get_label_lag(learner, walk_forward)
    has_later_closes = len(learner.views) > 1
    purge_length = model.horizon - 1 + lag + walk_forward.fills_at_open + has_later_closes
    limit = walk_forward.train // 2
    if not model.is_stepwise:
        limit = min(limit, walk_forward.valid - 1)
    if purge_length >= limit:
        after_lag = f" after a lag of {lag}" if lag else ""
        raise UserError(
            f"A horizon of {model.horizon}{after_lag} leaves {learner.name!r} too few rows: each "
            f"window loses {purge_length}. Raise {format_option('train')} and "
            f"{format_option('valid')}."
        )
    return purge_length


def compute_labels(
    learner: Learner,
    walk_forward: WalkForward,
    market: Market,
    assets: list[str],
    decomposition: ReturnDecomposition | None = None,
) -> Labels:
    """Compute the labels of `assets` from one view's `market`. A non-member has no label."""
    model, is_member = learner.model, get_membership(market, assets)
    opens = market.open if walk_forward.fills_at_open else None
    returns = compute_forward_returns(market.close[assets], opens, model.horizon)
    returns = returns.shift(-_get_label_lag(learner, walk_forward))
    values = np.where(is_member, np.ascontiguousarray(returns, float), np.nan)
    ones = np.broadcast_to(1.0, values.shape)
    if model.label == "return":
        return Labels(values, ones)
    if model.label in ("relative", "rank"):
        if len(assets) < 2:
            raise UserError(
                f"The label {model.label!r} of {learner.name!r} compares assets, and there is "
                f"only one. Add tickers with {format_option('universe')}."
            )
        frame = pd.DataFrame(values, copy=False)
        relative = frame.sub(frame.mean(axis=1).where(frame.count(axis=1) > 1), axis=0)
        if model.label == "relative":
            return Labels(relative.to_numpy(), ones)
        return _compute_rank_labels(relative, compute_purge_length(learner, walk_forward) + 1)

    if decomposition:
        volatility = decomposition.volatility
    else:
        past_returns = np.ascontiguousarray(market.returns[assets], float)
        volatility = estimate_volatility(past_returns, is_member)
    units = volatility * model.horizon**0.5
    if model.label == "sign":  # an unchanged price is in neither class
        return Labels(np.where((values == 0) | np.isnan(units), np.nan, np.sign(values)), units)
    scaled = values / units
    common = decomposition.compute_common_labels(scaled) if decomposition else None
    return Labels(scaled, units, common)


def compute_forward_returns(
    closes: pd.DataFrame, opens: pd.DataFrame | None, horizon: int
) -> pd.DataFrame:
    """Row t holds the return over `horizon` rows from close t or, given `opens`, the next open."""
    prices = closes if opens is None else opens.reindex_like(closes).fillna(closes).shift(-1)
    return prices.shift(-horizon) / prices - 1


def _get_label_lag(learner: Learner, walk_forward: WalkForward) -> int:
    """A pooled model has enough rows to learn effects that end before a lagged order fills."""
    return walk_forward.lag if learner.model.pooled else 0


def _compute_rank_labels(relative_returns: pd.DataFrame, label_delay: int) -> Labels:
    """Ranks have unit variance. One unit is the dispersion of the returns that are known."""
    ranks = relative_returns.rank(axis=1)
    ranks = ranks.sub(ranks.mean(axis=1), axis=0)
    ranks = ranks.div(ranks.std(axis=1, ddof=0), axis=0)
    dispersion = relative_returns.std(axis=1, ddof=0).shift(label_delay)
    units = dispersion.ewm(halflife=DISPERSION_HALF_LIFE, ignore_na=True).mean().to_numpy()[:, None]
    return Labels(np.where(np.isnan(units), np.nan, ranks), np.broadcast_to(units, ranks.shape))
