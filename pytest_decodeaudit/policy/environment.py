"""The interface with which an environment is declared."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class End:
    """The end of an episode. Its name is an outcome worth 1, which `weights` can price."""

    name: str


class Transition:
    """With `probability`, move to a state or an `End`, and add `amounts` to named outcomes."""

    __slots__ = ("amounts", "probability", "to")

    def __init__(self, probability: float, to: Any, **amounts: float) -> None:
        self.probability = probability
        self.to = to
        self.amounts = amounts


class Environment(ABC):
    """A finite decision process. A state is any hashable value.

    The return is the sum of outcomes times `weights`. An episode that is still running after
    `horizon` rounds ends as "out_of_time".
    """

    actions: Sequence[str]
    horizon: int
    weights: Mapping[str, float]
    instructions: str = ""

    @abstractmethod
    def start(self) -> Mapping[Any, float]:
        """The probability of each first state."""

    @abstractmethod
    def step(self, state: Any, action: str) -> Iterable[Transition]:
        """Everything that can follow `action`. The probabilities must sum to 1."""

    @abstractmethod
    def describe(self, state: Any) -> str:
        """What the model is told about `state`, after `instructions`."""

    def legal_actions(self, state: Any) -> Sequence[str]:
        return self.actions

    def describe_action(self, state: Any, action: str) -> str:
        return action.replace("_", " ")

    def state_id(self, state: Any) -> str:
        """A name for `state` that is unique, and the same in every run."""
        return str(state)
