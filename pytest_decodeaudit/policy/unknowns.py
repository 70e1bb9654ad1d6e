"""Worst and best cases over invalid replies and over labels that a top-n list left out."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..common.arrays import Bools, Floats
from ..common.measures import Bounds
from ..decoders.decoder import Decoder
from .boxes import extreme_returns, probability_box
from .policies import Policies, per_label
from .process import Process


def policy_box(
    process: Process, policies: Policies, decoder: Decoder, mapping: int
) -> tuple[Floats, Floats]:
    """(S, A): the least and the most probability that each action can have.

    An invalid reply may stand for any legal action; a missing label lies below its ceiling.
    """
    invalid, unknown = policies.invalid[mapping], policies.unknown[mapping].any(-1)
    known = policies.decode(decoder)[mapping]
    low, high = known.copy(), known.copy()
    low[unknown], high[unknown] = _box(policies, decoder, mapping, unknown)
    low[invalid], high[invalid] = 0, process.legal[invalid]
    return low, high


def bound_unknowns(
    process: Process, policies: Policies, decoder: Decoder, mapping: int
) -> Callable[[Mapping[str, float] | None], Bounds]:
    invalid, unknown = policies.invalid[mapping], policies.unknown[mapping].any(-1)
    low, high = policy_box(process, policies, decoder, mapping)
    remedies = []
    if invalid.any():
        remedies.append(f"{invalid.sum()} of {len(invalid)} replies are invalid: fix their format.")
    if unknown.any():
        remedies.append(f"{unknown.sum()} top-n lists miss a label: raise top_logprobs.")

    def bound(weights: Mapping[str, float] | None) -> Bounds:
        lower, upper = (
            float(extreme_returns(process, low.T[..., None], high.T[..., None], sign, weights)[0])
            for sign in (-1, 1)
        )
        method = "worst and best case over unknown answers"
        return Bounds("expected_return", lower, upper, method=method, remedy=" ".join(remedies))

    return bound


def _box(
    policies: Policies, decoder: Decoder, mapping: int, states: Bools
) -> tuple[Floats, Floats]:
    """Outer limits on each action's probability, in the states where a label is missing."""
    width, missing = policies.tokens_per_label, policies.unknown[mapping][states]
    lowest = policies.token_scores[mapping][states]
    highest = lowest.copy()
    highest[:, ::width][missing] = policies.arrays["ceilings"][mapping][states][missing]
    ids = policies.token_ids[mapping][states].repeat(width, -1)
    low, high = probability_box(
        decoder.steps, lowest, highest, -ids if decoder.high_ids_first else ids
    )
    count = missing.shape[-1]
    return per_label(low, count), per_label(high, count).clip(max=1)
