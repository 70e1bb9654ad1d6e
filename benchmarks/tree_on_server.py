"""`tree_on_server`: whether llama.cpp draws the tree's replies, at the tree's probabilities.

GRANITE_GGUF names Granite 350M, converted without quantising. llama-server must be on PATH.
"""

import os
from typing import Any

import numpy as np
from scipy.stats import chisquare

from pytest_decodeaudit import Model, draw_samples
from pytest_decodeaudit.estimation.tree_query import SLACK
from pytest_decodeaudit.sources.rounds import all_leaves
from pytest_decodeaudit.store.folder import Store

from .workload import BANK, GRANITE, bank_requests

_DECODER, _LEAST_EXPECTED = "temp0.7+topp0.9", 5


def tree_on_server(quick: bool) -> dict[str, Any]:
    chats, tools = bank_requests()
    task: dict[str, Any] = {"tools": tools, "max_new_tokens": 128}
    local = Model(GRANITE[0], revision=GRANITE[1], store=Store(BANK / "traces", offline=True))
    samples = draw_samples(local, chats, draw_with="tree", max_draws=5000, **task)
    tree = samples.table(_DECODER).groupby(["id", "completion"]).probability.sum()
    source: Any = samples.source
    rounds = source.rounds(samples.resolve(_DECODER), np.arange(len(chats)), SLACK, 5000)
    of_twin = {(leaf.row.id, leaf.completion) for leaf in all_leaves(list(rounds))}

    each = 2 if quick else -(-2000 // len(chats))
    served = Model(os.environ["GRANITE_GGUF"], server_args=["--parallel", "8"], concurrency=8)
    drawn = draw_samples(served, chats, draw_with="each", draws_per_prompt=each, **task)
    counts = drawn.table(_DECODER).groupby(["id", "completion"]).size()
    served.unload()

    observed, total = counts.reindex(tree.index, fill_value=0), counts.sum()
    # Each row's count within the tree is taken as given.
    expected = tree * observed.groupby("id").transform("sum")
    cells = (expected >= _LEAST_EXPECTED).groupby("id").transform("all")
    rows = expected[cells].index.get_level_values("id").nunique()
    is_testable = cells.sum() > rows
    return {
        "draws": int(total),
        "replies_in_the_tree": len(tree),
        "replies_in_its_twin": len(of_twin),
        "share_outside_the_tree": 1 - observed.sum() / total,
        "share_outside_its_twin": (
            outside := counts.drop(list(of_twin), errors="ignore").sum() / total
        ),
        "largest_gap_in_frequency": float((observed / each - tree).abs().max()),
        "degrees_of_freedom": int(cells.sum() - rows),
        "p": chisquare(observed[cells], expected[cells], rows - 1).pvalue if is_testable else None,
        "agree": bool(outside == 0),
    }
