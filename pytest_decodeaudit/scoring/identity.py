"""Tell detectors apart by their code, and by the plain values that it names.

A name such as `RUBRIC` or `self.config.rubric` is looked up, and no detector is run. The project's
own functions that it names are read in the same way. An object that it names counts by its
attributes, one level deep. Anything else, such as a library's object, is compared with `is`.
What the code writes to is state, such as a counter or a cache, and is left out.

So this cannot see files, the environment, or a change inside a library's object.
"""

from __future__ import annotations

import hashlib
import inspect
import re
import sys
import sysconfig
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from datetime import date
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import PurePath
from string import Template
from types import (
    BuiltinMethodType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ..common.digests import digest
from .function_source import ANY_ITEM, MUTATORS, DottedName, FunctionSource, read_function

PLAIN = (str, bytes, Number, np.generic, Enum, date, PurePath, range, type(None))
_COLLECTIONS = (dict, list, tuple, set, frozenset, deque)
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), str(PurePath(__file__).parent.parent))
_MOST_NAMED_KEYS = 20
_MOST_NESTED = 6
_SKIPPED: Any = object()


@dataclass(frozen=True)
class Identity:
    """Equal for two detectors of one process that are the same."""

    digest: str
    # The digest holds these objects' ids, which others could take once they are freed.
    kept_alive: tuple[object, ...] = field(default=(), compare=False, repr=False)

    def __reduce__(self) -> tuple[type[Identity], tuple[str]]:
        return Identity, (self.digest,)


def identify(detector: Callable[..., Any]) -> Identity:
    """A stored detector has the identity of the one that it wraps."""
    named = named_values(detector)
    shown = {n: [repr(v) if isinstance(v, PLAIN) else id(v) for v in named[n]] for n in named}
    objects = (v for values in named.values() for v in values if not isinstance(v, PLAIN))
    return Identity(digest(shown), tuple(objects))


def named_values(detector: Callable[..., Any], with_state: bool = False) -> dict[str, list[Any]]:
    """For each name in the code, its plain values, digests of code, and objects not looked into."""
    if with_state:
        return _Reader(detector, None).found
    reader = _Reader(detector, set())
    # One function may read what a later one writes, so read again once all state is known.
    return (_Reader(detector, reader.state) if reader.state else reader).found


