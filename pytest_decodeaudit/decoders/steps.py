"""The steps of a decoder, and where they cut a ranked list of tokens.

Temperature keeps the ranking and every other step keeps a prefix of it, so any chain of steps
comes down to one prefix length and one inverse temperature. `cut` finds them for numpy arrays
and for torch tensors alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

EQUAL_WITHIN = 1e-12


def spell(value: float) -> str:
    """The shortest exact spelling of a setting. It never holds "+", which joins steps."""
    return str(int(value)) if value == int(value) else repr(float(value))


@dataclass(frozen=True)
class Greedy:
    def __str__(self) -> str:
        return "greedy"


@dataclass(frozen=True)
class Temperature:
    value: float

    def __str__(self) -> str:
        return f"temp{spell(self.value)}"


@dataclass(frozen=True)
class TopK:
    value: int
    keeps_ties: bool = True

    def __str__(self) -> str:
        return f"topk{self.value}" + ("" if self.keeps_ties else " (exactly k)")


@dataclass(frozen=True)
class TopP:
    value: float
    strict: bool = False
    high_ids_first: bool = False

    def __str__(self) -> str:
        return f"topp{spell(self.value)}" + (" (mass > p)" if self.strict else "")

    @property
    def threshold(self) -> float:
        """A token stays while the share of mass ranked above it is below this."""
        if self.strict:
            return self.value + EQUAL_WITHIN
        return max(self.value - EQUAL_WITHIN, 1e-300)


@dataclass(frozen=True)
class MinP:
    value: float

    def __str__(self) -> str:
        return f"minp{spell(self.value)}"

    @property
    def log_threshold(self) -> float:
        return math.log(self.value) - EQUAL_WITHIN


Step = Greedy | Temperature | TopK | TopP | MinP


def effective(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Drop steps that change nothing, so that equal distributions have equal steps."""
    if Greedy() in steps:
        return (Greedy(),)
    off = ((Temperature, 1), (TopP, 1), (MinP, 0))
    return tuple(s for s in steps if isinstance(s, Greedy) or (type(s), s.value) not in off)


def inverse_temperature(steps: Sequence[Step]) -> float:
    return 1 / math.prod(step.value for step in steps if isinstance(step, Temperature))


def signature(steps: Sequence[Step]) -> object:
    """Equal for chains that differ only at ties, or in an order that does not matter.

    Top-k is the same wherever it stands. Min-p depends on the temperature before it, and top-p on
    that and on the cuts before it.
    """
    cuts: frozenset[object] = frozenset()
    for at, step in enumerate(steps):
        if isinstance(step, Greedy) or (isinstance(step, TopK) and step.value == 1):
            return Greedy()
        inverse_temp = inverse_temperature(steps[:at])
        if isinstance(step, TopK):
            cuts |= {(TopK, step.value)}
        elif isinstance(step, MinP):
            cuts |= {(MinP, step.value, inverse_temp)}
        elif isinstance(step, TopP):
            cuts |= {(TopP, step.value, inverse_temp, cuts)}
    return cuts, inverse_temperature(steps)


def cut(
    steps: Sequence[Step], gaps: Any, xp: Any, unlisted_mass: Callable[[float], Any] | None = None
) -> Any:
    """Mask of the tokens that survive `steps`.

    `gaps` (..., W) holds logits minus their maximum in descending order, -inf where illegal, and
    `xp` is the module of its array type. If the list is only the head of a vocabulary,
    `unlisted_mass(b)` gives sum(exp(b * gap)) over the rest, and the answer holds only where the
    first truncation ends inside the list.
    """
    kept = gaps > -math.inf
    inverse_temp = 1.0
    for step in steps:
        if isinstance(step, Temperature):
            inverse_temp /= step.value
            continue
        if isinstance(step, TopP):
            weights = xp.exp(inverse_temp * gaps) * kept
            total = weights.sum(-1)
            if unlisted_mass is not None:
                total = total + unlisted_mass(inverse_temp)
            kept &= weights.cumsum(-1) - weights < step.threshold * total[..., None]
        elif isinstance(step, MinP):
            kept &= inverse_temp * gaps >= step.log_threshold
        elif isinstance(step, TopK) and step.keeps_ties:
            if step.value < gaps.shape[-1]:
                kept &= gaps >= gaps[..., step.value - 1 : step.value]
        else:
            kept[..., 1 if isinstance(step, Greedy) else step.value :] = False
        unlisted_mass = None
    return kept


def through_first_cut(steps: Sequence[Step]) -> Sequence[Step]:
    """The steps up to and including the first that truncates; none if no step does."""
    cuts = (index for index, step in enumerate(steps) if not isinstance(step, Temperature))
    return steps[: next(cuts, -1) + 1]
