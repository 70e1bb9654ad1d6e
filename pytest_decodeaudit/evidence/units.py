"""One unit of sampling: one prompt, and a stripe of each decoder's draws of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.arrays import Floats, Ints
from ..common.digests import digest
from ..common.origin import merge_provenance
from ..decoders.decoder import Decoder
from ..store.draws import Draw, draws_of, draws_record, scores_of, scores_record
from ..store.files import Record
from ..transfer.task import PromptTask, prompt_text
from .model import Model

if TYPE_CHECKING:
    from ..models.causal import CausalModel
    from ..models.sampling import Sampler

STRIPE = 256


def padded(rows: Sequence[Sequence[float]], length: int, dtype: type) -> Any:
    array: Any = np.zeros((len(rows), length), dtype)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row
    return array


def encode_prompt(causal: CausalModel, task: PromptTask, index: int) -> list[int]:
    prompt = task.prompts[index]
    subject = f"{task.name}, prompt {index + 1}"
    text = causal.render(prompt)
    return causal.prompt_ids(text, not isinstance(prompt, str), task.max_new_tokens, subject)


@dataclass(frozen=True, eq=False)
class Unit:
    model: Model
    task: PromptTask
    base_key: Mapping[str, Any]
    prompt: int
    repeat: int  # how often the same prompt came earlier; a repeat gets draws of its own
    stripe: int
    pool: Mapping[Decoder, int]  # draws per prompt, over all stripes

    @cached_property
    def stream(self) -> dict[str, Any]:
        """What seeds this unit. It leaves out the model, and how the work is shared."""
        prompt = digest(self.task.prompts[self.prompt])
        return {
            "prompt": prompt,
            "repeat": self.repeat,
            "stripe": self.stripe,
            "seed": self.task.seed,
        }

    @cached_property
    def key(self) -> dict[str, Any]:
        return {**self.base_key, **self.stream}

    @cached_property
    def counts(self) -> dict[Decoder, int]:
        return {d: min(max(n - self.stripe * STRIPE, 0), STRIPE) for d, n in self.pool.items()}

    def _path(self, kind: str, key: Mapping[str, Any]) -> Path:
        path = self.model.store.path(self.model.folder_name, kind, key, ".safetensors")
        return path.parent / "samples" / path.name

    @cached_property
    def path(self) -> Path:
        return self._path("draws", self.key)

    def record(self) -> Record | None:
        return self.model.store.find(self.path, "draws", self.key)

    def missing(self, stored: Mapping[str, Sequence[Draw]]) -> dict[Decoder, range]:
        return {d: range(len(stored.get(d.id, ())), count) for d, count in self.counts.items()}

    def rows(self, stored: Mapping[str, Sequence[Draw]]) -> list[tuple[int, Draw]]:
        """The stored draws that this pool uses, each with its decoder's place in the pool."""
        chosen = (stored.get(d.id, ())[:count] for d, count in self.counts.items())
        return [(place, draw) for place, draws in enumerate(chosen) for draw in draws]

    def _scores_key(self, stored: Mapping[str, Sequence[Draw]]) -> dict[str, Any]:
        total = sum(self.pool.values())
        return self.key | {
            "pool": [[decoder.id, count / total] for decoder, count in self.pool.items()],
            "draws": digest([(place, draw.tokens) for place, draw in self.rows(stored)]),
        }

    def scores(self, stored: Mapping[str, Sequence[Draw]]) -> Record | None:
        key = self._scores_key(stored)
        return self.model.store.find(self._path("scores", key), "scores", key)

    def complete(self, targets: Sequence[Decoder], progress: Callable[[int], object]) -> None:
        """Draw what is missing, and score the targets that are. Call this under the lock."""
        record = self.record()
        stored = draws_of(record)
        missing, old = self.missing(stored), self.rows(stored)
        new = [place for place, indices in enumerate(missing.values()) for _ in indices]
        scores = {} if new else scores_of(self.scores(stored))
        targets = [target for target in targets if target.id not in scores]
        if not new and not targets:
            progress(len(old))
            return
        sampler = self._sampler(targets, progress)
        provenance = sampler.model.provenance(seed=self.task.seed, batching="by prompt")
        parts, length = [], self.task.max_new_tokens
        if old and targets:
            drawn_by, draws = zip(*old, strict=True)
            tokens = padded([draw.tokens for draw in draws], length, np.int64)
            lengths = np.array([len(draw.tokens) for draw in draws])
            when_drawn = padded([draw.log_probabilities for draw in draws], length, float)
            parts.append(sampler.rescore(np.array(drawn_by), tokens, lengths, when_drawn))
        if new:
            parts.append(sampler.draw(np.array(new), self._uniforms(missing)))
            self._append(stored, sampler, np.array(new), parts[-1])
        if targets:
            order = np.argsort([place for place, _ in old] + new, kind="stable")
            figures = np.concatenate([part.scores for part in parts])[order]
            disputed = sum(int(part.disputed.sum()) for part in parts)
            scores |= {
                t.id: (figures[:, n].swapaxes(0, 1), disputed) for n, t in enumerate(targets)
            }
            key = self._scores_key(stored)
            scores_record(scores, key, provenance, self.model.store.run).write(
                self._path("scores", key)
            )
        # Draws go last: after a kill in between, the same draws are made and scored again.
        if new:
            provenance = merge_provenance([provenance, *([record.provenance] if record else [])])
            text = prompt_text(self.task.prompts[self.prompt])
            draws_record(stored, text, self.key, provenance, self.model.store.run).write(self.path)

    def _sampler(self, targets: Sequence[Decoder], progress: Callable[[int], object]) -> Sampler:
        causal = self.model.reader("Sampling").model
        from ..models.sampling import Sampler

        total = sum(self.pool.values())
        shares = [count / total for count in self.pool.values()]
        ids = encode_prompt(causal, self.task, self.prompt)
        return Sampler(causal, ids, list(self.pool), shares, targets, progress)

    def _uniforms(self, missing: Mapping[Decoder, range]) -> Floats:
        """A draw's randomness depends on its prompt, decoder and index, and on nothing else."""
        parts = []
        for decoder, indices in missing.items():
            generator = np.random.default_rng(int(digest([self.stream, decoder.id]), 16))
            parts.append(
                generator.random((indices.stop, self.task.max_new_tokens, 2))[indices.start :]
            )
        return np.concatenate(parts)

    def _append(
        self, stored: dict[str, list[Draw]], sampler: Sampler, by: Ints, drawn: Any
    ) -> None:
        decoders = list(self.pool)
        for place, tokens, length, own in zip(
            by, drawn.tokens.tolist(), drawn.lengths, drawn.log_probabilities.tolist(), strict=True
        ):
            pieces = sampler.model.pieces(sampler.prompt_ids, tokens[:length])
            draw = Draw(tokens[:length], pieces, own[:length])
            stored.setdefault(decoders[place].id, []).append(draw)
