"""`gfbacktest strategy`: list, start and audit plugins."""

import re
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from gfbacktest.cli.options import add_run_options
from gfbacktest.errors import UserError

CHECK_DEFAULTS = {"seeds": 1, "trials": 2, "audit": "full"}


@click.group()
def strategy() -> None:
    """List strategies, start a plugin, or audit one."""


@strategy.command("list")
@click.pass_obj
def list_(workspace: Path) -> None:
    """Show the built-in models and your plugins, a line each."""
    from gfbacktest.backtesting.lookup import describe_strategies

    lines = describe_strategies(workspace)
    width = max(map(len, lines))
    for name, line in lines.items():
        click.echo(f"{name:<{width}}  {' '.join(line.split())}")


@strategy.command()
@click.argument("name")
@click.option("--learned", is_flag=True, help="Start from a regression, not from a rule.")
@click.pass_obj
def new(workspace: Path, name: str, learned: bool) -> None:
    """Write a working plugin to strategies/NAME.py."""
    from gfbacktest.backtesting.lookup import list_strategy_names
    from gfbacktest.files import write_atomically

    name = name.removesuffix(".py")
    if not re.fullmatch(r"[^\W_][\w-]{0,99}", name):
        raise UserError(f"{name!r} cannot name a plugin. Use letters and digits, then also - or _.")
    path = workspace / "strategies" / f"{name}.py"
    if path.exists() or name in list_strategy_names(workspace):
        raise UserError(f"A strategy named {name!r} already exists. Choose another name.")
    template = "learned.py.txt" if learned else "rule.py.txt"
    write_atomically(path, (files("gfbacktest.strategy") / "templates" / template).read_bytes())
    click.echo(f"Wrote {path}. Edit it, then: gfbacktest run {name}")


@strategy.command()
@click.argument("name")
@partial(add_run_options, defaults=CHECK_DEFAULTS)
@click.pass_obj
def check(workspace: Path, /, name: str, **options: Any) -> None:
    """Audit a strategy for look-ahead, truncating the stored history at every date.

    A learned one is fitted briefly in each fold. No result is shown, and none counts as a trial.
    """
    from gfbacktest.cli.backtesting import open_backtest, resolve_settings

    options |= {key: value for key, value in CHECK_DEFAULTS.items() if options[key] is None}
    settings, _ = resolve_settings(options | {"strategies": (name,)})
    with open_backtest(workspace, settings) as backtest:
        records = backtest.compute_signal().audit
    for record in records:
        if record.unaudited:
            raise UserError(
                f"{name} is not audited: {record.unaudited}. Import the series with "
                "`gfbacktest data import`, and read it from `market`."
            )
        click.echo(
            f"The {record.role} `{record.function}` gave the same values when truncated at "
            f"{record.cuts:,} of {record.days:,} days."
        )
    click.echo(f"{name} passed the audit.")
