"""Find a model's trace of a task, and add the mappings that it lacks."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..common.arrays import Ints
from ..common.digests import digest
from ..common.provenance import Origin, merge_provenance
from ..common.validation import MAX_PROMPTS, refuse_above
from ..errors import EvidenceError
from ..policy.readings import Readings
from ..policy.recording import Recording
from ..policy.task import PolicyTask
from ..store import migrations
from ..store.files import Record, changed_fields
from ..store.folder import slug
from ..store.locks import locked
from ..store.traces import recording_of, runs_of, trace_record
from .model import Model
from .trace_units import TraceUnits, ask


class TraceJob:
    """`expected` lists likely mappings. They are recorded together, as they share prefixes."""

    def __init__(self, model: Model, task: PolicyTask, expected: Iterable[str] = ()) -> None:
        self.model, self.task, self.store = model, task, model.store
        self.expected = list(expected)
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
        self._held: Recording | None = None
        self._last_read: tuple[object, Record | None] = (None, None)
        # What a refresh is to replace. Whatever any run records from now on is fresh enough.
        self._outdated: dict[str, str] = {}
        if (self.store.refresh or self.store.since) and (record := self._stored()):
            self._outdated = {m: r for m, r in runs_of(record).items() if not self.store.stands(r)}

    def obtain(self, mappings: Sequence[str]) -> Recording:
        """A recording that holds at least these mappings, or any one."""
        if self._held is None or not {*mappings} <= {*self._held.mappings}:
            stored = self._stored_mappings()
            if not stored or not {*mappings, *self._outdated} <= {*stored}:
                if self.store.offline and not self.model.backend.replays_offline:
                    self.store.require_online(self._why_missing(mappings))
                self._record(self._units_for(mappings))
            self._held = self._described(self._stored() or Record.read(self.path, "trace"))
            self._last_read = (None, None)
        return self._held

    def rows_missing(self, mappings: Sequence[str]) -> int:
        return self._units_for(mappings).rows_missing()

    def _stamp(self) -> object:
        """Changes when any process writes the trace."""
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def _stored(self) -> Record | None:
        if (stamp := self._stamp()) != self._last_read[0]:
            record = self.store.find_even_if_outdated(self.path, "trace", self.key)
            is_usable = record and self.model.backend.is_current(record)
            if record and migrations.may_misplace_labels(record) and not self.store.offline:
                is_usable = False
            self._last_read = (stamp, record if is_usable else None)
        return self._last_read[1]

    def _stored_mappings(self) -> list[str]:
        runs = runs_of(record) if (record := self._stored()) else {}
        return [mapping for mapping, run in runs.items() if run != self._outdated.get(mapping)]

    def _units_for(self, mappings: Sequence[str]) -> TraceUnits:
        wanted = {*mappings, *self.expected} & {*self.task.mappings} or {self.task.mappings[0]}
        wanted = (wanted | self._outdated.keys()) - {*self._stored_mappings()}
        ordered = [mapping for mapping in self.task.mappings if mapping in wanted]
        return TraceUnits(self.model, self.task, ordered, self.key, self.path.with_suffix(".parts"))

    def _record(self, units: TraceUnits) -> None:
        def is_done() -> bool:
            return {*units.mappings} <= {*self._stored_mappings()}

        units.record(is_done)
        with locked(self.store.root, self.path):
            if not is_done():
                grown = self._grown(self._stored(), units.joined())
                if self._outdated and not self.model.is_hashed:
                    self.store.keep_a_copy(self.path)
                trace_record(grown, self.key, self.store.run).write(self.path)
            if len(self._stored_mappings()) == len(self.task.mappings):
                shutil.rmtree(units.folder, ignore_errors=True)
            else:
                units.delete()

    def _grown(self, stored: Record | None, new: Recording) -> Recording:
        """Both in one. A stored mapping stays as it is, since others may have judged it."""
        if stored is None or not (kept := self._stored_mappings()):
            return new
        old, states = recording_of(stored, new.process), np.arange(len(new.process.states))

        def rows_of(mapping: str) -> Ints:
            part, start = (old, len(new.readings.prompts)) if mapping in kept else (new, 0)
            return start + states * len(part.mappings) + part.mappings.index(mapping)

        runs = new.runs | {mapping: old.runs[mapping] for mapping in kept}
        mappings = tuple(mapping for mapping in self.task.mappings if mapping in runs)
        order = np.stack(list(map(rows_of, mappings)), 1).ravel()
        return replace(
            new,
            mappings=mappings,
            readings=Readings.join([new.readings, old.readings]).take(order),
            provenance=merge_provenance([old.provenance, new.provenance]),
            is_whole=mappings == self.task.mappings,
            runs=runs,
        )

    def _described(self, record: Record) -> Recording:
        task, backend = self.task, self.model.backend
        recording = replace(recording_of(record, task.process), arrangement=task.arrangement)
        is_new = {*recording.runs.values()} == {self.store.run}
        # A new trace may have been put together from exchanges of earlier runs.
        run = record.provenance.get("run", self.store.run) if is_new else ""
        self.model.note_recording(run, record.provenance)
        notes = [*task.notes, *backend.check_provenance(record.provenance)]
        if migrations.may_misplace_labels(record):
            notes.append(migrations.MISPLACED_LABELS)
        if migrations.may_miss_spellings(record) and (saved := backend.saved_decisions()):
            try:
                recording.readings = ask(saved, task, slice(None), recording.mappings)
            except EvidenceError:
                notes.append(migrations.MISSED_SPELLINGS)
        recording.provenance = backend.current(recording.provenance)
        context = {"prompts": self.key["prompts"][:16], "readout": recording.readings.readout}
        key = digest([self.key, task.process.digest])
        recording.origin = Origin(
            str(self.path), key, context, is_new and not self.store.offline, notes
        )
        return recording

    def _why_missing(self, mappings: Sequence[str]) -> str:
        subject = f"{self.model.name} on {self.task.name} at {self.path}"
        if stored := self._stored_mappings():
            missing = [mapping for mapping in mappings if mapping not in stored]
            return f"The trace of {subject} lacks {len(missing)} mappings, such as {missing[0]}"
        if self.path.exists():
            part = "a module of the adapter's" if self.model.spec.adapter else "a stop token"
            return f"The trace of {subject} is stale, as {part} has changed"
        message = f"There is no trace of {subject}"
        for other in sorted(
            self.path.parent.glob(f"{slug(self.task.name)}-{'?' * 16}.safetensors")
        ):
            changed = changed_fields(Record.read(other, "trace").key, self.key)
            return f"{message}; {other.name} is stale, as these changed: {', '.join(changed)}"
        return message
