"""A digest of the code behind a user's class or function, which comments, docstrings and layout leave alone.

It covers the statements that the code reaches by name, in its module and in the user's other modules.
"""

import ast
import dis
import hashlib
import importlib.util
import inspect
import symtable
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

OURS = ("cdcwm_agent", "contextual_envs")
LIBRARIES = {"site-packages", "dist-packages"}
EVERYTHING = "*"
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_READ: dict[tuple[int, str], tuple[Any, set[str]]] = {}  # each thing is kept, so that its id stays its own


def is_ours(thing: Any) -> bool:
    return thing.__module__.partition(".")[0] in OURS


def source_digest(thing: Any, name: str = "") -> str | None:
    """None for our own code, which has versions. `name` is its MODULE:NAME, where a call may have made it.

    Files are read once, since a later edit does not change the code that this process runs.
    """
    if (id(thing), name) not in _READ:
        _READ[id(thing), name] = thing, _statements(thing, name)
    texts = _READ[id(thing), name][1]
    if not str(getattr(sys.modules["__main__"], "__file__", "")).endswith(".py"):  # a notebook or a prompt
        texts = texts | set(_in_notebook(thing, set()))
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()[:16] if texts else None


def _statements(thing: Any, name: str) -> set[str]:
    thing = inspect.unwrap(thing) if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing)
    places = [(part.__module__, part.__qualname__) for part in getattr(thing, "__mro__", [thing])]
    named = [tuple(name.split(":"))] if ":" in name else []
    reach = _Reach({module.partition(".")[0] for module, _ in (places[0], *named)})
    for module, path in (*places, *named):
        reach.follow(module, path.partition(".")[0])
    return reach.texts


class _Reach:
    def __init__(self, packages: set[str]) -> None:
        """Those `packages` are the user's even if they are installed."""
        self._packages, self._followed = packages, set[tuple[str, str]]()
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
            self.texts.add(text := ast.unparse(statement))
            for used in _globals(symtable.symtable(text, module, "exec")):
                self.follow(module, used)
        for node in ast.walk(statement):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if not is_import or name == EVERYTHING or _bound(alias) in (name, EVERYTHING):
                        self._take_import(node, alias, package, name)

    def _take_import(self, node: ast.Import | ast.ImportFrom, alias: ast.alias, package: str, name: str) -> None:
        if isinstance(node, ast.Import):
            source, wanted = alias.name, EVERYTHING
        else:
            parent = package.rsplit(".", node.level - 1)[0] if node.level else ""
            source = ".".join(filter(None, [parent, node.module]))
            wanted = name if alias.name == EVERYTHING else alias.name
            self.follow(f"{source}.{wanted}", EVERYTHING)  # it may be a module
        if not self.follow(source, wanted):
            self.texts.add(f"{source} {ast.unparse(alias)}")

    def _parsed(self, module: str) -> tuple[str, list[ast.stmt]]:
        top, *inner = module.split(".")
        if not top or top in OURS or top in sys.stdlib_module_names:
            return "", []
        # Without importing, so that the answer does not depend on what has run so far.
        loaded = getattr(sys.modules.get(top), "__file__", None)
        spec = None if top in sys.modules else importlib.util.find_spec(top)
        folders = getattr(sys.modules.get(top), "__path__", None) or (spec and spec.submodule_search_locations) or ()
        places = [Path(each, *inner) for each in folders]
        files = [file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))]
        files += [] if inner or not (own := loaded or (spec and spec.origin)) else [Path(own)]
        file = next((each for each in files if each.suffix == ".py" and each.is_file()), None)
        if file is None or (top not in self._packages and not LIBRARIES.isdisjoint(file.parts)):
            return "", []
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [each for each in body if not _is_inert(each)] or [ast.Pass()]
        usual = module if file.stem == "__init__" else module.rpartition(".")[0]
        return getattr(sys.modules.get(module), "__package__", None) or usual, tree.body


def _globals(scope: symtable.SymbolTable) -> Iterator[str]:
    """A function's own names are left out, since a script may use the same for other things."""
    yield from scope.get_globals() if isinstance(scope, symtable.Function) else scope.get_identifiers()
    for inner in scope.get_children():
        yield from _globals(inner)


def _is_inert(statement: ast.stmt) -> bool:
    """A docstring, or a `pass` that may stand in its place."""
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def _affected(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement sets or may change."""
    if isinstance(node, Definition):
        yield node.name
        yield from (name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names)
        if node.decorator_list and not isinstance(node, ast.ClassDef):  # which may enter it in a table
            yield EVERYTHING
    elif isinstance(node, ast.alias):
        yield _bound(node)
    elif isinstance(getattr(node, "ctx", None), ast.Store) and not isinstance(node, ast.Tuple | ast.List):
        yield from _root(node)
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        yield from _root(call.func)
        yield from _root(call.args[0]) if call.args and _root(call.func) == ["setattr"] else ()
    else:
        for child in ast.iter_child_nodes(node):
            yield from _affected(child)


def _root(node: ast.AST) -> list[str]:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _in_notebook(thing: Any, seen: set[int]) -> Iterator[str]:
    """Cells leave no file, so their bytecode and plain values stand in."""
    if id(thing) in seen:
        return
    seen.add(id(thing))
    parts: dict[str, Any]
    if inspect.iscode(thing):
        steps = [step for step in dis.get_instructions(thing) if step.opname != "NOP"]
        yield repr([(step.opname, _plain(step.argval)) for step in steps])
        cells = vars(sys.modules["__main__"])
        parts = {f"{thing.co_name} {step.offset}": step.argval for step in steps if inspect.iscode(step.argval)}
        parts |= {step.argval: cells.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"}
    elif getattr(thing := getattr(thing, "fget", thing), "__module__", None) != "__main__":
        return
    elif inspect.isclass(thing):
        parts = {name: each for name, each in vars(thing).items() if name[:2] != "__" or callable(each)}
        parts |= {base.__name__: base for base in thing.__bases__}
    elif inspect.isfunction(thing := inspect.unwrap(thing)):
        parts = {thing.__name__: thing.__code__, f"{thing.__name__} defaults": thing.__defaults__}
    else:
        return
    for name, part in parts.items():
        yield f"{name} {_plain(part)}"
        yield from _in_notebook(part, seen)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return [(_plain(key), _plain(each)) for key, each in value.items()]
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return value if isinstance(value, int | float | str) else None
