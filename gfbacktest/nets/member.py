"""The training state of one network, and the grouping of networks into stacks."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn

from gfbacktest.nets.cross_section import CrossSectionalFactors, LinearSkip
from gfbacktest.nets.data import TrainingData
from gfbacktest.nets.date_batches import DateBatches
from gfbacktest.nets.factors import PCA, Selection, SoftPCA
from gfbacktest.nets.layers import Additive, Dense, Layer, Leaky, SparseDense, Sum

Tensors = dict[str, Tensor]
STACKABLE_LAYER_TYPES = {Additive, Dense, Leaky, PCA, Selection, SoftPCA, Sum}
STACKABLE_LAYER_TYPES |= {CrossSectionalFactors, LinearSkip, SparseDense}
MAX_CPU_ACTIVATIONS = 300_000  # stacking is faster only while a layer's output fits the CPU cache
MAX_GPU_ACTIVATIONS = 200_000_000


@dataclass(eq=False)
class StackMember:
    """One network with its training state, so that it can move between stacks."""

    network: nn.Module
    learning_rate: float = 3e-3
    weight_decay: float = 0.0
    batch_size: int | None = None
    epochs: int = 300
    patience: int = 100
    anneal: bool = False
    seed: int = 0
    epoch: int = 0
    step_count: int = 0
    best_error: float = float("inf")
    best_epoch: int = 0
    training_errors: list[float] = field(default_factory=list)
    validation_errors: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.layers = get_stackable_layers(self.network)
        parameters = self.network.named_parameters()
        self.trainable_names = [name for name, tensor in parameters if tensor.requires_grad]
        self.state = {name: tensor.detach() for name, tensor in get_tensors(self.network).items()}
        self.best_state = self.state
        self.momentum = self.velocity = {
            name: torch.zeros_like(self.state[name]) for name in self.trainable_names
        }

    @property
    def is_finished(self) -> bool:
        return self.epoch >= self.epochs or self.epoch - self.best_epoch >= self.patience

    @cached_property
    def max_width(self) -> int:
        widths = [tensor.numel() for name, tensor in self.state.items() if name.endswith("bias")]
        return max(widths, default=1)

    @cached_property
    def shape_key(self) -> object:
        """A key that is equal for networks that can share a stack.

        Additive widths may differ where all segments line up: units padded with zeros output zero
        and get no gradient, so they stay zero.
        """
        additive = [layer for layer in self.layers if isinstance(layer, Additive | Sum)]
        if not self.layers or any(layer.needs_autograd for layer in additive):
            return object()
        counts = {layer.weight.shape[2 if isinstance(layer, Sum) else 1] for layer in additive}
        return tuple(
            (type(layer), *counts) if layer in additive and len(counts) == 1 else repr(layer)
            for layer in self.layers
        )

    def restore_best(self) -> nn.Module:
        # The record of explained variance covers all of training, not just up to its best epoch.
        record = {name: tensor for name, tensor in self.state.items() if name.endswith("explained")}
        state = {name: tensor.clone() for name, tensor in (self.best_state | record).items()}
        bind_tensors(self.network, state)
        self.network.zero_grad()
        return self.network.eval()


def get_stackable_layers(network: nn.Module) -> list[Layer]:
    """Return the layers of a Sequential of distinct, trainable, stackable layers; otherwise []."""
    if type(network) is not nn.Sequential or len(set(network)) < len(network):
        return []
    is_stackable = all(type(layer) in STACKABLE_LAYER_TYPES for layer in network)
    is_trainable = all(parameter.requires_grad for parameter in network.parameters())
    return cast(list[Layer], list(network)) if is_stackable and is_trainable else []


def group_into_stacks(
    members: list[StackMember], data: TrainingData | DateBatches
) -> list[list[StackMember]]:
    """Group compatible members into stacks, within the device's limit on activations."""
    groups: dict[object, list[StackMember]] = {}
    for member in sorted(members, key=lambda member: member.max_width):
        settings = member.batch_size, member.epochs, member.patience, member.anneal, member.epoch
        groups.setdefault((member.shape_key, *settings), []).append(member)
    limit = MAX_CPU_ACTIVATIONS if data.device == "cpu" else MAX_GPU_ACTIVATIONS
    if isinstance(data, DateBatches):
        limit *= 4  # gathering a batch and looping over its dates cost the same for any stack size
    stacks = []
    for group in groups.values():
        batch_size = data.compute_batch_size(group[0].batch_size)
        size = max(limit // (group[-1].max_width * batch_size), 1)
        stacks += [group[start : start + size] for start in range(0, len(group), size)]
    return stacks


def get_tensors(network: nn.Module) -> Tensors:
    return dict(network.named_parameters()) | dict(network.named_buffers())


def bind_tensors(network: nn.Module, tensors: Tensors) -> None:
    """Make the network compute with these tensors, without copying them."""
    for name, tensor in tensors.items():
        path, _, attribute = name.rpartition(".")
        module = network.get_submodule(path)
        if isinstance(parameter := getattr(module, attribute), nn.Parameter):
            parameter.data = tensor
        else:
            setattr(module, attribute, tensor)
