"""`gfbacktest orders`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gfbacktest.cli.options import JSON_OPTION, add_run_options
from gfbacktest.errors import UserError


@click.command()
@click.argument("strategy", required=False)
@click.option(
    "--holdings",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A table of ticker and shares.  [default: the account is all cash]",
)
@click.option(
    "--min-trade",
    type=float,
    metavar="VALUE",
    help="Drop smaller trades.  [default: 0.1% of the account, or 5% of a position if less]",
)
@click.option("--allow-stale", is_flag=True, help="Give orders even if the prices are old.")
@JSON_OPTION
@add_run_options
@click.pass_obj
def orders(
    workspace: Path,
    /,
    strategy: str | None,
    holdings: Path | None,
    min_trade: float | None,
    allow_stale: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Turn the newest signal into whole shares or contracts for an account worth --capital.

    Shares are counted at the last real quote, and any holding without a weight is sold.
    The signal is logged for `track`. No broker is contacted.
    """
    from gfbacktest.cli.backtesting import open_backtest, print_warnings, resolve_settings
    from gfbacktest.cli.signal import print_json, print_table, to_records
    from gfbacktest.live.orders import COLUMNS, compute_share_orders
    from gfbacktest.live.signal_log import log_signal
    from gfbacktest.models.catalog import DEFAULT_MODELS

    options["strategies"] = strategy and (strategy,)
    settings, recorded_run = resolve_settings(options, newest=True)
    # A recorded run always has a capital, which is not this account's value.
    if options["capital"] is None and (recorded_run or "capital" not in settings.explicit):
        raise UserError("Give the account's whole value, cash included, as in --capital 100000.")
    settings = replace(settings, strategies=settings.strategies or DEFAULT_MODELS[:1])
    with open_backtest(workspace, settings) as backtest:
        result = compute_share_orders(backtest, holdings, min_trade, allow_stale)
    print_warnings(result.diagnostics + log_signal(backtest, result.signal, workspace))
    table = result.table
    if as_json:
        print_json(to_records(table[COLUMNS]))
        return
    if len(table):
        formats = {"price": "{:,.7g}", "weight": "{:+.2%}", "trade": "{:+.12g}"}
        is_plain = table["currency"].nunique() < 2 and (table["unit_value"] == table["price"]).all()
        is_plain |= table["currency"].isna().all() and (table["multiplier"] == 1).all()
        print_table(table[COLUMNS[:-2] if is_plain else COLUMNS], formats)
    values = table["trade"] * table["unit_value"]
    cash = settings.capital - (table["target"] * table["unit_value"])[~table["is_future"]].sum()
    click.echo(
        f"Sell {abs(values[values < 0].sum()):,.2f} and buy {values[values > 0].sum():,.2f}, "
        f"which leaves {cash:,.2f} in cash before costs."
        if table["trade"].any()
        else "Nothing to trade."
    )
