import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.api.screen import screen_factors
from gfbacktest.screening.significance import adjust_p_values, estimate_mean

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TICKERS = [f"T{number:02}" for number in range(20)]
SECTORS = pd.DataFrame({"sector": ["<b>x", "y"] * 10}, TICKERS)


@pytest.fixture(scope="module")
def closes():
    """Each asset reverses 20% of its last return. One lists late, and one is halted."""
    returns = np.random.default_rng(0).normal(0, 0.01, (330, len(TICKERS)))
    for row in range(1, len(returns)):
        returns[row] -= 0.2 * returns[row - 1]
    closes = 100 * pd.DataFrame(1 + returns, pd.bdate_range("2015-01-05", periods=330), TICKERS)
    closes = 100 * (closes / 100).cumprod()
    closes.iloc[:100, 0] = closes.iloc[200:203, 1] = np.nan
    return closes


def compute_factors(closes):
    returns = closes.pct_change()
    return {
        "day": returns,
        "=cube": returns**3,
        "rose": np.sign(returns.shift(7)),
        "month": closes.shift(5).pct_change(21).round(3),  # with ties
        "market": returns.mean(axis=1),
    }


def compute_features(market):
    return compute_factors(market.close)


@pytest.fixture(scope="module")
def screen(closes):
    return screen_factors(closes, compute_features, (1, 5), instruments=SECTORS, cost_bps=10)


def compute_daily_correlation(factor, returns, rank):
    factor, returns = factor.where(returns.notna()), returns.where(factor.notna())
    if rank:
        factor, returns = factor.rank(axis=1), returns.rank(axis=1)
    return factor.corrwith(returns, axis=1)


def compute_returns(closes, horizon, start=0):
    prices = closes.ffill()
    return (prices.shift(-start - horizon) / prices.shift(-start) - 1).where(closes.notna())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["day", "rose", "month"])
def test_every_ic_equals_that_of_pandas(closes, screen, name):
    factor, returns = compute_factors(closes)[name], compute_returns(closes, 5)
    rank_ics, row = compute_daily_correlation(factor, returns, True), screen.summary.loc[name, 5]
    assert row["rank_ic"] == pytest.approx(rank_ics.mean())
    assert row["ic"] == pytest.approx(compute_daily_correlation(factor, returns, False).mean())
    assert screen.by_year["rank_ic"][name, 5, 2016] == pytest.approx(rank_ics["2016"].mean())
    delayed = compute_daily_correlation(factor, compute_returns(closes, 1, 2), True)
    assert screen.by_delay["rank_ic"][name, 2] == pytest.approx(delayed.mean())
    within = compute_daily_correlation(factor[TICKERS[1::2]], returns[TICKERS[1::2]], True)
    assert screen.by_group["rank_ic"][name, 5, "y"] == pytest.approx(within.mean())


def test_spread_and_turnover_equal_those_of_qcut(closes, screen):
    factor = compute_factors(closes)["month"].where(closes.notna()).dropna(how="all")
    quantiles = factor.apply(lambda row: pd.qcut(row, 5, labels=False), axis=1)
    returns, legs = compute_returns(closes, 5), [quantiles == 4, quantiles == 0]
    top, bottom = (returns.where(leg).mean(axis=1) for leg in legs)
    entries = [
        (leg & ~leg.shift(5, fill_value=False)).sum(axis=1) / leg.sum(axis=1) for leg in legs
    ]
    row, turnover = screen.summary.loc["month", 5], np.mean([share[5:] for share in entries])
    assert row["spread"] == pytest.approx((top - bottom).mean())
    assert row["turnover"] == pytest.approx(turnover)
    assert row["net_spread"] == pytest.approx(
        np.sign(row["rank_ic"]) * row["spread"] - 4e-3 * turnover
    )
    quantile_returns = screen.quantile_returns.loc["month", 5]
    assert quantile_returns[5] - quantile_returns[1] == pytest.approx(row["spread"])


def test_a_planted_factor_is_significant_and_its_copy_adds_nothing(screen):
    summary = screen.summary.xs(1, level="horizon")
    assert summary.index[summary["significant"]].tolist() == ["day", "=cube"]
    assert summary["incremental_rank_ic"]["day"] == pytest.approx(summary["rank_ic"]["day"])
    assert summary["incremental_rank_ic"]["=cube"] == 0
    assert screen.correlations["day"]["=cube"] == pytest.approx(1)
    assert summary["cluster"]["day"] == summary["cluster"]["=cube"] != summary["cluster"]["month"]
    assert np.isnan(summary["rank_ic"]["market"])


