"""The layer base class, and the dense and additive layers.

A layer implements `transform` for a stack of independent networks, called members: the input is
members x features x rows, and the first axis of every parameter and buffer is the member. In an
ordinary torch network a layer is a stack of one.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gfbacktest.errors import UserError
from gfbacktest.nets.matmul import multiply_batches
from gfbacktest.nets.spectrum import Spectrum

NEGATIVE_SLOPE = 0.1
_leaky_relu_backward = torch.ops.aten.leaky_relu_backward.grad_input


class Layer(nn.Module):
    """A torch module that can also be stacked, scheduled and penalised."""

    epoch = 1
    is_first = False  # no trainable layer precedes it, so it needs no input gradient
    needs_all_rows = False  # its next training step must use all training rows
    needs_autograd = False  # `backward` does not support its next training step
    frozen = False  # training no longer changes it
    learning_rate_scale = 1.0  # multiplies the network's learning rate
    uses_manual_backward = False  # autograd is off, and its parameters keep their storage

    def __setattr__(self, name: str, value: Any) -> None:
        # Flags change in every epoch, and Module's own method is slow.
        is_plain = isinstance(value, int | list | tuple)
        (object if is_plain else nn.Module).__setattr__(self, name, value)

    def forward(self, x: Tensor) -> Tensor:
        if self.training and torch.is_grad_enabled():
            self.is_first = not x.requires_grad
        return (
            self.transform(to_stack_layout(x), self.training)
            .mT.reshape(*x.shape[:-1], -1)
            .contiguous()
        )

    def transform(self, x: Tensor, training: bool) -> Tensor:
        raise NotImplementedError

    def backward(self, x: Tensor, out: Tensor, gradient: Tensor) -> Tensor:
        """Fill each parameter's `grad`, penalty included, and return the gradient at `x`.

        This replaces autograd. `gradient` is the gradient at `out`, and may be overwritten.
        """
        raise NotImplementedError

    def set_manual_backward(self, enabled: bool) -> None:
        self.uses_manual_backward = enabled

    def begin_epoch(self, epoch: int) -> None:
        """Apply the layer's schedule for `epoch`, counted from 1."""

    def initialize_from_spectrum(self, spectrum: Spectrum) -> None:
        """Initialize a network's first layer from the principal axes of the features."""

    def compute_penalty(self) -> Tensor | None:
        """Return each member's penalty term from the last training step."""
        return None


def backpropagate(layers: list[Layer], activations: list[Tensor], gradient: Tensor) -> Tensor:
    """Run `backward` through `layers`. `activations`, their input and outputs, is consumed."""
    for layer in reversed(layers):
        out = activations.pop()
        gradient = layer.backward(activations[-1], out, gradient)
    return gradient


def to_stack_layout(x: Tensor) -> Tensor:
    """Reshape rows x features to 1 x features x rows."""
    return x.reshape(1, -1, x.shape[-1]).mT


def start_epoch(network: nn.Module, epoch: int) -> None:
    """Apply the schedules of a network's layers for `epoch`, counted from 1.

    Args:
        network: Any module that holds such layers.
        epoch: The epoch that is about to run.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import SoftPCA, start_epoch
        >>> layer = SoftPCA(6, 2, freeze_after=10)
        >>> _ = layer(torch.randn(50, 6))
        >>> start_epoch(layer, 11)
        >>> layer.frozen
        True
    """
    for layer in network.modules():
        if isinstance(layer, Layer):
            layer.begin_epoch(epoch)


def total_penalty(network: nn.Module) -> Tensor | float:
    """Return the sum of the layers' penalties after a forward pass in training mode.

    Args:
        network: Any module that holds such layers.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import SoftPCA, total_penalty
        >>> layer = SoftPCA(6, 2)
        >>> _ = layer(torch.randn(50, 6))
        >>> bool(total_penalty(layer) > 0)
        True
    """
    penalties = (layer.compute_penalty() for layer in network.modules() if isinstance(layer, Layer))
    return sum(penalty.sum() for penalty in penalties if penalty is not None)


class Leaky(Layer):
    """LeakyReLU(0.1).

    Example:
        >>> import torch
        >>> from gfbacktest.nets import Leaky
        >>> Leaky()(torch.tensor([[-10.0, 2.0]])).tolist()
        [[-1.0, 2.0]]
    """

    def __init__(self) -> None:  # overrides Module's signature, which accepts any arguments
        super().__init__()

    def transform(self, x: Tensor, training: bool) -> Tensor:
        # With manual backward passes the input can be overwritten, unless it is the training data.
        can_overwrite = self.uses_manual_backward and not self.is_first
        return functional.leaky_relu(x, NEGATIVE_SLOPE, inplace=can_overwrite)

    def backward(self, x: Tensor, out: Tensor, gradient: Tensor) -> Tensor:
        return _leaky_relu_backward(gradient, out, NEGATIVE_SLOPE, True, grad_input=gradient)


