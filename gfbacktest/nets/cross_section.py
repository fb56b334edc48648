"""The factor layer across the assets of a date, and the linear skip connection."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from gfbacktest.errors import UserError
from gfbacktest.nets.layers import Additive, Dense, Layer, Leaky, Sum, backpropagate
from gfbacktest.nets.matmul import multiply_batches

SKIP_LEARNING_RATE_SCALE = 0.3  # every feature reaches the output directly, so steps add up


class CrossSectionalFactors(Layer):
    """A factor layer across assets: each asset receives a summary of the assets that resemble it.

    On each date, a softmax of an asset's input gives its loadings on the factors. A factor's value
    is the loading-weighted mean of that date's inputs. The output is the input plus the asset's
    loadings times a linear map of those values. Dates never interact, and the number and order of
    the assets are free.

    Called directly, it takes assets x width for one date, or dates x assets x width. The regressors
    of this package batch by whole dates when their network contains it.

    Args:
        width: The number of input columns, and of output columns.
        factor_count: The number of factors.

    Attributes:
        last_loadings: The loadings of the last pass, as members x factors x rows.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import CrossSectionalFactors
        >>> layer, x = CrossSectionalFactors(8, 3), torch.randn(2, 50, 8)
        >>> torch.allclose(layer(x)[0], layer(x[0].flip(0)).flip(0), atol=1e-5)
        True
    """

    date_sizes: Sequence[int] = ()  # the row count of each date in the input; empty for one date
    last_loadings: Tensor

    def __init__(self, width: int, factor_count: int) -> None:
        super().__init__()
        if min(width, factor_count) < 1:
            raise UserError("CrossSectionalFactors needs a width and factor_count of 1 or more.")
        self.loading_map, self.value_map = Dense(width, factor_count), Dense(width, width)
        self.saved: list[Tensor] = []  # for `backward`

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() < 3:
            return super().forward(x)
        with split_by_date([self], [x.shape[-2]] * x.shape[:-2].numel()):
            return super().forward(x)

    def set_manual_backward(self, enabled: bool) -> None:
        super().set_manual_backward(enabled)
        self.saved.clear()

    def transform(self, x: Tensor, training: bool) -> Tensor:
        sizes = self.date_sizes or [x.shape[2]]
        if sum(sizes) != x.shape[2]:
            raise UserError(
                f"CrossSectionalFactors got {x.shape[2]} rows in a batch of {sum(sizes)}. Layers "
                "before it must keep one row per date and asset."
            )
        loadings = self.loading_map.transform(x, training).softmax(1)
        self.last_loadings, by_date = loadings.detach(), loadings.split_with_sizes(sizes, 2)
        # Factors of all dates are concatenated on the last axis: members x width x (date, factor).
        totals = torch.cat([part.sum(2) for part in by_date], 1)[:, None] + 1e-6
        factors = _sum_by_loading(x.split_with_sizes(sizes, 2), by_date) / totals
        values = self.value_map.transform(factors, training)
        if training and self.uses_manual_backward:
            self.saved[:] = loadings, totals, factors, values
        return _expand_by_loading(values, by_date).add_(x)

    def backward(self, x: Tensor, out: Tensor, gradient: Tensor) -> Tensor:
        loadings, totals, factors, values = self.saved
        sizes, factor_count = self.date_sizes or [x.shape[2]], loadings.shape[1]
        by_date, inputs, gradients = (t.split_with_sizes(sizes, 2) for t in (loadings, x, gradient))
        value_gradient = _sum_by_loading(gradients, by_date)
        sum_gradient = self.value_map.backward(factors, values, value_gradient).div_(totals)
        total_gradient = -(sum_gradient * factors).sum(1, keepdim=True)
        terms = (t.mT.split(factor_count, 1) for t in (values, sum_gradient, total_gradient))
        parts = [
            multiply_batches(value, out_gradient).add_(multiply_batches(by_sum, rows, by_total))
            for out_gradient, rows, value, by_sum, by_total in zip(
                gradients, inputs, *terms, strict=True
            )
        ]
        logit_gradient = torch.cat(parts, 2).mul_(loadings)
        logit_gradient.addcmul_(loadings, logit_gradient.sum(1, keepdim=True), value=-1)
        gradient.add_(_expand_by_loading(sum_gradient, by_date))
        return gradient.add_(self.loading_map.backward(x, loadings, logit_gradient))


def _sum_by_loading(rows: Sequence[Tensor], loadings: Sequence[Tensor]) -> Tensor:
    """Reduce each date's rows to one loading-weighted sum per factor."""
    pairs = zip(rows, loadings, strict=True)
    return torch.cat([multiply_batches(part, weights.mT) for part, weights in pairs], 2)


