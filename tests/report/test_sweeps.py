import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.analysis.sweeps import compute_sharpe_surface


def test_sweep_section_compares_walk_forward_with_hindsight(sweep_run, sweep_page):
    run, page, variants = sweep_run, sweep_page, gf.Result(sweep_run).sweep("trend")
    best = variants.loc[variants["sharpe"].idxmax()]
    sharpe = page.read_table("Net of costs")["trend"]["Sharpe"]
    assert f"Walk-forward Sharpe {sharpe}" in page.text
    assert f"hindsight Sharpe {best.sharpe:.2f}, with rows {best.rows}, ticker A" in page.text
    assert "Probability of backtest overfitting" in page.text
    assert page.read_table("Deflated Sharpe")["trend"]["Trials"] == "6"
    chosen = run.extras["trend", "sweep_choices"]
    displayed = page.read_table("Selected variant by fold").values()
    assert [row["ticker"] for row in displayed] == chosen["ticker"].tolist()
    (equity,) = page.read_plot("Walk-forward vs hindsight")
    own = page.read_plot("Equity and drawdown")[0]["trend"]
    assert equity["walk-forward"].to_dict() == pytest.approx(own[equity.index].to_dict(), 1e-3)


def test_any_grid_is_drawn(backtest, planted_prices, render_page, make_sweep):
    grids = {
        "one": make_sweep(rows=[3]),
        "numbers": make_sweep(rows=[1, 2, 4]),
        "expected": make_sweep(ticker=["A", "B", "C"]),
        "three": make_sweep(rows=[1, 5], ticker=["A", "B"], size=[0.5, 1]),
    }
    page = render_page(backtest(planted_prices, grids, test=400))
    assert page.text.count("Sharpe of every variant") == 4
    assert page.text.count("Averaged over the other parameters") == 1


def test_surface_uses_the_two_most_influential_parameters():
    variants = pd.MultiIndex.from_product([[0, 1]] * 3, names=[*"abc"]).to_frame(index=False)
    variants["sharpe"] = variants @ [1, 0.1, 4]
    surface = compute_sharpe_surface(variants, [*"abc"])
    assert (surface.index.name, surface.columns.name) == ("a", "c")
    assert surface.loc[1, 1] == pytest.approx(5.05)
