import json

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.live.signal_log import read_signal_log

pytestmark = pytest.mark.filterwarnings("ignore:.*stale")
PLUGIN = """import gfbacktest as gf
strategy = gf.Strategy(gf.Weights(lambda m: m.returns[["A", "B"]].rolling({}).mean() * 99))
"""


def compute_trend_weights(market):
    return market.returns[["A", "B"]].rolling(5).mean() * 99


def log_signals(prices, days, workspace, strategy=None, **options):
    strategies = {"trend": strategy or gf.Strategy(gf.Weights(compute_trend_weights))}
    for day in days:
        gf.signal(prices[:day], strategies, workspace=workspace, **options)
    return strategies


@pytest.mark.parametrize("options", [{}, {"lag": 1}, {"rebalance": "week-end"}])
def test_daily_signals_earn_what_the_backtest_does(options, prices, tmp_path):
    options = options | {"cost_bps": 10, "risk_free": 3}
    strategies = log_signals(prices, range(-4, 0), tmp_path, **options)
    record = gf.track(prices, strategies, workspace=tmp_path)
    daily = record.daily.set_index("date")
    backtest_returns = gf.backtest(prices, strategies, **options).returns()["trend"]
    # Only the first days differ, on which the account buys from cash.
    np.testing.assert_allclose(daily["earned"][2:], backtest_returns[daily.index[2:]], atol=1e-12)
    np.testing.assert_allclose(daily["earned"], daily["backtest"], atol=1e-12)
    (row,) = record.summary.itertuples()
    assert (row.signals, row.backdated, row.disagreements) == (4, 0, 0)
    assert row.earned == pytest.approx((1 + daily["earned"]).prod() - 1)


def test_a_signal_is_held_until_the_next(prices, tmp_path):
    strategies = log_signals(prices, [-10], tmp_path, cost_bps=0)
    (row,) = gf.track(prices, strategies, workspace=tmp_path).summary.itertuples()
    weights = gf.signal(prices[:-10], strategies).set_index("target")["position"]
    assert row.earned == pytest.approx(weights @ (prices.iloc[-1] / prices.iloc[-11] - 1)[:2])
    assert row.backtest != pytest.approx(row.earned)


def test_revised_prices_are_named_on_the_days_that_they_change(prices, tmp_path):
    strategies = log_signals(prices, [-20, -10], tmp_path)
    prices.iloc[-11, 1] *= 1.02
    (day,) = gf.track(prices, strategies, workspace=tmp_path).disagreements.itertuples()
    assert (day.date, day.target, day.cause) == (prices.index[-11], "B", "prices were revised: B")


def test_a_value_that_came_late_is_named(prices, tmp_path):
    rule = gf.Strategy(gf.Weights(lambda market: market.indicators.rename(columns={"X": "A"})))
    x = pd.Series(np.linspace(0, 1, len(prices)), prices.index, name="X")
    strategies = log_signals(prices, [-10], tmp_path, rule, indicators=x[:-11], delays=0)
    (day,) = gf.track(
        prices, strategies, workspace=tmp_path, indicators=x, delays=0
    ).disagreements.itertuples()
    assert day.cause == "indicators up to that day arrived after the signal: X"


def test_other_options_are_another_record(prices, tmp_path):
    log_signals(prices, [-5], tmp_path, capital=5)
    log_signals(prices, [-4], tmp_path)
    strategies = log_signals(prices, [-4], tmp_path, cost_bps=9)
    summary = gf.track(prices, strategies, workspace=tmp_path).summary
    assert summary[["options", "signals"]].to_numpy().tolist() == [["", 2], ["cost_bps=9", 1]]


def test_a_model_given_with_another_agrees_later(prices, small, tmp_path):
    strategies = {"ridge": "ridge", "trend": gf.Strategy(lambda market: market.returns)}
    for rows in (305, 310):  # the third fold begins between them
        gf.signal(prices[:rows], strategies, workspace=tmp_path, **small)
    summary = gf.track(prices, strategies, workspace=tmp_path, jobs=1).summary
    assert summary["disagreements"].tolist() == [0, 0]


def test_the_signal_orders_and_track_commands(gfbacktest, prices, tmp_path):
    assert "No signal is logged" in gfbacktest("track", fails=True).output
    plugin, file = tmp_path / "strategies" / "trend.py", tmp_path / "prices.csv"
    plugin.parent.mkdir()
    plugin.write_text(PLUGIN.format(5))
    for rows, command in [(-9, ["signal"]), (-4, ["orders", "--capital", 1e5, "--allow-stale"])]:
        prices[:rows].to_csv(file)
        gfbacktest("data", "import", file)
        gfbacktest(*command, "trend")
    prices.to_csv(file)
    gfbacktest("data", "import", file)
    assert "agrees with every signal" in gfbacktest("track").stdout
    (before,) = json.loads(gfbacktest("track", "trend", "--json").stdout)
    assert "Did you mean 'trend'" in gfbacktest("track", "trnd", fails=True).output

    # A signal for a day that is over does not replace the one given then.
    plugin.write_text(PLUGIN.format(20))
    gfbacktest("signal", "trend", "--end", prices.index[-5].date())
    (after,) = json.loads(gfbacktest("track", "--json").stdout)
    assert (after["earned"], after["backdated"]) == (before["earned"], 0)
    assert [day["cause"] for day in after["days"]] == ["the strategy's code has changed"] * 2
    assert "Cause: the strategy's code has changed" in gfbacktest("track").stdout

    plugin.unlink()
    (next((tmp_path / "signals").iterdir()) / "2016-01-01.json").write_text("{")
    result = gfbacktest("track", "--json")
    assert "it is damaged" in result.stderr
    diagnostics = read_signal_log(tmp_path, [], stored=True)[1]
    assert [diagnostic.code for diagnostic in diagnostics] == ["signal.damaged_file"]
    assert "cannot be backtested now" in result.stderr
    assert json.loads(result.stdout)[0]["earned"] == before["earned"]


