"""Training on a real GPU against the same on the CPU."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn

from gfbacktest.learning.fitting.deferred import build_estimator
from gfbacktest.learning.fitting.job import Job
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.task import RowMetadata, Task
from gfbacktest.models.catalog import networks
from gfbacktest.nets import PCA, Additive, CrossSectionalRegressor, NetworkRegressor, SoftPCA
from gfbacktest.nets.spectrum import Spectrum, compute_alignment
from gfbacktest.parallel.executor import ComputeOptions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

RNG = np.random.default_rng(0)
X = (
    RNG.standard_normal((3000, 30))
    * np.geomspace(3, 0.3, 30)
    @ np.linalg.qr(RNG.random((30, 30))).Q
)
Y = np.tanh(X[:, 0]) + 0.3 * RNG.standard_normal(3000)
PANEL = RowMetadata(*np.divmod(np.arange(3000), 10), np.ones(3000))
ARRAYS = X[:2500], Y[:2500], X[2500:], Y[2500:]


@pytest.fixture(autouse=True)
def same_signs(monkeypatch):
    """The devices' solvers give eigenvectors different signs, and a warm start keeps them."""
    compute_axes = Spectrum.compute_leading_axes

    def compute_aligned_axes(spectrum, count):
        axes, share = compute_axes(spectrum, count)
        return compute_alignment(axes, None) @ axes, share

    monkeypatch.setattr(Spectrum, "compute_leading_axes", compute_aligned_axes)


def compute_errors(device, make_estimator, pooled):
    groups = [
        [make_estimator().set_params(random_state=2 * g + t) for t in range(2)] for g in range(2)
    ]
    rows = {"rows": PANEL[:2500], "rows_val": PANEL[2500:]} if pooled else {}
    errors = groups[0][0].fit_together(groups, *ARRAYS, device=device, **rows)
    assert np.isfinite(groups[0][np.argmin(errors[0])].predict(X)).all()
    return np.array(errors)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("space", ["default", "paper"])
@pytest.mark.parametrize("name", networks.BLOCKS)
def test_every_network_trains_as_on_the_cpu(name, space, pooled):
    def make_estimator():
        return build_estimator(
            networks.build_network_model(name, space, pooled).estimator
        ).set_params(epochs=3)

    assert compute_errors("cuda", make_estimator, pooled) == pytest.approx(
        compute_errors("cpu", make_estimator, pooled), 0.02
    )


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("loss", ["mae", "huber", "sharpe", nn.L1Loss()])
def test_every_loss(loss, pooled):
    def make_estimator():
        estimator = build_estimator(networks.build_network_model("vanilla-nn", "default").estimator)
        return estimator.set_params(epochs=4, loss=loss, batch_size=500)

    assert compute_errors("cuda", make_estimator, pooled) == pytest.approx(
        compute_errors("cpu", make_estimator, pooled), 0.02
    )


def test_a_custom_module_is_reproducible_and_preserves_the_gpu_generator():
    layers = SoftPCA(30, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), PCA(8, 3), Additive([1, 2], [2, 3])
    network = nn.Sequential(*layers, nn.Linear(5, 1))
    state = torch.cuda.get_rng_state()
    first, again = (
        compute_errors("cuda", lambda: NetworkRegressor(network, epochs=8), False) for _ in range(2)
    )
    assert first == pytest.approx(again, rel=1e-5)
    assert torch.equal(state, torch.cuda.get_rng_state())


def test_workers_share_the_gpu_and_their_models_load_without_it(tmp_path, monkeypatch):
    monkeypatch.undo()  # workers would not have the patch
    model = networks.build_network_model("spca-nn-spca-add", "default")

    def run_fits(test_rows, **compute):
        tasks = [Task(X[:n], Y[:n], *ARRAYS[2:], X[:test_rows]) for n in range(300, 400, 10)]
        jobs = [Job("", model.estimator, model.space, t, 10, s) for t in tasks for s in range(2)]
        return np.array([fit.test[:20] for fit in run_jobs(jobs, ComputeOptions(**compute))])

    single_worker = run_fits(20, workers=1, device="cuda")
    assert run_fits(20, workers=3, device="cuda", cache=tmp_path) == pytest.approx(single_worker)
    assert run_fits(30, workers=1, cache=tmp_path) == pytest.approx(single_worker)


def test_the_cross_sectional_regressor_trains_as_on_the_cpu_and_pickles_without_the_gpu():
    forecasts = []
    for device in ("cpu", "cuda"):
        model = CrossSectionalRegressor(epochs=2, update_epochs=2, warm_start=True, random_state=0)
        model.fit(X[:2000], Y[:2000], PANEL[:2000], device).fit(X, Y, PANEL, device)
        forecasts.append(model.predict(X, PANEL))
    assert np.corrcoef(*forecasts)[0, 1] > 0.99
    assert b"cuda" not in pickle.dumps(model)
