"""What a function can read from outside itself, deeper than a fingerprint looks.

Two listings from one process are equal unless something that it reads has changed.
"""

from __future__ import annotations

import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from itertools import chain
from numbers import Number
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from .fingerprints import MUTATORS, captured_by, changed_by, names_in

_MOST_VALUES = 100_000
_PLAIN = (str, bytes, Number, PurePath, re.Pattern, type(None))
LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(PurePath(__file__).parent.parent),
)


def surroundings(function: Any) -> list[Any]:
    return list(_Walk().values([function, getattr(function, "batch", None)]))


class _Walk:
    """Breadth first, so that a huge value cannot crowd out the others."""

    def __init__(self) -> None:
        self._read: set[str] = set()  # the names that the functions met so far use
        self._written: set[str] = set()  # the attributes that they change

    def values(self, waiting: list[Any]) -> Iterator[Any]:
        seen: set[int] = set()
        for value in waiting:  # which grows meanwhile
            if isinstance(value, _PLAIN):
                yield value
            elif id(value) not in seen:
                seen.add(id(value))
                mark, members = self._open(value)
                yield mark
                waiting += members[: max(_MOST_VALUES - len(waiting), 0)]

    def _open(self, value: Any) -> tuple[Any, list[Any]]:
        """What stands for the value itself, and what it holds."""
        if isinstance(value, FunctionType):
            return value.__code__, self._read_by(value)
        if isinstance(value, MethodType):
            return MethodType, [value.__func__, value.__self__]
        if isinstance(value, BuiltinMethodType):
            return value.__name__, [] if value.__name__ in MUTATORS else [value.__self__]
        if isinstance(value, partial):
            return partial, [value.func, value.args, value.keywords]
        if isinstance(value, dict):
            return len(value), list(chain.from_iterable(value.items()))
        if isinstance(value, list | tuple | set | frozenset):
            return len(value), list(value)
        if isinstance(value, type | ModuleType):
            return value, self._attributes(value, self._read) if is_users(value) else []
        if hasattr(value, "__dict__") and (is_users(type(value)) or type(value) is SimpleNamespace):
            members = (pair for kind in type(value).__mro__ for pair in vars(kind).items())
            methods = (m for name, m in members if name == "__call__" or name[:2] != "__")
            read = [one for m in methods if isinstance(m, FunctionType) for one in self._read_by(m)]
            return type(value), [*self._attributes(value, vars(value)), *read, type(value)]
        # A library's object is itself, and the detectors that it wraps. It is kept, so that no
        # other can take its id.
        wrapped = getattr(value, "__dict__", {}).values() if callable(value) else ()
        return (id(value), value), [one for one in wrapped if callable(one)]

    def _read_by(self, function: FunctionType) -> list[Any]:
        (variables, attributes), read = changed_by(function), captured_by(function)
        if not function.__code__.co_filename.startswith(LIBRARIES):
            names = names_in(function.__code__)
            self._read |= names
            scope = function.__globals__
            read = {name: scope[name] for name in sorted(names & scope.keys())} | read
        self._written |= attributes
        return [value for name, value in read.items() if name not in variables]

    def _attributes(self, owner: Any, names: Any) -> list[Any]:
        wanted = (name for name in vars(owner) if name in names and name not in self._written)
        return [vars(owner)[name] for name in wanted]


def is_users(owner: type | ModuleType) -> bool:
    module = owner if isinstance(owner, ModuleType) else sys.modules.get(owner.__module__)
    if module is None or module.__spec__ is None:  # a notebook, or one that was made by hand
        return True
    path = getattr(module, "__file__", None)
    return isinstance(path, str) and not path.startswith(LIBRARIES)
