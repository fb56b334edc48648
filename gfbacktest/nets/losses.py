"""Training losses.

A loss takes forecasts as members x outputs x rows and targets as 1 x columns x rows, and returns
one value per member.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gfbacktest.errors import make_unknown_name_error
from gfbacktest.learning.fitting.task import RowMetadata

RowLoss = Callable[[Tensor, Tensor], Tensor]


class Loss:
    output_count = 1
    needs_dates = False  # the targets of a batch end in an indicator column for each of its dates
    run_length = 1  # the number of an asset's consecutive rows that a batch must keep together

    def __call__(self, forecast: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def build_targets(self, y: np.ndarray, rows: RowMetadata) -> np.ndarray:
        """Return the loss's inputs as rows x columns; `y` and `rows` are in training order."""
        return y[:, None]

    def compute_with_gradient(self, forecast: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and its gradient with respect to the forecasts."""
        with torch.inference_mode(False), torch.enable_grad():
            forecast = forecast.clone().requires_grad_()
            value = self(forecast, targets.clone())
            return value.detach(), torch.autograd.grad(value.sum(), forecast)[0]


class SquaredError(Loss):
    def __call__(self, forecast: Tensor, targets: Tensor) -> Tensor:
        return _compute_mean_square(forecast - targets)

    def compute_with_gradient(self, forecast: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        residual = forecast - targets
        return _compute_mean_square(residual), residual * (2 / residual.shape[2])


class AbsoluteError(Loss):
    def __call__(self, forecast: Tensor, targets: Tensor) -> Tensor:
        return (forecast - targets).abs().mean((1, 2))


class Huber(Loss):
    def __call__(self, forecast: Tensor, targets: Tensor) -> Tensor:
        targets = targets.expand_as(forecast)
        return torch.nn.functional.huber_loss(forecast, targets, reduction="none").mean((1, 2))


@dataclass(frozen=True)
class CallableLoss(Loss):
    function: RowLoss

    def __call__(self, forecast: Tensor, targets: Tensor) -> Tensor:
        return torch.stack([self.function(output[0], targets[0, 0]).mean() for output in forecast])


@dataclass(frozen=True)
class NetSharpe(Loss):
    """Minus the Sharpe ratio of the rows' returns after costs, for positions of tanh(forecast).

    A position is in the label's units, so a volatility-scaled label gives equal-risk positions.
    """

    cost_bps: float
    label_zero: float
    run_length = 32

    def __call__(self, forecast: Tensor, targets: Tensor) -> Tensor:
        position, (label, cost, previous_cost) = forecast[:, 0].tanh(), targets[0]
        traded = position * cost - position.roll(1, 1) * previous_cost
        # The first row of a batch has no previous position.
        net = position * label - torch.nn.functional.pad(traded[:, 1:].abs(), (1, 0))
        return -net.mean(1) / (net.var(1, correction=0) + 1e-12).sqrt()

    def build_targets(self, y: np.ndarray, rows: RowMetadata) -> np.ndarray:
        """The label, and the cost of a unit of this row's position and of the previous row's.

        Both costs are zero unless the previous row is the same asset's previous date. A label over
        n dates is charged n times the cost.
        """
        has_previous = np.append(False, (np.diff(rows.assets) == 0) & (np.diff(rows.dates) == 1))
        cost = rows.horizon * self.cost_bps / 1e4 / np.where(rows.units > 0, rows.units, np.inf)
        return np.column_stack(
            [y - self.label_zero, cost * has_previous, np.roll(cost, 1) * has_previous]
        )


def make_loss(loss: str | RowLoss, cost_bps: float, label_zero: float) -> Loss:
    if callable(loss):
        return CallableLoss(loss)
    losses = {
        "mse": SquaredError(),
        "mae": AbsoluteError(),
        "huber": Huber(),
        "sharpe": NetSharpe(cost_bps, label_zero),
    }
    if loss not in losses:
        raise make_unknown_name_error("loss", str(loss), losses)
    return losses[loss]


def _compute_mean_square(residual: Tensor) -> Tensor:
    if not residual.is_cpu:
        return residual.square().mean((1, 2))
    return torch.bmm(residual, residual.mT).view(-1) / residual.shape[2]
