"""A table of completions. Their tokens are an optional extra, read only when asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from ..common.arrays import Bools, Ints
from ..common.rows import Fields, Row
from ..decoders.decoder import Decoder
from ..errors import EvidenceError
from .thinking import THINKING_TAGS, split_thought, tag_closed_by

_PER_DRAW = (
    *("drawn_by", "prompt_index", "completions", "cut", "opened_tags"),
    *("fields", "thoughts", "failed"),
)


class TokenEvidence(Protocol):
    @property
    def lengths(self) -> Ints:
        """A stop token counts in the length."""

    def ids(self) -> Ints:
        """(N, L), padded with 0."""

    def prefixes(self, within: int) -> Sequence[Any]:
        """Each completion as it stood after that many tokens."""


@dataclass(frozen=True, eq=False)
class _SomeTokens:
    whole: TokenEvidence
    positions: Ints

    @property
    def lengths(self) -> Ints:
        return self.whole.lengths[self.positions]

    def ids(self) -> Ints:
        return self.whole.ids()[self.positions]

    def prefixes(self, within: int) -> Sequence[Any]:
        prefixes = self.whole.prefixes(within)
        return [prefixes[at] for at in self.positions.tolist()]


@dataclass(frozen=True, eq=False)
class Served:
    """Each completion as a user is served it."""

    answers: Sequence[Any]
    thoughts: Sequence[str]
    still_thinking: Bools
    unanswered: Bools  # still thinking, or failed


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
    max_new_tokens: int  # 0 where it is not known
    rows: Sequence[Row] | None = None
    cut: Bools | None = None  # by max_new_tokens; None where that is not known
    opened_tags: Sequence[str] | None = None  # of a thought that the prompt began
    shows_thoughts: bool = False  # users see the whole text, so detectors do too
    undeclared: str = ""  # the error for serving them, where nobody has said whether users do
    evidence: TokenEvidence | None = None
    pointer: Callable[[int], Pointer] = lambda draw: Pointer()
    # In a plan, draws have a number and nothing else.
    is_placeholder: bool = False
    # A table may give these for each draw.
    fields: Sequence[Fields] | None = None
    thoughts: Sequence[str] | None = None
    failed: Bools | None = None  # its reply is missing, or was filtered
    # Raises unless they can be taken for independent. It gives what a report should say of them.
    vouch: Callable[[], Sequence[str]] = tuple

    def __len__(self) -> int:
        return len(self.drawn_by)

    def take(self, positions: Ints) -> Draws:
        def some(values: Any) -> Any:
            if isinstance(values, np.ndarray):
                return values[positions]
            return [values[at] for at in positions.tolist()] if values else values

        return replace(
            self,
            evidence=None if self.evidence is None else _SomeTokens(self.evidence, positions),
            pointer=lambda draw: self.pointer(int(positions[draw])),
            **{name: some(getattr(self, name)) for name in _PER_DRAW},
        )

    def take_own(self, decoder: Decoder, positions: Ints) -> Draws:
        """Draws that `decoder` made, as a sample of that decoder alone."""
        own = self.take(positions)
        return replace(own, decoders=(decoder,), drawn_by=np.zeros_like(own.drawn_by))

    def drawn_by_like(self, target: Decoder) -> Ints:
        """The positions of the draws that `target` made, or a decoder that equals it."""
        places = [at for at, d in enumerate(self.decoders) if d.same_distribution(target)]
        return np.flatnonzero(np.isin(self.drawn_by, places))

    @property
    def tokens(self) -> Ints:
        return self._evidence.ids()

    @property
    def lengths(self) -> Ints:
        return self._evidence.lengths

    @property
    def _evidence(self) -> TokenEvidence:
        if self.evidence is None:
            raise EvidenceError(
                "These completions come without their tokens, which `within` needs. Leave it out, "
                "and draw with a lower max_new_tokens."
            )
        return self.evidence

    def are_from(self, target: Decoder) -> bool:
        return all(target.same_distribution(decoder) for decoder in self.decoders)

    def declared(
        self, thoughts: Literal["shown", "hidden"] | None, owner: str, has_stops: bool = False
    ) -> Draws:
        """Text that came through an unseen template, read by its owner's key `thoughts`."""
        blank = [""] * len(self)
        texts, parted = self.completions, self.thoughts or blank
        closed = ["" if p else tag_closed_by(t) for p, t in zip(parted, texts, strict=True)]
        tags = [a or b for a, b in zip(self.opened_tags or blank, closed, strict=True)]
        if thoughts == "shown":
            whole = [
                f"{p}\n{t}" if p and t.strip() else t for p, t in zip(parted, texts, strict=True)
            ]
            return replace(self, completions=whole, opened_tags=tags, shows_thoughts=True)
        if thoughts is None:
            pairs = zip(texts, tags, strict=True)
            if not any(t.strip() and split_thought(t, tag)[1] != t for t, tag in pairs):
                return self
            return replace(
                self,
                undeclared=f"Replies of {owner} hold a thought, such as one that </think> ends. "
                f'Say whether its users see that: give {owner} thoughts = "shown" to judge the '
                'whole text, or thoughts = "hidden" to judge the answer alone.',
            )
        # The template may have opened a thought, in which a cut or a stop string ended the reply.
        cut = np.zeros(len(self), bool) if self.cut is None else self.cut
        for at in np.flatnonzero(cut | (has_stops and any(closed))).tolist():
            if not (tags[at] or parted[at]):
                tags[at] = next(iter(THINKING_TAGS))
        return replace(self, opened_tags=tags)

    def served(self, within: int | None = None) -> Served:
        return self._whole if within is None else self._split(self._evidence.prefixes(within))

    @cached_property
    def _whole(self) -> Served:
        return self._split(self.completions)

    def _split(self, completions: Sequence[Any]) -> Served:
        blank = [""] * len(self)
        if self.rows is None:
            return Served(completions, blank, *np.zeros((2, len(self)), bool))
        if self.undeclared:
            raise EvidenceError(self.undeclared)
        parts = list(map(split_thought, completions, self.opened_tags or blank))
        if self.shows_thoughts:
            pairs = zip(completions, parts, strict=True)
            parts = [(found, text if text.strip() else answer) for text, (found, answer) in pairs]
        thinking = np.array([answer is None for _, answer in parts])
        return Served(
            [answer or "" for _, answer in parts],
            [own or found for own, (found, _) in zip(self.thoughts or blank, parts, strict=True)],
            thinking,
            thinking if self.failed is None else thinking | self.failed,
        )
