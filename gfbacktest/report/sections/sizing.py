"""The Sizing section: the decisions of calibrated sizing."""

from gfbacktest.analysis.sizing import get_sizing_record, summarize_sizing
from gfbacktest.formatting import (
    format_number,
    format_percent,
    format_signed_percent,
    format_signed_precise_percent,
    make_formatter,
)
from gfbacktest.report.blocks import Column, Section
from gfbacktest.report.context import PageContext
from gfbacktest.report.plots import Pane, plot_time_series


def build_section(context: PageContext) -> Section:
    records = {
        r: record for r in context.strategies if (record := get_sizing_record(r)) is not None
    }
    if not records:
        return Section("Sizing", [])
    periods = f"{context.period}s"
    columns = {
        "mean_share": Column("Mean risk share", format_percent, "The tilt's share of risk."),
        "latest_share": Column("Latest risk share", format_percent),
        "half_life": Column("Half-life", make_formatter(1), f"Of trading; median, in {periods}."),
        "benchmark": Column("Benchmark position", format_signed_percent, "Annual excess return."),
        "tilt": Column("Tilt", format_signed_percent),
        "costs": Column("Costs", format_signed_precise_percent),
        "net": Column("Net", format_signed_percent),
        "sharpe": Column("Sharpe", format_number),
        "peak_scaled_sharpe": Column("Sharpe with peak-scaled sizing", format_number),
    }
    shares = context.build_lines(lambda result: records[result]["trust"], records)
    half_lives = context.build_lines(lambda result: records[result]["half_life"], records)
    blocks = [
        context.build_table(
            "Calibrated sizing",
            lambda r: summarize_sizing(r, records[r]),
            columns,
            records,
            caption="The benchmark position is long in every target; cash if market-neutral.",
        ),
        *plot_time_series(
            "Forecast's share of portfolio risk",
            Pane("", shares, 110, percent=True, guides=[0, 1]),
            caption="At 0% only the benchmark position is held.",
        ),
        *plot_time_series(
            "Trading half-life",
            Pane("", half_lives, 110, guides=[0]),
            caption=f"The {periods} to trade halfway to the target weights. Blank without a tilt.",
        ),
    ]
    introduction = (
        "Calibrated sizing holds the benchmark position, plus a tilt toward the forecast that is "
        "scaled by the forecast's out-of-sample record to date."
    )
    return Section("Sizing", blocks, introduction)
