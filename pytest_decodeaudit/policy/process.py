"""An environment as sparse arrays, and the two passes of dynamic programming over it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ..common.arrays import Bools, Floats, Ints
from ..common.validation import MAX_STATES, refuse_above

OUT_OF_TIME = "out_of_time"
OPTIMAL_WITHIN = 1e-12


@dataclass(frozen=True, eq=False)
class Round:
    """The states that one round can meet, and where each of their actions leads."""

    states: Ints
    # (A * states) x (the next round's states + endings); row = action * len(states) + state.
    moves: csr_array
    arrivals: csr_array  # the transpose


@dataclass(frozen=True, eq=False)
class Process:
    """S states, A actions, E endings and O outcomes that accumulate."""

    name: str
    states: tuple[str, ...]
    actions: tuple[str, ...]
    endings: tuple[str, ...]
    outcomes: tuple[str, ...]
    weights: Mapping[str, float]
    horizon: int
    start: Floats  # the first len(start) states
    legal: Bools  # (S, A)
    amounts: Floats  # (O, A, S), expected per decision
    transitions: csr_array  # (S * A) x (S + E); row = state * A + action

    @cached_property
    def rounds(self) -> list[Round]:
        state_count, action_count = self.legal.shape
        rounds: list[Round] = []
        current, met = np.arange(len(self.start)), 0
        while len(current):
            met += len(current)
            refuse_above(met, MAX_STATES, "states, counted once in each round", self.name)
            rows = self.transitions[(current * action_count + np.c_[:action_count]).ravel()]
            targets = rows.indices.astype(np.int64)
            if len(rounds) == self.horizon - 1 and (targets < state_count).any():
                targets[targets < state_count] = state_count + self.endings.index(OUT_OF_TIME)
            following = np.unique(targets[targets < state_count])
            columns = np.searchsorted(following, targets) + np.maximum(targets - state_count, 0)
            shape = (rows.shape[0], len(following) + len(self.endings))
            moves = csr_array((rows.data, columns, rows.indptr), shape=shape)
            rounds.append(Round(current, moves, moves.T.tocsr()))
            current = following
        return rounds

    @cached_property
    def visited_states(self) -> Ints:
        """The state of each (round, state) pair, round by round."""
        return np.concatenate([stage.states for stage in self.rounds])

    @property
    def states_recur(self) -> bool:
        return len(self.visited_states) > len(self.states)

    @cached_property
    def digest(self) -> str:
        """Of the dynamics and weights, which a trace's key leaves out."""
        moves = self.transitions
        arrays = (self.start, self.amounts, moves.data, moves.indices, moves.indptr)
        # Twelve decimals, so that another machine's rounding is no change.
        rounded = b"".join(np.round(array.astype(float), 12).tobytes() for array in arrays)
        return hashlib.sha256(rounded + repr(sorted(self.weights.items())).encode()).hexdigest()

    def prices(self, weights: Mapping[str, float] | None = None) -> tuple[Floats, Floats]:
        """The (A, S) reward of each decision and the (E,) value of each ending."""
        weights = self.weights if weights is None else weights
        per_outcome = np.array([weights.get(name, 0.0) for name in self.outcomes], float)
        per_ending = np.array([weights.get(name, 0.0) for name in self.endings], float)
        return np.tensordot(per_outcome, self.amounts, 1), per_ending

    def backward(
        self,
        choose: Callable[[Ints, Floats], Floats],
        batch: int = 1,
        weights: Mapping[str, float] | None = None,
    ) -> Floats:
        """The (batch,) return when `choose(states, q)` turns (A, n, batch) Q-values into values."""
        rewards, per_ending = self.prices(weights)
        ending_values = np.repeat(per_ending[:, None], batch, 1)
        values = np.empty((0, batch))
        for stage in reversed(self.rounds):
            ahead = stage.moves @ np.concatenate([values, ending_values])
            q = ahead.reshape(len(self.actions), -1, batch) + rewards[:, stage.states, None]
            values = choose(stage.states, q)
        return self.start @ values

    def forward(self, policy: Floats) -> tuple[Floats, Floats]:
        """Run (A, S, B) policies: (pairs, B) visits, and (rounds, E, B) mass ended so far."""
        present = np.repeat(self.start[:, None], policy.shape[-1], 1)
        visits, ended = [], []
        for stage in self.rounds:
            visits.append(present)
            flow = policy.take(stage.states, 1) * present
            arrived = stage.arrivals @ flow.reshape(-1, flow.shape[-1])
            present = arrived[: len(arrived) - len(self.endings)]
            ended.append(arrived[len(present) :])
        return np.concatenate(visits), np.cumsum(ended, 0)

    @cached_property
    def _optimum(self) -> tuple[float, Bools]:
        optimal: list[Bools] = []

        def best(states: Ints, q: Floats) -> Floats:
            q = np.where(self.legal[states].T[..., None], q, -np.inf)
            values: Floats = q.max(0)
            optimal.append((q >= values - OPTIMAL_WITHIN)[..., 0])
            return values

        return float(self.backward(best)[0]), np.concatenate(optimal[::-1], 1)

    @property
    def optimal_return(self) -> float:
        return self._optimum[0]

    @property
    def optimal_actions(self) -> Bools:
        """(A, pairs): the actions within 1e-12 of the best Q-value."""
        return self._optimum[1]

    @cached_property
    def uniform_return(self) -> float:
        """The exact expected return of choosing uniformly among the legal actions."""
        policy = (self.legal / self.legal.sum(1, keepdims=True)).T[..., None]
        return float(self.backward(lambda states, q: (policy[:, states] * q).sum(0))[0])
