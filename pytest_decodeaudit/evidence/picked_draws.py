"""Give a check the draws that it picks, from the store or from the model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..common.arrays import Ints
from ..decoders.decoder import Decoder
from ..sources.draws import Draws
from ..sources.source import ShowProgress
from .grid import Picks
from .progress import progress_bar
from .stored_draws import DrawPacks, StoredDraws

if TYPE_CHECKING:
    from .sample_job import SampleJob


class PickedDraws:
    is_planned = False

    def __init__(self, job: SampleJob, max_draws: int) -> None:
        self.job, self.max_draws = job, max_draws
        self.rows, self.seed = job.task.rows, job.task.seed
        self._packs = DrawPacks(job.samples_dir)

    def stored(self, target: Decoder, rows: Ints, indices: Ints) -> StoredDraws:
        picks = Picks(self.job.prompt_keys, target, rows, indices)
        return StoredDraws(self.job.samples_dir, picks, self._packs)

    def draws_at(self, target: Decoder, rows: Ints, indices: Ints) -> Draws:
        stored = self.stored(target, rows, indices)
        self.job.complete(stored)
        self.job.on_read()
        return self.job.table_of(stored, target)

    @contextmanager
    def drawing(self, target: Decoder, budget: int, title: str | None) -> Iterator[ShowProgress]:
        job = self.job
        job.note_look(is_picked=True)
        if title is None:
            yield lambda drawn, standing: None
            return
        subject = f"{job.model.name}, {job.task.name}, {target}: {title}"
        with progress_bar(job.model.store, subject, budget, "draws", "Settling") as bar:

            def show(drawn: int, standing: str) -> None:
                bar.set_postfix_str(standing, refresh=False)
                bar.update(drawn - bar.n)

            yield show
