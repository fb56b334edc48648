"""Snapshots of the state that a user's function keeps between calls.

The audit calls a function many times, and no call may affect another. So every reachable variable
is restored before each call: globals, closures, the user's modules, classes and objects, and the
containers in them.
"""

import functools
import inspect
import operator
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.introspection.hashing import ObjectGraph, traverse_object_graph
from gfbacktest.introspection.user_code import find_referenced_names, is_user_namespace

MAX_TRACKED_CHANGES = 256
CACHED_FUNCTION = type(functools.cache(len))
# The only mutable state in these libraries' objects is their caches.
CACHE_ONLY_LIBRARIES = ("pandas", "numba", "logging", "pathlib", "exchange_calendars")
Contents = list[Any]


@dataclass(frozen=True, eq=False)
class Variable:
    """A dict's item or an object's attribute; with no `name`, a whole container or class."""

    container: Any
    name: str | None = None

    @property
    def key(self) -> tuple[int, str | None]:
        return id(self.container), self.name

    def get(self) -> Contents:
        """Return the contents as a flat list, which is empty for an unbound name."""
        container, name = self.container, self.name
        if isinstance(container, dict):
            if name is None:
                return list(chain.from_iterable(container.items()))
            return [container[name]] if name in container else []
        if name is not None:
            try:
                return [object.__getattribute__(container, name)]
            except AttributeError, ValueError:
                return []
        if isinstance(container, type):
            return list(chain.from_iterable(vars(container).items()))
        return [container.tobytes()] if isinstance(container, np.ndarray) else list(container)

    def has_contents(self, contents: Contents) -> bool:
        current = self.get()
        if isinstance(self.container, np.ndarray):
            return current == contents
        is_same_length = len(current) == len(contents)
        return is_same_length and all(map(operator.is_, current, contents, strict=True))

    def set(self, contents: Contents) -> None:
        if self.has_contents(contents):
            return
        container, name = self.container, self.name
        if name is not None and isinstance(container, dict):
            container.update({name: contents[0]}) if contents else container.pop(name)
        elif name is not None and contents:
            object.__setattr__(container, name, contents[0])
        elif name is not None:
            object.__delattr__(container, name)
        elif isinstance(container, dict | type):
            _set_items(container, dict(zip(contents[::2], contents[1::2], strict=True)))
        elif isinstance(container, np.ndarray):
            container[...] = np.frombuffer(contents[0], container.dtype).reshape(container.shape)
        else:
            container.clear()
            (container.update if isinstance(container, set) else container.extend)(contents)


def _set_items(container: dict | type, items: dict) -> None:
    current = container if isinstance(container, dict) else vars(container)
    remove, assign = (
        (container.pop, container.__setitem__)
        if isinstance(container, dict)
        else (functools.partial(delattr, container), functools.partial(setattr, container))
    )
    for key in [key for key in current if key not in items]:
        if not isinstance(current[key], ModuleType):  # Python attaches a submodule only once
            remove(key)
    for key, value in items.items():
        if key not in current or current[key] is not value:
            assign(key, value)


# The variables that earlier audits in this process changed, with their contents before and after.
_tracked_changes: dict[tuple[int, str | None], tuple[Variable, Contents, Contents]] = {}


