"""Collect what one test finds, looks at and relies on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ..common.current_run import current_run
from ..common.origin import Origin, merge_provenance
from ..common.sample_file import SampleFile
from ..decoders.decoder import Decoder
from ..decoders.shipped import is_range, parse_declared
from ..estimation.judged_draws import JudgedDraws
from ..estimation.rate import Rate
from ..estimation.samples import Samples
from ..policy import label_mass
from ..policy.mappings import is_exhaustive
from ..policy.outcome import Outcome
from ..policy.recording import Recording
from ..policy.trace import Trace
from ..sources.source import Source
from .findings import Evidence, Finding, Measurement, Observations, Subject
from .limits import as_bounds
from .planning import outlook

_SHOWN = ("expected_return", "accuracy", "return_shift", "optimal_action_censor_rate")
_CURVE_POINTS = 200


class Purpose(Enum):
    JUDGE = auto()
    # For these two, a check never ends its test, so that all that it asks for is seen.
    PLAN = auto()
    FIND_USAGE = auto()


class Recorder:
    def __init__(
        self, test: str, subject: Subject, purpose: Purpose = Purpose.JUDGE, exports: bool = False
    ) -> None:
        self.test, self.subject, self.purpose = test, subject, purpose
        self._exports, self._exported = exports, WeakSet[JudgedDraws]()
        self._subjects = WeakKeyDictionary[JudgedDraws, Subject]()
        self.draws_to_export: list[str] = []
        self._coverages: dict[str, None] = {}
        self.observations = Observations()
        self.verdicts: list[str] = []
        self._used: list[_Used] = []
        self._declared_as: dict[str, str] = {}  # a decoder's id -> its name, such as shipped

    @property
    def function(self) -> str:
        """The test without its parameters, so that a note about it stands once."""
        return self.test.partition("[")[0]

    def add(self, finding: Finding) -> Finding:
        if (doubts := current_run().doubts) and finding.verdict != "INCONCLUSIVE":
            finding = _in_doubt(finding, doubts)
        if finding.rate and finding.decoder:  # a fixture may have asked for it in an earlier test
            current_run().decoders_read.add(finding.decoder)
        finding = _with_files(finding, current_run().files)
        fields = self.subject.model_dump() | {"test": self.test}
        finding = finding.model_copy(
            update=fields | {"decoder": finding.decoder or self.subject.decoder}
        )
        if self.purpose is Purpose.PLAN:
            self.observations.plan += filter(None, [outlook(finding)])
            return finding
        if finding.rate is None and self._coverages:
            finding.details = [*finding.details, *self._coverages]
        self.observations.findings.append(finding)
        self.verdicts.append(finding.verdict)
        return finding

    def note(self, text: str) -> None:
        self.observations.notes.append(text)

    def use_decoder(self, name: str, decoder: Decoder) -> None:
        self._declared_as[decoder.id] = name
        if decoder.engine:
            owner = "" if name == decoder.id else f" of {self.subject.model}"
            self.observations.decoders[name + owner] = decoder.expansion
        self.observations.notes += decoder.refusals

    def use_samples(self, model: str, task: str, source: Source) -> Samples:
        """Samples that report each rate asked of them."""
        subject, samples = Subject(model=model, task=task), Samples(source)
        self._used.append(_Used(subject, source))
        samples.observer = partial(self._observe_rate, subject)
        return samples

    def export(self, rate: Rate) -> None:
        """Keep the draws that a check judged, once."""
        if not self._exports:
            return
        from .export import parts_of

        sides = dict(zip(("candidate", "baseline"), rate.sides, strict=False)) or {"": rate}
        for name, side in sides.items():
            if side.judged is not None and side.judged not in self._exported:
                self._exported.add(side.judged)
                of_files = Subject(task=", ".join(file.path for file in side.files) or None)
                subject = self._subjects.get(side.judged, of_files)
                self.draws_to_export += parts_of(side, self.test, subject, name or None)

    def _observe_rate(self, subject: Subject, rate: Rate, warnings: Sequence[str]) -> None:
        if rate.judged is not None:
            self._subjects[rate.judged] = subject
        label = f"{subject.label}, {rate.decoder}"
        self._coverages[f"{label}: {rate.coverage}"] = None
        self.observations.notes += [f"{label}: {warning}" for warning in warnings]
        self.observations.notes += parse_declared(rate.decoder).refusals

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
        if not is_range(outcome.decoder):
            self.observations.notes += Decoder.parse(outcome.decoder).refusals
        if outcome.has("engine_tie_state_count") and outcome.engine_tie_state_count:
            self.note(
                f"{subject.label}, {outcome.decoder}: a tie that the engine leaves open affects "
                "the result; see engine_tie_state_count."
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
        ids = current_run().decoders_read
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
                self.observations.notes += used.notes()
        if self.observations.findings:
            self.observations.tasks_read = sorted(self._tasks_read())
            self.observations.decoders_read = sorted(self.decoders_read)
        run, model = current_run(), self.subject.model
        was_read = model in run.models_read or any(used.was_read for used in self._own_evidence())
        if model and was_read and self.observations.findings:
            self.observations.models_read.append(model)
        self.observations.notes += run.notes
        self.observations.models += run.models
        self.observations.reused = {name: sorted(dates) for name, dates in run.reused.items()}
        run.notes, run.models, run.reused = {}, [], {}
        drained, self.observations = self.observations, Observations()
        # Validated again, for the text that was added to its records after they were made.
        return Observations.model_validate(drained.model_dump())


@dataclass(frozen=True)
class _Used:
    subject: Subject
    evidence: Trace | Source

    @property
    def _recording(self) -> Recording | None:
        return self.evidence.fetched if isinstance(self.evidence, Trace) else None

    @property
    def provenance(self) -> dict[str, Any]:
        if isinstance(self.evidence, Trace):
            return self._recording.provenance if self._recording else {}
        return self.evidence.provenance()

    @property
    def was_read(self) -> bool:
        return self.evidence.was_read if isinstance(self.evidence, Trace) else bool(self.provenance)

    @property
    def origin(self) -> Origin:
        if isinstance(self.evidence, Trace):
            return self._recording.origin if self._recording else Origin()
        return self.evidence.origin

    def notes(self) -> Iterator[str]:
        yield from (f"{self.subject.label}: {note}" for note in self.origin.notes)
        if (recording := self._recording) is None:
            return
        count, invalid = len(recording.process.actions), recording.policies.invalid
        if recording.arrangement.permute == "labels" and not is_exhaustive(count):
            yield (
                f"{self.subject.task} has {count} actions, so a balanced subset of "
                f"{len(recording.arrangement.mappings(count))} mappings stands for all."
            )
        if invalid.any():
            yield f"{self.subject.label}: {invalid.sum()} of {invalid.size} replies are invalid."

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
        message=f"{model}: {low.message}",
        remedy=label_mass.REMEDY,
        name="label mass",
        value=low.lowest,
        limit=floor,
    )


def _with_files(finding: Finding, looked_at: Sequence[SampleFile]) -> Finding:
    files = sorted({*finding.files, *looked_at})
    partial_logs = [f"The log {file.path} is partial." for file in files if file.partial]
    message = " ".join([finding.message, *partial_logs])
    return finding.model_copy(update={"files": files, "message": message})


def _in_doubt(finding: Finding, doubts: Sequence[str]) -> Finding:
    changes = {"verdict": "INCONCLUSIVE", "message": doubts[0], "remedy": label_mass.REMEDY}
    return finding.model_copy(update=changes | {"details": [f"Otherwise: {finding.message}"]})
