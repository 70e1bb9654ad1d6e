"""A set of prompts, and how to sample it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..common.size_limits import MAX_PROMPTS, refuse_above
from ..errors import InputError

Prompt = str | Sequence[Mapping[str, str]]


@dataclass(frozen=True, eq=False)
class PromptTask:
    """A prompt is text to continue, or chat messages to answer."""

    name: str
    prompts: Sequence[Prompt]
    draws_per_prompt: int
    max_new_tokens: int
    draw_with: Sequence[str]
    seed: int = 0

    def __post_init__(self) -> None:
        refuse_above(len(self.prompts), MAX_PROMPTS, "prompts", self.name)
        if isinstance(self.prompts, str) or not self.prompts or not all(self.prompts):
            raise InputError(f"{self.name} needs a list of one or more prompts, none empty.")
        if min(self.draws_per_prompt, self.max_new_tokens) < 1 or self.seed < 0:
            raise InputError(
                f"{self.name}: draws_per_prompt and max_new_tokens must be at least 1, "
                "and seed at least 0."
            )


def prompt_text(prompt: Prompt) -> str:
    """What a detector is shown: the text, or the contents of the messages."""
    return prompt if isinstance(prompt, str) else "\n\n".join(m["content"] for m in prompt)
