"""Several networks as one: their tensors concatenated along a leading member axis."""

import torch
from torch import Tensor

from gfbacktest.nets.adam import Adam
from gfbacktest.nets.layers import Layer
from gfbacktest.nets.member import StackMember, Tensors, bind_tensors

MAX_AVERAGING_SPAN = 500  # steps


class Stack:
    """The members' state, bound to the first member's modules.

    All parameters are views of one vector, so an Adam step or a copy of the best weights takes a
    few operations for any network.
    """

    def __init__(self, members: list[StackMember], device: str) -> None:
        self.members, self.device, self.network = members, device, members[0].network
        state, best = self._gather_tensors("state"), self._gather_tensors("best_state")
        self.shapes = {name: state[name].shape for name in members[0].trainable_names}
        self.weights, self.best_weights = self._flatten(state), self._flatten(best)
        self.gradient = torch.zeros_like(self.weights)
        self.best_error, self.best_epoch = (
            self._gather_scalars("best_error"),
            self._gather_scalars("best_epoch"),
        )

        untrained = {
            name: tensor.clone() for name, tensor in state.items() if name not in self.shapes
        }
        self.best_untrained_state = {name: best[name] for name in untrained}
        if device != "cpu":
            self.network.to(device)
        bind_tensors(self.network, untrained | self._unflatten(self.weights))
        self.parameters = dict(self.network.named_parameters())
        for name, gradient in self._unflatten(self.gradient).items():
            self.parameters[name].grad = gradient

        indices, count = torch.arange(len(members), device=device)[:, None], len(members)
        index_blocks = [
            indices.expand(-1, shape.numel() // count) for shape in self.shapes.values()
        ]
        self.member_indices = torch.cat([block.flatten() for block in index_blocks])  # per weight
        self.adam = self._create_optimizer()

    def freeze_learning_rates(self) -> None:
        """Zero the learning rate of frozen parameters, which momentum would keep moving."""
        for name, rates in self._unflatten(self.adam.learning_rates).items():
            if not self.parameters[name].requires_grad:
                rates.zero_()

    def update_average(self) -> None:
        """Update the best weights as a moving average, for training without validation rows."""
        # Early on, the average spans a fixed share of the steps, so the initial weights fade out.
        span = min(1 + self.adam.step_count / 4, MAX_AVERAGING_SPAN)
        self.best_weights.lerp_(self.weights, 1 / span)

    def update_best_state(
        self, improved: Tensor, error: Tensor, epoch: int, is_averaged: bool
    ) -> None:
        """Copy the current state to the best state for members where `improved` is true."""

        def select_improved(new: Tensor, old: Tensor) -> Tensor:
            return new.where(improved.view([-1, *[1] * new.dim()][: new.dim()]), old)

        self.best_error = select_improved(error, self.best_error)
        self.best_epoch.masked_fill_(improved, epoch)
        if not is_averaged:
            self.best_weights = self.weights.where(improved[self.member_indices], self.best_weights)
        self.best_untrained_state = {
            name: select_improved(tensor, self.best_untrained_state[name])
            for name, tensor in self._get_untrained_state().items()
        }

    def write_back(self) -> None:
        """Copy each member's slice of the stacked state back to it."""
        tensors = {
            "state": self._get_untrained_state() | self._unflatten(self.weights),
            "best_state": self.best_untrained_state | self._unflatten(self.best_weights),
            "momentum": self._unflatten(self.adam.momentum),
            "velocity": self._unflatten(self.adam.velocity),
        }
        for attribute, stacked in tensors.items():
            for member, member_state in zip(
                self.members, _unstack_padded(stacked, self.members), strict=True
            ):
                setattr(member, attribute, member_state)
        bests = zip(self.best_error.tolist(), self.best_epoch.long().tolist(), strict=True)
        for member, best in zip(self.members, bests, strict=True):
            (member.best_error, member.best_epoch), member.step_count = best, self.adam.step_count

    def _create_optimizer(self) -> Adam:
        rates = self._gather_scalars("learning_rate")[self.member_indices]
        for path, layer in self.network.named_modules():
            if isinstance(layer, Layer) and layer.learning_rate_scale != 1:
                for name, _ in layer.named_parameters(path):
                    self._unflatten(rates)[name].mul_(layer.learning_rate_scale)
        has_decay = any(member.weight_decay for member in self.members)
        decays = self._gather_scalars("weight_decay")[self.member_indices] if has_decay else None
        momentum, velocity = (
            self._flatten(self._gather_tensors(name)) for name in ("momentum", "velocity")
        )
        return Adam(rates, decays, momentum, velocity, self.members[0].step_count)

    def _get_untrained_state(self) -> Tensors:
        """Return the buffers and the untrainable parameters."""
        tensors = self.parameters | dict(self.network.named_buffers())
        return {name: tensors[name] for name in self.best_untrained_state}

    def _gather_scalars(self, attribute: str) -> Tensor:
        values = [float(getattr(member, attribute)) for member in self.members]
        return torch.tensor(values, device=self.device)

    def _gather_tensors(self, attribute: str) -> Tensors:
        stacked = _stack_padded([getattr(member, attribute) for member in self.members])
        return {name: tensor.to(self.device) for name, tensor in stacked.items()}

    def _flatten(self, tensors: Tensors) -> Tensor:
        return torch.cat([tensors[name].flatten() for name in self.shapes])

    def _unflatten(self, vector: Tensor) -> Tensors:
        sizes = [shape.numel() for shape in self.shapes.values()]
        parts = zip(self.shapes.items(), vector.split(sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}


def _stack_padded(states: list[Tensors]) -> Tensors:
    """The members' tensors, zero-padded to one shape and stacked."""
    if len(states) == 1:
        return states[0]
    stacked = {}
    for name in states[0]:
        parts = [tensors[name] for tensors in states]
        shape = map(max, zip(*(part.shape[1:] for part in parts), strict=True))
        stacked[name] = parts[0].new_zeros(len(parts), *shape)
        for index, part in enumerate(parts):
            _get_member_view(stacked[name], index, part).copy_(part)
    return stacked


def _unstack_padded(stacked: Tensors, members: list[StackMember]) -> list[Tensors]:
    """The inverse of `_stack_padded`."""
    stacked = {name: tensor.detach().cpu() for name, tensor in stacked.items()}
    if len(members) == 1:
        return [stacked]
    return [
        {
            name: _get_member_view(tensor, index, member.state[name])
            for name, tensor in stacked.items()
        }
        for index, member in enumerate(members)
    ]


def _get_member_view(stacked: Tensor, index: int, template: Tensor) -> Tensor:
    return stacked[(slice(index, index + 1), *map(slice, template.shape[1:]))]