class Affine(Layer):
    """A separate affine map for each equal-width segment of the features, as one product."""

    views: tuple[Tensor, Tensor] | None = None
    grads: tuple[Tensor, Tensor] | None = None

    def __init__(self, segments: int, inputs: int, outputs: int) -> None:
        super().__init__()
        if min(segments, inputs, outputs) < 1:
            raise UserError(f"{type(self).__name__} needs widths of 1 or more.")
        bound = inputs**-0.5  # the initialization of torch.nn.Linear
        shape = (1, segments, outputs)
        self.weight = nn.Parameter(torch.empty(*shape, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(*shape, 1).uniform_(-bound, bound))

    def extra_repr(self) -> str:
        return "segments={1}, inputs={3}, outputs={2}".format(*self.weight.shape)

    def set_manual_backward(self, enabled: bool) -> None:
        """Cache the parameter views: creating them costs as much as a small product."""
        super().set_manual_backward(enabled)
        self.views = self.grads = None
        if enabled and self.weight.grad is not None and self.bias.grad is not None:
            self.views = _get_segment_views(self.weight.detach(), self.bias.detach())
            self.grads = _get_segment_views(self.weight.grad, self.bias.grad)

    def transform(self, x: Tensor, training: bool) -> Tensor:
        weight, bias = self.views or _get_segment_views(self.weight, self.bias)
        batch_count, _, inputs = weight.shape
        members, _, rows = x.shape
        if batch_count == members:
            return multiply_batches(weight, x, bias)
        return multiply_batches(weight, x.reshape(batch_count, inputs, rows), bias).view(
            members, -1, rows
        )

    def backward(self, x: Tensor, out: Tensor, gradient: Tensor) -> Tensor:
        assert self.views
        assert self.grads
        weight, (weight_grad, bias_grad) = self.views[0], self.grads
        batch_count, outputs, inputs = weight.shape
        members, _, rows = x.shape
        if batch_count > members:
            gradient, x = (
                gradient.view(batch_count, outputs, rows),
                x.reshape(batch_count, inputs, rows),
            )
        torch.sum(gradient, 2, keepdim=True, out=bias_grad)
        if outputs <= inputs:  # the product is faster with its narrow side on the left
            weight_grad.copy_(multiply_batches(gradient, x.mT))
        else:
            weight_grad.copy_(multiply_batches(x, gradient.mT).mT)
        if self.is_first:
            return x
        gradient = weight.mT * gradient if outputs == 1 else multiply_batches(weight.mT, gradient)
        return gradient.view(members, -1, rows) if batch_count > members else gradient


def _get_segment_views(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    bias = bias.flatten(0, 1)
    return weight.view(*bias.shape[:2], -1), bias


class Dense(Affine):
    """A fully connected layer.

    Args:
        inputs: The number of input columns.
        outputs: The number of output columns.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import Dense
        >>> Dense(6, 2)(torch.ones(50, 6)).shape
        torch.Size([50, 2])
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(1, inputs, outputs)


class SparseDense(Dense):
    """A fully connected layer whose penalty is `strength` times the sum of absolute weights."""

    needs_autograd = True
    strength: Tensor

    def __init__(self, inputs: int, outputs: int, strength: float) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("strength", torch.tensor([float(strength)]))

    def compute_penalty(self) -> Tensor:
        return self.strength * self.weight.abs().sum((1, 2, 3))


class Sum(Affine):
    """The weighted sum of all of an additive layer's outputs: a network's forecast.

    Args:
        width: The number of columns per segment.
        segments: The number of segments.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import Sum
        >>> Sum(4, segments=3)(torch.ones(50, 12)).shape
        torch.Size([50, 1])
    """

    def __init__(self, width: int, *, segments: int) -> None:
        super().__init__(1, segments * width, 1)
        # A row for each segment, so that a narrow member can be padded to a stack's width.
        self.weight = nn.Parameter(self.weight.detach().view(1, 1, segments, width))


class Additive(Affine):
    """A separate linear map for each segment of columns; segments do not interact.

    Args:
        inputs: The input width of each segment, as a list or one number for all.
        outputs: The output width of each segment, in the same form.
        segments: The number of segments, if neither width is a list.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import Additive
        >>> Additive([1, 2], [4, 3])(torch.ones(50, 3)).shape
        torch.Size([50, 7])
        >>> Additive(1, 4, segments=20)(torch.ones(50, 20)).shape
        torch.Size([50, 80])
    """

    def __init__(
        self, inputs: int | Sequence[int], outputs: int | Sequence[int], *, segments: int = 1
    ) -> None:
        lengths = [len(widths) for widths in (inputs, outputs) if isinstance(widths, Sequence)]
        if len(set(lengths)) > 1:
            raise UserError("Additive got {} input widths but {} output widths.".format(*lengths))
        segments = lengths[0] if lengths else segments
        input_widths = torch.as_tensor(inputs).expand(segments)
        output_widths = torch.as_tensor(outputs).expand(segments)
        if segments < 1 or min(input_widths.min(), output_widths.min()) < 1:
            raise UserError("Additive needs at least one segment, and widths of 1 or more.")
        super().__init__(segments, int(input_widths.max()), int(output_widths.max()))
        self.needs_autograd = len(input_widths.unique()) > 1 or len(output_widths.unique()) > 1
        if self.needs_autograd:
            # Unequal segments are padded to the widest; these index the unpadded columns.
            self.input_indices = _compute_padded_indices(input_widths)
            self.output_indices = _compute_padded_indices(output_widths)
            rescale = (input_widths.max() / input_widths).sqrt().view(1, -1, 1, 1)
            self.weight.data *= rescale
            self.bias.data *= rescale

    def transform(self, x: Tensor, training: bool) -> Tensor:
        if not self.needs_autograd:
            return super().transform(x, training)
        members, segments, _, inputs = self.weight.shape
        padded = x.new_zeros(members, segments * inputs, x.shape[2])
        padded[:, self.input_indices] = x
        return super().transform(padded, training)[:, self.output_indices]


def _compute_padded_indices(widths: Tensor) -> list[int]:
    return (torch.arange(int(widths.max())) < widths[:, None]).flatten().nonzero()[:, 0].tolist()
