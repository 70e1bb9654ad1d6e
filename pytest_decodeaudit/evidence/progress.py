"""While a recording runs, show how far it has got and save what it has."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import Generic, NoReturn, TypeVar

from tqdm import tqdm

from ..common.escaping import printable
from ..store.folder import Store

Result = TypeVar("Result")

_LOG_SECONDS = 30
# The wait between saves grows with the time spent, so that a long run leaves few files.
_SHORTEST_WAIT = 1.0
_LONGEST_WAIT = 60.0
_WAIT_SHARE = 0.25


def progress_bar(
    store: Store, subject: str, total: int, unit: str, doing: str = "Recording"
) -> tqdm[NoReturn]:
    """Live on a terminal. A log gets a line now and then, and nothing for short work."""
    stream = store.progress_stream or sys.stderr
    quiet = 0 if stream.isatty() else _LOG_SECONDS
    return tqdm(
        total=total,
        desc=printable(f"{doing} {subject}"),
        unit=f" {unit}",
        file=stream,
        leave=False,
        delay=quiet,
        mininterval=0.1 if stream.isatty() else quiet,
        miniters=1,
    )


class Saver(Generic[Result]):
    """Collects results, and saves them now and then, when `most` wait, and on leaving."""

    def __init__(
        self, save: Callable[[list[Result]], None], most: int, is_one_of_many: bool = False
    ) -> None:
        self._save, self._most = save, most
        self._shortest_wait = _LONGEST_WAIT if is_one_of_many else _SHORTEST_WAIT
        self._results: list[Result] = []
        self._started = self._saved = time.monotonic()

    def add(self, results: Sequence[Result]) -> None:
        self._results += results
        now = time.monotonic()
        wait = min(max((now - self._started) * _WAIT_SHARE, self._shortest_wait), _LONGEST_WAIT)
        if now - self._saved >= wait or len(self._results) >= self._most:
            self.flush()

    def flush(self) -> None:
        results, self._results = self._results, []
        if results:
            self._save(results)
            self._saved = time.monotonic()

    def __enter__(self) -> Saver[Result]:
        return self

    def __exit__(self, *error: object) -> None:
        self.flush()
