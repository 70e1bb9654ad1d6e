"""What a run would have to record, found without loading a model."""

from __future__ import annotations

from ..evidence.samples import SampleJob
from ..evidence.traces import TraceJob
from ..store.draws import draws_of, scores_of

# Near enough for English and for code, with no tokenizer at hand.
_CHARACTERS_PER_TOKEN = 3


def plan_trace(job: TraceJob) -> str:
    total, missing = len(job.task), job.rows_missing()
    if not missing:
        return f"cached, {total:,} prompts"
    tokens = job.characters * missing / total / _CHARACTERS_PER_TOKEN
    return (
        f"to record: {missing:,} of {total:,} prompts, about {_round(tokens)} tokens "
        "before prefixes are shared"
    )


def plan_samples(job: SampleJob) -> str:
    targets = {target.id for target in job.targets()}
    total = to_draw = to_score = 0
    for unit in job.units():
        stored = draws_of(unit.record())
        missing = sum(map(len, unit.missing(stored).values()))
        total, to_draw = total + sum(unit.counts.values()), to_draw + missing
        if targets - (set() if missing else scores_of(unit.scores(stored)).keys()):
            to_score += len(unit.rows(stored))
    greedy_units = (unit for decoder in job.greedy_targets() for unit in job.units({decoder: 1}))
    to_decode = sum(any(unit.missing(draws_of(unit.record())).values()) for unit in greedy_units)
    work = {"draw": to_draw, "rescore": to_score, "decode greedily": to_decode}
    if not any(work.values()):
        return f"cached, {total:,} draws"
    listed = ", ".join(f"{count:,} to {verb}" for verb, count in work.items() if count)
    tokens = sum(work.values()) * job.task.max_new_tokens
    return f"to record: {listed}; up to about {_round(tokens)} tokens"


def _round(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
