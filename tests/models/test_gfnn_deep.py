"""`gfnn-deep` end to end, on synthetic panels."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.nets import CrossSectionalRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
generate_panel = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/planted_panel.py"))[
    "generate_planted_panel"
]
OPTIONS = {"target": "all", "train": 100, "valid": 20, "test": 20, "seeds": 1, "jobs": 1}


def test_it_finds_a_planted_signal_in_return_units():
    prices, oracle = generate_panel(seed=1, strength=0.4, days=300, assets=40)
    result = gf.backtest(prices, "gfnn-deep", **OPTIONS | {"first_test": prices.index[275]})
    forecasts = result.forecasts("gfnn-deep")
    assert forecasts.corrwith(oracle, axis=1).mean() > 0.6
    assert 0.2 < forecasts.std(axis=1).mean() / oracle[275:].std(axis=1).mean() < 1.2


def test_later_prices_and_members_move_no_forecast_and_a_signal_fits_nothing(tmp_path, monkeypatch):
    prices, _ = generate_panel(seed=2, strength=0, days=290, assets=11)
    members = pd.DataFrame({"ticker": prices.columns, "start": prices.index[0], "end": pd.NaT})
    members.loc[0, "start"] = members.loc[1, "end"] = prices.index[280]
    options = OPTIONS | {"first_test": prices.index[255], "workspace": tmp_path}
    earlier = gf.backtest(
        prices[:278], "gfnn-deep", members=members[1:].assign(end=pd.NaT), **options
    )
    monkeypatch.setattr(CrossSectionalRegressor, "_train", lambda *_: pytest.fail("refitted"))
    gf.signal(prices[:285], "gfnn-deep", members=members, **options)
    monkeypatch.undo()
    options["workspace"] = tmp_path / "other"
    full = gf.backtest(prices, "gfnn-deep", members=members, **options).forecasts("gfnn-deep")
    expected = earlier.forecasts("gfnn-deep").dropna(axis=1, how="all")
    assert np.array_equal(full.loc[expected.index, expected.columns], expected, equal_nan=True)
    assert full.std(axis=1).mean() < 0.05 * prices.pct_change().std().mean()
