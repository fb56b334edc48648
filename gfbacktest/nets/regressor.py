"""A scikit-learn regressor around any torch network."""

import copy
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.panel import BLOCK_ROWS, make_validated_task, split_into_blocks
from gfbacktest.learning.fitting.task import RowMetadata, Task
from gfbacktest.nets.architectures import architecture
from gfbacktest.nets.cross_section import find_cross_sectional_layers
from gfbacktest.nets.data import TrainingData
from gfbacktest.nets.date_batches import DateBatches, compute_date_slices
from gfbacktest.nets.inspection import describe_network
from gfbacktest.nets.losses import Loss, NetSharpe, RowLoss, SquaredError, make_loss
from gfbacktest.nets.member import StackMember
from gfbacktest.nets.pruning import EARLY_PRUNING, STANDARD_PRUNING, run_successive_halving
from gfbacktest.nets.trainer import train_members

MEMBER_SETTINGS = ("learning_rate", "weight_decay", "batch_size", "epochs", "patience", "anneal")


class NetworkEstimator(RegressorMixin, BaseEstimator):
    """Builds networks from `network`, and exposes a builder function's arguments as parameters."""

    uses_gpu = True
    network: nn.Module | Callable[..., nn.Module]
    random_state: Any
    details_: dict[str, Any]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in _list_parameter_names(type(self).__init__)}
        return (self._get_builder_params() if deep else {}) | params

    def set_params(self, **params: Any) -> Self:
        regressor_names = self.get_params(deep=False).keys() & params.keys()
        super().set_params(**{name: params.pop(name) for name in regressor_names})
        if names := [name for name in self._get_builder_params() if name in params]:
            builder_params = {name: params.pop(name) for name in names}
            self.network = functools.partial(self.network, **builder_params)
        return super().set_params(**params)  # raises for unknown parameters

    def details(self) -> dict[str, Any]:
        return self.details_

    def _get_builder_params(self) -> dict[str, Any]:
        if isinstance(self.network, nn.Module) or not callable(self.network):
            return {}
        if isinstance(self.network, functools.partial) and self.network.func is architecture:
            return ARCHITECTURE_DEFAULTS | self.network.keywords  # inspect.signature is slow
        return _get_builder_defaults(self.network)

    def _draw_seed(self) -> int:
        seed = self.random_state
        return seed if isinstance(seed, int) else check_random_state(seed).randint(2**31 - 1)

    def _build_network(self, feature_count: int, seed: int, **params: Any) -> nn.Module:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            if isinstance(self.network, nn.Module):
                network = copy.deepcopy(self.network)
            else:
                network = self.network(feature_count, **params)
        if not isinstance(network, nn.Module):
            raise UserError("The function that builds the network must return a torch module.")
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise UserError("The network has nothing to train: end it with a Dense or Sum layer.")
        return network


