"""Get token ids from llama.cpp, which under /v1 gives them only beside its log-probabilities."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..sources.sample import Generation
from .connection import Connection, Refused

_ONLY_UNDER_V1 = ("messages", "logprobs", "top_logprobs")


class NativeRoutes:
    """The routes beside /v1, which a gateway may not pass on."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._root = str(connection.spec.endpoint).rstrip("/").removesuffix("/v1")

    def with_ids(self, completion: Generation, body: dict[str, Any], reply: Any) -> Generation:
        """A reply whose ids cannot all be had is marked as failed."""
        entries = (reply["choices"][0].get("logprobs") or {}).get("content") or []
        listed = [entry.get("id") for entry in entries]
        if not (listed and all(type(token) is int for token in listed)):
            return completion
        count = (reply.get("usage") or {}).get("completion_tokens")
        with suppress(Refused):
            completion = completion._replace(prompt_tokens=self._prompt_ids(body))
        if len(listed) == count:
            scores = [entry.get("logprob") for entry in entries]
            return completion._replace(tokens=listed, log_probabilities=scores)
        # A token that ends inside a character has no entry. The same seed draws it again.
        if completion.prompt_tokens:
            with suppress(Refused):
                again = body | {"prompt": completion.prompt_tokens, "return_tokens": True}
                again = {name: v for name, v in again.items() if name not in _ONLY_UNDER_V1}
                tokens, text = self._post("completion", again, "tokens", "content")
                spelled = b"".join(bytes(entry.get("bytes") or ()) for entry in entries)
                if _is_the_same_draw(tokens, text, listed, count, spelled):
                    return completion._replace(tokens=tokens)
        return completion._replace(finish="error")

    def rendered(self, body: dict[str, Any]) -> str:
        return str(self._post("apply-template", body, "prompt")[0])

    def _prompt_ids(self, body: dict[str, Any]) -> list[int]:
        text = body.get("prompt") or self.rendered(body)
        asked = {"model": body["model"], "content": text, "add_special": True}
        return list(map(int, self._post("tokenize", asked, "tokens")[0]))

    def _post(self, route: str, body: dict[str, Any], *wanted: str) -> list[Any]:
        return self._connection.post(
            f"{self._root}/{route}", body, lambda r: [r[n] for n in wanted], is_repeatable=True
        )


def _is_the_same_draw(
    tokens: list[int], text: str, listed: list[Any], count: Any, spelled: bytes
) -> bool:
    remaining = iter(tokens)
    has_the_listed = all(token in remaining for token in listed)
    return len(tokens) == count and has_the_listed and text.encode().startswith(spelled)
