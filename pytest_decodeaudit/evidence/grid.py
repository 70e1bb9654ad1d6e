"""Which draws are wanted, and where in the store each of them lies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints
from ..common.digests import digest
from ..decoders.decoder import Decoder
from ..store.draws import STRIPE, prompt_key
from ..store.packs import Pack


class PromptKeys:
    """What identifies each prompt of a task, in any task that has it."""

    def __init__(self, prompts: Sequence[object], streams: Sequence[int] = ()) -> None:
        self.digests = list(map(digest, prompts))
        seen = Counter[str]()
        self.repeats = []
        for one in self.digests:
            self.repeats.append(seen[one])
            seen[one] += 1
        self.repeats = list(streams) or self.repeats
        self.keys = list(map(prompt_key, self.digests, self.repeats))
        self.row_of = {key: row for row, key in enumerate(self.keys)}


class Grid:
    """Each decoder's first draws of every prompt, ordered by prompt, stripe, decoder and index.

    A draw's place in that order is its position.
    """

    def __init__(self, prompts: PromptKeys, counts: Mapping[Decoder, int]) -> None:
        self.prompts, self.counts, self.decoders = prompts, counts, tuple(counts)
        self.prompt_keys = prompts.keys
        places = np.repeat(np.arange(len(counts)), list(counts.values()))
        indices = np.concatenate([np.arange(count) for count in counts.values()])
        order = np.lexsort((indices, places, indices // STRIPE))
        self.per_prompt, self._places, self._indices = len(order), places[order], indices[order]
        # One more row and column, for decoders and indices that are not wanted.
        self._offsets = np.full((len(counts) + 1, max(counts.values()) + 1), -1)
        self._offsets[self._places, self._indices] = np.arange(self.per_prompt)

    def __len__(self) -> int:
        return len(self.prompts.keys) * self.per_prompt

    @property
    def key(self) -> object:
        return [self.prompts.keys, [[d.id, count] for d, count in self.counts.items()]]

    @cached_property
    def shares(self) -> list[float]:
        return [count / self.per_prompt for count in self.counts.values()]

    def locate(self, positions: Ints) -> tuple[Ints, Ints, Ints]:
        """Each one's row, its decoder's place, and its index among that decoder's draws."""
        rows, offsets = np.divmod(positions, self.per_prompt)
        return rows, self._places[offsets], self._indices[offsets]

    def positions_of(self, table: pa.Table) -> Ints:
        """For each row of a pack, its position, or -1 if it is not wanted."""
        rows = _look_up(table["prompt_key"], self.prompts.row_of)
        places = _look_up(table["decoder"], {d.id: at for at, d in enumerate(self.decoders)})
        indices = np.minimum(table["index"].to_numpy(), self._offsets.shape[1] - 1)
        offsets = self._offsets[places, indices]
        return np.where((rows >= 0) & (offsets >= 0), rows * self.per_prompt + offsets, -1)


class Picks:
    """Chosen draws of one decoder, which stand in for a grid. Their positions are their order."""

    def __init__(self, prompts: PromptKeys, decoder: Decoder, rows: Ints, indices: Ints) -> None:
        self.prompts, self.decoders, self.shares = prompts, (decoder,), [1.0]
        self._rows, self._indices = rows, indices
        self.prompt_keys = [prompts.keys[row] for row in np.unique(rows)]
        codes = self._codes(rows, indices)
        self._order = np.argsort(codes)
        self._sorted_codes = codes[self._order]

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def key(self) -> object:
        return self.decoders[0].id

    def _codes(self, rows: Ints, indices: Ints) -> Ints:
        return indices.astype(np.int64) * len(self.prompts.keys) + rows

    def locate(self, positions: Ints) -> tuple[Ints, Ints, Ints]:
        return self._rows[positions], np.zeros_like(positions), self._indices[positions]

    def positions_of(self, table: pa.Table) -> Ints:
        rows = _look_up(table["prompt_key"], self.prompts.row_of)
        is_own = (rows >= 0) & (_look_up(table["decoder"], {self.decoders[0].id: 0}) == 0)
        codes = self._codes(rows, table["index"].to_numpy())
        places = np.searchsorted(self._sorted_codes, codes).clip(max=len(self) - 1)
        return np.where(is_own & (self._sorted_codes[places] == codes), self._order[places], -1)


def _look_up(column: pa.ChunkedArray, numbers: Mapping[str, int]) -> Ints:
    encoded = column.combine_chunks().dictionary_encode()
    known = np.array([numbers.get(text, -1) for text in encoded.dictionary.to_pylist()], np.int64)
    found: Ints = known[encoded.indices.to_numpy()]
    return found


class PackIndex:
    """For each position of a grid: the pack that holds it, and its row there."""

    def __init__(self, count: int) -> None:
        self._packs: list[Pack] = []
        self._pack_of, self._row_in_pack = np.full((2, count), -1)

    def add(self, pack: Pack, positions: Ints) -> None:
        """`positions` has one for each row of the pack, or -1. It takes over from earlier packs."""
        rows = np.flatnonzero(positions >= 0)
        if len(rows):
            self._pack_of[positions[rows]] = len(self._packs)
            self._row_in_pack[positions[rows]] = rows
            self._packs.append(pack)

    def fill(self, pack: Pack, positions: Ints) -> None:
        """Like `add`, but only where no other pack holds the position."""
        self.add(pack, np.where(self._pack_of[positions] < 0, positions, -1))

    def missing(self, among: Ints | None = None) -> Ints:
        return (
            np.flatnonzero(self._pack_of < 0) if among is None else among[self._pack_of[among] < 0]
        )

    def pack_at(self, position: int) -> Pack:
        return self._packs[int(self._pack_of[position])]

    def packs(self) -> list[Pack]:
        return [self._packs[at] for at in np.unique(self._pack_of) if at >= 0]

    def by_pack(self, among: Ints | None = None) -> Iterator[tuple[Pack, Ints, Ints]]:
        """Each pack, with the positions that it holds and their rows in it."""
        positions = np.flatnonzero(self._pack_of >= 0) if among is None else among
        ordered = positions[np.argsort(self._pack_of[positions], kind="stable")]
        starts = np.flatnonzero(np.diff(self._pack_of[ordered])) + 1
        for held in np.split(ordered, starts) if len(ordered) else ():
            yield self.pack_at(held[0]), held, self._row_in_pack[held]

    def read(
        self, columns: Sequence[str], among: Ints | None = None
    ) -> Iterator[tuple[Ints, pa.Table]]:
        """One pack at a time, which bounds the memory: positions, and their rows."""
        for pack, positions, rows in self.by_pack(among):
            yield positions, pack.read(columns).take(rows)
