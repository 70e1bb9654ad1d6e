"""How a detector says that it could not read a completion, even from inside a user's wrapper."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntFlag
from functools import reduce
from operator import or_

from ..common.arrays import Bools, Ints


class Gap(IntFlag):
    """What a detector says of a completion besides its value. These numbers are stored."""

    NONE = 0
    UNREAD = 2  # the detector could not read the completion
    BROKEN_OFF = 4  # it ends inside a statement, as a draw that was cut may well
    EXCUSED = 8  # the user chose to have such a gap counted, but not held against the bounds


def having(answers: Ints, flag: Gap) -> Bools:
    return answers & flag.value > 0


def combined(gaps: Sequence[Gap]) -> Gap:
    """Those of one completion. They are excused only if each is."""
    flags = reduce(or_, gaps, Gap.NONE)
    return flags if all(Gap.EXCUSED in gap for gap in gaps) else flags & ~Gap.EXCUSED


# Not a context variable, since a detector may call another in a thread of its own.
_listeners: list[list[Gap]] = []


def report_gap(gap: Gap) -> None:
    for reported in _listeners:
        reported.append(gap)


@contextmanager
def collecting_gaps() -> Iterator[list[Gap]]:
    _listeners.append([])
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()
