"""Tell functions apart by their code and the values that they captured, in any process.

Layout, comments, docstrings and a function's own name do not count. Nor do the globals that it
reads, state that it changes itself, or a value whose name says that it is a credential.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from .digests import digest

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_DEEPEST = 6
_CREDENTIAL = re.compile(r"api_?key|secret|password|^_?(?:\w+_)?token$|^_?key$", re.I)
_MUTATORS = {"append", "appendleft", "extend", "add", "update", "setdefault", "insert", "pop"}


def fingerprint(value: Any) -> str:
    return digest(_describe(value, 0))


def _describe(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value)
    if depth == _DEEPEST:
        return None
    describe = partial(_describe, depth=depth + 1)
    if isinstance(value, re.Pattern):
        return [repr(value.pattern), value.flags]
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if isinstance(value, set | frozenset):
        return sorted(digest(describe(member)) for member in value)
    if isinstance(value, dict):
        return {str(k): describe(v) for k, v in value.items() if not _CREDENTIAL.search(str(k))}
    if isinstance(value, partial):
        return [describe(value.func), describe(value.args), describe(value.keywords)]
    if isinstance(value, FunctionType):
        return [_code(value), describe(_without(_captured(value), _changed_by(value)))]
    if isinstance(value, MethodType):
        return [describe(value.__func__), _describe_object(value.__self__, depth)]
    if hasattr(value, "__wrapped__"):  # as by functools.cache
        return describe(value.__wrapped__)
    # Of a captured client or network, only the type is sure to be the same in the next run.
    is_the_function = depth <= 1 and callable(value)
    return _describe_object(value, depth) if is_the_function else type(value).__qualname__


def _describe_object(instance: Any, depth: int) -> Any:
    kind = type(instance)
    methods = {n: m for n, m in vars(kind).items() if isinstance(m, FunctionType)}
    # Special methods may be generated, and differ between versions of Python.
    methods = {n: m for n, m in methods.items() if n == "__call__" or not n.startswith("__")}
    changed = {name for method in methods.values() for name in _changed_by(method)}
    attributes = _without(getattr(instance, "__dict__", {}), changed)
    name = getattr(instance, "__qualname__", kind.__qualname__)
    return [name, {n: _code(m) for n, m in methods.items()}, _describe(attributes, depth + 1)]


def _without(values: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _captured(function: FunctionType) -> dict[str, Any]:
    code, defaults = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    captured = dict(zip(names, defaults, strict=True)) | (function.__kwdefaults__ or {})
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            captured[name] = cell.cell_contents
    return captured


def _code(function: FunctionType) -> Any:
    node = _definition(function.__code__)
    if node is None:
        return _bytecode(function.__code__)
    if isinstance(node, ast.Lambda):
        return ast.unparse(node)
    bare = deepcopy(node)
    bare.name, bare.decorator_list = "function", []
    del bare.body[: ast.get_docstring(node) is not None]
    return ast.unparse(bare)


def _bytecode(code: CodeType) -> Any:
    """For a function with no source. Unlike source, this differs between versions of Python."""
    constants = [
        _bytecode(value) if isinstance(value, CodeType) else _describe(value, 0)
        for value in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]


def _changed_by(function: FunctionType) -> set[str]:
    """The variables and attributes that a function writes to, such as a count of its calls."""
    node = _definition(function.__code__)
    return set() if node is None else set(filter(None, map(_name_of, _written(node))))


def _written(definition: ast.AST) -> Iterator[ast.AST]:
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and node.attr in _MUTATORS:
            yield node.value
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            yield node


def _name_of(node: ast.AST) -> str | None:
    if isinstance(node, ast.Subscript):
        return _name_of(node.value)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


def _definition(code: CodeType) -> _Definition | None:
    """The innermost definition that starts on the code's first line and holds all of it."""
    try:
        tree = _parse("".join(inspect.findsource(code)[0]))
    except (OSError, SyntaxError):
        return None
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_column
    ]
    found = None
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            holds_all = spans and all(start <= first and last <= end for first, last in spans)
            if holds_all and node.lineno == code.co_firstlineno:
                found = node
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name:
            first_line = min(part.lineno for part in (node, *node.decorator_list))
            if first_line == code.co_firstlineno:
                return node
    return found


@lru_cache(maxsize=64)
def _parse(source: str) -> ast.Module:
    return ast.parse(source)
