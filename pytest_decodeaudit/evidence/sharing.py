"""Work through a grid's missing positions with other processes, saving as results come in."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Generic, TypeVar

from ..common.arrays import Ints
from ..store.locks import locked

Result = TypeVar("Result")

# The wait between saves grows with the time spent, so that a long run leaves few files.
_SHORTEST_WAIT = 1.0
_LONGEST_WAIT = 60.0
_WAIT_SHARE = 0.25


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


def share_chunks(
    root: Path,
    chunks: Sequence[tuple[Path, Ints]],
    still_missing: Callable[[Ints], Ints],
    work: Callable[[Iterator[Ints]], None],
) -> None:
    """Have `work` do what no other process does. Each chunk of positions has a path to lock.

    `work` takes chunks as it has room, and must have saved them all when it returns.
    """
    while chunks:
        busy: list[tuple[Path, Ints]] = []
        with ExitStack() as held:
            work(_claim(root, chunks, still_missing, held, busy))
        if chunks := busy:
            # Waiting with no lock in hand cannot deadlock.
            with locked(root, chunks[0][0]):
                pass


def _claim(
    root: Path,
    chunks: Sequence[tuple[Path, Ints]],
    still_missing: Callable[[Ints], Ints],
    held: ExitStack,
    busy: list[tuple[Path, Ints]],
) -> Iterator[Ints]:
    for path, positions in chunks:
        if not held.enter_context(locked(root, path, wait=False)):
            busy.append((path, positions))
        elif len(missing := still_missing(positions)):
            yield missing
