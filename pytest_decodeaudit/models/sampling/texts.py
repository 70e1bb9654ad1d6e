"""A batch's prompts as token ids, and the ids that were drawn as replies."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any, NamedTuple

from ...common.digests import digest
from ...common.rows import Params, Prompt
from ...errors import InputError
from ...sources.params import keyed
from ...sources.sample import Generation
from ...sources.thinking import opened_tag
from ..call_reader import CallReader
from ..causal import CausalModel
from ..constraints import mask_version
from ..detokenizer import Detokenizer
from ..request import Batch, Request
from .requests import Tokens


class Encoded(NamedTuple):
    ids: tuple[int, ...]
    opened_tag: str
    text: str | None  # kept if its reply may hold calls
    new_matcher: Callable[[], Any] | None


class Texts:
    """It refuses, before any draw, a prompt that does not fit and calls that cannot be read."""

    def __init__(
        self,
        causal: CausalModel,
        batch: Batch,
        first: Request,
        response_template: Any,
        more_stop_ids: Collection[int] = (),
    ) -> None:
        self._causal, stop_ids = causal, [*causal.stop_ids, *more_stop_ids]
        self._plain = Detokenizer(causal.tokenizer, stop_ids, first.stop)
        self.is_finished = self._plain.is_finished
        self.prompts = {
            digest(keyed(prompt, params)): self._encode(name, prompt, params, first.max_new_tokens)
            for name, (prompt, params) in batch.prompts.items()
        }
        self._for_calls: tuple[Detokenizer, CallReader] | None = None
        if any(one.text is not None for one in self.prompts.values()):
            with_tags = Detokenizer(causal.tokenizer, stop_ids, first.stop, shows_all=True)
            self._for_calls = with_tags, CallReader(causal.prompter, response_template)
        is_masked = any(one.new_matcher for one in self.prompts.values())
        self._mask = {"mask": mask_version()} if is_masked else {}

    def _encode(self, name: str, prompt: Prompt, params: Params, room: int) -> Encoded:
        prompter, new_matcher = self._causal.prompter, None
        text = prompter.render(prompt, name, params.get("tools"))
        ids = tuple(prompter.prompt_ids(text, not isinstance(prompt, str), room, name))
        opened = opened_tag(prompt, text)
        if "response_format" in params:
            if opened:
                raise InputError(
                    f"{name} begins inside a thought, which the mask of its `response_format` "
                    "would not let end. Turn thinking off in the model's `template_options`."
                )
            new_matcher = self._causal.grammars.matcher_for(params["response_format"], name)
        may_call = "tools" in params and params.get("tool_choice") != "none"
        return Encoded(ids, opened, text if may_call else None, new_matcher)

    def provenance(self, batching: str) -> dict[str, Any]:
        """This raises if the model's files have changed, so that nothing of theirs is stored."""
        return self._causal.provenance(batching=batching, **self._mask)

    def prompt_of(self, request: Request) -> Encoded:
        return self.prompts[request.draw.prompt_digest]

    def reply(self, request: Request, tokens: Tokens, by_token: bool = True) -> Generation:
        """With `by_token`, it also has the tokens that count, and how much text each adds."""
        prompt, detokenizer, reader = self.prompt_of(request), self._plain, None
        if self._for_calls and prompt.text is not None:
            detokenizer, reader = self._for_calls
        spelled = detokenizer.spell(prompt.ids, tokens, by_token)
        reply = Generation(
            spelled.completion,
            "stop" if spelled.stopped else "length",
            opened_tag=prompt.opened_tag,
            tokens=tokens[: len(spelled.ends)] if by_token else None,
            after_stop=spelled.after_stop,
            token_characters=[end - start for start, end in pairwise([0, *spelled.ends])],
        )
        return reader.read(reply, str(prompt.text), request.params["tools"]) if reader else reply
