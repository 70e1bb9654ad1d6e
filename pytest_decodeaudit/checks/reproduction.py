"""Judge a reproduction, against a given value or against a test's accepted reference."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..common.reasons import Code
from ..errors import InputError
from ..reproduce.comparison import Comparison, compare_documents
from ..reproduce.document import Document
from ..reproduce.printing import PrintedTable
from ..reproduce.rules import Rules
from ..store.migrations import without_corrected_bounds
from ..store.references import encode, read_reference, write_reference
from .file_comparison import document_of
from .findings import Finding, Table, Verdict, said
from .recorder import Recorder

_VERDICTS: dict[str, Verdict] = {
    "REPRODUCES": "PASS",
    "DIFFERS": "FAIL",
    "NOT COMPARABLE": "INCONCLUSIVE",
}


def judge_reproduction(
    actual: Any, against: Any, rules: Rules, name: str | None, recorder: Recorder
) -> Finding:
    comparison = compare_documents(document_of(actual), document_of(against), rules)
    _note_left_out(comparison, recorder)
    return _finding(actual, comparison, name)


def _note_left_out(comparison: Comparison, recorder: Recorder) -> None:
    """Note what was not compared beside the verdict, as nobody reads a finding that passed."""
    if comparison.left_out:
        recorder.note(comparison.left_out, recorder.function)


def _finding(actual: Any, comparison: Comparison, name: str | None) -> Finding:
    return Finding(
        check="reproduces",
        verdict=_VERDICTS[comparison.verdict],
        reasons=said([name and f"{name}:", comparison.headline], comparison.details()),
        name=name,
        tier=comparison.tier,
        diagnosis=comparison.diagnosis.kind,
        steps=dict(comparison.diagnosis.steps),
        smoke=comparison.smoke,
        table=Table(title=actual.title, rows=actual.grid())
        if isinstance(actual, PrintedTable)
        else None,
    )


@dataclass
class References:
    """One test's entries in its file of accepted references."""

    root: Path  # of the store, which holds the locks
    path: Path
    entry: str
    accept: bool
    _used: list[str] = field(default_factory=list)
    _pending: dict[str, tuple[Document, str]] = field(default_factory=dict)

    def judge(self, actual: Any, rules: Rules, name: str | None, recorder: Recorder) -> Finding:
        entry = self._next_entry(name)
        document = document_of(actual)
        if not document.provenance:
            document = replace(
                document, provenance=recorder.provenance(), context=recorder.context()
            )
        accepted = read_reference(self.path, entry)
        comparison = None if accepted is None else compare_documents(document, accepted, rules)
        if self.accept and not comparison:
            return self._accept(actual, document, rules, entry, comparison)
        if comparison is None:
            return Finding(
                check="reproduces",
                verdict="FAIL",
                reasons=said([Code.NO_REFERENCE(path=self.path, entry=entry)], (), [Code.ACCEPT()]),
            )
        if not comparison and accepted and accepted.bounds_revision < document.bounds_revision:
            revision = accepted.bounds_revision
            new, old = (without_corrected_bounds(one, revision) for one in (document, accepted))
            if counts_alone := compare_documents(new, old, rules):
                comparison = counts_alone
                recorder.note(Code.CORRECTED_BOUNDS(entry=entry))
        _note_left_out(comparison, recorder)
        finding = _finding(actual, comparison, name)
        if not comparison:
            finding.reasons.remedy = [Code.ACCEPT_THE_CHANGE(path=self.path)]
        return finding

    def _next_entry(self, name: str | None) -> str:
        entry = f"{self.entry}/{name}" if name else self.entry
        if entry in self._used:
            raise InputError("This test has two references of one name. Give each its own `name`.")
        self._used.append(entry)
        return entry

    def _accept(
        self,
        actual: Any,
        document: Document,
        rules: Rules,
        entry: str,
        comparison: Comparison | None,
    ) -> Finding:
        if document.smoke or (comparison is not None and comparison.tally.rows_not_run):
            raise InputError("A shorter run cannot replace a reference. Accept a full run.")
        encode(document.value)
        # What cannot reproduce even itself must not become a reference.
        finding = _finding(actual, compare_documents(document, document, rules), None)
        if finding.verdict == "PASS":
            change = f"a new reference, {entry}."
            if comparison is not None:
                change = f"a change to {entry}. {comparison.headline}"
            if comparison is not None and comparison.tally.worst:
                change += f" Most: {comparison.tally.worst[0]}"
            self._pending[entry] = document, change
            finding.reasons, finding.tier = said([f"Accepting {change}"]), None
        return finding

    def write_accepted(self, recorder: Recorder) -> None:
        """Call this once the whole test has passed, so that accepting never overrides a limit."""
        for entry, (document, change) in self._pending.items():
            write_reference(self.root, self.path, entry, document)
            recorder.note(f"Accepted {change}")
