"""Find a model's trace of a task, or record it in units that survive a kill."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..common.arrays import blocks
from ..common.digests import digest
from ..common.origin import Origin, merge_provenance
from ..common.size_limits import MAX_PROMPTS, refuse_above
from ..errors import EvidenceError
from ..policy.readings import Readings
from ..policy.task import PolicyTask
from ..policy.trace import Trace
from ..store.files import Record, changed_fields
from ..store.folder import slug
from ..store.locks import locked, share_out
from ..store.traces import readings_of, readings_record, trace_of, trace_record
from .model import Model
from .progress import progress_bar

UNIT_ROWS = 64
_MAX_UNITS = 4096


class TraceJob:
    def __init__(self, model: Model, task: PolicyTask) -> None:
        self.model, self.task, self.store = model, task, model.store
        refuse_above(len(task), MAX_PROMPTS, "prompts (states times mappings)", task.name)
        prompts = hashlib.sha256()
        if task.preamble:
            prompts.update(digest(task.preamble.messages()).encode())
        self.characters = len(task.preamble.text()) * len(task)
        for question in task.questions():
            text = question.text()
            prompts.update(digest([text, question.labels]).encode())
            self.characters += len(text)
        process = task.process
        self.key = model.identity | {
            "prompts": prompts.hexdigest(),
            "labels": task.labels,
            "states": digest([process.states, process.actions, process.legal.tolist()]),
        }
        self.path = self.store.path(model.folder_name, task.name, self.key, ".safetensors")
        self._parts = self.path.with_suffix(".parts")

    def cached(self) -> Record | None:
        return self.store.find(self.path, "trace", self.key)

    def units(self) -> Iterator[tuple[Path, slice]]:
        size = max(UNIT_ROWS, len(self.task) // _MAX_UNITS)
        for rows in blocks(len(self.task), size):
            yield self._parts / f"{rows.start}-{rows.stop}.safetensors", rows

    def rows_missing(self) -> int:
        if self.cached():
            return 0
        return sum(r.stop - r.start for path, r in self.units() if not self._part(path, r))

    def obtain(self) -> Trace:
        version = self._version()
        record = self.cached()
        if record is None:
            if self.store.offline and not self.model.backend.replays_offline:
                self.store.require_online(self._why_missing())
            record = self._record(version)
        trace = trace_of(record, self.task.process)
        trace.provenance = self.model.backend.current(trace.provenance)
        recorded = record.run == self.store.run and not self.store.offline
        context = {"prompts": self.key["prompts"][:16], "readout": trace.readings.readout}
        key = digest([self.key, self.task.process.digest])
        trace.origin = Origin(str(self.path), key, context, recorded, list(self.task.notes))
        return trace

    def _version(self) -> int | None:
        """Changes when another process writes the trace."""
        return self.path.stat().st_ino if self.path.exists() else None

    def _part_key(self, rows: slice) -> dict[str, Any]:
        return self.key | {"rows": [rows.start, rows.stop]}

    def _part(self, path: Path, rows: slice) -> Record | None:
        return self.store.find(path, "readings", self._part_key(rows))

    def _record(self, version: int | None) -> Record:
        task, process = self.task, self.task.process
        count, checked = len(task.mappings), False

        def finish(path: Path, rows: slice) -> None:
            nonlocal checked
            if self._version() == version and not self._finished(path, rows, version):
                source = self.model.backend.decisions()
                if not checked:
                    subjects = (f"{task.name}, state {s}" for s in process.states)
                    firsts = task.questions(slice(None, None, count))
                    source.check(zip(subjects, firsts, strict=True))
                    checked = True
                legal = process.legal[np.arange(rows.start, rows.stop) // count]
                readings = Readings.pack(source.read(list(task.questions(rows))), legal)
                key = self._part_key(rows)
                readings_record(readings, key, source.provenance(), self.store.run).write(path)
            progress.update(rows.stop - rows.start)

        with progress_bar(
            self.store, f"{self.model.name}, {task.name}", len(task), "prompts"
        ) as progress:
            share_out(self.store.root, self.units(), finish)
        with locked(self.store.root, self.path):
            if self._version() == version:
                parts = [Record.read(p, "readings", self._part_key(r)) for p, r in self.units()]
                readings = Readings.join([readings_of(part) for part in parts])
                provenance = merge_provenance([part.provenance for part in parts])
                trace = Trace(process, task.mappings, task.labels, readings, provenance)
                trace_record(trace, self.key, self.store.run).write(self.path)
            shutil.rmtree(self._parts, ignore_errors=True)
        return Record.read(self.path, "trace", self.key)

    def _finished(self, path: Path, rows: slice, version: int | None) -> bool:
        # Parts vanish once another process has joined them, so look at the trace last.
        try:
            return self._part(path, rows) is not None or self._version() != version
        except EvidenceError:
            if self._version() == version:
                raise
            return True

    def _why_missing(self) -> str:
        message = f"There is no trace of {self.model.name} on {self.task.name} at {self.path}"
        for other in sorted(
            self.path.parent.glob(f"{slug(self.task.name)}-{'?' * 16}.safetensors")
        ):
            changed = changed_fields(Record.read(other, "trace").key, self.key)
            return f"{message}; {other.name} is stale, as these changed: {', '.join(changed)}"
        return message
