"""What a run covers, and what it leaves out although a reader might take it for covered."""

from __future__ import annotations

from collections.abc import Iterator

from ..common.provenance import ModelState
from ..common.reasons import Code, Reason
from ..common.run_log import Note
from .schema import Report, Run


def is_selection(run: Run) -> bool:
    return bool(run.deselected_audits or run.not_collected or run.scope_override)


def audited_models(report: Report) -> list[str]:
    """The candidates whose own evidence a test has judged."""
    judged = {*report.models_read} - {report.run.baseline}
    return sorted({m.name for m in report.models if m.is_declared and m.name in judged})


def scope_gaps(report: Report) -> Iterator[tuple[Reason, Reason]]:
    """What a gate should have covered and did not, each with its remedy."""
    run = report.run
    if run.left_out and not run.problems:  # such as a module that failed to import
        yield Code.AUDIT_LEFT_OUT(which=run.left_out), Code.RUN_OR_REQUIRE()
    if run.required_missing:
        listed = "; ".join(
            f"{entry} ({run.required_gaps[entry]})" if entry in run.required_gaps else entry
            for entry in run.required_missing
        )
        yield Code.REQUIRED_MISSING(entries=listed), Code.CHECK_REQUIRED()
    # An audit that ends early has not read all that it would, and blocks by itself.
    has_ended_early = any(test.is_audit and test.outcome != "passed" for test in report.tests)
    if not (run.left_out or run.problems or has_ended_early or len(run.shards) < run.shard_count):
        yield from _unread(report)


def _unread(report: Report) -> Iterator[tuple[Reason, Reason]]:
    run = report.run
    read = {"model": report.models_read, "task": report.tasks_read, "decoder": report.decoders_read}
    for axis, names in run.to_cover.items():
        if unread := [name for name in names if name not in read[axis]]:
            remedy = Code.AUDIT_OR_REMOVE(axis=axis, name=unread[0])
            yield Code.DECLARED_UNREAD(axis=axis, names=unread), remedy
    has_others = report.files or any(not model.is_declared for model in report.models)
    is_baseline_alone = run.baseline and not (audited_models(report) or has_others)
    if is_baseline_alone and not run.to_cover.get("model"):
        yield Code.BASELINE_ALONE(model=run.baseline), Code.DECLARE_A_CANDIDATE()


def scope_notes(report: Report) -> Iterator[Note]:
    run = report.run
    if run.skipped_modules and not run.gate:
        yield Note("", Code.SKIPPED_MODULES(modules=run.skipped_modules))
    for model, tests in run.left_off.items():
        yield Note("", Code.LEFT_OFF(model=model, tests=", ".join(tests)))
    yield from _equal_weights(report)


def _equal_weights(report: Report) -> Iterator[Note]:
    declared = {model.name: model for model in report.models if model.is_declared}
    if (baseline := declared.pop(report.run.baseline or "", None)) is None:
        return
    for model in declared.values():
        if not _weights(model, report).isdisjoint(_weights(baseline, report)):
            dtypes = (
                f", in {model.dtype} and {baseline.dtype}" if model.dtype != baseline.dtype else ""
            )
            yield Note(
                "", Code.EQUAL_WEIGHTS(model=model.name, baseline=baseline.name, dtypes=dtypes)
            )


def _weights(model: ModelState, report: Report) -> set[object]:
    """Each of these names the model's weights, wherever they lie."""
    provenances = (e.provenance for e in report.evidence if e.model == model.name)
    digests = {(p.get("weights_sha256"), p.get("lora_sha256")) for p in provenances}
    return {model.digest, *(digests - {(None, None)})}
