"""Find a model's samples of a task, or draw and score what is missing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..common.digests import digest
from ..common.origin import Origin, merge_provenance
from ..decoders.decoder import Decoder
from ..errors import InputError
from ..store.draws import Draw, draws_of, scores_of
from ..store.files import Record
from ..store.locks import share_out
from ..transfer.draws import Draws, StepScores
from ..transfer.samples import Samples
from ..transfer.task import PromptTask, prompt_text
from .model import Model
from .progress import progress_bar
from .units import STRIPE, Unit, encode_prompt, padded


class SampleJob:
    """`expected` lists likely targets, which are scored along with any other work."""

    def __init__(self, model: Model, task: PromptTask, expected: Iterable[str | Decoder] = ()):
        model.require_transformers("Sampling")
        self.model, self.task, self._expected = model, task, list(expected)
        self.pool = self._share(self._sampling(task.draw_with))
        # A hub commit fixes the stop tokens; a folder's generation config can change by itself.
        config = model.generation_config if model.checkpoint.is_local else None
        stops = (config or {}).get("eos_token_id")
        self.key = model.identity | {"max_new_tokens": task.max_new_tokens, "stop_ids": stops}
        self._subject: dict[str, Any] = self.key | {
            "task": task.name,
            "prompts": digest(task.prompts),
        }
        self._look = {"seed": task.seed, "draws": {d.id: count for d, count in self.pool.items()}}
        folder = next(self.units()).path.parent
        context = {"prompts": self._subject["prompts"][:16], "max_new_tokens": task.max_new_tokens}
        self.origin = Origin(str(folder), digest([self._subject, self._look]), context)
        self._scores: dict[Decoder, tuple[StepScores, int]] = {}
        self._greedy: dict[Decoder, Draws] = {}

    def _sampling(self, decoders: Iterable[str | Decoder]) -> list[Decoder]:
        return [d for d in dict.fromkeys(map(self.model.resolve, decoders)) if not d.is_greedy]

    def greedy_targets(self) -> list[Decoder]:
        return [d for d in dict.fromkeys(map(self.model.resolve, self._expected)) if d.is_greedy]

    def _share(self, decoders: Sequence[Decoder]) -> dict[Decoder, int]:
        total = self.task.draws_per_prompt
        if not 0 < len(decoders) <= total:
            raise InputError(
                f"{self.task.name} shares {total} draws per prompt among {len(decoders)} sampling "
                "decoders. It needs one or more in draw_with, and a draw for each."
            )
        each, spare = divmod(total, len(decoders))
        ordered = sorted(decoders, key=lambda decoder: decoder.id)
        return {decoder: each + (place < spare) for place, decoder in enumerate(ordered)}

    def targets(self, *needed: Decoder) -> list[Decoder]:
        """What to score. The one decoder that drew everything needs no scores."""
        listed = self._sampling([*needed, *self._expected])
        return [t for t in listed if not all(t.same_distribution(d) for d in self.pool)]

    def units(self, pool: Mapping[Decoder, int] | None = None) -> Iterator[Unit]:
        pool, seen = pool or self.pool, Counter[str]()
        for index, prompt in enumerate(self.task.prompts):
            seen[identity := digest(prompt)] += 1
            for stripe in range(-(-max(pool.values()) // STRIPE)):
                yield Unit(self.model, self.task, self.key, index, seen[identity] - 1, stripe, pool)

    def obtain(self) -> Samples:
        draws, provenance = self._draws(self.pool)
        self._note_earlier_looks()
        return Samples(draws, list(self.pool), self, self.model.current(provenance), self.origin)

    def prepare(self) -> None:
        """Record now whatever the expected targets would ask for later."""
        self.obtain()
        for target in self.targets():
            self.score(target)
        for greedy in self.greedy_targets():
            self.decode(greedy)

    def score(self, target: Decoder) -> tuple[StepScores, int]:
        if target not in self._scores:
            units = list(self.units())
            if unscored := [unit for unit in units if target.id not in self._stored_scores(unit)]:
                self._complete(unscored, self.targets(target), f"scores for {target}")
            figures, disputed = zip(
                *(self._stored_scores(u)[target.id] for u in units), strict=True
            )
            self._scores[target] = (
                StepScores(*np.concatenate(figures, 1, dtype=float)),
                sum(disputed),
            )
        return self._scores[target]

    def decode(self, greedy: Decoder) -> Draws:
        if greedy not in self._greedy:
            self._greedy[greedy] = self._draws({greedy: 1})[0]
        return self._greedy[greedy]

    def file_of(self, prompt: int) -> str:
        return next(str(unit.path) for unit in self.units() if unit.prompt == prompt)

    def _seen(self, record: Record | None) -> Record | None:
        self.origin.recorded |= record is not None and record.run == self.model.store.run
        return record

    def _stored_scores(self, unit: Unit) -> dict[str, tuple[np.ndarray, int]]:
        return scores_of(self._seen(unit.scores(draws_of(unit.record()))))

    def _draws(self, pool: Mapping[Decoder, int]) -> tuple[Draws, dict[str, object]]:
        units = list(self.units(pool))
        if short := [unit for unit in units if any(unit.missing(draws_of(unit.record())).values())]:
            targets = self.targets() if pool is self.pool else []
            self._complete(short, targets, f"draws with {', '.join(d.id for d in pool)}")
        rows: list[tuple[int, int, Draw]] = []
        provenances = {}
        for unit in units:
            record = self._seen(unit.record())
            assert record is not None
            provenances[digest(record.provenance)] = record.provenance
            rows += [(unit.prompt, place, draw) for place, draw in unit.rows(draws_of(record))]
        prompts, places, drawn = zip(*rows, strict=True)
        draws = Draws(
            padded([draw.tokens for draw in drawn], self.task.max_new_tokens, np.int64),
            np.array([len(draw.tokens) for draw in drawn]),
            np.array(prompts),
            np.array(places),
            [prompt_text(prompt) for prompt in self.task.prompts],
            [draw.pieces for draw in drawn],
        )
        return draws, merge_provenance(list(provenances.values()))

    def _complete(self, units: Sequence[Unit], targets: Sequence[Decoder], what: str) -> None:
        model, task = self.model, self.task
        model.require_online(f"{self.origin.path} lacks {model.name}'s {what} on {task.name}")
        causal = model.reader("Sampling").model
        for index in dict.fromkeys(unit.prompt for unit in units):
            encode_prompt(causal, task, index)
        total = sum(sum(unit.counts.values()) for unit in units)
        with progress_bar(model, task.name, total, "draws") as progress:
            work = ((unit.path, unit) for unit in units)
            share_out(
                model.store.root, work, lambda _, unit: unit.complete(targets, progress.update)
            )

    def _note_earlier_looks(self) -> None:
        """Trying sizes or seeds until one passes voids the bounds, so each look leaves a mark."""
        store, key = self.model.store, self._subject | self._look
        prefix = f"look-{digest(self._subject)[:16]}"
        mine = Path(self.origin.path) / f"{prefix}-{digest(key)[:16]}.json"
        if not mine.exists() and not store.offline:
            Record("look", key, {}, store.run).write(mine)
        others = [Record.read(p, "look").key for p in mine.parent.glob(f"{prefix}-*") if p != mine]
        if sizes := sorted((sum(look["draws"].values()), look["seed"]) for look in others):
            listed = "; ".join(f"{size} per prompt with seed {seed}" for size, seed in sizes)
            self.origin.notes.append(
                f"These prompts were also sampled before: {listed}. Stored draws were extended, "
                "regrouped or reseeded, and the confidence holds for one look only."
            )
