"""The one cache in front of every backend: find draws in the store, and generate the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints
from ..common.digests import digest
from ..common.provenance import merge_provenance
from ..common.rows import Params, Prompt, prompt_text
from ..decoders.decoder import Decoder
from ..errors import EvidenceError
from ..models.request import Batch, Request, seed_for
from ..sources.sample import Generation
from ..sources.task import PromptTask
from ..store import migrations
from ..store.draws import (
    IDENTITY_COLUMNS,
    REVISION,
    DrawId,
    draw_columns,
    draws_table,
    scores_table,
    tokens_hash,
)
from ..store.folder import slug
from ..store.locks import locked, share_out
from ..store.packs import Pack, PackFolder
from .grid import Grid, Picks, PromptKeys
from .model import Model
from .progress import Saver, progress_bar
from .stored_draws import StoredDraws

Reply = tuple[Request, Generation]

_CHUNKS = 32
_FIGURES_PER_PACK = 2_000_000
# Near enough to sort prompts into short and long ones, alike in every process.
_CHARACTERS_PER_TOKEN = 3
_ALWAYS_SHORT = 512


class Work(NamedTuple):
    """Drawing, or rescoring. Each array holds positions in a grid."""

    purpose: str
    still_missing: Callable[[Ints], Ints]  # as the store is now
    requests: Callable[[Ints], Iterator[Request]]
    run: Callable[[Batch], Iterator[Reply]]
    save: Callable[[list[Reply]], None]


class DrawCache:
    """One model's draws of one task. With `needs_ids`, those of the sampler check."""

    def __init__(self, model: Model, task: PromptTask, needs_ids: bool = False) -> None:
        self.model, self.task, self.store, self._needs_ids = model, task, model.store, needs_ids
        self.subject = f"{model.name}, {task.name}"
        self.path = self.store.root / slug(model.folder_name) / "samples"
        self.limits: dict[str, Any] = {"max_new_tokens": task.max_new_tokens}
        if task.stop:
            self.limits["stop"] = sorted(set(task.stop))
        # All that defines a draw, but for its prompt, seed, decoder and number.
        self.key = model.draws_identity | self.limits | ({"needs_ids": True} if needs_ids else {})
        self.draws_folder = self.packs("draws")
        self._opened: list[tuple[Pack, pa.Table]] = []  # each with the columns that identify draws
        self._places: dict[str, list[int]] = {}  # in `_opened`, by prompt key
        # Checks pick overlapping draws. Made twice, in other batches, one could come out otherwise,
        # and a later run would not replay this one. A server would also charge for both.
        self._is_shared = model.is_local and not (task.max_draws or task.agent)

    @cached_property
    def prompt_keys(self) -> PromptKeys:
        return PromptKeys(self.task.keyed_prompts, self.task.streams)

    def of(self, task: PromptTask) -> DrawCache:
        """That of other rows with the same limits. It opens no pack that this one has opened."""
        other = copy(self)
        other.task = task
        vars(other).pop("prompt_keys", None)
        return other

    def packs(self, kind: str, **more: Any) -> PackFolder:
        key = {**self.key, "seed": self.task.seed, **more}
        path = self.path / f"{kind}-{digest(key)[:16]}"
        return PackFolder(self.store, path, kind, key, self._usable)

    def _usable(self, pack: Pack) -> Pack | None:
        is_current = self.model.backend.draws_are_current(pack.provenance)
        return migrations.upgraded(pack) if is_current else None

    def scores_folder(self, grid: Grid | Picks) -> PackFolder:
        pool = [[d.id, share] for d, share in zip(grid.decoders, grid.shares, strict=True)]
        return self.packs("scores", pool=pool)

    def find(self, grid: Grid | Picks) -> StoredDraws:
        """The grid's draws, as far as the store has them."""
        stored = StoredDraws(self.task, grid)
        self._add_opened(stored)
        if len(missing := self._still_missing(stored, stored.where.missing())):
            wanted = ((one.prompt, one.draw) for one in self.requests(grid, missing))
            key = self.draws_folder.key
            for pack in migrations.draws_in_files(self.store, self.path, key, wanted):
                stored.where.fill(pack, grid.positions_of(pack.read(IDENTITY_COLUMNS)))
        return stored

    def _add_opened(self, stored: StoredDraws) -> None:
        # Each group of a check adds packs, and must not search those of all the others.
        places = {at for key in stored.grid.prompt_keys for at in self._places.get(key, ())}
        for at in sorted(at for at in places if at >= stored.packs_seen):
            pack, identities = self._opened[at]
            stored.where.add(pack, stored.grid.positions_of(identities))
        stored.packs_seen = len(self._opened)

    def _still_missing(self, stored: StoredDraws, positions: Ints) -> Ints:
        """Look for packs that this process or another has added."""
        for pack in self.draws_folder.new_packs() if len(positions) else ():
            identities = pack.read(IDENTITY_COLUMNS)
            for key in identities["prompt_key"].unique().to_pylist():
                self._places.setdefault(key, []).append(len(self._opened))
            self._opened.append((pack, identities))
        if stored.packs_seen < len(self._opened):
            self._add_opened(stored)
        return stored.where.missing(positions)

    def requests(self, grid: Grid | Picks, positions: Ints) -> Iterator[Request]:
        task, keys = self.task, self.prompt_keys
        located = (part.tolist() for part in grid.locate(positions))
        for row, place, number in zip(*located, strict=True):
            decoder = grid.decoders[place]
            yield Request(
                task.prompts[row],
                decoder,
                seed_for((task.seed, keys.keys[row], decoder.id, self._needs_ids), number),
                task.max_new_tokens,
                task.stop,
                task.rows[row].params,
                self._needs_ids,
                f"{self.subject}, row {task.rows[row].id!s:.60}",
                DrawId(task.seed, keys.digests[row], keys.repeats[row], number),
            )

    def named_prompts(self, rows: Ints) -> dict[str, tuple[Prompt, Params]]:
        """For a `Batch` of these rows."""
        asked = {row + 1: self.task.rows[row] for row in np.unique(rows).tolist()}
        return {
            f"{self.task.name}, prompt {n}": (row.prompt, row.params) for n, row in asked.items()
        }

    def generate_missing(self, stored: StoredDraws, targets: Sequence[Decoder]) -> None:
        """A local model also scores each new draw for `targets`."""
        grid, still_missing = stored.grid, partial(self._still_missing, stored)
        work = Work(
            "draw",
            still_missing,
            partial(self.requests, grid),
            self._generate,
            partial(self._save_draws, grid, targets),
        )
        lock = self.path / digest([self.draws_folder.key, grid.decoders[0].id])
        with nullcontext() if self._is_shared else locked(self.store.root, lock):
            self.record(work, grid, targets)
        still_missing(stored.where.missing())  # which finds the new packs

    def _generate(self, batch: Batch) -> Iterator[Reply]:
        """The backend's replies. A second reply to one request could hide a bad first one."""
        backend, waiting = self.model.backend, set[tuple[DrawId, str]]()

        def taken() -> Iterator[Request]:
            for request in batch:
                waiting.add((request.draw, request.decoder.id))
                yield request

        requests, fault = taken(), f"{self.subject}: the {backend.kind} backend"
        remedy = "Its `generate` must yield each request once, with a Generation of text."
        for request, reply in backend.generate(replace(batch, requests=requests)):
            if not (isinstance(reply, Generation) and isinstance(reply.text, str)):
                raise EvidenceError(f"{fault} gave no text. {remedy}")
            if (key := (request.draw, request.decoder.id)) not in waiting:
                raise EvidenceError(f"{fault} answered a request twice. {remedy}")
            waiting.remove(key)
            yield request, reply
        if waiting or any(requests):
            raise EvidenceError(f"{fault} left a request unanswered. {remedy}")

    def record(self, work: Work, grid: Grid | Picks, targets: Sequence[Decoder]) -> None:
        """Do what is missing, with any other process that needs it, and save it as it comes."""
        task, everything = self.task, np.arange(len(grid))
        row_at, note_reply = grid.locate(everything)[0], cache(self.store.note_reply)
        pool = dict(zip(grid.decoders, grid.shares, strict=True))

        def run(wanted: Ints, chunks: Iterator[Ints]) -> None:
            prompts = self.named_prompts(row_at[wanted])
            requests = chain.from_iterable(map(work.requests, chunks))
            batch = Batch(
                requests,
                len(wanted),
                prompts,
                pool,
                targets,
                bool(task.max_draws),
                bool(task.agent),
            )
            for reply in work.run(batch):
                note_reply()  # at once, since a kill may come before any is saved
                saver.add([reply])
                progress.update()
            saver.flush()

        def run_claimed(wanted: Ints, chunks: Iterator[Ints]) -> None:
            run(wanted, filter(len, map(work.still_missing, chunks)))

        job = digest([work.purpose, self.draws_folder.key, grid.key])
        most = _FIGURES_PER_PACK // (task.max_new_tokens * (1 + len(targets)))
        total = len(work.still_missing(everything))
        with (
            progress_bar(self.store, self.subject, total, "draws") as progress,
            Saver(work.save, most, is_one_of_many=isinstance(grid, Picks)) as saver,
        ):
            groups = _by_length(task, row_at) if self.model.is_local else [everything]
            for number, positions in enumerate(groups):
                if not len(wanted := work.still_missing(positions)):
                    continue
                if self._is_shared:
                    parts = enumerate(np.array_split(positions, min(_CHUNKS, len(positions))))
                    chunks = [(self.path / f"{job}-{number}-{n}", part) for n, part in parts]
                    share_out(self.store.root, chunks, partial(run_claimed, wanted), _CHUNKS)
                else:
                    run(wanted, iter([wanted]))

    def _save_draws(
        self, grid: Grid | Picks, targets: Sequence[Decoder], replies: list[Reply]
    ) -> None:
        # Draws go last: after a kill in between, the same draws are made and scored again.
        if targets:
            self.save_scores(grid, targets, replies, [(False, False)] * len(replies))
        rows = [
            _identity(request, reply) | draw_columns(request.prompt, reply.ended_at(request.stop))
            for request, reply in replies
        ]
        content = REVISION | {"earlier_stop_ids": self.model.earlier_stop_ids()}
        self.draws_folder.add(
            draws_table(rows), self.provenance_of([reply for _, reply in replies]), content
        )

    def save_scores(
        self,
        grid: Grid | Picks,
        targets: Sequence[Decoder],
        replies: Sequence[Reply],
        disputes: Sequence[tuple[bool, bool]],
    ) -> None:
        """`disputes` says of each whether it fell outside its support, and whether it drifted."""
        rows = [
            _identity(*reply) | {"outside_support": is_outside, "drifted": has_drifted}
            for reply, (is_outside, has_drifted) in zip(replies, disputes, strict=True)
        ]
        table = scores_table(rows, [reply.target_scores for _, reply in replies])
        content = REVISION | {"targets": [target.id for target in targets]}
        self.scores_folder(grid).add(
            table, self.provenance_of([reply for _, reply in replies]), content
        )

    def provenance_of(self, replies: Sequence[Generation]) -> dict[str, Any]:
        distinct = {id(reply.provenance): reply.provenance for reply in replies}
        # A gate that reuses replies gives their date.
        date = {} if self.model.is_hashed else {"recorded": datetime.now(UTC).date().isoformat()}
        return date | merge_provenance([*distinct.values()]) | {"seed": self.task.seed}


