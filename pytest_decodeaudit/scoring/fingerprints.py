"""Tell functions apart by their code and the values that they captured, in any process.

Layout, comments, docstrings and a function's own name do not count. Nor do the globals that it
reads, state that it changes itself, or a value whose name says that it is an API key.
"""

from __future__ import annotations

import ast
import inspect
import os
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from datetime import date
from enum import Enum
from functools import lru_cache, partial
from numbers import Number
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ..common.digests import digest

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_DEEPEST = 8
CREDENTIAL = re.compile(r"api_?key|(?:access|api|auth|hf)_?token", re.I)
_SETTINGS = (str, Number, Enum, PurePath, re.Pattern, tuple, list, set, frozenset)
MUTATORS = {"append", "appendleft", "extend", "add", "update", "setdefault", "insert", "pop"}


@dataclass(frozen=True)
class _View:
    in_process: bool = False
    changing: frozenset[str] = frozenset()  # attributes that the functions around a value write to


def fingerprint(value: Any) -> str:
    return digest(_describe(value, 0, _View()))


def fingerprint_in_process(value: Any) -> str:
    """With what may differ between machines too: globals, folders and private settings."""
    return digest([_describe(one, 0, _View(True)) for one in (value, _globals_read(value))])


def _globals_read(value: Any) -> dict[str, Any]:
    """Those of a function, and of the functions of its module that it calls."""
    found: dict[str, Any] = {}
    waiting = [value]
    while waiting:
        if isinstance(function := waiting.pop(), FunctionType):
            scope, changed = function.__globals__, changed_by(function)[0]
            for name in (names_in(function.__code__) & scope.keys()) - changed - found.keys():
                found[name] = scope[name]
                if getattr(scope[name], "__globals__", None) is scope:
                    waiting.append(scope[name])
    return found


def names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return {*code.co_names}.union(*map(names_in, inner))


def _describe(value: Any, depth: int, view: _View) -> Any:
    if value is None or isinstance(value, str | bytes | Number | Enum | date):
        return repr(value)
    if isinstance(value, PurePath):  # its folder differs between checkouts
        return str(value) if view.in_process else value.name
    if isinstance(value, type | ModuleType):
        return value.__name__
    if value is os.environ:  # pytest writes to it before every test
        return "environ"
    if isinstance(value, re.Pattern) and (view.in_process or depth < _DEEPEST):
        return [repr(value.pattern), value.flags]
    if depth == _DEEPEST:
        return None
    describe = partial(_describe, depth=depth + 1, view=view)
    if isinstance(value, np.ndarray):
        return describe(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if isinstance(value, set | frozenset):
        return sorted(digest(describe(member)) for member in value)
    if isinstance(value, dict):
        return {str(k): describe(v) for k, v in value.items() if not CREDENTIAL.search(str(k))}
    if isinstance(value, partial):
        return [describe(value.func), describe(value.args), describe(value.keywords)]
    if isinstance(value, FunctionType):
        variables, attributes = changed_by(value)
        captured = _without(captured_by(value), variables)
        return [
            code_of(value),
            describe(captured, view=_View(view.in_process, view.changing | attributes)),
        ]
    if isinstance(value, MethodType):
        return [describe(value.__func__), _describe_object(value.__self__, depth, view)]
    if view.in_process and isinstance(value, BuiltinMethodType):  # such as a pattern's `search`
        return [value.__name__, None if value.__name__ in MUTATORS else describe(value.__self__)]
    if hasattr(value, "__wrapped__"):  # as by functools.cache
        return describe(value.__wrapped__)
    return _describe_object(value, depth, view)


def _describe_object(instance: Any, depth: int, view: _View) -> Any:
    """The detector itself counts whole. Of a client that it holds, the public values do."""
    members: dict[str, Any] = {}
    for kind in reversed(type(instance).__mro__[:-1]):
        # Special methods may be generated, and differ between versions of Python.
        members |= {n: m for n, m in vars(kind).items() if n == "__call__" or n[:2] != "__"}
    methods = {name: m for name, m in members.items() if isinstance(m, FunctionType)}
    changing = view.changing.union(*(changed_by(method)[1] for method in methods.values()))
    view = _View(view.in_process, changing)
    slots = (n for n, member in members.items() if isinstance(member, MemberDescriptorType))
    own = {name: getattr(instance, name, None) for name in slots}
    own |= getattr(instance, "__dict__", {})
    name = getattr(instance, "__qualname__", type(instance).__qualname__)
    if depth > 1:
        shown = {
            name: value
            for name, value in _without(own, changing).items()
            if not name.startswith("_") or (view.in_process and isinstance(value, _SETTINGS))
        }
        # Deeper down lie connections and caches, which differ from run to run.
        return [name, _describe(shown, max(depth + 1, _DEEPEST - 2), view)]
    values = _without(_without(members, set(methods)) | own, changing)
    codes = {name: code_of(method) for name, method in methods.items()}
    return [name, codes, _describe(values, depth + 1, view)]


def _without(values: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def captured_by(function: FunctionType) -> dict[str, Any]:
    code, defaults = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    captured = dict(zip(names, defaults, strict=True)) | (function.__kwdefaults__ or {})
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            captured[name] = cell.cell_contents
    return captured


def code_of(function: FunctionType) -> Any:
    node = _definition(function.__code__)
    if node is None:
        return _bytecode(function.__code__)
    if isinstance(node, ast.Lambda):
        return ast.unparse(node)
    bare = deepcopy(node)
    bare.name, bare.decorator_list = "function", []
    if ast.get_docstring(node) is not None:
        del bare.body[0]
    return ast.unparse(bare)


def _bytecode(code: CodeType) -> Any:
    """For a function with no source. Unlike source, this differs between versions of Python."""
    constants = [
        _bytecode(value) if isinstance(value, CodeType) else _describe(value, 0, _View())
        for value in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]


def changed_by(function: FunctionType) -> tuple[frozenset[str], frozenset[str]]:
    """The outer variables, and the attributes, that a function changes, as a count of calls."""
    return _changed_by(function.__code__, function.__code__.co_filename)


# Every rate asks this of every detector that is watched. Code from two files can compare as equal.
@lru_cache(maxsize=4096)
def _changed_by(code: CodeType, file: str) -> tuple[frozenset[str], frozenset[str]]:
    variables: set[str] = set()
    attributes: set[str] = set()
    definition = _definition(code)
    for node in ast.walk(definition) if definition else ():
        if isinstance(node, ast.Nonlocal | ast.Global):
            variables.update(node.names)
        changed = _changed_in_place(node)
        if isinstance(changed, ast.Name):
            variables.add(changed.id)
        elif isinstance(changed, ast.Attribute):
            attributes.add(changed.attr)
    return frozenset(variables), frozenset(attributes)


def _changed_in_place(node: ast.AST) -> ast.AST | None:
    """The x of `x.append(...)` or `x[i] = ...`, or the a.b of `a.b = ...`."""
    if isinstance(node, ast.Attribute) and node.attr in MUTATORS:
        return node.value
    if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return node.value
    return node if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load) else None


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
