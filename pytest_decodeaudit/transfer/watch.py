"""Notice when a detector has become another one between two of its uses.

What detectors change while they work, such as a cache or a count of calls, is no such change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from ..common.digests import digest
from ..common.fingerprints import fingerprint_in_process


class Watch:
    def __init__(self, detectors: Sequence[Any]) -> None:
        self.detectors = detectors
        self.fingerprints = [self.look()]  # all that they have had, the latest last
        self.has_changed = False  # as of when detectors last began to work
        _watches.add(self)

    def look(self) -> str:
        return digest([fingerprint_in_process(detector) for detector in self.detectors])


_watches: WeakSet[Watch] = WeakSet()
_depth = 0


@contextmanager
def detectors_at_work() -> Iterator[None]:
    global _depth
    if _depth == 0:
        for watch in list(_watches):
            watch.has_changed = watch.look() != watch.fingerprints[-1]
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
        if _depth == 0:
            for watch in list(_watches):
                if not watch.has_changed and (now := watch.look()) != watch.fingerprints[-1]:
                    watch.fingerprints.append(now)
