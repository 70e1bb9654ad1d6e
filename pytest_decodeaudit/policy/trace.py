"""A model's readings bound to their environment: the questions that a trace answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from ..common.arrays import Floats
from ..common.current_run import log, logging_errors
from ..common.half_precision import half_dtype
from ..common.measures import Bounds, Metric
from ..common.provenance import Origin
from ..common.run_log import Blocker, Read
from ..decoders.decoder import RAW, STANDARD, Decoder
from ..decoders.ranges import DecoderRange
from ..decoders.ranking import Ranking
from ..decoders.shipped import is_range, resolve
from ..errors import EvidenceError, InputError
from ..estimation.sample_query import require_distinct_prompts
from .accuracy import ACCURACIES, Metrics, is_graded, of_the_population, with_questions
from .label_mass import REMEDY, low_label_mass
from .outcome import Outcome, bounded_metrics, difference, outcome_row, point, sweep_frame
from .policies import Policies
from .process import Process
from .ranges import RangeSearch, ReturnRange
from .readings import Readings
from .recording import Recording
from .rounding import RoundingRange, neighbours, rounding_range
from .unknowns import bound_unknowns

if TYPE_CHECKING:
    import pandas as pd

# Gives a recording that holds at least these mappings.
Fetch = Callable[[Sequence[str]], Recording]

_MAX_ROUNDING_STEPS = 64


class Trace:
    """Label logits for every state and mapping. Get one from `load_trace` or `record_trace`."""

    def __init__(
        self,
        process: Process,
        mappings: tuple[str, ...],
        labels: tuple[str, ...],
        readings: Readings,
        provenance: Mapping[str, Any],
    ) -> None:
        recording = Recording(process, mappings, labels, readings, dict(provenance))
        self._bind(process, mappings, labels, recording.holding)

    @classmethod
    def of(cls, recording: Recording, min_label_mass: float = 0) -> Trace:
        parts = recording.process, recording.mappings, recording.labels
        return cls.on_demand(*parts, recording.holding, min_label_mass)

    @classmethod
    def on_demand(
        cls,
        process: Process,
        mappings: tuple[str, ...],
        labels: tuple[str, ...],
        fetch: Fetch,
        min_label_mass: float,
    ) -> Trace:
        """A trace that fetches each mapping when it is first needed."""
        trace = cls.__new__(cls)
        trace._bind(process, mappings, labels, fetch)
        trace.min_label_mass = min_label_mass
        return trace

    def _bind(
        self, process: Process, mappings: tuple[str, ...], labels: tuple[str, ...], fetch: Fetch
    ) -> None:
        self.process, self.mappings, self.labels = process, mappings, labels
        self.states, self.actions = process.states, process.actions
        self._fetch, self.min_label_mass = fetch, 0.0
        self.fetched: Recording | None = None
        self.was_read = False
        self.on_read: Callable[[], None] = lambda: None
        # The plugin sets this to hear of each outcome that a test looks at.
        self.observer: Callable[[Outcome], None] | None = None

    def __repr__(self) -> str:
        return f"<{self.fetched.policies.subject if self.fetched else 'a trace'}>"

    def recording(self, mappings: Sequence[str] | None = None) -> Recording:
        """One that holds `mappings`, by default all."""
        self.was_read = True
        self.on_read()
        return self.prefetch(self.mappings if mappings is None else mappings)

    def prefetch(self, mappings: Sequence[str]) -> Recording:
        self.fetched = self._fetch(mappings)
        return self.fetched

    @property
    def readings(self) -> Readings:
        return self.recording().readings

    @property
    def policies(self) -> Policies:
        return self.recording().policies

    @property
    def provenance(self) -> dict[str, Any]:
        return self.prefetch(()).provenance

    @property
    def origin(self) -> Origin:
        return self.prefetch(()).origin

    @property
    def optimal_return(self) -> float:
        return self.process.optimal_return

    @property
    def uniform_return(self) -> float:
        return self.process.uniform_return

    def resolve(self, decoder: str | Decoder) -> Decoder:
        resolved = resolve(decoder, self.provenance.get("generation_config"))
        log(Read("decoder", str(decoder)), Read("decoder", resolved.id))
        return resolved

    @logging_errors()
    def evaluate(
        self, decoder: str | Decoder | DecoderRange, mapping: str, *, population: bool = False
    ) -> Outcome:
        """The exact outcome of a decoder, or the worst and best case of a range of them.

        With `population` it has only the accuracy, as a rate that treats the questions as a sample.
        """
        if population and (is_range(str(decoder)) or not self._is_graded):
            raise InputError("population=True needs one decoder, and a choices task with answers.")
        outcome = self._outcome(decoder, mapping)
        if self.observer:
            self.observer(outcome)
        return self._of_the_population(outcome) if population else outcome

    def _of_the_population(self, exact: Outcome) -> Outcome:
        questions, decoder = exact.peek("accuracy").per_question, self.resolve(exact.decoder)
        assert questions is not None
        recording, at = self._locate(exact.mapping)
        require_distinct_prompts(recording.readings.prompts[at :: len(recording.mappings)])
        rates: Any = {
            name: partial(of_the_population, name, questions, decoder) for name in ACCURACIES
        }
        on_read = partial(self._before_reading, exact.mapping)
        why = "population=True bounds the accuracy alone"
        return Outcome(self.process, exact.decoder, exact.mapping, rates, None, why, on_read)

    @logging_errors()
    def sweep(self, decoders: Iterable[str | Decoder] | None = None) -> pd.DataFrame:
        """One row of metrics per decoder and mapping. The default is the standard eleven."""
        recording = self.recording()
        self._log_low_label_mass(recording, self.mappings)
        if decoders is None:
            decoders = [d for d in STANDARD if recording.policies.allows(Decoder.parse(d))]
        listed = [decoders] if isinstance(decoders, str | Decoder) else list(decoders)
        if not listed:
            raise InputError("A sweep needs at least one decoder.")
        cases = [(decoder, mapping) for decoder in listed for mapping in self.mappings]
        if recording.policies.uncertain.any() or any(map(is_range, listed)):
            return sweep_frame([outcome_row(self.evaluate(*case)) for case in cases])
        resolved = [self.resolve(decoder) for decoder in listed]
        values = recording.measure(resolved)
        if self.observer:
            recording.remember(resolved, values)
            for case in cases:
                self.evaluate(*case)
        return sweep_frame(
            {
                "decoder": [decoder.id for decoder in resolved for _ in self.mappings],
                "mapping": list(self.mappings) * len(resolved),
                **{name: rows.ravel() for name, rows in values.items()},
            }
        )

    @logging_errors()
    def order_effect(
        self, mapping: str, first: str = "temp0.5", second: str = "topp0.8"
    ) -> Metric | Bounds:
        """The return of first+second minus that of second+first."""
        one, other = (
            self._outcome(f"{a}+{b}", mapping).expected_return
            for a, b in ((first, second), (second, first))
        )
        if isinstance(one, Bounds):
            return difference(one, other, "order_effect")
        return Metric(one - other, "order_effect")

    @logging_errors()
    def greedy_choices(self, mapping: str) -> dict[str, str]:
        """State id -> the action that greedy takes there."""
        recording, at = self._locate(mapping)
        if invalid := int(recording.policies.invalid[at].sum()):
            raise EvidenceError(
                f"{invalid:,} replies under {mapping} are invalid, and chose no action. Fix their "
                "format, or judge the bounds that `evaluate` gives."
            )
        chosen = recording.greedy_actions[at]
        log(Read("decoder", "greedy"))
        return {
            s: self.process.actions[a] for s, a in zip(self.process.states, chosen, strict=True)
        }

    @logging_errors()
    def return_range(self, decoders: str | DecoderRange, mapping: str) -> ReturnRange:
        """The worst and best return over a range such as "topp0.6..0.9"."""
        found: ReturnRange = self.evaluate(DecoderRange.parse(decoders), mapping).expected_return
        return found

    @logging_errors()
    def rounding_range(self, decoder: str | Decoder, mapping: str, steps: int = 1) -> RoundingRange:
        """The worst and best return if each logit moves by up to `steps` half-precision steps."""
        if not isinstance(steps, int) or not 0 <= steps <= _MAX_ROUNDING_STEPS:
            raise InputError(f"steps must be from 0 to {_MAX_ROUNDING_STEPS}; got {steps!r}.")
        recording, at = self._locate(mapping)
        decoder, policies = self.resolve(decoder), recording.policies
        policies.require_logits("A rounding range")
        _require_mask_first(decoder)
        self._outcome(decoder, mapping).expected_return  # noqa: B018 - refuses a task with no return
        choices = neighbours(policies.scores, half_dtype(self.provenance.get("dtype")), steps)
        choices = policies.penalised(decoder, choices, policies.token_ids)
        recorded = policies.decode(decoder)[at]
        return rounding_range(self.process, decoder, choices[at], policies.token_ids[at], recorded)

    def _locate(self, mapping: str) -> tuple[Recording, int]:
        """A recording that holds the mapping, and its place there."""
        spelled = str(mapping).upper().replace("-", "")
        if spelled not in self.mappings:
            raise InputError(f"No mapping {mapping!r}. There are: {', '.join(self.mappings[:24])}.")
        recording = self.recording([spelled])
        self._log_low_label_mass(recording, [spelled])
        return recording, recording.mappings.index(spelled)

    def _log_low_label_mass(self, recording: Recording, mappings: Sequence[str]) -> None:
        """A figure is a plain number, which carries no sources, so the run's log must know."""
        if low := low_label_mass(recording, mappings, self.min_label_mass):
            log(Blocker(f"In {recording.policies.subject}: {low.message}", REMEDY))

    @cached_property
    def _is_graded(self) -> bool:
        return is_graded(self.process)

    def _outcome(self, decoder: str | Decoder | DecoderRange, mapping: str) -> Outcome:
        recording, at = self._locate(mapping)
        process, policies, mapping = self.process, recording.policies, recording.mappings[at]
        outcome = partial(Outcome, process, on_read=partial(self._before_reading, mapping))
        if isinstance(decoder, DecoderRange) or is_range(decoder):
            span = DecoderRange.parse(str(decoder))
            log(Read("decoder", span.id))
            search = partial(RangeSearch, process, _range_ranking(policies, span, at), span)
            raw = point(self._outcome(RAW, mapping).expected_return)
            values = bounded_metrics(process, lambda weights: search(weights).run(), lambda: raw)
            return outcome(span.id, mapping, values, None, "it is a range")
        resolved = self.resolve(decoder)

        def single(metrics: Metrics, policy: Callable[[], Floats] | None, why: str) -> Outcome:
            if self._is_graded:
                metrics = with_questions(metrics, process, policies, resolved, at)
            return outcome(resolved.id, mapping, metrics, policy, why)

        if policies.uncertain[at]:
            bound = partial(bound_unknowns, process, policies, mapping=at)
            raw_bounds = (lambda: bound(RAW)(None)) if policies.allows(RAW) else None
            values = bounded_metrics(process, bound(resolved), raw_bounds)
            if not resolved.steps:
                values["return_shift"] = lambda: point(0, "return_shift")
            return single(values, None, "some answers are unknown")
        values = {n: partial(Metric, v[0, at], n) for n, v in recording.measured(resolved).items()}
        if recording.mappings != self.mappings and recording.shows_sensitivity:
            values["label_sensitivity"] = partial(self._sensitivity, resolved, mapping)
        why = (
            f"{policies.subject} does not hold it" if process.weights else "the task has no answers"
        )
        return single(values, lambda: policies.decode(resolved)[at], why)

    def _before_reading(self, mapping: str, metric: str) -> None:
        mappings = self.mappings if metric == "label_sensitivity" else [mapping]
        self._log_low_label_mass(self.recording(mappings), mappings)

    def _sensitivity(self, decoder: Decoder, mapping: str) -> Metric:
        self.recording()
        sensitivity: Metric = self.evaluate(decoder, mapping).label_sensitivity
        return sensitivity


def _range_ranking(policies: Policies, span: DecoderRange, at: int) -> Ranking:
    for decoder in (span.at(span.low), span.at(span.high)):
        _require_mask_first(decoder)
        policies.require(decoder)
    if policies.uncertain[at]:
        raise EvidenceError(
            f"The range {span} needs every label's score, but {policies.subject} has "
            "unknown ones. Raise top_logprobs, or audit single settings."
        )
    inner = span.at(span.low)
    scores = policies.penalised(inner, policies.token_scores, policies.token_ids)
    ids = policies.token_ids[at].repeat(policies.tokens_per_label, -1)
    return Ranking(scores[at], ids, inner.high_ids_first)


def _require_mask_first(decoder: Decoder) -> None:
    if not decoder.masks_first:
        raise EvidenceError(
            f"Ranges cover decoders that mask first, and {decoder} lets the whole vocabulary "
            "into its truncation. Declare its settings one by one."
        )
