"""`recording`: the prompts of `service`, against one full pass for each."""

import numpy as np

from pytest_decodeaudit import PolicyTask
from pytest_decodeaudit.common.arrays import blocks
from pytest_decodeaudit.evidence.trace_units import UNIT_ROWS
from pytest_decodeaudit.models.prefix_tree import shared_length
from pytest_decodeaudit.policy.readings import Reading

from .networks import bench
from .timing import Figures, timed


def recording(quick: bool) -> Figures:
    reader, plain = bench().local.labels, bench().plain
    questions = list(PolicyTask("service").questions())[: 12 if quick else None]
    reader.read(questions[:1])  # part of loading: it tries a small tree against the plain mode

    def ours() -> list[Reading]:
        reader.tree.forget()
        return [
            r for unit in blocks(len(questions), UNIT_ROWS) for r in reader.read(questions[unit])
        ]

    def one_by_one() -> list[list[float]]:
        passes = (
            plain(reader.model.tensor([r.input_ids]), use_cache=False, logits_to_keep=1).logits
            for r in readings
        )
        return [
            logits[0, -1, r.token_ids].tolist() for logits, r in zip(passes, readings, strict=True)
        ]

    seconds, readings = timed(ours, 2)
    baseline, expected = timed(one_by_one, 2)
    prompts = sorted(list(reading.input_ids) for reading in readings)
    total = sum(map(len, prompts))
    tree = total - sum(map(shared_length, prompts, prompts[1:]))
    gap = float(np.abs(np.subtract([reading.scores for reading in readings], expected)).max())
    return {
        "hardware": bench().hardware,
        "prompts": len(prompts),
        "tokens": total,
        "tree_tokens": tree,
        "token_ratio": total / tree,
        "baseline_seconds": baseline,
        "seconds": seconds,
        "speedup": baseline / seconds,
        "largest_logit_gap": gap,
        "agree": gap <= (0.5 if bench().on_gpu else 1e-4),
    }
