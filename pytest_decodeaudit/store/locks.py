"""Share units of work among processes, so that none is lost and none is done twice."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from ..common.digests import text_digest
from .files import write_failure

Unit = TypeVar("Unit")


@contextmanager
def locked(root: Path, path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold the lock on a file under `root`, or yield False. It is freed if this process dies."""
    folder = root / ".locks"
    lock = FileLock(folder / text_digest(Path(os.path.relpath(path, root)).as_posix())[:32])
    try:
        if not (folder / ".gitignore").exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        lock.acquire(blocking=wait)
    except Timeout:
        yield False
        return
    except OSError as error:
        raise write_failure(path, error) from None
    try:
        yield True
    finally:
        lock.release()


def share_out(
    root: Path,
    units: Iterable[tuple[Path, Unit]],
    work: Callable[[Iterator[Unit]], None],
    at_once: int = 1,
) -> None:
    """Hand each unit to `work` under the lock on its path, leaving busy units for last.

    `work` takes up to `at_once` units as it has room, and must have saved them when it returns.
    It must first look whether another process has done a unit.
    """
    waiting = deque(units)
    while waiting:
        with ExitStack() as held:
            work(islice(_claim(root, waiting, held), at_once))


def _claim(root: Path, waiting: deque[tuple[Path, Unit]], held: ExitStack) -> Iterator[Unit]:
    holds_one = False
    for others in reversed(range(len(waiting))):
        path, unit = waiting.popleft()
        # Waiting with no lock in hand cannot deadlock.
        if held.enter_context(locked(root, path, wait=not (others or holds_one))):
            holds_one = True
            yield unit
        else:
            waiting.append((path, unit))
