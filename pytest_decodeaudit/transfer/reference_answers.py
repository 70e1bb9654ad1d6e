"""Detectors that compare a completion with a field of its row."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from ..common.arguments import require_text
from ..common.rows import Fields
from ..errors import InputError

RowDetector = Callable[[str, str, Fields], bool]

_NUMBER = re.compile(
    r"""
    (?P<minus>(?<![\w)%])[-\N{MINUS SIGN}][$\N{EURO SIGN}\N{POUND SIGN}]?)?  # but not 3-2
    (?P<digits>
        \d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?
        | \d+(?:\.\d+)?
        | (?<![\w.])\.\d+
    )
    (?:/(?P<divisor>[1-9]\d{0,99})(?![.,]?\d))?
    """,
    re.VERBOSE,
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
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
    references = list(map(_text, value if isinstance(value, list) else [value]))
    if not references or not all(references):
        raise InputError(
            f"it has no answer in a field {field}. Its fields are: {', '.join(row) or 'none'}."
        )
    return references


def _text(value: Any) -> str:
    if isinstance(value, dict):
        raise InputError(f"its answer is an object. Name one of its fields: {', '.join(value)}.")
    if isinstance(value, float):
        # Parquet and pandas turn 18 into 18.0, and a missing answer into NaN.
        return format(Decimal(repr(value)).normalize(), "f") if math.isfinite(value) else ""
    return "" if value is None else str(value).strip()


def _last_number(text: str) -> Fraction | None:
    plain = _LATEX_FRACTION.sub(r"\1/\2", _LATEX_THOUSANDS.sub(",", text))
    found = list(_NUMBER.finditer(plain))
    if not found:
        return None
    last = found[-1]
    number = Fraction(Decimal(last["digits"].replace(",", ""))) / int(last["divisor"] or 1)
    return -number if last["minus"] else number
