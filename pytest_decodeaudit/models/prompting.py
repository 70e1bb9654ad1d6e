"""Turn a prompt into the text and the token ids that a model is given."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from ..common.rows import Message, Prompt
from ..errors import InputError
from ..sources.calls import ToolCall
from .detokenizer import common_length
from .dropped_parts import involves_tools, rendered_whole
from .spec import ModelSpec
from .template_clock import with_stopped_clock

# Enough text to overflow the context, so that a huge prompt is refused without tokenising it all.
_CHARACTERS_PER_TOKEN = 32
_REPLY = "REPLY"
_ANSWERED = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _REPLY}]


class Prompter:
    def __init__(self, spec: ModelSpec, tokenizer: Any, context: int) -> None:
        self.spec, self.tokenizer, self.context = spec, tokenizer, context

    def render(self, prompt: Prompt, subject: str = "A prompt", tools: Any = None) -> str:
        """As transformers' pipeline does: a last message of the assistant's is to be continued."""
        if isinstance(prompt, str):
            return prompt
        continues = prompt[-1]["role"] == "assistant"
        how = {"add_generation_prompt": not continues, "continue_final_message": continues}

        def rendered(messages: Sequence[Message], tools: Any) -> str:
            if not involves_tools(messages, tools):
                return self._apply_template(messages, subject, **how)
            ready = list(map(_for_a_template, messages))
            return self._apply_template(ready, subject, tools=tools or None, **how)

        return rendered_whole(rendered, (prompt, tools), subject, self.spec.source)

    def example_call(self, asked: Sequence[Message], call: Any, tools: Any) -> tuple[str, str]:
        """A prompt, and how the template writes this call in reply to it; "" if it cannot."""
        prompt = self.render(asked, "A prompt with tools", tools)
        calls = [{"id": "call00001", "type": "function", "function": call}]
        reply = {"role": "assistant", "content": "", "tool_calls": calls}
        with suppress(InputError):
            whole = self._apply_template([*asked, reply], "A call", tools=tools)
            return prompt, whole[common_length(prompt, whole) :]
        return prompt, ""

    def text_after_reply(self) -> str:
        """What the template puts at the end of the assistant's turn."""
        return self._apply_template(_ANSWERED, "A reply").rpartition(_REPLY)[2].strip()

    @cached_property
    def text_before_reply(self) -> str:
        """What the template puts between a prompt and the reply's own text, such as a space."""
        for system in ([], [{"role": "system", "content": "?"}]):  # some templates insist on one
            with suppress(InputError):
                prompt = self.render([*system, _ANSWERED[0]])
                answered = self._apply_template([*system, *_ANSWERED], "A reply")
                before, _, _ = answered.rpartition(_REPLY)
                if before.startswith(prompt):
                    return before[len(prompt) :]
                # Earlier turns may be rendered otherwise once there is a reply.
                if not prompt[-1:].isspace() and before.split()[-1:] == prompt.split()[-1:]:
                    return before[len(before.rstrip()) :]
                break
        return ""

    def _apply_template(self, messages: Any, subject: str, **how: Any) -> str:
        source = self.spec.source
        if not self.tokenizer.chat_template:
            raise InputError(f"{source} has no chat template. Give it plain prompts.")
        options = with_stopped_clock(
            self.tokenizer, self.spec.template_options, self.spec.template_date
        )
        try:
            return str(
                self.tokenizer.apply_chat_template(list(messages), tokenize=False, **how, **options)
            )
        except Exception as error:
            raise InputError(
                f"{subject} does not fit the chat template of {source}: {error!s:.300}. "
                "Change its messages, or the task's `system`."
            ) from None

    def encode(self, text: str, templated: bool) -> list[int]:
        """Token ids, with the tokenizer's BOS unless a template or the text has seen to it."""
        bos = self.tokenizer.bos_token
        add = not (templated or (bos and text.startswith(bos)))
        encoded = self.tokenizer(
            text, add_special_tokens=add, return_special_tokens_mask=True, verbose=False
        )
        ids = list(encoded["input_ids"])
        # An EOS that the tokenizer appends would end the prompt, where it is to be continued.
        while add and len(ids) > 1 and encoded["special_tokens_mask"][len(ids) - 1]:
            ids.pop()
        return ids

    def prompt_ids(self, text: str, templated: bool, room: int, subject: str) -> list[int]:
        """Token ids of a prompt that leaves `room` tokens of the context free."""
        for part in dict.fromkeys((text[: self.context * _CHARACTERS_PER_TOKEN], text)):
            ids = self.encode(part, templated)
            if len(ids) + room > self.context:
                raise InputError(
                    f"{subject} needs at least {len(ids):,} tokens and {room:,} more for the "
                    f"answer, but the context of {self.spec.source} is {self.context:,}. "
                    "Shorten it; nothing is ever truncated."
                )
        if not ids:
            raise InputError(f"{subject} has no tokens. Give it some text.")
        return ids


def _for_a_template(message: Message) -> Message:
    """Templates take a call's arguments as an object, where OpenAI's format has JSON text."""
    if not message.get("tool_calls"):
        return message
    calls = []
    for entry in message["tool_calls"]:
        function = dict(entry.get("function", entry))
        if (arguments := ToolCall.of("", function.get("arguments")).arguments) is not None:
            function["arguments"] = arguments
        calls.append({**entry, "function": function})
    return {**message, "content": message.get("content") or "", "tool_calls": calls}
