"""How a detector says that it could not read a completion, even from inside a user's wrapper."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntFlag

from ..common.arrays import Bools, Ints


class Answer(IntFlag):
    """A detector's answer about one completion."""

    NO = 0
    YES = 1
    UNREAD = 2  # the completion holds code that could not be read
    BROKEN_OFF = 4  # it ends inside a statement, as a draw that was cut may well
    EXCUSED = 8  # the user chose to have such a gap counted, but not held against the bounds


def having(answers: Ints, flag: Answer) -> Bools:
    return answers & flag.value > 0


_reported: ContextVar[list[Answer] | None] = ContextVar("reported", default=None)


def report_gap(gap: Answer) -> None:
    if (reported := _reported.get()) is not None:
        reported.append(gap)


@contextmanager
def collecting_gaps() -> Iterator[list[Answer]]:
    reported: list[Answer] = []
    token = _reported.set(reported)
    try:
        yield reported
    finally:
        _reported.reset(token)
