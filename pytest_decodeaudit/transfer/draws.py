"""A table of completions. Their tokens are an optional extra, read only when asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ..common.arrays import Bools, Ints
from ..common.rows import Row
from ..decoders.decoder import Decoder
from ..errors import EvidenceError
from .thinking import split_thought


class TokenEvidence(Protocol):
    @property
    def lengths(self) -> Ints:
        """A stop token counts in the length."""

    def ids(self) -> Ints:
        """(N, L), padded with 0."""

    def prefixes(self, within: int) -> Sequence[Any]:
        """Each completion as it stood after that many tokens."""


@dataclass(frozen=True, eq=False)
class Served:
    """Each completion as a user is served it."""

    answers: Sequence[Any]
    thoughts: Sequence[str]
    still_thinking: Bools  # such a draw has no answer


@dataclass(frozen=True)
class Pointer:
    """Where a prompt's completions can be read."""

    path: str = ""
    prompt_key: str = ""


@dataclass(frozen=True, eq=False)
class Draws:
    """N completions: text, or tuples of token ids where there are no `rows`."""

    decoders: tuple[Decoder, ...]
    drawn_by: Ints  # a place in `decoders`
    prompt_index: Ints
    completions: Sequence[Any]
    max_new_tokens: int
    rows: Sequence[Row] | None = None
    cut: Bools | None = None  # by max_new_tokens; None where that is not known
    opened_tags: Sequence[str] | None = None  # of a thought that the prompt began
    evidence: TokenEvidence | None = None
    pointer: Callable[[int], Pointer] = lambda draw: Pointer()
    # In a plan, draws have a number and nothing else.
    is_placeholder: bool = False

    def __len__(self) -> int:
        return len(self.drawn_by)

    @property
    def tokens(self) -> Ints:
        return self._evidence.ids()

    @property
    def lengths(self) -> Ints:
        return self._evidence.lengths

    @property
    def _evidence(self) -> TokenEvidence:
        if self.evidence is None:
            raise EvidenceError("These completions come without their tokens.")
        return self.evidence

    def are_from(self, target: Decoder) -> bool:
        return all(target.same_distribution(decoder) for decoder in self.decoders)

    def served(self, within: int | None = None) -> Served:
        return self._whole if within is None else self._split(self._evidence.prefixes(within))

    @cached_property
    def _whole(self) -> Served:
        return self._split(self.completions)

    def _split(self, completions: Sequence[Any]) -> Served:
        if self.rows is None:
            return Served(completions, [""] * len(self), np.zeros(len(self), bool))
        parts = list(map(split_thought, completions, self.opened_tags or [""] * len(self)))
        return Served(
            [answer or "" for _, answer in parts],
            [thought for thought, _ in parts],
            np.array([answer is None for _, answer in parts]),
        )
