"""Tell from its syntax whether Python code is, or makes, an audit."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef

_FIXTURE = re.compile(
    r"audit(?:_(?:baseline_)?(?:model|task|decoder|mapping|trace|samples|samples_of))?"
)
_ASK_BY_NAME = ("getfixturevalue", "usefixtures")


class Helper(NamedTuple):
    """A fixture, or else a function, class or module, that can make an audit of a test."""

    name: str
    is_fixture: bool = False
    asks_late: bool = False  # such a fixture is listed both with and without this


def uses_audit(tree: ast.AST, helpers: Collection[Helper] = ()) -> bool:
    """Whether it uses one of our fixtures, our marker, or one of `helpers`."""
    return any(
        _names_ours(node)
        or any(Helper(name, is_fixture=True) in helpers for name in _fixtures_asked_for(node))
        or any(Helper(name) in helpers for name in _identifiers(node))
        for node in ast.walk(tree)
    )


def asks_while_running(tree: ast.AST, helpers: Collection[Helper]) -> bool:
    """Whether it gets one of our fixtures by a call: its own, a helper's or a fixture's."""
    return any(_asks_late(node, helpers) for node in ast.walk(tree))


def _asks_late(node: ast.AST, helpers: Collection[Helper]) -> bool:
    fixtures = [Helper(name, is_fixture=True) for name in _fixtures_asked_for(node)]
    if isinstance(node, ast.Call) and (_names_ours(node) or any(f in helpers for f in fixtures)):
        return True
    if any(fixture._replace(asks_late=True) in helpers for fixture in fixtures):
        return True
    return any(Helper(name) in helpers for name in _identifiers(node))


def _names_ours(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr == "decodeaudit"
    return any(map(_FIXTURE.fullmatch, _fixtures_asked_for(node)))


def _fixtures_asked_for(node: ast.AST) -> list[str]:
    if isinstance(node, Function):
        return [parameter.arg for parameter in (*node.args.args, *node.args.kwonlyargs)]
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _ASK_BY_NAME:
        return [str(getattr(argument, "value", "")) for argument in node.args]
    return []


def _identifiers(node: ast.AST) -> list[str]:
    """The names by which a node reaches a function, a class or a module."""
    if isinstance(node, ast.alias):
        return node.name.split(".")
    if isinstance(node, ast.ImportFrom):
        return (node.module or "").split(".")
    if isinstance(node, ast.Attribute):
        return [node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def fixture_name(function: Function) -> str | None:
    for decorator in function.decorator_list:
        if "fixture" in re.findall(r"\w+", ast.unparse(decorator)):
            names = (k.value for k in getattr(decorator, "keywords", ()) if k.arg == "name")
            return str(getattr(next(names, None), "value", function.name))
    return None


def helpers_in(tree: ast.Module, module: str, known: Collection[Helper]) -> Iterator[Helper]:
    """The names through which a module can make an audit of a test elsewhere."""
    for node in tree.body:
        if not (isinstance(node, Function | ast.ClassDef) and uses_audit(node, known)):
            continue
        if isinstance(node, ast.ClassDef):
            if node.bases or any(f.name.startswith("test") for _, f, _ in functions(node.body)):
                yield Helper(node.name)
        elif name := fixture_name(node):
            yield Helper(name, is_fixture=True)
            if asks_while_running(node, known):
                yield Helper(name, is_fixture=True, asks_late=True)
        elif node.name.startswith("test"):
            yield Helper(module)
        elif any(isinstance(call, ast.Call) and _names_ours(call) for call in ast.walk(node)):
            yield Helper(node.name)


def functions(
    body: Sequence[ast.stmt], classes: tuple[ast.ClassDef, ...] = (), is_shadowed: bool = False
) -> Iterator[tuple[tuple[ast.ClassDef, ...], Function, bool]]:
    """Each with the classes around it, and whether a later definition takes its name."""
    for node, is_lost in _definitions(body):
        if isinstance(node, ast.ClassDef):
            yield from functions(node.body, (*classes, node), is_shadowed or is_lost)
        else:
            yield classes, node, is_shadowed or is_lost


def _definitions(body: Sequence[ast.stmt]) -> list[tuple[Function | ast.ClassDef, bool]]:
    """Those in branches too. The two branches of one statement do not shadow each other."""
    found: list[tuple[Function | ast.ClassDef, bool]] = []
    later: set[str] = set()
    for statement in reversed(body):
        own: list[tuple[Function | ast.ClassDef, bool]] = []
        if isinstance(statement, Function | ast.ClassDef):
            own = [(statement, False)]
        elif isinstance(statement, ast.If | ast.Try | ast.With):
            own = _definitions(statement.body) + _definitions(getattr(statement, "orelse", []))
        found = [(node, is_lost or node.name in later) for node, is_lost in own] + found
        later.update(node.name for node, _ in own)
    return found
