import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.tree import DecisionTreeRegressor

import gfbacktest as gf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def compute_features(closes):
    return {"week": closes.pct_change(5), "index": closes["SPY"].pct_change()}


def run_model(prices, options, estimator=None, **model):
    estimator = estimator or Ridge()
    model = gf.Learned(estimator, features=lambda market: compute_features(market.close), **model)
    return gf.backtest(prices, {"mine": gf.Strategy(model)}, **{"target": "A,B"} | options)


def assert_predicts_fold(result, model, prices, target="B"):
    first, last = result.run.manifest.folds[model.fold].test
    expected = result.forecasts("mine")[target][str(first) : str(last)]
    forecasts = model.predict(compute_features(prices))[target]
    np.testing.assert_allclose(forecasts[expected.index], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        {"space": {"alpha": gf.Log(1, 1e3)}},
        {"estimator": DecisionTreeRegressor(max_depth=4), "pooled": True},
        {"estimator": SGDRegressor(), "pooled": True, "incremental": True},
    ],
)
def test_it_repeats_the_ensembles_forecasts_from_raw_features(prices, small, model):
    result = run_model(prices, small | {"seeds": 2}, **model)
    assert_predicts_fold(result, result.get_model("mine", target="B"), prices)


def test_a_loaded_run_finds_its_models_in_the_cache(prices, small, tmp_path):
    result = run_model(prices, small | {"workspace": tmp_path, "out": tmp_path / "run"})
    assert not result.run.pickled_models
    gf.load(tmp_path / "run").get_model("mine", fold=0, target="B").save(tmp_path / "model.pkl")
    model = gf.FittedModel.load(tmp_path / "model.pkl")
    assert (model.fold, model.feature_names) == (0, ["week", "index"])
    assert_predicts_fold(result, model, prices)
    frame = pd.DataFrame({"unused": 1, "index": [0.01, np.nan], "week": [0.02, 0.03]})
    assert model.predict(frame).tolist() == model.predict([[0.02, 0.01], [0.03, np.nan]]).tolist()
    with pytest.raises(gf.UserError, match="such as 'week'"):
        model.predict(frame[["index"]])
    with pytest.raises(gf.UserError, match=r"expected \(rows, 2\)"):
        model.predict(np.ones((2, 3)))


def test_a_missing_model_is_explained(prices, small, monkeypatch):
    monkeypatch.setattr("gfbacktest.learning.fitting.cache.MAX_RETAINED_MODEL_BYTES", 3000)
    result = run_model(prices, small)
    assert result.get_model("mine", target="B").fold == 4
    for arguments, message in [
        ({}, "a model for each target"),
        ({"target": "C"}, "Unknown target"),
        ({"target": "A", "fold": 5}, r"choose from \[0, 1, 2, 3, 4\]"),
        ({"target": "A", "fold": 0}, "not in memory or in the cache"),
    ]:
        with pytest.raises(gf.UserError, match=message):
            result.get_model("mine", **arguments)
    with pytest.raises(gf.UserError, match="no fitted model"):
        result.get_model("always-long")
