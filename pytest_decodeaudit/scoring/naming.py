"""Name a detector in rates and reports."""

from __future__ import annotations

import ast
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from .function_source import definition_of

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


@lru_cache(maxsize=1024)
def _source(code: CodeType, file: str) -> str:
    """A short lambda's body, or else its line. `file` is part of the cache's key."""
    node = definition_of(code)
    if isinstance(node, ast.Lambda) and len(text := ast.unparse(node.body)) <= _LONGEST_SOURCE:
        return f"`{text}`"
    return f"the lambda in line {code.co_firstlineno}"
