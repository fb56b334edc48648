"""User code: how it is told from library code, and what it references and imports."""

import dis
import functools
import importlib
import importlib.util
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from gfbacktest.errors import is_user_source
from gfbacktest.introspection.io_tracing import ReadLog, trace_calls, watch_reads

PLUGIN_PACKAGES: set[str] = set()  # installed packages that hold a plugin count as the user's


def is_user_namespace(namespace: dict[str, Any]) -> bool:
    """Whether a module's or a function's globals are the user's. A notebook's have no file."""
    file, name = namespace.get("__file__"), str(namespace.get("__name__"))
    if name.partition(".")[0] in PLUGIN_PACKAGES:
        return True
    if isinstance(file, str):
        return is_user_source(file)
    if "__path__" in namespace:  # a namespace package
        return any(map(is_user_source, namespace["__path__"]))
    return name == "__main__" or (name not in sys.modules and "__builtins__" in namespace)


@dataclass(frozen=True)
class ReferencedNames:
    """The names that a function references. An import is (relative level, dotted name)."""

    globals: tuple[str, ...]
    imports: tuple[tuple[int, str], ...]
    environment_variables: tuple[str, ...]


@functools.lru_cache(maxsize=4096)
def find_referenced_names(code: CodeType) -> ReferencedNames:
    """Scan the bytecode. If it looks names up dynamically, each string constant is a candidate."""
    bodies = list(_iter_nested_code(code))
    used = {name for body in bodies for name in body.co_names}
    instructions = [
        instruction
        for body in bodies
        for instruction in dis.get_instructions(body)
        if instruction.opname != "EXTENDED_ARG"
    ]
    texts, global_names, imports = set(), set(), set()
    for index, instruction in enumerate(instructions):
        operation, argument = instruction.opname, instruction.argval
        if operation == "LOAD_CONST" and isinstance(argument, str) and argument:
            texts.add(argument)
        elif operation in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"):
            global_names.add(argument)
        elif operation == "IMPORT_NAME":
            level, members = instructions[index - 2].argval, instructions[index - 1].argval
            inside = [f"{argument}.{member}".lstrip(".") for member in members or ()]
            imports |= {(level, name) for name in (argument, *inside)}
    if used & {"import_module", "__import__"}:
        imports |= {(0, text) for text in texts}
    return ReferencedNames(
        tuple(sorted(global_names | texts if "globals" in global_names else global_names)),
        tuple(sorted(imports)),
        tuple(sorted(texts)) if used & {"environ", "getenv"} else (),
    )


def _iter_nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_nested_code(constant)


def import_referenced_modules(function: FunctionType) -> dict[str, ModuleType]:
    """Import and return the user modules that `function` imports in its body."""
    namespace, modules = function.__globals__, {}
    imports = find_referenced_names(function.__code__).imports
    scope = namespace.get("__plugin_scope__") if imports else None
    with scope.record_imports() if scope else nullcontext():
        for level, name in imports:
            # A failing import is reported if the function itself executes it.
            with suppress(Exception, SystemExit):
                package = namespace.get("__package__")
                parts = importlib.util.resolve_name("." * level + name, package).split(".")
                for depth in range(len(parts) if _is_user_package(parts[0]) else 0):
                    dotted = ".".join(parts[: depth + 1])
                    modules[dotted] = importlib.import_module(dotted)
    return modules


def _is_user_package(name: str) -> bool:
    if name in sys.modules:
        return is_user_namespace(vars(sys.modules[name]))
    spec = importlib.util.find_spec(name)
    if spec is None:
        return False
    locations = [spec.origin or ""] if spec.has_location else spec.submodule_search_locations
    return any(map(is_user_source, locations or ()))


