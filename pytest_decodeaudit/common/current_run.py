"""The pytest run in progress, whose flags also bind the models and samples that a test builds."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import AuditError
from .run_log import Fact, RunLog, Scoped


@dataclass(eq=False)
class CurrentRun:
    root: Path = field(default_factory=Path.cwd)
    offline: bool = False
    refresh: bool = False
    planning: bool = False
    may_approve: bool = False  # it is a gate, or a shard of one
    reuse: bool = False  # stored replies of a server or an adapter stand all the same
    private: bool = False  # no prompt or completion may be shown
    id: str = field(default_factory=lambda: os.urandom(16).hex())
    log: RunLog = field(default_factory=RunLog)
    revisions: dict[str, set[str | None]] = field(default_factory=dict)  # by deployment
    loaded_digests: set[str] = field(default_factory=set)  # of every file of samples
    cleanups: ExitStack = field(default_factory=ExitStack)  # for when it ends
    group_numbers: dict[object, int] = field(default_factory=dict)  # their names, if `private`

    @property
    def asks_anew(self) -> bool:
        return self.may_approve and not self.reuse

    def relative(self, path: Path) -> str:
        """The path from the project's root, which is the same in every shard."""
        return Path(os.path.relpath(path, self.root)).as_posix()


# A stack, since a test may start another run in the same process.
_runs: list[CurrentRun] = []


def current_run() -> CurrentRun:
    """Outside pytest this is a new run each time, with no flags."""
    return _runs[-1] if _runs else CurrentRun()


def begin_run(run: CurrentRun) -> None:
    _runs.append(run)


def end_run(run: CurrentRun) -> None:
    _runs.remove(run)
    run.cleanups.close()


def log(*entries: Fact | Scoped) -> None:
    for entry in entries if _runs else ():
        _runs[-1].log.add(entry)


@contextmanager
def logging_errors() -> Iterator[None]:
    """Log an error on its way out of a public call, so that an audit which catches it blocks."""
    try:
        yield
    except AuditError as error:
        log(error)
        raise
