"""The folder of evidence, and the rules of one run for using it."""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

from ..common.digests import digest, file_digest
from ..errors import AuditError, EvidenceError
from .files import DamagedError, Record, write_atomically
from .formats import NewerFormatError


def slug(name: str, length: int = 80) -> str:
    """A file name that is safe on every system."""
    return re.sub(r"[^\w.+-]+", "-", name, flags=re.ASCII).strip("-.")[:length] or "unnamed"


def _last_asked(path: Path) -> str:
    return Record.read(path, "asked").run if path.exists() else ""


@dataclass(frozen=True)
class Store:
    root: Path
    offline: bool = False
    refresh: bool = False
    planning: bool = False
    # Shared by all workers of a run, so that a refresh records each unit once.
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    # Where a recording shows how far it has got; by default standard error.
    progress_stream: TextIO | None = None
    # For a server or an adapter: the file that names the last run which asked it anew.
    asked_file: Path | None = None
    # If set, only evidence of that run, and of those that followed it, stands.
    since: str = ""

    def stands(self, run: str) -> bool:
        """Whether evidence that was recorded by the run with this id may be used."""
        return run == self.run if self.refresh else run.startswith(self.since)

    def of_deployment(self, asked_file: Path, latest_only: bool) -> Store:
        """The rules for a model whose weights may have changed whenever it was asked anew.

        Later runs put that run's id before their own, so one deployment's evidence is told apart.
        """
        last = "" if self.refresh else _last_asked(asked_file)
        since = last if latest_only else ""
        return replace(self, run=last + self.run, asked_file=asked_file, since=since)

    def note_reply(self) -> None:
        """Call this when a reply arrives. A run that gets none retires no earlier ones."""
        if self.refresh and self.asked_file:
            with suppress(DamagedError):
                if _last_asked(self.asked_file) == self.run:
                    return
            Record("asked", {}, {}, self.run).write(self.asked_file)

    def require_online(self, problem: str) -> None:
        if self.offline or self.planning:
            raise EvidenceError(f"{problem}. Run once without --audit-offline to record it.")

    def keep_a_copy(self, path: Path) -> None:
        """Copy a file of paid replies to the folder `earlier`, before it is overwritten."""
        if path.exists():
            name = f"{path.stem}-{file_digest(path)[:12]}{path.suffix}"
            write_atomically(path.parent / "earlier" / name, path.read_bytes())

    def path(self, model: str, name: str, key: Mapping[str, Any], suffix: str) -> Path:
        return self.root / slug(model) / f"{slug(name)}-{digest(key)[:16]}{suffix}"

    def find(self, path: Path, kind: str, key: Mapping[str, Any]) -> Record | None:
        """The verified record, or None if it is to be recorded. Damage raises."""
        record = self.find_even_if_outdated(path, kind, key)
        return record if record and self.stands(record.run) else None

    def find_even_if_outdated(self, path: Path, kind: str, key: Mapping[str, Any]) -> Record | None:
        if not path.exists():
            return None
        try:
            return Record.read(path, kind, key)
        except AuditError as error:
            if self.refresh and not isinstance(error, NewerFormatError):
                return None
            raise
