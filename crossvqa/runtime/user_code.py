"""Code of the user's own: importing it, and telling when it has changed."""

import ast
import contextlib
import dataclasses
import functools
import importlib
import inspect
import os
import pkgutil
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any


@contextlib.contextmanager
def import_from_working_directory() -> Iterator[None]:
    """Lets imports find modules in the working directory, after all installed ones.

    The directory stays on `sys.path` only if a module came from it, which may import more later.
    """
    here, before = os.getcwd(), set(sys.modules)
    importlib.invalidate_caches()
    if here in sys.path:
        yield
        return
    sys.path.append(here)
    try:
        yield
    finally:
        tops = {name.partition(".")[0] for name in sys.modules.keys() - before}
        if not any(os.path.isdir(top) or os.path.isfile(f"{top}.py") for top in tops):
            sys.path.remove(here)


@contextlib.contextmanager
def print_to_stderr() -> Iterator[None]:
    """Keeps what a model prints out of the results, even from a child process."""
    sys.stdout.flush()
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()  # A logging handler may hold it.
        os.dup2(results, 1)
        os.close(results)


def resolve(path: str) -> Any:
    """Imports what `MODULE:NAME` stands for."""
    with import_from_working_directory():
        return pkgutil.resolve_name(path)


def label(part: Any) -> str:
    """Names a function or an object as `MODULE:NAME`, by its `name` if it has one."""
    if isinstance(part, functools.partial):
        return label(part.func)
    kind = part if inspect.isroutine(part) else type(part)
    name = getattr(part, "name", None)
    return f"{kind.__module__}:{name if isinstance(name, str) else kind.__qualname__}"


def describe_behaviour(part: Any) -> Any:
    """Returns plain data that changes when a function's or an object's behaviour does.

    That is its `fingerprint`, if it has one. Otherwise it is its code, with the definitions in the
    same file that the code uses, and its public attributes.
    """
    if (own := getattr(part, "fingerprint", None)) is not None:
        return _make_plain(own() if callable(own) else own)
    if isinstance(part, functools.partial):
        return [describe_behaviour(part.func), _make_plain(part.args), _make_plain(part.keywords)]
    if inspect.ismethod(part):
        return [part.__name__, describe_behaviour(part.__self__)]
    if inspect.isfunction(part):
        enclosed = inspect.getclosurevars(part).nonlocals
        return [
            _read_code(part),
            {k: _make_plain(v) for k, v in enclosed.items() if not callable(v)},
        ]
    fields = [f.name for f in dataclasses.fields(part)] if dataclasses.is_dataclass(part) else []
    names = (name for name in {*getattr(part, "__dict__", ()), *fields} if name[0] != "_")
    state = {name: _make_plain(getattr(part, name)) for name in names}
    return [list(map(_read_code, type(part).__mro__[:-1])), state]


def _read_code(definition: Any) -> list[Any]:
    """A base class from the standard library or from this package counts by its name alone."""
    package = definition.__module__.partition(".")[0]
    if package in {"crossvqa", *sys.stdlib_module_names} - {"__main__"}:
        return [definition.__qualname__]
    try:
        pending: list[ast.AST] = [ast.parse(textwrap.dedent(inspect.getsource(definition)))]
        file = ast.parse("".join(inspect.findsource(definition)[0]))
    except (OSError, TypeError, SyntaxError):  # It was typed at a prompt, or is part of a line.
        members = vars(definition).values() if isinstance(definition, type) else [definition]
        return [_make_plain(member.__code__) for member in members if inspect.isfunction(member)]
    unused, found = list(file.body), []
    while pending:
        used = {node.id for node in ast.walk(pending[0]) if isinstance(node, ast.Name)}
        found.append(_unparse(pending.pop(0)))
        pending += [statement for statement in unused if used & _list_defined(statement)]
        unused = [statement for statement in unused if statement not in pending]
    return found


def _list_defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return set()
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _unparse(tree: ast.AST) -> str:
    def matters(statement: ast.stmt) -> bool:
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        return not (is_text or isinstance(statement, ast.Import | ast.ImportFrom))

    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
            node.body = list(filter(matters, node.body))
    return ast.unparse(tree)


def _make_plain(value: Any) -> Any:
    """Of anything but data or a function, such as a loaded network, only the type counts."""
    if isinstance(value, Mapping):
        return {str(key): _make_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_make_plain, value))
    if isinstance(value, set | frozenset):
        return sorted(repr(_make_plain(item)) for item in value)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), _make_plain(value.co_names), _make_plain(value.co_consts)]
    if isinstance(value, re.Pattern):
        return [str(value.pattern), value.flags]
    if isinstance(value, os.PathLike | bytes):
        return str(value)
    if inspect.isfunction(value):
        return _read_code(value)
    return value if isinstance(value, str | int | float | None) else type(value).__qualname__
