"""Writes api.md from the docstrings of the public names.

python docs/make_api.py
"""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import gfbacktest as gf

PAGE = Path(__file__).with_name("api.md")
HEAD = """# Python reference

`docs/make_api.py` writes this page from the docstrings, and the tests run its examples. They assume
`import gfbacktest as gf`, `np`, `pd`, and `prices`: 400 days of closes for A, B, C and SPY.
`gf.SECTORS` is the tuple of the 11 sector ETFs' tickers."""
TOPICS = {
    "Backtesting": ("api", "live"),
    "Strategies": ("strategy", "data"),
    "Sizing, constraints and costs": ("portfolio",),
    "Models": ("models", "learning"),
    "Networks": ("nets",),
    "Analysis": ("analysis",),
    "Errors": ("errors",),
}
ANALYSIS_MODULES = ("cross_section", "inference", "attribution", "holdings")
RETURNED_CLASSES = ("Market", "Result", "Screen", "FittedModel", "Terms", "CostModel")


def list_public_objects() -> dict[str, Any]:
    names = {f"gf.{name}": getattr(gf, name) for name in gf.__all__}
    names |= {f"gf.nets.{name}": getattr(gf.nets, name) for name in gf.nets.__all__}
    for module_name in (f"gfbacktest.analysis.{name}" for name in ANALYSIS_MODULES):
        module = importlib.import_module(module_name)
        names |= {f"{module_name}.{name}": getattr(module, name) for name in module.__all__}
    return {name: value for name, value in names.items() if callable(value)}


def format_signature(name: str, function: Any) -> str:
    """Return the name with its parameters and their defaults, but no types."""
    if isinstance(function, type) and (
        issubclass(function, Exception) or function.__name__ in RETURNED_CLASSES
    ):
        return name
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return name + re.sub(r"<[^>]*>", "...", str(inspect.Signature(bare)))


def convert_to_markdown(docstring: str) -> str:
    """Convert Args, Attributes and Returns to lists, and Example to a code block."""
    text, *sections = re.split(r"^(Args|Attributes|Returns|Example):\n", docstring, flags=re.M)
    parts = [text.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(body).strip()
        listed = re.sub(r"^([\w*, ]+):", r"- `\1`:", re.sub(r"\n +", "\n  ", body), flags=re.M)
        parts.append(f"```pycon\n{body}\n```" if title == "Example" else listed)
    return "\n\n".join(parts)


def render_members(owner: type) -> Iterator[str]:
    for name, member in vars(owner).items():
        if name.startswith("_") or name in ("add", "map") or not inspect.getdoc(member):
            continue
        if inspect.isfunction(member) or isinstance(member, property | cached_property):
            form = format_signature(name, member) if inspect.isfunction(member) else name
            text = convert_to_markdown(inspect.getdoc(member) or "").replace("\n\n", "\n")
            yield f"- **`.{form}`** " + textwrap.indent(text, "  ").strip()


def render_page() -> str:
    parts = [HEAD]
    for topic, packages in TOPICS.items():
        parts.append(f"## {topic}")
        for name, value in list_public_objects().items():
            if value.__module__.split(".")[1] in packages:
                form = textwrap.fill(format_signature(name, value), 100, subsequent_indent="    ")
                parts += [f"### {name}", *([f"```text\n{form}\n```"] if form != name else [])]
                parts.append(convert_to_markdown(inspect.cleandoc(value.__doc__)))
                if value.__name__ in RETURNED_CLASSES:
                    parts.append("\n".join(render_members(value)))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
