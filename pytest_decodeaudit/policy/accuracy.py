"""The accuracy of a `choices` task, question by question, and beyond its questions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ..common.arrays import Floats
from ..common.measures import Bounds, Metric, PerQuestion
from ..common.reasons import Code
from ..common.rows import Fields, Row
from ..decoders.decoder import Decoder
from ..estimation.direct import direct_estimate
from ..estimation.matching import RowSet
from ..estimation.query import Answered, Measure
from ..estimation.rate import Rate
from ..scoring.scores import Scores
from .policies import Policies
from .process import Process
from .unknowns import policy_box

ACCURACIES = ("expected_return", "accuracy")
Metrics = Mapping[str, Callable[[], Metric | Bounds]]


def is_graded(process: Process) -> bool:
    """Whether it is a list of questions, each with a right answer."""
    if process.horizon != 1 or dict(process.weights) != {"accuracy": 1}:
        return False
    right = process.amounts[process.outcomes.index("accuracy")]
    return bool(np.ptp(process.start) == 0 and np.isin(right, (0, 1)).all())


def with_questions(
    metrics: Metrics, process: Process, policies: Policies, decoder: Decoder, mapping: int
) -> Metrics:
    chances = partial(_chances, process, policies, decoder, mapping)

    def described(name: str) -> Metric | Bounds:
        value, questions = metrics[name](), PerQuestion(process.states, process.digest, chances)
        if isinstance(value, Bounds):
            return replace(value, per_question=questions)
        value.per_question = questions
        return value

    return {**metrics, **{name: partial(described, name) for name in ACCURACIES}}


def of_the_population(name: str, questions: PerQuestion, decoder: Decoder) -> Rate:
    """Each question is one score. The estimate takes an unknown answer halfway."""
    least, most = questions.chances()
    numbers = np.arange(len(least))
    scores = Scores(
        numbers,
        np.stack([(least + most) / 2, least, most]),
        np.ones(len(least), bool),
        is_yes_or_no=decoder.is_greedy and bool(np.isin([least, most], (0, 1)).all()),
        population=True,
    )
    rows = [Row(one, f"{one} of {questions.key:.16}", Fields(id=one)) for one in questions.ids]
    unknown = int(scores.unknown.sum())
    estimate = replace(
        direct_estimate(scores, len(rows)),
        basis=(Code.QUESTIONS(questions=len(rows)),),
        notes=(Code.UNKNOWN_ANSWERS(unknown=unknown),) if unknown else (),
    )
    measure = Measure(name, name, decoder.id, population=True)
    return Rate(Answered(measure, RowSet(numbers, rows), estimate))


def _chances(process: Process, policies: Policies, decoder: Decoder, mapping: int) -> Floats:
    right = process.amounts[process.outcomes.index("accuracy")].T
    if policies.uncertain[mapping]:
        box = policy_box(process, policies, decoder, mapping)
    else:
        box = (policies.decode(decoder)[mapping],) * 2
    return np.stack([(policy * right).sum(-1).clip(0, 1) for policy in box])
