"""Array types, and the few numpy helpers that several packages share."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def log(values: Floats) -> Floats:
    """The natural log, with a quiet -inf at zero."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_sum_exp(values: Floats, axis: int = -1) -> Floats:
    """log(sum(exp(values))), -inf for an empty sum. Saves importing scipy.special."""
    peak = values.max(axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    total: Floats = log(np.exp(values - peak).sum(axis)) + peak.squeeze(axis)
    return total


def blocks(count: int, size: int) -> Iterator[slice]:
    """Cut range(count) into slices of at most `size`, and at least one, items."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def padded(rows: Sequence[Sequence[int]], length: int | None = None) -> Ints:
    """Rows of unlike lengths as one array, filled with 0."""
    array = np.zeros((len(rows), length or max(map(len, rows))), np.int64)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row
    return array


def numbered_within(groups: Ints) -> Ints:
    """For each item, how many earlier ones are in its group."""
    order = np.argsort(groups, kind="stable")
    numbers = np.empty(len(groups), np.int64)
    numbers[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return numbers
