import functools

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.audit import grids
from gfbacktest.audit.truncation import TruncationTest
from gfbacktest.backtesting.sweep import batches

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("reduced_audit_budget"),
]
WINDOWS = {"train": 100, "valid": 20, "test": 40, "cost_bps": 10, "jobs": 1}
GRID = {"fast": [2, 5, 9], "slow": [12, 20]}


def compute_trend(market, fast, slow):
    return market.close.rolling(fast).mean() / market.close.rolling(slow).mean() - 1


def compute_crossover(market, fast, slow):
    return (compute_trend(market, fast, slow) > 0) * 1.0


def halve_weights(weights, market):
    return weights / 2


def run_backtest(prices, strategy, **options):
    return gf.backtest(prices, {"it": strategy}, **{"target": "SPY"} | WINDOWS | options)


def get_sweep_table(result, kind):
    return result.run.extras["it", f"sweep_{kind}"]


def get_metrics_row(result):
    return result.metrics.query("strategy == 'it' and rule == 'position'").iloc[0]


@pytest.mark.parametrize(
    ("wrap", "function", "sizing", "options"),
    [
        (gf.Weights, compute_crossover, None, {"risk_free": 3}),
        (
            gf.Weights,
            compute_crossover,
            halve_weights,
            {"target": "A,B", "rebalance": "monthly", "lag": 1},
        ),
        (lambda rule: rule, compute_trend, None, {"target": "A,B,C", "top": 1, "benchmark": "SPY"}),
    ],
)
def test_each_variant_equals_that_strategy_run_alone(wrap, function, sizing, options, prices):
    prices.iloc[[50, 300], 0] = np.nan
    result = run_backtest(prices, gf.Strategy(wrap(function), sizing=sizing, grid=GRID), **options)
    table, first = result.sweep("it"), get_sweep_table(result, "choices")["first"][0]
    assert list(table) == ["fast", "slow", *result.metrics]
    for _, row in table.iloc[[1, 4]].iterrows():
        variant = functools.partial(function, fast=row["fast"], slow=row["slow"])
        standalone = run_backtest(
            prices, gf.Strategy(wrap(variant), sizing=sizing), first_test=first, **options
        )
        pd.testing.assert_series_equal(
            row[2:], get_metrics_row(standalone), check_names=False, rtol=1e-12
        )


@pytest.mark.parametrize("expanding", [None, False])
def test_each_fold_trades_the_best_so_far_and_pays_to_switch(expanding, prices, make_market):
    result = run_backtest(
        prices, gf.Strategy(gf.Weights(compute_crossover), grid=GRID), expanding=expanding
    )
    market, table = make_market(prices), result.sweep("it")
    weights = pd.concat(
        [compute_crossover(market, *pair)["SPY"] for pair in table[[*GRID]].values], axis=1
    )
    next_returns = prices["SPY"].pct_change().shift(-1).to_numpy()

    def compute_net_returns(held, returns):  # at a weight of 0 or 1, drift comes from the fee alone
        return held * returns - 1e-3 * np.abs(np.diff(held, axis=0, prepend=0))

    paths, held = compute_net_returns(weights.to_numpy(), next_returns[:, None]), []
    for start, choice in zip(
        range(120, 399, 40), get_sweep_table(result, "choices")["variant"], strict=True
    ):
        past = paths[0 if expanding is None else start - 120 : start]
        assert choice == np.argmax(past.mean(axis=0) / past.std(axis=0))
        held += weights.iloc[start : min(start + 40, 399), choice].tolist()
    assert expanding is None or get_sweep_table(result, "summary")["switches"][0] > 1
    np.testing.assert_allclose(
        result.returns()["it"], compute_net_returns(held, next_returns[120:-1]), atol=1e-12
    )


def test_variants_may_name_other_tickers_and_switch_off_the_schedule(prices):
    def hold_ticker(market, ticker):
        return pd.DataFrame({ticker: 1.0}, market.dates)

    strategy = gf.Strategy(gf.Weights(hold_ticker), rebalance="never", grid={"ticker": [*"ABC"]})
    result = run_backtest(prices, strategy, expanding=False, target=None)
    choices = get_sweep_table(result, "choices")
    assert choices["ticker"].nunique() > 1
    held = result.holdings("it").idxmax(axis=1)
    assert held.iloc[::40].tolist() == choices["ticker"].tolist()


