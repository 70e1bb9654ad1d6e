"""One decoder's tree of some rows, in the store: a pack for each round, which names the last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..common.arrays import Ints
from ..common.digests import digest
from ..decoders.decoder import Decoder
from ..models.request import Batch
from ..sources.rounds import Round
from ..sources.sample import Generation, Sample
from ..sources.source import SampleSet
from ..stats.sequential import round_size
from ..stats.trie import Path, Trie
from ..store.draws import REVISION, calls_in, draw_columns
from ..store.locks import locked
from ..store.packs import Pack
from ..store.trees import leaves_table
from .draw_cache import DrawCache
from .grid import Picks

_READ = (
    *("prompt_key", "probability", "draws", "unseen"),
    *("completion", "finish", "reasoning", "opened_tag", "calls"),
)


class StoredTree:
    """`rows` are places among the task's. With `slack`, it is the tree of the loosened twin."""

    def __init__(self, cache: DrawCache, decoder: Decoder, rows: Ints, slack: float) -> None:
        self._cache, self._decoder, self._rows, self._slack = cache, decoder, rows, slack
        keys = [cache.prompt_keys.keys[row] for row in rows.tolist()]
        self._place_of = {key: at for at, key in enumerate(keys)}
        self._stream = {"decoder": decoder.id, "rows": digest(keys), "slack": float(slack)}
        self._folder = cache.packs("tree", **self._stream)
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
            if candidates := self._following[self._last]:
                # A refresh comes later. Stores that were joined may each have gone on from here.
                pack = max(candidates, key=lambda one: (one.number, self._rounds_from(one)))
                self.rounds.append(self._read(pack))
                self.packs.append(pack)
        return number < len(self.packs)

    @property
    def _last(self) -> str:
        return self.packs[-1].path.name if self.packs else ""

    def _rounds_from(self, pack: Pack) -> int:
        return 1 + max(map(self._rounds_from, self._following[pack.path.name]), default=0)

    def _read(self, pack: Pack) -> Round:
        cache, decoder = self._cache, self._decoder
        keys, probabilities, draws, unseen, *texts, calls = pack.read(_READ).to_pydict().values()
        rows = [cache.prompt_keys.row_of[key] for key in keys]
        shows_thoughts = cache.model.spec.thoughts == "shown"
        samples = [
            Sample.of(cache.task.rows[row], decoder, reply, shows_thoughts)
            for row, reply in zip(rows, map(Generation, *texts, map(calls_in, calls)), strict=True)
        ]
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

        rows = self._rows[[one.row for one in exits]]
        picks = Picks(cache.prompt_keys, self._decoder, rows, np.zeros_like(rows))
        requests = cache.requests(picks, np.arange(len(rows)))
        batch = Batch(requests, size, cache.named_prompts(rows), takes_turns=True)
        explored = cache.model.local("A tree").explore(batch, exits, self._slack)
        leaves = sorted(explored, key=lambda leaf: leaf.path[:2])

        probabilities, lines = trie.add(leaf.path for leaf in leaves), []
        for (path, draws, reply), probability in zip(leaves, probabilities, strict=True):
            row = int(self._rows[path.row])
            line = draw_columns(task.prompts[row], reply) | path._asdict()
            line |= {"prompt_key": cache.prompt_keys.keys[row], "unseen": trie.unseen(path.row)}
            lines.append(line | {"probability": probability, "draws": draws})
        is_whole = not any(map(trie.unseen, range(len(self._rows))))
        content = REVISION | {"round": number + 1, "after": self._last, "is_whole": is_whole}
        provenance = cache.provenance_of([leaf.reply for leaf in leaves])
        self._folder.add(leaves_table(lines), provenance, content)
        self._trie = trie, number + 1

    def _paths(self, pack: Pack) -> Iterator[Path]:
        for batch in pack.read(["prompt_key", *Path._fields[1:]]).to_batches(1000):
            keys, *columns = batch.to_pydict().values()
            yield from map(Path, map(self._place_of.__getitem__, keys), *columns)
