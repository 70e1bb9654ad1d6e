"""The log of a run: what audits must report although no check was handed it.

An estimate carries its own sources. But a test can also turn evidence into a plain number, build a
model of its own, or catch an error, and the gate must still learn of it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from ..errors import AuditError
from .provenance import ModelState, SampleFile
from .reasons import Reason


@dataclass(frozen=True)
class Note:
    """Shown beside the verdict, whatever that is."""

    subject: str  # such as "base, code, temp0.7"; it may be empty
    reason: Reason

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}" if self.subject else str(self.reason)


@dataclass(frozen=True)
class Reused:
    """Stored replies of this date stood for a server or an adapter."""

    model: str
    date: str


@dataclass(frozen=True)
class Read:
    axis: str  # "model" or "decoder"
    name: str


@dataclass(frozen=True)
class Detail:
    """Added to a finding that is given a plain number, which may have come from a rate."""

    text: str


@dataclass(frozen=True)
class Blocker:
    """Makes every finding inconclusive, since it may rest on figures that mean nothing."""

    message: str
    remedy: str


# Facts about the run. The next audit to end reports them, once.
Fact = ModelState | Note | Reused
# These go with every audit that runs while the test, fixture or module that logged them lasts.
Scoped = SampleFile | Read | Detail | Blocker | AuditError
Kind = TypeVar("Kind")
_IMPORTS = "imports"


class RunLog:
    def __init__(self) -> None:
        self._facts: list[Fact] = []
        self._scopes: dict[Hashable, dict[Scoped, None]] = {_IMPORTS: {}}
        self._writing_to: Hashable = _IMPORTS

    def add(self, entry: Fact | Scoped) -> None:
        if not isinstance(entry, Fact):
            self._scopes.setdefault(self._writing_to, {})[entry] = None
        elif entry not in self._facts:
            self._facts.append(entry)

    def take_facts(self) -> list[Fact]:
        facts, self._facts = self._facts, []
        return facts

    def in_scope(self, kind: type[Kind]) -> list[Kind]:
        entries = (one for scope in self._scopes.values() for one in scope)
        return list(dict.fromkeys(one for one in entries if isinstance(one, kind)))

    @contextmanager
    def writing_to(self, scope: Hashable) -> Iterator[None]:
        outer, self._writing_to = self._writing_to, scope
        try:
            yield
        finally:
            self._writing_to = outer

    def end(self, scope: Hashable) -> None:
        self._scopes.pop(scope, None)
