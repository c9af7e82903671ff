"""Hashes of the code that a run depends on: the definitions that it can reach, and no others."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import CodeType
from uuid import uuid4
from weakref import WeakKeyDictionary

from relshot.episodes.hashing import fingerprint
from relshot.harness.global_values import hash_environment, hash_global, hash_live_class
from relshot.harness.module_index import DottedName, ModuleIndex, Statement, index_module
from relshot.methods.base import Method
from relshot.methods.file_access import (
    INSTALLED_AT,
    FileAccess,
    ModuleRecord,
    is_library_path,
    module_records,
)

_PROCESS_TOKEN = uuid4().hex
_class_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()


@dataclass
class _Module:
    name: str
    path: Path
    record: ModuleRecord
    index: ModuleIndex
    is_source_current: bool
    """False if the code in memory may differ from the source that was indexed."""
    statements: set[Statement] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    entry_names: set[str] = field(default_factory=set)
    """Those of `names` that are roots, or that other modules use."""

    @property
    def is_user_code(self) -> bool:
        return not self.name.startswith("relshot.")

    def compute_hash(self) -> str:
        included = [s for s in self.index.statements if s in self.statements]
        ordered = [s for s in included if not s.is_import or s in self.index.side_effects]
        return fingerprint(
            [[m.digest for _, m in [("", s), *s.methods] if m in self.statements] for s in ordered],
            {name: [s.digest for s in self.index.definitions[name]] for name in self.names},
            self._hash_global_values(),
            self.is_source_current or _PROCESS_TOKEN,
        )

    def find_used_names(self, *, through_functions_only: bool = False) -> set[str]:
        """Follow `entry_names` within the module, leaving out what only its side effects use."""
        values, names = vars(sys.modules.get(self.name, object)), list(self.entry_names)
        for name in names:
            if callable(values.get(name)) or not through_functions_only:
                for statement in self.index.definitions.get(name, ()):
                    names += {reference[0] for reference in statement.references} - {*names}
        return self.names & {*names}

    def find_used_statements(self) -> set[Statement]:
        """Find the statements that define what the method uses, or may modify it."""
        names, values = self.find_used_names(), vars(sys.modules.get(self.name, object))
        constants = {name for name in names if isinstance(values.get(name), int | float | str)}
        own_names = names - self.index.aliases.keys() - (constants - self.index.mutated_globals)
        used = {statement for name in names for statement in self.index.definitions[name]}
        return used | {
            statement
            for statement in self.statements
            for name, *attributes in statement.references
            if name in own_names and (attributes or not callable(values.get(name)))
        }

    def _hash_global_values(self) -> dict[str, str]:
        """Cover what a script has computed, and what other code has assigned since an import."""
        module = sys.modules.get(self.name)
        if not self.is_user_code or not module:
            return {}
        names = self.find_used_names(through_functions_only=True)
        names -= self.index.mutated_globals | self.index.aliases.keys()
        return {name: hash_global(vars(module), name) for name in names}


class CodeDependencies:
    """The statements that a method class and further roots can reach, short of other libraries.

    Comments, docstrings and formatting do not count.

    Args:
        method: Its definition and those of its base classes are roots.
        roots: Further classes, or dotted names of definitions or of whole modules.
        attributes: Attribute names that count as used, for methods that only the harness calls.
    """

    def __init__(
        self, method: type[Method], roots: Iterable[type | str] = (), attributes: Iterable[str] = ()
    ) -> None:
        self._method = method
        self._classes = [base for base in method.__mro__ if issubclass(base, Method)]
        self._packages = {"relshot", *(c.__module__.partition(".")[0] for c in self._classes)}
        self._modules: dict[str, _Module | None] = {FileAccess.__module__: None}  # An observer.
        self._attributes = set(attributes)
        self._resolved: set[tuple[str, DottedName]] = set()
        self._pending: list[tuple[_Module, Statement]] = []
        for root in [*self._classes, *roots]:
            if isinstance(root, str):
                self._resolve_import(tuple(root.split(".")))
            elif module := self._load_module(root.__module__):
                module.entry_names.add(name := root.__qualname__.partition(".")[0])
                self._resolve_name(module, (name,))
        while self._pending:
            while self._pending:
                self._follow_statement(*self._pending.pop())
            self._include_used_methods()

    @property
    def has_user_code(self) -> bool:
        return not self._method.__module__.startswith("relshot.")

    @cached_property
    def module_hashes(self) -> dict[str, str]:
        """A hash for each module that contributes a statement, by module name."""
        own_name = self._method.__module__ if self.has_user_code else None
        return {
            self._method.__name__ if module.name == own_name else module.name: module.compute_hash()
            for module in self._list_modules()
            if module.statements
        }

    def compute_hash(self, *, user_code_only: bool = False) -> str:
        """Hash the statements, and the plain class attributes, which may have been set since.

        No file determines a class from a notebook or a factory, so it equals only itself.
        """
        classes = [c for c in self._classes if not c.__module__.startswith("relshot.")]
        attributes = [
            {k: v for k, v in vars(c).items() if isinstance(v, int | float | str) and k[:2] != "__"}
            for c in (classes if user_code_only else self._classes)
        ]
        hashes = {
            name: digest
            for name, digest in self.module_hashes.items()
            if not (user_code_only and name.startswith("relshot."))
        }
        is_static = all(map(self._is_defined_in_source, self._classes))
        token = "" if is_static else _class_tokens.setdefault(self._method, uuid4().hex)
        environment = hash_environment(self.user_identifiers, self.user_strings)
        name = self._method.__qualname__
        return fingerprint(name, hashes, attributes, token, self._live_hashes, environment)

    @cached_property
    def _live_hashes(self) -> list[str]:
        return [hash_live_class(c) for c in self._classes if not self._modules.get(c.__module__)]

    @cached_property
    def user_identifiers(self) -> set[str]:
        """The names and attributes that the user's statements mention."""
        statements = list(self._list_user_statements())
        names = {reference[0] for s in statements for reference in s.references}
        return names.union(*(statement.attributes for statement in statements))

    @property
    def used_identifiers(self) -> set[str]:
        """The names, attributes and keywords in the definitions that the method uses."""
        modules = [module for module in self._list_modules() if module.is_user_code]
        statements = [
            s for m in modules for n in m.find_used_names() for s in m.index.definitions[n]
        ]
        names = {part for s in statements for name in s.references for part in name}
        return names.union(*(statement.keywords for statement in statements))

    @property
    def user_strings(self) -> set[str]:
        return {string for s in self._list_user_statements() for string in s.strings}

    @property
    def user_modules(self) -> dict[str, Path]:
        return {module.name: module.path for module in self._list_modules() if module.is_user_code}

    def list_file_accesses(self) -> Iterator[FileAccess]:
        """Yield the latest accesses of these statements in this process, which may be cached."""
        for module in self._list_modules():
            latest = module_records.get(str(module.path), module.record)
            # A script also reads files for purposes of its own, such as its earlier results.
            is_script = module.name in ("__main__", self._method.__module__)
            statements = module.find_used_statements() if is_script else module.statements
            for (line, _, _), access in (module.record.accesses | latest.accesses).items():
                if any(line in statement.lines for statement in statements):
                    yield access
        for base in self._classes:  # A notebook's cells have file names, and no source file.
            if not self._modules.get(base.__module__):
                codes = (getattr(value, "__code__", None) for value in vars(base).values())
                for filename in {code.co_filename for code in codes if code} & {*module_records}:
                    yield from list(module_records[filename].accesses.values())

    def _list_modules(self) -> list[_Module]:
        return [module for module in self._modules.values() if module]

    def _list_user_statements(self) -> Iterator[Statement]:
        return (s for m in self._list_modules() if m.is_user_code for s in m.statements)

    def _is_defined_in_source(self, cls: type[Method]) -> bool:
        module = self._modules.get(cls.__module__)
        name = cls.__qualname__.partition(".")[0]
        return bool(
            module and "<locals>" not in cls.__qualname__ and name in module.index.definitions
        )

    def _load_module(self, name: str) -> _Module | None:
        if name in self._modules:
            return self._modules[name]
        self._modules[name] = None
        package = name.partition(".")[0]
        if not (package in self._packages or _is_local(package)) or not (path := _find_file(name)):
            return None
        # The file may have been executed again since the class was defined.
        records = (c.__module_record__ for c in self._classes if c.__module__ == name)
        record = next(records, None) or module_records.get(str(path))
        source, is_current = _read_source(name, path, record)
        parent = name if path.name == "__init__.py" else name.rpartition(".")[0]
        try:
            index = index_module(name, parent, source)
        except SyntaxError, ImportError:  # Importing it reports the error, if that ever happens.
            return None
        module = _Module(name, path, record or ModuleRecord(), index, is_current)
        self._modules[name] = module
        self._include_statements(module, index.side_effects)
        if module.is_user_code:
            self._load_parents(tuple(name.split(".")))
            for statement in (s for s in index.statements if s.is_import):
                for imported in statement.imported_modules:
                    self._load_parents(imported)
        return module

    def _load_parents(self, name: DottedName) -> None:
        """Include the side effects of importing `name`, if it is user code."""
        for length in range(1, len(name) + 1) if name[0] != "relshot" else ():
            self._load_module(".".join(name[:length]))

    def _include_statements(self, module: _Module, statements: Iterable[Statement]) -> None:
        for statement in set(statements) - module.statements:
            module.statements.add(statement)
            self._pending.append((module, statement))

    def _include_module(self, module: _Module) -> None:
        for name in list(module.index.definitions):
            self._resolve_name(module, (name,))

    def _include_used_methods(self) -> None:
        for module in self._list_modules():
            methods = [method for statement in module.statements for method in statement.methods]
            self._include_statements(module, (m for name, m in methods if name in self._attributes))

    def _follow_statement(self, module: _Module, statement: Statement) -> None:
        self._attributes |= statement.attributes | statement.strings
        for reference in statement.references:
            self._resolve_name(module, reference)
        for imported in statement.imported_modules:
            self._load_parents(imported)
        if not module.is_user_code:
            return
        names = {reference[0] for reference in statement.references}
        prefixes = {reference[:2] for reference in statement.references}
        if names & {"globals", "eval", "exec"} or ("sys", "modules") in prefixes:
            self._include_module(module)
        if "__subclasses__" in statement.attributes:
            for other in self._list_modules():
                if other.is_user_code:
                    self._include_module(other)

    def _resolve_name(self, module: _Module, name: DottedName) -> None:
        """Include what `name` can refer to in the global scope of `module`."""
        if (module.name, name) in self._resolved:
            return
        self._resolved.add((module.name, name))
        index = module.index
        if name[0] in index.definitions:
            module.names.add(name[0])
            self._include_statements(module, index.definitions[name[0]])
        targets = [target + name[1:] for target in index.aliases.get(name[0], ())]
        for target in targets + [target + name for target in index.aliases.get("*", ())]:
            # A script's calls of `run` or `compare` are no part of its method.
            is_driver = target[:2] in (("relshot", "harness"), ("relshot", "leaderboards"))
            if not (is_driver and module.is_user_code):
                self._resolve_import(target)

    def _resolve_import(self, name: DottedName) -> None:
        """Include the definition with that absolute name, or all of a module."""
        if module := self._load_module(".".join(name)):
            self._include_module(module)
            return
        for length in reversed(range(1, len(name))):
            if module := self._load_module(".".join(name[:length])):
                module.entry_names.add(name[length])
                self._resolve_name(module, name[length:])
                if length > 1 and module.is_user_code:  # A package may shadow its submodule.
                    parent = self._load_module(".".join(name[: length - 1]))
                    if parent and name[length - 1] in parent.index.definitions:
                        self._resolve_name(parent, name[length - 1 : length])
                return


