"""What a run covers, and what it leaves out although a reader might take it for covered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..common.model_state import ModelState
from .schema import Report, Run

_NAMED = 5


def some(names: Sequence[str], separator: str = ", ") -> str:
    rest = len(names) - _NAMED
    return separator.join(names[:_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def is_selection(run: Run) -> bool:
    return bool(run.deselected_audits or run.not_collected)


def audited_models(report: Report) -> list[str]:
    """The candidates whose own evidence a test has judged."""
    judged = {*report.models_read} - {report.run.baseline}
    return sorted({m.name for m in report.models if m.is_declared and m.name in judged})


def scope_notes(report: Report) -> Iterator[str]:
    run = report.run
    if is_selection(run) and not run.required_missing and (run.gate or run.shard_count > 1):
        yield (
            "This verdict covers a selection of the project's audits. To make a gate block "
            "without some, name them or their folder in `required`."
        )
    if run.skipped_modules and not run.gate:
        yield f"These were skipped at collection: {some(run.skipped_modules)}."
    for model, tests in run.left_off.items():
        yield f"{model} was left off {', '.join(tests)}, since it lacks that kind of evidence."
    entries = (*report.findings, *report.measurements, *report.evidence)
    for axis, names in run.uncovered.items():
        # A test can also reach a task, a decoder or the baseline without taking it as a parameter.
        seen = {getattr(entry, axis) for entry in entries}
        if unseen := [name for name in names if name not in seen]:
            yield f"No audit of this run covers the declared {axis} {some(unseen)}."
    unread = {f.model for f in report.findings if f.verdict == "PASS"} - {*report.models_read}
    names = sorted(filter(None, unread - {run.baseline}))
    if names and run.release:  # release 0.1 did not say what a test looked at
        yield f"No check looked at evidence of {some(names)}, which is therefore not approved."
    yield from _equal_weights(report)


def _equal_weights(report: Report) -> Iterator[str]:
    declared = {model.name: model for model in report.models if model.is_declared}
    if (baseline := declared.pop(report.run.baseline or "", None)) is None:
        return
    for model in declared.values():
        if not _weights(model, report).isdisjoint(_weights(baseline, report)):
            dtypes = (
                f", in {model.dtype} and {baseline.dtype}" if model.dtype != baseline.dtype else ""
            )
            yield f"{model.name} and the baseline {baseline.name} have equal weights{dtypes}."


def _weights(model: ModelState, report: Report) -> set[object]:
    """Each of these names the model's weights, wherever they lie."""
    provenances = (e.provenance for e in report.evidence if e.model == model.name)
    digests = {(p.get("weights_sha256"), p.get("lora_sha256")) for p in provenances}
    return {model.digest, *(digests - {(None, None)})}
