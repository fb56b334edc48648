import numpy as np
import pandas as pd
import pytest

from gfbacktest.backtesting import Backtest
from gfbacktest.config import Settings
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.rates import compute_cash_rate, select_default_cash_rate


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (["UNRATE"], None),
        (["VIX", "DGS10", "Mkt-RF", "TBILL spread", "rate"], None),
        (["UNRATE", "SOFR"], "SOFR"),
        (["SOFR", "^IRX"], "^IRX"),
        *(([name], name) for name in ["RF", "tbill_dtb3", "3-Month T-Bill Rate", "Fed Funds"]),
    ],
)
def test_only_a_known_cash_rate_is_the_default(stored, expected, prices):
    rates = pd.DataFrame(1.0, prices.index, stored)
    assert select_default_cash_rate(Dataset({"close": prices}, rates)) == expected


@pytest.mark.parametrize(("name", "earned"), [("^IRX", 5.505), ("DTB3", 5.505), ("TBILL", 5.25)])
def test_a_discount_becomes_a_yield(name, earned, prices, make_market):
    market = make_market(prices, rates=pd.DataFrame({name: 5.25}, prices.index))
    np.testing.assert_allclose(compute_cash_rate(market, name), earned, atol=1e-3)


@pytest.mark.parametrize(
    ("code", "base", "expected"),
    [(None, None, "^IRX"), ("USD", "EUR", "ESTR"), ("GBp", None, "SONIA"), ("JPY", None, None)],
)
def test_the_default_cash_rate_is_in_the_base_currency(code, base, expected, prices):
    rates = pd.DataFrame(1.0, prices.index, ["^IRX", "ESTR", "SONIA"])
    dataset = Dataset({"close": prices}, rates, instruments={"A": Instrument(currency=code)})
    assert select_default_cash_rate(dataset, ["A"], base) == expected


def test_returns_over_cash_earn_the_rate_as_well(prices):
    prices.iloc[300, 0] = np.nan
    dataset = Dataset({"close": prices}, instruments={"A": Instrument(excess=True)})
    settings = Settings(target=("A",), risk_free=5, cost_bps=0)
    ledger = (
        Backtest.from_names(dataset, ["buy-and-hold"], settings, None)
        .run("")
        .compute_ledger("buy-and-hold")
    )
    over_cash = (ledger.net_return - ledger.rate)[: prices.index[298]]
    np.testing.assert_allclose(over_cash, prices["A"].pct_change().shift(-1)[over_cash.index])
    years = len(ledger.rate) / 252
    held = prices["A"].iloc[-1] / prices["A"][ledger.rate.index[0]]
    assert (1 + ledger.net_return).prod() == pytest.approx(held * 1.05**years, rel=1e-4)
