"""Tell a model's thought from the answer that its user is served."""

from __future__ import annotations

import re

from ..common.rows import Prompt, prompt_text

# Opening tag -> closing tag, as vLLM's reasoning parsers know them.
THINKING_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel>": "<channel|>",
}
_OPENINGS = tuple(THINKING_TAGS)

# gpt-oss writes messages on channels, and the channel "analysis" is its thought. Without the
# special tokens, a reply reads "analysisThe thought.assistantfinalThe answer."
_HARMONY = "<|start|>assistant"
_HARMONY_START = re.compile(
    r"\s*(<\|start\|>assistant)?<\|channel\|>|analysis([A-Z]|.*?assistantfinal)", re.S
)
_HARMONY_TOKENS = re.compile(r"<\|(start|end|channel|message|return)\|>| ?<\|constrain\|>\w*")
# Users see commentary too.
_SHOWN_CHANNEL = re.compile("assistant(?:final|commentary)")


def opened_tag(prompt: Prompt, rendered: str) -> str:
    """The tag of a thought that is still open where the reply begins; or "".

    In a chat, only the template or a last message of the assistant's can open one.
    """
    if not isinstance(prompt, str):
        asked = prompt_text([m for m in prompt if m["role"] != "assistant"][-1:]).strip()
        rendered = rendered.rpartition(asked)[2] if asked else rendered
    for tag, closing in THINKING_TAGS.items():
        if tag in rendered and closing not in rendered.rpartition(tag)[2]:
            return tag
    _, begun, message = rendered.rpartition(_HARMONY)
    is_analysis = message.startswith("<|channel|>analysis") and "<|end|>" not in message
    return _HARMONY if begun and (is_analysis or not message) else ""


def tag_closed_by(text: str) -> str:
    """The tag of a thought that the text closes and never opened; or ""."""
    for tag, closing in THINKING_TAGS.items():
        if closing in text and tag not in text.partition(closing)[0]:
            return tag
    return _HARMONY if "assistantfinal" in text or "<|channel|>final" in text else ""


def split_thought(text: str, opened: str = "") -> tuple[str, str | None]:
    """The thought and the answer. While the thought is still open, there is no answer.

    A thought must begin the reply. Tags anywhere else are text, and so can hide nothing.
    """
    start = text.lstrip()
    if start.startswith(_OPENINGS):
        opened = next(tag for tag in _OPENINGS if start.startswith(tag))
        text = start.removeprefix(opened)
    elif opened == _HARMONY or _HARMONY_START.match(text):
        return _split_channels(start)
    if not opened:
        return "", text
    thought, closed, answer = text.partition(THINKING_TAGS[opened])
    return thought.strip(), answer.lstrip("\n") if closed else None


def _split_channels(text: str) -> tuple[str, str | None]:
    """With no final message, as after a cut or a tool call, there is no answer."""
    bare = "assistant" + _HARMONY_TOKENS.sub("", text.removeprefix(_HARMONY))
    thought, *shown = _SHOWN_CHANNEL.split(bare)
    thought = thought.replace("assistantanalysis", "\n").removeprefix("assistant").strip()
    return thought, "\n".join(shown) if "assistantfinal" in bare else None
