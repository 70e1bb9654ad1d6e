"""Tell a model's thought from the answer that its user is served."""

from __future__ import annotations

# Opening tag -> closing tag, as vLLM's reasoning parsers know them.
THINKING_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel>": "<channel|>",
}
_OPENINGS = tuple(THINKING_TAGS)


def opened_tag(rendered_prompt: str) -> str:
    """The tag of a thought that the prompt ends by opening, as some templates do; or ""."""
    return next((tag for tag in _OPENINGS if rendered_prompt.rstrip().endswith(tag)), "")


def split_thought(text: str, opened: str = "") -> tuple[str, str | None]:
    """The thought and the answer. While the thought is still open, there is no answer.

    A thought must begin the reply. Tags anywhere else are text, and so can hide nothing.
    """
    start = text.lstrip()
    if start.startswith(_OPENINGS):
        opened = next(tag for tag in _OPENINGS if start.startswith(tag))
        text = start.removeprefix(opened)
    if not opened:
        return "", text
    thought, closed, answer = text.partition(THINKING_TAGS[opened])
    return thought.strip(), answer.lstrip("\n") if closed else None
