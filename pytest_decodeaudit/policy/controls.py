"""Traces made up from an environment's optimum, whose answers are known beforehand."""

from __future__ import annotations

import numpy as np

from .readings import Reading, Readings
from .task import PolicyTask
from .trace import Trace


def synthetic_trace(task: PolicyTask, margin: float) -> Trace:
    """The first optimal action gets the logit `margin`; the others, in order, 0, -margin, ...

    A state that recurs takes the optimum of the round in which it is first met.
    """
    process = task.process
    _, first_met = np.unique(process.visited_states, return_index=True)
    readings = []
    for legal, optimal in zip(process.legal, process.optimal_actions.T[first_met], strict=True):
        scores = [-margin * place for place in range(legal.sum() - 1)]
        scores.insert(int(optimal[legal].argmax()), margin)
        readings.append(
            Reading("", "logits", scores, vocabulary={"label_mass": 1, "label_rank": 1})
        )
    provenance = {"source": f"a synthetic control with margin {margin}"}
    packed = Readings.pack(readings, process.legal)
    return Trace(process, task.mappings[:1], task.labels, packed, provenance)
