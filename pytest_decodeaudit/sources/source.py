"""The samples that speak for a decoder, and what every source of them offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..common.provenance import Origin
from ..common.reasons import Reason
from ..common.rows import Row, prompt_text
from ..decoders.decoder import Decoder
from ..errors import EvidenceError
from ..stats.weights import StepScores
from .sample import Sample


class Tokens(Protocol):
    """The tokens of N samples. They stay in the store until a query asks for them."""

    @property
    def lengths(self) -> Ints:
        """(N,). A stop token counts."""

    def ids(self) -> Ints:
        """(N, L), padded with 0."""

    def prefixes(self, within: int) -> Sequence[Sample]:
        """Each sample as it stood after that many tokens."""


@dataclass(frozen=True, eq=False)
class _SomeTokens:
    whole: Tokens
    positions: Ints

    @property
    def lengths(self) -> Ints:
        return self.whole.lengths[self.positions]

    def ids(self) -> Ints:
        return self.whole.ids()[self.positions]

    def prefixes(self, within: int) -> Sequence[Sample]:
        prefixes = self.whole.prefixes(within)
        return [prefixes[at] for at in self.positions.tolist()]


@dataclass(frozen=True)
class Rescoring:
    """A target decoder's token scores of a pool's draws."""

    blocks: Iterable[tuple[Ints, StepScores]]  # some draws' positions, and their scores
    outside_support: int = 0  # draws with a token that their own decoder could not have drawn
    disputed: int = 0  # those, and draws whose log-probabilities moved beyond rounding


@dataclass(frozen=True, eq=False)
class SampleSet:
    """N samples, and what is known of how they were drawn."""

    samples: Sequence[Sample]
    rows: Sequence[Row] | None  # samples from logits have none
    row_index: Ints  # (N,) each sample's place in `rows`
    decoders: tuple[Decoder, ...]
    drawn_by: Ints  # (N,) each sample's place in `decoders`
    max_new_tokens: int = 0  # 0 where it is not known
    cut_is_unknown: bool = True
    is_exact: bool = False  # another run would give the same replies
    is_in_drawn_order: bool = True  # else a row's draws may have been sorted by how they came out
    has_call_column: bool | None = None  # of a table or a log; without one, calls are not known
    probabilities: Floats | None = None  # (N,) of the leaves of a tree, each given its row
    tokens: Tokens | None = None
    # Set wherever `decoders` may differ from the decoder that the samples were asked for.
    rescore: Callable[[Decoder], Rescoring] | None = None
    # Gets those that an estimate is to rest on. It raises unless they may, or gives notes on them.
    validate: Callable[[SampleSet], Sequence[Reason]] = lambda samples: ()

    def __len__(self) -> int:
        return len(self.row_index)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __getitem__(self, position: int) -> Sample:
        return self.samples[position]

    @cached_property
    def cut(self) -> Bools:
        return np.array([sample.finish == "length" for sample in self], bool)

    @cached_property
    def empty(self) -> Bools:
        return np.array([sample.is_empty for sample in self], bool)

    def unknown(self, cut_is_unknown: bool) -> Bools:
        return self._unknown[cut_is_unknown]

    @cached_property
    def _unknown(self) -> tuple[Bools, ...]:
        return tuple(np.array([s.is_unknown(rule) for s in self], bool) for rule in (False, True))

    def prompt(self, row: int) -> Any:
        """A row's prompt as a detector sees it: its text, or with no rows its index."""
        return row if self.rows is None else prompt_text(self.rows[row].prompt)

    def take(self, positions: Ints) -> SampleSet:
        return replace(
            self,
            samples=[self.samples[at] for at in positions.tolist()],
            row_index=self.row_index[positions],
            drawn_by=self.drawn_by[positions],
            probabilities=None if self.probabilities is None else self.probabilities[positions],
            tokens=None if self.tokens is None else _SomeTokens(self.tokens, positions),
        )

    def take_own(self, decoder: Decoder, positions: Ints) -> SampleSet:
        """Samples that `decoder` drew, as a set of that decoder alone."""
        own = self.take(positions)
        return replace(own, decoders=(decoder,), drawn_by=np.zeros_like(own.drawn_by))

    def drawn_by_like(self, target: Decoder) -> Ints:
        """The positions of those that `target` drew, or a decoder that equals it."""
        places = [at for at, d in enumerate(self.decoders) if d.same_distribution(target)]
        return np.flatnonzero(np.isin(self.drawn_by, places))

    def are_from(self, target: Decoder) -> bool:
        return all(target.same_distribution(decoder) for decoder in self.decoders)

    def prefixes(self, within: int) -> SampleSet:
        if self.tokens is None:
            raise EvidenceError(
                "These completions come without their tokens, which `within` needs. Leave it out, "
                "and draw with a lower max_new_tokens."
            )
        if any("tools" in row.params for row in self.rows or ()):
            raise EvidenceError("A prefix cannot show a reply's tool calls. Leave `within` out.")
        return replace(self, samples=self.tokens.prefixes(within), tokens=None)


class Source(ABC):
    """A table, a log, arrays of logits, or a model with its task."""

    origin: Origin

    @abstractmethod
    def resolve(self, decoder: str | Decoder) -> Decoder:
        """Parse a decoder's id, reading names such as `shipped` from this source."""

    @abstractmethod
    def drawn_with(self) -> tuple[Decoder, ...]: ...

    @abstractmethod
    def samples(self, target: Decoder | None) -> SampleSet:
        """Those that speak for `target`, ended where it would stop; for None, the whole pool."""
