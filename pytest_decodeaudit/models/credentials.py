"""Find an endpoint's keys, and keep them out of all that is stored or shown."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from ..common.digests import digest
from ..errors import InputError
from .spec import ModelSpec

HIDDEN = "[key]"
_SECRET_NAME = re.compile(
    r"(key|token|secret|password|authorization|credentials?|^auth)$", re.IGNORECASE
)
# These hold a tokenizer's text, which does define the replies.
_TOKENIZER_NAME = re.compile(r"(bos|eos|pad|unk|sep|stop|start|end)_token$", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"(sk-|hf_|Bearer )\S{8}")
# A shorter key is a placeholder such as "none", and may well be a word of a reply.
_SHORTEST_REAL_KEY = 8


def api_key(spec: ModelSpec) -> str:
    key = _key_if_set(spec)
    if spec.api_key_env and not key:
        raise InputError("The variable that api_key_env names is not set. Export the key there.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"The key in {spec.api_key_env} has a line break or a character that no header can "
            "carry. Export only the key."
        )
    return key


def _key_if_set(spec: ModelSpec) -> str:
    return os.environ.get(spec.api_key_env or "", "").strip()


class Secrets:
    def __init__(self, spec: ModelSpec) -> None:
        self._keys = {_key_if_set(spec)} - {""}
        # `extra_body` as it may be stored. A short digest stands for each key, which may be what
        # selects the model.
        self.public_body: dict[str, Any] = _map_texts(spec.extra_body, self._withhold)

    def _withhold(self, name: str, text: str) -> str:
        is_named_so = _SECRET_NAME.search(name) and not _TOKENIZER_NAME.search(name)
        if text and (is_named_so or _SECRET_VALUE.match(text)):
            self._keys |= {text.strip(), text.removeprefix("Bearer ").strip()} - {""}
            return f"[key {digest(text)[:6]}]"
        return self._hide(text, _SHORTEST_REAL_KEY)

    def _hide(self, text: str, shortest: int) -> str:
        for key in sorted(self._keys, key=len, reverse=True):
            text = text.replace(key, HIDDEN) if len(key) >= shortest else text
        return text

    def was_hidden_in(self, text: str) -> bool:
        return bool(self._keys) and HIDDEN in text

    def hidden_in_error(self, text: str) -> str:
        return self._hide(text, 1)

    def hidden_in_reply(self, reply: Any) -> Any:
        if not self._keys:
            return reply
        return _map_texts(reply, lambda _, text: self._hide(text, _SHORTEST_REAL_KEY))


def _map_texts(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """A copy of JSON, in which `change` got each text with the name of its field."""
    if isinstance(value, dict):
        return {key: _map_texts(item, change, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(item, change, name) for item in value]
    return change(name, value) if isinstance(value, str) else value
