import copy

import numpy as np
import pytest
import torch
from torch import nn

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.task import RowMetadata, Task
from gfbacktest.nets import Dense, NetworkRegressor, architecture
from gfbacktest.nets.data import TrainingData
from gfbacktest.nets.losses import NetSharpe, SquaredError, make_loss
from gfbacktest.nets.member import StackMember
from gfbacktest.nets.trainer import Trainer, train_members


def make_rows(dates, assets):
    date, asset = np.divmod(np.arange(dates * assets), assets)
    return RowMetadata(date, asset, np.ones(len(date)))


def make_task(x, y, rows, valid):
    return Task(x, y, x[:valid], y[:valid], x[:0], rows_train=rows, rows_valid=rows[:valid])


def test_the_sharpe_loss_charges_each_assets_own_trades():
    """A label over volatility, a standardised zero, an asset with a gap and one that lists late."""
    rng = np.random.default_rng(0)
    output, label = rng.standard_normal((2, 30, 3))
    volatility, listed = rng.uniform(0.005, 0.02, (30, 3)), np.ones((30, 3), bool)
    listed[10:13, 0] = listed[:20, 2] = False
    weights = np.where(listed, np.tanh(output) / volatility, np.nan)
    traded = np.nan_to_num(np.abs(np.diff(weights, axis=0, prepend=np.nan)))
    net = (weights * (label - 0.3) * volatility - 25e-4 * traded)[listed]

    rows = RowMetadata(*np.nonzero(listed), volatility[listed])
    task = make_task(output[listed][:, None], label[listed], rows, listed.sum())
    data = TrainingData(task, NetSharpe(cost_bps=25, label_zero=0.3))
    assert data.loss(data.x_valid, data.y_valid).item() == pytest.approx(
        -net.mean() / net.std(), rel=1e-4
    )


@pytest.mark.parametrize("loss", ["mae", "huber", "sharpe", nn.L1Loss()])
def test_the_trainer_follows_autograd_for_every_loss(loss):
    x, y = np.hsplit(np.random.default_rng(0).standard_normal((80, 5)), [4])
    data = TrainingData(make_task(x, y[:, 0], make_rows(80, 1), 80), make_loss(loss, 500, 0.1))
    torch.manual_seed(0)
    member = StackMember(architecture(4, "dense", width=6), learning_rate=0.01)
    network, expected = copy.deepcopy(member.network), []
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(6):
        optimizer.zero_grad()
        value = data.loss(network(data.x[0].T).T[None], data.y)
        value.backward()
        optimizer.step()
        expected.append(value.item())
    train_members([member], data, last_epoch=6)
    assert member.training_errors == pytest.approx(expected, rel=1e-3)


def test_costs_turn_the_sharpe_loss_from_a_fast_signal_to_a_slow_one():
    rng = np.random.default_rng(0)
    fast, slow = rng.standard_normal((400, 20)), rng.standard_normal((8, 20)).repeat(50, axis=0)
    x = np.c_[fast.ravel(), slow.ravel()]
    returns = 0.001 * x.sum(axis=1) + 0.01 * rng.standard_normal(len(x))

    def fit_slopes(cost_bps):
        model = NetworkRegressor(nn.Sequential(Dense(2, 1)), 0.05, epochs=20, anneal=True)
        model.set_params(loss="sharpe", cost_bps=cost_bps, random_state=0)
        forecast = model.fit(x, returns, rows=make_rows(400, 20)).predict(x)
        return np.linalg.lstsq(x, forecast)[0]

    assert fit_slopes(0) == pytest.approx([0.001, 0.001], rel=0.35)  # forecasts are in return units
    fast_slope, slow_slope = fit_slopes(30)
    assert abs(fast_slope) < 0.25 * slow_slope


def test_the_median_comes_from_the_absolute_error():
    y = np.random.default_rng(0).exponential(size=1000)
    model = NetworkRegressor(nn.Linear(1, 1), 0.05, loss="mae", random_state=0)
    model.fit(np.zeros((1000, 1)), y, np.zeros((1000, 1)), y)
    assert model.predict([[0.0]]) == pytest.approx(np.median(y), abs=0.02)


def test_an_unknown_or_searched_loss_is_refused():
    x = np.eye(10)
    with pytest.raises(UserError, match="Did you mean 'sharpe'"):
        NetworkRegressor(architecture, loss="sharp").fit(x, x[0])
    trials = [NetworkRegressor(architecture, loss=loss) for loss in ("mse", "mae")]
    with pytest.raises(UserError, match="cannot be searched"):
        trials[0].fit_together([trials], x, x[0], x, x[0])


def test_a_pass_over_a_panel_sees_each_row_once_in_batches_that_stop_growing(monkeypatch):
    monkeypatch.setattr("gfbacktest.nets.data.EPOCH_ROWS", (50, 200))
    monkeypatch.setattr("gfbacktest.learning.fitting.panel.BLOCK_ROWS", 200)
    batches, compute_activations = [], Trainer._compute_activations

    def record_activations(trainer, x, training):
        batches.append((x[0, 0].tolist(), training))
        return compute_activations(trainer, x, training)

    monkeypatch.setattr(Trainer, "_compute_activations", record_activations)
    for dates in (200, 800):
        batches.clear()
        x = np.arange(10.0 * dates)[:, None]
        data = TrainingData(make_task(x, 0 * x[:, 0], make_rows(dates, 10), 500), SquaredError())
        train_members(
            [StackMember(architecture(1, "pca dense", width=2))], data, last_epoch=dates // 20
        )
        assert max(len(rows) for rows, _ in batches) == 200
        trained = [row for rows, training in batches if training for row in rows]
        assert sorted(trained) == x[:, 0].tolist()
