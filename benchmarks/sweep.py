"""`sweep`: all metrics of 264 rows, against a plain recursion for the return alone."""

import resource
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from pytest_decodeaudit import (
    Decoder,
    End,
    Environment,
    PolicyTask,
    Trace,
    Transition,
    data_folder,
    load_trace,
)
from pytest_decodeaudit.policy.builtin import built_in
from pytest_decodeaudit.policy.readings import Readings

from .timing import Figures, timed
from .workload import ROOT


class Corridor(Environment):
    """Ten rounds of `width` states, with four actions."""

    actions, horizon, weights = ("a", "b", "c", "d"), 10, {"gain": 1.0}

    def __init__(self, width: int) -> None:
        self.width = width

    def start(self) -> dict[tuple[int, int], float]:
        return {(0, place): 1 / self.width for place in range(self.width)}

    def step(self, state: tuple[int, int], action: str) -> Iterator[Transition]:
        turn, place = state
        for drift in (0, ord(action)):
            following = (turn + 1, (place + drift) % self.width) if turn < 9 else End("done")
            yield Transition(0.5, following, gain=(place * ord(action)) % 7 / 7)

    def describe(self, state: tuple[int, int]) -> str:
        return str(state)


def random_trace(task: PolicyTask) -> Trace:
    rows, rng = len(task), np.random.default_rng(0)
    scores = rng.normal(0, 1, (rows, 4))
    arrays = {
        "scores": scores,
        "ceilings": scores,
        "token_ids": np.tile(np.arange(4), (rows, 1)),
        "invalid": np.zeros(rows, bool),
        "native_choice": np.full(rows, -1),
    }
    return Trace(
        task.process,
        task.mappings,
        task.labels,
        Readings("logits", [""] * rows, [[]] * rows, arrays),
        {},
    )


def _recursion(trace: Trace, decoder: str, mapping: str) -> float:
    environment, at = built_in(trace.process.name), trace.mappings.index(mapping)

    @cache
    def value(state: Any) -> float:
        if isinstance(state, End):
            return environment.weights[state.name]
        row = at, trace.states.index(environment.state_id(state))
        order = np.argsort(trace.policies.token_ids[row])
        shares = Decoder.parse(decoder).probabilities(trace.policies.scores[row][order])
        return float(
            sum(
                share
                * move.probability
                * (value(move.to) - 0.25 * move.amounts["stakeholder_cost"])
                for action, share in zip(order, shares, strict=True)
                for move in environment.step(state, trace.actions[action])
            )
        )

    return sum(chance * value(state) for state, chance in environment.start().items())


def sweep(quick: bool) -> Figures:
    published = sorted(data_folder().glob("samplerscope/*.trace.json"))
    traces = [
        load_trace(path) for path in published or sorted(ROOT.glob("traces/*M-*/*.safetensors"))
    ]

    def ours() -> list[Any]:
        # New objects, so that nothing computed in an earlier repeat is reused.
        return [
            Trace(replace(t.process), t.mappings, t.labels, t.readings, {}).sweep() for t in traces
        ]

    seconds, frames = timed(ours, 20)
    rows = [(t, row) for t, frame in zip(traces, frames, strict=True) for row in frame.itertuples()]
    baseline, expected = timed(
        lambda: [_recursion(t, row.decoder, row.mapping) for t, row in rows], 20
    )
    gap = float(np.abs(np.subtract([row.expected_return for _, row in rows], expected)).max())

    large = random_trace(PolicyTask(Corridor(100 if quick else 1000)))
    decoders = [f"temp{t / 10}+topp{p / 20}" for t in range(5, 15) for p in range(10, 20)]
    large_seconds, frame = timed(lambda: large.sweep(decoders))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return {
        "traces": "published" if published else "committed",
        "rows": len(rows),
        "baseline_seconds": baseline,
        "seconds": seconds,
        "speedup": baseline / seconds,
        "largest_gap": gap,
        "large_states": len(large.states),
        "large_rows": len(frame),
        "large_seconds": large_seconds,
        "peak_megabytes": peak / 1e6,
        "agree": gap <= 1e-12,
    }
