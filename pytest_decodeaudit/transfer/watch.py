"""Notice when a detector has become another one between two of its uses.

What detectors change while they work, such as a cache or a count of calls, is no such change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from ..common.digests import digest
from ..common.fingerprints import fingerprint_in_process, outer_values


class Watch:
    def __init__(self, detectors: Sequence[Any]) -> None:
        self._detectors = detectors
        self.fingerprints: list[str] = []  # all that they have had, the latest last
        # As of when detectors last began to work. A fingerprint cannot see deep into an object,
        # so the second says whether a name that they read has come to stand for another.
        self.has_changed = self.was_rebound = False
        self.accept()
        _watches.add(self)

    def compare(self) -> None:
        self.has_changed = self._fingerprint() != self.fingerprints[-1]
        self.was_rebound = list(map(id, self._outer_values())) != list(map(id, self._values))

    def accept(self) -> None:
        if not self.has_changed and [now := self._fingerprint()] != self.fingerprints[-1:]:
            self.fingerprints.append(now)
        if not self.was_rebound:
            self._values = self._outer_values()

    def _fingerprint(self) -> str:
        return digest([fingerprint_in_process(detector) for detector in self._detectors])

    def _outer_values(self) -> list[Any]:
        return [value for detector in self._detectors for value in outer_values(detector)]


_watches: WeakSet[Watch] = WeakSet()
_depth = 0


@contextmanager
def detectors_at_work() -> Iterator[None]:
    global _depth
    for watch in () if _depth else list(_watches):
        watch.compare()
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
        for watch in () if _depth else list(_watches):
            watch.accept()