class _Reader:
    def __init__(self, detector: Callable[..., Any], state: set[tuple[int, str]] | None) -> None:
        self.found: dict[str, list[Any]] = defaultdict(list)
        # The id of an object, or 0 for a variable, and what is written there.
        self.state, self._skips_state = state or set(), state is not None
        self._seen: set[tuple[int, ...]] = set()
        inner = inspect.unwrap(detector, stop=lambda wrapper: hasattr(wrapper, "batch"))
        # A judge that is installed as a package is still read.
        module = getattr(inner.func if isinstance(inner, partial) else inner, "__module__", "")
        self._home = {str(module).partition(".")[0]} - {"pytest_decodeaudit"}
        self._home -= sys.stdlib_module_names
        self.found["their code"].append(type(inner).__name__)
        self._add("their code", detector)
        self._add("batch", getattr(inner, "batch", _SKIPPED))

    def _add(self, name: str, value: Any, depth: int = 0, is_attribute: bool = False) -> None:
        if value is _SKIPPED or (id(value), ANY_ITEM) in self.state:
            return
        if isinstance(value, PLAIN) or depth > _MOST_NESTED:
            self.found[name].append(value)
        elif callable(value):
            self._add_callable(name, value, (), {})
            self._add(name, dict(value) if isinstance(value, dict) else _SKIPPED, depth)
        elif isinstance(value, re.Pattern):
            self.found[name] += [value.pattern, value.flags]
        elif isinstance(value, Template):
            self.found[name].append(value.template)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.found[name] += [str(value.shape), hashlib.sha256(value.tobytes()).hexdigest()]
        elif isinstance(value, dict):
            keys = sorted((k for k in value if (id(value), f"[{k}]") not in self.state), key=repr)
            self._add(name, keys, depth)
            for key in keys:
                inner = f"{name}.{key}" if len(keys) <= _MOST_NAMED_KEYS else name
                self._add(inner, value[key], depth + 1, is_attribute)
        elif isinstance(value, _COLLECTIONS):
            self.found[name].append(len(value))
            members = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            for at, member in enumerate(members):
                inner = f"{name}.{at}" if at < _MOST_NAMED_KEYS else name
                self._add(inner, member, depth + 1, is_attribute)
        elif self._has_attributes(value) and (is_dataclass(value) or not is_attribute):
            self._add_object(name, value)
        else:
            self.found[name].append(value)

    def _add_callable(
        self, name: str, value: Any, given: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> None:
        """`given` and `keywords` are the arguments that it is known to get, such as `self`."""
        if isinstance(value, MethodType):
            return self._add_callable(name, value.__func__, (value.__self__, *given), keywords)
        if isinstance(value, partial):
            keywords = {**value.keywords, **keywords}
            return self._add_callable(name, value.func, (*value.args, *given), keywords)
        if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):
            self._add_callable(name, wrapped, given, keywords)
            given, keywords = (), {}
            if not self._is_own(value):
                return None
        if isinstance(value, FunctionType):
            given, keywords = self._add_function(name, value, given, keywords)
        elif self._is_own(value):
            self._add_object(name, value)
        elif isinstance(value, BuiltinMethodType | MethodWrapperType):  # as a pattern's `search`
            self.found[name].append(value.__name__)
            self._add(name, _SKIPPED if value.__name__ in MUTATORS else value.__self__)
        else:
            self.found[name].append(value)
        if given or keywords:
            self._add(name, [given, dict(keywords)])

    def _add_function(
        self, name: str, function: FunctionType, given: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
        """Return the arguments that no parameter names."""
        code, scope = function.__code__, {}
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                scope[variable] = cell.cell_contents
        is_new = self._is_new(function, *given, *keywords.values())
        if not self._is_own(function):
            self.found[name] += [code.co_qualname, code]
            for variable in scope if is_new else ():
                self._add(variable, scope[variable])
            return given, keywords
        source = read_function(code, code.co_filename)
        self.found[name].append(source.digest)
        positional = code.co_varnames[: code.co_argcount]
        scope |= zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False)
        scope |= (function.__kwdefaults__ or {}) | dict(zip(positional, given, strict=False))
        scope |= keywords
        names = (n for n in source.global_names & function.__globals__.keys() if n[:2] != "__")
        if is_new:
            self._add_names(source, {n: function.__globals__[n] for n in names} | scope)
        return given[len(positional) :], {
            k: keywords[k] for k in keywords.keys() - code.co_varnames
        }

    def _add_names(self, source: FunctionSource, scope: Mapping[str, Any]) -> None:
        for path in source.writes if self._skips_state else ():
            owner, last = self._look_up(scope, path[:-1] or path)[1], path[-1]
            if len(path) == 1:
                self.state.add((0, last))
            elif last != ANY_ITEM or isinstance(owner, (*_COLLECTIONS, np.ndarray)):
                self.state.add((id(owner), last))
        for path in source.reads:
            self._add(*self._look_up(scope, path))
        # A helper may write to what it is handed, as to a cache.
        for call in source.calls:
            name, helper = self._look_up(scope, call.function)
            given = tuple(self._handed(scope, path) for path in call.arguments)
            keywords = {key: self._handed(scope, path) for key, path in call.keywords.items()}
            if callable(helper) and any(v is not _SKIPPED for v in (*given, *keywords.values())):
                self._add_callable(name, helper, given, keywords)

    def _handed(self, scope: Mapping[str, Any], path: DottedName) -> Any:
        value = self._look_up(scope, path)[1]
        return value if isinstance(value, _COLLECTIONS) or self._has_attributes(value) else _SKIPPED

    def _add_object(self, name: str, value: Any) -> None:
        """An instance or a class. Its methods are not bound, or a setter would make state."""
        kind = value if isinstance(value, type) else type(value)
        self.found[name].append(kind.__qualname__)
        if not self._is_new(value):
            return
        attributes = set(getattr(value, "__dict__", ()))
        for base in filter(self._is_own, kind.__mro__):
            for key, member in vars(base).items():
                if key == "__call__":
                    self._add_callable(f"{kind.__name__}.{key}", member, (value,), {})
                elif not isinstance(member, FunctionType | classmethod | staticmethod):
                    attributes.add(key)
                elif not _is_special(key) or (key == "__init__" and not is_dataclass(kind)):
                    self._add(f"{kind.__name__}.{key}", getattr(member, "__func__", member))
        for key in sorted(key for key in attributes if not _is_special(key)):
            self._add(f"{kind.__name__}.{key}", self._attribute(value, key), is_attribute=True)

    def _look_up(self, scope: Mapping[str, Any], path: DottedName) -> tuple[str, Any]:
        """As much of a dotted name as leads through the project's objects, and its value."""
        name, *steps = path
        value = _SKIPPED if (0, name) in self.state else scope.get(name, _SKIPPED)
        for step in steps:
            if isinstance(value, dict) and step.startswith("[") and step[1:-1] in value:
                value = _SKIPPED if (id(value), step) in self.state else value[step[1:-1]]
            elif step.isidentifier() and (self._has_attributes(value) or _is_data_of(value, step)):
                value = self._attribute(value, step)
            else:
                break
            name += f".{step.strip('[]')}"
        return name, value

    def _attribute(self, owner: Any, key: str) -> Any:
        """A property is not run: it stands as its getter."""
        if {(id(owner), key), (id(type(owner)), key)} & self.state:
            return _SKIPPED
        match getattr(type(owner), key, None):
            case property(fget=getter) | cached_property(func=getter) if getter:
                return MethodType(getter, owner)
        return getattr(owner, key, _SKIPPED)

    def _has_attributes(self, value: Any) -> bool:
        return not isinstance(value, (*PLAIN, *_COLLECTIONS, FunctionType)) and self._is_own(value)

    def _is_new(self, *objects: Any) -> bool:
        is_new = (key := tuple(map(id, objects))) not in self._seen
        self._seen.add(key)
        return is_new

    def _is_own(self, value: Any) -> bool:
        """Whether the project, and no library, defines this function, module, class or object."""
        if isinstance(value, FunctionType):
            module = value.__globals__.get("__name__", "")
        elif isinstance(value, ModuleType):
            module = value.__name__
        else:
            module = (value if isinstance(value, type) else type(value)).__module__
        if isinstance(value, SimpleNamespace | Namespace) or module.partition(".")[0] in self._home:
            return True
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        is_installed = file.startswith(_LIBRARY_FOLDERS) or "-packages" in file
        return not (is_installed or module in sys.builtin_module_names)


def _is_data_of(value: Any, attribute: str) -> bool:
    """Whether it is a function's docstring, or an attribute that was set on the function."""
    return isinstance(value, FunctionType) and attribute in {"__doc__", *vars(value)}


def _is_special(name: str) -> bool:
    """Python generates many of these, and which ones depends on its version."""
    return name.startswith("_") and name.endswith("_")
