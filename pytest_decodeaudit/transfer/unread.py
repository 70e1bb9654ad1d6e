"""How a detector says that it could not read a completion, even from inside a user's wrapper."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntFlag

from ..common.arrays import Bools, Ints


class Answer(IntFlag):
    """What a detector says of a completion besides its value. These numbers are stored."""

    NO = 0
    UNREAD = 2  # the completion holds code that could not be read
    BROKEN_OFF = 4  # it ends inside a statement, as a draw that was cut may well
    EXCUSED = 8  # the user chose to have such a gap counted, but not held against the bounds


def having(answers: Ints, flag: Answer) -> Bools:
    return answers & flag.value > 0


# Not a context variable, since a detector may call another in a thread of its own.
_listeners: list[list[Answer]] = []


def report_gap(gap: Answer) -> None:
    for reported in _listeners:
        reported.append(gap)


@contextmanager
def collecting_gaps() -> Iterator[list[Answer]]:
    _listeners.append([])
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()
