import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import gfbacktest as gf
from gfbacktest.learning.fitting.deferred import build_estimator
from gfbacktest.learning.fitting.space import Int, Log, Uniform
from gfbacktest.models import catalog
from gfbacktest.models.catalog import networks
from gfbacktest.nets import total_penalty

BACKTEST_ONLY = {"gfnn-deep", "gfnn-pooled", "ar", "ewma", "diffusion-index"}
TABULAR = [name for name in catalog.MODEL_DESCRIPTIONS if name not in BACKTEST_ONLY]


@pytest.mark.parametrize("name", TABULAR)
def test_every_model_learns_despite_constant_and_duplicate_columns(name):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((260, 2))
    x = factors @ rng.standard_normal((2, 9)) + 0.1 * rng.standard_normal((260, 9))
    x, y = 100 * np.c_[x, x[:, 0], np.ones(260)], factors[:, 0] / 100
    model = gf.regressor(name, trials=3).fit(x[:160], y[:160], X_val=x[160:200], y_val=y[160:200])
    assert np.corrcoef(model.predict(x[200:]), y[200:])[0, 1] > 0.8


@pytest.mark.parametrize("name", ["gfnn", "lasso", "gam", "pca-nn-pca-add", "gfann"])
def test_scikit_learns_estimator_checks(name):
    results = check_estimator(gf.regressor(name, trials=2), on_skip=None)
    assert sum(check["status"] == "passed" for check in results) > 40


@pytest.mark.parametrize("space", catalog.SPACE_NAMES)
@pytest.mark.parametrize("name", networks.BLOCKS)
def test_every_space_fits_every_network(name, space):
    model = catalog.build_model(name, space)
    x = np.random.default_rng(0).standard_normal((30, 25))
    assert np.isfinite(
        build_estimator(model.estimator).set_params(epochs=2).fit(x, x[:, 0]).predict(x)
    ).all()


def test_the_fred_md_space_follows_the_authors_code():
    model = catalog.build_model("gfann", "paper-fred-md")
    estimator = build_estimator(model.estimator)
    assert (model.trials, estimator.batch_size, model.space["depth"]) == (150, 64, Int(0, 1))
    network = estimator.network(20, factors=5, depth=1, l1_penalty=0.003)
    assert [tuple(layer.weight.shape[2:]) for layer in network[1::2]] == [(32, 10), (1, 32)]
    expected = 0.003 * sum(layer.weight.abs().sum().item() for layer in network[1::2])
    assert total_penalty(network[1:]).item() == pytest.approx(expected)


def test_the_paper_space_is_the_papers():
    model = catalog.build_model("spca-nn-spca-add", "paper")
    rates, widths = Log(1e-3, 1e-2), Int(3, 20)
    assert model.space == {
        "additive_width": widths,
        "learning_rate": rates,
        "penalty": Uniform(0, 20),
    }
    network = build_estimator(model.estimator).network(55, additive_width=12)
    weights = 56 * 20 + 21 * 300 + 301 * 20 + 20 * (2 * 12 + 13 * 12) + 241
    assert sum(tensor.numel() for tensor in network.parameters()) == weights
    estimator = build_estimator(model.estimator)
    assert (model.trials, estimator.epochs, estimator.patience) == (20, 300, 100)


@pytest.mark.filterwarnings("ignore:.*beyond any real market")
@pytest.mark.parametrize("name", ["ar", "diffusion-index"])
def test_lag_models_find_the_targets_own_autocorrelation(name, prices, small):
    returns = prices["SPY"].pct_change().fillna(0).ewm(alpha=0.2, adjust=False).mean()
    result = gf.backtest(prices.assign(SPY=(1 + returns).cumprod()), [name], target="SPY", **small)
    assert result.metrics.query("strategy == @name")["ic"].min() > 0.5


def test_ewma_is_the_targets_weighted_mean(prices, small):
    run = gf.backtest(prices, ["ewma"], target="SPY", **small | {"test": 252}).run
    forecast = run.daily.query("strategy == 'ewma' and seed == '0'").set_index("date")["forecast"]
    (half_life,) = run.fits["half_life"]
    weights = 0.5 ** (np.arange(126)[::-1] / half_life)
    expected = (
        prices["SPY"].pct_change().rolling(126).apply(lambda window: window @ weights, raw=True)
    )
    assert forecast.corr(expected) > 0.99


def test_invalid_model_names_raise():
    with pytest.raises(gf.UserError, match="Did you mean 'lasso'"):
        gf.regressor("laso")
    with pytest.raises(gf.UserError, match="only runs in a backtest"):
        gf.regressor("ewma")


@pytest.mark.parametrize("name", ["pca-nn-pca", "spca-nn-spca", "nn-spca-nn", "autoencoder"])
def test_a_network_with_no_other_nonlinearity_keeps_its_dense_layer(name):
    model = catalog.build_model(name)
    assert "depth" not in model.space
    assert build_estimator(model.estimator).get_params()["depth"] == 1
