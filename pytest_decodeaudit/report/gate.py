"""The verdict of a run. It passes only on positive evidence from every selected audit."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..checks.findings import Evidence, Finding, Observations, said
from ..checks.planning import total_cost
from ..checks.remedies import next_steps
from ..common.digests import digest
from ..common.provenance import ModelState
from ..common.reasons import Code, Reason
from .room import rows_that_fit
from .schema import Blocker, Report, Run, TestResult
from .scope import audited_models, scope_gaps, scope_notes

_NO_EVIDENCE = {
    "failed": (Code.TEST_FAILED, Code.READ_THE_TRACEBACK),
    "skipped": (Code.SKIPPED, Code.UNSKIP),
    "xfailed": (Code.XFAILED, Code.REMOVE_XFAIL),
    "crashed": (Code.CRASHED, Code.FIND_THE_CRASH),
    "not run": (Code.NOT_RUN, Code.RUN_TO_THE_END),
    "error": (Code.TEST_ERROR, Code.FIX_THE_ERROR),
    "passed": (Code.NO_FINDING, Code.JUDGE_SOMETHING),
}


def assemble(run: Run, tests: Sequence[TestResult], parts: Iterable[Observations]) -> Report:
    """Join what the tests observed, in an order that does not depend on who ran them."""
    parts = list(parts)
    measurements = {m.label: m for part in parts for m in part.measurements}
    models = {(m.name, m.digest): m for part in parts for m in part.models}
    reused: dict[str, set[str]] = defaultdict(set)
    for name, dates in (pair for part in parts for pair in part.reused.items()):
        reused[name].update(dates)
    report = Report(
        run=run,
        tests=sorted(tests, key=lambda test: test.id),
        findings=sorted((f for part in parts for f in part.findings), key=lambda f: f.test),
        measurements=[measurements[label] for label in sorted(measurements)],
        evidence=_distinct_evidence([e for part in parts for e in part.evidence]),
        models_read=sorted({name for part in parts for name in part.models_read}),
        tasks_read=sorted({name for part in parts for name in part.tasks_read}),
        decoders_read=sorted({name for part in parts for name in part.decoders_read}),
        reused={name: sorted(reused[name]) for name in sorted(reused)},
        decoders=dict(sorted(pair for part in parts for pair in part.decoders.items())),
        models=[models[key] for key in sorted(models)],
        plan=sorted({line for part in parts for line in part.plan}),
    )
    report.plan += total_cost([one for part in parts for one in part.planned_draws])
    report.files = sorted({file for finding in report.findings for file in finding.files})
    about_scope = list(scope_notes(report))
    others = {note for part in parts for note in part.note_reasons} - {*about_scope}
    report.note_reasons = about_scope + sorted(others, key=str)
    keys = sorted({e.key for e in report.evidence} | {file.sha256 for file in report.files})
    report.digest = digest([run.config, run.sources, run.selection, sorted(models), keys])
    report.blockers = sorted(_blockers(report), key=lambda blocker: blocker.verdict != "FAIL")
    _trim_exhibits(report.findings)
    report.verdict = report.blockers[0].verdict if report.blockers else "PASS"
    report.approved = run.gate and not report.blockers
    report.approved_models = audited_models(report) if report.approved else []
    return report


def _trim_exhibits(findings: Sequence[Finding]) -> None:
    exhibits = [finding.exhibit for finding in findings if finding.exhibit]
    for exhibit, count in zip(exhibits, rows_that_fit(exhibits), strict=True):
        del exhibit.rows[count:]


def _distinct_evidence(evidence: Sequence[Evidence]) -> list[Evidence]:
    # Sorted so that "recorded" comes last, and wins.
    ordered = sorted(evidence, key=lambda e: (e.label, e.key, e.status))
    return list({(e.label, e.key): e for e in ordered}.values())


def _blockers(report: Report) -> Iterator[Blocker]:
    problems = [said([reason]) for reason in _run_problems(report)]
    if report.run.gate:
        problems += [said([gap], remedy=[remedy]) for gap, remedy in scope_gaps(report)]
        partial = (file for file in report.files if file.partial)
        problems += [said([Code.PARTIAL_LOG_BLOCKS(path=f.path)], (), [f.partial]) for f in partial]
    yield from (Blocker(verdict="INCONCLUSIVE", subject="the run", reasons=one) for one in problems)

    titles = {test.id: test.title for test in report.tests}
    by_test: dict[str, list[Finding]] = defaultdict(list)
    for place, finding in enumerate(report.findings):
        by_test[finding.test].append(finding)
        if blocker := _finding_blocker(finding, report.run):
            blocker.title, blocker.finding = titles.get(finding.test, ""), place
            yield blocker
    for test in report.tests:
        findings = by_test[test.id]
        if test.outcome == "skipped" and not report.run.gate:
            continue  # the summary counts it; only the gate insists
        if all(finding.verdict == "PASS" for finding in findings) and (
            blocker := _test_blocker(test, bool(findings))
        ):
            blocker.test, blocker.title = test.id, test.title
            yield blocker


def _finding_blocker(finding: Finding, run: Run) -> Blocker | None:
    subject, own = finding.label or finding.test, finding.reasons
    if finding.verdict != "PASS":
        return Blocker(
            verdict=finding.verdict,
            subject=subject,
            test=finding.test,
            reasons=said(own.message, own.details, own.remedy or next_steps(finding, run.private)),
            examples=finding.examples,
        )
    if finding.smoke and run.gate:
        reasons = said([Code.SMOKE_RUN()], remedy=[Code.RUN_THEM_ALL()])
        return Blocker(verdict="INCONCLUSIVE", subject=subject, test=finding.test, reasons=reasons)
    return None


def _test_blocker(test: TestResult, has_findings: bool) -> Blocker | None:
    if not test.is_audit and test.outcome in ("passed", "skipped", "xfailed"):
        return None
    if test.outcome == "passed" and has_findings:
        return None
    message, remedy = _NO_EVIDENCE[test.outcome]
    return Blocker(
        verdict="FAIL" if test.outcome == "failed" else "INCONCLUSIVE",
        subject=test.id,
        reasons=said([message()], [test.reason], [remedy()]),
    )


def _changed_models(models: Sequence[ModelState]) -> list[str]:
    """A test may train a model of its own, but not in a place that the project declares."""
    versions: dict[str, set[str]] = defaultdict(set)
    declared: set[str] = set()
    for model in models:
        # Other weights may turn up under the model's name, or in a place that it was read from.
        version_of = {f"in {part.place}": digest(part.contents) for part in model.snapshots}
        version_of[model.name] = model.digest
        for name, version in version_of.items():
            versions[name].add(version)
        if model.is_declared:
            declared.update(version_of)
    return sorted(name for name in declared if len(versions[name]) > 1)


def _run_problems(report: Report) -> Iterator[Reason]:
    run = report.run
    yield from map(Reason.of, run.problems)
    if len(run.shards) < run.shard_count:
        yield Code.ONE_SHARD(shards=", ".join(map(str, run.shards)), count=run.shard_count)
    elif not any(test.is_audit and test.outcome != "skipped" for test in report.tests):
        yield Code.NO_AUDIT()
    if run.accept:
        yield Code.ACCEPTING()
    if run.gate and not run.reuse and (stale := sorted(report.reused.keys() - {run.baseline})):
        yield Code.STORED_REPLIES(models=stale)
    if run.assigned is not None and len(report.tests) < run.assigned:
        yield Code.TESTS_DROPPED(left=len(report.tests), selected=run.assigned)
    for name in run.skipped_modules if run.gate or run.shard_count > 1 else ():
        yield Code.MODULE_SKIPPED(module=name or "A module")
    if run.changed_sources:
        yield Code.SOURCES_CHANGED(names=run.changed_sources)
    versions = Counter(path for path, _ in sorted({(f.path, f.sha256) for f in report.files}))
    yield from (Code.FILE_CHANGED(path=path) for path, count in versions.items() if count > 1)
    yield from (Code.MODEL_CHANGED(model=name) for name in _changed_models(report.models))
    versions = Counter(evidence.label for evidence in report.evidence)
    yield from (Code.EVIDENCE_CHANGED(subject=one) for one, count in versions.items() if count > 1)
