import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from gfbacktest.learning.fitting.task import Task
from gfbacktest.nets import Additive, Leaky, Sum, start_epoch, total_penalty
from gfbacktest.nets.architectures import architecture
from gfbacktest.nets.data import TrainingData
from gfbacktest.nets.losses import SquaredError
from gfbacktest.nets.member import StackMember, group_into_stacks
from gfbacktest.nets.pruning import EARLY_PRUNING, STANDARD_PRUNING, run_successive_halving
from gfbacktest.nets.trainer import Trainer, train_members

NETWORKS = {
    "pca": {"blocks": "pca dense pca additive", "schedule": (3, 4)},
    "tracked": {"blocks": "pca dense pca additive", "schedule": (3, 4), "tracking": True},
    "soft": {"blocks": "spca dense spca additive", "freeze_after": 4},
    "selection": {"blocks": "spca select dense", "freeze_after": 4, "selected": 2},
    "dense": {"blocks": "dense bottleneck dense"},
}
parametrize_networks = pytest.mark.parametrize("sizes", NETWORKS.values(), ids=NETWORKS)


def make_data(strength=1.0, device="cpu"):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((160, 10)) * np.linspace(2, 0.3, 10)
    y = strength * np.abs(x[:, 0]) + 0.3 * rng.standard_normal(160)
    y = (y - y.mean()) / y.std()
    return TrainingData(Task(x[:120], y[:120], x[120:], y[120:], x[:0]), SquaredError(), device)


def make_member(sizes, seed=0, **training):
    torch.manual_seed(seed)
    network = architecture(
        10, factors=3, width=12, additive_width=3 + seed % 4, penalty=1 + seed, **sizes
    )
    return StackMember(network, **{"learning_rate": 0.01 * (1 + seed % 3)} | training)


def predict_validation(network, data):
    with torch.no_grad():
        return network(data.x_valid[0].T)


@parametrize_networks
def test_trainer_equals_an_ordinary_loop_with_autograd_and_adam(sizes):
    data, member = make_data(), make_member(sizes, weight_decay=0.1)
    network, errors = copy.deepcopy(member.network), []
    optimizer = torch.optim.AdamW(network.parameters(), member.learning_rate, weight_decay=0.1)
    for epoch in range(1, 9):
        start_epoch(network.train(), epoch)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(network(data.x[0].T), data.y[0].T)
        (loss + total_penalty(network)).backward()
        optimizer.step()
        errors.append(
            (predict_validation(network.eval(), data) - data.y_valid[0].T).square().mean().item()
        )
    train_members([member], data, last_epoch=8)
    assert member.validation_errors == pytest.approx(errors, rel=2e-4)


@parametrize_networks
@pytest.mark.parametrize("batch_size", [None, 40])
def test_a_stacks_members_equal_the_same_members_alone(sizes, batch_size):
    data = make_data()
    stacked, alone = (
        [make_member(sizes, seed, batch_size=batch_size, patience=3) for seed in range(3)]
        for _ in range(2)
    )
    assert len(group_into_stacks(stacked, data)) == 1
    paused = {}
    train_members(stacked, data, last_epoch=2)
    train_members(stacked, data, last_epoch=3, paused=paused)
    train_members(stacked, data, last_epoch=8, paused=paused)
    for stacked_member, single_member in zip(stacked, alone, strict=True):
        train_members([single_member], data, last_epoch=8)
        assert stacked_member.validation_errors == pytest.approx(
            single_member.validation_errors, rel=1e-3
        )
        actual = predict_validation(stacked_member.restore_best(), data)
        expected = predict_validation(single_member.restore_best(), data)
        torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


def test_members_with_different_segment_counts_are_not_padded_together():
    def build_network(width):
        return nn.Sequential(Additive(1, width, segments=10), Leaky(), Sum(2 * width, segments=5))

    assert (
        len(
            group_into_stacks(
                [StackMember(build_network(2)), StackMember(build_network(3))], make_data()
            )
        )
        == 2
    )


def test_early_stopping_restores_the_best_weights_and_axes():
    data = make_data(strength=0)
    member = make_member(NETWORKS["pca"] | {"schedule": range(300)}, patience=10)
    train_members([member], data, math.inf)
    assert member.epoch == len(member.validation_errors) == member.best_epoch + 10
    error = (predict_validation(member.restore_best(), data) - data.y_valid[0].T).square().mean()
    assert error.item() == pytest.approx(min(member.validation_errors), rel=1e-5)


@parametrize_networks
def test_a_diverging_member_does_not_affect_the_others(sizes):
    data, alone = make_data(), make_member(sizes)
    pair = [make_member(sizes), make_member(sizes, 1, learning_rate=1e30)]
    train_members(pair, data, last_epoch=6)
    train_members([alone], data, last_epoch=6)
    assert not math.isfinite(pair[1].validation_errors[-1])
    assert pair[0].validation_errors == pytest.approx(alone.validation_errors, rel=1e-3)


class InnerSizes(TorchDispatchMode):
    sizes = frozenset()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if operation == torch.ops.aten.bmm.default:
            self.sizes |= {arguments[0].shape[2]}
        return operation(*arguments, **keywords or {})


@pytest.mark.parametrize("name", ["soft", "tracked", "selection"])
def test_epochs_on_a_device_never_synchronize(name):
    """Tensors on the meta device have no values: reading one, or mixing in the CPU's, raises."""
    members = [make_member(NETWORKS[name], seed, batch_size=40) for seed in range(2)]
    train_members(members, make_data(), last_epoch=4)  # past the last eigendecomposition
    trainer = Trainer(members, make_data(device="meta"))
    with torch.no_grad(), InnerSizes() as inner:
        trainer.run(7)
    assert trainer.epoch == 7
    assert min(inner.sizes) > 1  # on a GPU a size of 1 would need a C compiler
    with pytest.raises(RuntimeError, match="meta"):
        trainer.stack.best_error[0].item()


@pytest.mark.parametrize(("strength", "pruned"), [(0, True), (1, False)])
@pytest.mark.parametrize("rules", [STANDARD_PRUNING, EARLY_PRUNING])
def test_trials_are_pruned_only_when_the_signal_is_weak(strength, pruned, rules):
    group = [make_member(NETWORKS["soft"], seed, epochs=80) for seed in range(8)]
    run_successive_halving([group], make_data(strength), rules)
    assert any(not member.is_finished for member in group) == pruned
