"""Find which row of one side of a change is which of the other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..common.arrays import Ints
from ..common.columns import is_score, parse_cell
from ..common.digests import digest
from ..common.privacy import unless_private
from ..common.rows import Row, column_name, id_text, prompt_text
from ..errors import InputError

_SAME_ROWS = "Give both sides the same rows, under the same ids."
_WHOLE_PROMPT = ("prompt", "messages", "system")


@dataclass(frozen=True, eq=False)
class RowSet:
    """The rows that a query is about."""

    indices: Ints  # ascending
    table: Sequence[Row] | None = None  # what they index; samples from logits have none

    def __len__(self) -> int:
        return len(self.indices)

    def id_of(self, index: int) -> Any:
        return index + 1 if self.table is None else self.table[index].id


def partners(new: RowSet, old: RowSet) -> Ints:
    """For each row of `new`, its place among those of `old`. Every row must have a partner.

    Partners ask the same question, and have the same id if both sides have ids.
    """
    if new.table is old.table and np.array_equal(new.indices, old.indices):
        return np.arange(len(new))
    if new.table is None or old.table is None:
        raise InputError(f"The two sides' prompt_index differs, or one has none. {_SAME_ROWS}")
    ours = [new.table[at] for at in new.indices.tolist()]
    theirs = [old.table[at] for at in old.indices.tolist()]
    by_id = all(row.fields.get("id") not in (None, "") for row in (*ours, *theirs))
    by_field = _is_told_by_field(ours) and _is_told_by_field(theirs)

    def places(rows: list[Row], by_field: bool) -> dict[Hashable, int]:
        """Rows with one key pair off in order."""
        seen, found = Counter[Hashable](), dict[Hashable, int]()
        for at, row in enumerate(rows):
            key = id_text(row.id) if by_id else "", _question(row) if by_field else _prompt(row)
            found[key, seen[key]] = at
            seen[key] += 1
        return found

    first, second = places(ours, False), places(theirs, False)
    if by_field and first.keys() != second.keys():
        first, second = places(ours, True), places(theirs, True)
    for side, rows, own, other in (
        ("first", ours, first, second),
        ("second", theirs, second, first),
    ):
        if alone := [rows[at] for key, at in own.items() if key not in other]:
            shown = unless_private(repr(str(prompt_text(alone[0].prompt))[-60:]))
            raise InputError(
                f"{len(alone):,} of the {len(rows):,} rows of the {side} side have no partner, "
                f"such as the row with id {alone[0].id!r:.60}: {shown}. {_SAME_ROWS} If only a "
                "template differs, keep each question in a field named `question`."
            )
    for key, at in first.items():
        if name := _differing_passage(ours[at], theirs[second[key]]):
            raise InputError(
                f"The row with id {ours[at].id!r:.60} has another {name} on each side, so it is "
                f"another question. {_SAME_ROWS}"
            )
    return np.array([second[key] for key in first])


def _prompt(row: Row) -> str:
    return str(prompt_text(row.prompt))


def _differing_passage(new: Row, old: Row) -> str:
    """A field of several words, such as a context, that each prompt shows in another version."""
    if new.prompt == old.prompt:
        return ""
    for name in (name for name in new.fields if column_name(str(name)) not in _WHOLE_PROMPT):
        cells = [row.fields.written.get(name) for row in (new, old)]
        are_passages = all(isinstance(cell, str) and " " in cell.strip() for cell in cells)
        if (
            are_passages
            and cells[0] != cells[1]
            and cells[0] in _prompt(new)
            and cells[1] in _prompt(old)
        ):
            return str(name)
    return ""


def _question(row: Row) -> str:
    """A digest of the row without its template, or "" if it has no field for that."""
    fields, question = row.fields.written, row.fields.written.get("question")
    is_text = isinstance(question, str) and not is_score(parse_cell(question))  # and no number
    is_shown = is_text and question.strip() in _prompt(row)
    # lm-eval keeps a question's whole document in `doc`.
    named = ["doc"] if "doc" in fields else ["question"] if is_shown else fields.in_prompt
    return digest({name: fields.get(name) for name in named}) if named else ""


def _is_told_by_field(rows: list[Row]) -> bool:
    """A `question` such as "Summarise this" that rows with other prompts share tells nothing."""
    questions = list(map(_question, rows))
    return all(questions) and len(set(questions)) >= len(set(map(_prompt, rows)))
