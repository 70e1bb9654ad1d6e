"""A model's readings bound to their environment: the questions that a trace answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.arrays import Floats, Ints, blocks
from ..common.half_precision import half_dtype
from ..common.measures import Bounds, Metric
from ..common.origin import Origin
from ..decoders.decoder import GREEDY, RAW, STANDARD, Decoder
from ..decoders.ranges import DecoderRange
from ..decoders.ranking import Ranking
from ..decoders.shipped import is_range, resolve
from ..errors import EvidenceError, InputError
from .mappings import label_positions
from .metrics import NEED_RAW, NEED_WEIGHTS, Evaluator
from .outcome import Outcome, bounded_metrics, difference, point
from .policies import Policies
from .process import Process
from .ranges import RangeSearch, ReturnRange
from .readings import Readings
from .rounding import RoundingRange, neighbours, rounding_range
from .sweep import outcome_row, sweep_frame
from .unknowns import bound_unknowns

if TYPE_CHECKING:
    import pandas as pd

_BLOCK = 1_000_000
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
        self.process, self.mappings, self.labels = process, mappings, labels
        self.states, self.actions = process.states, process.actions
        self.readings, self.provenance = readings, dict(provenance)
        subject = f"the trace of {provenance.get('source', 'this model')} on {process.name}"
        self.policies = Policies(readings, len(mappings), subject)
        # The plugin sets this to hear of each outcome that a test looks at.
        self.observer: Callable[[Outcome], None] | None = None
        self.origin = Origin()
        self._measured: dict[Decoder, dict[str, Floats]] = {}

    def __repr__(self) -> str:
        return f"<{self.policies.subject}>"

    @property
    def optimal_return(self) -> float:
        return self.process.optimal_return

    @property
    def uniform_return(self) -> float:
        return self.process.uniform_return

    def resolve(self, decoder: str | Decoder) -> Decoder:
        return resolve(decoder, self.provenance.get("generation_config"))

    def evaluate(self, decoder: str | Decoder | DecoderRange, mapping: str) -> Outcome:
        """The exact outcome of a decoder, or the worst and best case of a range of them."""
        outcome = self._outcome(decoder, self._index(mapping))
        if self.observer:
            self.observer(outcome)
        return outcome

    def sweep(self, decoders: Iterable[str | Decoder] | None = None) -> pd.DataFrame:
        """One row of metrics per decoder and mapping. The default is the standard eleven."""
        if decoders is None:
            decoders = [d for d in STANDARD if self.policies.allows(Decoder.parse(d))]
        listed = [decoders] if isinstance(decoders, str | Decoder) else list(decoders)
        if not listed:
            raise InputError("A sweep needs at least one decoder.")
        cases = [(decoder, mapping) for decoder in listed for mapping in self.mappings]
        if self.policies.uncertain.any() or any(map(is_range, listed)):
            return sweep_frame([outcome_row(self.evaluate(*case)) for case in cases])
        resolved = [self.resolve(decoder) for decoder in listed]
        values = self._measure(resolved)
        if self.observer:
            for at, decoder in enumerate(resolved):
                self._measured.setdefault(decoder, {n: v[at : at + 1] for n, v in values.items()})
            for case in cases:
                self.evaluate(*case)
        return sweep_frame(
            {
                "decoder": [decoder.id for decoder in resolved for _ in self.mappings],
                "mapping": list(self.mappings) * len(resolved),
                **{name: rows.ravel() for name, rows in values.items()},
            }
        )

    def order_effect(
        self, mapping: str, first: str = "temp0.5", second: str = "topp0.8"
    ) -> Metric | Bounds:
        """The return of first+second minus that of second+first."""
        one, other = (
            self._outcome(f"{a}+{b}", self._index(mapping)).expected_return
            for a, b in ((first, second), (second, first))
        )
        if isinstance(one, Bounds):
            return difference(one, other, "order_effect")
        return Metric(one - other, "order_effect")

    def greedy_choices(self, mapping: str) -> dict[str, str]:
        """State id -> the action that greedy takes there."""
        chosen = self._greedy_actions[self._index(mapping)]
        return {
            s: self.process.actions[a] for s, a in zip(self.process.states, chosen, strict=True)
        }

    def return_range(self, decoders: str | DecoderRange, mapping: str) -> ReturnRange:
        """The worst and best return over a range such as "topp0.6..0.9"."""
        found: ReturnRange = self.evaluate(DecoderRange.parse(decoders), mapping).expected_return
        return found

    def rounding_range(self, decoder: str | Decoder, mapping: str, steps: int = 1) -> RoundingRange:
        """The worst and best return if each logit moves by up to `steps` half-precision steps."""
        if not isinstance(steps, int) or not 0 <= steps <= _MAX_ROUNDING_STEPS:
            raise InputError(f"steps must be from 0 to {_MAX_ROUNDING_STEPS}; got {steps!r}.")
        decoder, at, policies = self.resolve(decoder), self._index(mapping), self.policies
        policies.require_logits("A rounding range")
        _require_mask_first(decoder)
        self._outcome(decoder, at).expected_return  # noqa: B018 - refuses a task with no return
        choices = neighbours(policies.scores, half_dtype(self.provenance.get("dtype")), steps)
        choices = policies.penalised(decoder, choices, policies.token_ids)
        recorded = policies.decode(decoder)[at]
        return rounding_range(self.process, decoder, choices[at], policies.token_ids[at], recorded)

    def _index(self, mapping: str) -> int:
        spelled = str(mapping).upper().replace("-", "")
        if spelled not in self.mappings:
            raise InputError(f"No mapping {mapping!r}. There are: {', '.join(self.mappings[:24])}.")
        return self.mappings.index(spelled)

    def _outcome(self, decoder: str | Decoder | DecoderRange, at: int) -> Outcome:
        process, policies, mapping = self.process, self.policies, self.mappings[at]
        if isinstance(decoder, DecoderRange) or is_range(decoder):
            span = DecoderRange.parse(str(decoder))
            search = partial(RangeSearch, process, self._range_ranking(span, at), span)
            raw = point(self._outcome(RAW, at).expected_return)
            values = bounded_metrics(process, lambda weights: search(weights).run(), lambda: raw)
            return Outcome(process, span.id, mapping, values, None, "it is a range")
        resolved = self.resolve(decoder)
        if policies.uncertain[at]:
            bound = partial(bound_unknowns, process, policies, mapping=at)
            raw_bounds = (lambda: bound(RAW)(None)) if policies.allows(RAW) else None
            values = bounded_metrics(process, bound(resolved), raw_bounds)
            if not resolved.steps:
                values["return_shift"] = lambda: point(0, "return_shift")
            return Outcome(process, resolved.id, mapping, values, None, "some answers are unknown")
        if resolved not in self._measured:
            self._measured[resolved] = self._measure([resolved])
        values = {n: partial(Metric, v[0, at], n) for n, v in self._measured[resolved].items()}
        return Outcome(
            process,
            resolved.id,
            mapping,
            values,
            lambda: policies.decode(resolved)[at],
            f"{policies.subject} does not hold it"
            if process.weights
            else "the task has no answers",
        )

    def _range_ranking(self, span: DecoderRange, at: int) -> Ranking:
        policies = self.policies
        for decoder in (span.at(span.low), span.at(span.high)):
            _require_mask_first(decoder)
            policies.require(decoder)
        if policies.uncertain[at]:
            raise EvidenceError(
                f"The range {span} needs every label's score, but {policies.subject} has "
                "unknown ones. Raise top_logprobs, or audit single settings."
            )
        inner = span.at(span.low)
        scores = policies.penalised(inner, policies.scores, policies.token_ids)
        return Ranking(scores[at], policies.token_ids[at], inner.high_ids_first)

    @cached_property
    def _evaluator(self) -> Evaluator:
        raw = self.policies.ranking(GREEDY).probabilities(())
        return Evaluator(self.process, np.ascontiguousarray(raw.T))

    @cached_property
    def _greedy_actions(self) -> Ints:
        return np.asarray(self.policies.decode(GREEDY).argmax(-1))

    @cached_property
    def _per_mapping(self) -> dict[str, Any]:
        count = len(self.mappings)
        positions = np.array([label_positions(mapping) for mapping in self.mappings])
        chosen = np.take_along_axis(positions, self._greedy_actions, 1)
        tokens = np.fromiter(map(len, self.readings.input_ids), int).reshape(-1, count)
        gaps = self.policies.ranking(GREEDY).sorted_gaps
        return self._evaluator.describe(self.policies.arrays, gaps) | {
            "raw_dominant_label_fraction": np.array(
                [np.bincount(c).max() / len(c) for c in chosen]
            ),
            "input_tokens": tokens.sum(0),
        }

    def _measure(self, decoders: list[Decoder]) -> dict[str, Floats]:
        """Metric -> (decoders, mappings) values."""
        policies = self.policies
        parts = [
            self._evaluator.measure(np.stack([policies.decode(d).T for d in decoders[block]], 2))
            for block in blocks(len(decoders), _BLOCK // policies.scores.size)
        ]
        values = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        values |= {n: v[None].repeat(len(decoders), 0) for n, v in self._per_mapping.items()}
        values["engine_tie_state_count"] = np.array([policies.tied_states(d) for d in decoders])
        withheld = {
            *(() if policies.allows(RAW) else NEED_RAW),
            *(() if self.process.weights else NEED_WEIGHTS),
            *(["label_sensitivity"] if policies.uncertain.any() else ()),
        }
        return {name: rows for name, rows in values.items() if name not in withheld}


def _require_mask_first(decoder: Decoder) -> None:
    if not decoder.masks_first:
        raise EvidenceError(
            f"Ranges cover decoders that mask first, and {decoder} lets the whole vocabulary "
            "into its truncation. Declare its settings one by one."
        )
