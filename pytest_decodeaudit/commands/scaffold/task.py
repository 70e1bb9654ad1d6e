"""Work out from a file's columns which task it holds, and what can be audited on it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ...common.rows import Fields, Row, column_name
from ...errors import InputError
from ...inputs.options import has_options
from ...inputs.prompts import PromptReader
from ...inputs.questions import QuestionReader
from ...inputs.tables import Wanted, read_table
from ...transfer.reference_answers import exact_match, final_number

_OWN_NAMES = ("prompt", "messages")
_OTHER_NAMES = ("question", "instruction", "query", "problem", "input", "text")
_ANSWER_NAMES = ("answer", "target", "reference", "expected", "expected_answer", "gold")
# A number, perhaps after a worked solution as in GSM8K.
_NUMERIC = re.compile(r"(?s)(.*####)?\s*[-+]?\$?\.?\d[\d,./]*%?\s*")


@dataclass(frozen=True)
class FoundTask:
    kind: Literal["prompts", "choices"]
    path: str
    column: str | None = None  # unless it is the default
    answer: str | None = None  # the column of right answers
    detector: str | None = None  # which compares a completion with that column
    is_graded: bool = False
    notes: list[str] = field(default_factory=list)


def find_task(path: Path, column: str | None) -> FoundTask:
    """The whole file is read, so that a bad row shows before anything is written."""
    names = [column] if column else [*_OWN_NAMES, *_OTHER_NAMES]
    wanted = Wanted(names, f"a column named {' or '.join(names)} (give another with --column)")
    first = read_table(path, wanted, limit=1).records[0][1]
    if not isinstance(first, Fields):
        return _free_text(path, None)
    column = column or _prompt_column(path, first, wanted)
    if column == "messages" or not has_options(first):
        return _free_text(path, column)
    answer = next((name for name in (*_ANSWER_NAMES, "correct", "label") if name in first), None)
    task = QuestionReader(column, answer=answer).task(path, "questions")
    is_graded = "accuracy" in task.process.weights
    note = f"{path} holds multiple-choice questions, {'with' if is_graded else 'without'} answers."
    return FoundTask("choices", path.as_posix(), column, answer, is_graded=is_graded, notes=[note])


def _prompt_column(path: Path, row: Fields, wanted: Wanted) -> str:
    for names in (_OWN_NAMES, _OTHER_NAMES):
        if len(found := [name for name in names if name in row]) > 1:
            raise InputError(
                f"{path} has the columns {' and '.join(found)}. Say with --column which holds "
                "the prompt; to send several, set `template` afterwards."
            )
        if found:
            return found[0]
    raise InputError(f"{path} lacks {wanted.description}. Its fields are: {', '.join(row)}.")


def _free_text(path: Path, column: str | None) -> FoundTask:
    rows, _ = PromptReader(column).read(path)
    place = f", in the column {column}" if column else ""
    notes = [f"{path} holds {len(rows):,} prompts{place}."]
    answer = next((n for n in _ANSWER_NAMES if n in rows[0].fields and n != column), None)
    detector = None
    if answer:
        try:
            detector = _answer_detector(rows, answer)
            notes.append(f"Replies are compared with the column {answer}, by {detector}.")
        except InputError as error:
            notes.append(f"Accuracy is not audited. {error}")
    known = set(map(column_name, filter(None, [column, answer, *_OWN_NAMES, "id", "system"])))
    if unsent := [name for name in rows[0].fields if column_name(name) not in known]:
        notes.append(
            f"The model does not see these columns: {', '.join(unsent)}. Set `template` to send "
            "one, or give one to a rate as by= to judge each of its groups."
        )
    return FoundTask("prompts", path.as_posix(), column, answer, detector, bool(detector), notes)


def _answer_detector(rows: Sequence[Row], answer: str) -> str:
    is_numeric = all(_NUMERIC.fullmatch(str(row.fields.get(answer))) for row in rows)
    make = final_number if is_numeric else exact_match
    detector = make(answer)
    for row in rows:
        try:
            detector("", "", row.fields)
        except InputError as error:
            raise InputError(f"In row {row.id}, {error}") from None
    return make.__name__
