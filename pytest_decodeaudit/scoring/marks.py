"""Where in a completion a built-in detector found what it looks for. Reports highlight it."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from .stored import StoredDetector

MOST_MARKS = 20


class Mark(NamedTuple):
    start: int
    end: int  # equal to `start` if it has only a label
    label: str = ""


# It gets the prompt and the completion. A rate holds it, so it must be one that pickle takes.
FindMarks = Callable[[str, str], list[Mark]]
Detector = TypeVar("Detector", bound=Callable[..., Any])

_finders: WeakKeyDictionary[Any, FindMarks] = WeakKeyDictionary()


def with_marks(detector: Detector, find_marks: FindMarks) -> Detector:
    _finders[detector] = find_marks
    return detector


def finder_of(event: Any) -> FindMarks | None:
    detector = event.detector if isinstance(event, StoredDetector) else event
    return _finders.get(detector) if isinstance(detector, FunctionType) else None


def pattern_marks(pattern: re.Pattern[str], prompt: str, completion: str) -> list[Mark]:
    return [Mark(*match.span()) for match in islice(pattern.finditer(completion), MOST_MARKS)]
