"""The models that need no torch: gfnn, the spline additive model and the linear baselines."""

from functools import partial

import pandas as pd

from gfbacktest.data.market import Market
from gfbacktest.learning.features.moving_averages import WARM_UP_ROWS, moving_averages
from gfbacktest.learning.features.pooled import OWN_WINDOWS
from gfbacktest.learning.fitting.deferred import DeferredEstimator
from gfbacktest.learning.fitting.space import Int, Log, Space
from gfbacktest.strategy import Learned

MAX_LAG_COUNT, DIFFUSION_LAG_COUNT = 20, 5
SPLINE_SPACE: Space = {"knots": Int(1, 6), "penalty": Log(0.02, 1)}


def compute_target_lags(market: Market, count: int) -> pd.DataFrame:
    """The target's last returns, the latest first."""
    returns = market.returns[market.target].dropna()
    lags = {f"{market.target}_lag_{lag}": returns.shift(lag) for lag in range(count)}
    return pd.DataFrame(lags).dropna().reindex(market.dates)


def compute_lags_and_averages(market: Market) -> pd.DataFrame:
    return compute_target_lags(market, DIFFUSION_LAG_COUNT).join(moving_averages(market))


def _make_deferred(factory: str, **params: object) -> DeferredEstimator:
    return DeferredEstimator(f"gfbacktest.models.{factory}", params)


tuned = partial(Learned, trials=20)
gam = partial(_make_deferred, "statistical.gam:GAM")
pcr = partial(_make_deferred, "statistical.linear:PCR")
MODELS = {
    "gfnn-pooled": Learned(
        _make_deferred("pooled.regressor:PooledGFNN", curved=len(OWN_WINDOWS), prepared=True),
        trials=1,
        pooled=True,
        label="scaled",
        incremental=True,
    ),
    "gfnn": Learned(_make_deferred("statistical.gfnn:GFNN"), trials=1),
    "gam": tuned(gam(), SPLINE_SPACE),
    "gam-logit": tuned(gam(link="logit"), SPLINE_SPACE),
    "lasso": tuned(_make_deferred("statistical.linear:Lasso"), {"penalty": Log(1e-3, 1)}),
    "ridge": tuned(_make_deferred("statistical.linear:Ridge"), {"penalty": Log(1e-5, 1e4)}),
    "pcr": tuned(pcr(), {"components": Int(1, 50)}),
    "pls": tuned(_make_deferred("statistical.linear:PLS"), {"components": Int(1, 20)}),
    "ar": tuned(
        pcr(components=0),
        {"lags": Int(1, MAX_LAG_COUNT)},
        partial(compute_target_lags, count=MAX_LAG_COUNT),
    ),
    "ewma": tuned(
        _make_deferred("statistical.ewma:EWMA"),
        {"half_life": Log(1, WARM_UP_ROWS)},
        partial(compute_target_lags, count=WARM_UP_ROWS),
    ),
    "diffusion-index": tuned(
        pcr(lags=DIFFUSION_LAG_COUNT), {"components": Int(1, 20)}, compute_lags_and_averages
    ),
}
