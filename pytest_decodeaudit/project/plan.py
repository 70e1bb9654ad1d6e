"""What a run would have to record, found without loading a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ..common.arrays import Ints
from ..common.reasons import counted
from ..decoders.decoder import Decoder
from ..estimation.model_source import ModelSource
from ..estimation.query import NotDrawn, ShowProgress
from ..evidence.grid import Grid
from ..evidence.remote.repeats import USUAL_TOKENS
from ..evidence.sample_job import SampleJob
from ..evidence.stored_scores import StoredScores
from ..evidence.traces import TraceJob
from ..evidence.tree_job import TreeJob
from ..sampler_check.outcome import SamplerCheck
from ..sources.rounds import Round
from ..sources.source import SampleSet
from ..stats.sequential import FIRST_ROUND

_NOT_DRAWN = "it needs real evidence to go on"
# Near enough for English and for code, with no tokenizer at hand.
_CHARACTERS_PER_TOKEN = 3
# By about this length, a completion shows which decoder drew it, and so tells the others little.
_POOL_PAYS_BELOW = 64
_FIXED_SIZE = (
    "; that is draws_per_prompt of every row, whatever max_draws, since a test uses table(), "
    "given or population, or reads a figure that is not settled"
)


class Cost(NamedTuple):
    """Draws that are still to be made."""

    decoder: str
    is_shared: bool  # by every check; else these are one check's
    least: int
    most: int
    length: int


def plan_trace(job: TraceJob, mappings: Sequence[str]) -> str:
    task, missing = job.task, job.rows_missing(mappings)
    wanted = {*mappings, *job.expected}
    total = len(task.process.states) * len(wanted)
    line = f"cached, {counted(total, 'prompt')}"
    if missing:
        tokens = job.characters * missing / len(task) / _CHARACTERS_PER_TOKEN
        line = (
            f"to record: {missing:,} of {total:,} prompts, about {about(tokens)} tokens "
            "before prefixes are shared"
        )
    if total < len(task):
        line += (
            f"; that is {len(wanted)} of {len(task.mappings)} mappings, and a sweep, "
            "label_sensitivity or a reproduction needs them all"
        )
    return line


class PlannedSource(ModelSource):
    """It gives no samples, and says what it would cost to draw those that it is asked for."""

    def __init__(self, job: SampleJob) -> None:
        self.job, self.task, self.origin = job, job.task, job.origin
        self._planned: set[Decoder] = set()
        self.say: Callable[[str], None] = lambda line: None
        self.spend: Callable[[Cost], None] = lambda cost: None

    def begin(self, say: Callable[[str], None], spend: Callable[[Cost], None]) -> None:
        """Start a test, which is told of whatever no earlier one has asked for."""
        self.say, self.spend = say, spend
        if self.job.model.is_local:  # a server's tests may want only the sampler check
            self._plan(
                [d for d in self.job.expected if self.is_exact(d) or not self.task.max_draws]
            )

    @property
    def _length(self) -> int:
        """The most tokens of one draw."""
        return self.task.max_new_tokens * (self.task.agent.max_turns if self.task.agent else 1)

    def drawn_with(self) -> tuple[Decoder, ...]:
        return self.job.drawn_with()

    def resolve(self, decoder: str | Decoder) -> Decoder:
        resolved = self.job.resolve(decoder)
        if not self.job.model.is_local:
            self.job.model.backend.check_decoder(resolved)
            if not resolved.is_greedy:
                self.say(
                    f"{resolved}: unless stored, about {about(USUAL_TOKENS)} more tokens may be "
                    "needed to see that the replies vary"
                )
        return resolved

    def is_exact(self, target: Decoder) -> bool:
        return self.job.is_exact(target)

    def draws_per_row(self, target: Decoder) -> Mapping[Decoder, int]:
        return self.job.draws_per_row(target)

    def samples(self, target: Decoder | None) -> SampleSet:
        if target and self.task.is_tree and not self.is_exact(target):
            self.drawing(target, self.task.max_draws or 0, None)
        else:
            self._plan([target or self.job.grid(None).decoders[0]])
        raise NotDrawn(_NOT_DRAWN)

    def samples_at(self, target: Decoder, rows: Ints, indices: Ints) -> SampleSet:
        raise NotDrawn(_NOT_DRAWN)

    def drawing(
        self, target: Decoder, budget: int, title: str | None
    ) -> AbstractContextManager[ShowProgress]:
        job, length, most = self.job, self._length, self.task.max_draws or budget
        if isinstance(job, TreeJob):
            self._plan_tree(job, target, budget)
            return nullcontext(lambda drawn, standing: None)
        # Any verdict needs the first round, which stored draws may cover.
        first = job.cache.find(Grid(job.cache.prompt_keys, {target: FIRST_ROUND}))
        stored = len(first.grid) - len(first.where.missing())
        self.spend(
            Cost(target.id, False, max(min(FIRST_ROUND, budget) - stored, 0), budget, length)
        )
        self.say(
            f"{target}: until settled, each check uses at most {most:,} draws; up to about "
            f"{about(most * length)} tokens"
        )
        return nullcontext(lambda drawn, standing: None)

    def _plan_tree(self, job: TreeJob, target: Decoder, budget: int) -> None:
        rows, length = len(self.task.rows), self._length
        is_begun = self.task.agent or job.tree(target, np.arange(rows), 0).has(0)
        least = 0 if is_begun else min(max(rows, FIRST_ROUND), budget)
        self.spend(Cost(target.id, False, least, budget, length))
        twin = ", and a rare limit as many for the loosened twin" if target.truncates else ""
        self.say(
            f"{target}: a tree needs a draw for every row, {rows:,} in all, or more; each check "
            f"uses at most {self.task.max_draws:,} draws{twin}"
        )

    def rounds(self, target: Decoder, rows: Ints, slack: float, budget: int) -> Iterator[Round]:
        raise NotDrawn(_NOT_DRAWN)

    def sampler_check(
        self, decoder: Decoder, reference: Any, tolerance: float, max_tokens: int
    ) -> SamplerCheck:
        if self.job.model.is_local:
            return super().sampler_check(decoder, reference, tolerance, max_tokens)
        self.say(f"{decoder}: the sampler check uses at most {max_tokens:,} tokens")
        return SamplerCheck(decoder.id, tolerance, "INCONCLUSIVE", "It is only planned.")

    def _plan(self, decoders: Sequence[Decoder]) -> None:
        if new := [decoder for decoder in decoders if decoder not in self._planned]:
            for line in self._describe(new):
                self.say(line)
            self._planned.update(new)

    def _describe(self, decoders: Sequence[Decoder]) -> Iterator[str]:
        job, length = self.job, self.job.task.max_new_tokens
        if agent := self.task.agent:
            for decoder in decoders:
                count = len(job.grid(decoder))
                self.spend(Cost(decoder.id, True, 0, count, self._length))
                yield (
                    f"{decoder}: {count:,} episodes to run, of up to {agent.max_turns} turns; "
                    f"unless stored, up to about {about(count * self._length)} tokens"
                )
            return
        counted = set(map(job.own_decoder_for, self._planned))
        work, total = dict.fromkeys(("draw", "rescore", "decode greedily"), 0), 0
        drawers = dict.fromkeys(map(job.own_decoder_for, decoders))
        for drawer in drawers:
            stored = job.cache.find(job.grid(drawer))
            total += len(stored.grid)
            if drawer not in counted:
                verb = "decode greedily" if job.is_exact(drawer) else "draw"
                work[verb] += (missing := len(stored.where.missing()))
                self.spend(Cost(str(drawer), True, missing, missing, length))
            if drawer is None:
                work["rescore"] = _count_unscored(
                    StoredScores(job.cache, stored), job.targets(*decoders)
                )
        named = "" if list(decoders) == job.expected else f"{', '.join(map(str, decoders))}: "
        if any(work.values()):
            listed = ", ".join(f"{count:,} to {verb}" for verb, count in work.items() if count)
            tokens = about(sum(work.values()) * length)
            why = _FIXED_SIZE if self.task.max_draws and work["draw"] else ""
            yield f"{named}to record: {listed}; up to about {tokens} tokens{why}"
        elif drawers.keys() - counted:
            yield f"{named}cached, {total:,} draw{'s' if total > 1 else ''}"
        if None in drawers and len(job.pool) > 1 and length >= _POOL_PAYS_BELOW:
            yield (
                f"a pool is unlikely to pay at {length:,} tokens, since long completions tell "
                'little about other decoders; set draw_with = "each", or judge a prefix with '
                "`within`"
            )


def _count_unscored(scores: StoredScores, targets: Sequence[Decoder]) -> int:
    """Missing draws are scored as they are drawn, so only stored ones count."""
    unscored = {int(at) for target in targets for at in scores.where(target).missing()}
    return len(unscored.difference(scores.draws.where.missing().tolist()))


def about(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
