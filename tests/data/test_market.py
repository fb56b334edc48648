import numpy as np
import pandas as pd


def test_a_seven_day_member_adds_no_rows(prices, make_prices, make_market):
    coin = make_prices(560, ["COIN"], freq="D")
    market = make_market(prices.join(coin, how="outer"))
    assert market.dates.equals(prices.index)
    friday, monday = prices.index[4:6]
    assert market.returns.loc[monday, "COIN"] == coin["COIN"][monday] / coin["COIN"][friday] - 1


def test_a_later_seven_day_target_adds_no_weekends(prices, make_prices, make_market):
    coin = make_prices(558, ["COIN"], freq="D").iloc[200:]
    market = make_market(prices.join(coin, how="outer"), targets=("SPY", "COIN"))
    assert market.dates.equals(prices.index)


def test_a_holiday_is_missing_not_zero_and_its_move_is_not_lost(prices, make_market):
    prices.iloc[10, 0] = np.nan
    returns = make_market(prices).returns["A"]
    assert np.isnan(returns.iloc[10])
    assert returns.iloc[11] == prices["A"].iloc[11] / prices["A"].iloc[9] - 1


def test_a_close_between_rows_is_first_known_on_the_later(make_prices, make_market):
    fridays = make_prices(5, ["SPY"], freq="W-FRI")
    sundays = make_prices(5, ["A"], freq="W-SUN")
    close = make_market(fridays.join(sundays, how="outer")).close
    assert close["A"].tolist()[1:] == sundays["A"].tolist()[:-1]
    assert np.isnan(close["A"].iloc[0])


def test_a_rate_carries_forward_and_never_back(prices, make_market):
    rates = pd.DataFrame({"R": [1.0, -0.5]}, pd.to_datetime(["2015-01-06", "2015-01-10"]))
    market = make_market(prices, rates=rates)
    assert market.dates.equals(prices.index)
    np.testing.assert_array_equal(market.rates["R"][:7], [np.nan, 1, 1, 1, 1, -0.5, -0.5])


def test_a_cut_market_ends_that_day_and_is_a_copy(prices, make_market):
    market = make_market(prices)
    past = market.until(prices.index[9])
    assert len(past.close) == len(past.returns) == len(past.rates) == 10
    past.close.iloc[0, 0] = -1
    past.universe.clear()
    assert market.close.iloc[0, 0] == prices.iloc[0, 0]
    assert market.universe == ["A", "B", "C"]
