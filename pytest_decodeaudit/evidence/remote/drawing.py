"""Ask a server or an adapter for the draws that the store lacks, and save them in packs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa

from ...common.digests import digest
from ...common.escaping import encodable
from ...common.origin import merge_provenance
from ...common.rows import prompt_text
from ...models.connection import MOST_FAILURES, Refused, Unavailable
from ...models.parallel import in_parallel
from ...models.remote import Order, RemoteBackend
from ...sources.sample import Generation
from ...store.draws import REMOTE_DRAWS, tokens_hash
from ..grid import Picks
from ..progress import progress_bar
from ..sharing import Saver
from ..stored_draws import StoredDraws

# Only the sampler check's draws have it in their key.
NEEDS_IDS = "needs_ids"
# Every engine takes these. To llama.cpp, 2**32 - 1 would mean "any seed".
_SEEDS = 2**31
# Odd, so that no two draws of a row share a seed, and large, so that none are neighbours.
_SEED_STRIDE = 1_327_217_885
_DRAWS_PER_PACK = 5000


class _Wanted(NamedTuple):
    row: int
    number: int  # among the row's draws
    order: Order


def seed_for(stream: object, number: int) -> int:
    return (int(digest(stream), 16) + number * _SEED_STRIDE) % _SEEDS


class PatientAsker:
    """Puts aside a request whose tries are spent, for as long as others get through."""

    def __init__(self, backend: RemoteBackend[Any]) -> None:
        self._backend, self._failures = backend, 0
        backend.prepare()

    def complete(self, order: Order) -> Generation | None:
        try:
            completion = self._backend.complete(order)
        except Unavailable:
            self._failures += 1 + self._backend.spec.retries
            if self._failures >= MOST_FAILURES:
                raise
            return None
        self._failures = 0
        return completion.ended_at(order.stop)


def draw_missing(backend: RemoteBackend[Any], stored: StoredDraws, subject: str) -> None:
    asker = PatientAsker(backend)

    def ask(wanted: _Wanted) -> Generation | None:
        try:
            return asker.complete(wanted.order)
        except (Refused, Unavailable) as error:
            row = stored.samples_dir.task.rows[wanted.row]
            raise type(error)(f"{subject}, row {row.id!s:.60}: {error}") from None

    def save(done: Sequence[tuple[_Wanted, Generation]]) -> None:
        rows = [_row(stored, *one) for one in done]
        provenances = {digest(one.provenance): one.provenance for _, one in done}
        provenance = merge_provenance([*provenances.values()])
        table = pa.Table.from_pylist(rows, REMOTE_DRAWS)
        seed = {"seed": stored.samples_dir.task.seed}
        stored.folder.add(table, provenance | seed, {"earlier_stop_ids": {}})

    store, count = stored.samples_dir.store, len(stored.where.missing())
    is_picked, note_reply = isinstance(stored.grid, Picks), cache(store.note_reply)
    with progress_bar(store, subject, count, "draws") as progress:
        while count := len(stored.where.missing()):
            at_once = min(backend.concurrency, count)
            with Saver(save, _DRAWS_PER_PACK, is_one_of_many=is_picked) as saver:
                for wanted, completion in in_parallel(ask, _missing(stored), at_once):
                    if completion is not None:
                        note_reply()  # at once, since a kill may come before any is saved
                        saver.add([(wanted, completion)])
                        progress.update()
            stored.look_again()


def _missing(stored: StoredDraws) -> Iterator[_Wanted]:
    """A draw's seed depends on the task's seed, its prompt, decoder and index, and nothing else."""
    grid, task = stored.grid, stored.samples_dir.task
    decoder, needs_ids = grid.decoders[0], NEEDS_IDS in stored.samples_dir.key
    rows, _, numbers = grid.locate(stored.where.missing())
    for row, number in zip(rows.tolist(), numbers.tolist(), strict=True):
        seed = seed_for([task.seed, grid.prompts.keys[row], decoder.id, needs_ids], number)
        order = Order(task.prompts[row], decoder, seed, task.max_new_tokens, task.stop, needs_ids)
        yield _Wanted(row, number, order)


def _row(stored: StoredDraws, wanted: _Wanted, completion: Generation) -> dict[str, Any]:
    return {
        "prompt": str(prompt_text(wanted.order.prompt)),
        "completion": encodable(completion.text),
        "finish": completion.finish,
        "prompt_key": stored.grid.prompts.keys[wanted.row],
        "decoder": wanted.order.decoder.id,
        "index": wanted.number,
        "tokens_hash": tokens_hash(completion.tokens or ()),
        "reasoning": encodable(completion.reasoning),
        "tokens": completion.tokens,
        "log_probabilities": completion.log_probabilities,
        "prompt_tokens": completion.prompt_tokens,
        "prompt_length": completion.prompt_length,
    }
