"""Find the scores of a pool's draws in the store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..common.arrays import Ints, blocks
from ..common.digests import digest
from ..decoders.decoder import Decoder
from ..sources.source import Rescoring
from ..stats.weights import StepScores
from ..store.draws import IDENTITY_COLUMNS, STRIPE, scores_of_version_1, target_column
from ..store.packs import Pack, PackFolder
from .grid import Grid, PackIndex, Picks
from .stored_draws import SampleFolder, StoredDraws

_STEPS_PER_BLOCK = 500_000


def _pool_key(grid: Grid | Picks) -> list[list[object]]:
    return [[d.id, share] for d, share in zip(grid.decoders, grid.shares, strict=True)]


def scores_folder(samples_dir: SampleFolder, grid: Grid | Picks) -> PackFolder:
    return samples_dir.packs("scores", pool=_pool_key(grid))


class StoredScores:
    """For the draws that `draws` has found. Scores of other tokens are passed over."""

    def __init__(self, draws: StoredDraws) -> None:
        self.draws, self.grid, self.samples_dir = draws, draws.grid, draws.samples_dir
        self.folder = scores_folder(self.samples_dir, self.grid)
        self._where: dict[str, PackIndex] = defaultdict(lambda: PackIndex(len(self.grid)))
        self._has_tried_version_1 = False

    @cached_property
    def _hashes(self) -> Ints:
        hashes: Ints = self.draws.column("tokens_hash", np.int64)
        return hashes

    def where(self, target: Decoder) -> PackIndex:
        """Where the scores of `target` lie, as of now."""
        for pack in self.folder.new_packs():
            self._add(pack)
        where = self._where[target.id]
        if len(where.missing()) and not self._has_tried_version_1:
            self._has_tried_version_1 = True
            for pack in self._version_1() if self.samples_dir.has_version_1("scores") else ():
                self._add(pack)
        return where

    def _add(self, pack: Pack) -> None:
        table = pack.read(IDENTITY_COLUMNS)
        positions = self.grid.positions_of(table)
        positions[self._hashes[positions] != table["tokens_hash"].to_numpy()] = -1
        for target in pack.content["targets"]:
            if pack.version == 1:  # it must not displace what was scored later
                is_missing = np.isin(positions, self._where[target].missing(positions))
                self._where[target].add(pack, np.where(is_missing, positions, -1))
            else:
                self._where[target].add(pack, positions)

    def _version_1(self) -> Iterator[Pack]:
        """Such a file scored the draws of one file, and is keyed by their tokens."""
        for pack, positions, rows_in_pack in self.draws.where.by_pack():
            if pack.version != 1:
                continue
            draws = (
                pack.read([*IDENTITY_COLUMNS, "length", "tokens"]).take(rows_in_pack).to_pylist()
            )
            rows, places, indices = self.grid.locate(positions)
            tokens = [(at, draw["tokens"]) for at, draw in zip(places.tolist(), draws, strict=True)]
            stream = self.grid.prompts.stream(
                rows[0], int(indices[0]) // STRIPE, self.samples_dir.task.seed
            )
            path, record = self.samples_dir.find_version_1(
                "scores", **stream, pool=_pool_key(self.grid), draws=digest(tokens)
            )
            if record is not None:
                yield scores_of_version_1(path, record, draws)

    def read(self, target: Decoder, lengths: Ints) -> Rescoring:
        """The scores of each draw's first `lengths` tokens."""
        where = self._where[target.id]
        outside_support = disputed = 0
        for _, table in where.read(["outside_support", "drifted"]):
            is_outside = table["outside_support"].to_numpy()
            outside_support += int(is_outside.sum())
            disputed += int((is_outside | table["drifted"].to_numpy()).sum())
        return Rescoring(self._blocks(where, target, lengths), outside_support, disputed)

    def _blocks(
        self, where: PackIndex, target: Decoder, lengths: Ints
    ) -> Iterator[tuple[Ints, StepScores]]:
        steps = self.samples_dir.task.max_new_tokens
        for pack, positions, rows in where.by_pack():
            name = target_column(pack.content["targets"], target.id)
            column = pack.read([name])[name].combine_chunks()
            by_token = column.values.to_numpy().reshape(-1, 4)
            starts = column.offsets.to_numpy()[rows] // 4
            for block in blocks(len(positions), _STEPS_PER_BLOCK // steps):
                draw, step = np.nonzero(np.arange(steps) < lengths[positions[block], None])
                figures = StepScores.neutral(block.stop - block.start, steps).stacked()
                figures[:, draw, step] = by_token[starts[block][draw] + step].T
                yield positions[block], StepScores(*figures)
