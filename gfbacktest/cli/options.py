"""Click options for the fields of `Settings`. One that is not given stays None."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from gfbacktest.config import OPTIONS

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
CONFIG_OPTION = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A TOML file of these options, or a run.json to repeat. Flags override it.",
)
JSON_OPTION = click.option(
    "--json", "as_json", is_flag=True, help="Print a list of objects, not a table."
)


def add_options(names: Iterable[str], defaults: Mapping[str, object] = {}) -> Decorator:
    """Return a decorator that adds the named options; --help shows `defaults` where given."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for name in reversed(list(names)):
            command = _make_option(name, defaults.get(name))(command)
        return command

    return decorate


def add_run_options(
    command: Callable[..., Any], defaults: Mapping[str, object] = {}
) -> Callable[..., Any]:
    """Add `config`, and every option but `strategies`, which is a command's argument."""
    names = [name for name in OPTIONS if name != "strategies"]
    return add_options(names, defaults)(CONFIG_OPTION(command))


def _make_option(name: str, default: object) -> Decorator:
    metadata, flag = OPTIONS[name].metadata, "--" + name.replace("_", "-")
    if not metadata["metavar"]:
        flag += f"/--{metadata['negation']}" if "negation" in metadata else ""
        return click.option(flag, is_flag=True, default=None, help=metadata["help"])
    default = metadata.get("default_text", OPTIONS[name].default) if default is None else default
    default = f"{default:.15g}" if isinstance(default, float) else default
    suffix = "" if default in (None, ()) else f"  [default: {default}]"
    return click.option(flag, metavar=metadata["metavar"], help=metadata["help"] + suffix)
