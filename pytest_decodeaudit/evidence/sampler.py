"""Have a local model draw or rescore what the store lacks, and save it in packs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np

from ..common.arrays import Ints
from ..common.digests import digest
from ..common.rows import prompt_text
from ..decoders.decoder import Decoder
from ..decoders.steps import inverse_temperature
from ..models.detokenizer import Detokenizer
from ..models.local import LocalModel
from ..models.sampling.engine import Engine
from ..models.sampling.requests import Completed, Request
from ..sources.task import PromptTask
from ..sources.thinking import opened_tag
from ..store.draws import SAMPLER_REVISION, STRIPE, draws_table, scores_table, tokens_hash
from .grid import Picks
from .progress import progress_bar
from .sharing import Saver, share_chunks
from .stored_draws import StoredDraws
from .stored_scores import StoredScores, scores_folder

_CHUNKS = 32
_FIGURES_PER_PACK = 2_000_000
# Near enough to sort prompts into short and long ones, alike in every process.
_CHARACTERS_PER_TOKEN = 3
_ALWAYS_SHORT = 512
# The mean change in a draw's log-probabilities that rounding explains, at temperature 1.
_ROUNDING = {"float32": 1e-3, "float16": 0.03, "bfloat16": 0.25}


class Sampler:
    """`targets` are scored against the mixture of the grid's decoders."""

    def __init__(
        self, local: LocalModel, subject: str, draws: StoredDraws, targets: Sequence[Decoder]
    ) -> None:
        self.causal, self.subject, self.targets = local.causal, subject, targets
        self.draws, self.grid, self.task = draws, draws.grid, draws.samples_dir.task
        self.detokenizer = Detokenizer(self.causal.tokenizer, self.causal.stop_ids, self.task.stop)
        self.engine = Engine(
            local.runners,
            self.grid.decoders,
            self.grid.shares,
            targets,
            self.task.max_new_tokens,
            self.detokenizer.is_finished,
        )
        self.scores_folder = scores_folder(draws.samples_dir, self.grid)
        self._ids: dict[int, tuple[int, ...]] = {}
        self._opened_tags: dict[int, str] = {}

    def draw(self) -> None:
        def still_missing(positions: Ints) -> Ints:
            self.draws.look_again()
            return self.draws.where.missing(positions)

        self._record("draw", still_missing, self._draw_requests, self._save_draws)
        self.draws.look_again()

    def rescore(self, scores: StoredScores, needed: Decoder) -> None:
        def still_missing(positions: Ints) -> Ints:
            return scores.where(needed).missing(positions)

        self._record("rescore", still_missing, self._rescore_requests, self._save_rescored)

    def _record(
        self,
        purpose: str,
        still_missing: Callable[[Ints], Ints],
        requests: Callable[[Ints], Iterator[Request]],
        save: Callable[[list[Completed]], None],
    ) -> None:
        grid, store = self.grid, self.draws.samples_dir.store
        missing, row_at = still_missing(np.arange(len(grid))), grid.locate(np.arange(len(grid)))[0]
        for row in np.unique(row_at[missing]).tolist():
            self._encode(row)
        job = digest([purpose, grid.key])
        most = _FIGURES_PER_PACK // (self.task.max_new_tokens * (1 + len(self.targets)))

        def work(wanted: Ints, chunks: Iterator[Ints]) -> None:
            prompts = {self._ids[row] for row in np.unique(row_at[wanted]).tolist()}
            stream = chain.from_iterable(map(requests, chunks))
            for completed in self.engine.run(stream, prompts, len(wanted)):
                saver.add(completed)
                progress.update(len(completed))
            saver.flush()

        with (
            progress_bar(store, self.subject, len(missing), "draws") as progress,
            Saver(save, most, is_one_of_many=isinstance(grid, Picks)) as saver,
        ):
            for number, positions in enumerate(_by_length(self.task, row_at)):
                parts = enumerate(np.array_split(positions, min(_CHUNKS, len(positions))))
                chunks = [(self.draws.folder.path / f"{job}-{number}-{n}", p) for n, p in parts]
                if len(wanted := still_missing(positions)):
                    share_chunks(store.root, chunks, still_missing, partial(work, wanted))

    def _encode(self, row: int) -> None:
        prompt, subject = self.task.prompts[row], f"{self.task.name}, prompt {row + 1}"
        prompter, is_chat = self.causal.prompter, not isinstance(prompt, str)
        text = prompter.render(prompt, subject)
        self._ids[row] = tuple(
            prompter.prompt_ids(text, is_chat, self.task.max_new_tokens, subject)
        )
        self._opened_tags[row] = opened_tag(prompt, text)

    def _draw_requests(self, positions: Ints) -> Iterator[Request]:
        """A draw's randomness depends on its seed, prompt, decoder and index, and nothing else."""
        located = zip(*(part.tolist() for part in self.grid.locate(positions)), strict=True)
        shape = self.task.max_new_tokens, 2
        for (row, place, stripe), group in groupby(located, lambda d: (d[0], d[1], d[2] // STRIPE)):
            stream = self.grid.prompts.stream(row, stripe, self.task.seed)
            bits = np.random.PCG64(int(digest([stream, self.grid.decoders[place].id]), 16))
            generator, next_index = np.random.Generator(bits), stripe * STRIPE
            for _, _, index in group:
                bits.advance((index - next_index) * shape[0] * shape[1])
                next_index = index + 1
                yield Request(self._ids[row], place, generator.random(shape), tag=(row, index))

    def _rescore_requests(self, positions: Ints) -> Iterator[Request]:
        stored: dict[int, tuple[Any, Any]] = {}
        for held, table in self.draws.where.read(["tokens", "log_probabilities"], positions):
            pairs = zip(*(column.to_numpy() for column in table.columns), strict=True)
            stored.update(zip(held.tolist(), pairs, strict=True))
        located = (part.tolist() for part in (positions, *self.grid.locate(positions)))
        for position, row, place, index in zip(*located, strict=True):
            tokens, when_drawn = stored[position]
            yield Request(
                self._ids[row],
                place,
                tokens=tokens.tolist(),
                log_probabilities=when_drawn.tolist(),
                tag=(row, index),
            )

    def _identity(self, request: Request, tokens: Sequence[int]) -> dict[str, Any]:
        row, index = request.tag
        return {
            "prompt_key": self.grid.prompts.keys[row],
            "decoder": self.grid.decoders[request.drawn_by].id,
            "index": index,
            "tokens_hash": tokens_hash(tokens),
        }

    def _provenance(self) -> dict[str, Any]:
        return self.causal.provenance(seed=self.task.seed, batching=self.engine.batching)

    def _save_draws(self, completed: list[Completed]) -> None:
        rows = list(map(self._draw_row, completed))
        # Draws go last: after a kill in between, the same draws are made and scored again.
        if self.targets:
            undisputed = [row | {"outside_support": False, "drifted": False} for row in rows]
            lengths = (row["length"] for row in rows)
            scores = [one.scores[..., :n] for one, n in zip(completed, lengths, strict=True)]
            self._save_scores(undisputed, scores)
        described = SAMPLER_REVISION | {
            "earlier_stop_ids": self.causal.earlier_stop_ids,
            "unlike_version_1": self._unlike_version_1(completed),
        }
        self.draws.folder.add(draws_table(rows), self._provenance(), described)

    def _unlike_version_1(self, completed: list[Completed]) -> list[str]:
        """Why draws of format version 1 would mean something else than these."""
        prompter, rows = self.causal.prompter, {one.request.tag[0] for one in completed}
        chats = {row for row in rows if not isinstance(self.task.prompts[row], str)}
        drawn = {token for one in completed for token in one.tokens}
        reasons = {
            "thinking tags that are special tokens": not drawn.isdisjoint(self.detokenizer.tag_ids),
            "a thought that the template opens": any(self._opened_tags[row] for row in chats),
            "a template that prints the date": bool(chats) and prompter.reads_clock,
            "a tokenizer that appends an EOS": chats != rows and prompter.appends_token,
        }
        return [reason for reason, applies in reasons.items() if applies]

    def _draw_row(self, completed: Completed) -> dict[str, Any]:
        row, _ = completed.request.tag
        spelled = self.detokenizer.spell(completed.request.prompt, completed.tokens)
        length = len(spelled.ends)
        return self._identity(completed.request, completed.tokens[:length]) | {
            "prompt": str(prompt_text(self.task.prompts[row])),
            "completion": spelled.completion,
            "finish": "stop" if spelled.stopped else "length",
            "after_stop": spelled.after_stop,
            "opened_tag": self._opened_tags[row],
            "length": length,
            "tokens": completed.tokens[:length],
            "token_characters": [b - a for a, b in pairwise([0, *spelled.ends])],
            "log_probabilities": completed.log_probabilities[:length].tolist(),
        }

    def _save_rescored(self, completed: list[Completed]) -> None:
        rows = [self._identity(one.request, one.tokens) | self._disputes(one) for one in completed]
        self._save_scores(rows, [one.scores for one in completed])

    def _disputes(self, completed: Completed) -> dict[str, bool]:
        request, possible = completed.request, completed.log_probabilities > -np.inf
        changes = np.abs(completed.log_probabilities - request.log_probabilities)[possible]
        # A low temperature magnifies the rounding of the logits.
        inverse_temp = max(inverse_temperature(self.grid.decoders[request.drawn_by].steps), 1)
        allowed = self._rounding * inverse_temp * len(changes)
        return {"outside_support": not possible.all(), "drifted": bool(changes.sum() > allowed)}

    @cached_property
    def _rounding(self) -> float:
        """TF32, now or when the draws were made, rounds products as float16 does."""
        provenances = [self._provenance(), *(pack.provenance for pack in self.draws.where.packs())]
        has_tf32 = any(provenance.get("tf32") for provenance in provenances)
        return max(_ROUNDING[self.causal.spec.dtype], _ROUNDING["float16"] if has_tf32 else 0)

    def _save_scores(self, rows: list[dict[str, Any]], scores: Sequence[Any]) -> None:
        described = SAMPLER_REVISION | {"targets": [target.id for target in self.targets]}
        self.scores_folder.add(scores_table(rows, scores), self._provenance(), described)


def _by_length(task: PromptTask, row_at: Ints) -> Iterator[Ints]:
    """Positions, in groups of rows within twice each other's length, as the longest sets every
    row's memory. Within a group, prompts that start alike are neighbours.
    """
    rows, row_at = np.unique(row_at, return_inverse=True)
    texts = [prompt_text(task.prompts[row]) for row in rows.tolist()]
    lengths = np.array([len(text) // _CHARACTERS_PER_TOKEN + task.max_new_tokens for text in texts])
    ranks = np.argsort(sorted(range(len(texts)), key=texts.__getitem__))
    left = np.argsort(ranks[row_at], kind="stable")
    while len(left):
        needed = lengths[row_at[left]]
        fits = needed <= max(2 * needed.min(), _ALWAYS_SHORT)
        yield left[fits]
        left = left[~fits]
