"""Bounds on a return when each logit, or each probability, is known only within an interval."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..decoders.steps import MinP, Step, Temperature, TopK, TopP
from .process import Process


def probability_box(
    steps: Sequence[Step], low: Floats, high: Floats, tie_order: Ints
) -> tuple[Floats, Floats]:
    """Outer limits on each probability, for (..., A) logits anywhere in [low, high]."""
    live = high > -np.inf
    low, high = np.where(live, low, 0), np.where(live, high, 0)
    # In each (..., a, b) array, b is a rival of a, and least <= z_b - z_a <= most.
    rival = live[..., None, :] & ~np.eye(live.shape[-1], dtype=bool)
    least, most = low[..., None, :] - high[..., None], high[..., None, :] - low[..., None]
    wins_tie = tie_order[..., None, :] < tie_order[..., None]
    surely_above = rival & ((least > 0) | ((least == 0) & wins_tie))
    maybe_above = rival & ((most > 0) | ((most == 0) & wins_tie))
    sure, maybe, inverse_temp = live.copy(), live.copy(), 1.0

    def weight(gaps: Floats, among: Bools) -> Floats:
        with np.errstate(over="ignore"):
            total: Floats = np.where(rival & among, np.exp(inverse_temp * gaps), 0).sum(-1)
        return total

    for step in steps:
        if isinstance(step, Temperature):
            inverse_temp /= step.value
        elif isinstance(step, MinP):
            sure &= ~(rival & (-inverse_temp * most < step.log_threshold)).any(-1)
            maybe &= ~(rival & (-inverse_temp * least < step.log_threshold)).any(-1)
        elif isinstance(step, TopP):
            odds = step.threshold / max(1 - step.threshold, 1e-300)
            least_below = 1 + weight(least, sure[..., None, :] & ~maybe_above)
            most_below = 1 + weight(most, maybe[..., None, :] & ~surely_above)
            sure &= weight(most, maybe_above) < odds * least_below
            maybe &= (weight(least, surely_above) < odds * most_below) | np.isinf(most_below)
        elif isinstance(step, TopK) and step.keeps_ties:
            sure &= (rival & (most > 0)).sum(-1) < step.value
            maybe &= (rival & (least > 0)).sum(-1) < step.value
        else:
            count = step.value if isinstance(step, TopK) else 1
            sure &= maybe_above.sum(-1) < count
            maybe &= surely_above.sum(-1) < count
    return (
        sure / (1 + weight(most, maybe[..., None, :])),
        maybe / (1 + weight(least, sure[..., None, :])),
    )


def extreme_value(q: Floats, low: Floats, high: Floats, sign: int) -> Floats:
    """The largest (sign 1) or smallest (-1) mean of q, over axis 0, that the limits allow."""
    order = np.argsort(-sign * q, 0)
    room = np.take_along_axis(high - low, order, 0)
    spare = np.clip(1 - low.sum(0) - (room.cumsum(0) - room), 0, room)
    value: Floats = (low * q).sum(0) + (spare * np.take_along_axis(q, order, 0)).sum(0)
    return value


def extreme_returns(
    process: Process, low: Floats, high: Floats, sign: int, weights: Mapping[str, float] | None
) -> Floats:
    """(B,) worst or best returns over all policies inside (A, S, B) limits."""
    return process.backward(
        lambda states, q: extreme_value(q, low[:, states], high[:, states], sign),
        low.shape[-1],
        weights,
    )
