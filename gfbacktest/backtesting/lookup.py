"""Looking strategies up by name or path."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from gfbacktest.backtesting.benchmarks import (
    BASELINE_DESCRIPTIONS,
    make_baseline_part,
    make_cash_benchmark,
    make_ticker_benchmark,
)
from gfbacktest.backtesting.resolved import CatalogStrategy
from gfbacktest.errors import UserError, format_option, make_unknown_name_error
from gfbacktest.models import catalog
from gfbacktest.results import BASELINES, CASH
from gfbacktest.strategy.discovery import BUILT_IN, NamedStrategy, Plugin, find_plugin, find_plugins
from gfbacktest.strategy.sources import Combination


def find_strategies(
    requested: Sequence[str | NamedStrategy], space: str, workspace: Path | None
) -> list[NamedStrategy]:
    """Return the `requested` strategies. Baselines are omitted."""
    plugins = find_plugins(workspace) if any(isinstance(item, str) for item in requested) else []
    strategies: dict[str, NamedStrategy] = {}
    for item in requested:
        if item in BASELINES and all(plugin.name != item for plugin in plugins):
            continue
        named = item if isinstance(item, NamedStrategy) else _find_strategy(item, space, plugins)
        if named.name in BASELINES:
            raise UserError(f"The name {named.name!r} belongs to a baseline. Choose another.")
        if strategies.setdefault(named.name, named) is not named:
            sources = [strategies[named.name].source, named.source]
            raise _make_name_conflict_error(named.name, sources)
    return [resolve_part_names(named, space, workspace) for named in strategies.values()]


def resolve_part_names(
    named: NamedStrategy, space: str, workspace: Path | None, ancestors: tuple[str, ...] = ()
) -> NamedStrategy:
    """Replace each part of an ensemble or composite that is a name by its strategy."""
    if not isinstance(forecast := named.strategy.forecast, Combination):
        return named
    parts = {}
    for name, (part, weight) in forecast.parts.items():
        if not isinstance(part, str):
            child, path = NamedStrategy(name, named.strategy.parts[name][0]), ancestors
        elif part in BASELINES:
            child, path = NamedStrategy(name, make_baseline_part(part)), ancestors
        elif part in ancestors:
            raise UserError(f"The strategy {part!r} is a part of itself.")
        else:
            child, path = _find_strategy(part, space, find_plugins(workspace)), (*ancestors, part)
        parts[name] = resolve_part_names(child, space, workspace, path).strategy, weight
    return replace(named, strategy=replace(named.strategy, forecast=replace(forecast, parts=parts)))


def find_benchmark(
    name: str, tickers: Collection[str], space: str, workspace: Path | None
) -> NamedStrategy:
    """Return a benchmark that is not in the run: a ticker, cash or another strategy."""
    if name in tickers:
        return make_ticker_benchmark(name)
    if name == CASH:
        return make_cash_benchmark()
    plugins = find_plugins(workspace)
    known = _list_names(plugins)
    if name not in known and not name.endswith(".py"):
        error = make_unknown_name_error(
            "benchmark", name, [*known, *BASELINES, *tickers, CASH], max_listed_count=0
        )
        raise UserError(f"{error} Give {format_option('benchmark')} a strategy, a ticker or cash.")
    return _find_strategy(name, space, plugins)


def _find_strategy(name: str, space: str, plugins: list[Plugin]) -> NamedStrategy:
    matches = [plugin for plugin in plugins if plugin.name == name]
    if by_path := not matches and name.endswith(".py"):
        matches = [find_plugin(name, None)]
        name = matches[0].name
    sources = [BUILT_IN] if name in (*catalog.MODEL_DESCRIPTIONS, *BASELINES) else []
    sources += [plugin.source for plugin in matches]
    if not sources:
        raise make_unknown_name_error("strategy", name, _list_names(plugins), max_listed_count=60)
    if len(sources) > 1:
        raise _make_name_conflict_error(name, sources)
    if matches:
        return replace(matches[0].load(), by_path=by_path)
    strategy, description = catalog.build_strategy(name, space), catalog.MODEL_DESCRIPTIONS[name]
    return CatalogStrategy(name, strategy, description, BUILT_IN, model_name=name)


def _list_names(plugins: list[Plugin]) -> list[str]:
    return [*catalog.MODEL_DESCRIPTIONS, *(plugin.name for plugin in plugins)]


def _make_name_conflict_error(name: str, sources: list[str]) -> UserError:
    return UserError(f"The name {name!r} clashes: {' and '.join(sources)}. Rename one of them.")


def list_strategy_names(workspace: Path) -> set[str]:
    return {*BASELINES, *_list_names(find_plugins(workspace))}


def describe_strategies(workspace: Path) -> dict[str, str]:
    """Return the description of each available strategy; for a broken plugin, its error."""
    descriptions = {**catalog.MODEL_DESCRIPTIONS, **BASELINE_DESCRIPTIONS}
    plugins = find_plugins(workspace)
    for plugin in plugins:
        try:
            named = _find_strategy(plugin.name, "default", plugins)
            descriptions[plugin.name] = named.description or f"A plugin: {named.source}"
        except UserError as error:
            descriptions[plugin.name] = f"BROKEN. {error}"
    return descriptions