def _find_locations(package: str) -> list[Path]:
    """Find a top-level name's directories, or its file, without importing it."""
    with suppress(ImportError, ValueError):
        if spec := find_spec(package):
            locations = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
            return [Path(location) for location in locations]
    return []


def _is_local(package: str) -> bool:
    """Whether it is neither in the standard library nor installed, in whatever directory."""
    if package == "__main__":
        return True
    return any(
        not is_library_path(str(location)) and not _is_installed(location)
        for location in _find_locations(package)
    )


def _is_installed(location: Path) -> bool:
    for metadata in location.parent.glob("*.dist-info"):
        with suppress(OSError):
            if metadata.name.startswith(f"{location.stem}-") or any(
                line.startswith((f"{location.name}/", f"{location.name},"))
                for line in (metadata / "RECORD").read_text().splitlines()
            ):
                return True
    return False


def _find_file(name: str) -> Path | None:
    """Find the source of a module, loaded or not. `name` may be a function's, which has none."""
    if origin := getattr(sys.modules.get(name), "__file__", None):
        paths = [Path(origin)]
    else:
        package, *inner = name.split(".")
        stems = [location.joinpath(*inner) for location in _find_locations(package)]
        paths = [path for s in stems for path in (s / "__init__.py", s.with_suffix(".py"))]
        # A case-insensitive file system would take the class `Text` for the module `text`.
        paths = [p for p in paths if os.path.isfile(p) and p in p.parent.iterdir()]
    return next((path for path in paths if path.suffix == ".py" and path.is_file()), None)


def _read_source(name: str, path: Path, record: ModuleRecord | None) -> tuple[bytes, bool]:
    """Return the source that a module runs, and whether that is certain."""
    module = sys.modules.get(name)
    if module and record and record.source is not None:
        has_bytecode_cache = type(getattr(module, "__loader__", None)) is SourceFileLoader
        if record.code and has_bytecode_cache and not name.startswith("relshot."):
            # Python's cache misses an edit that keeps the file's size and modification time.
            return record.source, _is_compiled_from(record.code, record.source)
        return record.source, True
    return path.read_bytes(), not module or path.stat().st_ctime <= INSTALLED_AT


@cache
def _is_compiled_from(code: CodeType, source: bytes) -> bool:
    with suppress(SyntaxError):
        return code == compile(source, code.co_filename, "exec", dont_inherit=True)
    return False
