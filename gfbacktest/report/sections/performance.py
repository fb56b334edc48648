"""The Performance section: returns, risk, and their course over time."""

import calendar
import math
from itertools import batched
from typing import Any

import pandas as pd

from gfbacktest.analysis import returns
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.formatting import (
    format_integer,
    format_number,
    format_percent,
    format_precise_percent,
    format_value,
    make_formatter,
)
from gfbacktest.report.blocks import Block, Column, Panel, Section, Table
from gfbacktest.report.captions import describe_benchmarks
from gfbacktest.report.context import PageContext
from gfbacktest.report.metric_columns import get_metric_columns
from gfbacktest.report.plots import Pane, Plot, plot_time_series

SCALED_COLUMNS = get_metric_columns(
    *("annual_return", "volatility", "sharpe", "gross_sharpe"),
    *("max_drawdown", "turnover", "average_position"),
)
RELATIVE_COLUMNS = get_metric_columns(
    *("annual_return", "gross_sharpe", "sortino", "calmar"),
    *("alpha", "beta", "tracking_error", "information_ratio"),
)
MAX_YEARLY_COLUMN_COUNT = 8


def build_section(context: PageContext) -> Section:
    yearly = {r.name: returns.compute_yearly_returns(r.returns) for r in context.results}
    blocks = [
        context.build_table(
            "Risk-adjusted returns",
            lambda result: result.metrics | result.compute_relative_metrics(result.reference),
            RELATIVE_COLUMNS,
            caption=describe_benchmarks({result: result.reference for result in context.results}),
        ),
        _tabulate_tail_risk(context),
        *_plot_rolling(context),
        *_tabulate_years(pd.DataFrame(yearly)),
        *(_build_calendar_panel(context, r, yearly[r.name]) for r in context.results if len(r.net)),
        *_build_scaled_panel(context),
    ]
    return Section("Performance", blocks, "Net of costs and financing, unless labelled gross.")


def _build_scaled_panel(context: PageContext) -> list[Block]:
    if all(result.record.kind == "weights" for result in context.strategies):
        return []
    table = context.build_table(
        "Peak-scaled forecast",
        lambda result: result.compute_metrics("scaled"),
        SCALED_COLUMNS,
        caption="The weight is the forecast over 1.2 times its largest magnitude in the training "
        "window, clipped to [-1, 1], with no further sizing.",
        has_glossary=False,
    )
    return [Panel("Performance before sizing", [table])]


def _tabulate_tail_risk(context: PageContext) -> Table:
    period = context.period
    columns = {
        "var": Column(
            "VaR 95%", format_precise_percent, f"5th percentile of one-{period} returns."
        ),
        "shortfall": Column("Expected shortfall", format_precise_percent, "Mean return below VaR."),
        "worst": Column(f"Worst {period}", format_precise_percent),
        "skew": Column("Skew", format_number),
        "kurtosis": Column("Excess kurtosis", make_formatter(1)),
    }
    return context.build_table(
        "Tail risk", lambda result: returns.compute_tail_risk(result.returns), columns, wide=False
    )


def _plot_rolling(context: PageContext) -> list[Plot]:
    periods = context.comparison.periods_per_year
    sharpe = context.omit_withheld().build_lines(
        lambda r: returns.compute_rolling_sharpe(r.excess, periods).set_axis(r.returns.index)
    )
    volatility = context.build_lines(
        lambda r: returns.compute_rolling_volatility(r.returns, periods)
    )
    return plot_time_series(
        "Rolling Sharpe and volatility",
        Pane("Sharpe", sharpe, 110, guides=[0]),
        Pane("Volatility", volatility, 80, percent=True),
        caption="One-year window, annualised.",
    )


def _tabulate_years(years: pd.DataFrame) -> list[Table]:
    count = math.ceil(len(years.columns) / MAX_YEARLY_COLUMN_COUNT)
    groups = batched(years.columns, math.ceil(len(years.columns) / count), strict=False)
    return [
        Table(
            "Yearly returns" + f" ({number} of {count})" * (count > 1),
            years.rename_axis("Year"),
            {name: Column(name, format_percent, shade_limit=0.4) for name in names},
            caption="The first and last years may be partial.",
            sortable=False,
        )
        for number, names in enumerate(groups, 1)
    ]


def _build_calendar_panel(context: PageContext, result: StrategyResult, yearly: pd.Series) -> Panel:
    format_points = make_formatter(1, 100)
    month_columns: dict[Any, Column] = {
        month: Column(calendar.month_abbr[month], format_points, shade_limit=0.1)
        for month in range(1, 13)
    }
    monthly = returns.compute_monthly_returns(result.returns).rename_axis("Year")
    months = Table(
        "Monthly returns, in percent",
        monthly.assign(total=yearly),
        month_columns | {"total": Column("Total", format_points)},
        wide=False,
        sortable=False,
    )
    drawdowns = Table(
        "Worst drawdowns",
        returns.find_worst_drawdowns(result.padded_returns),
        {
            "depth": Column("Depth", format_percent),
            "trough": Column("Trough"),
            "recovery": Column("Recovery", lambda d: "not yet" if pd.isna(d) else format_value(d)),
            "length": Column("Duration", format_integer, f"In {context.period}s from the peak."),
        },
        wide=False,
        sortable=False,
    )
    title = f"{result.name}: monthly returns and worst drawdowns"
    return Panel(title, [months, drawdowns], context.colors[result.name])
