"""The cross-sectional layer, its loss and its batches, against reference implementations."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.task import RowMetadata, Task
from gfbacktest.nets import (
    PCA,
    CrossSectionalFactors,
    CrossSectionalRegressor,
    Dense,
    Leaky,
    LinearSkip,
    NetworkRegressor,
    build_cross_sectional_network,
)
from gfbacktest.nets.adam import BETAS
from gfbacktest.nets.correlation import Correlation
from gfbacktest.nets.date_batches import DateBatches
from gfbacktest.nets.member import StackMember
from gfbacktest.nets.trainer import train_members


def make_panel(date_count=60, asset_count=12, strength=1.0, seed=0):
    """The label is the mean of feature 1 among the assets with the same sign of feature 0."""
    rng = np.random.default_rng(seed)
    dates, assets = np.nonzero(rng.random((date_count, asset_count)) < 0.9)
    x = rng.standard_normal((len(dates), 3))
    x[:, 0] = np.sign(x[:, 0])
    signal = pd.Series(x[:, 1]).groupby([dates, x[:, 0]]).transform("mean").to_numpy()
    y = strength * signal + 0.1 * rng.standard_normal(len(x))
    return x, y, RowMetadata(dates, assets, np.ones(len(x)))


def make_regressor(**params):
    defaults = {"width": 16, "factors": 4, "additive_segments": 4, "ensemble_size": 2}
    model = CrossSectionalRegressor(horizons=(1,), epochs=2, learning_rate=0.02, random_state=0)
    return model.set_params(update_epochs=2, **defaults | params)


def test_the_layer_equals_its_definition_on_each_date_in_any_asset_order():
    layer, x = CrossSectionalFactors(5, 3).double(), torch.randn(2, 7, 5, dtype=torch.float64)
    for date, output in zip(x, layer(x), strict=True):
        loadings = layer.loading_map(date).softmax(1)
        factors = loadings.T @ date / loadings.sum(0)[:, None]
        expected = date + loadings @ layer.value_map(factors)
        torch.testing.assert_close(output, expected, atol=1e-5, rtol=0)
        torch.testing.assert_close(layer(date.flip(0)).flip(0), output)
    assert layer(x[0, :1]).shape == (1, 5)


@pytest.mark.parametrize("asset_count", [12, 80], ids=["unpadded", "padded"])
def test_the_gradients_of_a_stack_equal_autograd_on_each_date(asset_count):
    x, y, rows = make_panel(4, asset_count)
    y[::7] = np.nan
    data = DateBatches(Task(x, y, x[:0], y[:0], x[:0], rows_train=rows), Correlation((1, 3)))
    torch.manual_seed(0)
    members = [StackMember(build_cross_sectional_network(3, 2, 6, 3, 4)) for _ in range(2)]
    members[1].network[0].linear.weight.data.normal_()
    network, correlations = copy.deepcopy(members[1].network), []
    ((features, targets, sizes),) = data.iter_training_batches(1, None)
    dates = zip(features[0].T.split(sizes), targets[0].T.split(sizes), strict=True)
    for date_x, date_y in list(dates)[:4]:
        pairs = torch.cat([network(date_x), date_y[:, :2]], 1)[date_y[:, 2] > 0]
        correlations.append(torch.corrcoef(pairs.T).diagonal(2))
    (-torch.stack(correlations).mean()).backward()
    train_members(members, data, 1)
    for name, parameter in network.named_parameters():
        gradient = members[1].momentum[name] / (1 - BETAS[0])  # after one step
        torch.testing.assert_close(gradient, parameter.grad, atol=1e-7, rtol=1e-3)


def test_longer_horizons_sum_the_assets_own_later_labels():
    labels = np.random.default_rng(0).standard_normal((6, 5))
    labels[3, 1] = np.nan
    is_present = np.ones(labels.shape, bool)
    is_present[2, 0] = False
    rows = RowMetadata(*np.nonzero(is_present), np.ones(29), horizon=2)
    targets = Correlation((2,)).build_targets(labels[is_present], rows)
    frame = pd.DataFrame(labels).where(is_present)
    sums = frame + frame.shift(-2).fillna(0)

    def standardise(table):
        return table.sub(table.mean(axis=1), axis=0).div(table.std(axis=1, ddof=0), axis=0)

    expected = standardise(standardise(sums) + standardise(sums.rank(axis=1))).fillna(0)
    assert targets[:, 0] == pytest.approx(expected.to_numpy()[is_present])
    assert targets[:, 1].sum() == 28


def test_an_epoch_has_each_date_once_and_whole():
    x, y, rows = make_panel()
    task = Task(rows.dates[:, None] + 0.0, y, x[:0], y[:0], x[:0], rows_train=rows)
    batches = list(DateBatches(task, Correlation((1,))).iter_training_batches(1, None))
    assert {len(batch.date_sizes) for batch in batches} == {4}
    assert sorted(torch.cat([batch.x.flatten() for batch in batches])) == rows.dates.tolist()
    sample = DateBatches(task, Correlation((1,)), epoch_date_count=6).iter_training_batches(1, None)
    assert (torch.cat([batch.x.flatten() for batch in sample]).unique().diff() == 10).all()


def test_only_the_factor_layer_learns_what_other_assets_reveal():
    training, (x, y, rows) = make_panel(400), make_panel(seed=1)
    with_layer, without = (make_regressor(factors=count).fit(*training) for count in (4, 0))
    relative = y - pd.Series(y).groupby(rows.dates).transform("mean")
    assert np.corrcoef(with_layer.predict(x, rows), relative)[0, 1] > 0.6
    assert np.corrcoef(without.predict(x, rows), relative)[0, 1] < 0.4
    details = with_layer.details()
    assert details["importance"]["2"] < 0.1 < details["importance"]["1"]
    assert next(iter(details["factors"][0]["features"])) == "0"


@pytest.mark.parametrize("activation", [Leaky, nn.Tanh])
def test_a_custom_network_trains_and_validates_on_whole_dates(activation):
    torch.manual_seed(0)
    layers = Dense(3, 12), activation(), CrossSectionalFactors(12, 3), Dense(12, 1)
    (x, y, rows), model = make_panel(150), NetworkRegressor(nn.Sequential(*layers), 0.02, epochs=6)
    forecast = model.fit(x, y, rows=rows).predict(x, rows)
    assert model.score(x, y) < 0.5 < 1 - np.var(y - forecast) / y.var()
    is_valid = rows.dates >= 120
    error = np.mean((forecast - y)[is_valid] ** 2)
    assert min(model.details()["curves"]["validation"]) == pytest.approx(error, rel=1e-4)
    assert np.array_equal(model.predict(x[rows.dates == 7]), forecast[rows.dates == 7])


def test_a_warm_start_continues_after_pickling_and_costs_only_the_new_dates():
    x, y, rows = make_panel(80)
    stop = rows.dates.searchsorted(60)
    model = make_regressor(warm_start=True).fit(x[:stop], y[:stop], rows[:stop])
    restored, epochs = pickle.loads(pickle.dumps(model)), []
    model.fit(x, y, rows, progress=lambda *counts: epochs.append(counts))
    assert np.array_equal(restored.fit(x, y, rows).predict(x, rows), model.predict(x, rows))
    assert epochs == [(1, 2), (2, 2)]
    assert model.members_[0].step_count == 2 * 80 / 4
    with pytest.raises(UserError, match="cannot end before"):
        model.fit(x[:stop], y[:stop], rows[:stop])


@pytest.mark.parametrize("slope", [0, 0.2])
def test_forecasts_are_scaled_by_out_of_sample_skill(slope):
    x, noise, rows = make_panel(400, 40, strength=0)
    y, model = 0.01 * (slope * x[:, 2] + 10 * noise), make_regressor(warm_start=True)
    x[::9, 0], y[::11] = np.nan, np.nan
    for stop in rows.dates.searchsorted([100, 400]):
        model.fit(x[:stop], y[:stop], rows[:stop])
    assert model.predict(x, rows).std() == pytest.approx(0.01 * slope, abs=2e-4 + 0.002 * slope)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_regressor(horizons=()), "integers above 0"),
        (make_regressor(learning_rate=0), "above zero"),
        (make_regressor(learning_rate=1e30), "diverged"),
        (CrossSectionalRegressor(nn.Linear(3, 1)), "3 outputs, one per horizon"),
        (NetworkRegressor(build_cross_sectional_network, loss="sharpe"), "consecutive dates"),
    ],
)
def test_invalid_parameters_raise_specific_errors(model, message):
    x, y, rows = make_panel(12)
    with pytest.raises(UserError, match=message):
        model.fit(x, y, rows=rows)


def test_rows_without_dates_and_unsupported_layers_are_refused():
    x, y, _ = make_panel(12)
    with pytest.raises(UserError, match="pooled=True"):
        NetworkRegressor(build_cross_sectional_network).fit(x, y)
    with pytest.raises(UserError, match="LinearSkip takes"):
        LinearSkip(3, 1, [PCA(3, 1)])
