"""Refuse a bad argument, or input past a size limit, with a message and before any work."""

from __future__ import annotations

import math
from numbers import Integral, Real

from ..errors import InputError

MAX_STATES = 1_000_000
MAX_ACTIONS = 26
MAX_PROMPTS = 1_000_000
MAX_DRAWS = 10_000_000
MAX_MAPPINGS = 120


def require_number(name: str, value: object, lowest: float = -math.inf) -> float:
    if isinstance(value, Real) and math.isfinite(value) and float(value) >= lowest:
        return float(value)
    floor = "" if lowest == -math.inf else f", at least {lowest:g}"
    raise InputError(f"{name} must be a finite number{floor}; got {value!r:.80}.")


def require_integer(name: str, value: object, lowest: int) -> int:
    if isinstance(value, Integral) and int(value) >= lowest:
        return int(value)
    raise InputError(f"{name} must be a whole number, at least {lowest}; got {value!r:.80}.")


def require_text(name: str, value: object) -> str:
    if isinstance(value, str):
        return value
    raise InputError(f"{name} must be text; got {value!r:.80}.")


def refuse_above(count: int, limit: int, what: str, subject: str) -> None:
    if count > limit:
        raise InputError(
            f"{subject} has more than {limit:,} {what}, which is the limit. "
            "Split it into smaller tasks."
        )
