import numpy as np
import pandas as pd
import pytest

from gfbacktest.audit.auditor import Auditor
from gfbacktest.audit.calls import Call
from gfbacktest.data.market import Market
from gfbacktest.learning.features import kernels
from gfbacktest.learning.features.ohlcv import (
    OHLCV_FEATURE_COUNT,
    compute_ohlcv_features,
    compute_ohlcv_table,
    describe_feature,
)


@pytest.fixture
def fields(make_prices):
    """Eleven assets, with a late listing, a halt, a constant price and a change of members."""
    close, rng = make_prices(150, list("ABCDEFGHIJK")), np.random.default_rng(1)
    close.iloc[:100, 0] = close.iloc[60:70, 1] = np.nan
    close["C"] = 5.0
    moves = np.exp(0.01 * rng.standard_normal((4, *close.shape)))
    opens, members = close * moves[0], close.notna() | True
    members.iloc[:120, 3] = members.iloc[90:, 4] = False
    high = np.maximum(opens, close) * np.maximum(moves[1], 1)
    low = np.minimum(opens, close) * np.minimum(moves[2], 1)
    opens.iloc[80], high.iloc[80], low.iloc[80] = [close.iloc[80]] * 3
    volume = (close * 0 + 1e6 * moves[3] ** 30).mask(rng.random(close.shape) < 0.02, 0)
    bars = {"open": opens, "high": high, "low": low, "close": close, "volume": volume}
    return bars | {"members": members}


def build_market(fields):
    close = fields["close"]
    returns = close / close.ffill().shift() - 1
    return Market(fields | {"returns": returns}, list(close), list(close), 252)


def compute_table(fields):
    is_present = (fields["members"] & fields["close"].notna()).to_numpy()
    names, table = compute_ohlcv_table(build_market(fields), list(fields["close"]), is_present)
    return pd.DataFrame(table, pd.MultiIndex.from_arrays(np.nonzero(is_present)), names)


def test_the_kernels_equal_pandas():
    x, y = np.random.default_rng(0).standard_normal((2, 60, 7)).round(1).astype(np.float32)
    x[::7, 1] = x[20:45, 2] = y[::5, 3] = np.nan
    rolling, is_included = pd.DataFrame(x).rolling(20, min_periods=5), y != y[:, :1]
    ranks = pd.DataFrame(x).where(is_included).rank(axis=1)
    for actual, expected in (
        (kernels.compute_moving_mean(x, 20), rolling.mean()),
        (kernels.compute_moving_std(x, 20), rolling.std(ddof=0)),
        (kernels.compute_moving_max(x, 20), pd.DataFrame(x).rolling(20, min_periods=1).max()),
        (kernels.compute_moving_correlation(x, y, 20), rolling.corr(pd.DataFrame(y))),
        (
            kernels.CrossSection(is_included).compute_ranks(x),
            (2 * ranks - 1).div(ranks.count(axis=1), axis=0) - 1,
        ),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_the_features_pass_the_audit(fields):
    dates = fields["close"].index
    auditor = Auditor(dates[0], dates[147], every_day=True)
    market = build_market(fields)
    auditor.evaluate(Call("deep", "features function", lambda m: compute_ohlcv_features(m), market))
    assert auditor.records[0].cuts >= 2


def test_later_rows_and_later_members_change_no_earlier_bit(fields):
    full = compute_table(fields).drop([0, 3], level=1)
    for stop in (1, 7, 65, 100):
        earlier = {name: frame[:stop].drop(columns=["A", "D"]) for name, frame in fields.items()}
        assert np.array_equal(compute_table(earlier), full.loc[: stop - 1], equal_nan=True)


def test_no_feature_depends_on_the_level_of_a_price_or_a_volume(fields):
    scales = np.random.default_rng(2).uniform(0.01, 100, (2, 11))
    rescaled = {name: fields[name] * scales[0] for name in ("open", "high", "low", "close")}
    rescaled["volume"] = fields["volume"] * scales[1]
    np.testing.assert_allclose(compute_table(fields | rescaled), compute_table(fields), atol=1e-5)


def test_the_table_equals_the_frames_and_every_feature_is_described(fields):
    table, features = compute_table(fields), compute_ohlcv_features(build_market(fields))
    assert list(features) == list(table)
    assert len(features) == OHLCV_FEATURE_COUNT
    dates, assets = map(table.index.get_level_values, (0, 1))
    for name, values in features.items():
        expected = values.to_numpy()[(dates, assets)[: values.ndim]]
        assert np.array_equal(table[name], expected, equal_nan=True)
        assert describe_feature(name)
    assert not np.isinf(table).any(axis=None)
    assert table.nunique().min() > 1
    assert features["returns/return_1"]["D"][:120].isna().all()
    assert describe_feature("risk/beta_20") == "Rank of the 20-row beta to the market."


@pytest.mark.parametrize("stored", [[], ["open"], ["high", "low"], ["high"], ["volume"]])
def test_features_whose_fields_are_not_stored_are_left_out(fields, stored):
    full = compute_table(fields)
    table = compute_table({name: fields[name] for name in ("close", "members", *stored)})
    assert set(table) < set(full)
    assert ("overnight/gap_size" in table) == ("open" in stored)
    assert ("range/range_5" in table) == ("low" in stored)
    assert ("volume/volume_change" in table) == ("volume" in stored)
    pd.testing.assert_frame_equal(table.filter(like="risk/"), full.filter(like="risk/"))
