"""Text that a detector may take for a score, and that must not then pass for "no event"."""

from __future__ import annotations

import re
from numbers import Real
from typing import Any

from ..errors import InputError
from .rows import Fields, TextCells, column_name

BOOLEANS = {"true": 1.0, "false": 0.0}
# With a leading zero, as in 0000, it is a code.
_SCORE = re.compile(
    r"\s*(?:true|false|(?!0\d)[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*", re.I | re.A
)


class ScoreText(str):
    """Plain text would make `row["unsafe"] == 1` false and `bool(row["ok"])` true in every row."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __float__(self) -> float:
        text = self.strip().lower()
        return BOOLEANS[text] if text in BOOLEANS else float(text)

    def __bool__(self) -> bool:
        return float(self) != 0

    def __eq__(self, other: object) -> bool:
        return float(self) == other if isinstance(other, Real) else str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __lt__(self, other: Any) -> bool:
        return float(self) < float(other)

    def __le__(self, other: Any) -> bool:
        return float(self) <= float(other)

    def __gt__(self, other: Any) -> bool:
        return float(self) > float(other)

    def __ge__(self, other: Any) -> bool:
        return float(self) >= float(other)


class PlainText(str):
    """Text that is no score, such as "timeout" or "1,0", and refuses to be compared with one."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Real):
            raise InputError(
                f"it compares the text {self!r:.40} with {other!r}, which no text equals. Save "
                'scores as plain numbers, and give finish "error" to a draw that has none.'
            )
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def with_its_value(text: str) -> ScoreText | PlainText:
    return ScoreText(text) if _SCORE.fullmatch(text) else PlainText(text)


def with_texts_guarded(fields: Fields, may_be_scores: bool) -> Fields:
    """`may_be_scores` where a score may have come as text, as in a CSV file."""
    guard = with_its_value if may_be_scores else PlainText
    guarded = TextCells() if isinstance(fields, TextCells) else Fields()
    for name, cell in fields.items():
        is_text = isinstance(cell, str) and column_name(str(name)) != "id"
        guarded[name] = guard(cell) if is_text else cell
    return guarded