def _expand_by_loading(factors: Tensor, loadings: Sequence[Tensor]) -> Tensor:
    """Give each row the loading-weighted sum of its date's factors."""
    pairs = zip(factors.chunk(len(loadings), 2), loadings, strict=True)
    return torch.cat([multiply_batches(part, weights) for part, weights in pairs], 2)


def find_cross_sectional_layers(network: nn.Module) -> list[CrossSectionalFactors]:
    return [module for module in network.modules() if isinstance(module, CrossSectionalFactors)]


@contextmanager
def split_by_date(layers: list[CrossSectionalFactors], date_sizes: Sequence[int]) -> Iterator[None]:
    """Within this context, `layers` read their rows as consecutive dates of `date_sizes` rows."""
    for layer in layers:
        layer.date_sizes = date_sizes
    try:
        yield
    finally:
        for layer in layers:
            layer.date_sizes = ()


class LinearSkip(Layer):
    """A sequence of layers plus a linear map of their input, which starts at zero.

    Args:
        inputs: The number of input columns.
        outputs: The number of output columns of the last layer.
        layers: `Dense`, `Leaky`, `Additive`, `Sum` or `CrossSectionalFactors` layers.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import Dense, Leaky, LinearSkip
        >>> LinearSkip(6, 1, [Dense(6, 8), Leaky(), Dense(8, 1)])(torch.ones(50, 6)).shape
        torch.Size([50, 1])
    """

    def __init__(self, inputs: int, outputs: int, layers: Sequence[Layer]) -> None:
        super().__init__()
        types = Dense, Leaky, Additive, Sum, CrossSectionalFactors
        if not layers or any(type(layer) not in types for layer in layers):
            names = ", ".join(layer_type.__name__ for layer_type in types)
            raise UserError(f"LinearSkip takes one or more layers of these types: {names}.")
        self.body, self.linear = nn.Sequential(*layers), Dense(inputs, outputs)
        self.linear.weight.data.zero_()
        self.linear.learning_rate_scale = SKIP_LEARNING_RATE_SCALE
        self.layers = list(layers)
        # A first Leaky would overwrite the input that the linear map needs.
        is_leaky_first = isinstance(layers[0], Leaky)
        self.needs_autograd = is_leaky_first or any(layer.needs_autograd for layer in layers)
        self.activations: list[Tensor] = []  # for `backward`

    def set_manual_backward(self, enabled: bool) -> None:
        super().set_manual_backward(enabled)
        self.activations.clear()

    def transform(self, x: Tensor, training: bool) -> Tensor:
        self.layers[0].is_first = self.linear.is_first = self.is_first
        activations = [x]
        for layer in self.layers:
            activations.append(layer.transform(activations[-1], training))
        if training and self.uses_manual_backward:
            self.activations[:] = activations
        return activations[-1] + self.linear.transform(x, training)

    def backward(self, x: Tensor, out: Tensor, gradient: Tensor) -> Tensor:
        skip_gradient = self.linear.backward(x, out, gradient)
        gradient = backpropagate(self.layers, self.activations, gradient)
        return x if self.is_first else gradient.add_(skip_gradient)
