"""The grids of values that bfloat16 and float16 can represent."""

import numpy as np

from .arrays import Floats, Ints

_SIGN = 0x8000


def ordinal(values: Floats, dtype: str) -> Ints:
    """The position of the nearest representable value, counted from zero."""
    if dtype == "float16":
        bits = np.abs(values).astype(np.float16).view(np.uint16).astype(np.int64)
    else:
        wide = np.abs(values).astype(np.float32).view(np.uint32).astype(np.int64)
        bits = (wide + _SIGN - 1 + ((wide >> 16) & 1)) >> 16  # ties go to even
    return np.where(values < 0, -bits, bits)


def value_at(positions: Ints, dtype: str) -> Floats:
    bits = np.abs(positions)
    if dtype == "float16":
        magnitude = bits.astype(np.uint16).view(np.float16).astype(float)
    else:
        magnitude = (bits << 16).astype(np.uint32).view(np.float32).astype(float)
    return np.where(positions < 0, -magnitude, magnitude)


def spacing(values: Floats, dtype: str) -> Floats:
    """The distance from each value to the next representable one, away from zero."""
    positions = ordinal(np.abs(values), dtype)
    return value_at(positions + 1, dtype) - value_at(positions, dtype)


def half_dtype(dtype: object) -> str:
    """The half-precision type that a model of `dtype` is compared with."""
    return "float16" if dtype == "float16" else "bfloat16"