def test_a_signal_follows_the_choice_and_later_days_change_nothing(prices):
    strategy = gf.Strategy(compute_trend, grid=GRID)
    positions = run_backtest(prices, strategy).run.get_table("it")["position"]["SPY"]
    for row in (positions.index[0], positions.index[80], positions.index[133]):
        signal = gf.signal(prices[:row], strategy, **WINDOWS)
        assert signal["position"].item() == pytest.approx(positions[row], abs=1e-12)


def test_a_planted_region_is_found(make_prices):
    returns = np.random.default_rng(0).normal(0, 0.01, 1500)
    for row in range(10, len(returns)):
        returns[row] += 0.3 * returns[row - 7]
    prices = make_prices(1500).assign(SPY=100 * np.cumprod(1 + returns))

    def follow_lagged_return(market, days):
        return np.sign(market.returns.shift(days - 1)).fillna(0)

    strategy = gf.Strategy(gf.Weights(follow_lagged_return), grid={"days": range(1, 13)})
    result = run_backtest(prices, strategy, train=400, test=250, cost_bps=1)
    assert set(get_sweep_table(result, "choices")["days"]) == {7}
    assert get_sweep_table(result, "summary")["pbo"][0] < 0.05
    assert result.sweep("it")[["days", "days_metric"]].iloc[0].tolist() == [1, 1079]
    assert len(result.run.manifest.strategies[0].tried) == 12


def test_variants_that_stay_in_cash_are_not_chosen(prices):
    strategy = gf.Strategy(gf.Weights(lambda m, size: size * m.close), grid={"size": [0, 0.0]})
    result = run_backtest(prices, strategy, risk_free=3)
    assert set(get_sweep_table(result, "choices")["variant"]) == {-1}
    assert not result.holdings("it").any(axis=None)


@pytest.mark.parametrize(
    "has_leak", [lambda fast, slow: slow == 17, lambda fast, slow: (fast, slow) == (3, 19)]
)
def test_a_leak_in_one_value_or_one_variant_is_caught(has_leak, prices):
    def compute_forecast(market, fast, slow):
        return compute_trend(market, fast, slow).shift(-has_leak(fast, slow))

    with pytest.raises(gf.LookAheadError, match=r"with fast=\d, slow=1[79] has look-ahead"):
        run_backtest(
            prices, gf.Strategy(compute_forecast, grid={"fast": range(2, 6), "slow": range(15, 21)})
        )


def test_a_variant_that_raises_is_named(prices):
    with pytest.raises(gf.UserError, match=r"with fast=-1, slow=12 failed: ValueError"):
        run_backtest(prices, gf.Strategy(compute_trend, grid={"fast": [2, -1], "slow": [12]}))


def test_a_grid_is_audited_once_until_a_result_changes(prices, tmp_path, monkeypatch):
    def compute_forecast(market, fast, slow):
        return compute_trend(market, fast, slow).shift(np.polynomial.delay * (fast == 9))

    cutoff_calls, run_cutoffs = [], TruncationTest.run_cutoffs
    monkeypatch.setattr(
        TruncationTest, "run_cutoffs", lambda *args: cutoff_calls.append(1) or run_cutoffs(*args)
    )
    monkeypatch.setattr(np.polynomial, "delay", 0, raising=False)  # which no hash can see
    strategy = gf.Strategy(compute_forecast, grid=GRID)
    first, count = run_backtest(prices, strategy, workspace=tmp_path), len(cutoff_calls)
    repeated = run_backtest(prices, strategy, workspace=tmp_path)
    assert (len(cutoff_calls), repeated.run.manifest.audit) == (count, first.run.manifest.audit)
    monkeypatch.setattr(np.polynomial, "delay", -1)
    with pytest.raises(gf.UserError, match="fast=9"):
        run_backtest(prices, strategy, workspace=tmp_path)


def test_only_a_large_grid_shows_its_progress_from_python(prices, monkeypatch, capsys):
    monkeypatch.setattr("gfbacktest.api.backtesting.MIN_PROGRESS_VARIANT_COUNT", 2)
    for slow, expected in (([12], ""), ([12, 20], "Variants to try: 2.\n")):
        run_backtest(prices, gf.Strategy(compute_trend, grid={"fast": [2], "slow": slow}))
        assert capsys.readouterr().err == expected


