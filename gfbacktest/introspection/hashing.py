"""Content hashes, equal in any process for equal data, settings and code."""

import dis
import functools
import hashlib
import importlib.metadata
import io
import os
import pickle
import sys
import threading
import weakref
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from gfbacktest.introspection.io_tracing import FILE_NAME
from gfbacktest.introspection.user_code import (
    UserCode,
    find_referenced_names,
    import_referenced_modules,
    is_user_namespace,
)

PACKAGE_DIRECTORY = Path(__file__).parents[1]
NUMERICAL_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "optuna", "torch")
IGNORED_CLASS_ATTRIBUTES = {
    *("__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__"),
    *("__dataclass_fields__", "__dataclass_params__", "_abc_impl"),
}
LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))
MIN_TRACKED_TUPLE_LENGTH = 50


def hash_objects(*objects: object) -> str:
    """Hash tables by value, user code by bytecode and referents, and library code by version.

    Comments and line numbers do not affect the hash.
    """
    return ObjectGraph().hash_value(objects)


def traverse_object_graph(*objects: object) -> ObjectGraph:
    """Hash `objects`, and collect everything reachable from them."""
    graph = ObjectGraph()
    graph.code.digest = graph.hash_value(objects)
    return graph


@dataclass
class ObjectGraph:
    """The objects reachable from some roots, excluding the internals of libraries.

    Attributes:
        code: The reachable user code, and the hash of the roots.
        objects: Everything but strings, numbers and short tuples, by id.
        local_classes: The ids of the user's classes.
        unhashable: Those objects whose contents cannot be read.
    """

    code: UserCode = field(default_factory=UserCode)
    objects: dict[int, Any] = field(default_factory=dict)
    local_classes: set[int] = field(default_factory=set)
    unhashable: list[Any] = field(default_factory=list)
    _digests: dict[int, str] = field(default_factory=dict)

    def hash_value(self, value: object) -> str:
        """Hash a pickle of `value` in which each non-primitive object is replaced by its hash."""
        digest = hashlib.sha256()
        pickler = _Pickler(SimpleNamespace(write=digest.update), protocol=5)
        pickler.fast = True  # the memo would distinguish equal objects from identical ones
        pickler.graph = self
        pickler.dump(value)
        return digest.hexdigest()

    def visit(self, value: Any) -> str | None:
        cls = type(value)
        if cls is str and "." in value and FILE_NAME.fullmatch(value):
            self.code.paths.add(value)
        elif cls is tuple and len(value) >= MIN_TRACKED_TUPLE_LENGTH:
            self.objects[id(value)] = value
        if cls in (str, bytes, int, float, bool, type(None), tuple):
            return None
        if id(value) not in self._digests:
            self.objects[id(value)] = value
            self._digests[id(value)] = "a reference to itself"
            try:
                self._digests[id(value)] = self.hash_value(self._extract_content(value))
            except Exception:  # not picklable, as a generator or a connection is not
                self.unhashable.append(value)
                self.code.hashable = False
                self._digests[id(value)] = f"the object at {id(value)}"
        return self._digests[id(value)]

    def _extract_content(self, value: Any) -> object:
        match value:
            case list() if type(value) is list:
                return "list", *value
            case dict() if type(value) is dict:
                return "dict", *value.items()
            case np.ndarray():
                plain = not value.dtype.hasobject
                return (value.dtype.str, value.shape, value.tobytes()) if plain else value.tolist()
            case pd.DataFrame():
                return _hash_table(value.index), _hash_table(value.columns), _hash_table(value)
            case pd.Series():
                return _hash_table(value.index), value.name, _hash_table(value)
            case pd.Index():
                return _hash_table(value)
            case set() | frozenset():
                return sorted(map(self.hash_value, value))
            case CodeType() if "__firstlineno__" in value.co_names:
                return _describe_class_body(value)
            case CodeType():
                arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
                body = value.co_code, value.co_exceptiontable, value.co_consts, value.co_names
                return arguments, body
            case ModuleType():
                return self._extract_module_content(value)
            case FunctionType():
                return self._extract_function_content(value)
            case type():
                return self._extract_class_content(value)
            case functools.cached_property():
                return value.func
            case weakref.ref():
                return (value(),)
            case Path():
                return "path", str(value)
        if isinstance(value, LOCK_TYPES) or (isinstance(value, io.IOBase) and not value.readable()):
            return type(value)  # neither can change a result
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            return value.py_func, getattr(value, "targetoptions", None)
        if type(value).__module__.startswith("exchange_calendars.") and hasattr(value, "side"):
            return type(value), str((value.first_session, value.last_session, value.side))
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return value.detach().cpu().numpy(), value.requires_grad
        return _reduce_object(value)

    def _extract_function_content(self, function: FunctionType) -> object:
        namespace, code = function.__globals__, function.__code__
        bound = function.__defaults__, function.__kwdefaults__, function.__closure__
        if not is_user_namespace(namespace):
            # Only a closure's bound values are hashed; the library's version covers the rest.
            is_closure = "<locals>" in code.co_qualname
            version = _get_library_version(namespace.get("__name__"))
            return code.co_qualname, version, bound if is_closure else None
        self._record_source(namespace)
        names, imported = find_referenced_names(code), import_referenced_modules(function)
        self.code.modules |= imported
        referenced_globals = [
            (name, namespace[name]) for name in names.globals if name in namespace
        ]
        environment = [os.environ.get(name) for name in names.environment_variables]
        return code, bound, vars(function), referenced_globals, imported, environment

    def _extract_class_content(self, cls: type) -> object:
        module = sys.modules.get(cls.__module__)
        immutable = cls.__flags__ & (1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE: it is compiled
        if immutable or (module is not None and not is_user_namespace(vars(module))):
            return cls.__qualname__, _get_library_version(cls.__module__)
        self.local_classes.add(id(cls))
        members = [item for item in vars(cls).items() if item[0] not in IGNORED_CLASS_ATTRIBUTES]
        return cls.__name__, cls.__bases__, sorted(members, key=lambda item: item[0])

    def _extract_module_content(self, module: ModuleType) -> object:
        if not is_user_namespace(vars(module)):
            return module.__name__, _get_library_version(module.__name__)
        self._record_source(vars(module))
        return [item for item in sorted(vars(module).items()) if not item[0].startswith("__")]

    def _record_source(self, namespace: dict[str, Any]) -> None:
        if not str(namespace.get("__name__")).startswith("namedtuple_"):
            self.code.sources.add(namespace.get("__file__") or "<interactive>")
        if scope := namespace.get("__plugin_scope__"):
            self.code.scopes.add(scope)


class _Pickler(pickle.Pickler):
    graph: ObjectGraph

    def persistent_id(self, value: Any) -> str | None:
        return self.graph.visit(value)


def _describe_class_body(code: CodeType) -> object:
    """Return the instructions of a class statement, less the one that loads its line number."""
    return [
        (instruction.opname, instruction.argval)
        for instruction, following in pairwise(dis.get_instructions(code))
        if following.argval != "__firstlineno__"
    ]


def _hash_table(table: pd.DataFrame | pd.Series | pd.Index) -> str:
    """Hash the values in column-major order, which needs no copy."""
    values = table.to_numpy()
    if values.dtype.hasobject:
        return hash_objects(values)
    digest = hashlib.sha256(values.dtype.str.encode())
    digest.update(np.ascontiguousarray(values.T).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _reduce_object(value: Any) -> object:
    """Return what pickle would save. cloudpickle adds patterns, properties and cells."""
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # pickled by name, as a cached or compiled function is
        return reduced, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)
    return *reduced[:3], *(list(items or ()) for items in reduced[3:5])


@functools.cache
def _get_library_version(module: str | None) -> object:
    """Return the version and a source hash, since code may change within one version."""
    root = (module or "").partition(".")[0]
    file = Path(getattr(sys.modules.get(module or ""), "__file__", None) or "")
    is_standard = root in sys.stdlib_module_names  # their `__version__` is deprecated
    version = None if is_standard else str(getattr(sys.modules.get(root), "__version__", None))
    source = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    return module, version, hashlib.sha256(source).hexdigest()


@functools.cache
def hash_source(*subpackages: str) -> str:
    """Hash the source files of `subpackages`."""
    files = sorted(
        file
        for subpackage in subpackages
        for file in (PACKAGE_DIRECTORY / subpackage).rglob("*.py")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def hash_environment() -> str:
    """Hash the numerical code and the library versions on which a fit depends."""
    versions = [importlib.metadata.version(name) for name in NUMERICAL_LIBRARIES]
    return hash_objects(hash_source("learning", "nets", "models"), versions, sys.version_info[:2])
