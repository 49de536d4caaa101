"""A digest of the code behind a user's class or function, which comments, docstrings and layout leave alone.

It covers the statements that the code reaches by name, in its module and in the user's other modules.
"""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

OURS = ("cdcwm_agent", "contextual_envs")
EVERYTHING = "*"
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def is_ours(thing: Any) -> bool:
    return thing.__module__.partition(".")[0] in OURS


def source_digest(thing: Any) -> str | None:
    """None for our own code, which has versions."""
    thing = inspect.unwrap(thing) if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing)
    return None if is_ours(thing) else _digest(thing)


@functools.cache  # a later edit does not change the code that this process runs
def _digest(thing: Any) -> str:
    reach = _Reach(thing.__module__.partition(".")[0])
    for part in getattr(thing, "__mro__", [thing]):
        if not reach.follow(part.__module__, part.__qualname__.partition(".")[0]) and part.__module__ == "__main__":
            # A notebook has no file.
            members = vars(part).values() if inspect.isclass(part) else [part]
            reach.texts |= {_bytecode(each.__code__) for each in members if inspect.isfunction(each)}
    return hashlib.sha256("\n".join(sorted(reach.texts)).encode()).hexdigest()[:16]


class _Reach:
    def __init__(self, package: str) -> None:
        self._package, self._followed = package, set[tuple[str, str]]()
        self._modules: dict[str, tuple[str, list[ast.stmt]]] = {}
        self.texts: set[str] = set()

    def follow(self, module: str, name: str) -> bool:
        """Takes in whatever sets or changes that name. Returns whether the module is the user's, and has source."""
        if module not in self._modules:
            self._modules[module] = self._parsed(module)
        package, statements = self._modules[module]
        if statements and (module, name) not in self._followed:
            self._followed.add((module, name))
            for statement in statements:
                if name == EVERYTHING or not {name, EVERYTHING}.isdisjoint(_affected(statement)):
                    self._take(statement, module, package, name)
        return bool(statements)

    def _take(self, statement: ast.stmt, module: str, package: str, name: str) -> None:
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if not is_import:
            self.texts.add(ast.unparse(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                self.follow(module, node.id)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if not is_import or name == EVERYTHING or _bound(alias) in (name, EVERYTHING):
                        self._take_import(node, alias, package, name)

    def _take_import(self, node: ast.Import | ast.ImportFrom, alias: ast.alias, package: str, name: str) -> None:
        if isinstance(node, ast.Import):
            source, wanted = alias.name, EVERYTHING
        else:
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            wanted = name if alias.name == EVERYTHING else alias.name
            self.follow(f"{source}.{wanted}", EVERYTHING)  # it may be a module
        if not self.follow(source, wanted):
            self.texts.add(f"{source} {ast.unparse(alias)}")

    def _parsed(self, module: str) -> tuple[str, list[ast.stmt]]:
        top, *inner = module.split(".")
        if top in OURS or top in sys.stdlib_module_names:
            return "", []
        # Without importing, so that the answer does not depend on what has run so far.
        loaded = getattr(sys.modules.get(top), "__file__", None)
        spec = None if top in sys.modules else importlib.util.find_spec(top)
        folders = getattr(sys.modules.get(top), "__path__", None) or (spec and spec.submodule_search_locations) or ()
        places = [Path(each, *inner) for each in folders]
        files = [file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))]
        files += [] if inner or not (own := loaded or (spec and spec.origin)) else [Path(own)]
        file = next((each for each in files if each.suffix == ".py" and each.is_file()), None)
        if file is None or (top != self._package and _is_a_library(file)):
            return "", []
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(getattr(node, "body", None), list):
                node.body = [each for each in node.body if not _is_inert(each)]  # type: ignore[attr-defined]
        return module if file.stem == "__init__" else module.rpartition(".")[0], tree.body


def _is_a_library(file: Path) -> bool:
    return file.is_relative_to(sysconfig.get_path("purelib")) or not {"site-packages", "dist-packages"}.isdisjoint(
        file.parts
    )


def _is_inert(statement: ast.stmt) -> bool:
    """A docstring, or a `pass` that may stand in its place."""
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def _affected(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement sets or may change."""
    if isinstance(node, Definition):
        yield node.name
        if node.decorator_list and not isinstance(node, ast.ClassDef):  # which may enter it in a table
            yield EVERYTHING
    elif isinstance(node, ast.alias):
        yield _bound(node)
    elif isinstance(getattr(node, "ctx", None), ast.Store) and not isinstance(node, ast.Tuple | ast.List):
        yield from _root(node)
    elif isinstance(node, ast.Expr) and isinstance(getattr(node.value, "func", None), ast.Attribute):
        yield from _root(node.value.func)  # type: ignore[attr-defined]
    else:
        for child in ast.iter_child_nodes(node):
            yield from _affected(child)


def _root(node: ast.AST) -> list[str]:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _bytecode(code: CodeType) -> str:
    constants = [_bytecode(each) if inspect.iscode(each) else each for each in code.co_consts]
    return repr([code.co_code, code.co_names, [each for each in constants if not isinstance(each, frozenset)]])
