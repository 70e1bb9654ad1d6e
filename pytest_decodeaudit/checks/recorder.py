"""Collect what one test finds, looks at and relies on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

from ..common.provenance import ModelState, Origin, SampleFile, merge_provenance
from ..common.reasons import Code, Reason
from ..common.run_log import Blocker, Detail, Note, Read, Reused, RunLog
from ..decoders.decoder import Decoder
from ..decoders.shipped import is_range
from ..errors import AuditError
from ..estimation.estimate import Estimate
from ..estimation.query import Query
from ..policy import label_mass
from ..policy.mappings import is_exhaustive
from ..policy.outcome import Outcome
from ..policy.recording import Recording
from ..policy.trace import Trace
from .findings import Evidence, Finding, Measurement, Observations, Subject, said
from .limits import as_bounds

_SHOWN = ("expected_return", "accuracy", "return_shift", "optimal_action_censor_rate")
_CURVE_POINTS = 200


class Recorder:
    """Without `checks_raise`, a test runs to its end, so that all that it asks for is seen."""

    def __init__(
        self,
        test: str,
        subject: Subject,
        log: RunLog,
        checks_raise: bool = True,
        exports: bool = False,
    ) -> None:
        self.test, self.subject, self.log, self.checks_raise = test, subject, log, checks_raise
        self._exports, self._exported = exports, WeakSet[object]()
        self.draws_to_export: list[str] = []
        self.observations = Observations()
        self.verdicts: list[str] = []
        self.errors: list[AuditError] = []  # those of the log that it has answered for
        self._used: list[_Used] = []
        self._declared_as: dict[str, str] = {}  # a decoder's id -> its name, such as shipped

    @property
    def function(self) -> str:
        """The test without its parameters, so that a note about it stands once."""
        return self.test.partition("[")[0]

    def add(self, finding: Finding) -> Finding:
        """Record a finding, with all that the run's log holds against it."""
        log, reasons = self.log, finding.reasons
        if (blockers := log.in_scope(Blocker)) and finding.verdict != "INCONCLUSIVE":
            otherwise = Code.OTHERWISE(message=finding.message)
            reasons = said([blockers[0].message], [otherwise], [blockers[0].remedy])
            finding.verdict, finding.reasons = "INCONCLUSIVE", reasons
        finding.files = sorted({*finding.files, *log.in_scope(SampleFile)})
        reasons.message += [Code.PARTIAL_LOG(path=f.path) for f in finding.files if f.partial]
        if finding.rate is None:
            reasons.details += [Reason.of(detail.text) for detail in log.in_scope(Detail)]
        elif finding.decoder:
            log.add(Read("decoder", finding.decoder))
        about = self.subject.model_dump() | {"test": self.test}
        about["decoder"] = finding.decoder or self.subject.decoder
        self.observations.findings.append(finding := finding.model_copy(update=about))
        self.verdicts.append(finding.verdict)
        return finding

    def note(self, text: str | Reason, subject: str = "") -> None:
        self.observations.note_reasons.append(Note(subject, Reason.of(text)))

    def use_decoder(self, name: str, decoder: Decoder) -> None:
        self._declared_as[decoder.id] = name
        if decoder.engine:
            owner = "" if name == decoder.id else f" of {self.subject.model}"
            self.observations.decoders[name + owner] = decoder.expansion
        for refusal in decoder.refusals:
            self.note(refusal)

    def use_samples(self, origin: Origin) -> None:
        self._used.append(_Used(Subject(model=origin.model, task=origin.task), origin))

    def export(self, query: Query, estimate: Estimate) -> None:
        """Keep the draws that a check judged, once."""
        if not self._exports:
            return
        from .export import parts_of

        sides = zip(("candidate", "baseline"), query.sides, estimate.sides, strict=False)
        for side, asked, found in list(sides) or [("", query, estimate)]:
            if found.scored and found.scored not in self._exported:
                self._exported.add(found.scored)
                self.draws_to_export += parts_of(asked.measure, found, self.test, side or None)

    def use_trace(self, model: str, task: str, trace: Trace) -> None:
        """Have `trace` report each outcome asked of it."""
        subject = Subject(model=model, task=task)
        self._used.append(_Used(subject, trace))
        trace.observer = partial(self._measure, subject, trace)

    def _measure(self, subject: Subject, trace: Trace, outcome: Outcome) -> None:
        # A report must not be the reason that further mappings are recorded.
        shown = [*_SHOWN, "label_sensitivity"] if trace.recording(()).is_whole else _SHOWN
        known = {name: as_bounds(outcome.peek(name)) for name in shown if outcome.has(name)}
        curve = getattr(known.get("expected_return"), "curve", ())
        self.observations.measurements.append(
            Measurement(
                model=subject.model,
                task=subject.task,
                decoder=outcome.decoder,
                mapping=outcome.mapping,
                metrics={name: (bounds.lower, bounds.upper) for name, bounds in known.items()},
                curve=[*curve[: -1 : len(curve) // _CURVE_POINTS + 1], *curve[-1:]],
            )
        )
        for refusal in () if is_range(outcome.decoder) else Decoder.parse(outcome.decoder).refusals:
            self.note(refusal)
        if outcome.has("engine_tie_state_count") and outcome.engine_tie_state_count:
            self.note(
                "a tie that the engine leaves open affects the result; see engine_tie_state_count.",
                f"{subject.label}, {outcome.decoder}",
            )

    def _own_evidence(self) -> list[_Used]:
        return [used for used in self._used if used.subject.model == self.subject.model]

    def provenance(self) -> dict[str, Any]:
        """That of the audited model's evidence."""
        return merge_provenance([used.provenance for used in self._own_evidence()])

    def context(self) -> dict[str, Any]:
        return next((used.origin.context for used in self._own_evidence()), {})

    @property
    def decoders_read(self) -> set[str]:
        ids = {read.name for read in self.log.in_scope(Read) if read.axis == "decoder"}
        return ids | {name for decoder, name in self._declared_as.items() if decoder in ids}

    def _tasks_read(self) -> set[str]:
        if self.subject.task and not self._used:  # the test got its evidence by itself, or none
            return {self.subject.task} if self.decoders_read else set()
        return {str(used.subject.task) for used in self._used if used.was_read}

    def drain(self) -> Observations:
        """All that is new since the last call."""
        if self.observations.findings or self.observations.measurements:
            for used in self._used:
                if used.provenance:  # else it was never drawn from
                    self.observations.evidence.append(used.described())
                self.observations.note_reasons += used.notes()
        if self.observations.findings:
            self.observations.tasks_read = sorted(self._tasks_read())
            self.observations.decoders_read = sorted(self.decoders_read)
        model = self.subject.model or ""
        was_read = Read("model", model) in self.log.in_scope(Read)
        was_read |= any(used.was_read for used in self._own_evidence())
        if model and was_read and self.observations.findings:
            self.observations.models_read.append(model)
        for fact in self.log.take_facts():
            if isinstance(fact, ModelState):
                self.observations.models.append(fact)
            elif isinstance(fact, Reused):
                self.observations.reused.setdefault(fact.model, []).append(fact.date)
            else:
                self.observations.note_reasons.append(fact)
        drained, self.observations = self.observations, Observations()
        # Validated again, for the text that was added to its records after they were made.
        return Observations.model_validate(drained.model_dump())


@dataclass(frozen=True)
class _Used:
    subject: Subject
    evidence: Trace | Origin  # that of samples grows as they are drawn

    @property
    def _recording(self) -> Recording | None:
        return self.evidence.fetched if isinstance(self.evidence, Trace) else None

    @property
    def provenance(self) -> dict[str, Any]:
        if isinstance(self.evidence, Trace):
            return self._recording.provenance if self._recording else {}
        return self.evidence.provenance

    @property
    def was_read(self) -> bool:
        return self.evidence.was_read if isinstance(self.evidence, Trace) else bool(self.provenance)

    @property
    def origin(self) -> Origin:
        if isinstance(self.evidence, Trace):
            return self._recording.origin if self._recording else Origin()
        return self.evidence

    def notes(self) -> Iterator[Note]:
        label = self.subject.label
        yield from (Note(label, Reason.of(note)) for note in self.origin.notes)
        if (recording := self._recording) is None:
            return
        count, invalid = len(recording.process.actions), recording.policies.invalid
        if recording.arrangement.permute == "labels" and not is_exhaustive(count):
            mappings = len(recording.arrangement.mappings(count))
            yield Note("", Code.SOME_MAPPINGS(task=self.subject.task, actions=count, used=mappings))
        if invalid.any():
            yield Note(label, Code.INVALID_REPLIES(invalid=invalid.sum(), total=invalid.size))

    def described(self) -> Evidence:
        origin, recording = self.origin, self._recording
        return Evidence(
            model=self.subject.model,
            task=self.subject.task,
            kind="trace" if recording else "samples",
            path=origin.path,
            key=origin.key,
            status="recorded" if origin.recorded else "cached",
            provenance=self.provenance,
            figures=_figures(recording) if recording else {},
        )


def _figures(recording: Recording) -> dict[str, float]:
    figures, process = {}, recording.process
    if process.weights:
        figures = {
            "optimal_return": process.optimal_return,
            "uniform_return": process.uniform_return,
        }
    if (mass := recording.label_mass) is not None:
        figures |= {"mean_label_mass": float(mass.mean()), "lowest_label_mass": float(mass.min())}
    return figures


def label_mass_finding(model: str, trace: Trace, mappings: Sequence[str]) -> Finding | None:
    floor = trace.min_label_mass
    if (low := label_mass.low_label_mass(trace.prefetch(mappings), mappings, floor)) is None:
        return None
    return Finding(
        check="label_mass",
        verdict="INCONCLUSIVE",
        reasons=said([f"{model}: {low.message}"], remedy=[label_mass.REMEDY]),
        name="label mass",
        value=low.lowest,
        limit=floor,
    )
