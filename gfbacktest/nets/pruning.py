"""Successive halving: trials train together, and only the best continue past each checkpoint.

It saves time when the signal is weak, as in daily returns, because most epochs then come after the
best one. With a strong signal, trials that start slowly often finish best, so none is pruned.
"""

import math
from dataclasses import dataclass
from itertools import chain

from gfbacktest.nets.data import TrainingData
from gfbacktest.nets.member import StackMember
from gfbacktest.nets.trainer import PausedTrainers, train_members

FITTED_ERROR_RATIO = 0.98  # fitted: the training error is below this share of the label's variance
STRONG_SIGNAL_ERROR_RATIO = 0.8  # of the validation error to that of a zero forecast
MIN_STALL_EPOCH = 50  # before this epoch, the layers' schedules can delay improvement


@dataclass(frozen=True)
class PruningRules:
    checkpoints: dict[int, int]  # epoch: the maximum number of a group's trials that continue
    max_unfitted_trials: int  # the maximum while no trial is fitted, since ranks are then noise
    max_error_increase: float  # over the best validation error, relative to a zero forecast's
    rate_exponent: float  # breaks near ties in favour of the higher learning rate
    max_stall_epochs: float = math.inf  # since the best epoch, tested at checkpoints


STANDARD_PRUNING = PruningRules(
    {6: 6, 12: 5, 18: 3, 28: 3, 40: 2, 58: 2, 80: 2, 110: 1, 150: 1}, 3, 0.2, 0.02
)
# For wide networks, whose trials can be ranked sooner. Tuned on replays of unpruned trials.
EARLY_PRUNING = PruningRules(
    {3: 4, 11: 3, 26: 2, 40: 2, 58: 2, 75: 1, 100: 1, 125: 1, 150: 1}, 4, 0.1, 0.04, 20
)


def run_successive_halving(
    groups: list[list[StackMember]], data: TrainingData, rules: PruningRules = STANDARD_PRUNING
) -> None:
    """Train on squared error, pruning within each group. A group of one is never pruned."""
    zero_error = float(data.y_valid.square().mean())
    fitted_error = FITTED_ERROR_RATIO * float(data.y.var(correction=0))

    def should_stop(member: StackMember) -> bool:
        increase = min(member.validation_errors[-3:]) - member.best_error
        # Errors also fluctuate in the first epochs, before the member is fitted.
        is_fitted = max(member.training_errors[-3:]) < fitted_error
        is_stalled = member.epoch - member.best_epoch >= rules.max_stall_epochs
        is_overfitted = is_fitted and increase > rules.max_error_increase * zero_error
        return is_overfitted or (is_stalled and member.epoch >= MIN_STALL_EPOCH)

    def select_survivors(members: list[StackMember], max_count: int) -> list[StackMember]:
        if not any(min(member.training_errors) < fitted_error for member in members):
            max_count = min(max_count, rules.max_unfitted_trials)
        survivors = [member for member in members if not should_stop(member)]
        survivors.sort(key=lambda m: m.best_error / m.learning_rate**rules.rate_exponent)
        return survivors[:max_count]

    def is_exempt(group: list[StackMember]) -> bool:
        best_error = min(member.best_error for member in group)
        return len(group) == 1 or best_error < STRONG_SIGNAL_ERROR_RATIO * zero_error

    running = [[] if is_exempt(group) else group for group in groups]
    paused: PausedTrainers = {}
    for epoch, max_count in rules.checkpoints.items():
        train_members(list(chain(*running)), data, epoch, paused)
        running = [
            [] if is_exempt(group) else select_survivors(members, max_count)
            for group, members in zip(groups, running, strict=True)
        ]
    train_members(list(chain(*running)), data, math.inf, paused)
    # Members pruned at different epochs can be stacked once they reach the same epoch.
    resumed = list(chain(*filter(is_exempt, groups)))
    for last_epoch in (*sorted({member.epoch for member in resumed}), math.inf):
        train_members(resumed, data, last_epoch)
