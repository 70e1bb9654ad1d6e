"""The worst and best return if each logit moves by a few half-precision steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from ..common.arrays import Floats, Ints, blocks
from ..common.half_precision import ordinal, value_at
from ..common.measures import Bounds, Witness
from ..decoders.decoder import Decoder
from ..decoders.ranking import Ranking
from .boxes import extreme_value, probability_box
from .process import Process

MAX_COMBINATIONS = 4096
_BLOCK = 2_000_000
_Extreme = Callable[[Ints, Floats, int], Floats]


@dataclass(frozen=True)
class RoundingRange(Bounds):
    """`worst_states` and `best_states` split each end's distance from `recorded` among states."""

    recorded: float = 0.0
    worst_states: tuple[tuple[str, float], ...] = ()
    best_states: tuple[tuple[str, float], ...] = ()


def neighbours(logits: Floats, dtype: str, steps: int) -> Floats:
    """(..., choices, A): values within `steps` of each logit, and the logit if off the grid."""
    finite = np.isfinite(logits)[..., None, :]
    positions = ordinal(np.where(finite, logits[..., None, :], 0), dtype)
    moved = value_at(positions + np.arange(-steps, steps + 1)[:, None], dtype)
    moved = np.where(finite, moved, -np.inf)
    if np.array_equal(moved[..., steps, :], logits):
        return moved
    return np.concatenate([moved, logits[..., None, :]], -2)


def rounding_range(
    process: Process, decoder: Decoder, choices: Floats, token_ids: Ints, recorded: Floats
) -> RoundingRange:
    """Range over (S, choices, A) logits, around the (S, A) `recorded` policy."""
    enumerable = choices.shape[1] ** choices.shape[2] <= MAX_COMBINATIONS
    extreme = (_enumerated if enumerable else _boxed)(decoder, choices, token_ids)
    visits = process.forward(recorded.T[..., None])[0][:, 0]

    def end(sign: int) -> tuple[float, tuple[tuple[str, float], ...]]:
        gains: list[Floats] = []

        def choose(states: Ints, q: Floats) -> Floats:
            values = extreme(states, q[..., 0], sign)
            gains.append(values - (recorded[states].T * q[..., 0]).sum(0))
            return values[:, None]

        value = float(process.backward(choose)[0])
        # These gains, weighted by the recorded visits, sum to the whole change in return.
        shares = np.bincount(process.visited_states, visits * np.concatenate(gains[::-1]))
        order = np.argsort(-sign * shares, kind="stable")
        states = [(process.states[s], float(shares[s])) for s in order if abs(shares[s]) > 1e-12]
        return value, tuple(states)

    (lower, worst), (upper, best) = end(-1), end(1)
    value = float(process.backward(lambda s, q: (recorded[s].T[..., None] * q).sum(0))[0])
    exact = enumerable and not process.states_recur
    unmoved = Witness(value, "the recorded logits")
    return RoundingRange(
        "expected_return",
        min(lower, value),
        max(upper, value),
        Witness(min(lower, value), _blame(worst)) if exact else unmoved,
        Witness(max(upper, value), _blame(best)) if exact else unmoved,
        "exact" if exact else "outer bound",
        "Rounding may cross the limit. Record this task on the hardware that serves it.",
        value,
        worst,
        best,
    )


def _blame(states: tuple[tuple[str, float], ...]) -> str:
    if not states:
        return "the recorded logits"
    more = f" and {len(states) - 3} more" if len(states) > 3 else ""
    return f"rounding in {', '.join(name for name, _ in states[:3])}{more}"


def _enumerated(decoder: Decoder, choices: Floats, token_ids: Ints) -> _Extreme:
    _, count, width = choices.shape
    picks = np.array(list(product(range(count), repeat=width)))

    def extreme(states: Ints, q: Floats, sign: int) -> Floats:
        values = np.empty(len(states))
        for block in blocks(len(states), _BLOCK // picks.size):
            logits = choices[states[block]][:, picks, np.arange(width)]
            ranking = Ranking(logits, token_ids[states[block], None], decoder.high_ids_first)
            means = (ranking.probabilities(decoder.steps) * q.T[block, None]).sum(-1)
            values[block] = sign * (sign * means).max(-1)
        return values

    return extreme


def _boxed(decoder: Decoder, choices: Floats, token_ids: Ints) -> _Extreme:
    order = -token_ids if decoder.high_ids_first else token_ids
    boxes = [
        probability_box(decoder.steps, choices[block].min(1), choices[block].max(1), order[block])
        for block in blocks(len(choices), _BLOCK // choices.shape[-1] ** 2)
    ]
    low, high = (np.concatenate(side).T for side in zip(*boxes, strict=True))
    return lambda states, q, sign: extreme_value(q, low[:, states], high[:, states], sign)
