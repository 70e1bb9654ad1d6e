"""The sentences that the terminal, Markdown and HTML reports share."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ..common.reasons import counted, some
from ..decoders.engines import ENGINES
from ..decoders.shipped import is_range, parse_declared, shipped, shipped_engine
from ..errors import InputError
from .schema import Report
from .scope import is_selection


def headline(report: Report) -> str:
    return f"{verdict(report)}. {counts_line(report)}"


def verdict(report: Report) -> str:
    return f"{'Gate' if report.run.gate else 'Audits'}: {report.verdict}"


def counts_line(report: Report) -> str:
    counts, run = Counter(finding.verdict for finding in report.findings), report.run
    audits = sum(test.is_audit for test in report.tests)
    line = (
        f"{audits:,} audit{'s' * (audits != 1)}; findings: "
        f"{counts['PASS']:,} pass, {counts['FAIL']:,} fail, "
        f"{counts['INCONCLUSIVE']:,} inconclusive."
    )
    if skipped := sum(test.is_audit and test.outcome == "skipped" for test in report.tests):
        line += f" Skipped: {skipped:,}."
    if is_selection(run):
        line += " It covers a selection."
    if run.scope_override:
        line += f" Its scope was set by -o {run.scope_override}."
    if run.deselected_audits:
        line += f" Not selected: {run.deselected_audits:,}."
    if run.not_collected:
        line += f" Not collected: {some(run.not_collected)}."
    return line if run.gate else f"{line} Only --audit-gate approves a release."


def decision(report: Report) -> str:
    line = {
        "PASS": "Nothing blocks.",
        "FAIL": "Not approved: the evidence shows that a requirement is not met.",
        "INCONCLUSIVE": "Not approved: the evidence cannot decide.",
    }[report.verdict]
    if report.approved:
        line = "Every audit passed, but none judged a candidate."
    if report.approved_models:
        line = f"Approved: {some(report.approved_models)}."
    if report.approved and is_selection(report.run):
        line += " Some audits did not run, and are not required."
    stored = [f"{name} ({_period(dates)})" for name, dates in report.reused.items()]
    return f"{line} Stored replies were reused for {', '.join(stored)}." if stored else line


def _period(dates: Sequence[str]) -> str:
    """Of sorted ISO dates, and "unknown" for files that hold none."""
    known = [date for date in dates if date != "unknown"]
    period = " to ".join(dict.fromkeys([*known[:1], *known[-1:]]))
    return " and ".join(filter(None, [period, "date unknown" * (len(known) < len(dates))]))


def audited(report: Report) -> str:
    subjects = (*report.findings, *report.evidence)
    named = {name: _described(name, report) for name in {one.model for one in subjects} if name}
    baseline = named.pop(report.run.baseline or "", "")
    what = some([*(named[name] for name in sorted(named)), *(file.path for file in report.files)])
    if baseline:
        role = "the" if report.run.baseline == "baseline" else "the baseline"
        what = f"{what}, and {role} {baseline}" if what else f"{role} {baseline}"
    tasks = sorted({one.task for one in subjects if one.task})
    on = f", on the task{'s' * (len(tasks) > 1)} {some(tasks)}" if tasks else ""
    # A revision, or a folder of the hub's cache, may hold a whole hash.
    return re.sub(r"([0-9a-f]{7})[0-9a-f]{25,}", r"\1", f"Audited: {what}{on}.") if what else ""


def _described(name: str, report: Report) -> str:
    if (model := next((one for one in report.models if one.name == name), None)) is None:
        return name
    stated = next((one.provenance for one in report.evidence if one.model == name), {})
    if model.kind == "endpoint" and stated.get("source"):
        return f"{name} (a server's {stated['source']}, revision {stated.get('revision')})"
    parts = [f"{s.source}@{s.commit:.7}" if s.commit else s.source for s in model.snapshots]
    if model.kind == "gguf":
        parts += [f"SHA-256 {stated['weights_sha256']:.8}"] if "weights_sha256" in stated else []
        parts += [f"on llama.cpp {stated['server']}"] if "server" in stated else []
    parts += [model.dtype] if model.dtype else []
    return f"{name} ({', '.join(parts) or f'an {model.kind}'})"


def notes(report: Report) -> list[str]:
    smoke = [f"{f.label or f.test}: {f.message}" for f in report.findings if f.smoke]
    skips = Counter(t.reason for t in report.tests if t.is_audit and t.outcome == "skipped")
    skipped = [f"{count} {reason}" for reason, count in skips.items() if not report.run.gate]
    partial = [
        f"The log {file.path} is partial, so the gate would block. {file.partial}"
        for file in report.files
        if file.partial and not report.run.gate
    ]
    return [
        *skipped,
        *smoke,
        *partial,
        *_unseen(report),
        *_each_once(report),
        *shipping_notes(report),
    ]


def _unseen(report: Report) -> list[str]:
    passed = (one.rate for one in report.findings if one.rate and one.verdict == "PASS")
    if not (most := max((rate.unvisited for rate in passed), default=0)):
        return []
    return [
        f"A check passes as soon as it can decide, so up to {counted(most, 'prompt')} had no draw. "
        "Its bounds are on the average over all prompts, drawn or not."
    ]


def _each_once(report: Report) -> Iterator[str]:
    """A note that several tasks or decoders share stands under all their names."""
    labels: dict[str, list[str]] = defaultdict(list)
    for note in report.note_reasons:
        labels[note.reason.text] += filter(None, [note.subject])
    for text, found in labels.items():
        yield f"{some(found, '; ')}: {text}" if found else text


def evidence_line(report: Report) -> str:
    recorded = [e.label for e in report.evidence if e.status == "recorded"]
    listed = f" ({'; '.join(recorded[:6])}{'; ...' * (len(recorded) > 6)})" if recorded else ""
    cached = len(report.evidence) - len(recorded)
    loaded = f", {len(report.files)} read from files" if report.files else ""
    return f"Evidence: {cached} cached, {len(recorded)} recorded in this run{listed}{loaded}."


def shipping_notes(report: Report) -> Iterator[str]:
    configs = {e.model: e.provenance.get("generation_config") for e in report.evidence}
    for model, config in configs.items():
        entries = (*report.findings, *report.measurements)
        ids = {
            e.decoder for e in entries if e.model == model and e.decoder and not is_range(e.decoder)
        }
        if not isinstance(config, dict) or not ids or any(map(shipped_engine, ids)):
            continue
        measured = list(map(parse_declared, ids))
        engines = [e for e in ENGINES if any(d.engine == e for d in measured)] or ["transformers"]
        for engine in engines:
            try:
                default = shipped(config, engine)
            except InputError as error:
                yield f"The decoder that {model} ships was not measured: {error}"
                break
            if not any(map(default.same_distribution, measured)):
                yield f"The decoder that {model} ships was not measured. It is {default.expansion}."