def test_an_account_spans_directories_that_other_releases_named(prices, tmp_path):
    log_signals(prices, [-5], tmp_path)
    next((tmp_path / "signals").iterdir()).rename(tmp_path / "signals" / "0123456789ab")
    strategies = log_signals(prices, [-4], tmp_path)
    assert gf.track(prices, strategies, workspace=tmp_path).summary["signals"].tolist() == [2]


def make_irregular_market(prices, seed):
    """Prices with halts, a reopening after a write-off, opens, and members that come and go."""
    rng = np.random.default_rng(seed)
    close = prices[["A", "B", "C"]].iloc[-130:].copy()
    close.iloc[55:124, 2] = np.nan
    close.iloc[rng.choice(range(121, 129), 2), rng.integers(2)] = np.nan
    spells = pd.DataFrame({"ticker": [*"ABC"], "start": close.index[0], "end": pd.NaT})
    spells.loc[rng.integers(2), "end"] = close.index[rng.integers(124, 129)]
    return {"close": close, "open": close * rng.uniform(0.99, 1.01, close.shape)}, spells


@pytest.mark.parametrize(
    ("seed", "options"),
    list(
        enumerate(
            [
                {"lag": 1, "rebalance": "month-end"},
                {"fill": "open", "rebalance": "week-end"},
                {"lag": 2},
                {"rebalance": "week-end", "max_weight": 0.4, "max_turnover": 0.2},
                {"lag": 1, "top": 1, "buffer": 1},
            ]
        )
    ),
    ids=str,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_signals_tracking_and_the_backtest_reconcile(seed, options, prices, tmp_path):
    fields, spells = make_irregular_market(prices[:"2016-07-05"], seed)
    data = {"members": spells, "workspace": tmp_path}
    options = options | {"first_test": "2016-02-15", "cost_bps": 10, "risk_free": 3}
    strategies = {"rule": gf.Strategy(lambda market: market.close.ffill().pct_change(3))}
    result = gf.backtest(fields, strategies, members=spells, **options)
    positions, ledger = result.run.get_table("rule")["position"], result.run.compute_ledger("rule")
    if "fill" not in options:
        returns = result.run.returns.shift(-1).loc[ledger.dates].fillna(0)
        excess = (ledger.held * returns.sub(ledger.rate, axis=0)).sum(axis=1)
        np.testing.assert_allclose(ledger.gross_return - ledger.rate, excess, atol=1e-14)
    for day in positions.index[-8:]:
        known = {name: frame[:day] for name, frame in fields.items()}
        signal = gf.signal(known, strategies, **data, **options).set_index("target")["position"]
        np.testing.assert_allclose(signal, positions.loc[day, signal.index], atol=1e-9)
    record = gf.track(fields, strategies, **data)
    assert record.disagreements.empty
    np.testing.assert_allclose(record.daily["earned"], record.daily["backtest"], atol=1e-12)


def test_a_log_of_format_1_is_tracked(prices, tmp_path):
    strategies = {"rule": gf.Strategy(lambda market: market.returns)}
    for rows in (-3, -2):
        gf.signal(prices[:rows], strategies, workspace=tmp_path, target="all", top=2, smooth=20)
    for path in (tmp_path / "signals").glob("*/*.json"):
        entry = json.loads(path.read_text()) | {"format_version": 1}
        for key in ("orders", "previous_order_date", "stop_fills", "gross_limit"):
            del entry[key]
        del entry["options"]["smooth"]
        path.write_text(json.dumps(entry))
    (row,) = gf.track(prices, strategies, workspace=tmp_path).summary.itertuples()
    assert (row.signals, row.disagreements) == (2, 0)


def test_a_revised_field_is_named(prices, tmp_path):
    strategy, score = gf.Strategy(gf.Forecasts("score"), ["A", "B"], gf.top(1)), prices.pct_change()
    strategies = log_signals(prices, [-10], tmp_path, strategy, fields={"score": score[:-10]})
    record = gf.track(prices, strategies, workspace=tmp_path, fields={"score": -score})
    assert record.disagreements["cause"].item().startswith("score values were revised")


@pytest.mark.parametrize("is_given_again", [True, False])
def test_a_plugin_path_under_another_name_is_tracked(is_given_again, prices, tmp_path):
    (tmp_path / "trend.py").write_text(PLUGIN.format(5))
    strategies = {"renamed": tmp_path / "trend.py"}
    gf.signal(prices[:-5], strategies, workspace=tmp_path)
    record = gf.track(prices, strategies if is_given_again else (), workspace=tmp_path)
    assert record.summary[["strategy", "disagreements"]].to_numpy().tolist() == [["renamed", 0]]


def test_a_signal_whose_benchmark_moved_the_first_test_day_agrees(prices, tmp_path):
    prices.iloc[:100, 2] = np.nan
    mix = gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}), rebalance="never")
    strategies = log_signals(prices, [-5], tmp_path, mix, benchmark="C")
    assert gf.track(prices, strategies, workspace=tmp_path).summary["disagreements"].item() == 0


def test_a_rule_whose_targets_came_from_another_strategy_agrees(prices, tmp_path):
    prices = prices.drop(columns="SPY")
    strategies = {"mix": gf.Weights({"A": 0.6, "B": 0.4}), "rule": gf.Strategy(lambda m: m.returns)}
    gf.signal(prices[:-5], strategies, workspace=tmp_path)
    summary = gf.track(prices, strategies, workspace=tmp_path).summary
    assert summary["disagreements"].tolist() == [0, 0]
