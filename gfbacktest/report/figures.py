"""The page's plots as matplotlib Axes, for notebooks. They draw the page's own `Pane` objects."""

import base64
import io
from html import escape
from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullFormatter, PercentFormatter

from gfbacktest.analysis.run_analysis import RunAnalysis
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.errors import UserError, make_unknown_name_error
from gfbacktest.report.axes import choose_axis_values
from gfbacktest.report.colors import GRAY, LIGHT_GRAY
from gfbacktest.report.context import PageContext
from gfbacktest.report.plots import Pane
from gfbacktest.report.sections import forecasts, holdings, overview
from gfbacktest.report.terminal import render_summary
from gfbacktest.results import Run

FIGURE_OPTIONS: dict[str, Any] = {"figsize": (8, 3.4), "layout": "constrained"}


def plot_equity(run: Run, ax: Axes | None = None) -> Axes:
    equity, _ = overview.build_equity_panes(PageContext(RunAnalysis([run])))
    return _draw_pane(equity, "Equity, net of costs", "Growth of 1", ax)


def plot_drawdown(run: Run, ax: Axes | None = None) -> Axes:
    _, drawdown = overview.build_equity_panes(PageContext(RunAnalysis([run])))
    return _draw_pane(drawdown, "Drawdown", "Below the previous peak", ax)


def plot_holdings(run: Run, strategy: str, ax: Axes | None = None) -> Axes:
    """Plot each target's weight or, if there are many targets, the exposures."""
    held = _get_result(PageContext(RunAnalysis([run])), strategy).held
    exposure, weights = holdings.build_holdings_panes(held)
    pane = weights if len(weights.lines) == held.shape[1] else exposure
    return _draw_pane(pane, f"Holdings of {strategy}", pane.label, ax)


def plot_ic(run: Run, strategy: str, ax: Axes | None = None) -> Axes:
    context = PageContext(RunAnalysis([run]))
    result = _get_result(context, strategy)
    skill = context.analysis.skills.get(result)
    if skill is None or not skill.daily_ic.count():
        raise UserError(f"{strategy!r} has no varying forecast, so it has no IC to plot.")
    pane = forecasts.build_rolling_ic_pane(context, {result: skill})
    if not pane.lines[0].values.count():
        raise UserError(f"A rolling IC needs about a year of test days; {strategy!r} has fewer.")
    return _draw_pane(pane, f"Rolling one-year IC of {strategy}", "IC", ax)


def render_inline_html(run: Run) -> str:
    """Return the terminal's summary and an image of equity, as HTML that needs no scripts."""
    analysis, figure = RunAnalysis([run]), Figure(**FIGURE_OPTIONS)
    equity, _ = overview.build_equity_panes(PageContext(analysis))
    _draw_pane(equity, "Equity, net of costs", "Growth of 1", figure.subplots())
    figure.savefig(file := io.BytesIO(), format="png")
    image = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<pre>{escape(render_summary(analysis))}</pre><img alt="Equity" src="{image}">'


def _get_result(context: PageContext, strategy: str) -> StrategyResult:
    results = {result.name: result for result in context.comparison.results}
    if strategy not in results:
        raise make_unknown_name_error("strategy", strategy, results)
    return results[strategy]


def _draw_pane(pane: Pane, title: str, y_label: str, ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only a pyplot figure is displayed; importing it is slow

        ax = pyplot.figure(**FIGURE_OPTIONS).subplots()
    lines = [line for line in pane.lines if line.visible or len(pane.lines) == 1]
    handles = [
        ax.plot(line.values.index, line.values, color=line.color, lw=1.2, label=line.name)[0]
        for line in lines
    ]
    if pane.log:
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(FixedLocator(choose_axis_values(*pane.range, 6, log=True)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())
    if pane.percent:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.hlines(pane.guides, 0, 1, GRAY, "dashed", lw=0.8, transform=ax.get_yaxis_transform())
    ax.xaxis.set_major_locator(locator := AutoDateLocator())
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.grid(color=LIGHT_GRAY)
    ax.set_ylabel(y_label)
    # Explicit labels keep a name such as _a, and parse_math=False one such as $x$.
    legend = ax.legend(handles, [line.name for line in lines], frameon=False, fontsize="small")
    for text in (ax.set_title(title), *legend.get_texts()):
        text.set_parse_math(False)
    return ax
