"""The one comparison behind `audit.reproduces` and `decodeaudit compare`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from ..common.reasons import counted
from .diagnosis import Diagnosis, diagnose
from .document import Document
from .rules import TIERS, Rules
from .tally import Tally
from .walk import Pairs, Walk

_LISTED = 3
_REST_OF_A_TRACE = "a trace's provenance, its environment, and tokens other than the labels"


@dataclass(frozen=True)
class Comparison:
    """`verdict`, `tier`, `compared` and `diagnosis`; `str()` gives the whole account."""

    verdict: Literal["REPRODUCES", "DIFFERS", "NOT COMPARABLE"]
    tally: Tally
    diagnosis: Diagnosis
    smoke: bool

    def __bool__(self) -> bool:
        return self.verdict == "REPRODUCES"

    @property
    def tier(self) -> str:
        return TIERS[-1 if self.verdict == "NOT COMPARABLE" else self.tally.tier]

    @property
    def compared(self) -> int:
        return self.tally.compared

    @property
    def left_out(self) -> str:
        """A sentence on what the inputs hold and was not compared, though nobody ignored it."""
        parts = list(self.tally.left_out)
        more = f"; and {len(parts) - _LISTED:,} more" if len(parts) > _LISTED else ""
        return f"Left out: {'; '.join(parts[:_LISTED])}{more}." if parts else ""

    @property
    def headline(self) -> str:
        tally, label = self.tally, "Smoke run: " if self.smoke else ""
        if self.verdict == "NOT COMPARABLE":
            return f"{label}NOT COMPARABLE. {' '.join(tally.not_comparable[:3])}"
        extent = counted(tally.compared, "value")
        extent += f" in {counted(tally.rows, 'row')}" if tally.rows else ""
        if self:
            note = f" {self.left_out}" if self.left_out else ""
            return f"{label}REPRODUCES: {extent}, tier: {self.tier}.{note}"
        counts = ", ".join(f"{count:,} {reason}" for reason, count in tally.failures.items())
        return f"{label}DIFFERS: {counts}, of {extent}. Tightest tier met: {self.tier}."

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.details()])

    def details(self) -> list[str]:
        tally, diagnosis, lines = self.tally, self.diagnosis, []
        if largest := sorted(tally.largest.items(), key=lambda item: -item[1])[:5]:
            lines.append(f"Largest differences: {', '.join(f'{n} {d:.3g}' for n, d in largest)}.")
        if tally.worst:
            lines += ["Worst, actual against accepted:", *(f"  {m}" for m in tally.worst)]
        if diagnosis.kind != "no difference":
            lines.append(f"Diagnosis: {diagnosis.kind}. {diagnosis.explanation}")
        if diagnosis.steps:
            bars = ", ".join(
                f"{size}: {count}" for size, count in list(diagnosis.steps.items())[:12]
            )
            lines.append(f"Steps moved, with counts: {bars}{', ...' * (len(diagnosis.steps) > 12)}")
        if diagnosis.flipped:
            lines += ["Choices that flipped:", *(f"  {flip}" for flip in diagnosis.flipped[:10])]
            if len(diagnosis.flipped) > 10:
                lines.append(f"  and {len(diagnosis.flipped) - 10} more")
        if diagnosis.changed:
            lines.append("Provenance that changed:")
            lines += [f"  {name}: {change}" for name, change in diagnosis.changed.items()]
        if diagnosis.kind != "no difference" and (diagnosis.cause or diagnosis.changed):
            alone = f"{diagnosis.cause}, which alone changed" if diagnosis.cause else None
            lines.append(
                f"Cause: {alone or 'not named, since no single recorded change explains it'}."
            )
        return [*lines, *self.statement()]

    def statement(self) -> list[str]:
        """What the comparison supports, and what it does not cover."""
        tally = self.tally
        supported = {
            "REPRODUCES": f"the {tally.compared:,} values compared agree at the tier {self.tier}",
            "DIFFERS": "the runs differ as listed",
            "NOT COMPARABLE": "neither a match nor a mismatch",
        }[self.verdict]
        gaps = [*tally.left_out, "anything that neither run recorded"]
        if tally.has_decisions:
            gaps.insert(-1, _REST_OF_A_TRACE)
        if tally.rows_not_run:
            total = tally.rows + tally.rows_not_run
            gaps.insert(0, f"{tally.rows_not_run:,} of {total:,} accepted rows, which were not run")
        if tally.ignored:
            gaps.insert(0, f"the ignored fields {', '.join(sorted(tally.ignored))}")
        return [f"Supported: {supported}.", f"Not covered: {'; '.join(gaps)}."]


def compare_documents(actual: Document, accepted: Document, rules: Rules) -> Comparison:
    declared = {*rules.key, *rules.probabilities, *rules.context}
    if actual.is_trace and accepted.is_trace:
        rules = replace(rules, context=(*rules.context, "prompt_sha256"))
    walk = Walk(replace(rules, shorter=rules.shorter or actual.smoke))
    tally = walk.tally
    tally.left_out = dict.fromkeys([*actual.left_out, *accepted.left_out])
    for name in sorted(actual.context.keys() & accepted.context.keys()):
        if actual.context[name] != accepted.context[name]:
            tally.not_comparable.append(
                f"The context differs in its {name}: {actual.context[name]} against "
                f"{accepted.context[name]}."
            )
    walk.visit(Pairs((), [actual.value], [accepted.value], lambda _: ""))
    if unused := sorted(declared - tally.used):
        tally.not_comparable.append(f"The declared field {', '.join(unused)} is not on both sides.")
    if not (tally.compared or tally.failures or tally.not_comparable):
        tally.not_comparable.append("Nothing was compared: no value is left on both sides.")
    diagnosis = diagnose(actual, accepted, tally)
    if tally.not_comparable:
        return Comparison("NOT COMPARABLE", tally, diagnosis, actual.smoke)
    return Comparison("DIFFERS" if tally.failures else "REPRODUCES", tally, diagnosis, actual.smoke)
