"""The samples of a server or an adapter. With no logits, each decoder gets draws of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ...common.reasons import Code, Reason
from ...common.rows import Row, prompt_text
from ...decoders.decoder import Decoder
from ...errors import EvidenceError, InputError
from ...sampler_check.outcome import SamplerCheck
from ...sources.sample import Generation
from ...sources.source import SampleSet
from ...sources.task import EACH, PromptTask
from ...sources.thinking import THINKING_TAGS, opened_tag, split_thought, tag_closed_by
from ..model import Model
from ..sample_job import SampleJob
from ..stored_draws import StoredDraws
from .checking import check_sampler
from .repeats import require_independent

_ANY_TAG = next(iter(THINKING_TAGS))


class RemoteJob(SampleJob):
    def __init__(self, model: Model, task: PromptTask, expected: Iterable[str | Decoder] = ()):
        super().__init__(model, replace(task, draw_with=EACH), expected)

    def require_obeyed(self, rows: Sequence[Row], decoder: Decoder) -> None:
        if self.task.stop and any("tools" in row.params for row in rows):
            raise InputError(
                f"{self.task.name} has both `stop` and `tools`, and {self.model.name} would not "
                "say whether a stop string cut a call. Leave `stop` out."
            )
        super().require_obeyed(rows, decoder)

    def _read(self, stored: StoredDraws, target: Decoder | None) -> SampleSet:
        thoughts, name = self.model.spec.thoughts, self.model.name
        replies = _replies_of(stored, thoughts)
        whole = stored.samples_of(replies, thoughts == "shown")

        @cache
        def validate() -> list[Reason]:
            if thoughts is None:
                _require_no_thoughts(replies, name)
            require_independent(self.cache, stored)
            return list(_notes_on_greedy(whole))

        length = self.task.max_new_tokens if self.model.backend.knows_length else 0
        return replace(whole, max_new_tokens=length, validate=lambda samples: validate())

    def sampler_check(
        self, decoder: Decoder, reference: Any, tolerance: float, max_tokens: int
    ) -> SamplerCheck:
        return check_sampler(self, decoder, reference, tolerance, max_tokens)


def _replies_of(stored: StoredDraws, thoughts: str | None) -> list[Generation]:
    """The stored replies, each tagged if it begins inside a thought."""
    task, rows = stored.task, stored.grid.locate(np.arange(len(stored.grid)))[0]
    replies = stored.generations()
    prompts = {row: task.prompts[row] for row in np.unique(rows).tolist()}
    by_prompt = {row: opened_tag(one, str(prompt_text(one))) for row, one in prompts.items()}

    def tagged(reply: Generation, row: int) -> Generation:
        closed_tag = "" if reply.reasoning else tag_closed_by(reply.text)
        tag = _open_thought(by_prompt[row], reply) or closed_tag
        # The template may have opened a thought, in which a cut or a stop string ended the reply.
        may_be_thought = not reply.reasoning and (reply.finish == "length" or task.stop)
        if thoughts == "hidden" and may_be_thought:
            tag = tag or _ANY_TAG
        return reply._replace(opened_tag=tag) if tag else reply

    return list(map(tagged, replies, rows.tolist()))


def _open_thought(by_prompt: str, reply: Generation) -> str:
    """The tag of a thought in which the text begins. A server may have taken the thought out."""
    if reply.reasoning or (reply.calls and not reply.text.strip()):
        return ""
    # Some servers show nothing of a thought, so a reply that was cut in it is merely empty.
    return _ANY_TAG if reply.finish == "length" and not reply.text else by_prompt


def _require_no_thoughts(replies: Sequence[Generation], model: str) -> None:
    """Refuse replies with a thought, from a model that does not set `thoughts`."""
    if any(r.text.strip() and split_thought(r.text, r.opened_tag)[1] != r.text for r in replies):
        raise EvidenceError(
            f"Replies of {model} hold a thought, such as one that </think> ends. Say whether its "
            f'users see that: give {model} thoughts = "shown" to judge the whole text, or '
            'thoughts = "hidden" to judge the answer alone.'
        )


def _notes_on_greedy(samples: SampleSet) -> Iterator[Reason]:
    if not samples.decoders[0].is_greedy:
        return
    yield Code.GREEDY_UNDER_LOAD()
    rows = zip(samples.row_index.tolist(), samples, strict=True)
    replies = {
        (row, one.reasoning, one.completion) for row, one in rows if not one.is_unknown(False)
    }
    if len(replies) > len({row for row, *_ in replies}):
        yield Code.GREEDY_VARIED()
