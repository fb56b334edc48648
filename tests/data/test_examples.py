"""The example strategies that read fields, groups and futures."""

from pathlib import Path

import numpy as np
import pandas as pd

import gfbacktest as gf

EXAMPLES = Path(__file__).parents[2] / "strategies"


def test_carry_is_long_backwardation_and_short_contango(prices, gfbacktest, tmp_path):
    price = 100 + prices["A"].pct_change().fillna(0)  # noise with no trend
    contracts = pd.concat(
        pd.DataFrame({"ticker": ticker, "back_adjusted": price - 200, "price": price}).assign(
            carry_price=price * ratio, price_contract=20151200, carry_contract=20160300
        )
        for ticker, ratio in (("BACK", 0.95), ("CONT", 1.05))
    )
    contracts.rename_axis("date").to_csv(tmp_path / "futures.csv")
    gfbacktest("data", "import", tmp_path / "futures.csv", "--kind", "futures")
    gfbacktest("run", EXAMPLES / "trend_and_carry.py", "--target", "all", "--out", tmp_path / "out")
    holdings = gf.load(tmp_path / "out").holdings("trend_and_carry")
    assert np.sign(holdings.iloc[-1]).to_dict() == {"BACK": 1, "CONT": -1}


def test_value_buys_the_cheapest_of_each_sector(make_prices):
    tickers = [f"S{number}" for number in range(10)]
    prices = make_prices(100, tickers)
    book_to_market = (0 * prices + np.arange(1, 11)) / 10
    result = gf.backtest(
        prices,
        EXAMPLES / "value_within_sectors.py",
        target="all",
        instruments=pd.DataFrame({"sector": ["Energy"] * 5 + ["Banks"] * 5}, tickers),
        fields={
            "market_cap": prices,
            **dict.fromkeys(["equity", "net_income"], prices * book_to_market),
        },
    )
    signs = np.sign(result.holdings("value_within_sectors").iloc[-1])
    assert signs[signs != 0].to_dict() == {"S0": -1, "S4": 1, "S5": -1, "S9": 1}
