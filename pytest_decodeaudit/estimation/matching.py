"""Find which row of one sample is which of another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..common.arrays import Ints
from ..common.digests import digest
from ..common.privacy import unless_private
from ..common.rows import Row, column_name, prompt_text
from ..errors import InputError

_SAME_ROWS = "Give both sides the same rows, under the same ids."


class UnmatchedRows(InputError):
    """Two samples are not of the same questions."""


@dataclass(frozen=True, eq=False)
class RowSet:
    """The rows that a rate is about."""

    indices: Ints  # ascending
    table: Sequence[Row] | None = None  # what they index; samples from logits have none
    is_imported: bool = False

    def __len__(self) -> int:
        return len(self.indices)

    def id_of(self, index: int) -> Any:
        return index + 1 if self.table is None else self.table[index].id

    def listed(self) -> list[Row]:
        return [] if self.table is None else [self.table[at] for at in self.indices.tolist()]


def partners(new: RowSet, old: RowSet) -> Ints:
    """For each row of `new`, its place among those of `old`. Every row must have a partner."""
    if new.table is old.table and np.array_equal(new.indices, old.indices):
        return np.arange(len(new))
    if new.table is None or old.table is None:
        raise UnmatchedRows(f"The two sides' prompt_index differs, or one has none. {_SAME_ROWS}")
    ours, theirs = new.listed(), old.listed()
    try:
        places = _match(ours, theirs, lambda row: id_text(row.id))
        _require_same_questions(ours, [theirs[at] for at in places])
    except UnmatchedRows:
        if any(row.fields.get("id") not in (None, "") for row in (*ours, *theirs)):
            raise
        # Their ids are mere row numbers, which another order has changed.
        places = _match(ours, theirs, lambda row: digest(row.prompt))
    return np.array(places)


def are_nearly_the_same(new: RowSet, old: RowSet) -> bool:
    """Most rows of the smaller side are on both, as when one copy of a task has lost some."""
    half = min(len(new), len(old)) / 2
    ours, theirs = (Counter(digest(row.prompt) for row in side.listed()) for side in (new, old))
    if ours != theirs and (ours & theirs).total() > half:
        return True
    # Under another template. A field that many rows share, such as a topic, counts once.
    ours, theirs = (Counter(filter(None, map(_question, side.listed()))) for side in (new, old))
    return ours != theirs and len(ours & theirs) > half


def id_text(value: Any) -> str:
    """The same for 7, 7.0 and "7", which is one id as three kinds of file hold it."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _match(ours: list[Row], theirs: list[Row], key: Callable[[Row], str]) -> list[int]:
    new, old = (_places(rows, key) for rows in (ours, theirs))
    sides = (("first", ours, new, old), ("second", theirs, old, new))
    for side, rows, own, other in sides:
        if alone := [rows[at] for name, at in own.items() if name not in other]:
            raise UnmatchedRows(
                f"{len(alone):,} of the {len(rows):,} rows of the {side} side have no partner, "
                f"such as the row with id {alone[0].id!r:.60}: {_shown(alone[0])}. {_SAME_ROWS}"
            )
    return [old[name] for name in new]


def _places(rows: list[Row], key: Callable[[Row], str]) -> dict[Hashable, int]:
    """Rows with one key pair off in order."""
    seen, places = Counter[str](), dict[Hashable, int]()
    for at, name in enumerate(map(key, rows)):
        places[name, seen[name]] = at
        seen[name] += 1
    return places


def _require_same_questions(ours: list[Row], theirs: list[Row]) -> None:
    """Prompts may differ in their template, around a field that tells the rows apart."""
    pairs = zip(ours, theirs, strict=True)
    unlike = [
        (new, old) for new, old in pairs if prompt_text(new.prompt) != prompt_text(old.prompt)
    ]
    if not unlike:
        return
    questions = list(map(_question, ours))
    tells_apart = len(set(questions)) == len({digest(row.prompt) for row in ours})
    for new, old in unlike:
        if not (tells_apart and _question(new) and _question(new) == _question(old)):
            raise UnmatchedRows(
                f"The row with id {new.id!r:.60} is another question on each side: {_shown(new)} "
                f"and {_shown(old)}. {_SAME_ROWS} If only a template differs, keep the question "
                "in a field."
            )


def _question(row: Row) -> str:
    """The longest of the fields that its prompt shows."""
    prompt = prompt_text(row.prompt)
    texts = (text for name, text in row.fields.items() if column_name(str(name)) != "id")
    shown = [text for text in texts if isinstance(text, str) and text and text in prompt]
    return max(shown, key=len, default="")


def _shown(row: Row) -> str:
    return unless_private(repr(str(prompt_text(row.prompt))[-60:]))