class NetworkRegressor(NetworkEstimator):
    """Trains a network with Adam and early stopping, applying its layers' schedules and penalties.

    Args:
        network: A module, or a function that builds one from the number of features. The
            function's other arguments are parameters of this regressor too, so a search can tune
            them.
        learning_rate: Adam's learning rate.
        weight_decay: Decoupled, as in AdamW.
        batch_size: Rows in a step. By default all of them, or an eighth of an epoch on a panel.
            With `CrossSectionalFactors`, a step takes whole dates, by default four, and an epoch
            covers all dates.
        epochs: The maximum number of epochs. On a panel an epoch covers an eighth of the rows, and
            at most about 32,768.
        patience: Training stops after this many epochs without a lower validation loss.
        prune: In a search on squared error, stop unpromising trials; "early" does so sooner.
        blend: In a search, average the winner with the trials of its batch whose validation loss
            is within this share of its own.
        random_state: The seed of the initial weights.
        loss: "mse", "mae", "huber", "sharpe", or a function of the tensors (forecast, label).
            "sharpe" maximises the Sharpe ratio, net of costs, of positions of tanh(output); the
            forecast is the position, scaled to the label by least squares.
        cost_bps: The cost that "sharpe" charges on the value traded, in basis points.
        anneal: Decay the learning rate linearly, to zero after the last epoch.

    Example:
        >>> from gfbacktest.nets import NetworkRegressor, architecture
        >>> X = np.random.default_rng(0).standard_normal((300, 3))
        >>> model = NetworkRegressor(architecture, 0.02, epochs=60, random_state=0)
        >>> model = model.set_params(blocks="dense", width=16).fit(X, np.abs(X[:, 0]))
        >>> model.score(X, np.abs(X[:, 0])) > 0.9
        True
    """

    def __init__(
        self,
        network: nn.Module | Callable[..., nn.Module],
        learning_rate: float = 3e-3,
        weight_decay: float = 0.0,
        batch_size: int | None = None,
        epochs: int = 300,
        patience: int = 100,
        prune: bool | Literal["early"] = True,
        blend: float = 0.0,
        random_state: Any = None,
        loss: str | RowLoss = "mse",
        cost_bps: float = 2.0,
        anneal: bool = False,
    ) -> None:
        self.network = network
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.patience = patience
        self.prune = prune
        self.blend = blend
        self.random_state = random_state
        self.loss = loss
        self.cost_bps = cost_bps
        self.anneal = anneal

    @property
    def reads_whole_dates(self) -> bool:
        """Whether a forecast may depend on the other rows of its date."""
        network = getattr(self, "network_", self.network)
        if isinstance(network, nn.Module):
            return bool(find_cross_sectional_layers(network))
        return getattr(network, "func", network) is not architecture

    def fit(
        self,
        X: Any,
        y: Any,
        X_val: Any = None,
        y_val: Any = None,
        rows: RowMetadata | None = None,
        rows_val: RowMetadata | None = None,
        label_zero: float = 0.0,
    ) -> Self:
        """Without validation rows, the last fifth of the dates is held out."""
        task = make_validated_task(self, X, y, X_val, y_val, rows, rows_val)
        self._fit_groups([[self]], task, "cpu", label_zero)
        if not hasattr(self, "network_"):
            raise UserError("Training diverged: standardise the data, or lower learning_rate.")
        return self

    def fit_together(
        self,
        groups: Sequence[Sequence[Self]],
        *arrays: np.ndarray,
        device: str = "cpu",
        rows: RowMetadata | None = None,
        rows_val: RowMetadata | None = None,
        label_zero: float = 0.0,
    ) -> list[list[float]]:
        """Train groups of trials as stacks on (x, y, x_valid, y_valid), and return their validation
        losses. Only the best trial of each group is marked as fitted.
        """
        x, y, x_valid, y_valid = arrays
        task = Task(x, y, x_valid, y_valid, x[:0], rows_train=rows, rows_valid=rows_val)
        return self._fit_groups(groups, task, device, label_zero)

    def predict(self, X: Any, rows: RowMetadata | None = None) -> np.ndarray:
        """A cross-sectional network forecasts each date of `rows`; without it, `X` is one date."""
        check_is_fitted(self, "network_")
        output = self._compute_output(validate_data(self, X, reset=False), rows)
        return self.label_zero_ + self.slope_ * output if self.loss == "sharpe" else output

    def _fit_groups(
        self, groups: Sequence[Sequence[Self]], task: Task, device: str, label_zero: float
    ) -> list[list[float]]:
        objectives = {(repr(trial.loss), trial.cost_bps) for group in groups for trial in group}
        if objectives != {(repr(self.loss), self.cost_bps)}:
            raise UserError("loss and cost_bps cannot be searched: they define the best trial.")
        loss = make_loss(self.loss, self.cost_bps, label_zero)
        feature_count = task.x_train.shape[1]
        members = [[trial._create_member(feature_count) for trial in group] for group in groups]
        all_members = [member for group in members for member in group]
        needs_dates = any(find_cross_sectional_layers(member.network) for member in all_members)
        data = (DateBatches if needs_dates else TrainingData)(task, loss, device)
        if self.prune and isinstance(loss, SquaredError) and isinstance(data, TrainingData):
            rules = EARLY_PRUNING if self.prune == "early" else STANDARD_PRUNING
            run_successive_halving(members, data, rules)
        else:
            train_members(all_members, data, math.inf)
        errors = [[member.best_error for member in group] for group in members]
        for trials, group, group_errors in zip(groups, members, errors, strict=True):
            if np.isfinite(min_error := min(group_errors)):
                max_error = min_error + self.blend * abs(min_error)
                blended = [member for member in group if member.best_error <= max_error]
                blended.sort(key=lambda member: member.best_error)
                trials[group_errors.index(min_error)]._store_fitted_networks(blended, task, loss)
        return errors

    def _compute_output(self, x: np.ndarray, rows: RowMetadata | None = None) -> np.ndarray:
        """The mean of the networks' outputs or, for the Sharpe loss, of their positions."""
        output = np.empty(len(x))
        blocks = split_into_blocks(len(x))
        if find_cross_sectional_layers(self.network_):
            blocks = compute_date_slices(rows) if rows else [slice(None)]
        for block in blocks:
            x_block = torch.tensor(np.ascontiguousarray(x[block]), dtype=self.dtype_)
            with torch.no_grad():
                networks = self.network_, *self.blended_
                outputs = torch.stack(
                    [network(x_block).reshape(len(x_block)) for network in networks]
                )
            output[block] = (outputs.tanh() if self.loss == "sharpe" else outputs).double().mean(0)
        return output

    def _create_member(self, inputs: int) -> StackMember:
        counts = self.epochs, self.patience, self.batch_size or 1
        if min(counts) < 1 or self.learning_rate <= 0:
            raise UserError("epochs, patience, batch_size and learning_rate must be above zero.")
        seed = self._draw_seed()
        network = self._build_network(inputs, seed)
        settings = {name: getattr(self, name) for name in MEMBER_SETTINGS}
        return StackMember(network, seed=seed, **settings)

    def _store_fitted_networks(self, members: list[StackMember], task: Task, loss: Loss) -> None:
        x = task.x_train
        # In float32 a row's forecast would depend, in its last digits, on the batch size.
        self.dtype_ = torch.float64 if members[0].layers else torch.float32
        networks = [member.restore_best().to(self.dtype_) for member in members]
        self.network_, *self.blended_ = networks
        self.n_features_in_ = x.shape[1]
        self.details_ = describe_network(members[0], x[:: 1 + len(x) // BLOCK_ROWS])
        if isinstance(loss, NetSharpe):
            position, self.label_zero_ = self._compute_output(x), loss.label_zero
            covariance = position @ (task.y_train - self.label_zero_)
            self.slope_ = max(covariance, 0) / (position @ position + 1e-12)


@functools.cache  # scikit-learn reads the signature on each call, several times per trial
def _list_parameter_names(constructor: Callable[..., None]) -> list[str]:
    return sorted(inspect.signature(constructor).parameters.keys() - {"self"})


def _get_builder_defaults(builder: Callable[..., nn.Module]) -> dict[str, Any]:
    _, *arguments = inspect.signature(builder).parameters.values()
    return {argument.name: argument.default for argument in arguments}


ARCHITECTURE_DEFAULTS = _get_builder_defaults(architecture)


def build_named_network(**params: Any) -> NetworkRegressor:
    """A regressor around `architecture`, with parameters of either."""
    return NetworkRegressor(architecture).set_params(**params)
