"""The five layers that end an additive network, fused for training on a CPU."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from gfbacktest.nets.layers import Additive, Layer, Leaky, Sum
from gfbacktest.nets.piecewise import add_segment_outputs, allocate_table, compute_segment_gradients


class AdditiveHead(Layer):
    """Additive, Leaky, Additive, Leaky and Sum. Under autograd it calls them in turn."""

    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self.layers = layers

    def set_manual_backward(self, enabled: bool) -> None:
        super().set_manual_backward(enabled)
        if enabled:
            parameters = [parameter for layer in self.layers for parameter in layer.parameters()]
            self.weights, self.bias = _get_segment_arrays([p.detach() for p in parameters])
            gradients = [cast(Tensor, parameter.grad) for parameter in parameters]
            self.weight_grads, self.bias_grad = _get_segment_arrays(gradients)

    def transform(self, x: Tensor, training: bool) -> Tensor:
        if not self.uses_manual_backward:
            for layer in self.layers:
                x = layer.transform(x, training)
            return x
        (segments, first), second = self.weights[1].shape, self.weights[3].shape[1]
        self.table = allocate_table(segments, first, second, x.shape[2])
        # `view` raises for an input of the wrong width, which the kernels do not check.
        self.columns = x.contiguous().view(segments, x.shape[2]).numpy()
        out = self.bias.repeat(x.shape[2], 1)
        add_segment_outputs(self.columns, self.weights, self.table, out)
        return torch.from_numpy(out[:, None])

    def backward(self, x: Tensor, out: Tensor, gradient: Tensor) -> Tensor:
        out_grad = gradient.contiguous().numpy()[:, 0]
        out_grad.sum(1, keepdims=True, out=self.bias_grad)
        x_grad = compute_segment_gradients(
            self.columns, self.weights, self.table, out_grad, self.weight_grads
        )
        return torch.from_numpy(x_grad.reshape(x.shape))


def fuse_additive_head(layers: list[Layer]) -> list[Layer]:
    """Return `layers`, with the last five replaced by an `AdditiveHead` if they form one."""
    match layers:
        case [*body, Additive() as first, Leaky(), Additive() as second, Leaky(), Sum() as last]:
            _, segments, width, inputs = first.weight.shape
            is_aligned = second.weight.shape[1:] == (*last.weight.shape[2:], width)
            is_uniform = not (first.needs_autograd or second.needs_autograd)
            if inputs == 1 and last.weight.shape[2] == segments and is_aligned and is_uniform:
                return [*body, AdditiveHead(layers[-5:])]
    return layers


def _get_segment_arrays(tensors: list[Tensor]) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Return the segments' five parameters, a row per member and segment, and Sum's bias."""
    *parameters, bias = (tensor.numpy() for tensor in tensors)
    segment_count = tensors[0].shape[:2].numel()
    return tuple(p.reshape(segment_count, -1) for p in parameters), bias.reshape(-1, 1)
