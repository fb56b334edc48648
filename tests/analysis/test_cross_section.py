import warnings

import numpy as np
import pandas as pd
import pytest

from gfbacktest.analysis import cross_section


@pytest.fixture(scope="module")
def panel(make_prices):
    """A noisy view of the next five days' return, for 23 assets of which one lists late."""
    close = make_prices(rows=130, tickers=[f"T{n}" for n in range(23)])
    close.iloc[:40, 0] = np.nan
    noise = np.random.default_rng(1).normal(0, 0.05, close.shape)
    return (close.pct_change(5).shift(-5) + noise).where(close.notna()).iloc[:-5], close


@pytest.fixture(scope="module")
def alphalens_results(panel):
    """What alphalens-reloaded makes of it."""
    alphalens = pytest.importorskip("alphalens")
    forecast, close = panel
    with warnings.catch_warnings(action="ignore"):
        data = alphalens.utils.get_clean_factor_and_forward_returns(
            forecast.stack().dropna(), close, periods=(1, 5), filter_zscore=None
        )
        performance = alphalens.performance
        return {
            "quantiles": data["factor_quantile"].unstack(),
            "ic": performance.factor_information_coefficient(data),
            "returns": performance.mean_return_by_quantile(data, by_date=True)[0]["1D"].unstack(0),
            "turnover": performance.quantile_turnover(data["factor_quantile"], 5),
        }


def test_rank_ic_and_decay_match_alphalens(panel, alphalens_results):
    forecast, close = panel
    actual = cross_section.daily_ic(forecast, close.pct_change().shift(-1), rank=True)
    np.testing.assert_allclose(actual, alphalens_results["ic"]["1D"], atol=1e-12)
    decay = cross_section.ic_decay(forecast, close, [1, 5])
    np.testing.assert_allclose(decay["estimate"], alphalens_results["ic"].mean(), atol=1e-12)
    assert (decay["low"] > 0).all()


def test_quantile_statistics_match_alphalens(panel, alphalens_results):
    forecast, close = panel
    groups = cross_section.quantiles(forecast)
    np.testing.assert_array_equal(groups, alphalens_results["quantiles"][forecast.columns])
    returns = cross_section.quantile_returns(groups, close.pct_change().shift(-1))
    np.testing.assert_allclose(returns, alphalens_results["returns"], atol=1e-12)
    turnover = cross_section.quantile_turnover(groups, 5)
    np.testing.assert_allclose(turnover.dropna(), alphalens_results["turnover"].dropna())


def test_ic_matches_pandas_for_any_column_order(panel):
    forecast, close = panel
    realized = close.pct_change().shift(-1)
    expected = forecast.corrwith(realized.loc[forecast.index], axis=1)
    np.testing.assert_allclose(cross_section.daily_ic(forecast, realized.iloc[:, ::-1]), expected)


def test_decay_skips_forecasts_on_dates_without_prices(panel):
    forecast, close = panel
    expected = cross_section.compute_ic_by_delay(forecast.iloc[20:], close)
    actual = cross_section.compute_ic_by_delay(forecast, close.iloc[20:])
    pd.testing.assert_frame_equal(actual, expected)


def test_tied_forecasts_share_a_quantile():
    groups = cross_section.quantiles(pd.DataFrame([[1, 1, 1, 1], [0, 0, 0, 1]]), 4)
    assert groups.iloc[0].isna().all()
    assert groups.iloc[1].tolist() == [2, 2, 2, 4]


@pytest.mark.parametrize(("persistence", "half_life"), [(0.5, 1), (0.5**0.2, 5)])
def test_half_life_of_an_ic_that_decays_geometrically(persistence, half_life):
    innovations, noise = np.random.default_rng(0).normal(size=(2, 1500, 60))
    signal = pd.DataFrame(innovations).ewm(alpha=1 - persistence).mean()
    close = (1 + 0.01 * (0.2 * signal.shift(fill_value=0) / signal.std() + noise)).cumprod()
    ics = cross_section.compute_ic_by_delay(signal, close)
    assert cross_section.estimate_half_life(ics) == pytest.approx(half_life, rel=0.2)
    assert cross_section.estimate_half_life(ics.iloc[:1]) == np.inf
    unrelated = cross_section.compute_ic_by_delay(signal.iloc[::-1].set_axis(signal.index), close)
    assert np.isnan(cross_section.estimate_half_life(unrelated))
