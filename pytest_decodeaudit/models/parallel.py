"""Keep several requests in flight."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], concurrency: int
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, as they finish.

    After an error no more are begun. Those in flight are still given, since they are paid for,
    and then the error is raised.
    """
    if concurrency == 1:
        yield from ((item, work(item)) for item in items)
        return
    waiting, lock, stop = iter(items), threading.Lock(), threading.Event()
    finished: SimpleQueue[tuple[Item, Result] | None] = SimpleQueue()
    errors: list[BaseException] = []

    def take_turns() -> None:
        try:
            while not stop.is_set():
                with lock:
                    if not (taken := list(islice(waiting, 1))):
                        return
                finished.put((taken[0], work(taken[0])))
        except BaseException as error:
            errors.append(error)
            stop.set()
        finally:
            finished.put(None)

    try:
        for _ in range(concurrency):
            # Unlike an executor's threads, daemons let Ctrl-C end a run that waits for a reply.
            threading.Thread(target=take_turns, daemon=True).start()
        for _ in range(concurrency):
            yield from iter(finished.get, None)
    finally:
        stop.set()
    if errors:
        raise errors[0]
