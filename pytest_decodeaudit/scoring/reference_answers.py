"""Detectors that compare a completion with a field of its row."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np

from ..common.rows import Fields, TextCells, as_written
from ..common.validation import require_text
from ..errors import CannotJudge, InputError
from .marks import Mark, with_marks
from .numerals import read_number

RowDetector = Callable[[str, str, Fields], bool]


def final_number(field: str) -> RowDetector:
    """A detector: the completion's marked answer, or else its last number, is the row's `field`.

    1,200, $1200.00 and 2400/2 are one number. A completion with no number counts as wrong. One
    whose answer is part of an expression, or whose marked answers differ, is unknown.
    """
    require_text("field", field)

    def detector(prompt: str, completion: str, row: Fields) -> bool:
        expected, answer = right_answers(row, field, as_numbers=True), read_number(completion)
        if answer.is_unclear:
            raise CannotJudge("Its answer is not one plain number. Ask for one number after ####.")
        return answer.value in expected

    return with_marks(_named(detector, "final_number", field), _number_marks)


def _number_marks(prompt: str, completion: str) -> list[Mark]:
    answer = read_number(completion)
    if answer.value is None:
        label = (
            "Its answer is not one plain number." if answer.is_unclear else "It gives no number."
        )
        return [Mark(*answer.span, label)]
    shown = Decimal(answer.value.numerator) / answer.value.denominator
    return [Mark(*answer.span, f"Its answer is {shown:.12g}.")]


def exact_match(field: str, *, ignore_case: bool = False) -> RowDetector:
    """A detector: the completion equals the row's `field`, but for white space around either."""
    require_text("field", field)

    def detector(prompt: str, completion: str, row: Fields) -> bool:
        return completion.strip() in _references(row, field)

    def in_any_case(prompt: str, completion: str, row: Fields) -> bool:
        return completion.strip().casefold() in map(str.casefold, _references(row, field))

    if ignore_case:
        named = _named(in_any_case, "exact_match", field, ", ignoring case")
        hint = "exact_match compares the whole reply."
    else:
        named = _named(detector, "exact_match", field)
        hint = "exact_match compares the whole reply, and its case."
    return with_marks(named, lambda prompt, completion: [Mark(0, 0, hint)])


def _named(detector: RowDetector, kind: str, field: str, how: str = "") -> RowDetector:
    detector.__name__ = f"{kind}({field}{how})"
    title = "accuracy" if field.lower() == "answer" else f"accuracy against {field}"
    vars(detector).update(rate_title=title + how, answer_field=field)
    return detector


def right_answers(row: Fields, field: str, as_numbers: bool) -> set[object]:
    """What `final_number`, or else `exact_match`, accepts in this row."""
    references = _references(row, field)
    if not as_numbers:
        return set(references)
    keys = {text: read_number(text) for text in references}
    if unclear := [text for text, key in keys.items() if key.value is None or not key.is_final]:
        raise InputError(
            f"its field {field} does not end in one plain number: {unclear[0][-80:]!r}. "
            "Keep only the number there, or use exact_match or a detector of your own."
        )
    return {key.value for key in keys.values()}


def require_hidden(row: Fields, field: str) -> None:
    if isinstance(row, Fields) and row.is_in_prompt(field):
        raise InputError(
            f"the prompt shows the model {field}, so an echo would count as right. Take that field "
            "out of the task's `template` or `column`."
        )


def _references(row: Fields, field: str) -> list[str]:
    """The field as text. A list holds several right answers."""
    require_hidden(row, field)
    row = as_written(row)  # "1.50" must not become 1.5
    value = Fields(row).get(field)
    if isinstance(row, TextCells) and _spells_a_list(value):
        raise InputError(
            f"its cell {field}, {value!r:.80}, may be one answer or a list of several. Save the "
            "file as JSONL, where a text and a list differ."
        )
    is_several = isinstance(value, list | tuple | set | frozenset | np.ndarray)
    references = list(map(_text, value if is_several else [value]))
    if not references or not all(references):
        raise InputError(
            f"it has no answer in a field {field}. Its fields are: "
            f"{', '.join(map(str, row)) or 'none'}."
        )
    return references


def _spells_a_list(value: Any) -> bool:
    """Whether a cell holds a list of texts, as JSON or pandas writes one."""
    return isinstance(value, str) and bool(re.fullmatch(r"""\[(['"]).*['"]\]""", value.strip()))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        raise InputError(f"its answer is an object. Name one of its fields: {', '.join(value)}.")
    if isinstance(value, float | np.floating):
        # Parquet and pandas turn 18 into 18.0, and a missing answer into NaN.
        return format(Decimal(str(value)).normalize(), "f") if math.isfinite(value) else ""
    if isinstance(value, str | Number | np.bool_):
        return str(value).strip()
    if value is None:
        return ""
    raise InputError(f"its answer is {value!r:.80}. Give a text, a number or a list of those.")
