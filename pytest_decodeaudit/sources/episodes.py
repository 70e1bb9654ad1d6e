"""An episode's turns, and the one sample that they make."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..common.digests import digest
from ..common.rows import Message, Params, Row, as_chat, prompt_text
from ..decoders.decoder import Decoder
from .calls import ToolCall, read_calls, with_call_lines
from .params import keyed
from .sample import Ending, Finish, Sample


class Turn(NamedTuple):
    """One request of an agent."""

    messages: Sequence[Message]
    params: Params
    max_new_tokens: int
    repeat: int = 0  # how often the episode has made this request before

    @property
    def key(self) -> str:
        return digest([keyed(self.messages, self.params), self.max_new_tokens])


class Answered(NamedTuple):
    turn: Turn
    reply: Sample
    message: Message  # as the agent got it


def episode_of(
    row: Row, decoder: Decoder, turns: Sequence[Answered], ending: Ending, is_too_long: bool
) -> Sample:
    """Its row has every tool that some turn offered, and the last turn's format."""
    replies = [one.reply for one in turns]
    offered = (tool for one in turns for tool in one.turn.params.get("tools", ()))
    params = dict(turns[-1].turn.params if turns else {})
    if tools := {tool["function"]["name"]: tool for tool in offered}:
        params["tools"] = list(tools.values())
    finishes: list[Finish] = [reply.finish for reply in replies if reply.finish != "stop"]
    return Sample(
        replace(row, params=params),
        decoder,
        "\n".join(filter(None, (reply.completion for reply in replies))),
        "\n".join(filter(None, (reply.reasoning for reply in replies))),
        "max_turns" if is_too_long else finishes[-1] if finishes else "stop",
        any(reply.is_thinking for reply in replies),
        tuple(call for reply in replies for call in reply.calls),
        transcript_of(turns) or as_chat(row.prompt),
        ending,
    )


def logged_episode(last: Sample, earlier: Sequence[Message], state: Any) -> Sample:
    """From its last reply, and the messages between its prompt and that."""
    own = [message for message in earlier if message["role"] == "assistant"]
    calls = [call for message in own for call in calls_of(message)]
    texts = [said_in(message)[1] for message in own]
    return last._replace(
        completion="\n".join(filter(None, [*texts, last.completion])),
        calls=(*calls, *last.calls),
        transcript=(*as_chat(last.row.prompt), *earlier, last.messages[-1]),
        ending=Ending(state),
    )


def transcript_of(turns: Iterable[Answered]) -> list[Message]:
    """Each message once, though every request repeats earlier ones, and may drop some."""
    transcript: list[Message] = []
    seen: list[Hashable] = []
    for turn, _, reply in turns:
        keys, start, end = list(map(said_in, turn.messages)), 0, len(seen)
        # All that follows the latest reply is new, though an earlier message may equal it.
        latest = max((at for at, key in enumerate(keys) if [key] == seen[-1:]), default=len(keys))
        for at, (message, key) in enumerate(zip(turn.messages, keys, strict=True)):
            if at <= latest and key in seen[start:end]:
                start = 1 + seen.index(key, start)
            else:
                transcript.append(message)
                seen.append(key)
        transcript.append(reply)
        seen.append(said_in(reply))
    return transcript


def said_in(message: Message) -> tuple[str, str]:
    """Its role, and its text with its calls. Ids, and how a client writes it back, do not count."""
    return message["role"], with_call_lines(str(prompt_text([message])), calls_of(message))


def calls_of(message: Message) -> Sequence[ToolCall]:
    try:
        return read_calls(message.get("tool_calls") or ())
    except ValueError:
        return ()
