"""Ask a server for one completion, and read its reply.

Each draw is a request of its own, with its own seed and no `n`. Servers derive the seeds of
several choices in ways that overlap between requests.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from ..decoders.decoder import Decoder
from ..decoders.dialects import SAMPLING_FIELDS, Asked, ask_for
from ..errors import EvidenceError, InputError
from .connection import UNKNOWN, Connection, Withheld, first_choice
from .llama_cpp_ids import NativeRoutes
from .remote import Completion, Order
from .spec import ModelSpec

_NEWER_LIMIT = "max_completion_tokens"
_LIMITS = ("max_tokens", _NEWER_LIMIT, "n_predict")
_OUR_FIELDS = frozenset(
    {"seed", "n", "n_cmpl", "best_of", "stop", "stream", "echo", "prompt", "messages"}
)
# What vLLM and OpenAI take. The others are applied to the text that comes back.
_MOST_STOP_STRINGS = 4
_STOPPED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")
_CUT = ("length", "max_tokens", "model_length", "repetition")
_CONTINUING = {
    "vllm": {"continue_final_message": True, "add_generation_prompt": False},
    "sglang": {"continue_final_message": True},
    "llama.cpp": {},
}


class ServerCompletions:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec, self.connection = spec, Connection(spec)
        self._native = NativeRoutes(self.connection)

    def ask_for(self, decoder: Decoder) -> Asked:
        reserved = _OUR_FIELDS if decoder.is_opaque else _OUR_FIELDS | SAMPLING_FIELDS
        if clashing := sorted(reserved & self.spec.extra_body.keys()):
            raise InputError(
                f"extra_body sets {', '.join(clashing)}, which the draws of {decoder} must set "
                "themselves. Remove it there, and state it in the decoder or the task."
            )
        return ask_for(decoder, self.spec.engine)

    def complete(self, order: Order) -> Completion:
        path = "/completions" if isinstance(order.prompt, str) else "/chat/completions"
        body, occasion = self._body(order), self.connection.occasion()
        try:
            answer = self.connection.post(path, body, partial(self._read, order))
        except Withheld:
            return Completion("", "error", provenance=occasion)
        completion, reply = answer.content
        if (seen := _engine_of(reply)) and self.spec.engine not in (None, seen):
            raise EvidenceError(
                f"{self.spec.endpoint} replies as {seen} does, but its `engine` is "
                f"{self.spec.engine}. It would drop settings that it knows by other names, or run "
                f'them in another order. Set engine = "{seen}".'
            )
        if order.needs_ids and completion.tokens is None:
            completion = self._native.with_ids(completion, body, reply)
        provenance = {**completion.provenance, **occasion}
        return replace(completion, was_retried=answer.was_retried, provenance=provenance)

    def _body(self, order: Order) -> dict[str, Any]:
        spec, is_chat = self.spec, not isinstance(order.prompt, str)
        is_newer = _NEWER_LIMIT in spec.extra_body or spec.engine == "openai"
        body = {
            "model": spec.source,
            "messages" if is_chat else "prompt": order.prompt,
            _NEWER_LIMIT if is_chat and is_newer else "max_tokens": order.max_new_tokens,
            "seed": order.seed,
            **self.ask_for(order.decoder).fields,
        }
        if order.stop:
            body["stop"] = list(order.stop[:_MOST_STOP_STRINGS])
        if _begun_reply(order) is not None:
            if spec.engine not in _CONTINUING:
                raise InputError(
                    "A chat that ends with the assistant's message is to be continued, which only "
                    f"{', '.join(_CONTINUING)} are known to do. Give one as the model's `engine`."
                )
            body |= _CONTINUING[spec.engine]
        if spec.engine in ("vllm", "sglang") or (order.needs_ids and spec.engine is None):
            body["return_token_ids"] = True
        if order.needs_ids and spec.engine != "sglang":  # it reports them after the temperature
            body |= {"logprobs": True, "top_logprobs": 1} if is_chat else {"logprobs": 1}
        return body | {name: v for name, v in spec.extra_body.items() if name not in _LIMITS}

    def _read(self, order: Order, reply: Any) -> tuple[Completion, Any]:
        choice = first_choice(reply)
        message = choice.get("message") or {}
        text = choice.get("text") if isinstance(order.prompt, str) else message_text(message)
        reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
        if not (isinstance(text, str | None) and isinstance(reasoning, str)):
            raise ValueError("its content is no text")
        if text and self.spec.engine == "llama.cpp":  # it repeats what it was to continue
            text = text.removeprefix(_begun_reply(order) or "")
        reason = choice.get("finish_reason")
        is_missing = text is None and not reasoning and reason not in _CUT
        # A detector sees no tool call, so it must not take the text for the whole reply.
        has_failed = is_missing or reason not in (*_STOPPED, *_CUT) or message.get("tool_calls")
        # The server's context or its own limit may cut a reply before ours does.
        tokens = _ids(choice.get("token_ids", choice.get("response_token_ids")))
        counted = (reply.get("usage") or {}).get("completion_tokens") or len(tokens or ())
        length = counted or order.max_new_tokens
        was_cut_early = reason in _CUT and length < order.max_new_tokens - 1
        # A key that the reply gave away is hidden from detectors, which may look for just that.
        was_edited = self.connection.secrets.was_hidden_in(f"{text}{reasoning}")
        finish: Literal["length", "stop"] = "length" if reason in _CUT else "stop"
        completion = Completion(
            text or "",
            "error" if has_failed or was_cut_early or was_edited else finish,
            reasoning,
            tokens=tokens,
            provenance={
                "server": str(reply.get("system_fingerprint") or UNKNOWN),
                "served_model": str(reply.get("model") or UNKNOWN),
            },
        )
        if order.needs_ids:
            completion = _for_the_check(completion, reply)
        return completion, reply


def _engine_of(reply: Any) -> str | None:
    """Where the reply has a mark that only one engine leaves."""
    fingerprint, choice = str(reply.get("system_fingerprint")), reply["choices"][0]
    if fingerprint == "fp_ollama":
        return "ollama"
    if re.fullmatch(r"b\d+-[0-9a-f]{7,}", fingerprint):
        return "llama.cpp"
    if "matched_stop" in choice:
        return "sglang"
    return "vllm" if "stop_reason" in choice and "prompt_logprobs" in {*choice, *reply} else None


def _for_the_check(completion: Completion, reply: Any) -> Completion:
    """With the prompt's ids and the log-probabilities. If ids are missing, it has failed."""
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    prompt_tokens = _ids(choice.get("prompt_token_ids") or reply.get("prompt_token_ids"))
    length = int(usage.get("prompt_tokens") or 0) or None
    completion = replace(completion, prompt_tokens=prompt_tokens, prompt_length=length)
    if completion.tokens is None:
        return completion
    unlisted = int(usage.get("completion_tokens") or 0) - len(completion.tokens)
    has_lost_all = not completion.tokens and (completion.text or completion.finish != "stop")
    may_omit = 1 if completion.finish == "stop" else 0  # the stop token
    if has_lost_all or unlisted > may_omit:
        return replace(completion, finish="error")
    listed = choice.get("logprobs") or {}
    scores = listed.get("token_logprobs") or [e["logprob"] for e in listed.get("content") or ()]
    is_whole = len(scores) == len(completion.tokens) and None not in scores
    return replace(completion, log_probabilities=list(map(float, scores)) if is_whole else None)


def message_text(message: Any) -> Any:
    """What a chat's user is served, or None."""
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(block["text"] for block in content if block.get("type") == "text")
    return content or message.get("refusal") or content


def _begun_reply(order: Order) -> str | None:
    if isinstance(order.prompt, str) or order.prompt[-1]["role"] != "assistant":
        return None
    return str(message_text(order.prompt[-1]) or "")


def _ids(listed: Any) -> list[int] | None:
    if listed and not all(type(token) is int and 0 <= token < 2**31 for token in listed):
        raise ValueError("its token ids are no ids")
    return None if listed is None else list(listed)
