import json

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.api.backtesting import build_backtest
from gfbacktest.live.orders import compute_share_orders

MIX = gf.Strategy(gf.Weights({"A": 0.6, "B": -0.4}))
PLUGIN = 'import gfbacktest as gf\nstrategy = gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}))\n'
QUOTES = {"A": 70, "B": 33, "C": 10}


@pytest.fixture
def recent_prices(prices):
    return prices.set_axis(pd.date_range(end=pd.Timestamp.today().normalize(), periods=len(prices)))


def compute_orders(prices, strategy=MIX, **options):
    table = gf.orders(prices, strategy, **{"capital": 100_000, "quotes": QUOTES} | options)
    assert (table["trade"] == table["target"] - table["held"]).all()
    return table.set_index("ticker")


def get_diagnostics(prices, strategy=MIX, holdings=None, **options):
    backtest = build_backtest(prices, strategy, {"capital": 100_000, "risk_free": 0} | options)
    diagnostics = compute_share_orders(backtest, holdings, allow_stale=True).diagnostics
    return {diagnostic.code: diagnostic.values for diagnostic in diagnostics}


def test_shares_are_whole_and_sales_come_first(recent_prices):
    table = compute_orders(recent_prices, holdings={"a": 100, "C": 1, "CASH": 5e4})
    assert table["target"].to_dict() == {"B": -1212, "C": 0, "A": 857}
    assert table["trade"].tolist() == [-1212, -1, 757]


def test_trades_below_min_trade_are_dropped(recent_prices):
    holdings = {"A": 856, "B": -1200}
    assert compute_orders(recent_prices, holdings=holdings)["trade"].to_dict() == {"B": -12, "A": 0}
    assert compute_orders(recent_prices, holdings=holdings, min_trade=0)["trade"].to_dict() == {
        "B": -12,
        "A": 1,
    }
    assert not compute_orders(recent_prices, holdings=holdings, min_trade=500)["trade"].any()


def test_a_wide_portfolios_small_positions_are_traded(recent_prices):
    tiny = gf.Strategy(gf.Weights({"C": 0.0005}))
    assert compute_orders(recent_prices, tiny)["trade"].tolist() == [5]


def test_an_account_that_follows_has_nothing_to_trade_between_rebalances(prices):
    monthly = gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}), rebalance="month-end")
    first = compute_orders(prices, monthly, end="2016-03-31", quotes=None)
    change = (prices.loc["2016-04-12"] - prices.loc["2016-03-31"])[first.index]
    capital = 100_000 + first["target"] @ change
    with pytest.warns(UserWarning, match="2016-04-12"):
        later = compute_orders(
            prices,
            monthly,
            end="2016-04-12",
            quotes=None,
            holdings=first["target"],
            capital=capital,
        )
    assert not later["trade"].any()
    values = get_diagnostics(prices, monthly, end="2016-04-12")["orders.no_rebalance"]
    assert values == {"date": "2016-04-12", "schedule": "month-end"}


def test_stale_prices_are_refused_unless_allowed(prices, recent_prices):
    with pytest.raises(gf.UserError, match=r"days old.*allow_stale"):
        compute_orders(prices)
    with pytest.warns(UserWarning, match="stale"):
        assert compute_orders(prices, allow_stale=True).loc["A", "target"] == 857
    recent_prices.iloc[-1, 0] = np.nan
    with pytest.raises(gf.UserError, match=r"stale: there is no close on .* for A;"):
        compute_orders(recent_prices, target="A,B")


def test_inexact_trades_get_diagnostics(recent_prices):
    with pytest.warns(UserWarning, match="ZZZ"):
        table = compute_orders(
            recent_prices, holdings={"A": 2.5, "ZZZ": 4}, quotes={"A": 70, "B": 1e6}
        )
    assert table["trade"].to_dict() == {"ZZZ": -4, "A": 855, "B": 0}
    assert get_diagnostics(
        recent_prices.assign(B=recent_prices["B"] * 1e4), holdings={"A": 2.5, "ZZZ": 4}
    ) == {
        "orders.unpriced_holding": {"tickers": ["ZZZ"]},
        "orders.below_one_share": {"tickers": ["B"]},
        "orders.fractional_holding": {"tickers": ["A"]},
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"capital": None}, "whole value"),
        ({"holdings": {"A": "many"}}, "'many' under 'shares' for A"),
        ({"holdings": pd.DataFrame({"price": [70.5], "shares": [1]})}, "column named ticker"),
        ({"holdings": {"A": 100_125}}, "70 times .*100,125 of A"),
        ({"quotes": {"A": 0}}, "above zero"),
        ({"min_trade": -1}, "zero or more"),
        ({"strategy": {"one": MIX, "two": MIX}}, "one strategy"),
    ],
)
def test_bad_input_names_its_cause(options, cause, recent_prices):
    with pytest.raises(gf.UserError, match=cause):
        compute_orders(recent_prices, **options)


