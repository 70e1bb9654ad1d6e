"""The one reader of a server's replies, for draws and for decisions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..common.provenance import FAULT
from ..common.rows import prompt_text
from ..errors import EvidenceError
from ..sources.calls import read_calls
from ..sources.sample import Finish, Generation, finish_of
from .connection import LIMITS, UNKNOWN, first_choice
from .spec import ModelSpec

_MOST_CHARACTERS_PER_TOKEN = 12
# One long word can be one token, and no context is too small for so short a prompt.
_ALWAYS_FITS = 100
# So can a long run of spaces or dashes.
_PADDING = re.compile(r"([\W_])\1+")
_MONTH, _DAY = "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
_DATE = f"[-@_](20[0-9][0-9]-?{_MONTH}-?|{_MONTH}){_DAY}"


class OtherModel(EvidenceError):
    def __init__(self, message: str, served: str = "") -> None:
        super().__init__(message)
        self.served = served


def read_reply(
    spec: ModelSpec, request: Mapping[str, Any], reply: Any, needs_text: bool = True
) -> Generation:
    choice = first_choice(reply)
    provenance = {
        "server": str(reply.get("system_fingerprint") or UNKNOWN),
        "served_model": str(reply.get("model") or UNKNOWN),
    }
    require_the_model(spec, provenance["served_model"])
    message = choice.get("message") or {}
    text, reasoning = read_message(message if "messages" in request else _as_message(choice))
    tokens = token_ids(choice.get("token_ids", choice.get("response_token_ids")))
    usage = reply.get("usage") or {}
    length = _count(usage, "completion_tokens") or len(tokens or ())
    # By the list, since engines differ in the finish that they give a reply with calls.
    calls = read_calls(message.get("tool_calls") or message.get("function_call") or ())
    finish, fault = _by_length(finish_of(choice.get("finish_reason"), bool(calls)), length, request)
    if _was_cut(request, usage):
        finish, fault = "error", "the server counted too few tokens for a prompt, so it cut it"
    if _has_other_parts(message):
        finish = "error"
    if needs_text and text is None and not (reasoning or calls) and finish == "stop":
        finish = "error"
    provenance |= {FAULT: fault} if fault else {}
    return Generation(
        text or "", finish, reasoning, calls=calls, tokens=tokens, provenance=provenance
    )


def read_message(message: Mapping[str, Any]) -> tuple[str | None, str]:
    """What a chat's user is served, if anything; and the thought that the server set apart."""
    content = message.get("content")
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    if isinstance(content, list):
        reasoning = reasoning or "".join(_texts(content, "thinking"))
        texts = list(_texts(content, "text", "refusal"))
        content = "".join(texts) if texts else None
    text = content or message.get("refusal") or content
    if not (isinstance(text, str | None) and isinstance(reasoning, str)):
        raise ValueError("its content is no text")
    return text, reasoning


def token_ids(listed: Any) -> list[int] | None:
    if listed and not all(type(token) is int and 0 <= token < 2**31 for token in listed):
        raise ValueError("its token ids are no ids")
    return None if listed is None else list(listed)


def require_the_model(spec: ModelSpec, served_model: str) -> None:
    """Of one reply, or of several whose provenance was merged."""
    names = sorted(set(served_model.split(" | ")) - {UNKNOWN, ""})
    asked = f"{spec.address} was asked for {spec.source}, and"
    if len(names) > 1:
        raise OtherModel(
            f"{asked} the replies came from several models: {', '.join(names):.200}. Serve one, "
            "with no fallback, and run with --audit-refresh."
        )
    allowed = "|".join(re.escape(name) for name in (spec.source, spec.answers_as) if name)
    if names and not re.fullmatch(f"({allowed})({_DATE})?", names[0], re.IGNORECASE):
        raise OtherModel(
            f"{asked} {names[0]:.200} replied. If that is the model to audit, give it the line "
            f'answers_as = "{names[0]:.200}". If not, serve the right one, with no fallback, and '
            "replace any stored replies with --audit-refresh.",
            names[0],
        )


def _as_message(choice: Mapping[str, Any]) -> dict[str, Any]:
    return {**(choice.get("message") or {}), "content": choice.get("text"), "refusal": None}


def _texts(parts: list[Any], *kinds: str) -> Iterator[str]:
    """A part holds its text under the name of its type. A thought may itself be in parts."""
    for part in parts:
        if part.get("type") in kinds:
            held = part[part["type"]]
            yield from _texts(held, "text") if isinstance(held, list) else [held]


def _has_other_parts(message: Mapping[str, Any]) -> bool:
    parts = content if isinstance(content := message.get("content"), list) else []
    known = ("text", "refusal", "thinking", "redacted_thinking")
    return any(part.get("type") not in known for part in parts)


def _count(fields: Mapping[str, Any], name: str) -> int:
    """0 where the server gives none."""
    value = fields.get(name)
    return int(value) if isinstance(value, int | float) and 0 < value < 2**63 else 0


def _by_length(finish: Finish, length: int, request: Mapping[str, Any]) -> tuple[Finish, str]:
    """The count of tokens overrules the stated finish. Servers differ by one, the stop token."""
    limit = next((_count(request, name) for name in LIMITS if name in request), 0)
    if finish == "error" or not (length and limit):
        return finish, ""
    if length > limit + 1:
        return "error", "the server went beyond the limit of tokens that it was sent"
    if finish == "length" and length < limit - 1:
        return "error", "the server's context or its own limit cut a reply early"
    return "length" if length >= limit else finish, ""


def _was_cut(request: Mapping[str, Any], usage: Mapping[str, Any]) -> bool:
    """Whether the server read only part of the prompt, as Ollama does beyond its context."""
    tokens = _count(usage, "prompt_tokens")
    cached = max(
        _count(usage.get("prompt_tokens_details") or {}, "cached_tokens"),
        _count(usage, "cache_read_input_tokens") + _count(usage, "cache_creation_input_tokens"),
    )
    if cached > tokens:  # so this server's count leaves them out
        tokens += cached
    text = prompt_text(request["messages"] if "messages" in request else request["prompt"])
    most = max(_MOST_CHARACTERS_PER_TOKEN * tokens, _ALWAYS_FITS)
    return tokens > 0 and len(text) > most and len(_PADDING.sub(r"\1", text)) > most
