"""The texts and numbers that a detector names outside itself, and the helpers that it calls.

Only the project's own modules, classes and objects are entered. Keys and addresses are left out,
since they differ between machines.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path, PurePath
from string import Template
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ..common.digests import digest
from .fingerprints import CREDENTIAL, captured_by, changed_by, code_of, fingerprint, names_in
from .surroundings import LIBRARIES, is_users

_PLAIN = (str, bytes, Number, Enum, PurePath, re.Pattern, Template, set, frozenset, type(None))
_KEY_OR_ADDRESS = re.compile(r"(?i)(?:KEY|TOKEN|SECRET|PASSWORD|UR[LI]|BASE|ENDPOINT|HOST|_PORT)$")
_LOCAL_PORT = re.compile(r"(?:(?<=localhost)|(?<=127\.0\.0\.1)):\d+")
# A larger or deeper collection counts as one value.
_MOST_MEMBERS = 20
_DEEPEST = 3


def constants_of(detector: Any) -> dict[str, str]:
    """A digest of each, by the names that lead to it, such as "ask.prompts.RUBRIC"."""
    walk = _Walk()
    walk.enter((), detector, frozenset({"__call__", "batch"}))
    walk.enter(("batch",), getattr(detector, "batch", None), frozenset())
    return {
        ".".join(path): digest(value)[:16]
        for path, value in walk.found.items()
        if path and path[-1] not in walk.changed and not CREDENTIAL.search(path[-1])
    }


class _Walk:
    def __init__(self) -> None:
        self.found: dict[tuple[str, ...], Any] = {}
        self.changed: set[str] = set()  # names that the code assigns to, such as a count of calls
        self._seen: set[object] = set()
        self._private = [v for name, v in os.environ.items() if v and _KEY_OR_ADDRESS.search(name)]

    def enter(
        self, path: tuple[str, ...], value: Any, names: frozenset[str], depth: int = 0
    ) -> None:
        """`names` are those that the code which got here uses, and may be attributes of `value`."""
        members: dict[str, Any] = {}
        if isinstance(value, _PLAIN):
            if not self._is_key_or_address(value):
                self.found[path] = fingerprint(_portable(value))
        elif isinstance(value, dict | list | tuple):
            is_small = len(value) <= _MOST_MEMBERS and depth < _DEEPEST
            if is_small:
                pairs = value.items() if isinstance(value, dict) else enumerate(value)
                members = {str(key): member for key, member in pairs}
            self.found[path] = sorted(members) if is_small else fingerprint(value)
            depth += 1
        elif isinstance(value, FunctionType):
            members, names, depth = *self._named_by(path, value), 0
        elif isinstance(value, partial):
            members = {"func": value.func, "args": value.args, "keywords": value.keywords}
        elif isinstance(value, MethodType | BuiltinMethodType):  # such as TEMPLATE.format
            members, names = {"self": value.__self__}, names | {value.__name__}
        elif isinstance(value, property):
            self.enter(path, value.fget, names)
        elif isinstance(value, ModuleType | type):
            members, names = self._attributes(value, names)
        elif "__wrapped__" in dir(value):  # as by functools.cache, or staticmethod
            self.enter(path, value.__wrapped__, names)
        elif is_users(type(value)) or isinstance(value, SimpleNamespace):
            members, names = self._attributes(value, names | {"__call__"})
        for name in sorted(members):
            self.enter((*path, name), members[name], names, depth)

    def _named_by(
        self, path: tuple[str, ...], function: FunctionType
    ) -> tuple[dict[str, Any], frozenset[str]]:
        is_own = not function.__code__.co_filename.startswith(LIBRARIES)
        if is_own:
            self.found[path] = code_of(function)
        if function in self._seen:
            return {}, frozenset()
        self._seen.add(function)
        names, scope = frozenset(names_in(function.__code__)), function.__globals__
        named = {n: scope[n] for n in names & scope.keys() if is_own and not n.startswith("__")}
        named |= captured_by(function)
        variables, attributes = changed_by(function)
        self.changed |= variables & named.keys()
        if is_own and function.__name__ != "__init__":
            self.changed |= attributes
        return named, names

    def _attributes(
        self, owner: Any, names: frozenset[str]
    ) -> tuple[dict[str, Any], frozenset[str]]:
        """Those in `names`, and those that its methods use, as in self.RUBRIC."""
        kind = owner if isinstance(owner, ModuleType | type) else type(owner)
        bases = [kind] if isinstance(kind, ModuleType) else reversed(kind.__mro__)
        every = {n: v for base in bases if is_users(base) for n, v in vars(base).items()}
        if kind is not owner:
            every |= {n: getattr(owner, n, None) for n in every.get("__slots__", ())}
            every |= getattr(owner, "__dict__", {})
        if isinstance(kind, type):
            for member in every.values():
                method = member.fget if isinstance(member, property) else member
                method = method.__func__ if isinstance(method, classmethod) else method
                names |= names_in(method.__code__) if isinstance(method, FunctionType) else set()
            names |= {"__init__", "__call__"} if kind is owner else set()
        if (id(owner), names) in self._seen:
            return {}, names
        self._seen.add((id(owner), names))
        wanted = (n for n in names & every.keys() if n[:2] != "__" or n in ("__init__", "__call__"))
        return {name: every[name] for name in wanted}, names

    def _is_key_or_address(self, value: Any) -> bool:
        """It is one from the environment, or a short text around one, as "Bearer ..." is."""
        text = str(value) if isinstance(value, str | int) else ""
        is_short = len(text.split(maxsplit=2)) <= 2
        return any(
            one == text or (is_short and len(one) > 3 and one in text) for one in self._private
        )


def _portable(value: Any) -> Any:
    """Without a file's folder or a local server's port."""
    with suppress(OSError):  # a long text that opens with a slash
        if isinstance(value, str | PurePath):
            path = Path(value)
            if path.is_absolute() and path.parent.is_dir():
                return None if path.is_dir() else path.name
    text = value.template if isinstance(value, Template) else value
    return _LOCAL_PORT.sub("", text) if isinstance(text, str) else value
