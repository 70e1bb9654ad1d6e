"""Ask a server for one completion, and read its reply.

Each draw is a request of its own, with its own seed and no `n`. Servers derive the seeds of
several choices in ways that overlap between requests.
"""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from ..common.provenance import FAULT
from ..common.rows import Params, Prompt
from ..decoders.decoder import Decoder
from ..decoders.dialects import SAMPLING_FIELDS, Asked, ask_for
from ..errors import EvidenceError, InputError
from ..sources.calls import with_call_lines
from ..sources.params import forced_tool
from ..sources.sample import Generation, finish_of
from ..sources.schemas import schema_of
from .connection import LIMITS, NEWER_LIMIT, Connection, Lost
from .llama_cpp_ids import NativeRoutes
from .request import Request
from .server_replies import read_message, read_reply, token_ids
from .spec import ModelSpec

_OUR_FIELDS = frozenset(
    {"seed", "n", "n_cmpl", "best_of", "stop", "stream", "echo", "prompt", "messages"}
)
# What vLLM takes. The others are applied to the text that comes back.
_MOST_STOP_STRINGS = 4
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
        return ask_for(decoder, self.spec.engine, self.spec.runner)

    def check_params(self, prompt: Prompt, params: Params) -> None:
        engine = self.spec.engine
        if twice := sorted(params.keys() & self.spec.extra_body.keys()):
            raise InputError(f"it has `{twice[0]}`, and so has extra_body. Remove it there.")
        if engine == "llama.cpp" and forced_tool(params):
            raise InputError(
                "its `tool_choice` names a tool, which llama.cpp ignores. Offer only that tool, "
                'with "required".'
            )
        if isinstance(prompt, str) and engine not in ("vllm", "sglang", "llama.cpp"):
            raise InputError(
                "it is text to continue under a `response_format`, which only vllm, sglang and "
                "llama.cpp are known to obey. Set chat = true, or give one as the model's `engine`."
            )

    def complete(self, request: Request) -> Generation:
        path = "/completions" if isinstance(request.prompt, str) else "/chat/completions"
        body, occasion = self._body(request), self.connection.occasion()
        read = partial(self._read, request, body)
        try:
            completion, reply = self.connection.post(path, body, read, self.spec.obeys_seeds)
        except Lost as why:
            return Generation("", "error", provenance=occasion | {FAULT: str(why)})
        if (seen := _engine_of(reply)) and self.spec.engine not in (None, seen):
            raise EvidenceError(
                f"{self.spec.address} replies as {seen} does, but its `engine` is "
                f"{self.spec.engine}. It would drop settings that it knows by other names, or run "
                f'them in another order. Set engine = "{seen}".'
            )
        if request.needs_ids and completion.tokens is None:
            completion = self._native.with_ids(completion, body, reply)
        return completion._replace(provenance={**completion.provenance, **occasion})

    def _body(self, request: Request) -> dict[str, Any]:
        spec, is_chat = self.spec, not isinstance(request.prompt, str)
        is_newer = NEWER_LIMIT in spec.extra_body or spec.engine == "openai"
        body = {
            "model": spec.source,
            "messages" if is_chat else "prompt": request.prompt,
            NEWER_LIMIT if is_chat and is_newer else "max_tokens": request.max_new_tokens,
            "seed": request.seed,
            **self.ask_for(request.decoder).fields,
            **request.params,
        }
        if spec.engine == "llama.cpp" and not is_chat and "response_format" in request.params:
            body["json_schema"] = schema_of(body.pop("response_format"))
        if request.stop and spec.engine != "openai":  # some of its models refuse any
            body["stop"] = list(request.stop[:_MOST_STOP_STRINGS])
        if _begun_reply(request) is not None:
            if spec.engine not in _CONTINUING:
                raise InputError(
                    "A chat that ends with the assistant's message is to be continued, which only "
                    f"{', '.join(_CONTINUING)} are known to do. Give one as the model's `engine`."
                )
            body |= _CONTINUING[spec.engine]
        if spec.engine in ("vllm", "sglang") or (request.needs_ids and spec.engine is None):
            body["return_token_ids"] = True
        if request.needs_ids and spec.engine != "sglang":  # it reports them after the temperature
            body |= {"logprobs": True, "top_logprobs": 1} if is_chat else {"logprobs": 1}
        return body | {name: v for name, v in spec.extra_body.items() if name not in LIMITS}

    def _read(self, request: Request, body: dict[str, Any], reply: Any) -> tuple[Generation, Any]:
        completion = read_reply(self.spec, body, reply)
        if self.spec.engine == "llama.cpp":  # it repeats what it was to continue
            text = completion.text.removeprefix(_begun_reply(request) or "")
            completion = completion._replace(text=text)
        # A key that the reply gave away is hidden from detectors, which may look for just that.
        if self.connection.secrets.was_hidden_in(
            with_call_lines(completion.reasoning + completion.text, completion.calls)
        ):
            completion = completion._replace(finish="error")
        if request.needs_ids:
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


def _for_the_check(completion: Generation, reply: Any) -> Generation:
    """With the prompt's ids and the log-probabilities. If ids are missing, it has failed."""
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    prompt_tokens = token_ids(choice.get("prompt_token_ids") or reply.get("prompt_token_ids"))
    length = int(usage.get("prompt_tokens") or 0) or None
    completion = completion._replace(prompt_tokens=prompt_tokens, prompt_length=length)
    if completion.tokens is None:
        return completion
    unlisted = int(usage.get("completion_tokens") or 0) - len(completion.tokens)
    has_lost_all = not completion.tokens and (completion.text or completion.finish != "stop")
    may_omit = 1 if finish_of(choice.get("finish_reason")) == "stop" else 0  # the stop token
    if has_lost_all or unlisted > may_omit:
        return completion._replace(finish="error")
    listed = choice.get("logprobs") or {}
    scores = listed.get("token_logprobs") or [e["logprob"] for e in listed.get("content") or ()]
    is_whole = len(scores) == len(completion.tokens) and None not in scores
    return completion._replace(log_probabilities=list(map(float, scores)) if is_whole else None)


def _begun_reply(request: Request) -> str | None:
    if isinstance(request.prompt, str) or request.prompt[-1]["role"] != "assistant":
        return None
    return read_message(request.prompt[-1])[0] or ""
