"""Record some mappings of a trace in units, which survive a kill and which processes share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..common.arrays import blocks
from ..common.digests import digest
from ..common.provenance import merge_provenance
from ..errors import EvidenceError
from ..models.backend import DecisionSource
from ..policy.readings import Readings
from ..policy.recording import Recording
from ..policy.task import PolicyTask
from ..store import migrations
from ..store.files import Record
from ..store.locks import share_out
from ..store.traces import readings_of, readings_record
from .model import Model
from .progress import progress_bar

UNIT_ROWS = 64
_MAX_UNITS = 4096
_TURNS_IN_A_UNIT = 8


def ask(source: DecisionSource, task: PolicyTask, rows: slice, mappings: Sequence[str]) -> Readings:
    questions = list(task.questions(rows, mappings))
    states = (np.arange(len(questions)) + (rows.start or 0)) // len(mappings)
    printed = [question.actions for question in questions]
    return Readings.pack(source.read(questions), task.process.legal[states], printed)


@dataclass(frozen=True)
class TraceUnits:
    model: Model
    task: PolicyTask
    mappings: Sequence[str]
    key: Mapping[str, Any]
    folder: Path

    def __len__(self) -> int:
        return len(self.task.process.states) * len(self.mappings)

    @property
    def _is_whole(self) -> bool:
        return len(self.mappings) == len(self.task.mappings)

    def _units(self) -> Iterator[tuple[Path, slice]]:
        prefix = "" if self._is_whole else f"{digest(self.mappings)[:8]}-"
        # A unit waits for its slowest reply, so it is several times the requests in flight.
        busy = _TURNS_IN_A_UNIT * (self.model.spec.concurrency or 1)
        for rows in blocks(len(self), max(UNIT_ROWS, busy, len(self) // _MAX_UNITS)):
            yield self.folder / f"{prefix}{rows.start}-{rows.stop}.safetensors", rows

    def _key(self, rows: slice) -> dict[str, Any]:
        subset = {} if self._is_whole else {"mappings": self.mappings}
        return {**self.key, **subset, "rows": [rows.start, rows.stop]}

    def _is_stored(self, path: Path, rows: slice) -> bool:
        record = self.model.store.find(path, "readings", self._key(rows))
        is_usable = record is not None and not migrations.is_outdated_unit(record)
        return bool(record and is_usable and self.model.backend.is_current(record))

    def rows_missing(self) -> int:
        return sum(r.stop - r.start for path, r in self._units() if not self._is_stored(path, r))

    @cached_property
    def _source(self) -> DecisionSource:
        source, task = self.model.backend.decisions(), self.task
        subjects = (f"{task.name}, state {state}" for state in task.process.states)
        source.check(zip(subjects, task.questions(mappings=self.mappings[:1]), strict=True))
        return source

    def record(self, is_done: Callable[[], bool]) -> None:
        """`is_done` says whether another process has joined the units, which then vanish."""
        store, subject = self.model.store, f"{self.model.name}, {self.task.name}"

        def is_needed(path: Path, rows: slice) -> bool:
            try:
                # Asked twice, as another process may join and delete the units in between.
                return not (is_done() or self._is_stored(path, rows) or is_done())
            except EvidenceError:
                if is_done():
                    return False
                raise

        def finish(claimed: Iterator[tuple[Path, slice]]) -> None:
            for path, rows in claimed:
                if is_needed(path, rows):
                    readings = ask(self._source, self.task, rows, self.mappings)
                    provenance = self._source.provenance()
                    store.note_reply()
                    readings_record(readings, self._key(rows), provenance, store.run).write(path)
                progress.update(rows.stop - rows.start)

        with progress_bar(store, subject, len(self), "prompts") as progress:
            share_out(store.root, ((unit[0], unit) for unit in self._units()), finish)

    def joined(self) -> Recording:
        task, run, readings, provenances = self.task, self.model.store.run, [], []
        for path, rows in self._units():
            record = Record.read(path, "readings", self._key(rows))
            readings.append(readings_of(record))
            provenances.append(record.provenance)
            if record.run != self.model.store.run:  # one unit of an earlier run makes all cached
                run = record.run
        return Recording(
            task.process,
            tuple(self.mappings),
            task.labels,
            Readings.join(readings),
            merge_provenance(provenances),
            task.arrangement,
            self._is_whole,
            dict.fromkeys(self.mappings, run),
        )

    def delete(self) -> None:
        for path, _ in self._units():
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it holds the units of other mappings
            self.folder.rmdir()
