"""One decoder's tree of some rows, in the store: a pack for each round, which names the last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..common.arrays import Ints
from ..common.digests import digest
from ..decoders.decoder import Decoder
from ..models.request import Batch, Leaf
from ..sources.rounds import Round
from ..sources.sample import Generation, Sample
from ..sources.source import SampleSet
from ..stats.sequential import round_size
from ..stats.trie import Exit, Path, Trie
from ..store.draws import REVISION, calls_in, draw_columns
from ..store.locks import locked
from ..store.packs import Pack
from ..store.trees import leaves_table
from .draw_cache import DrawCache
from .grid import Picks

_FIGURES = ("prompt_key", "probability", "draws", "unseen")
_REPLY = ("completion", "finish", "reasoning", "opened_tag", "calls")


class StoredTree:
    """`rows` are places among the task's. With `slack`, it is the tree of the loosened twin."""

    def __init__(
        self, cache: DrawCache, decoder: Decoder, rows: Ints, slack: float, **key: Any
    ) -> None:
        self._cache, self._decoder, self._rows, self._slack = cache, decoder, rows, slack
        keys = [cache.prompt_keys.keys[row] for row in rows.tolist()]
        self._place_of = {key: at for at, key in enumerate(keys)}
        self._stream = {"decoder": decoder.id, "rows": digest(keys), "slack": float(slack)}
        self._folder = cache.packs("tree", **self._stream, **key)
        self._following: dict[str, list[Pack]] = defaultdict(list)  # by the name of a pack
        self.packs: list[Pack] = []
        self.rounds: list[Round] = []
        # Only drawing needs the trie. It is kept with the number of rounds that it holds.
        self._trie: tuple[Trie, int] | None = None

    def has(self, number: int) -> bool:
        """Whether this round, counted from 0, is stored. The earlier ones must be."""
        if number == len(self.packs):
            for pack in self._folder.new_packs():
                self._following[pack.content["after"]].append(pack)
            candidates = self._following[self._last]
            # A refresh comes later. Stores that were joined may each have gone on from here.
            candidates.sort(key=lambda pack: (pack.number, self._rounds_from(pack)))
            while candidates and number == len(self.packs):
                if found := self._read(pack := candidates.pop()):
                    self.rounds.append(found)
                    self.packs.append(pack)
        return number < len(self.packs)

    @property
    def _last(self) -> str:
        return self.packs[-1].path.name if self.packs else ""

    def _rounds_from(self, pack: Pack) -> int:
        return 1 + max(map(self._rounds_from, self._following[pack.path.name]), default=0)

    def _samples(self, pack: Pack, rows: Sequence[int]) -> list[Sample] | None:
        """Those of a round's leaves, or None if the round no longer stands."""
        task, shows_thoughts = self._cache.task, self._cache.model.spec.thoughts == "shown"
        *texts, calls = pack.read(_REPLY).to_pydict().values()
        return [
            Sample.of(task.rows[row], self._decoder, reply, shows_thoughts)
            for row, reply in zip(rows, map(Generation, *texts, map(calls_in, calls)), strict=True)
        ]

    def _read(self, pack: Pack) -> Round | None:
        cache, decoder = self._cache, self._decoder
        keys, probabilities, draws, unseen = pack.read(_FIGURES).to_pydict().values()
        rows = [cache.prompt_keys.row_of[key] for key in keys]
        if (samples := self._samples(pack, rows)) is None:
            return None
        leaves = SampleSet(
            samples,
            cache.task.rows,
            np.array(rows),
            (decoder,),
            np.zeros(len(rows), np.int64),
            cache.task.max_new_tokens,
            cache.task.unfinished == "unknown",
            probabilities=np.array(probabilities),
        )
        return Round(leaves, np.array(draws), np.array(unseen))

    def grow(self) -> None:
        """Draw the next round, unless another process does so first."""
        number = len(self.packs)
        with locked(self._cache.store.root, self._folder.path):
            if not self.has(number):
                self._draw_round()
        self.has(number)

    def _draw_round(self) -> None:
        cache, task, number = self._cache, self._cache.task, len(self.packs)
        trie, held = self._trie or (Trie(len(self._rows)), 0)
        self._trie = None  # until it again holds just what is stored
        for pack in self.packs[held:]:
            trie.add(self._paths(pack))
        size = round_size(sum(int(one.draws.sum()) for one in self.rounds))
        exits = trie.exits(size, int(digest([task.seed, self._stream, number]), 16))
        leaves, more = zip(
            *sorted(self._explore(exits), key=lambda one: one[0].path[:2]), strict=True
        )

        probabilities, lines = trie.add(leaf.path for leaf in leaves), []
        for (path, draws, reply), own, probability in zip(leaves, more, probabilities, strict=True):
            row = int(self._rows[path.row])
            line = draw_columns(task.prompts[row], reply) | path._asdict() | own
            line |= {"prompt_key": cache.prompt_keys.keys[row], "unseen": trie.unseen(path.row)}
            lines.append(line | {"probability": probability, "draws": draws})
        is_whole = not any(map(trie.unseen, range(len(self._rows))))
        content = REVISION | {"round": number + 1, "after": self._last, "is_whole": is_whole}
        provenance = cache.provenance_of([leaf.reply for leaf in leaves])
        self._folder.add(leaves_table(lines), provenance, content)
        self._trie = trie, number + 1

    def _explore(self, exits: Sequence[Exit]) -> Iterator[tuple[Leaf, dict[str, Any]]]:
        """The new leaves, each with any further columns."""
        rows = self._rows[[one.row for one in exits]]
        return ((leaf, {}) for leaf in self._continued(self._cache, rows, exits))

    def _continued(self, cache: DrawCache, rows: Ints, exits: Sequence[Exit]) -> Iterator[Leaf]:
        """`rows` has the prompt of each exit, as a place among the cache's."""
        picks = Picks(cache.prompt_keys, self._decoder, rows, np.zeros_like(rows))
        requests, draws = cache.requests(picks, np.arange(len(rows))), sum(e.draws for e in exits)
        batch = Batch(requests, draws, cache.named_prompts(rows), takes_turns=True)
        return cache.model.local("A tree").explore(batch, exits, self._slack)

    def _paths(self, pack: Pack) -> Iterator[Path]:
        for batch in pack.read(["prompt_key", *Path._fields[1:]]).to_batches(1000):
            keys, *columns = batch.to_pydict().values()
            yield from map(Path, map(self._place_of.__getitem__, keys), *columns)
