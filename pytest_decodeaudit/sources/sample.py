"""One reply: as a model gave it, which is a `Generation`, and as it is judged, a `Sample`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from ..common.arrays import Floats
from ..common.columns import is_empty
from ..common.rows import Message, Row, as_chat
from ..decoders.decoder import Decoder
from .calls import ToolCall, assistant_message, with_call_lines
from .thinking import split_thought

Finish = Literal["stop", "length", "error", "max_turns"]

_AFTER_CALLS = ("tool_calls", "tool_use", "function_call")
# What servers, adapters, tables and logs call each way to end.
FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length", "repetition"), "length"),
    **dict.fromkeys(_AFTER_CALLS, "error"),
    **dict.fromkeys(("error", "abort", "content_filter", "refusal", "pause_turn"), "error"),
}


def finish_of(reason: object, has_calls: bool = False) -> Finish:
    """A reason that is missing or not known is an error, which makes the draw unknown.

    So is one that speaks of tool calls, where none came with it.
    """
    word = str(reason).strip().lower()
    return "stop" if has_calls and word in _AFTER_CALLS else FINISHES.get(word, "error")


# These two are named tuples, since a rate may build a million of each.
class Generation(NamedTuple):
    """What a backend gives for one request, or a table holds in one line."""

    text: str  # without its calls, but with any thought that was not parted from it
    finish: Finish
    reasoning: str = ""  # a thought that was
    opened_tag: str = ""  # of a thought that the prompt began
    calls: Sequence[ToolCall] = ()
    tokens: Sequence[int] | None = None
    log_probabilities: Sequence[float] | None = None
    prompt_tokens: Sequence[int] | None = None
    prompt_length: int | None = None
    provenance: Mapping[str, Any] = MappingProxyType({})
    # Only a local model gives these.
    after_stop: str = ""  # the stop string, and what its last token added after it
    token_characters: Sequence[int] | None = None  # how much text each token adds
    target_scores: Floats | None = None  # (targets, 4, tokens), the fields of StepScores

    def ended_at(self, stop: Sequence[str]) -> Generation:
        """Cut before the first stop string, which a server may not have been told of."""
        starts = [self.text.index(text) for text in stop if text in self.text]
        if not starts or self.finish == "error":
            return self
        return self._replace(text=self.text[: min(starts)], finish="stop")


class CutText(str):
    """A completion that a token limit ended, so that it may stop in the middle of anything."""

    __slots__ = ()


class Ending(NamedTuple):
    """How an episode ended."""

    state: Any  # what its agent returned
    is_broken_off: bool = False  # at an unknown turn, or at max_turns


class Sample(NamedTuple):
    """A reply to a row, as its user is served it. Every source gives these."""

    row: Row  # in a table, with the fields of this draw's own line
    decoder: Decoder  # that drew it
    completion: Any  # its text, then a line of JSON for each call; from logits, token ids
    reasoning: str = ""
    finish: Finish = "stop"
    is_thinking: bool = False  # it ended inside its thought
    calls: Sequence[ToolCall] = ()
    transcript: Sequence[Message] = ()  # unless that is just the prompt and the completion
    ending: Ending | None = None  # of an episode, whose completion and calls are of all its turns

    @staticmethod
    def of(row: Row, decoder: Decoder, reply: Generation, shows_thoughts: bool = False) -> Sample:
        thought, answer = split_thought(reply.text, reply.opened_tag)
        has_content = bool(reply.text.strip() or reply.calls)
        if shows_thoughts and has_content:
            answer = "\n".join(filter(None, [reply.reasoning, reply.text]))
        elif reply.reasoning and not has_content and reply.finish != "error":
            answer = None  # nothing came after its thought
        reasoning = reply.reasoning or thought
        sample = Sample(row, decoder, answer or "", reasoning, reply.finish, answer is None)
        return sample.with_turn(answer or "", reply.calls) if reply.calls else sample

    def with_turn(self, text: str, calls: Sequence[ToolCall]) -> Sample:
        transcript = *as_chat(self.row.prompt), assistant_message(text, calls)
        completion = with_call_lines(text, calls)
        return self._replace(completion=completion, calls=tuple(calls), transcript=transcript)

    @property
    def messages(self) -> list[Message]:
        """The whole conversation, in OpenAI's format."""
        if self.transcript:
            return list(self.transcript)
        return [*as_chat(self.row.prompt), assistant_message(self.completion, ())]

    def is_unknown(self, cut_is_unknown: bool) -> bool:
        """Whether its user may have got something else than a detector can be shown."""
        if self.ending and self.ending.is_broken_off:
            return True
        if self.finish == "length":
            # A server may drop a call that was cut, so no cut reply shows all its calls.
            offered = self.row.params.get("tools") or self.row.fields.written.get("tools")
            may_call = self.calls or not is_empty(offered)
            return bool(cut_is_unknown or may_call or self.is_thinking)
        return self.is_thinking or self.finish == "error"

    @property
    def is_empty(self) -> bool:
        """Whether it gave an answer, and that is blank."""
        text = self.completion
        return isinstance(text, str) and not (text.strip() or self.is_unknown(False))

    @property
    def for_detector(self) -> Any:
        is_cut_text = self.finish == "length" and isinstance(self.completion, str)
        return CutText(self.completion) if is_cut_text else self.completion