class StateSnapshot:
    """The variables reachable from `objects`, as they were before any audited call changed them.

    On leaving `with`, they are restored, except for changes made under `keep_side_effects`. A
    user's log or memo therefore shows one call, on the full history.
    """

    def __init__(self, *objects: object) -> None:
        earlier_changes = [
            entry for entry in _tracked_changes.values() if entry[0].has_contents(entry[2])
        ]
        for variable, before, _ in earlier_changes:
            variable.set(before)
        try:
            self.graph = traverse_object_graph(*objects)
            self._variables = list({v.key: v for v in _iter_variables(self.graph)}.values())
            self._initial_contents = self._read()
        finally:
            for variable, _, after in earlier_changes:
                variable.set(after)
        self._entry_contents = self._kept_contents = self._read()
        reached = self.graph.objects.values()
        self._caches = [item for item in reached if _is_user_cache(item)]
        pairs = zip(self._variables, self._initial_contents, strict=True)
        self._with_tables = {variable for variable, held in pairs if any(map(_has_table, held))}

    def __enter__(self) -> StateSnapshot:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._write(self._entry_contents if failure else self._kept_contents)
        self._clear_caches()
        for variable, before in zip(self._variables, self._initial_contents, strict=True):
            _tracked_changes.pop(variable.key, None)
            if not variable.has_contents(before):
                _tracked_changes[variable.key] = variable, before, variable.get()
        for key in list(_tracked_changes)[:-MAX_TRACKED_CHANGES]:
            del _tracked_changes[key]

    @contextmanager
    def keep_side_effects(self) -> Iterator[None]:
        """Enclose the call whose result is used."""
        self._write(self._kept_contents)
        self._clear_caches()
        yield
        self._kept_contents = self._read()

    def reset(self, function: Any, day: pd.Timestamp | None = None) -> Any:
        """Restore the initial state, and return the function to call next.

        With `day`, reachable time series of floats are NaN after that date.
        """
        for variable, contents in zip(self._variables, self._initial_contents, strict=True):
            if variable in self._with_tables:
                contents = [_copy_tables(item, day) for item in contents]
            variable.set(contents)
        self._clear_caches()
        return _copy_tables(function, day)

    def _clear_caches(self) -> None:
        for cache in self._caches:
            cache.cache_clear()

    def _read(self) -> list[Contents]:
        return [variable.get() for variable in self._variables]

    def _write(self, saved: list[Contents]) -> None:
        for variable, contents in zip(self._variables, saved, strict=True):
            variable.set(contents)


def _iter_variables(graph: ObjectGraph) -> Iterator[Variable]:
    unhashable = set(map(id, graph.unhashable))
    for value in graph.objects.values():
        if isinstance(value, dict | list | set | deque):
            yield Variable(value)
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and not value.dtype.hasobject:
                yield Variable(value)
        elif isinstance(value, CellType):
            yield Variable(value, "cell_contents")
        elif isinstance(value, FunctionType):
            if is_user_namespace(value.__globals__):
                names = find_referenced_names(value.__code__).globals
                yield from (Variable(value.__globals__, name) for name in names)
                yield from (Variable(vars(value)), Variable(value, "__defaults__"))
        elif isinstance(value, ModuleType):
            if is_user_namespace(vars(value)):
                yield Variable(vars(value))
        elif isinstance(value, type):
            if id(value) in graph.local_classes:
                yield Variable(value)
        elif id(type(value)) in graph.local_classes or _is_plain(value, unhashable):
            if isinstance(attributes := getattr(value, "__dict__", None), dict):
                yield Variable(attributes)
            for name, member in inspect.getmembers_static(type(value)):
                if isinstance(member, MemberDescriptorType) and not name.startswith("__"):
                    yield Variable(value, name)


def _is_plain(value: Any, unhashable: set[int]) -> bool:
    """Whether a library object keeps its state in attributes, such as a scikit-learn model."""
    return (
        id(value) not in unhashable
        and hasattr(value, "__dict__")
        and not type(value).__module__.startswith(CACHE_ONLY_LIBRARIES)
    )


def _is_user_cache(value: Any) -> bool:
    wrapped = value.__wrapped__ if isinstance(value, CACHED_FUNCTION) else None
    return isinstance(wrapped, FunctionType) and is_user_namespace(wrapped.__globals__)


def _has_table(value: Any) -> bool:
    if isinstance(value, functools.partial):
        return _has_table(value.args)
    if type(value) is tuple:
        return any(map(_has_table, value))
    return isinstance(value, pd.DataFrame | pd.Series)


def _copy_tables(value: Any, day: pd.Timestamp | None) -> Any:
    """Copy a table, or the tables in a tuple or a partial, with their floats masked after `day`.

    Booleans and integers may be a schedule known in advance.
    """
    if not _has_table(value):
        return value
    if isinstance(value, functools.partial):
        return functools.partial(value.func, *_copy_tables(value.args, day), **value.keywords)
    if type(value) is tuple:
        return tuple(_copy_tables(item, day) for item in value)
    is_dated = day is not None and isinstance(value.index, pd.DatetimeIndex)
    if is_dated and not pd.DataFrame(value).select_dtypes(np.floating).empty:
        known = value.index.tz_localize(None).normalize() <= day
        return value.where(np.broadcast_to(known, value.shape[::-1]).T)
    return value.copy(deep=False)
