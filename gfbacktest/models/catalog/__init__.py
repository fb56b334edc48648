"""The named models and their search spaces, built with the same API as users' plugins."""

from typing import TYPE_CHECKING

from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.learning.features.ohlcv import OHLCV_FEATURE_COUNT
from gfbacktest.learning.inputs import MAX_POOLED_CELLS

if TYPE_CHECKING:
    from gfbacktest.strategy import Learned, Strategy

MODEL_DESCRIPTIONS = {
    "gfnn-deep": "Networks on OHLCV features, with a factor layer across the assets of each date.",
    "gfnn-pooled": "One model for all assets: a factor layer, additive components, interactions.",
    "gfnn": "Smooth functions of rotated factors beside a sparse linear path, averaged.",
    "pca-nn-pca-add": "GFADNN: PCA, dense layer, PCA, additive layers.",
    "spca-nn-spca-add": "GFADNN with Soft PCA layers.",
    "pca-nn": "PCA, then dense layers.",
    "spca-nn": "Soft PCA, then dense layers.",
    "nn-spca-nn": "Soft PCA between dense layers.",
    "pca-nn-pca": "GFADNN without its additive layers.",
    "spca-nn-spca": "Soft GFADNN without its additive layers.",
    "pca-nn-add-pca": "GFADNN with the additive layers before the second PCA.",
    "spca-nn-add-spca": "Soft GFADNN with the additive layers before the second Soft PCA.",
    "gfann": "Soft PCA with variable selection on the residual, then dense layers.",
    "far-nn": "Fan and Gu: a fixed diversified projection, then dense layers.",
    "fast-nn": "Fan and Gu: far-nn with variable selection on the residual.",
    "vanilla-nn": "Dense layers.",
    "autoencoder": "Dense layers with a bottleneck.",
    "gam": "A quadratic spline for each feature, under a group lasso.",
    "gam-logit": "gam for the sign of the label, through the logit link.",
    "lasso": "Linear, with an L1 penalty.",
    "ridge": "Linear, with an L2 penalty.",
    "pcr": "Regression on principal components.",
    "pls": "Partial least squares.",
    "ar": "Regression on the target's own recent returns.",
    "ewma": "The exponentially weighted mean of the target's returns.",
    "diffusion-index": "The target's recent returns and principal components of the features.",
}
DEFAULT_MODELS = ("gfnn-pooled", "gfnn", "pca-nn-pca-add", "spca-nn-spca-add", "lasso")
PANEL_DEFAULT_MODELS = ("gfnn-deep", "gfnn-pooled")
# The most date-and-asset rows whose features fit in a pooled table.
MAX_PANEL_ROWS = {"gfnn-deep": MAX_POOLED_CELLS // OHLCV_FEATURE_COUNT}
SPACE_NAMES = ("default", "paper", "paper-simulation", "paper-fred-md")


def build_model(name: str, space: str = "default", pooled: bool = False) -> Learned:
    """Build the named model. Only the networks depend on `space` and `pooled`."""
    from gfbacktest.models.catalog import networks, statistical

    if name not in MODEL_DESCRIPTIONS:
        raise make_unknown_name_error("model", name, MODEL_DESCRIPTIONS)
    if space not in SPACE_NAMES:
        raise make_unknown_name_error("search space", space, SPACE_NAMES)
    if name in networks.BLOCKS:
        return networks.build_network_model(name, space, pooled)
    return (statistical.MODELS | networks.MODELS)[name]


def build_strategy(name: str, space: str = "default") -> Strategy:
    """Build the named model with its default sizing."""
    from gfbacktest import Strategy, calibrated

    model = build_model(name, space)
    return Strategy(model, sizing=calibrated()) if model.pooled else Strategy(model)


def build_tabular_model(name: str, space: str = "default") -> Learned:
    """Build the named model, or raise if it cannot be fitted to an arbitrary feature table."""
    model = build_model(name, space)
    if model.pooled:
        raise UserError(f"{name} learns from a panel of assets, so it only runs in a backtest.")
    if model.features is not None:
        raise UserError(f"{name} reads the target's past returns, so it only runs in a backtest.")
    return model
