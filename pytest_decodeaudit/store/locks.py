"""Share units of work among processes, so that none is lost and none is done twice."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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
    root: Path, units: Iterable[tuple[Path, Unit]], finish: Callable[[Path, Unit], None]
) -> None:
    """Call `finish` on each unit under the lock on its path, leaving busy units for last.

    `finish` must first look whether another process has done the work.
    """
    for wait in (False, True):
        busy = []
        for path, unit in units:
            with locked(root, path, wait) as mine:
                if mine:
                    finish(path, unit)
                else:
                    busy.append((path, unit))
        units = busy
