"""The command line: parse, call one function, print.

Heavy libraries are imported inside the command that needs them, so `--help` stays instant.
"""

import errno
import gc
import importlib
import io
import sys
from pathlib import Path
from typing import Any

import click

from gfbacktest.cli.crashes import report_crashes
from gfbacktest.errors import UserError, use_flag_syntax
from gfbacktest.files import DISK_FULL_ERRNOS, READ_ONLY_ERRNOS

COMMANDS = (
    *("demo", "data", "screen", "run", "report", "signal", "orders", "track"),
    *("trades", "strategy", "study", "cache"),
)
REMEDIES = {
    **dict.fromkeys(
        DISK_FULL_ERRNOS, " Free some space, as with `gfbacktest cache clear`, and try again."
    ),
    **dict.fromkeys(
        READ_ONLY_ERRNOS, " Change its permissions, or use another --workspace or --out."
    ),
}


class LazyGroup(click.Group):
    """Imports command NAME from `cli.NAME` on use, and prints user errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"{__name__}.{name}"), name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # click handles a closed pipe
                raise
            location = f": {error.filename}" if error.filename else ""
            remedy = REMEDIES.get(error.errno or 0, "")
            raise click.ClickException(f"{error.strerror or error}{location}.{remedy}") from error


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--workspace",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The directory that holds data/, strategies/ and reports/.  [default: the current one]",
)
@click.version_option(package_name="gfbacktest")
@click.pass_context
def main(ctx: click.Context, workspace: Path) -> None:
    """Walk-forward backtests of factor neural networks and your own strategies."""
    # Importing the libraries makes a million long-lived objects, which the GC need not scan.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):  # a ticker may lie outside the terminal's encoding
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    ctx.with_resource(report_crashes())
    ctx.with_resource(use_flag_syntax())
    ctx.obj = workspace
