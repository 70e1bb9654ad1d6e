"""Multiple-choice questions as a one-step environment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .environment import End, Environment, Transition


@dataclass(frozen=True)
class Item:
    question: str
    options: tuple[str, ...]
    answer: int | None = None


class Choices(Environment):
    """The return is accuracy. Without answers there is no return, only the choices made."""

    horizon = 1

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.actions = [f"option_{n + 1}" for n in range(max(len(i.options) for i in items))]
        self.weights = {"accuracy": 1.0} if items[0].answer is not None else {}

    def start(self) -> dict[int, float]:
        return dict.fromkeys(range(len(self.items)), 1 / len(self.items))

    def legal_actions(self, state: int) -> Sequence[str]:
        return self.actions[: len(self.items[state].options)]

    def step(self, state: int, action: str) -> Iterator[Transition]:
        item, amounts = self.items[state], {}
        if item.answer is not None:
            # By its text, since an option may be repeated.
            is_right = self.describe_action(state, action) == item.options[item.answer]
            amounts["accuracy"] = float(is_right)
        yield Transition(1, End("answered"), **amounts)

    def describe(self, state: int) -> str:
        return self.items[state].question

    def describe_action(self, state: int, action: str) -> str:
        return self.items[state].options[self.actions.index(action)]

    def state_id(self, state: int) -> str:
        return f"item_{state + 1}"
