"""A model's readings under some mappings of a task, and the figures that follow from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..common.arrays import Floats, Ints, blocks
from ..common.provenance import Origin
from ..decoders.decoder import GREEDY, RAW, Decoder
from .mappings import BY_LABEL, Arrangement
from .metrics import NEED_RAW, NEED_WEIGHTS, Evaluator
from .policies import Policies, per_label
from .process import Process
from .readings import Readings

_BLOCK = 1_000_000


@dataclass(eq=False)
class Recording:
    process: Process
    mappings: tuple[str, ...]
    labels: tuple[str, ...]
    readings: Readings
    provenance: dict[str, Any]
    arrangement: Arrangement = BY_LABEL
    is_whole: bool = True  # whether it holds every mapping of its task
    runs: dict[str, str] = field(default_factory=dict)  # the run that recorded each mapping
    origin: Origin = field(default_factory=Origin)
    _measured: dict[Decoder, dict[str, Floats]] = field(default_factory=dict, init=False)

    def holding(self, mappings: Sequence[str]) -> Recording:
        """As the source of a trace, it has all that the trace can ask for."""
        return self

    @cached_property
    def policies(self) -> Policies:
        source = self.provenance.get("source", "this model")
        subject = f"the trace of {source} on {self.process.name}"
        return Policies(self.readings, len(self.mappings), subject)

    @cached_property
    def label_mass(self) -> np.ma.MaskedArray[Any, Any] | None:
        """(M, S) probabilities that the reply begins with a label. Invalid replies are masked."""
        policies = self.policies
        mass = policies.arrays.get("label_mass")
        if mass is None and self.readings.readout == "logprobs":
            mass = np.exp(policies.scores).sum(-1)
        if mass is None or policies.invalid.all():
            return None
        return np.ma.masked_array(mass, policies.invalid)

    @cached_property
    def label_positions(self) -> Ints:
        """(M, S, A): the position of each action's label among the task's labels."""
        count = len(self.process.states)
        return np.stack([self.arrangement.positions(mapping, count) for mapping in self.mappings])

    @cached_property
    def greedy_actions(self) -> Ints:
        return np.asarray(self.policies.decode(GREEDY).argmax(-1))

    @property
    def shows_sensitivity(self) -> bool:
        """Whether all mappings together would give a `label_sensitivity`, as far as these tell."""
        varied = self.arrangement.varied(len(self.process.states))
        return bool(varied.any() and not self.policies.uncertain.any())

    def measured(self, decoder: Decoder) -> dict[str, Floats]:
        """Metric -> (1, mappings) values."""
        if decoder not in self._measured:
            self._measured[decoder] = self.measure([decoder])
        return self._measured[decoder]

    def remember(self, decoders: Sequence[Decoder], values: Mapping[str, Floats]) -> None:
        for at, decoder in enumerate(decoders):
            self._measured.setdefault(decoder, {n: v[at : at + 1] for n, v in values.items()})

    def measure(self, decoders: Sequence[Decoder]) -> dict[str, Floats]:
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
            *(() if self.is_whole and self.shows_sensitivity else ["label_sensitivity"]),
        }
        return {name: rows for name, rows in values.items() if name not in withheld}

    @cached_property
    def _evaluator(self) -> Evaluator:
        process = self.process
        raw = per_label(self.policies.ranking(GREEDY).probabilities(()), len(process.actions))
        varied = self.arrangement.varied(len(process.states))
        return Evaluator(process, np.ascontiguousarray(raw.T), varied)

    @cached_property
    def _per_mapping(self) -> dict[str, Any]:
        count = len(self.mappings)
        chosen = np.take_along_axis(self.label_positions, self.greedy_actions[..., None], -1)
        tokens = np.fromiter(map(len, self.readings.input_ids), int).reshape(-1, count)
        gaps = self.policies.ranking(GREEDY).sorted_gaps
        return self._evaluator.describe(self.policies.arrays, gaps) | {
            "raw_dominant_label_fraction": np.array(
                [np.bincount(labels).max() / len(labels) for labels in chosen[..., 0]]
            ),
            "input_tokens": tokens.sum(0),
        }