@dataclass(eq=False)
class PluginModuleScope:
    """A plugin's sibling modules. Each plugin imports its own copies when it is loaded.

    They are in `sys.modules` only while its code runs, so names need not be unique.

    Attributes:
        directory: The plugin's directory.
        modules: The modules imported so far, by name.
        reads: What the plugin and those modules read while they were imported.
    """

    directory: Path
    modules: dict[str, ModuleType] = field(default_factory=dict)
    reads: ReadLog = field(default_factory=ReadLog)

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit `modules`: a worker receives only those that its call references."""
        return PluginModuleScope, (self.directory,)

    @contextmanager
    def record_imports(self) -> Iterator[None]:
        """Add the sibling modules imported inside the block to `modules`."""
        with self.enable_imports() as imported, watch_reads(self.reads):
            yield
        for module in imported.values():
            vars(module)["__plugin_scope__"] = self
        self.modules |= imported

    @contextmanager
    def enable_imports(self) -> Iterator[dict[str, ModuleType]]:
        """Yield a dict that, on exit, holds the modules newly imported from `directory`."""
        imported: dict[str, ModuleType] = {}
        with _patch_sys_modules(self.modules):
            before, bytecode = set(sys.modules), sys.dont_write_bytecode
            sys.path.append(str(self.directory))
            sys.path_importer_cache.pop(str(self.directory), None)
            sys.dont_write_bytecode = True  # a .pyc hides an edit made within the same second
            try:
                yield imported
            finally:
                for name in filter(self._contains_module, set(sys.modules) - before):
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    imported[name] = sys.modules[name]
                for name in imported:
                    del sys.modules[name]
                sys.path.remove(str(self.directory))
                sys.dont_write_bytecode = bytecode

    def _contains_module(self, name: str) -> bool:
        namespace = getattr(sys.modules[name], "__dict__", {})
        package_directory = self.directory / name.partition(".")[0]
        if file := namespace.get("__file__"):
            is_module = Path(file) == self.directory / f"{name}.py"
            return is_module or Path(file).is_relative_to(package_directory)
        is_package = package_directory.is_dir() and "__path__" in namespace
        return is_package and is_user_namespace(namespace)


@contextmanager
def _patch_sys_modules(modules: dict[str, ModuleType]) -> Iterator[None]:
    names = list(modules)
    hidden = {name: sys.modules[name] for name in names if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in set(names) - set(hidden):
            sys.modules.pop(name, None)
        sys.modules.update(hidden)


_reads_by_source: dict[str, ReadLog] = {}  # by source file
_traced_runs: set[tuple[str, bool]] = set()


@dataclass
class UserCode:
    """The user's code that some objects can reach, with what it needs to run in any process.

    Attributes:
        digest: The objects' hash.
        sources: The source files; empty if all the code belongs to libraries.
        modules: The user's modules that it imports inside functions.
        scopes: The plugin scopes that it comes from.
        paths: Its strings that may name a file.
        hashable: False if it reaches something that cannot be hashed, such as a generator.
    """

    digest: str = ""
    sources: set[str] = field(default_factory=set)
    modules: dict[str, ModuleType] = field(default_factory=dict)
    scopes: set[PluginModuleScope] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)
    hashable: bool = True
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def find_named_files(self) -> ReadLog:
        """Hash the files that its strings name, relative to the working directory or a source."""
        reads = ReadLog()
        directories = {Path(), *(Path(source).parent for source in self.sources)}
        reads.add_names(directory / path for directory in directories for path in self.paths)
        return reads

    @contextmanager
    def enable_imports(self) -> Iterator[None]:
        """Make its sibling and function-level modules importable."""
        with ExitStack() as stack:
            for scope in self.scopes:
                stack.enter_context(scope.enable_imports())
            stack.enter_context(_patch_sys_modules(self.modules))
            yield

    @contextmanager
    def track_fit_reads(self, stored: bool) -> Iterator[ReadLog]:
        """Record the reads of a fit or, with `stored`, of a cached model's predictions.

        Tracing is slow, so a process traces only the first of each.
        """
        reads = self.find_named_files()
        with ExitStack() as stack:
            if self.sources:
                stack.enter_context(self.enable_imports())
                stack.enter_context(watch_reads(reads))
                if (self._token, stored) not in _traced_runs:
                    stack.enter_context(trace_calls(reads))
                    _traced_runs.add((self._token, stored))
            yield reads
        # The code may have cached a file that it read in an earlier fit.
        for source in self.sources:
            earlier = _reads_by_source.get(source, ReadLog())
            reads.files, reads.named = earlier.files | reads.files, earlier.named | reads.named
            reads.written |= earlier.written
            reads.non_file_source = reads.non_file_source or earlier.non_file_source
        _reads_by_source.update(dict.fromkeys(self.sources, reads))

    def get_file_dependencies(self, reads: ReadLog) -> dict[str, str] | None:
        """Return the file hashes that validate a cached fit, or None if it is not cacheable."""
        return None if reads.non_file_source or not self.hashable else reads.read_only_inputs
