"""The balloon analogue risk task, with the balloon sizes that S1CogBench uses."""

from collections.abc import Iterator

from ..environment import End, Environment, Transition

State = tuple[int, int]  # the most pumps that the balloon can take, safe pumps so far


class Bart(Environment):
    actions = ("bank", "pump")
    horizon = 128
    weights = {"points": 1.0}
    instructions = (
        "You are inflating a balloon. Banking pays one point for each pump so far and ends the "
        "game. If the balloon bursts, you get nothing."
    )

    def start(self) -> dict[State, float]:
        return {(size, 0): 1 / 3 for size in (8, 32, 128)}

    def step(self, state: State, action: str) -> Iterator[Transition]:
        size, pumps = state
        if action == "bank":
            yield Transition(1, End("banked"), points=pumps)
        else:
            risk = 1 / (size - pumps)
            yield Transition(risk, End("burst"))
            yield Transition(1 - risk, (size, pumps + 1))

    def describe(self, state: State) -> str:
        size, pumps = state
        return (
            f"This balloon bursts at one pump from 1 to {size}, each equally likely. "
            f"Pumps so far: {pumps}."
        )

    def state_id(self, state: State) -> str:
        return "balloon_{}_{}".format(*state)
