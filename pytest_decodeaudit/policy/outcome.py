"""What one decoder achieves under one mapping."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.arrays import Floats
from ..common.current_run import logging_errors
from ..common.measures import Bounds, Metric, Witness
from ..errors import EvidenceError
from .metrics import METRICS, outcome_columns
from .process import Process

if TYPE_CHECKING:
    import pandas as pd


class Outcome:
    """Each metric is an attribute: a float where it is exact, and otherwise `Bounds`.

    "Weighted" means averaged over the raw policy's expected visits. An action is optimal within
    1e-12 of the best Q-value. Logs are natural. A metric that the evidence lacks raises.

    - expected_return, expected_steps; task_<ending>; and each amount by its name, such as accuracy
    - return_shift: the return minus the raw policy's
    - optimal_return; optimality_gap: that minus the return
    - optimal_action_censor_rate: weighted share of states where no optimal action has a chance
    - mean_optimal_action_probability: weighted
    - total_variation, jensen_shannon, kl_decoded_raw: weighted, decoded against raw
    - censored_raw_mass: weighted raw mass on the actions that the decoder removes
    - mean_state_occupancy_tv: between the raw and decoded state distributions, endings included,
      averaged over rounds
    - label_sensitivity: weighted total variation from the mean policy over mappings
    - raw_dominant_label_fraction: share of states whose greedy choice has the most chosen label
    - mean_valid_action_mass: weighted label mass
    - mean_best_valid_token_rank: the best label's weighted rank, from 1
    - occupancy_weighted_logit_tie_rate, raw_logit_tie_state_count: states with two equal logits
    - engine_tie_state_count: states whose policy rests on a tie that the engine leaves open
    - input_tokens: in this mapping's prompts

    `metrics` has them all. `policy`, `occupancy` and `terminal_probabilities` are by state, by
    round and by ending.
    """

    def __init__(
        self,
        process: Process,
        decoder: str,
        mapping: str,
        values: Mapping[str, Callable[[], Metric | Bounds]],
        policy: Callable[[], Floats] | None,
        why_limited: str,
        on_read: Callable[[str], None],
    ) -> None:
        self.decoder, self.mapping = decoder, mapping
        self._process, self._values, self._policy = process, values, policy
        self._why_limited, self._on_read = why_limited, on_read
        self._known: dict[str, Metric | Bounds] = {}
        # An environment's own amount of such a name goes before ours.
        for name in {"occupancy", "policy"} & values.keys():
            self.__dict__[name] = self.peek(name)

    def peek(self, name: str) -> Metric | Bounds:
        """A metric for a report, which unlike a test rests no check on it."""
        if name not in self._known:
            self._known[name] = self._values[name]()
        return self._known[name]

    def _read(self, name: str) -> Metric | Bounds:
        self._on_read(name)
        return self.peek(name)

    @logging_errors()
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._values:
            return self._read(name)
        if name in METRICS:
            raise self._unavailable(name)
        raise AttributeError(f"No metric {name!r}. There are: {', '.join(self._values)}.")

    def has(self, name: str) -> bool:
        return name in self._values

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._values]

    def __repr__(self) -> str:
        return f"<Outcome of {self.decoder} under {self.mapping}>"

    def _unavailable(self, name: str) -> EvidenceError:
        return EvidenceError(
            f"{name} is not known for {self.decoder}: {self._why_limited}. "
            f"Judge one of {', '.join(self._values)}."
        )

    @property
    def metrics(self) -> dict[str, Metric | Bounds]:
        return {name: self._read(name) for name in self._values}

    @property
    def terminal_probabilities(self) -> dict[str, Metric | Bounds]:
        return {name: getattr(self, f"task_{name}") for name in self._process.endings}

    @cached_property
    def policy(self) -> dict[str, dict[str, float]]:
        """State id -> action -> probability."""
        rows = zip(self._process.states, self._exact_policy("policy").tolist(), strict=True)
        return {state: dict(zip(self._process.actions, row, strict=True)) for state, row in rows}

    @cached_property
    def occupancy(self) -> list[dict[str, float]]:
        """For each round, the probability of deciding in each state."""
        process = self._process
        visits = iter(
            process.forward(self._exact_policy("occupancy").T[..., None])[0][:, 0].tolist()
        )
        return [{process.states[s]: next(visits) for s in stage.states} for stage in process.rounds]

    @logging_errors()
    def _exact_policy(self, purpose: str) -> Floats:
        if self._policy is None:
            raise self._unavailable(purpose)
        return np.asarray(self._policy())


def bounded_metrics(
    process: Process,
    bound: Callable[[Mapping[str, float] | None], Bounds],
    raw_return: Callable[[], Bounds] | None,
) -> dict[str, Callable[[], Metric | Bounds]]:
    """The metrics that follow from `bound(weights)`, which bounds any weighted sum of outcomes."""
    returns = bound(None)
    optimum = process.optimal_return
    values: dict[str, Callable[[], Metric | Bounds]] = {
        "expected_return": lambda: returns,
        "optimal_return": lambda: Metric(optimum, "optimal_return"),
        "optimality_gap": lambda: difference(point(optimum), returns, "optimality_gap"),
    }
    if raw_return is not None:
        values["return_shift"] = lambda: difference(returns, raw_return(), "return_shift")

    def single(column: str, outcome: str) -> Callable[[], Bounds]:
        return lambda: replace(bound({outcome: 1.0}), name=column)

    values = values if process.weights else {}
    return values | {c: single(c, outcome) for c, outcome in outcome_columns(process).items()}


def point(value: float, name: str = "value") -> Bounds:
    reached = Witness(float(value), "")
    return Bounds(name, reached.value, reached.value, reached, reached, "exact")


def difference(left: Bounds, right: Bounds, name: str) -> Bounds:
    """Bounds on left - right. A witness survives only if the other side is a single value."""

    def subtract(a: Witness | None, b: Witness | None) -> Witness | None:
        if a is None or b is None or (left.lower < left.upper and right.lower < right.upper):
            return None
        return Witness(a.value - b.value, a.setting or b.setting)

    lowest, highest = subtract(left.lowest, right.highest), subtract(left.highest, right.lowest)
    method = left.method if right.method == "exact" else right.method
    return Bounds(
        name,
        left.lower - right.upper,
        left.upper - right.lower,
        lowest,
        highest,
        method if lowest else "outer bound",
        left.remedy or right.remedy,
    )


def outcome_row(outcome: Outcome) -> dict[str, Any]:
    """Plain values. A metric that is only bounded becomes <name>_lower and <name>_upper."""
    row: dict[str, Any] = {"decoder": outcome.decoder, "mapping": outcome.mapping}
    for name, value in outcome.metrics.items():
        if isinstance(value, Bounds):
            row |= {f"{name}_lower": value.lower, f"{name}_upper": value.upper}
        else:
            row[name] = float(value)
    return row


def sweep_frame(table: dict[str, Any] | list[dict[str, Any]]) -> pd.DataFrame:
    # Importing pandas takes longer than most audits, so only a sweep pays for it.
    import pandas as pd

    return pd.DataFrame(table, copy=False)