def test_nothing_is_significant_on_a_list_of_survivors(closes):
    members = pd.DataFrame({"ticker": TICKERS, "start": closes.index[0], "end": pd.NaT})
    screen = screen_factors(closes, lambda market: market.returns, 1, members=members)
    assert "assumption.survivors" in [diagnostic.code for diagnostic in screen.diagnostics]
    assert screen.summary["p_value"].item() < 0.001
    assert not screen.summary["significant"].item()


def test_returns_start_after_the_lag_and_only_members_count(closes):
    members = pd.DataFrame({"ticker": TICKERS[2:], "start": closes.index[0], "end": pd.NaT})
    members.loc[0, "end"] = closes.index[150]
    screen = screen_factors(closes, lambda market: market.returns, 1, lag=1, members=members)
    factor = closes[TICKERS[2:]].pct_change()
    ics = compute_daily_correlation(
        factor.iloc[160:-2, 1:], factor.shift(-2).iloc[160:-2, 1:], True
    )
    np.testing.assert_allclose(screen.daily_rank_ic.iloc[:, 0][ics.index], ics, atol=1e-12)


@pytest.mark.parametrize("horizon", [1, 21])
def test_at_most_5_percent_of_noise_screens_find_a_factor(horizon):
    """Each screen has ten independent daily ICs of a persistent factor: the worst overlap."""
    totals = np.random.default_rng(0).standard_normal((1000, 10, 500 + horizon)).cumsum(axis=2)
    p_values = np.array(
        [
            [estimate_mean(ics, horizon).p_value for ics in screen]
            for screen in totals[..., horizon:] - totals[..., :-horizon]
        ]
    )
    rate = np.mean([(adjust_p_values(screen) < 0.05).any() for screen in p_values])
    assert 0.03 < rate < 0.065  # 5% within sampling error, before the spread must agree too


def test_holms_correction_skips_untested_factors():
    adjusted = adjust_p_values(np.array([0.04, np.nan, 0.01, 0.03]))
    np.testing.assert_allclose(adjusted, [0.06, np.nan, 0.03, 0.06])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": lambda market: {"next": market.returns.shift(-1)}}, "look-ahead"),
        ({"features": {"day": pd.DataFrame()}}, "must be a function"),
        ({"features": lambda market: market.returns["T05"]}, "differs between"),
        ({"horizons": (0, 5)}, "positive numbers"),
        ({"horizons": 1.5}, "positive numbers"),
        ({"horizons": 400}, "longer than the 330 rows"),
        ({"target": "T01,T02"}, "at least 3"),
        ({"group": "sektor", "instruments": SECTORS}, "Did you mean 'sector'"),
        ({"top": 5}, "Unknown setting of a screen"),
    ],
)
def test_invalid_input_gets_a_specific_error(closes, arguments, message):
    with pytest.raises(gf.UserError, match=message):
        screen_factors(closes, **{"features": lambda market: market.returns} | arguments)


def test_saved_files_keep_users_text_as_text(screen, tmp_path):
    for _ in range(2):
        screen.save(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;x" in page
    assert "<b>x" not in page
    assert "2 of 4 factors" in page
    assert "'=cube" in pd.read_csv(tmp_path / "results.csv")["factor"].tolist()


def test_the_command_screens_a_plugin_and_the_built_in_set(closes, gfbacktest, tmp_path):
    closes[:160].rename_axis("date").to_csv(tmp_path / "prices.csv")
    (tmp_path / "mine.py").write_text("def features(market):\n    return {'day': market.returns}")
    gfbacktest("data", "import", tmp_path / "prices.csv")
    output = gfbacktest("screen", tmp_path / "mine.py", "--horizons", "1,2").stdout
    assert "1 of 1 factor: day." in " ".join(output.split())
    gfbacktest("screen", "--horizons", "1", "--out", tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out" / "results.csv")) > 50
    assert "Factor screen: mine" in (tmp_path / "reports" / "index.html").read_text("utf-8")
