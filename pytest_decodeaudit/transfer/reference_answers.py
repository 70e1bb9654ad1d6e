"""Detectors that compare a completion with a field of its row."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from numbers import Number
from typing import Any

import numpy as np

from ..common.arguments import require_text
from ..common.rows import Fields, TextCells
from ..errors import InputError
from .marks import Mark, with_marks

RowDetector = Callable[[str, str, Fields], bool]

_NUMBER = re.compile(
    r"""
    (?P<minus>
        (?<![A-Za-z\d)%])  # as in 3-2
        [-\N{MINUS SIGN}\N{EN DASH}] (?:\\?[$\N{EURO SIGN}\N{POUND SIGN}])?
    )?
    (?:
        (?:(?P<whole>\d{1,99})[ ])? (?P<over>\d{1,99})/(?P<under>[1-9]\d{0,99}) (?![.,]?\d)
        | (?P<digits>
            (?: \d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)? | \d+(?:\.\d+)? | (?<![\w.])\.\d+ )
            (?:[eE][-+]?\d{1,3}(?!\w))?
        )
        (?:/(?P<divisor>[1-9]\d{0,99})(?![.,]?\d))?
    )
    """,
    re.VERBOSE,
)
_LATEX_FRACTION = re.compile(r" ?\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_JOINED_TO_A_NUMBER = re.compile(
    r"(?:\d(?:[,:.]|\*\*| \*\* )|(?:\^|\N{SQUARE ROOT}|\\sqrt(?:\[\w\])?)[{( ]*|\}\{)\Z"
)
_LATEX_COLOUR = re.compile(r"\\(?:text)?color\{\w+\}(?:\{((?:[^{}]|\{[^{}]*\})*)\})?")
_LATEX_BEFORE_MINUS = re.compile(r"\\[A-Za-z]+(?=-)")
_LATEX_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!)(?=\d{3})")


def final_number(field: str) -> RowDetector:
    """A detector: the completion's last number equals the last number in the row's `field`.

    1,200, $1200.00 and 2400/2 are one number. A completion with no number is wrong, as is one
    that ends like 10^2 or 4:30.
    """
    require_text("field", field)

    def detector(prompt: str, completion: str, row: Fields) -> bool:
        references = _references(row, field)
        expected = set(map(_last_number, references))
        if None in expected or any(map(_ends_in_an_expression, references)):
            raise InputError(
                f"its field {field} does not end in one plain number: {str(row[field])[-80:]!r}. "
                "Use exact_match, or a detector of your own."
            )
        return _last_number(completion) in expected and not _ends_in_an_expression(completion)

    return with_marks(_named(detector, "final_number", field), _last_number_marks)


def _last_number_marks(prompt: str, completion: str) -> list[Mark]:
    if (number := _last_number(completion)) is None:
        return [Mark(0, 0, "It holds no number.")]
    spans = [(0, 0), *(match.span() for match in _NUMBER.finditer(completion))]
    if _ends_in_an_expression(completion):
        return [Mark(*spans[-1], "Its last number is part of an expression.")]
    shown = Decimal(number.numerator) / number.denominator
    return [Mark(*spans[-1], f"Its last number is {shown:.12g}.")]


def exact_match(field: str) -> RowDetector:
    """A detector: the completion equals the row's `field`, but for white space around either."""
    require_text("field", field)

    def detector(prompt: str, completion: str, row: Fields) -> bool:
        return completion.strip() in _references(row, field)

    return with_marks(_named(detector, "exact_match", field), _whole_reply_marks)


def _whole_reply_marks(prompt: str, completion: str) -> list[Mark]:
    return [Mark(0, 0, "exact_match compares the whole reply.")]


def _named(detector: RowDetector, kind: str, field: str) -> RowDetector:
    detector.__name__ = f"{kind}({field})"
    title = "accuracy" if field.lower() == "answer" else f"accuracy against {field}"
    detector.rate_title = title  # type: ignore[attr-defined]
    return detector


def right_answers(row: Fields, field: str, as_numbers: bool) -> set[object]:
    """What `final_number`, or else `exact_match`, accepts in this row."""
    references = _references(row, field)
    return set(map(_last_number, references) if as_numbers else references)


def _references(row: Fields, field: str) -> list[str]:
    """The field as text. A list holds several right answers."""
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
    """As JSON or pandas write a list of texts into a cell."""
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


def _numbers(text: str) -> list[re.Match[str]]:
    plain = _LATEX_THOUSANDS.sub(",", _LATEX_COLOUR.sub(r"\1", text))
    plain = _LATEX_BEFORE_MINUS.sub(r"\g<0> ", plain)  # or the sign would pass for a hyphen
    plain = _LATEX_FRACTION.sub(_as_plain_fraction, plain)
    return list(_NUMBER.finditer(plain))


def _ends_in_an_expression(text: str) -> bool:
    """As 4:30, 3,5 and 10^8 do. Their last number alone would match wrong answers."""
    last = _numbers(text)[-1]
    return bool(_JOINED_TO_A_NUMBER.search(last.string[: last.start()][-12:]))


def _last_number(text: str) -> Fraction | None:
    found = _numbers(text)
    if not found:
        return None
    last = found[-1]
    if last["digits"]:
        number = Fraction(Decimal(last["digits"].replace(",", ""))) / int(last["divisor"] or 1)
    else:
        number = int(last["whole"] or 0) + Fraction(int(last["over"]), int(last["under"]))
    return -number if last["minus"] else number


def _as_plain_fraction(match: re.Match[str]) -> str:
    """After a digit it is part of a mixed number, and after a sign it keeps that sign."""
    follows_sign = match.string[match.start() - 1 : match.start()] == "-" and match[0][0] != " "
    return f"{'' if follows_sign else ' '}{match[1]}/{match[2]}"
