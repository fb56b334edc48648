import numpy as np

from gfbacktest.learning.features.moving_averages import (
    WINDOWS,
    compute_moving_average_warm_up,
    moving_averages,
)


def test_moving_averages_are_rolling_means(prices, make_market):
    features = moving_averages(make_market(prices))
    assert features.shape == (400, 15)
    assert features[:126].isna().all(axis=None)
    for window in WINDOWS:
        expected = prices["B"].pct_change().rolling(window).mean()
        np.testing.assert_allclose(features[f"B_{window}"][126:], expected[126:], atol=1e-16)


def test_old_rows_keep_every_bit_when_either_end_moves(prices, make_market):
    whole = moving_averages(make_market(prices))
    part = moving_averages(make_market(prices[37:350])).dropna()
    assert part.to_numpy().tobytes() == whole.loc[part.index].to_numpy().tobytes()


def test_a_holiday_blanks_one_row_only(prices, make_market):
    prices.iloc[200, 0] = np.nan
    features = moving_averages(make_market(prices))[126:]
    assert features.index[features.isna().any(axis=1)].tolist() == [prices.index[200]]


def test_warm_up_ends_with_the_first_member_that_is_ready(prices, make_market):
    prices.iloc[:50, :2] = np.nan
    assert compute_moving_average_warm_up(make_market(prices)) == 126
    prices.iloc[:30, 2] = np.nan
    assert compute_moving_average_warm_up(make_market(prices)) == 156


def test_a_member_with_a_short_history_has_no_features(prices, make_market):
    prices.iloc[:-7, 0] = np.nan
    assert moving_averages(make_market(prices)).filter(like="A_").isna().all(axis=None)
