"""What a backend is asked for: a `Request` for each draw, in a `Batch`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ..common.digests import digest
from ..common.rows import NO_PARAMS, Params, Prompt
from ..decoders.decoder import Decoder
from ..sources.sample import Generation
from ..stats.trie import Path
from ..store.draws import DrawId

# Every engine takes seeds below this. To llama.cpp, 2**32 - 1 would mean "any seed".
_SEEDS = 2**31
# Odd, so that no two draws of a row share a seed, and large, so that none are neighbours.
_SEED_STRIDE = 1_327_217_885
_NOT_STORED = DrawId(0, "", 0, 0)


class Request(NamedTuple):
    """One draw that is wanted."""

    prompt: Prompt  # text to continue, or chat messages
    decoder: Decoder
    seed: int
    max_new_tokens: int
    stop: Sequence[str] = ()
    params: Params = NO_PARAMS  # its tools or its response_format, under OpenAI's names
    needs_ids: bool = False  # the sampler check needs the ids of the prompt and the reply
    name: str = ""  # for error messages
    draw: DrawId = _NOT_STORED  # its place in the store, which also seeds a local model


class Leaf(NamedTuple):
    """A completion that no earlier round of a tree had drawn."""

    path: Path
    draws: int  # how many of this round's gave it
    reply: Generation


def seed_for(stream: tuple[object, ...], number: int) -> int:
    return (_first_seed(stream) + number * _SEED_STRIDE) % _SEEDS


@lru_cache(maxsize=1024)
def _first_seed(stream: tuple[object, ...]) -> int:
    return int(digest(stream), 16)


@dataclass(frozen=True)
class Batch:
    """Requests with one `max_new_tokens` and one `stop`. Iterate over it once.

    Take a request only when there is room for it, since other processes share the rest.
    """

    requests: Iterable[Request]
    most: int  # how many there may be
    # The rest is for a local model, which sizes its memory first and scores as it draws.
    prompts: Mapping[str, tuple[Prompt, Params]] = field(default_factory=dict)  # by name
    pool: Mapping[Decoder, float] = field(default_factory=dict)  # each decoder's share of draws
    targets: Sequence[Decoder] = ()  # to score each token for, against the pool's mixture
    takes_turns: bool = False  # with another model, which should then stay in memory
    is_continued: bool = False  # later prompts will begin with these and their replies

    def __iter__(self) -> Iterator[Request]:
        return iter(self.requests)
