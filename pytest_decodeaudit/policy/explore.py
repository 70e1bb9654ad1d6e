"""Walk a declared environment, check it, and turn it into arrays."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..common.validation import MAX_ACTIONS, MAX_STATES, refuse_above
from ..errors import InputError
from .environment import End, Environment
from .metrics import METRICS
from .process import OUT_OF_TIME, Process


def explore(
    environment: Environment, name: str, weights: Mapping[str, float] | None = None
) -> tuple[Process, list[Any]]:
    """The process, and its reachable states in the order in which they are first met."""
    _check_declaration(environment, name)
    walk = _Walk(environment, name)
    process = walk.process()
    declared = {**environment.weights, **(weights or {})}
    known = {*process.outcomes, *process.endings, OUT_OF_TIME}
    for outcome, weight in declared.items():
        if outcome not in known or not math.isfinite(weight):
            raise InputError(
                f"{name}: the weight {outcome} = {weight} must be finite and name an outcome "
                f"that can occur: {', '.join(sorted(known))}."
            )
    process = replace(process, weights=declared)
    process.rounds  # noqa: B018 - checks the limit on states over all rounds
    return process, walk.states


def _check_declaration(environment: Environment, name: str) -> None:
    for attribute in ("actions", "horizon", "weights"):
        if getattr(environment, attribute, None) is None:
            raise InputError(f"{name} declares no `{attribute}`. Set it on the class.")
    refuse_above(len(environment.actions), MAX_ACTIONS, "actions", name)
    if len(set(environment.actions)) < len(environment.actions):
        raise InputError(f"{name} lists an action twice. Give each its own name.")
    if not isinstance(environment.horizon, int) or environment.horizon < 1:
        raise InputError(f"{name}: horizon must be a whole number of rounds, at least 1.")


def _check_distribution(probabilities: Sequence[float], place: object) -> None:
    if not (abs(sum(probabilities) - 1) <= 1e-9 and min(probabilities) >= 0):
        raise InputError(
            f"{place}: probabilities must be at least 0 and sum to 1, "
            f"but they are {list(probabilities[:8])} (sum {sum(probabilities)})."
        )


class _Walk:
    def __init__(self, environment: Environment, name: str) -> None:
        self.environment, self.name = environment, name
        self.actions = {action: index for index, action in enumerate(environment.actions)}
        start = environment.start()
        refuse_above(len(start), MAX_STATES, "states", name)
        _check_distribution(list(start.values()), f"{name}, start()")
        self.states = [state for state, probability in start.items() if probability > 0]
        self.start = np.array([start[state] for state in self.states], float)
        self.index = {state: position for position, state in enumerate(self.states)}
        self.endings: dict[str, int] = {}
        # Typed arrays keep a million states small. An ending is stored as -1 - its index.
        self.rows, self.targets, self.probabilities = array("q"), array("q"), array("d")
        self.amounts: dict[str, tuple[array[int], array[float]]] = defaultdict(
            lambda: (array("q"), array("d"))
        )
        expanded, self.rounds_left = 0, environment.horizon
        while expanded < len(self.states):
            self.rounds_left -= 1
            frontier, expanded = range(expanded, len(self.states)), len(self.states)
            for position in frontier:
                self._expand(position)

    def _expand(self, position: int) -> None:
        state = self.states[position]
        legal = dict.fromkeys(self.environment.legal_actions(state))
        if not legal or not legal.keys() <= self.actions.keys():
            raise InputError(
                f"{self.name}, state {state!r}: legal_actions gave {list(legal)}. "
                f"It must give one or more of {list(self.actions)}."
            )
        for action in legal:
            row = position * len(self.actions) + self.actions[action]
            probabilities = []
            for transition in self.environment.step(state, action):
                probabilities.append(transition.probability)
                if not transition.probability > 0:
                    continue
                self.rows.append(row)
                self.targets.append(self._target(transition.to))
                self.probabilities.append(transition.probability)
                for outcome, amount in transition.amounts.items():
                    self.amounts[outcome][0].append(row)
                    self.amounts[outcome][1].append(transition.probability * amount)
            _check_distribution(probabilities, f"{self.name}, step({state!r}, {action!r})")

    def _target(self, to: Any) -> int:
        if isinstance(to, End):
            return -1 - self.endings.setdefault(to.name, len(self.endings))
        if to not in self.index:
            if not self.rounds_left:
                return self._target(End(OUT_OF_TIME))
            refuse_above(len(self.states) + 1, MAX_STATES, "states", self.name)
            self.index[to] = len(self.states)
            self.states.append(to)
        return self.index[to]

    def process(self) -> Process:
        count, width = len(self.states), len(self.actions)
        ids = tuple(self.environment.state_id(state) for state in self.states)
        if len(set(ids)) < count:
            raise InputError(f"{self.name}: two states share a state_id. Make the ids unique.")
        rows, targets = np.asarray(self.rows), np.asarray(self.targets)
        moves = targets >= 0
        edges = np.ones(moves.sum()), (rows[moves] // width, targets[moves])
        graph = csr_array(edges, (count, count))
        if _can_outlast(graph, len(self.start), self.environment.horizon, self.name):
            self._target(End(OUT_OF_TIME))
        amounts = np.zeros((len(self.amounts), count * width))
        for total, (outcome, (at, values)) in zip(amounts, self.amounts.items(), strict=True):
            np.add.at(total, np.asarray(at), np.asarray(values))
            if not np.isfinite(total).all():
                raise InputError(f"{self.name}: an amount of {outcome} is not a finite number.")
            if outcome in (*METRICS, *self.endings, *(f"task_{end}" for end in self.endings)):
                raise InputError(f"{self.name}: {outcome} names an ending or a metric. Rename it.")
        columns = np.where(targets < 0, count - 1 - targets, targets)
        transitions = csr_array(
            (np.asarray(self.probabilities), (rows, columns)),
            shape=(count * width, count + len(self.endings)),
        )
        return Process(
            name=self.name,
            states=ids,
            actions=tuple(self.actions),
            endings=tuple(self.endings),
            outcomes=tuple(self.amounts),
            weights={},
            horizon=self.environment.horizon,
            start=self.start,
            legal=(np.diff(transitions.indptr) > 0).reshape(count, width),
            amounts=amounts.reshape(-1, count, width).transpose(0, 2, 1).copy(),
            transitions=transitions,
        )


def _can_outlast(graph: csr_array, starts: int, horizon: int, name: str) -> bool:
    """Whether some episode is still in a state after `horizon` rounds."""
    current, met, seen = np.arange(starts), starts, set[bytes]()
    for rounds_left in range(horizon - 1, -1, -1):
        current = np.unique(graph[current].indices)
        if not len(current):
            return False
        # Once a round repeats, every further one holds a state too.
        repeats = current.tobytes() in seen
        met += rounds_left if repeats else len(current) * (rounds_left > 0)
        refuse_above(met, MAX_STATES, "states, counted once in each round", name)
        if repeats:
            break
        seen.add(current.tobytes())
    return True