@pytest.fixture
def workspace(gfbacktest, recent_prices, tmp_path):
    for ticker in "AB":
        pd.DataFrame({"Close": QUOTES[ticker], "Adj Close": recent_prices[ticker]}).to_csv(
            tmp_path / f"{ticker}.csv", index_label="Date"
        )
        gfbacktest("data", "import", tmp_path / f"{ticker}.csv")
    (tmp_path / "strategies").mkdir()
    (tmp_path / "strategies" / "mix.py").write_text(PLUGIN)
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "ticker,shares\nA,1000\nA,200\n",
        'Account 7\nSymbol;Name;Quantity;Price\nA;Ace, Inc;"1,200";70.50\n',
    ],
)
def test_the_command_counts_shares_at_the_real_quote(text, gfbacktest, workspace, recent_prices):
    (workspace / "held.csv").write_text(text)
    arguments = "orders", "mix", "--capital", 100_000, "--holdings", workspace / "held.csv"
    day = f"{recent_prices.index[-1]:%Y-%m-%d}"
    names = [
        "ticker",
        "date",
        "price",
        "weight",
        "held",
        "target",
        "trade",
        "currency",
        "multiplier",
    ]
    rows = [
        ["A", day, 70, 0.6, 1200, 857, -343, None, 1],
        ["B", day, 33, 0.4, 0, 1212, 1212, None, 1],
    ]
    assert json.loads(gfbacktest(*arguments, "--json").stdout) == [
        dict(zip(names, row, strict=True)) for row in rows
    ]
    assert "Sell 24,010.00 and buy 39,996.00, which leaves 14.00" in gfbacktest(*arguments).stdout


def test_the_command_needs_a_capital_and_real_prices(gfbacktest, workspace, recent_prices):
    assert "--capital" in gfbacktest("orders", "mix", fails=True).output
    recent_prices[["C"]].pct_change().to_csv(workspace / "r.csv", index_label="Date")
    gfbacktest("data", "import", workspace / "r.csv", "--kind", "returns")
    refusal = gfbacktest("orders", "buy-and-hold", "--target", "C", "--capital", 1e5, fails=True)
    assert "C came as returns" in refusal.output


def test_orders_convert_currencies_and_round_to_lots(recent_prices):
    instruments = pd.DataFrame({"currency": ["GBp", "JPY"], "lot_size": [1, 100]}, ["A", "B"])
    fx = pd.DataFrame({"GBPUSD": 1.25, "USDJPY": 150.0}, recent_prices.index)
    options = {"instruments": instruments, "fx": fx, "base_currency": "USD"}
    with pytest.warns(UserWarning, match="whole contracts and lots"):
        table = compute_orders(recent_prices, quotes={"A": 2500, "B": 3300}, **options)
    assert table["target"].to_dict() == {"B": -1800, "A": 1920}
    assert table["currency"].to_dict() == {"B": "JPY", "A": "GBp"}


def test_futures_are_ordered_in_whole_contracts(gfbacktest, workspace, recent_prices):
    price = recent_prices["C"] / recent_prices["C"].iloc[-1] * 500
    futures = pd.DataFrame({"ticker": "ES", "back_adjusted": price - 520, "price": price})
    futures.to_csv(workspace / "futures.csv", index_label="date")
    (workspace / "instruments.csv").write_text("ticker,multiplier\nES,50\n")
    for kind in ("futures", "instruments"):
        gfbacktest("data", "import", workspace / f"{kind}.csv", "--kind", kind)
    result = gfbacktest(
        "orders",
        "buy-and-hold",
        "--target",
        "ES",
        "--rebalance",
        "daily",
        "--capital",
        1.1e5,
        "--json",
    )
    (row,) = json.loads(result.stdout)
    assert (row["price"], row["multiplier"]) == (500, 50)
    assert row["target"] == int(row["weight"] * 1.1e5 / 25_000) > 0
    assert f"by {row['weight'] - row['target'] * 25_000 / 1.1e5:.1%}" in result.stderr


def test_a_policy_is_applied_to_the_real_holdings(recent_prices):
    def rank_tickers(market):
        return 0 * market.close[["A", "B", "C"]] + [3, 2, 1]

    strategy = gf.Strategy(rank_tickers, ["A", "B", "C"], gf.top(1, buffer=1))
    for holdings, expected in [
        ({"B": 3000}, {"B": 0}),
        ({"C": 10_000}, {"C": -10_000, "A": 1428}),
        (None, {"A": 1428}),
    ]:
        table = compute_orders(recent_prices, strategy, holdings=holdings)
        assert table["trade"].to_dict() == expected


@pytest.mark.filterwarnings("ignore:.*not a rebalancing day")
@pytest.mark.parametrize("strategy", ["buy-and-hold", ["buy-and-hold"], {"held": "buy-and-hold"}])
def test_orders_follow_a_baseline(strategy, recent_prices):
    table = compute_orders(recent_prices, strategy, target="A")
    assert table["target"].to_dict() == {"A": 100_000 // QUOTES["A"]}
