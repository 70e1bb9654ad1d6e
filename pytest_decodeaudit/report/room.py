"""Keep a report to a size that opens, and say what that left out."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Generic, NamedTuple, TypeVar

from ..checks.shown import FailingExamples

Item = TypeVar("Item")

EXAMPLE_BYTES = 2_000_000


class Capped(NamedTuple, Generic[Item]):
    shown: Sequence[Item]
    left_out: int


def capped(items: Sequence[Item], most: int) -> Capped[Item]:
    return Capped(items[:most], max(len(items) - most, 0))


def more(count: int, things: str) -> list[str]:
    """A line on what was left out, if anything was."""
    if not count:
        return []
    things = things.removesuffix("s") if count == 1 else things
    return [f"... and {count:,} more {things}; the HTML and JSON reports have them."]


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 4]} ..."


def rows_that_fit(
    examples_of_each: Sequence[FailingExamples], room: int = EXAMPLE_BYTES
) -> list[int]:
    """How many rows each may show. They take turns, so that each gets its worst first."""
    counts = [0] * len(examples_of_each)
    for turn, rows in enumerate(zip_longest(*(examples.rows for examples in examples_of_each))):
        for at, row in enumerate(rows):
            if row and counts[at] == turn and (size := len(row.model_dump_json().encode())) <= room:
                counts[at], room = turn + 1, room - size
    return counts
