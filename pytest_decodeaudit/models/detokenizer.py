"""The text that drawn tokens add to their prompt, and where a stop string ends it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, product
from typing import Any

from ..errors import InputError
from ..sources.thinking import THINKING_TAGS

Tokens = Sequence[int]

_BROKEN = "\N{REPLACEMENT CHARACTER}"
# A character takes at most four byte tokens.
_CONTEXT = 4
_TAGS = {*THINKING_TAGS, *THINKING_TAGS.values()}


@dataclass(frozen=True)
class Spelled:
    completion: str  # up to the first stop string
    after_stop: str  # that string, and what its last token added after it
    ends: list[int]  # the length of the text after each token that counts
    stopped: bool  # by a stop token or a stop string


class Detokenizer:
    """Special tokens add no text, except for the tags around a thought, or with `shows_all`."""

    def __init__(
        self,
        tokenizer: Any,
        stop_ids: Collection[int],
        stop: Sequence[str] = (),
        shows_all: bool = False,
    ) -> None:
        self.tokenizer, self.stop = tokenizer, stop
        added = getattr(tokenizer, "added_tokens_decoder", None) or {}
        special = {at: token.content for at, token in added.items() if token.special}
        tags = {at for at, text in special.items() if text in _TAGS}
        self._hidden = set() if shows_all else ({*special} | {*tokenizer.all_special_ids}) - tags
        # A stop string such as "<|im_end|>" names a token whose text is never seen.
        self.stop_ids = {*stop_ids} | {at for at in special.keys() - tags if special[at] in stop}
        for text, at in product(stop, special.keys() - tags):
            if special[at] in text and special[at] != text:
                raise InputError(
                    f"The stop string {text!r} would never be seen, since the special token "
                    f"{special[at]} adds no text. Give {special[at]!r} alone."
                )
        self._stop_reach = _CONTEXT + max((len(text.encode()) for text in stop), default=0)
        self._decode_few = lru_cache(maxsize=2**17)(self._decode)
        self._decode_prompt = lru_cache(maxsize=1024)(self._decode)

    def is_finished(self, prompt: Tokens, tokens: Tokens) -> bool:
        """Whether the last token ends the completion. A glance at the tail settles most steps."""
        if tokens[-1] in self.stop_ids:
            return True
        if not self.stop:
            return False
        tail = self._decode((*prompt[-_CONTEXT:], *tokens[-self._stop_reach :]))
        return self._has_stop(tail) and self._has_stop(self._added(prompt, tokens))

    def spell(self, prompt: Tokens, tokens: Tokens, needs_ends: bool = True) -> Spelled:
        """Tokens after the one that completes a stop string do not count."""
        has_stop_token = tokens[-1] in self.stop_ids
        spoken = tokens[:-1] if has_stop_token else tokens
        text = self._added(prompt, spoken)
        if not (needs_ends or self._has_stop(text)):
            return Spelled(text, "", [], has_stop_token)
        ends = self._ends(prompt, spoken, text)
        if not self._has_stop(text):
            if has_stop_token:  # it counts as a token, and adds no text
                ends.append(len(text))
            return Spelled(text, "", ends, has_stop_token)
        completed = min(text.index(stop) + len(stop) for stop in self.stop if stop in text)
        ends = ends[: 1 + next(at for at, end in enumerate(ends) if end >= completed)]
        text = text[: ends[-1]]
        start = min(text.index(stop) for stop in self.stop if stop in text)
        return Spelled(text[:start], text[start:], ends, True)

    def _has_stop(self, text: str) -> bool:
        return any(stop in text for stop in self.stop)

    def _decode(self, ids: Tokens) -> str:
        shown = [token for token in ids if token not in self._hidden]
        return str(self.tokenizer.decode(shown, clean_up_tokenization_spaces=False))

    def _added(self, prompt: Tokens, tokens: Tokens) -> str:
        before, whole = self._decode_prompt(tuple(prompt)), self._decode((*prompt, *tokens))
        return whole[common_length(before, whole) :]

    def _ends(self, prompt: Tokens, tokens: Tokens, text: str) -> list[int]:
        ends = self._ends_from_neighbours(prompt, tokens, text)
        if ends is None:
            prefixes = (self._added(prompt, tokens[: at + 1]) for at in range(len(tokens)))
            ends = [common_length(prefix.rstrip(_BROKEN), text) for prefix in prefixes]
        return [*accumulate(ends[:-1], max), len(text)] if ends else []

    def _ends_from_neighbours(self, prompt: Tokens, tokens: Tokens, text: str) -> list[int] | None:
        """Decode each token after its neighbour alone; None where that does not give `text`."""
        ids = (*prompt[-_CONTEXT:], *tokens)
        start, read = 0, len(ids) - len(tokens)
        done, ends = 0, []
        for end in range(read + 1, len(ids) + 1):
            new = self._decode_few(ids[start:end])[len(self._decode_few(ids[start:read])) :]
            whole_characters = new.rstrip(_BROKEN)
            if not text.startswith(whole_characters, done):
                return None
            ends.append(done + len(whole_characters))
            if new and new == whole_characters:
                done, start, read = ends[-1], read, end
        return ends if not ends or ends[-1] == len(text.rstrip(_BROKEN)) else None


def common_length(start: str, text: str) -> int:
    """All of `start`, unless a later broken byte made the tokenizer spell it otherwise."""
    if text.startswith(start):
        return len(start)
    differing = (at for at, (a, b) in enumerate(zip(start, text, strict=False)) if a != b)
    return next(differing, len(text))
