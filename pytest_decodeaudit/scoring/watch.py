"""Notice when a detector has become another one between two of its uses.

What detectors change while they work, such as a cache or a count of calls, is no such change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from ..common.digests import digest
from .fingerprints import fingerprint_in_process
from .surroundings import surroundings


class Watch:
    def __init__(self, detectors: Sequence[Any], run_late: bool = False) -> None:
        """Detectors that `run_late` are watched more closely, which costs more."""
        self._detectors, self._run_late = detectors, run_late
        self.fingerprints: list[str] = []  # all that they have had, the latest last
        # As of when detectors last began to work. A fingerprint cannot see deep into an object,
        # so the second says whether anything at all that they read is now otherwise.
        self.has_changed = self.reads_otherwise = False
        self.accept()
        _watches.add(self)

    def compare(self) -> None:
        self.has_changed = self._fingerprint() != self.fingerprints[-1]
        self.reads_otherwise = self._surroundings() != self._values

    def accept(self) -> None:
        if not self.has_changed:
            now = self._fingerprint()
            if not self.fingerprints or now != self.fingerprints[-1]:
                self.fingerprints.append(now)
        if not self.reads_otherwise:
            self._values = self._surroundings()

    def _fingerprint(self) -> str:
        return digest([fingerprint_in_process(detector) for detector in self._detectors])

    def _surroundings(self) -> list[Any]:
        return list(map(surroundings, self._detectors)) if self._run_late else []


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