def test_any_values_are_saved_and_drawn(prices, tmp_path):
    def compute_forecast(market, shape, pair, first):
        return shape(compute_trend(market, *pair))

    grid = {"shape": [np.sign, np.tanh], "pair": [(2, 12), (5, 20)], "first": [None, 1]}
    result = run_backtest(prices, gf.Strategy(compute_forecast, grid=grid), out=tmp_path / "run")
    stored = pd.read_csv(tmp_path / "run" / "sweep.csv", keep_default_na=False)
    assert stored.iloc[2, :3].tolist() == ["sign", "(5, 20)", "None"]
    pd.testing.assert_frame_equal(gf.load(tmp_path / "run").sweep("it"), result.sweep("it"))
    assert "backtest overfitting" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_a_cluster_gives_the_same_sweep(prices, tmp_path, monkeypatch):
    from distributed import LocalCluster

    (tmp_path / "_helper.py").write_text("def mean(close, days): return close.rolling(days).mean()")
    (tmp_path / "mine.py").write_text(
        "import gfbacktest as gf\n"
        "def compute_forecast(market, days):\n from _helper import mean\n"
        " return market.close - mean(market.close, days)\n"
        "strategy = gf.Strategy(compute_forecast, grid={'days': range(2, 14)})"
    )
    local = run_backtest(prices, tmp_path / "mine.py")
    monkeypatch.setattr(batches, "MIN_BATCH_CELLS", 0)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", **options) as cluster:
        remote = run_backtest(prices, tmp_path / "mine.py", cluster=cluster.scheduler_address)
    for key, frame in local.run.extras.items():
        pd.testing.assert_frame_equal(remote.run.extras[key], frame)


@pytest.mark.parametrize("forecast", [compute_trend, gf.Weights(compute_crossover)])
def test_a_second_run_reuses_results_and_equals_an_uncached_one(
    forecast, prices, make_prices, monkeypatch
):
    calls, evaluate = [], grids.GridAudit.evaluate
    monkeypatch.setattr(
        grids.GridAudit, "evaluate", lambda *args, **kw: calls.append(1) or evaluate(*args, **kw)
    )
    strategy = gf.Strategy(forecast, grid={"fast": [2, 5], "slow": [12, 20]})
    run_backtest(prices, strategy)
    calls.clear()
    reused = run_backtest(prices, strategy, cost_bps=30)
    assert len(calls) == 2  # the variants that cover every value
    changes = [
        (prices, {"cap": 0.5}),
        (prices, {}),
        (prices, {"lag": 1}),
        (prices, {"lag": 1, "risk_free": 4}),
        (prices, {"rebalance": "weekly"}),
        (make_prices(seed=1), {}),
    ]
    changes = changes if isinstance(forecast, gf.Weights) else changes[-1:]
    results = [reused, *(run_backtest(data, strategy, **options) for data, options in changes)]
    for actual, (data, options) in zip(
        results, [(prices, {"cost_bps": 30}), *changes], strict=True
    ):
        expected = run_backtest(data, strategy, no_cache=True, **options)
        pd.testing.assert_frame_equal(actual.sweep("it"), expected.sweep("it"))


@pytest.mark.parametrize(
    "limit",
    [
        {"max_turnover": 0.2},
        {"max_swaps": 1},
        {"max_turnover": 0.2, "sizing": "optimal", "top": None},
    ],
)
def test_a_switch_of_variant_obeys_the_limits_on_trading(make_prices, limit):
    def compute_forecast(market, sign):
        return sign * compute_trend(market, 2, 12)

    options = {"target": "all", "top": 3, "expanding": False, "cost_bps": 0, **limit}
    prices = make_prices(300, [*"ABCDEFG"])
    result = run_backtest(prices, gf.Strategy(compute_forecast, grid={"sign": [1, -1]}), **options)
    assert get_sweep_table(result, "summary")["switches"][0] > 0
    if "max_swaps" in limit:
        assert (result.holdings("it") > 0).astype(int).diff().clip(lower=0).sum(axis=1).max() == 1
    else:
        assert result.run.compute_ledger("it").traded[1:].sum(axis=1).max() < 0.2 + 1e-6
