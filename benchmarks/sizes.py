"""`compare`, `growth` and `refusal`: large inputs, ten times the input, and input past a limit."""

import multiprocessing
import resource
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import pytest_decodeaudit as audits
from pytest_decodeaudit import InputError, Model, PolicyTask, Samples, Transition
from pytest_decodeaudit.inputs.prompts import PromptReader

from .sweep import Corridor
from .timing import Figures, timed

MEMORY_CAP = 2 * 2**30


def _tables(rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(0)
    accepted = pd.DataFrame(
        {"id": range(rows), "choice": rng.choice(["A", "B"], rows), "p": rng.random(rows)}
    )
    actual = accepted.assign(p=accepted.p + (accepted.id % 1000 == 0))
    return actual.sample(frac=1, random_state=0), accepted


def compare(quick: bool) -> Figures:
    rows = 100_000 if quick else 1_000_000
    tables = _tables(rows)
    seconds, found = timed(lambda: audits.compare(*tables))
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("actual.csv", "accepted.csv")]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        from_files, again = timed(lambda: audits.compare(*paths))
    agree = found.tally.failures == again.tally.failures == {"beyond tolerance": rows // 1000}
    return {"rows": rows, "seconds": seconds, "csv_seconds": from_files, "agree": agree}


def _policy(size: int) -> object:
    return audits.record_trace(Model(adapter="uniform"), Corridor(size // 1000)).sweep()


def _rate(size: int) -> object:
    rng = np.random.default_rng(0)
    tokens = rng.integers(20, size=(size // 2, 8))
    return Samples.from_logits(rng.random((size // 2, 8, 20)), tokens, "raw").rate(
        tokens[:, 0] == 0, "topp0.9"
    )


def growth(quick: bool) -> Figures:
    figures: Figures = {}
    works: dict[str, Callable[[int], object]] = {
        "policy": _policy,
        "rate": _rate,
        "compare": lambda size: audits.compare(*_tables(size * 5)),
    }
    for name, work in works.items():
        costs = []
        for size in (2000, 20_000) if quick else (10_000, 100_000):
            seconds, _ = timed(partial(work, size), 2)
            tracemalloc.start()
            work(size)
            costs.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
        figures[f"{name}_time"], figures[f"{name}_memory"] = np.divide(costs[1], costs[0]).tolist()
    # Ten times the input. Quadratic growth would cost a hundred times as much.
    return figures | {"agree": all(float(ratio) < 30 for ratio in figures.values())}


class _Endless(Corridor):
    horizon = 100

    def step(self, state: tuple[int, int], action: str) -> Iterator[Transition]:
        yield Transition(1, (state[0] + 1, 4 * state[1] + ord(action)), gain=1)


def _refuse(name: str, path: Path) -> float:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    wide = Corridor(1)
    vars(wide)["actions"] = list(map(str, range(27)))
    attempts: dict[str, Callable[[], object]] = {
        "states": lambda: PolicyTask(_Endless(1)),
        "actions": lambda: PolicyTask(wide),
        "prompts": lambda: PromptReader().read(path),
    }

    def refused() -> bool:
        try:
            attempts[name]()
        except InputError as error:
            return "which is the limit" in str(error)
        return False

    seconds, was_refused = timed(refused)
    return seconds if was_refused else -1


def refusal(quick: bool) -> Figures:
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("fork").Pool(1) as pool,
    ):
        (path := Path(folder, "prompts.jsonl")).write_text('{"prompt": "Hello"}\n' * 3_000_000)
        seconds = {
            f"{n}_seconds": pool.apply(_refuse, (n, path)) for n in ("states", "actions", "prompts")
        }
    return {**seconds, "agree": min(seconds.values()) >= 0}
