"""The trainer: Adam with early stopping, for a stack of members."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.panel import split_into_blocks
from gfbacktest.nets.additive_head import fuse_additive_head
from gfbacktest.nets.cross_section import find_cross_sectional_layers, split_by_date
from gfbacktest.nets.data import TrainingData
from gfbacktest.nets.date_batches import DateBatch, DateBatches
from gfbacktest.nets.layers import Layer, backpropagate, total_penalty
from gfbacktest.nets.member import StackMember, group_into_stacks
from gfbacktest.nets.stack import Stack

EPOCHS_BETWEEN_SYNCS = 25  # reading a result makes the host wait for a GPU
PausedTrainers = dict[tuple[StackMember, ...], "Trainer"]


def train_members(
    all_members: list[StackMember],
    data: TrainingData | DateBatches,
    last_epoch: float,
    paused: PausedTrainers | None = None,
) -> None:
    """Train each member up to `last_epoch`, or until it stops early.

    `paused` caches the trainers between calls, for stacks whose members do not change.
    """
    pending = [m for m in all_members if not m.is_finished and m.epoch < last_epoch]
    paused = {} if paused is None else paused
    previous = paused.copy()
    paused.clear()
    for members in group_into_stacks(pending, data):
        with _seed_generators(members[0].seed + members[0].epoch, data.device), torch.no_grad():
            trainer = previous.get(tuple(members)) or Trainer(members, data)
            trainer.run(min(last_epoch, members[0].epochs))
            trainer.write_back()
        if last_epoch < members[0].epochs:
            paused[tuple(members)] = trainer


@contextlib.contextmanager
def _seed_generators(seed: int, device: str) -> Iterator[None]:
    """Seed torch for layers such as dropout, and restore the caller's generator state on exit."""
    on_gpu = device == "cuda"
    with torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []):
        (torch.cuda if on_gpu else torch.default_generator).manual_seed(seed)
        yield


