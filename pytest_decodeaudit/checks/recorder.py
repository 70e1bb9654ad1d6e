"""Collect what one test finds, looks at and relies on."""

from __future__ import annotations

from copy import copy
from typing import Any

from ..common.origin import merge_provenance
from ..decoders.decoder import Decoder
from ..policy.mappings import is_exhaustive
from ..policy.outcome import Outcome
from ..policy.trace import Trace
from ..transfer.samples import Samples
from .findings import Evidence, Finding, Measurement, Observations, Subject
from .limits import as_bounds

_SHOWN = ("expected_return", "return_shift", "optimal_action_censor_rate", "label_sensitivity")
_CURVE_POINTS = 200


class Recorder:
    def __init__(self, test: str, subject: Subject) -> None:
        self.test, self.subject = test, subject
        self.observations = Observations()
        self.verdicts: list[str] = []
        self._used: list[tuple[Subject, Trace | Samples]] = []

    def add(self, finding: Finding) -> Finding:
        fields = self.subject.model_dump() | {"test": self.test}
        finding = finding.model_copy(
            update=fields | {"decoder": finding.decoder or self.subject.decoder}
        )
        self.observations.findings.append(finding)
        self.verdicts.append(finding.verdict)
        return finding

    def note(self, text: str) -> None:
        self.observations.notes.append(text)

    def use_decoder(self, name: str, decoder: Decoder) -> None:
        if decoder.engine:
            owner = "" if name == decoder.id else f" of {self.subject.model}"
            self.observations.decoders[name + owner] = decoder.expansion

    def use_samples(self, model: str, task: str, samples: Samples) -> Samples:
        self._used.append((Subject(model=model, task=task), samples))
        return samples

    def use_trace(self, model: str, task: str, trace: Trace) -> Trace:
        """A view of `trace` that reports each outcome asked of it."""
        self._used.append((subject := Subject(model=model, task=task), trace))
        if not is_exhaustive(count := len(trace.process.actions)):
            self.note(
                f"{task} has {count} actions, so a balanced subset of "
                f"{len(trace.mappings)} mappings stands for all."
            )
        if invalid := int(trace.policies.invalid.sum()):
            self.note(
                f"{subject.label}: {invalid} of {trace.policies.invalid.size} replies are invalid."
            )
        view = copy(trace)
        view.observer = lambda outcome: self._measure(subject, outcome)
        return view

    def _measure(self, subject: Subject, outcome: Outcome) -> None:
        known = {name: as_bounds(getattr(outcome, name)) for name in _SHOWN if outcome.has(name)}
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
        if outcome.has("engine_tie_state_count") and outcome.engine_tie_state_count:
            self.note(
                f"{subject.label}, {outcome.decoder}: a tie that the engine leaves open affects "
                "the result; see engine_tie_state_count."
            )

    def provenance(self) -> dict[str, Any]:
        """That of the audited model's evidence."""
        return merge_provenance(
            [e.provenance for s, e in self._used if s.model == self.subject.model]
        )

    def context(self) -> dict[str, Any]:
        return next((e.origin.context for s, e in self._used if s.model == self.subject.model), {})

    def drain(self) -> Observations:
        """All that is new since the last call."""
        if self.observations.findings or self.observations.measurements:
            for subject, used in self._used:
                self.observations.evidence.append(_evidence(subject, used))
                self.observations.notes += [
                    f"{subject.label}: {note}" for note in used.origin.notes
                ]
        drained, self.observations = self.observations, Observations()
        return drained


def _evidence(subject: Subject, used: Trace | Samples) -> Evidence:
    figures = {}
    if isinstance(used, Trace):
        if used.process.weights:
            figures = {"optimal_return": used.optimal_return, "uniform_return": used.uniform_return}
        if (mass := used.readings.arrays.get("label_mass")) is not None:
            figures |= {
                "mean_label_mass": float(mass.mean()),
                "lowest_label_mass": float(mass.min()),
            }
    return Evidence(
        model=subject.model,
        task=subject.task,
        kind="trace" if isinstance(used, Trace) else "samples",
        path=used.origin.path,
        key=used.origin.key,
        status="recorded" if used.origin.recorded else "cached",
        provenance=used.provenance,
        figures=figures,
    )


def label_mass_finding(trace: Trace, floor: float) -> Finding | None:
    """Where a model was not about to answer, the shares among the labels mean nothing."""
    mass = trace.readings.arrays.get("label_mass")
    if mass is None or mass.min() >= floor:
        return None
    state, mapping = divmod(int(mass.argmin()), len(trace.mappings))
    return Finding(
        check="label_mass",
        verdict="INCONCLUSIVE",
        message=(
            f"Label mass is under {floor:g} in {(mass < floor).sum()} of {len(mass)} prompts, and "
            f"{mass.min():.3g} in {trace.process.states[state]} under {trace.mappings[mapping]}."
        ),
        remedy=(
            "The model mostly starts with something else. Reword the prompt, switch "
            "thinking off in "
            "template_options, or lower min_label_mass if a grammar forces the labels when served."
        ),
        name="label mass",
        value=float(mass.min()),
        limit=floor,
    )
