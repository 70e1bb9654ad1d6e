"""Check what an agent asks for, and refuse what the audit would not honour."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ...common.rows import Fields, checked_prompt
from ...common.validation import require_integer
from ...decoders.decoder import Decoder
from ...decoders.dialects import settings_in_force
from ...errors import InputError
from ...sources.episodes import Turn
from ...sources.params import NAMES, row_params
from ...sources.task import PromptTask

_LIMITS = ("max_tokens", "max_completion_tokens")
_OF_NO_EFFECT = (
    *("model", "stream", "stream_options", "user", "metadata", "store"),
    *("service_tier", "safety_identifier", "prompt_cache_key"),
)
_USUAL = {"n": 1, "logprobs": False, "logit_bias": {}}


def turn_of(
    body: Mapping[str, Any], task: PromptTask, decoder: Decoder, extra_body: Mapping[str, Any]
) -> Turn:
    """From a request in OpenAI's format. The model's `extra_body` is sent with every one."""
    try:
        # A copy, since the agent goes on to change its messages.
        body = json.loads(json.dumps(body, default=lambda one: one.model_dump(mode="json")))
    except (ValueError, TypeError, AttributeError):
        raise InputError("its request holds something that is no JSON data.") from None
    given = {name: value for name, value in body.items() if value is not None}
    honoured = _USUAL | ({} if decoder.is_opaque else settings_in_force(decoder)) | dict(extra_body)
    for name in sorted(given.keys() - {"messages", *NAMES, *_LIMITS, *_OF_NO_EFFECT}):
        if name == "stop":
            if {*([given[name]] if isinstance(given[name], str) else given[name])} != {*task.stop}:
                raise InputError(
                    "its request has other `stop` strings than the task. Give both the same."
                )
        elif given[name] != honoured.get(name):
            raise InputError(
                f"its request has {name} = {given[name]!r:.60}, which the decoder {decoder} would "
                "not honour. Audit the decoder that the agent asks for, give a server that field "
                "in its `extra_body`, or leave it out."
            )
    messages = checked_prompt(given.get("messages"), "its request")
    if isinstance(messages, str):
        raise InputError("its request needs a list of messages, and not a text.")
    # A client writes a reply back with a null for every field that it lacks.
    tidy = [{k: v for k, v in m.items() if v is not None or k == "content"} for m in messages]
    limits = (require_integer(name, given[name], 1) for name in _LIMITS if name in given)
    params = row_params(Fields(given), {}, "its request")
    return Turn(tidy, params, min([task.max_new_tokens, *limits]))
