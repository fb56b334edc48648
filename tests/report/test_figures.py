"""The matplotlib plots, against the page's."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import gfbacktest as gf
from gfbacktest.report import figures


def read_lines(plot, *arguments):
    ax = plot(*arguments, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    return {line.get_label(): np.asarray(line.get_ydata()) for line in ax.get_lines()}


def test_equity_and_drawdown_equal_the_pages(run, page):
    panes = page.read_plot("Equity and drawdown")
    for plot, expected in zip((figures.plot_equity, figures.plot_drawdown), panes, strict=True):
        lines = read_lines(plot, run)
        assert set(lines) == set(expected.columns)
        np.testing.assert_allclose(lines["random"], expected["random"], atol=2e-4)


def test_holdings_are_weights_or_exposures(run, portfolio_run):
    (weights,) = read_lines(figures.plot_holdings, run, "right").values()
    np.testing.assert_array_equal(weights, run.compute_ledger("right").held["SPY"])
    lines = read_lines(figures.plot_holdings, portfolio_run, "momentum")
    assert list(lines) == ["long", "short", "gross", "net"]


def test_rolling_ic_and_its_errors(run):
    table = run.get_table("right")
    expected = table["forecast"]["SPY"][-252:].corr(table["realized"]["SPY"])
    assert read_lines(figures.plot_ic, run, "right")["right"][-1] == pytest.approx(expected)
    with pytest.raises(gf.UserError, match="Did you mean 'right'"):
        figures.plot_ic(run, "rihgt")
    with pytest.raises(gf.UserError, match="no IC"):
        figures.plot_ic(run, "always-long")


def test_inline_html_has_the_verdict_and_escapes_names(backtest, prices, make_sign_strategy):
    markup = figures.render_inline_html(backtest(prices, {"<b>$\\x$": make_sign_strategy("A")}))
    assert "After costs, &lt;b&gt;$\\x$ was" in markup
    assert "<b>" not in markup
    assert "data:image/png" in markup
