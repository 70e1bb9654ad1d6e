"""Read from a function's source what it does, which names it reads, and which it writes to."""

from __future__ import annotations

import ast
import linecache
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from ..common.digests import digest

# `a.b["c"][i]` is ("a", "b", "[c]", ANY_ITEM). `a.append` is also a write to ("a", ANY_ITEM).
DottedName = tuple[str, ...]
ANY_ITEM = "[]"
MUTATORS = {"append", "appendleft", "extend", "add", "update", "setdefault", "insert", "pop"}

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Call(NamedTuple):
    function: DottedName
    arguments: list[DottedName]
    keywords: dict[str, DottedName]


class FunctionSource(NamedTuple):
    digest: str  # layout, comments, the docstring and the function's own name do not count
    global_names: set[str]
    reads: list[DottedName]
    writes: list[DottedName]
    calls: list[Call]


@lru_cache(maxsize=4096)
def read_function(code: CodeType, file: str) -> FunctionSource:
    """`file` is part of the cache's key, since code from two files can compare as equal."""
    global_names = _names_in(code) - {*code.co_varnames, *code.co_cellvars}
    if (definition := definition_of(code)) is None:
        every = sorted({*global_names, *code.co_freevars, *code.co_varnames})
        return FunctionSource(digest(_bytecode(code)), global_names, [(n,) for n in every], [], [])
    body: list[Any] = [definition.body] if isinstance(definition, ast.Lambda) else definition.body
    if not isinstance(definition, ast.Lambda) and ast.get_docstring(definition) is not None:
        body = body[1:]
    nodes = [node for statement in body for node in ast.walk(statement)]
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    reads = {_name(n) for n in nodes if isinstance(n, ast.Name | ast.Attribute) and n not in owners}
    writes: list[DottedName] = []
    calls = []
    for node in nodes:
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                assigned = (n.id for n in nodes if isinstance(n, ast.Name) and _is_assigned(n))
                writes += [(name,) for name in assigned if name in names]
            case ast.Attribute(owner, method) if method in MUTATORS:
                writes.append((*_name(owner), ANY_ITEM))
            case ast.Attribute() | ast.Subscript() if _is_assigned(node):
                writes.append(_name(node))
            case ast.Call(function, arguments, keywords):
                named = {one.arg: _name(one.value) for one in keywords if one.arg}
                calls.append(Call(_name(function), list(map(_name, arguments)), named))
    # Once a name is bound anew, as by `messages = list(messages)`, writes go to a local copy.
    outer = {
        name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names
    }
    local = {n.id for n in nodes if isinstance(n, ast.Name) and _is_assigned(n)} - outer
    writes = [path for path in writes if path[0] not in local]
    syntax = digest(_syntax([definition.args, body]))
    return FunctionSource(syntax, global_names, sorted(reads), writes, calls)


def definition_of(code: CodeType) -> _Definition | None:
    """None if it has no source, as after `exec`."""
    linecache.checkcache(code.co_filename)
    found = _definitions("".join(linecache.getlines(code.co_filename)))
    candidates = found.get((code.co_name, code.co_firstlineno), [])
    if code.co_name == "<lambda>":  # several may share a line: take the innermost around the code
        places = [(line, column) for line, _, column, end in code.co_positions() if line and end]
        candidates = [one for one in candidates if places and all(_has(one, p) for p in places)]
    return candidates[-1] if candidates else None


@lru_cache(maxsize=64)
def _definitions(source: str) -> dict[tuple[str, int], list[_Definition]]:
    """By name and first line, outermost first."""
    found: dict[tuple[str, int], list[_Definition]] = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, _Definition):
                line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                found.setdefault((getattr(node, "name", "<lambda>"), line), []).append(node)
    return found


def _has(node: _Definition, place: tuple[int, Any]) -> bool:
    return (node.lineno, node.col_offset) <= place <= (node.end_lineno, node.end_col_offset)


def _is_assigned(node: ast.Name | ast.Attribute | ast.Subscript) -> bool:
    return not isinstance(node.ctx, ast.Load)


def _name(node: ast.expr) -> DottedName:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, attribute):
            return (*_name(owner), attribute)
        case ast.Subscript(owner, ast.Constant(str(key))):
            return (*_name(owner), f"[{key}]")
        case ast.Subscript(owner):
            return (*_name(owner), ANY_ITEM)
    return ("",)


def _syntax(node: Any) -> Any:
    """As `ast.dump`, but without empty fields, which differ between versions of Python."""
    if isinstance(node, ast.AST):
        fields = {name: _syntax(v) for name, v in ast.iter_fields(node) if v not in (None, [])}
        return [type(node).__name__, fields]
    return list(map(_syntax, node)) if isinstance(node, list) else repr(node)


def _names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return {*code.co_names}.union(*map(_names_in, inner))


def _bytecode(value: Any) -> Any:
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, list(map(_bytecode, value.co_consts))]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
