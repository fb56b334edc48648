"""`gfbacktest trades`."""

from pathlib import Path

import click

# The headers are vectorbt's, so that its users' scripts read this output.
TRADE_HEADERS = {
    "ticker": "Column",
    "size": "Size",
    "entry_date": "Entry Timestamp",
    "entry_price": "Avg Entry Price",
    "entry_fees": "Entry Fees",
    "exit_date": "Exit Timestamp",
    "exit_price": "Avg Exit Price",
    "exit_fees": "Exit Fees",
    "profit": "PnL",
    "return": "Return",
    "side": "Direction",
    "status": "Status",
    "position": "Position Id",
    "periods": "Periods",
    "is_stopped": "Stopped",
}
FILL_HEADERS = {"ticker": "Column", "date": "Timestamp"} | {
    name: name.title() for name in ("size", "price", "fees", "side")
}


@click.command()
@click.argument("directory", metavar="RUN", type=Path)
@click.argument("strategy", required=False)
@click.option("--orders", is_flag=True, help="List each fill instead of each position.")
@click.option("--capital", type=click.FloatRange(1, 1e15), default=1e6, help="The starting equity.")
@click.pass_obj
def trades(
    workspace: Path, directory: Path, strategy: str | None, orders: bool, capital: float
) -> None:
    """Print the positions of a run's STRATEGY (by default its first) as CSV, from entry to exit."""
    from gfbacktest.results import load_run
    from gfbacktest.results.export import tabulate_fills
    from gfbacktest.results.output import find_run_directory
    from gfbacktest.spreadsheet import to_csv

    run = load_run(find_run_directory(workspace / "reports", directory))
    strategy = strategy or next(iter(run.strategies))
    if orders:
        table, headers = tabulate_fills(run, strategy, capital), FILL_HEADERS
    else:
        table, headers = run.compute_trades(strategy, capital), TRADE_HEADERS
        table["status"] = table["is_open"].map({True: "Open", False: "Closed"})
        table["position"] = table.index
    table["side"] = table["side"].map(str.title)
    table = table[list(headers)].rename(columns=headers)
    click.echo(to_csv(table.reset_index(names="Order Id" if orders else "Exit Trade Id")), nl=False)
