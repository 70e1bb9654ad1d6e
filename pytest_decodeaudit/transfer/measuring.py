"""Put a rate together from the draws, their outcomes and their weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Bools, Floats
from ..common.rows import prompt_text
from ..decoders.decoder import Decoder
from . import caveats
from .draws import Draws, Served
from .estimators import Method, Outcomes, estimate, estimator_for, screened_ess
from .intervals import BestCase
from .rate import Example, Rate, RowSums
from .weights import Weights, kish

_EXAMPLES = 3


@dataclass(frozen=True, eq=False)
class Weighed:
    """Draws, with their weights for one target."""

    target: Decoder
    draws: Draws
    weights: Weights
    notes: Sequence[str] = ()
    objection: str = ""


def measure(
    name: str,
    weighed: Weighed,
    served: Served,
    outcomes: Outcomes,
    notes: Sequence[str],
    unread: Bools,
) -> Rate:
    target, draws, weights = weighed.target, weighed.draws, weighed.weights
    value = estimate(outcomes, weights)
    method = Method.NOTHING_COUNTS if value is None else _method(target, draws)
    counted = weights.values * outcomes.among
    weighted_events = counted * outcomes.values
    by_row = _sum_by_row(draws, counted, weighted_events)
    return Rate(
        name=name,
        decoder=target.id,
        method=method,
        estimator=estimator_for(method, outcomes, weights),
        estimate=value if weights.supported else None,
        plain_estimate=float(weighted_events.mean()) if outcomes.among.all() else value or 0.0,
        events=int(np.count_nonzero(weighted_events)),
        draws=len(draws),
        ess=screened_ess(method, outcomes, weights, len(draws.decoders)),
        measured_ess=kish(counted),
        predicted_ess=weights.predicted_ess,
        decodeshift_ess=weights.decodeshift_ess,
        supported=weights.supported,
        missing_mass=weights.missing_mass,
        objection=weighed.objection,
        notes=(*notes, *weighed.notes),
        worst_prompts=_worst_prompts(draws, by_row, weighted_events),
        unfinished=0.0 if draws.cut is None else float(draws.cut.mean()),
        unknown=int(outcomes.unknown.sum()),
        unread=int((unread & outcomes.unknown).sum()),
        coverage=caveats.coverage(draws, served, outcomes.unknown, unread),
        in_pool=any(map(target.same_distribution, draws.decoders)),
        by_row=by_row,
    )


def planned(name: str, target: Decoder, count: int) -> Rate:
    """The best that `count` draws could show. No real sample does better."""
    ess = math.inf if target.is_greedy else count
    return Rate(
        name, target.id, Method.PLANNED, BestCase(count), 0, 0, 0, count, ess, ess, ess, ess
    )


def _method(target: Decoder, draws: Draws) -> Method:
    if target.is_greedy:
        return Method.EXACT
    return Method.DIRECT if draws.are_from(target) else Method.REWEIGHTED


def _sum_by_row(draws: Draws, counted: Floats, weighted_events: Floats) -> RowSums:
    indices, group = np.unique(draws.prompt_index, return_inverse=True)
    sums = (np.bincount(group, one).astype(float) for one in (counted, weighted_events))
    return RowSums(indices, *sums)


def _worst_prompts(draws: Draws, by_row: RowSums, weighted_events: Floats) -> tuple[Example, ...]:
    examples = []
    worst = np.argsort(-by_row.values, kind="stable")
    for at in worst[: min(_EXAMPLES, np.count_nonzero(by_row.values))]:
        index = int(by_row.prompt_index[at])
        draw = int(np.argmax(weighted_events * (draws.prompt_index == index)))
        prompt = completion = ""
        if draws.rows is not None:
            prompt, completion = prompt_text(draws.rows[index].prompt), draws.served().answers[draw]
        share, pointer = float(by_row.values[at] / by_row.weights[at]), draws.pointer(draw)
        examples.append(Example(index, share, prompt, completion, pointer.path, pointer.prompt_key))
    return tuple(examples)
