"""Let the accuracy of a `choices` task tell a check about its single questions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ..common.arrays import Floats
from ..common.measures import Bounds, Metric, PerQuestion
from ..decoders.decoder import Decoder
from .policies import Policies
from .process import Process
from .unknowns import policy_box

Metrics = Mapping[str, Callable[[], Metric | Bounds]]


def is_graded(process: Process) -> bool:
    """Whether it is a list of questions, each with a right answer."""
    if process.horizon != 1 or dict(process.weights) != {"accuracy": 1}:
        return False
    right = process.amounts[process.outcomes.index("accuracy")]
    return bool(np.ptp(process.start) == 0 and np.isin(right, (0, 1)).all())


def with_questions(
    metrics: Metrics,
    process: Process,
    policies: Policies,
    decoder: Decoder,
    mapping: int,
    population: bool,
) -> Metrics:
    chances = partial(_chances, process, policies, decoder, mapping)

    def described(name: str) -> Metric | Bounds:
        value = metrics[name]()
        questions = PerQuestion(
            process.states, process.digest, decoder.id, decoder.is_greedy, population, chances
        )
        if isinstance(value, Bounds):
            return replace(value, per_question=questions)
        value.per_question = questions
        return value

    return {**metrics, **{n: partial(described, n) for n in ("expected_return", "accuracy")}}


def _chances(process: Process, policies: Policies, decoder: Decoder, mapping: int) -> Floats:
    right = process.amounts[process.outcomes.index("accuracy")].T
    if policies.uncertain[mapping]:
        box = policy_box(process, policies, decoder, mapping)
    else:
        box = (policies.decode(decoder)[mapping],) * 2
    return np.stack([(policy * right).sum(-1).clip(0, 1) for policy in box])
