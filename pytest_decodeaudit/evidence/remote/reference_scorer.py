"""Score a server's draws with the reference model, token by token."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...common.privacy import unless_private
from ...common.rows import Prompt
from ...models.causal import CausalModel, logits_before
from ...sampler_check.alternatives import Alternatives
from ...sampler_check.token_statistics import (
    TokenStatistics,
    raw_log_probabilities,
    token_statistics,
)

# The columns of a stored draw that the reference needs.
Draw = Mapping[str, Any]

_SHOWN_BEFORE, _SHOWN_AFTER = 6, 24


@dataclass
class Remarks:
    """What a round showed besides its per-token statistics. The field names are stored."""

    lost: int = 0  # draws that failed, or came without their token ids
    other_tokens: str = ""  # how the server's ids differ from the reference's
    other_length: str = ""  # likewise, where it gave only the prompt's length
    uncompared: int = 0  # draws that came without their prompt's ids
    # For each draw, the mean absolute difference of its log-probabilities from the reference's.
    gaps: list[float] = field(default_factory=list)


class ReferenceScorer:
    def __init__(self, causal: CausalModel, alternatives: Alternatives, length: int) -> None:
        self._causal, self._alternatives, self._length = causal, alternatives, length
        self._size = causal.config.vocab_size
        stops = {*causal.stop_ids}.union(*causal.earlier_stop_ids.values())
        self._stop_ids = sorted(token for token in stops if token < self._size)
        added = getattr(causal.tokenizer, "added_tokens_decoder", None) or {}
        self._may_end = stops | {at for at, token in added.items() if token.special}

    def judge(
        self, draws: Sequence[tuple[str, Prompt, Draw]]
    ) -> tuple[TokenStatistics | None, Remarks]:
        """Score one round, given as (the prompt's name, the prompt, the draw).

        There are no statistics if every draw was lost, or the server tokenises otherwise.
        """
        remarks = Remarks()
        kept = [one for one in draws if _is_whole(one[2])]
        remarks.lost = len(draws) - len(kept)
        encoded = [(name, self._encode(prompt, name), draw) for name, prompt, draw in kept]
        for name, ours, draw in encoded:
            self._compare_ids(name, ours, draw, remarks)
        if remarks.other_tokens or remarks.other_length or not kept:
            return None, remarks
        parts = [self._statistics(ours, draw, remarks) for _, ours, draw in encoded]
        return TokenStatistics.joined(parts), remarks

    def _encode(self, prompt: Prompt, name: str) -> list[int]:
        prompter = self._causal.prompter
        text = prompter.render(prompt, name)
        return prompter.prompt_ids(text, not isinstance(prompt, str), self._length, name)

    def _compare_ids(self, name: str, ours: list[int], draw: Draw, remarks: Remarks) -> None:
        theirs, length = draw["prompt_tokens"], draw["prompt_length"]
        if (largest := max([0, *draw["tokens"], *(theirs or ())])) >= self._size:
            remarks.other_tokens = (
                f"The server gave the token id {largest:,}, and the reference's vocabulary has "
                f"{self._size:,}. The tokenizer differs."
            )
        elif theirs and theirs != ours:
            remarks.other_tokens = remarks.other_tokens or self._difference(name, ours, theirs)
        elif length and length != len(ours):  # even beside equal ids, which a gateway may bypass
            remarks.other_length = remarks.other_length or (
                f"The server counts {length:,} tokens in {name}, and the reference "
                f"{len(ours):,}: {unless_private(repr(self._text(ours))):.400}."
            )
        remarks.uncompared += not theirs

    def _difference(self, name: str, ours: list[int], theirs: list[int]) -> str:
        differing = (at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
        at = next(differing, min(len(ours), len(theirs)))
        shown = slice(max(at - _SHOWN_BEFORE, 0), at + _SHOWN_AFTER)
        is_same_text = self._text(ours) == self._text(theirs)
        what = "The tokenizer" if is_same_text else "The template or the tokenizer"
        lines = [
            f"{who} ({len(ids):,} tokens): "
            + unless_private(
                f"{self._text(ids[shown])!r}, there with the ids {ids[at : at + _SHOWN_BEFORE]}"
            )
            for who, ids in (("server", theirs), ("reference", ours))
        ]
        return "\n".join([f"{what} differs: {name} parts at token {at + 1:,}.", *lines])

    def _text(self, ids: Sequence[int]) -> str:
        return str(self._causal.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _statistics(self, prompt: list[int], draw: Draw, remarks: Remarks) -> TokenStatistics:
        tokens = list(draw["tokens"])
        # A draw that stopped drew a stop token, even if the server does not list it.
        if draw["finish"] == "stop" and self._may_end.isdisjoint(tokens[-1:]):
            tokens += self._stop_ids[:1] or sorted(self._may_end)[:1]
        logits = logits_before(self._causal, prompt, tokens)
        if (theirs := draw["log_probabilities"]) and None not in theirs:
            ours = raw_log_probabilities(logits, tokens)[: len(theirs)]
            gaps = np.fmin(np.abs(ours - theirs), 100)  # fmin also turns NaN into 100
            remarks.gaps.append(float(gaps.mean()))
        return token_statistics(self._alternatives, logits, prompt, tokens, self._stop_ids)


def _is_whole(draw: Draw) -> bool:
    return draw["tokens"] is not None and draw["finish"] != "error"
