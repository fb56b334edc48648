"""Builds the named networks from lists of blocks."""

from collections.abc import Sequence
from functools import partial

from torch import nn

from gfbacktest.errors import make_unknown_name_error
from gfbacktest.nets.cross_section import CrossSectionalFactors, LinearSkip
from gfbacktest.nets.factors import DEFAULT_PCA_SCHEDULE, PCA, Selection, SoftPCA
from gfbacktest.nets.layers import Additive, Dense, Layer, Leaky, SparseDense, Sum

BLOCKS = ("pca", "spca", "select", "dense", "bottleneck", "additive")


def architecture(
    inputs: int,
    blocks: str = "pca dense pca additive",
    factors: int = 20,
    width: int = 300,
    depth: int = 1,
    additive_width: int = 12,
    schedule: Sequence[int] = DEFAULT_PCA_SCHEDULE,
    tracking: bool = False,
    penalty: float = 1.0,
    freeze_after: int = 50,
    warm_start: bool = False,
    selected: int | None = 10,
    sparsity: float = 0.01,
    l1_penalty: float | None = None,
) -> nn.Sequential:
    """Build a network from the named blocks in order, followed by an output layer.

    Args:
        inputs: The number of features.
        blocks: Space-separated names: "pca", "spca", "dense", "bottleneck" (a linear map),
            "additive", and "select", which adds variable selection to the factor layer before it.
        factors: The output width of a factor layer or bottleneck.
        width: The width of a hidden dense layer.
        depth: The number of hidden layers in a "dense" block. With 0 it is a linear map.
        additive_width: The width of each segment of the two additive layers.
        schedule, tracking: Passed to `PCA`.
        penalty: The weight of both Soft PCA's variance gap and its mean squared covariance.
        freeze_after, warm_start: Passed to `SoftPCA`.
        selected, sparsity: Passed to `Selection` as `selected` and `strength`. With None, it
            selects as many columns as there are factors.
        l1_penalty: The weight of an L1 penalty on the weights of the dense layers.

    Example:
        >>> from gfbacktest.nets import architecture
        >>> [type(layer).__name__ for layer in architecture(30, "pca dense")]
        ['PCA', 'Dense', 'Leaky', 'Dense']
    """
    layers: list[Layer] = []
    size, names = inputs, blocks.split()
    make_dense = Dense if l1_penalty is None else partial(SparseDense, strength=l1_penalty)
    if not depth and names[-1] == "dense":  # the last layer is a linear map already
        names.pop()
    for block in names:
        factor_count = min(factors, size)
        match block:
            case "pca":
                layers.append(PCA(size, factor_count, schedule, tracking and bool(layers)))
                size = factor_count
            case "spca":
                penalties, is_warm = (penalty, penalty / factor_count**2), warm_start and not layers
                layers.append(SoftPCA(size, factor_count, *penalties, freeze_after, is_warm))
                size = factor_count
            case "select" if layers and isinstance(factor_layer := layers[-1], PCA | SoftPCA):
                layers[-1] = Selection(factor_layer, selected or size, sparsity)
                size += selected or size
            case "dense" if depth:
                for _ in range(depth):
                    layers += [make_dense(size, width), Leaky()]
                    size = width
            case "dense" | "bottleneck":
                layers.append(make_dense(size, factor_count))
                size = factor_count
            case "additive":
                segments = size
                for segment_inputs in (1, additive_width):
                    layers += [Additive(segment_inputs, additive_width, segments=segments), Leaky()]
                size *= additive_width
            case _:
                raise make_unknown_name_error("block", block, BLOCKS)
    if names[-1:] == ["additive"]:
        return nn.Sequential(*layers, Sum(additive_width, segments=segments))
    return nn.Sequential(*layers, make_dense(size, 1))


def build_cross_sectional_network(
    inputs: int,
    outputs: int = 1,
    width: int = 96,
    factors: int = 16,
    additive_segments: int = 32,
    additive_width: int = 2,
) -> nn.Sequential:
    """Build `gfnn-deep`'s network: dense, factor, dense and additive layers, and a linear skip.

    Args:
        inputs: The number of features.
        outputs: The number of outputs.
        width: The width of the first dense layer and of the factor layer.
        factors: The number of cross-sectional factors. With 0, the factor layer is omitted.
        additive_segments: The width of the second dense layer, whose outputs each get a curve.
        additive_width: The number of units in each curve.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import build_cross_sectional_network
        >>> build_cross_sectional_network(10, outputs=3)(torch.ones(50, 10)).shape
        torch.Size([50, 3])
    """
    layers: list[Layer] = [Dense(inputs, width), Leaky()]
    if factors:
        layers.append(CrossSectionalFactors(width, factors))
    layers += [Dense(width, additive_segments), Leaky()]
    layers += [Additive(1, additive_width, segments=additive_segments), Leaky()]
    layers.append(Dense(additive_segments * additive_width, outputs))
    return nn.Sequential(LinearSkip(inputs, outputs, layers))
