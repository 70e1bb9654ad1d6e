"""A stopwatch."""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
Figures = dict[str, float | str | bool]


def _now() -> float:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The fastest of `repeats` runs, in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start, result = _now(), work()
        times.append(_now() - start)
    return min(times), result
