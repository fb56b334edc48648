import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from gfbacktest.errors import UserError
from gfbacktest.nets import PCA, Additive, NetworkRegressor, SoftPCA
from gfbacktest.nets.architectures import architecture

RNG = np.random.default_rng(0)
FACTORS = RNG.standard_normal((400, 2)) * [2, 1]
X = FACTORS @ RNG.standard_normal((2, 12)) + 0.05 * RNG.standard_normal((400, 12))
Y = np.abs(FACTORS[:, 0]) - 1.6


class CustomNetwork(nn.Module):
    def __init__(self, inputs, width=16):
        super().__init__()
        self.front = SoftPCA(inputs, 4, freeze_after=20)
        self.middle = nn.Sequential(
            nn.Linear(4, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.05), PCA(width, 4)
        )
        self.back = Additive([1, 3], [2, 4])

    def forward(self, x):
        return self.back(self.middle(self.front(x))).sum(1)


def test_a_custom_module_learns_and_follows_its_schedules():
    model = NetworkRegressor(CustomNetwork, 0.02, epochs=150, random_state=0).fit(X[:300], Y[:300])
    assert model.score(X[300:], Y[300:]) > 0.9
    assert model.network_.front.frozen
    assert model.details()["explained_variance"][0]["epochs"][-3:] == [20, 30, 40]


def test_a_seed_is_reproducible_and_preserves_the_global_generator():
    state = torch.get_rng_state()
    first, same_seed, other_seed = (
        NetworkRegressor(CustomNetwork, epochs=5, random_state=seed).fit(X, Y).predict(X)
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, same_seed)
    assert not np.allclose(first, other_seed)
    assert torch.equal(state, torch.get_rng_state())


def test_a_given_module_is_left_untrained():
    network = nn.Sequential(nn.Linear(12, 1))
    before = network[0].weight.clone()
    model = NetworkRegressor(network, epochs=3).fit(X, Y)
    assert torch.equal(before, network[0].weight)
    assert not torch.equal(before, model.network_[0].weight)


def test_the_builders_arguments_are_parameters():
    model = NetworkRegressor(CustomNetwork).set_params(width=7, epochs=1)
    assert model.get_params()["width"] == model.fit(X, Y).network_.middle[0].out_features == 7
    with pytest.raises(ValueError, match="widht"):
        model.set_params(widht=3)


def test_the_additive_components_show_the_true_curve():
    model = NetworkRegressor(architecture, 0.02, random_state=0)
    model.set_params(blocks="pca additive", factors=1).fit(FACTORS[:, :1], Y)
    (curve,) = model.details()["components"]
    assert np.corrcoef(np.abs(curve["x"]), curve["y"])[0, 1] > 0.99


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NetworkRegressor(nn.Linear(12, 2)), "one output"),
        (NetworkRegressor(nn.Sequential(PCA(12, 1))), "nothing to train"),
        (NetworkRegressor(lambda inputs: None), "torch module"),
        (NetworkRegressor(CustomNetwork, epochs=0), "above zero"),
        (NetworkRegressor(nn.Linear(12, 1), learning_rate=1e30, epochs=3), "diverged"),
    ],
)
def test_invalid_parameters_raise_specific_errors(model, message):
    with pytest.raises(UserError, match=message):
        model.fit(X, Y)


@pytest.mark.parametrize(("blend", "blended"), [(0, 0), (1e9, 2)])
def test_the_best_trial_is_averaged_with_trials_within_blend(blend, blended):
    trials = [
        NetworkRegressor(CustomNetwork, epochs=3, blend=blend, random_state=seed)
        for seed in range(3)
    ]
    (errors,) = trials[0].fit_together([trials], X[:300], Y[:300], X[300:], Y[300:])
    separate = [
        NetworkRegressor(CustomNetwork, epochs=3, random_state=seed).fit(
            X[:300], Y[:300], X[300:], Y[300:]
        )
        for seed in np.argsort(errors)[: 1 + blended].tolist()
    ]
    expected = np.mean([model.predict(X) for model in separate], axis=0)
    assert trials[np.argmin(errors)].predict(X) == pytest.approx(expected, abs=1e-6)


def test_the_code_in_the_docs():
    docs = Path(__file__).parents[2] / "docs"
    page = "".join((docs / name).read_text("utf-8") for name in ("models.md", "networks.md"))
    names = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    assert names["error"] < 0.5 * names["labels"].var()
