"""gfbacktest cache: see or clear the workspace's stored fits."""

from pathlib import Path

import click


@click.group()
def cache() -> None:
    """See or clear the cache of fits."""


@cache.command()
@click.pass_obj
def info(workspace: Path) -> None:
    """Show how many fits are cached, and their size."""
    click.echo(f"{_describe_files(_list_files(workspace))} in {workspace / 'data' / 'cache'}")


@cache.command()
@click.pass_obj
def clear(workspace: Path) -> None:
    """Delete cached fits and audit results; prices and runs stay."""
    files = _list_files(workspace)
    description = _describe_files(files)
    for path in files:
        path.unlink(missing_ok=True)
    click.echo(f"Deleted {description}.")


def _list_files(workspace: Path) -> list[Path]:
    return [path for path in (workspace / "data" / "cache").rglob("*") if path.is_file()]


def _describe_files(files: list[Path]) -> str:
    fits = sum(path.suffix == ".npz" for path in files)
    return f"{fits:,} fits ({sum(path.stat().st_size for path in files) / 1e6:,.1f} MB)"
