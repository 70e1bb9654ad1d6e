"""Worst and best cases over invalid replies and over labels that a top-n list left out."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..common.measures import Bounds
from ..decoders.decoder import Decoder
from .boxes import extreme_returns, probability_box
from .policies import Policies
from .process import Process


def bound_unknowns(
    process: Process, policies: Policies, decoder: Decoder, mapping: int
) -> Callable[[Mapping[str, float] | None], Bounds]:
    """An invalid reply may stand for any legal action; a missing label lies below its ceiling."""
    invalid, unknown = policies.invalid[mapping], policies.unknown[mapping].any(-1)
    known = policies.decode(decoder)[mapping]
    low, high = known.copy(), known.copy()
    low[unknown], high[unknown] = probability_box(
        decoder.steps,
        policies.scores[mapping][unknown],
        policies.arrays["ceilings"][mapping][unknown],
        policies.token_ids[mapping][unknown] * (-1 if decoder.high_ids_first else 1),
    )
    low[invalid], high[invalid] = 0, process.legal[invalid]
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
