"""What a detector is called."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType
from typing import Any

_LONGEST_SOURCE = 70


def event_name(event: Any) -> str:
    """Its name in `Rate.name`."""
    return str(getattr(event, "__name__", type(event).__name__ if callable(event) else "event"))


def event_title(event: Any) -> str:
    """Its name for a reader, to whom "<lambda>" and "partial" say nothing."""
    name = event_name(event)
    if isinstance(event, partial) and name == "partial":
        return event_title(event.func)
    if name != "<lambda>" or not hasattr(event, "__code__"):
        return name
    variables = (variable for variable, value in event.__globals__.items() if value is event)
    code = event.__code__
    return str(next(variables, None) or _source(code, code.co_filename))


def retitled(text: str, titles: Iterable[tuple[str, str]]) -> str:
    for name, title in titles:
        text = text.replace(name, title, 1)
    return text


@lru_cache(maxsize=1024)
def _source(code: CodeType, file: str) -> str:
    """The body of a lambda, or else its line. Code from two files can compare as equal."""
    places = [
        (line, column)
        for line, _, column, end in code.co_positions()
        if line and column is not None and end
    ]
    with suppress(SyntaxError, ValueError):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
        bodies = [
            node.body
            for node in nodes
            if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
        ]
        if len(bodies) > 1:
            bodies = [body for body in bodies if all(_spans(body, place) for place in places[:1])]
        if bodies and len(text := ast.unparse(bodies[-1])) <= _LONGEST_SOURCE:
            return f"`{text}`"
    return f"the lambda in line {code.co_firstlineno}"


def _spans(node: ast.expr, place: tuple[int, int]) -> bool:
    end = node.end_lineno or 0, node.end_col_offset or 0
    return (node.lineno, node.col_offset) <= place <= end