def _identity(request: Request, reply: Generation) -> dict[str, Any]:
    draw = request.draw
    values = draw.prompt_key, request.decoder.id, draw.number, tokens_hash(reply.tokens or ())
    return dict(zip(IDENTITY_COLUMNS, values, strict=True))


def _by_length(task: PromptTask, row_at: Ints) -> list[Ints]:
    """Positions, in groups of rows within twice each other's length.

    A group's longest prompt sets the memory of all its rows. The longest group comes first, so
    that a prompt which does not fit is refused early. Prompts that start alike are neighbours.
    """
    rows, row_at = np.unique(row_at, return_inverse=True)
    asked = (task.rows[row] for row in rows.tolist())
    # Templates put the tools first.
    texts = [str(row.params.get("tools", "")) + prompt_text(row.prompt) for row in asked]
    lengths = np.array([len(text) // _CHARACTERS_PER_TOKEN + task.max_new_tokens for text in texts])
    ranks = np.argsort(sorted(range(len(texts)), key=texts.__getitem__))
    left, groups = np.argsort(ranks[row_at], kind="stable"), []
    while len(left):
        needed = lengths[row_at[left]]
        fits = needed <= max(2 * needed.min(), _ALWAYS_SHORT)
        groups.append(left[fits])
        left = left[~fits]
    return groups[::-1]
