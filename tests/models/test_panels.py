"""The built-in models on tables with many rows for each date."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gfbacktest as gf
from gfbacktest.learning.fitting.panel import make_date_folds, make_validated_task
from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.models.statistical import learners
from gfbacktest.models.statistical.gam import GAM
from gfbacktest.models.statistical.linear import PCR, PLS, Lasso, Ridge


def make_rows(dates, assets, horizon=1):
    date, asset = np.divmod(np.arange(dates * assets), assets)
    return RowMetadata(date, asset, np.ones(len(date)), horizon)


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr("gfbacktest.learning.fitting.panel.BLOCK_ROWS", 700)
    rng = np.random.default_rng(0)
    x = 5 + rng.standard_normal((3000, 4)) @ rng.standard_normal((4, 4))
    y = x[:, 0] + np.abs(x[:, 1] - 5) - 6 + 2 * rng.standard_normal(3000)
    return np.c_[x, x[:, 0], np.ones(3000)], y


@pytest.fixture
def short_chains(monkeypatch):
    for name in ("FOLD_SWEEPS", "CHAIN_SWEEPS", "CHAIN_COUNT", "LINEAR_SWEEPS"):
        monkeypatch.setattr(learners, name, 2)
    monkeypatch.setattr("gfbacktest.models.statistical.pursuit.MAX_CURVES", 1)


@pytest.mark.parametrize("model", [Lasso(), Ridge(), PCR(3), PCR(2, lags=1), PLS(2), PLS(9)])
def test_a_linear_model_is_the_same_from_a_panels_covariances(model, table):
    x, y = table
    ((error,),) = model.fit_together([[model]], x, y, x[:50], y[:50], rows=make_rows(100, 30))
    expected = clone(model).fit(x, y).predict(x[:50])
    assert model.predict(x[:50]) == pytest.approx(expected, abs=1e-3)
    assert error == pytest.approx(np.mean((expected - y[:50]) ** 2), rel=1e-3)


@pytest.mark.parametrize(("link", "tolerance"), [("identity", 0.02), ("logit", 0.2)])
def test_gam_on_a_panel_is_close_to_gam_on_its_rows(link, tolerance, table):
    x, y = table[0][:, [0, 1, 2, 5]], table[1]
    reference = GAM(link=link, penalty=0.05).fit(x, y)
    panel = clone(reference).fit(x, y, rows=make_rows(100, 30))
    assert panel.kept_ == reference.kept_
    assert np.std(panel.predict(x) - reference.predict(x)) < tolerance * reference.predict(x).std()


def test_folds_hold_out_whole_dates_and_drop_those_whose_labels_overlap():
    rows = make_rows(20, 3, horizon=3)
    fitted, held_out = make_date_folds(rows, 5)[1]
    assert set(rows.dates[held_out]) == {4, 5, 6, 7}
    assert set(rows.dates[~fitted]) == set(range(2, 10))
    task = make_validated_task(Ridge(), np.ones((60, 1)), rows.dates, None, None, rows, None)
    assert (set(task.y_train), set(task.y_valid)) == (set(range(14)), {16, 17, 18, 19})


def make_stacked_panel(seed, strength):
    """Assets share most of each day's features and label, so rows repeat one another."""
    rng = np.random.default_rng(seed)
    x = np.tile(rng.standard_normal((60, 12)), (20, 1)) + 0.3 * rng.standard_normal((1200, 12))
    y = np.tile(rng.standard_normal(60), 20) + 0.3 * rng.standard_normal(1200)
    index = pd.MultiIndex.from_product([range(20), pd.bdate_range("2020", periods=60)])
    return pd.DataFrame(x, index), y + strength * np.abs(x[:, 0])


def test_gfnn_claims_no_skill_on_noise_stacked_by_asset(short_chains):
    def compute_weight(x, y):
        return sum(gf.regressor("gfnn").fit(x, y).details_["members"].values())

    noise = [make_stacked_panel(seed, 0) for seed in range(3)]
    assert np.mean([compute_weight(x, y) for x, y in noise]) < 0.15
    assert (
        compute_weight(noise[0][0].to_numpy(), noise[0][1]) > 0.8
    )  # the same rows without their dates
    assert compute_weight(*make_stacked_panel(0, 5)) > 0.8


@pytest.mark.parametrize("name", ["lasso", "gam", "spca-nn-spca-add", "pca-nn-pca-add", "gfann"])
def test_models_learn_from_a_panel(name, table):
    x, y = table
    frame = pd.DataFrame(x, pd.bdate_range("2020", periods=100).repeat(30))
    model = gf.regressor(name, trials=2).fit(frame, y)
    assert np.corrcoef(model.predict(frame), x[:, 0] + np.abs(x[:, 1] - 5))[0, 1] > 0.8
