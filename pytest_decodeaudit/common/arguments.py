"""Check the arguments of public functions, so that a slip gets a message and no traceback."""

import math
from numbers import Integral, Real

from ..errors import InputError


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
