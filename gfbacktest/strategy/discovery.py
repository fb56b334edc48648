"""Finding plugins and loading them. Finding runs none of their code."""

import ast
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import cloudpickle

from gfbacktest.errors import UserError, describe_exception, make_unknown_name_error
from gfbacktest.introspection.io_tracing import trace_calls
from gfbacktest.introspection.user_code import PLUGIN_PACKAGES, PluginModuleScope
from gfbacktest.strategy.definition import Strategy
from gfbacktest.strategy.sources import Combination

ENTRY_POINT_GROUP = "gfbacktest.strategies"
BUILT_IN = "built in"  # the source of a strategy that the package provides


@dataclass(frozen=True)
class NamedStrategy:
    """A strategy under the name that it has in a run."""

    name: str
    strategy: Strategy
    description: str = ""
    source: str = "Python"
    by_path: bool = False

    @property
    def is_built_in(self) -> bool:
        return self.source == BUILT_IN

    @property
    def parts(self) -> list[tuple[NamedStrategy, float]]:
        """The parts of its ensemble or composite, named "parent/part", with their weights."""
        return [
            (NamedStrategy(f"{self.name}/{name}", part), weight)
            for name, (part, weight) in self.strategy.parts.items()
        ]

    @property
    def leaves(self) -> list[NamedStrategy]:
        """Itself or, recursively, its parts."""
        return [leaf for part, _ in self.parts for leaf in part.leaves] or [self]

    def map_leaves(self, transform: Callable[[NamedStrategy], Strategy]) -> NamedStrategy:
        """Return a copy in which each leaf is replaced by `transform(leaf)`."""
        if not isinstance(forecast := self.strategy.forecast, Combination):
            return replace(self, strategy=transform(self))
        parts = [(part.map_leaves(transform).strategy, weight) for part, weight in self.parts]
        forecast = replace(forecast, parts=dict(zip(forecast.parts, parts, strict=True)))
        return replace(self, strategy=replace(self.strategy, forecast=forecast))


@dataclass(frozen=True)
class Plugin:
    name: str
    origin: Path | EntryPoint

    @property
    def source(self) -> str:
        return str(self.origin) if isinstance(self.origin, Path) else self.origin.value

    def load_module(self) -> object:
        """Run the plugin, and return its module or the object of its entry point."""
        try:
            if isinstance(self.origin, Path):
                return _execute_plugin(self.origin)
            PLUGIN_PACKAGES.add(self.origin.module.partition(".")[0])
            return self.origin.load()
        except (Exception, SystemExit) as error:
            raise UserError(
                f"The plugin {self.name!r} did not load: {describe_exception(error)}"
            ) from error

    def load(self) -> NamedStrategy:
        loaded = self.load_module()
        strategy = getattr(loaded, "strategy", loaded)
        if not isinstance(strategy, Strategy):
            raise UserError(f"{self.source} must define `strategy = gf.Strategy(...)`.")
        documentation = loaded.__doc__ if isinstance(loaded, types.ModuleType) else None
        summary = (documentation or "").strip().partition("\n")[0]
        return NamedStrategy(self.name, strategy, summary, self.source)


def find_plugins(workspace: Path | None) -> list[Plugin]:
    """Return installed plugins and those in strategies/, except names that start with `_`."""
    files = sorted((workspace / "strategies").glob("[!_.]*.py")) if workspace else []
    installed = entry_points(group=ENTRY_POINT_GROUP)
    return [Plugin(file.stem, file) for file in files] + [Plugin(e.name, e) for e in installed]


def find_plugin(name: str, workspace: Path | None) -> Plugin:
    """Return the plugin called `name` or, failing that, the one at the path `name`."""
    plugins = {plugin.name: plugin for plugin in find_plugins(workspace)}
    if name in plugins:
        return plugins[name]
    if not name.endswith(".py"):
        raise make_unknown_name_error("plugin", name, plugins)
    if not (path := Path(name).expanduser().resolve()).is_file():
        raise UserError(f"There is no plugin file at {path}.")
    return Plugin(path.stem, path)


def _execute_plugin(path: Path) -> types.ModuleType:
    module = types.ModuleType(f"_strategy_{path.stem}".replace(".", "_"))
    scope = PluginModuleScope(path.resolve().parent)
    vars(module).update(__file__=str(path), __plugin_scope__=scope)
    sys.modules[module.__name__] = module
    cloudpickle.register_pickle_by_value(module)  # a worker cannot import it
    tree = ast.parse(path.read_bytes(), path)
    with scope.record_imports():
        _import_libraries(tree, scope.directory)
        with trace_calls(scope.reads):
            exec(compile(tree, path, "exec"), vars(module))
    return module


def _import_libraries(tree: ast.Module, directory: Path) -> None:
    """Run a plugin's leading library imports now, since tracing would make them slow."""
    for statement in tree.body[ast.get_docstring(tree) is not None :]:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            return
        name = getattr(statement, "module", None) or statement.names[0].name
        local_path = directory / name.partition(".")[0]
        if not local_path.is_dir() and not local_path.with_suffix(".py").exists():
            with suppress(Exception):  # it fails again in the plugin, which names the line
                exec(compile(ast.Module([statement], []), "<imports>", "exec"), {})
