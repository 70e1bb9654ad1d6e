"""Small environments, and traces with chosen logits."""

import numpy as np

from pytest_decodeaudit import End, Environment, PolicyTask, Trace, Transition
from pytest_decodeaudit.policy.builtin.service import Service
from pytest_decodeaudit.policy.mappings import label_positions
from pytest_decodeaudit.policy.readings import Reading, Readings


class LastTurn(Service):
    """Three states of `service`, with the same prompts."""

    def start(self):
        return dict.fromkeys([(3, 1, 1), (3, 2, 1), (3, 3, 1)], 1 / 3)


class RandomEnvironment(Environment):
    """States recur across rounds unless `timed`, and some actions are illegal."""

    weights = {"win": 1.0, "cost": -0.3}

    def __init__(self, seed, states=4, actions=3, horizon=3, timed=False):
        rng = np.random.default_rng(seed)
        self.actions, self.horizon, self.timed = [f"a{n}" for n in range(actions)], horizon, timed
        self.legal = rng.random((states, actions)) < 0.8
        self.legal[:, 0] = True
        self.moves = rng.dirichlet(np.full(states + 2, 0.7), (states, actions))
        self.costs = rng.random((states, actions, states + 2))

    def start(self):
        return {(0, 0): 0.25, (0, 1): 0.75}

    def legal_actions(self, state):
        return [a for a, legal in zip(self.actions, self.legal[state[1]], strict=True) if legal]

    def step(self, state, action):
        turn, place = state
        at = place, self.actions.index(action)
        targets = [
            *((turn + self.timed, n) for n in range(len(self.legal))),
            End("win"),
            End("loss"),
        ]
        for chance, target, cost in zip(self.moves[at], targets, self.costs[at], strict=True):
            yield Transition(chance, target, cost=cost)

    def describe(self, state):
        return f"State {state}."


def make_trace(environment, logits_of, dtype="float32", readout="logits"):
    """`logits_of(count)` gives the logits of each row's legal actions, or a whole Reading."""
    task = PolicyTask(environment)
    legal = task.process.legal.repeat(len(task.mappings), 0)
    readings = []
    for mask, mapping in zip(legal, task.mappings * len(task.process.states), strict=True):
        answer, ids = logits_of(mask.sum()), np.array(label_positions(mapping))[mask].tolist()
        is_reading = isinstance(answer, Reading)
        readings.append(
            answer if is_reading else Reading("", readout, list(answer), ids, [0, 0, 2])
        )
    return Trace(
        task.process, task.mappings, task.labels, Readings.pack(readings, legal), {"dtype": dtype}
    )


def random_trace(seed, grid=None, **shape):
    """With `grid`, logits are multiples of it, and often tie."""
    rng = np.random.default_rng(seed)

    def logits(count):
        values = rng.normal(0, 1.2, count)
        return 20 + np.round(values / grid) * grid if grid else values

    environment = RandomEnvironment(seed, **shape)
    return environment, make_trace(environment, logits, "bfloat16" if grid else "float32")
