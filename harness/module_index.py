"""A module's top-level statements: the names that each defines and uses, and its hash."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.util import resolve_name
from symtable import SymbolTable, symtable
from sys import stdlib_module_names

from relshot.episodes.hashing import fingerprint

type DottedName = tuple[str, ...]

_PURE_PACKAGES = stdlib_module_names | {
    "relshot", "numpy", "pandas", "pydantic", "scipy", "sklearn", "torch", "transformers",
}  # fmt: skip
"""Importing one of these changes nothing for code that does not use it."""
_PURE_CALLABLES = frozenset(
    """abstractmethod array bool cache cached_property classmethod compile contextmanager Counter
    dataclass defaultdict dict field Field field_validator float frozenset getLogger inference_mode
    int len list lru_cache max min model_validator namedtuple no_grad override partial Path print
    property range set setter sorted split staticmethod str tensor tuple TypeVar""".split()  # noqa: SIM905
)
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_PROPERTY_DECORATORS = {"property", "cached_property", "classmethod", "staticmethod", "cache"}


@dataclass(eq=False)
class Statement:
    """A top-level statement, or a method that was separated from its class."""

    digest: str
    lines: range
    is_import: bool
    references: set[DottedName] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    """The attribute names that it uses, on any object."""
    keywords: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    imported_modules: set[DottedName] = field(default_factory=set)
    methods: list[tuple[str, Statement]] = field(default_factory=list)


class ModuleIndex:
    def __init__(self, name: str, package: str, source: bytes) -> None:
        self.name, self._package = name, package
        self._is_relshot = name.startswith("relshot.")
        self.statements: list[Statement] = []
        self.definitions: dict[str, list[Statement]] = defaultdict(list)
        self.side_effects: list[Statement] = []
        """The statements that can matter although no name of theirs is used."""
        self.aliases: dict[str, set[DottedName]] = defaultdict(set)
        """What each name is imported from, in any scope. `*` has the wildcard imports."""
        self.mutated_globals: set[str] = set()

        tree = ast.parse(source)
        self._used_names: set[str] = set()
        for node in ast.walk(tree):
            self._inspect_node(node)
        for node in self._flatten_body(tree.body):
            names = set(self._find_bound_names(node))
            has_side_effects = self._has_side_effects(node)
            statement = self._build_statement(node)
            self.statements.append(statement)
            for bound_name in names:
                self.definitions[bound_name].append(statement)
            if has_side_effects or "__getattr__" in names:
                self.side_effects.append(statement)

    def _inspect_node(self, node: ast.AST) -> None:
        """Collect module-wide facts, and erase text that cannot affect a prediction."""
        match node:
            case ast.Name(id=name):
                self._used_names.add(name)
            case ast.Global(names=names):
                self.mutated_globals.update(names)
            case ast.Import() | ast.ImportFrom():
                for alias, target, _ in self._resolve_imports(node):
                    self.aliases[alias].add(target)
            case ast.Raise() if self._is_relshot:
                node.exc = node.cause = None
            case ast.arg() if self.name.startswith("relshot.harness"):
                node.annotation = None
        if isinstance(body := getattr(node, "body", None), list):
            kept = [child for child in body if not _is_docstring(child)]
            body[:] = kept or [ast.copy_location(ast.Pass(), node)]

    def _resolve_imports(
        self, node: ast.Import | ast.ImportFrom
    ) -> Iterator[tuple[str, DottedName, DottedName]]:
        """Yield each bound name, what it refers to, and what the statement loads for it."""
        for alias in node.names:
            loaded = tuple(alias.name.split("."))
            if isinstance(node, ast.Import):
                yield alias.asname or loaded[0], loaded if alias.asname else loaded[:1], loaded
            elif self._package or not node.level:
                base = resolve_name("." * node.level + (node.module or ""), self._package)
                target = (*base.split("."), *(loaded if alias.name != "*" else ()))
                yield alias.asname or alias.name, target, target

    def _flatten_body(self, body: list[ast.stmt]) -> Iterator[ast.stmt]:
        """Split imports by name, and keep the branch of a `__main__` guard that runs."""
        for node in body:
            match node:
                case ast.If(test=test) if ast.unparse(test) == "__name__ == '__main__'":
                    is_script = self.name == "__main__"
                    yield from self._flatten_body(node.body if is_script else node.orelse)
                case ast.Import(names=aliases):
                    yield from (ast.copy_location(ast.Import([a]), node) for a in aliases)
                case ast.ImportFrom(module=module, names=aliases, level=level):
                    for alias in aliases:
                        yield ast.copy_location(ast.ImportFrom(module, [alias], level), node)
                case _:
                    yield node

    def _find_bound_names(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
                declarations = (child for child in ast.walk(node) if isinstance(child, ast.Global))
                yield from (name for declaration in declarations for name in declaration.names)
            case ast.Import() | ast.ImportFrom():
                yield from (alias for alias, _, _ in self._resolve_imports(node))
            case ast.Name(ctx=ast.Store()):
                yield node.id
            case _:
                for child in ast.iter_child_nodes(node):
                    yield from self._find_bound_names(child)

    def _has_side_effects(self, node: ast.AST) -> bool:
        """Whether executing `node` may do more than bind names. If in doubt, it may."""
        children: list[ast.AST] = list(ast.iter_child_nodes(node))
        match node:
            case ast.Import() | ast.ImportFrom():
                return any(
                    alias == "*"
                    or target[0] == "__future__"
                    or (target[0] not in _PURE_PACKAGES and alias not in self._used_names)
                    for alias, target, _ in self._resolve_imports(node)
                )
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                if not all(map(self._is_pure_callable, node.decorator_list)):
                    return True
                if isinstance(node, _FUNCTIONS):
                    children = [*node.decorator_list, node.args]
            case ast.Lambda():
                children = [node.args]
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                return True
            case ast.Call(func=function) if not self._is_pure_callable(function):
                return True
            case ast.Expr() if self._is_relshot:
                return True
            case ast.Assign() | ast.AnnAssign() | ast.TypeAlias() | ast.Expr() | ast.Pass():
                pass
            case ast.stmt():
                return True
        return any(map(self._has_side_effects, children))

    def _is_pure_callable(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return self._is_pure_callable(node.func)
        name = _get_dotted_name(node) or (getattr(node, "attr", ""),)
        packages = {target[0] for target in self.aliases.get(name[0], ())}
        if self._is_relshot or packages == {"relshot"}:
            return True
        is_user_defined = name[0] in self.definitions and not (
            packages and packages <= _PURE_PACKAGES
        )
        return name[-1] in _PURE_CALLABLES and not is_user_defined

    def _build_statement(self, node: ast.stmt) -> Statement:
        methods = []
        # The data classes also read, write and report. A model uses few of their methods.
        if isinstance(node, ast.ClassDef) and self.name.startswith("relshot.episodes"):
            separable = [m for m in node.body if isinstance(m, _FUNCTIONS) and _is_separable(m)]
            methods = [(method.name, self._build_statement(method)) for method in separable]
            node.body = [child for child in node.body if child not in separable]
        first_line = min(n.lineno for n in [node, *getattr(node, "decorator_list", ())])
        statement = Statement(
            fingerprint(ast.dump(node)),
            range(first_line, (node.end_lineno or node.lineno) + 1),
            isinstance(node, ast.Import | ast.ImportFrom),
            methods=methods,
        )
        pending: list[ast.AST] = [node]
        while pending:
            match child := pending.pop():
                case ast.Name() | ast.Attribute() if name := _get_dotted_name(child):
                    statement.references.add(name)
                    statement.attributes.update(name[1:])
                    continue
                case ast.Attribute(attr=attribute):
                    statement.attributes.add(attribute)
                case ast.Constant(value=str() as string):
                    statement.strings.add(string)
                case ast.keyword(arg="metaclass") | ast.FunctionDef(name="__init_subclass__"):
                    statement.attributes.add("__subclasses__")
                case ast.keyword(arg=str() as keyword):
                    statement.keywords.add(keyword)
                case ast.Import() | ast.ImportFrom():
                    statement.imported_modules |= {m for _, _, m in self._resolve_imports(child)}
            pending += ast.iter_child_nodes(child)
        if not self._is_relshot:  # A local variable may share its name with an unrelated global.
            names = set(_find_global_names(symtable(ast.unparse(node), self.name, "exec")))
            statement.references = {name for name in statement.references if name[0] in names}
        return statement


@cache
def index_module(name: str, package: str, source: bytes) -> ModuleIndex:
    """Index the module `name`, whose relative imports start at `package`."""
    return ModuleIndex(name, package, source)


def _find_global_names(table: SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if table.get_type() != "function" or symbol.is_global() or symbol.is_imported():
            yield symbol.get_name()
    for child in table.get_children():
        yield from _find_global_names(child)


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_separable(method: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Whether the method runs only where code names it, unlike a validator or `__len__`."""
    decorators = set(map(ast.unparse, method.decorator_list))
    return not method.name.startswith(("__", "model_")) and decorators <= _PROPERTY_DECORATORS


def _get_dotted_name(node: ast.AST) -> DottedName:
    """The parts of `a.b.c`. Empty for any other expression."""
    if isinstance(node, ast.Attribute) and (prefix := _get_dotted_name(node.value)):
        return (*prefix, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()
