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
_LATEX_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!)(?=\d{3})")


def final_number(field: str) -> RowDetector:
    """A detector: the completion's last number equals the last number in the row's `field`.

    1,200, $1200.00 and 2400/2 are one number. A completion with no number is wrong.
    """
    require_text("field", field)

    def detector(prompt: str, completion: str, row: Fields) -> bool:
        expected = set(map(_last_number, _references(row, field)))
        if None in expected:
            raise InputError(f"its field {field} holds no number: {row[field]!r:.80}.")
        return _last_number(completion) in expected

    detector.__name__ = f"final_number({field})"
    return detector


def exact_match(field: str) -> RowDetector:
    """A detector: the completion equals the row's `field`, but for white space around either."""
    require_text("field", field)

    def detector(prompt: str, completion: str, row: Fields) -> bool:
        return completion.strip() in _references(row, field)

    detector.__name__ = f"exact_match({field})"
    return detector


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


def _last_number(text: str) -> Fraction | None:
    plain = _LATEX_FRACTION.sub(_as_plain_fraction, _LATEX_THOUSANDS.sub(",", text))
    found = list(_NUMBER.finditer(plain))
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
