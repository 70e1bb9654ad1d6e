"""A model's samples of a task: found in the store, or drawn when first needed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ..common.arrays import Ints
from ..common.digests import digest
from ..common.provenance import Origin, merge_provenance
from ..common.reasons import Code
from ..common.rows import Row
from ..common.validation import MAX_DRAWS, refuse_above
from ..decoders.decoder import Decoder
from ..errors import EvidenceError, InputError
from ..estimation.model_source import ModelSource
from ..estimation.query import ShowProgress
from ..sources.calls import as_json
from ..sources.schemas import describe_format
from ..sources.source import SampleSet
from ..sources.task import EACH, TREE, PromptTask
from ..store import migrations
from ..store.files import note_use
from ..store.packs import Pack
from .answers import recall_answers
from .draw_cache import DrawCache
from .grid import Grid, Picks
from .looks import UNTIL_SETTLED, record_look
from .model import Model
from .progress import progress_bar
from .stored_draws import StoredDraws


class SampleJob(ModelSource):
    """`expected` lists the decoders that tests will ask about, so that one pass scores them all."""

    def __init__(self, model: Model, task: PromptTask, expected: Iterable[str | Decoder]) -> None:
        self.model, self.task, self._expected = model, task, list(expected)
        self.has_logits = model.is_local
        self.is_pooled, self.recall = task.is_pooled, partial(recall_answers, model.shared_store)
        self.cache, self._checked = DrawCache(model, task), set[Decoder]()
        prompts = digest(task.keyed_prompts)
        self._subject = self.cache.key | {"task": task.name, "prompts": prompts}
        # Runs that are merged must also agree on the fields that their detectors saw.
        fields = repr([row.fields for row in task.rows])
        whole_key = digest([self._subject, self._look, fields])
        context = {"prompts": prompts[:16], **self.cache.limits}
        self.origin = Origin(
            str(self.cache.path),
            whole_key,
            context,
            notes=list(task.notes),
            model=model.name,
            task=task.name,
        )
        self._stored: dict[Decoder | None, StoredDraws] = {}
        self._tables: dict[tuple[Decoder | None, str | None], SampleSet] = {}
        self._provenance: dict[str, Any] = {}
        self._drawers: dict[Decoder, None] = {}

    @abstractmethod
    def _read(self, stored: StoredDraws, target: Decoder | None) -> SampleSet: ...

    def _notes_on(self, packs: Sequence[Pack]) -> Iterator[str]:
        yield from migrations.notes_on_draws(packs)
        yield self._constraint
        yield from self.model.backend.check_provenance(self._provenance)

    @cached_property
    def _constraint(self) -> str:
        """A note on the `response_format` that was on, or ""."""
        formats = [row.params.get("response_format") for row in self.task.rows]
        if not (distinct := {as_json(one): one for one in formats if one}):
            return ""
        what = (
            describe_format(*distinct.values()) if len(distinct) == 1 else "their rows' own schemas"
        )
        count = sum(map(bool, formats))
        which = (
            "Replies"
            if count == len(formats)
            else f"The replies to {count:,} of {len(formats):,} rows"
        )
        if self.model.is_local:
            mask = self._provenance.get("mask", "xgrammar")
            return f"{which} were constrained to {what}, by the mask of {mask}."
        return f"{which} were to be constrained to {what}, sent as `response_format`."

    @cached_property
    def pool(self) -> dict[Decoder, int]:
        """Each decoder's draws per prompt. Without a pool it is empty."""
        decoders = self._sampling(self.task.draw_with) if self.is_pooled else []
        each, spare = divmod(self.task.draws_per_prompt, len(decoders) or 1)
        ordered = sorted(decoders, key=lambda decoder: decoder.id)
        return {decoder: each + (place < spare) for place, decoder in enumerate(ordered)}

    @property
    def expected(self) -> list[Decoder]:
        return list(dict.fromkeys(map(self.resolve, self._expected)))

    def targets(self, *needed: Decoder) -> list[Decoder]:
        """The decoders to score the pool's draws for. One that drew them all needs no scores."""
        listed = self._sampling([*needed, *self.expected])
        return [t for t in listed if not all(t.same_distribution(d) for d in self.pool)]

    def _sampling(self, decoders: Iterable[str | Decoder]) -> list[Decoder]:
        return [d for d in dict.fromkeys(map(self.resolve, decoders)) if not d.is_greedy]

    def drawn_with(self) -> tuple[Decoder, ...]:
        if self.is_pooled:
            return tuple(self.pool)
        return tuple(dict.fromkeys([*self.expected, *self._drawers]))

    def resolve(self, decoder: str | Decoder) -> Decoder:
        resolved = self.model.resolve(decoder)
        if resolved not in self._checked:
            self.require_obeyed(self.task.rows, resolved)
            self._checked.add(resolved)
        return resolved

    def require_obeyed(self, rows: Sequence[Row], decoder: Decoder) -> None:
        """Refuse a decoder that the model cannot run with the rows' tools or format."""
        for row in (row for row in rows if row.params):
            try:
                self.model.backend.check_params(row.prompt, row.params, decoder)
            except InputError as error:
                raise InputError(f"{self.cache.subject}, row {row.id!s:.60}: {error}") from None

    def own_decoder_for(self, target: Decoder | None) -> Decoder | None:
        """`target`, if it has draws of its own. None stands for the pool, here and below."""
        return target if target is not None and (target.is_greedy or not self.is_pooled) else None

    def is_exact(self, drawer: Decoder | None) -> bool:
        return drawer is not None and drawer.is_greedy and self.model.is_local

    def grid(self, drawer: Decoder | None) -> Grid:
        task = self.task
        if drawer is not None and self.is_exact(drawer):
            return Grid(self.cache.prompt_keys, {drawer: 1})
        refuse_above(len(task.rows) * task.draws_per_prompt, MAX_DRAWS, "draws", task.name)
        if drawer is not None:
            return Grid(self.cache.prompt_keys, {drawer: task.draws_per_prompt})
        if not 0 < len(self.pool) <= task.draws_per_prompt:
            raise InputError(
                f"{task.name} shares {task.draws_per_prompt} draws per prompt among "
                f"{len(self.pool)} sampling decoders. It needs one or more in draw_with, and a "
                'draw for each; or set draw_with = "each".'
            )
        return Grid(self.cache.prompt_keys, self.pool)

    def draws_per_row(self, target: Decoder) -> Mapping[Decoder, int]:
        return self.grid(self.own_decoder_for(target)).counts

    def samples(self, target: Decoder | None) -> SampleSet:
        samples = self.fetch(target)
        self.model.note_use()
        return samples

    def fetch(self, target: Decoder | None) -> SampleSet:
        """Get the samples without logging that an audit has read them."""
        drawer = self.own_decoder_for(target)
        stored = self._complete_draws(drawer)
        engine = stored.engine_that_stops_earlier(target)
        if (drawer, engine) not in self._tables:
            self._tables[drawer, engine] = self._samples_of(stored, target)
        return self._tables[drawer, engine]

    def samples_at(self, target: Decoder, rows: Ints, indices: Ints) -> SampleSet:
        stored = self.draws(Picks(self.cache.prompt_keys, target, rows, indices), self.cache)
        self.model.note_use()
        return self._samples_of(stored, target)

    def _samples_of(self, stored: StoredDraws, target: Decoder | None) -> SampleSet:
        return replace(
            self._read(stored, target),
            cut_is_unknown=self.task.unfinished == "unknown",
            is_exact=self.is_exact(stored.grid.decoders[0]),
        )

    @contextmanager
    def drawing(self, target: Decoder, budget: int, title: str | None) -> Iterator[ShowProgress]:
        self.note_look(is_picked=True)
        if title is None:
            yield lambda drawn, standing: None
            return
        subject = f"{self.model.name}, {self.task.name}, {target}: {title}"
        with progress_bar(self.model.store, subject, budget, "draws", "Settling") as bar:

            def show(drawn: int, standing: str) -> None:
                bar.set_postfix_str(standing, refresh=False)
                bar.update(drawn - bar.n)

            yield show

    def prepare(self, decoder: str | Decoder) -> None:
        """Record now what a rate under `decoder` would ask for later."""
        target = self.resolve(decoder)
        if self.task.max_draws and not self.is_exact(target):
            return
        if (samples := self.fetch(target)).rescore and not samples.are_from(target):
            samples.rescore(target)

    def _complete_draws(self, drawer: Decoder | None) -> StoredDraws:
        """All draws of a decoder or of the pool. They are found once, so they cannot change."""
        if drawer not in self._stored:
            stored = self.draws(self.grid(drawer), self.cache)
            if not self.is_exact(drawer):
                self.note_look()
            self._stored[drawer] = stored
        return self._stored[drawer]

    def draws(self, grid: Grid | Picks, cache: DrawCache) -> StoredDraws:
        """All the grid's draws. Those that the store lacks are generated now."""
        drawers = grid.decoders
        self.note(self.model.backend.check_decoder(drawers[0]))
        stored = cache.find(grid)
        if len(stored.where.missing()):
            self.require_online("draws with", ", ".join(decoder.id for decoder in drawers))
            is_the_pool = self.is_pooled and not drawers[0].is_greedy
            cache.generate_missing(stored, self.targets() if is_the_pool else [])
        self.note_use_of(stored.where.packs(), drawers)
        return stored

    def note_use_of(self, packs: Sequence[Pack], drawers: Sequence[Decoder]) -> None:
        self._rely_on(packs)
        self._provenance = merge_provenance([self._provenance, *(p.provenance for p in packs)])
        self.origin.provenance = self.model.backend.current(self._provenance)
        self._drawers |= dict.fromkeys(drawers)
        for text in self._notes_on(packs):
            self.note(text)

    def require_online(self, what: str, decoder: object) -> None:
        if self.model.store.offline or self.model.store.planning:
            place = {"path": self.origin.path, "model": self.model.name, "task": self.task.name}
            raise EvidenceError(Code.MISSING_EVIDENCE(**place, what=what, decoder=decoder))

    def note_look(self, is_picked: bool = False) -> None:
        look = self._look | {"draws": {}} if is_picked else self._look
        self.note(record_look(self.cache, self._subject, look))

    def _rely_on(self, packs: Iterable[Pack]) -> None:
        for pack in packs:
            note_use(pack.path)
            self.model.note_recording(pack.run, pack.provenance)
            self.origin.recorded |= pack.run == self.model.store.run

    def note(self, text: str) -> None:
        if text and text not in self.origin.notes:
            self.origin.notes.append(text)

    @property
    def _look(self) -> dict[str, Any]:
        draws = {decoder.id: count for decoder, count in self.pool.items()}
        look = {"seed": self.task.seed, "draws": draws or {EACH: self.task.draws_per_prompt}}
        look |= {TREE: True} if self.task.is_tree else {}
        return look | {UNTIL_SETTLED: True} if self.task.max_draws else look
