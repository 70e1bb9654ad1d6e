"""What blocks a run, with each cause said once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ..checks.findings import Finding
from ..common.reasons import Reason, counted, joined, some
from .naming import is_rough, measure_of, short_name, told_apart, worst_first
from .schema import Blocker, Report, function_of

_AT_FIRST_OF_A_KIND = 4

_Member = tuple[Blocker, Finding | None]


@dataclass(frozen=True)
class Cause:
    """Blockers with one cause. The worst of them speaks for all."""

    lead: Blocker
    heading: str
    subject: str
    message: str
    details: list[str]  # without what the notes say
    others: str  # a sentence on the rest
    findings: list[Finding]  # the worst first

    @property
    def sentences(self) -> list[str]:
        return [self.message, *self.details, self.lead.remedy]


def causes(report: Report) -> list[Cause]:
    """Group the blockers by cause. After the first few of one kind, the rest come last."""
    groups: dict[Hashable, list[_Member]] = defaultdict(list)
    for blocker in report.blockers:
        finding = None if blocker.finding is None else report.findings[blocker.finding]
        groups[_cause_of(blocker, finding)].append((blocker, finding))
    noted = {note.reason.text for note in report.note_reasons}
    seen, ranked = Counter[Hashable](), []
    for members in groups.values():
        lead, finding = members[0]
        seen[
            kind := (lead.verdict, finding.check if finding else _codes(lead.reasons.message))
        ] += 1
        ranked.append(
            (seen[kind] > _AT_FIRST_OF_A_KIND, _joined(sorted(members, key=_worst_first), noted))
        )
    return [cause for _, cause in sorted(ranked, key=lambda pair: pair[0])]


def _cause_of(blocker: Blocker, finding: Finding | None) -> Hashable:
    if finding is None or finding.limit is None or finding.check == "label_mass":
        said = (*blocker.reasons.message, *blocker.reasons.details)
        return blocker.verdict, *map(_but_for_the_decoder, said)
    remedy = _codes(blocker.reasons.remedy)
    measure = measure_of(finding), finding.is_floor
    return blocker.verdict, function_of(blocker.test), finding.model, finding.task, measure, remedy


def _codes(reasons: Sequence[Reason]) -> Hashable:
    """Equal for reasons that differ only in their parameters."""
    return tuple(reason.text if reason.code == "text" else reason.code for reason in reasons)


def _but_for_the_decoder(reason: Reason) -> Hashable:
    others = {name: value for name, value in reason.params.items() if name != "decoder"}
    return _codes([reason]), repr(others)


def _worst_first(member: _Member) -> tuple[float, ...]:
    """The one that needs the most draws leads, so that its remedy serves all."""
    if (finding := member[1]) is None:
        return 0, 0, 0
    needed = (finding.rate and finding.rate.draws_needed) or 0
    return -needed, is_rough(finding), worst_first(finding)[1]


def _joined(members: Sequence[_Member], noted: set[str]) -> Cause:
    lead = members[0][0]
    name = short_name(lead.test)
    heading = f"{lead.title} ({name})" if lead.title else name or lead.subject
    parameters = lead.test.partition("[")[2].removesuffix("]")
    subject = parameters if lead.subject == lead.test or not lead.test else lead.subject
    message = joined([one for one in lead.reasons.message if not one.is_routine])
    details = [
        one.text for one in lead.reasons.details if not (one.is_routine or one.text in noted)
    ]
    findings = [finding for _, finding in members if finding]
    return Cause(lead, heading, subject, message, details, _others(members), findings)


def _others(members: Sequence[_Member]) -> str:
    if len(members) < 2:
        return ""
    lead = members[0][0]
    labels = [blocker.test.partition("[")[2].removesuffix("]") for blocker, _ in members]
    if len(findings := [finding for _, finding in members if finding]) == len(members):
        axes = told_apart(findings, ("model", "task", "decoder", "group"))
        labels = axes if any(axes) else told_apart(findings) if findings[0].mapping else labels
    names = []
    for (blocker, _), label in zip(members, labels, strict=True):
        if not blocker.test:
            audit = blocker.subject
        elif function_of(blocker.test) != function_of(lead.test):
            audit = short_name(blocker.test)
        else:
            audit = ""
        names.append(f"{audit} ({label})" if audit and label else audit or label)
    listed = [name for name in dict.fromkeys(names[1:]) if name]
    where = f": {some(listed, '; ')}" if listed else ""
    return f"The same cause blocks {counted(len(members) - 1, 'other case')}{where}."
