"""The target decoders' scores of a pool's draws: found in the store, or made by rescoring."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..common.arrays import Ints, blocks
from ..decoders.decoder import Decoder
from ..decoders.steps import inverse_temperature
from ..models.request import Request
from ..sources.sample import Generation
from ..sources.source import Rescoring
from ..stats.weights import StepScores
from ..store import migrations
from ..store.draws import IDENTITY_COLUMNS, DrawId, target_column
from ..store.packs import Pack
from .draw_cache import DrawCache, Reply, Work
from .grid import PackIndex
from .stored_draws import StoredDraws

_STEPS_PER_BLOCK = 500_000
# The mean change in a draw's log-probabilities that rounding explains, at temperature 1.
_ROUNDING = {"float32": 1e-3, "float16": 0.03, "bfloat16": 0.25}


class StoredScores:
    """For the draws that `draws` has found. Scores of other tokens are passed over."""

    def __init__(self, cache: DrawCache, draws: StoredDraws) -> None:
        self.cache, self.draws, self.grid = cache, draws, draws.grid
        self.folder = cache.scores_folder(self.grid)
        self._where: dict[str, PackIndex] = defaultdict(lambda: PackIndex(len(self.grid)))
        held = ((pack, rows) for pack, _, rows in draws.where.by_pack())
        for pack in migrations.scores_in_files(cache.store, held, self.folder.key["pool"]):
            self._add(pack)

    @cached_property
    def _hashes(self) -> Ints:
        hashes: Ints = self.draws.column("tokens_hash", np.int64)
        return hashes

    def where(self, target: Decoder) -> PackIndex:
        """Where the scores of `target` lie, as of now."""
        for pack in self.folder.new_packs():
            self._add(pack)
        return self._where[target.id]

    def _add(self, pack: Pack) -> None:
        table = pack.read(IDENTITY_COLUMNS)
        positions = self.grid.positions_of(table)
        positions[self._hashes[positions] != table["tokens_hash"].to_numpy()] = -1
        for target in pack.content["targets"]:
            self._where[target].add(pack, positions)

    def rescore_missing(self, needed: Decoder, targets: Sequence[Decoder]) -> None:
        """Score the draws that lack `needed`, for all of `targets` in the same pass."""
        backend = self.cache.model.local("Rescoring")
        in_hand: dict[tuple[DrawId, str], tuple[Any, Any]] = {}  # tokens and log-probabilities
        has_tf32 = any(pack.provenance.get("tf32") for pack in self.draws.where.packs())

        def requests(positions: Ints) -> Iterator[Request]:
            stored: dict[int, Any] = {}
            for held, table in self.draws.where.read(["tokens", "log_probabilities"], positions):
                pairs = zip(*(column.to_numpy() for column in table.columns), strict=True)
                stored.update(zip(held.tolist(), pairs, strict=True))
            for at, one in zip(positions, self.cache.requests(self.grid, positions), strict=True):
                in_hand[one.draw, one.decoder.id] = stored[at]
                yield one

        def drawn(request: Request) -> tuple[list[int], list[float]]:
            tokens, when_drawn = in_hand[request.draw, request.decoder.id]
            return tokens.tolist(), when_drawn.tolist()

        def disputes(request: Request, rescored: Generation) -> tuple[bool, bool]:
            now = np.array(rescored.log_probabilities)
            possible = now > -np.inf
            changes = np.abs(now - in_hand.pop((request.draw, request.decoder.id))[1])[possible]
            # TF32 rounds products as float16 does, and a low temperature magnifies any rounding.
            floor = _ROUNDING["float16"] if has_tf32 or rescored.provenance.get("tf32") else 0
            rounding = max(_ROUNDING[backend.spec.dtype], floor)
            allowed = rounding * max(inverse_temperature(request.decoder.steps), 1) * len(changes)
            return not possible.all(), bool(changes.sum() > allowed)

        def save(replies: list[Reply]) -> None:
            self.cache.save_scores(self.grid, targets, replies, [disputes(*r) for r in replies])

        work = Work(
            "rescore",
            lambda positions: self.where(needed).missing(positions),
            requests,
            lambda batch: backend.rescore(batch, drawn),
            save,
        )
        self.cache.record(work, self.grid, targets)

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
        steps = self.cache.task.max_new_tokens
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
