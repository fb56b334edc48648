"""The Construction section: constraints, round-trip trades and the parts of composites."""

from collections.abc import Iterator

from gfbacktest.analysis.construction import attribute_parts, get_test_rows, summarize_trades
from gfbacktest.analysis.strategy_result import StrategyResult
from gfbacktest.formatting import (
    format_integer,
    format_number,
    format_percent,
    format_signed_precise_percent,
    make_formatter,
)
from gfbacktest.report.blocks import Block, Column, Section, Table
from gfbacktest.report.context import PageContext
from gfbacktest.report.plots import Pane, build_column_lines, plot_time_series


def build_section(context: PageContext) -> Section:
    blocks = [*_build_constraint_blocks(context), *_tabulate_trades(context)]
    for result in context.strategies:
        blocks += _build_composite_blocks(result)
    return Section("Construction", blocks)


def _build_constraint_blocks(context: PageContext) -> Iterator[Block]:
    records = {
        result: record.astype(float)
        for result in context.strategies
        if (record := get_test_rows(result, "constraints")) is not None
    }
    if not records:
        return
    keys = dict.fromkeys(key for record in records.values() for key in record.columns)
    definition = "Mean correlation of the constrained weights with the unconstrained ones."
    columns = {
        "count": Column("Rebalances", format_integer),
        "transfer_coefficient": Column("Transfer coefficient", format_number, definition),
        **{
            key: Column(f"Binding: {key.removeprefix('binds:').replace('_', ' ')}", format_percent)
            for key in keys
            if key.startswith("binds:")
        },
        "is_turnover_relaxed": Column(
            "Turnover relaxed", format_percent, "Exceeded, to meet the other limits."
        ),
    }
    yield context.build_table(
        "Constraints",
        lambda result: records[result].mean().to_dict() | {"count": len(records[result])},
        columns,
        records,
        caption="Percentages are shares of rebalances. A neutrality limit always binds.",
    )
    labels = {
        "transfer_coefficient": "Transfer coefficient",
        "turnover": "Turnover, share of equity",
    }
    labels |= {
        k: k.replace("exposure:", "Net exposure to ") for k in keys if k.startswith("exposure:")
    }
    panes = []
    for key, label in labels.items():
        series = {
            result: record[key].round(6) for result, record in records.items() if key in record
        }
        lines = context.build_lines(series.__getitem__, series)
        panes.append(Pane(label, lines, 80, percent=key == "turnover", guides=[0]))
    yield from plot_time_series("Constraints at each rebalance", *panes, wide=True)


def _tabulate_trades(context: PageContext) -> list[Table]:
    results = [r for r in context.strategies if r.record.enters_and_exits and len(r.net)]
    columns = {
        "count": Column("Closed trades", format_integer),
        "open_count": Column("Open", format_integer),
        "win_rate": Column("Win rate", format_percent),
        "mean_win": Column("Mean win", format_signed_precise_percent, "On the value at entry."),
        "mean_loss": Column("Mean loss", format_signed_precise_percent),
        "payoff": Column("Payoff ratio", format_number, "Mean win over mean loss."),
        "holding_periods": Column(
            "Holding time", make_formatter(1), f"Mean, in {context.period}s."
        ),
        "stopped": Column("Stopped", format_percent, "Closed by a stop or a take-profit."),
    }
    caption = "A trade is one position from entry to exit, net of costs and the risk-free rate."
    table = context.build_table("Trades", summarize_trades, columns, results, caption=caption)
    return [table] if results else []


def _build_composite_blocks(result: StrategyResult) -> Iterator[Block]:
    returns, costs = get_test_rows(result, "parts"), get_test_rows(result, "part_costs")
    if returns is None or costs is None:
        return
    columns = {
        "gross": Column("Gross", format_signed_precise_percent),
        "costs": Column("Costs", format_signed_precise_percent, "A part's, if it traded alone."),
        "net": Column("Net", format_signed_precise_percent),
        "sharpe": Column("Sharpe", format_number),
    }
    yield Table(
        f"Parts of {result.name}",
        attribute_parts(result, returns, costs),
        columns,
        caption="Contributions to the annualised excess return; the last row is their sum.",
        wide=False,
        sortable=False,
    )
    lines = build_column_lines((returns - costs).cumsum())
    yield from plot_time_series(
        f"Cumulative contributions to {result.name}",
        Pane("", lines, 150, percent=True, guides=[0]),
        caption="Sums of excess returns, net of each part's own costs.",
    )
