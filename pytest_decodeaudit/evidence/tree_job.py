"""A local model's samples under draw_with = "tree", where no completion is drawn twice."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count

import numpy as np

from ..common.arrays import Ints
from ..decoders.decoder import Decoder
from ..sources.rounds import Round, all_leaves
from ..sources.source import SampleSet
from ..stats.sequential import round_size
from .local_job import LocalJob
from .stored_draws import StoredDraws
from .stored_tree import StoredTree


class TreeJob(LocalJob):
    @cached_property
    def _trees(self) -> dict[tuple[Decoder, bytes, float], StoredTree]:
        return {}

    def tree(self, target: Decoder, rows: Ints, slack: float) -> StoredTree:
        if (key := (target, rows.tobytes(), slack)) not in self._trees:
            self._trees[key] = self._new_tree(target, rows, slack)
        return self._trees[key]

    def _new_tree(self, target: Decoder, rows: Ints, slack: float) -> StoredTree:
        return StoredTree(self.cache, target, rows, slack)

    def rounds(self, target: Decoder, rows: Ints, slack: float, budget: int) -> Iterator[Round]:
        if self.is_exact(target) and not slack:  # its one leaf for each row is that of any task
            leaves = self.samples(target).take(rows)
            yield Round(leaves, np.ones(len(rows), np.int64), np.zeros(len(rows)))
            return
        tree, drawn = self.tree(target, rows, slack), 0
        for number in count():
            if (drawn := drawn + round_size(drawn)) > budget:
                return
            if not tree.has(number):
                twin = "the loosened twin of " if slack else ""
                self.require_online(f"round {number + 1} of the tree of", f"{twin}{target}")
                tree.grow()
            self.note_use_of([tree.packs[number]], [target])
            self.model.note_use()
            yield tree.rounds[number]
            if tree.packs[number].content["is_whole"]:
                return

    def samples(self, target: Decoder | None) -> SampleSet:
        """The leaves that the task's whole budget finds."""
        if target is None or self.is_exact(target):
            return super().samples(target)
        rows, budget = np.arange(len(self.task.rows)), self.task.max_draws or 0
        with self.drawing(target, budget, "all its replies"):
            return all_leaves(list(self.rounds(target, rows, 0, budget)))

    def _read(self, stored: StoredDraws, target: Decoder | None) -> SampleSet:
        """Only greedy replies are stored as draws."""
        return replace(super()._read(stored, target), probabilities=np.ones(len(stored.grid)))
