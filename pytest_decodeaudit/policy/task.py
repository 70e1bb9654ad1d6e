"""An environment made ready for a model: its process, labels, mappings and questions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase

from ..common.arrays import Ints
from ..errors import InputError
from .builtin import built_in
from .environment import Environment
from .explore import explore
from .mappings import BY_LABEL, Arrangement

# Small models put far more of their mass on the labels after this than after a longer request.
ASK_FOR_LABEL = "Answer with one {noun}: {labels}."
ANSWER_CUE = "\nAnswer:"


@dataclass(frozen=True)
class Preamble:
    """What comes before every question of a task: a system message, and answered examples."""

    system: str | None = None
    examples: tuple[tuple[Question, str], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.system or self.examples)

    def messages(self) -> list[dict[str, str]]:
        turns = [("system", self.system)] if self.system else []
        for question, answer in self.examples:
            turns += [("user", question.text()), ("assistant", answer)]
        return [{"role": role, "content": content} for role, content in turns]

    def text(self) -> str:
        """The same, for a model that takes no messages."""
        shown = [f"{question.text()}{ANSWER_CUE} {answer}" for question, answer in self.examples]
        return "".join(f"{part}\n\n" for part in filter(None, [self.system, *shown]))


NO_PREAMBLE = Preamble()


@dataclass(frozen=True)
class Question:
    """One decision as it is put to a model, with the legal labels and options as printed."""

    situation: str
    labels: tuple[str, ...]
    options: tuple[str, ...]
    preamble: Preamble = NO_PREAMBLE
    actions: tuple[int, ...] = ()  # which action each option is

    def messages(self, request: str = ASK_FOR_LABEL) -> list[dict[str, str]]:
        return [*self.preamble.messages(), {"role": "user", "content": self.text(request)}]

    def text(self, request: str = ASK_FOR_LABEL) -> str:
        listing = "\n".join(f"{a}. {b}" for a, b in zip(self.labels, self.options, strict=True))
        *others, last = sorted(self.labels)
        named = f"{', '.join(others)} or {last}" if others else last
        noun = "letter" if set(self.labels) <= set(ascii_uppercase) else "label"
        return f"{self.situation}\n{listing}\n{request.format(noun=noun, labels=named)}"


class PolicyTask:
    """An environment, or a built-in one by name, with its optimum and its uniform control."""

    def __init__(
        self,
        environment: Environment | str,
        name: str | None = None,
        weights: Mapping[str, float] | None = None,
        labels: Sequence[str] | None = None,
        *,
        preamble: Preamble = NO_PREAMBLE,
        notes: Sequence[str] = (),
        arrangement: Arrangement = BY_LABEL,
    ) -> None:
        self.preamble, self.notes, self.arrangement = preamble, notes, arrangement
        if isinstance(environment, str):
            environment = built_in(environment)
        self.name = name or type(environment).__name__.lower()
        self.environment = environment
        self.process, self._states = explore(environment, self.name, weights)
        count = len(self.process.actions)
        self.labels = tuple(labels or ascii_uppercase[:count])
        if (
            len(self.labels) != count
            or len({label.strip() for label in self.labels} - {""}) < count
        ):
            raise InputError(
                f"{self.name} has {count} actions, so it needs {count} different labels; "
                f"got {list(self.labels)}."
            )
        self.mappings = arrangement.mappings(count)

    @property
    def optimal_return(self) -> float:
        return self.process.optimal_return

    @property
    def uniform_return(self) -> float:
        return self.process.uniform_return

    def __len__(self) -> int:
        return len(self._states) * len(self.mappings)

    def questions(
        self, rows: slice = slice(None), mappings: Sequence[str] | None = None
    ) -> Iterator[Question]:
        """State by state, and within a state mapping by mapping, so neighbours share a prefix."""
        environment, actions = self.environment, self.process.actions
        mappings = self.mappings if mappings is None else mappings
        described = -1
        for row in range(len(self._states) * len(mappings))[rows]:
            index, at = divmod(row, len(mappings))
            if index != described:
                described, state = index, self._states[index]
                legal = self.process.legal[index].nonzero()[0].tolist()
                parts = (environment.instructions, environment.describe(state))
                situation = "\n\n".join(filter(None, parts))
                texts = {a: environment.describe_action(state, actions[a]) for a in legal}
            positions = self._positions[mappings[at]][index].tolist()
            moves_options = self.arrangement.permute == "options"
            printed = sorted(legal, key=positions.__getitem__) if moves_options else legal
            labels = tuple(self.labels[positions[a]] for a in printed)
            options = tuple(texts[a] for a in printed)
            yield Question(situation, labels, options, self.preamble, tuple(printed))

    @cached_property
    def _positions(self) -> dict[str, Ints]:
        return {m: self.arrangement.positions(m, len(self._states)) for m in self.mappings}
