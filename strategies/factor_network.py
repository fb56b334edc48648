"""A small factor network: principal components, each through its own curve, then summed."""

from torch import nn

import gfbacktest as gf
from gfbacktest.nets import PCA, Additive, Leaky, NetworkRegressor, Sum


def build_network(inputs, factors=5, width=8):
    factors = min(factors, inputs)
    return nn.Sequential(
        PCA(inputs, factors),
        Additive(1, width, segments=factors),
        Leaky(),
        Sum(width, segments=factors),
    )


space = {"factors": gf.Int(2, 8), "width": gf.Int(4, 16), "learning_rate": gf.Log(1e-3, 1e-2)}
strategy = gf.Strategy(gf.Learned(NetworkRegressor(build_network), space, trials=6))
