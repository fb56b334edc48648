"""Rendering of sections as one self-contained HTML file."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from gfbacktest.files import write_atomically
from gfbacktest.report.blocks import Section


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # constant folding costs more than it saves in one rendering
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html")


def write_page(
    path: Path,
    title: str,
    sections: Sequence[Section],
    facts: Sequence[tuple[str, str]] = (),
    warnings: Sequence[str] = (),
    *,
    summary: str = "",
    index_url: str = "",
    record: Any = None,
) -> None:
    """Write a page with `facts` and `warnings` under its title.

    Args:
        summary: The page's conclusion, which the index shows.
        index_url: From `index.get_index_url`: the target of a link to the index.
        record: A value to embed as JSON.
    """
    page = _load_template().render(
        title=title,
        sections=[section for section in sections if section.blocks],
        facts=facts,
        warnings=warnings,
        summary=summary,
        index_url=index_url,
        record=record,
        version=version("gfbacktest"),
    )
    write_atomically(path, page.encode(errors="replace"))
