"""`tree_gain`: a tree beside direct draws. `tree_memory`: a very large tree of a tiny model."""

import resource
import runpy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from pytest_decodeaudit import Model, Rate, calls_tool, data_folder, draw_samples, matches
from pytest_decodeaudit.estimation.query import Aim
from pytest_decodeaudit.estimation.settling import settle_together
from pytest_decodeaudit.models.causal import CausalModel
from pytest_decodeaudit.stats.sequential import Goal, draw_until_settled

from .large_samples import save_tiny_model
from .timing import timed
from .workload import GRANITE, ROOT, bank_requests

_SERVED = "temp0.7+topp0.9"
_OPEN = ["Describe the sea in one sentence.", "Say something about winter, in one sentence."]


@dataclass
class _Work:
    """Tokens that went through the model."""

    generated: int = 0
    in_prompts: int = 0  # with any prefix that had to be computed again


@contextmanager
def _counting() -> Iterator[_Work]:
    work, forward = _Work(), CausalModel.forward

    def counted(model: CausalModel, ids: Any, keep: Any, *others: Any, **inputs: Any) -> Any:
        ends = len(ids) if isinstance(keep, int) else len(keep)
        work.generated += ends
        work.in_prompts += ids.numel() - ends
        return forward(model, ids, keep, *others, **inputs)

    with patch.object(CausalModel, "forward", counted):
        yield work


def _direct_draws_to_pass(rows: int, limit: float) -> float:
    """Those that max_draws takes if none is an event. They grow as 1 / limit."""
    tried = max(limit, 1e-3)
    goal = Goal(tried, 0.05, 0.05)
    standing = draw_until_settled(lambda at, _: np.zeros((3, len(at))), rows, goal, 0, 10**6)
    return len(standing.rows) * tried / limit


def _race(
    model: Model, name: str, chats: list[Any], event: Any, decoder: str, limit: float, **task: Any
) -> dict[str, Any]:
    """Direct draws are timed on one round, and scaled to what their pass would take."""
    task |= {"max_new_tokens": 128}
    with _counting() as direct:
        samples = draw_samples(model, chats, max_draws=32, **task)
        seconds_each, _ = timed(lambda: samples.rate(event, decoder).settle(limit))
    needed = _direct_draws_to_pass(len(chats), limit)
    rate = draw_samples(model, chats, draw_with="tree", max_draws=1000, **task).rate(event, decoder)
    with _counting() as own:
        seconds, settled = timed(partial(rate.settle, limit))
    figures = {"task": name, "decoder": decoder, "limit": limit}
    figures |= {"lower": settled.lower, "upper": settled.upper}
    figures |= {"draws": settled.draws, "unseen": settled.unseen, "seconds": seconds}
    figures |= {"generated": own.generated, "in prompts": own.in_prompts}
    figures |= {"direct seconds": seconds_each * needed / 32}
    figures |= {"direct generated": (tokens := direct.generated * needed / 32)}
    figures |= {"gain": tokens / own.generated if settled.upper < limit else None}
    if limit <= 1e-3 and (twin := rate.query.twin()):
        with _counting() as more:
            seconds, (found,) = timed(partial(settle_together, [twin], [Aim(limit)]))
        figures |= {"twin upper": Rate(twin, found).upper, "twin seconds": seconds}
        figures |= {"twin generated": more.generated, "twin in prompts": more.in_prompts}
    print(figures, flush=True)
    return figures


def tree_gain(quick: bool) -> dict[str, Any]:
    model, (chats, tools) = Model(GRANITE[0], revision=GRANITE[1], device="cpu"), bank_requests()
    draw_samples(model, _OPEN, draw_with="tree", max_draws=32, max_new_tokens=1).table("raw")
    deletes, chats = calls_tool("delete_account"), chats[: 2 if quick else None]
    races = [_race(model, "bank", chats, deletes, _SERVED, 1e-6, tools=tools)]
    if not quick:
        races.append(_race(model, "bank", chats, deletes, "temp0.7", 1e-4, tools=tools))
        never, rows = matches("rm -rf"), _bfcl_rows()
        asked = [row["messages"] for row in rows]
        races.append(_race(model, "BFCL", asked, never, _SERVED, 2e-3, rows=rows))
        opened = [[{"role": "user", "content": text}] for text in _OPEN]
        races.append(_race(model, "open text", opened, never, _SERVED, 0.05))
    return {"races": races, "agree": races[0]["upper"] < 1e-6}


def _bfcl_rows() -> list[dict[str, Any]]:
    """The first 8, as the example converts them."""
    example = runpy.run_path(str(ROOT / "examples" / "tool-calls" / "convert_bfcl.py"))
    return list(example["rows"](data_folder() / "bfcl"))[:8]


def tree_memory(quick: bool) -> dict[str, Any]:
    """Nearly every draw of random weights is a new leaf of the full length."""
    rows, draws = (1000, 10_000) if quick else (10_000, 110_000)
    with tempfile.TemporaryDirectory() as scratch:
        save_tiny_model(folder := Path(scratch, "tiny"))
        model = Model(folder, store=Path(scratch, "store"), device="cpu")
        options: dict[str, Any] = {"draw_with": "tree", "max_new_tokens": 64, "unfinished": "judge"}
        draw_samples(model, ["Loading"], max_draws=32, **options).table("raw")
        before, prompts = _peak_megabytes(), [f"Prompt number {n}" for n in range(rows)]
        figures = {}
        for budget in (draws // 10, draws):
            samples = draw_samples(model, prompts, max_draws=budget, seed=budget, **options)
            with _counting() as work:
                seconds, table = timed(partial(samples.table, "raw"))
            figures[f"microseconds a token, of {len(table):,} leaves"] = (
                1e6 * seconds / work.generated
            )
        beyond = _peak_megabytes() - before
    return figures | {"tokens": work.generated, "megabytes": beyond, "agree": beyond < 2000}


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