class Trainer:
    """Runs the epochs of one stack, using the first member's network and settings."""

    def __init__(self, members: list[StackMember], data: TrainingData | DateBatches) -> None:
        self.stack, self.data, self.template = Stack(members, data.device), data, members[0]
        self.network, self.epoch = self.template.network, self.template.epoch
        self.all_layers = [m for m in self.network.modules() if isinstance(m, Layer)]
        self.frozen_count, self.uses_manual_backward = 0, False
        # Allocated once: small tensors kept from each epoch would fragment the heap.
        self.errors = self.stack.weights.new_empty(self.template.epochs, 2, len(members))
        # The layers still in training, and their inputs. A frozen layer's output is computed once,
        # except on a panel, where keeping it would take memory proportional to the row count.
        self.layers, self.frozen_layers = list(self.template.layers), list[Layer]()
        if data.device == "cpu":
            self.layers = fuse_additive_head(self.layers)
            self.all_layers += [layer for layer in self.layers if layer not in self.all_layers]
        self.cross_sectional_layers = find_cross_sectional_layers(self.network)
        self.is_averaged = isinstance(data, DateBatches) and data.valid is None
        if isinstance(data, TrainingData):
            self.x, self.x_valid = (
                self._expand_to_members(data.x),
                self._expand_to_members(data.x_valid),
            )

    def run(self, last_epoch: float) -> None:
        stack, on_cpu = self.stack, self.data.device == "cpu"
        while self.epoch < last_epoch:
            self._begin_epoch()
            training_error = self._train_epoch()
            error = training_error if self.is_averaged else self._validate()
            torch.stack((training_error, error), out=self.errors[self.epoch - 1])
            improved = error.isfinite() if self.is_averaged else error < stack.best_error
            if (min_best_epoch := self.epoch - self.template.patience) > 0:
                running = stack.best_epoch >= min_best_epoch
                if (on_cpu or self.epoch % EPOCHS_BETWEEN_SYNCS == 0) and not running.any():
                    break
                improved &= running
            if not on_cpu or any(improved.tolist()):
                stack.update_best_state(improved, error, self.epoch, self.is_averaged)

    def write_back(self) -> None:
        self._set_manual_backward(False)
        self.stack.write_back()
        curves = self.errors[self.template.epoch : self.epoch].permute(2, 1, 0).tolist()
        for member, (training, validation) in zip(self.stack.members, curves, strict=True):
            # The epochs after a member's own early stop do not count.
            member.epoch = min(self.epoch, member.best_epoch + member.patience)
            member.training_errors = (member.training_errors + training)[: member.epoch]
            member.validation_errors = (member.validation_errors + validation)[: member.epoch]

    def _begin_epoch(self) -> None:
        self.epoch += 1
        if self.template.anneal:
            self.stack.adam.learning_rate_scale = 1 - (self.epoch - 1) / self.template.epochs
        if self.layers:
            self.layers[0].is_first = True
        for layer in self.all_layers:
            layer.begin_epoch(self.epoch)
        if self.layers and self.epoch == 1:
            self.layers[0].initialize_from_spectrum(self.data.spectrum)
        while len(self.layers) > 1 and self.layers[0].frozen:
            layer = self.layers.pop(0)
            if self.data.is_panel:
                self.frozen_layers.append(layer)
            else:
                self.x, self.x_valid = (layer.transform(x, False) for x in (self.x, self.x_valid))
            self.layers[0].is_first = True
            self.layers[0].begin_epoch(self.epoch)
        if (frozen_count := sum(layer.frozen for layer in self.all_layers)) != self.frozen_count:
            self.frozen_count = frozen_count
            self.stack.freeze_learning_rates()

    def _train_epoch(self) -> Tensor:
        """Return each member's mean loss over the epoch's batches."""
        if isinstance(self.data, DateBatches):
            date_batches = self.data.iter_training_batches(self.epoch, self.template.batch_size)
            return self._compute_mean_error(self._train_batch, date_batches)
        x, y = self.data.get_epoch_rows(self.epoch)
        x = self._expand_to_members(x) if self.data.is_panel else self.x
        if (size := self.data.compute_batch_size(self.template.batch_size)) >= x.shape[2]:
            return self._train_batch(x, y)
        if any(layer.needs_all_rows for layer in self.all_layers):
            self._train_batch(x, y)
        batches = self.data.split_batches(x, y, size, self.epoch)
        return torch.stack([self._train_batch(*batch) for batch in batches]).mean(0)

    def _compute_mean_error(
        self, compute_error: Callable[[Tensor, Tensor], Tensor], batches: Iterator[DateBatch]
    ) -> Tensor:
        total, row_count = torch.zeros_like(self.stack.best_error), 0
        for x, y, date_sizes in batches:
            with split_by_date(self.cross_sectional_layers, date_sizes):
                total.add_(compute_error(self._expand_to_members(x), y), alpha=x.shape[2])
            row_count += x.shape[2]
        return total / row_count

    def _expand_to_members(self, x: Tensor) -> Tensor:
        return x.expand(len(self.stack.members), -1, -1)

    def _train_batch(self, x: Tensor, y: Tensor) -> Tensor:
        is_manual = bool(self.layers) and not any(layer.needs_autograd for layer in self.layers)
        self._set_manual_backward(is_manual)
        error = self._run_manual_backward(x, y) if is_manual else self._run_autograd(x, y)
        self.stack.adam.step(self.stack.weights, self.stack.gradient)
        if self.is_averaged:
            self.stack.update_average()
        return error

    def _run_manual_backward(self, x: Tensor, y: Tensor) -> Tensor:
        with torch.inference_mode():
            activations = self._compute_activations(x, True)
            error, gradient = self.data.loss.compute_with_gradient(activations[-1], y)
            backpropagate(self.layers, activations, gradient)
            return error

    def _run_autograd(self, x: Tensor, y: Tensor) -> Tensor:
        self.stack.gradient.zero_()
        with torch.enable_grad():
            error = self.data.loss(self._compute_activations(x, True)[-1], y)
            loss = error.sum() + total_penalty(self.network)
        if loss.requires_grad:
            loss.backward()
        return error.detach()

    def _validate(self) -> Tensor:
        def compute_error(x: Tensor, y: Tensor) -> Tensor:
            return self.data.loss(self._compute_activations(x, False)[-1], y)

        # A user's own module may keep tensors, and those of inference mode cannot be trained on.
        with torch.inference_mode() if self.layers else torch.no_grad():
            if isinstance(self.data, DateBatches):
                return self._compute_mean_error(compute_error, self.data.iter_validation_batches())
            x = self.x_valid
            if not self.data.is_panel:
                return compute_error(x, self.data.y_valid)
            blocks = split_into_blocks(x.shape[2])
            outputs = [self._compute_activations(x[:, :, block], False)[-1] for block in blocks]
            return self.data.loss(torch.cat(outputs, 2), self.data.y_valid)

    def _compute_activations(self, x: Tensor, training: bool) -> list[Tensor]:
        """The input and each layer's output, ending in the forecast: members x outputs x rows."""
        for layer in self.frozen_layers:
            x = layer.transform(x, False)
        activations = [x]
        for layer in self.layers:
            activations.append(layer.transform(activations[-1], training))
        if not self.layers:
            output = self.network.train(training)(x[0].T)
            activations.append(output.reshape(1, x.shape[2], -1).mT)
        if (count := activations[-1].shape[1]) != (expected := self.data.loss.output_count):
            outputs = "one output" if expected == 1 else f"{expected} outputs, one per horizon"
            raise UserError(f"A network must end in {outputs}, not {count}.")
        return activations

    def _set_manual_backward(self, enabled: bool) -> None:
        if enabled != self.uses_manual_backward:
            self.uses_manual_backward = enabled
            for layer in self.all_layers:
                layer.set_manual_backward(enabled)
