"""Layers, architectures and the one trainer: the only part of gfbacktest that imports torch."""

from gfbacktest.nets.architectures import architecture, build_cross_sectional_network
from gfbacktest.nets.cross_section import CrossSectionalFactors, LinearSkip
from gfbacktest.nets.cross_sectional_regressor import CrossSectionalRegressor
from gfbacktest.nets.factors import PCA, Selection, SoftPCA
from gfbacktest.nets.layers import Additive, Dense, Leaky, Sum, start_epoch, total_penalty
from gfbacktest.nets.regressor import NetworkRegressor

__all__ = [
    "PCA",
    "Additive",
    "CrossSectionalFactors",
    "CrossSectionalRegressor",
    "Dense",
    "Leaky",
    "LinearSkip",
    "NetworkRegressor",
    "Selection",
    "SoftPCA",
    "Sum",
    "architecture",
    "build_cross_sectional_network",
    "start_epoch",
    "total_penalty",
]
