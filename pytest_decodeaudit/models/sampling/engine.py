"""Run a stream of requests as one batch, in which waiting rows take finished rows' places.

All bookkeeping is on the host. A step sends one table to the device and reads one back.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...common.arrays import Floats, Ints, log_sum_exp
from ...decoders.decoder import Decoder
from ...errors import EvidenceError
from ..hardware import TOO_LARGE, is_out_of_memory, memory_budget, release_memory
from .requests import Completed, EngineRequest, Tokens
from .runners import Runner, Runners
from .step_inputs import StepInputs
from .step_scores import StepScorer

# When rescoring, a pass of about this many tokens keeps a CPU's matrix products efficient.
_RESCORED_PER_PASS = {"cpu": 1024}
_RESCORED_PER_GPU_PASS = 16384


@dataclass(eq=False)
class _Running:
    request: EngineRequest
    posterior: Floats  # log-probability of each pool decoder, given the tokens so far
    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    scores: list[Floats] = field(default_factory=list)
    is_finished: bool = False
    matcher: Any = None

    def __post_init__(self) -> None:
        if self.request.new_matcher:
            self.matcher = self.request.new_matcher()

    def completed(self) -> Completed:
        scores = np.stack(self.scores, -1) if self.scores else np.empty((0, 4, len(self.tokens)))
        return Completed(self.request, self.tokens, np.array(self.log_probabilities), scores)


class Engine:
    """Draws with the decoders of `pool`, and scores `targets` against their mixture.

    `is_finished` is asked after each drawn token, with the prompt and the tokens so far.
    """

    def __init__(
        self,
        runners: Runners,
        pool: Sequence[Decoder],
        shares: Sequence[float],
        targets: Sequence[Decoder],
        max_new_tokens: int,
        is_finished: Callable[[Tokens, Tokens], bool] = lambda prompt, tokens: False,
    ) -> None:
        self.runners, self.model = runners, runners.model
        self.max_new_tokens, self.is_finished = max_new_tokens, is_finished
        # MPS has no float64.
        self.device = torch.device("cpu") if self.model.device.type == "mps" else self.model.device
        self.scorer = StepScorer(pool, targets, self.device)
        self.log_shares = np.log(shares)
        self.batching = ""
        # Tokens of each row in a rescoring pass: the most allowed, and those of the latest.
        self._most_width, self._width = max_new_tokens, 1

    def run(
        self,
        requests: Iterable[EngineRequest],
        prompts: Collection[Tokens],
        most: int,
        remembers: bool = False,
    ) -> Iterator[list[Completed]]:
        """After each step, the requests that it completed. All draw, or else all rescore.

        Requests are taken as rows fall free. `prompts` are those that they may have, and `most`
        is how many there may be.
        """
        stream = iter(requests)
        waiting = list(islice(stream, 1))
        running: list[_Running] = []
        while waiting:
            runner = self.runners.open(prompts, self.max_new_tokens, most, remembers)
            self.batching = runner.name
            try:
                while waiting or running:
                    waiting += islice(stream, max(runner.capacity - len(waiting), 0))
                    yield self._step(runner, waiting, running)
                    if not waiting:  # look ahead, so that the loop ends only when the stream does
                        waiting += islice(stream, 1)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if runner.capacity == 1 and self._width == 1:
                    raise EvidenceError(TOO_LARGE) from error
            else:
                return
            # Each request holds its own randomness, so starting it again changes nothing.
            waiting[:0] = [row.request for row in running]
            running.clear()
            most = max(runner.capacity // 2, 1)
            # Otherwise half the rows would take a block twice as wide, and as much memory.
            if self._width > 1:
                self._most_width = self._width = self._width // 2
            del runner
            release_memory()

    @torch.inference_mode()
    def _step(
        self, runner: Runner, waiting: list[EngineRequest], running: list[_Running]
    ) -> list[Completed]:
        """Let waiting requests join if there is room, and else advance the running ones."""
        if chosen := runner.choose([request.prompt for request in waiting]):
            joining = [_Running(waiting[at], self.log_shares) for at in chosen]
            running += joining
            for at in reversed(chosen):
                del waiting[at]
            logits = runner.admit([row.request.prompt for row in joining])
            self._extend(joining, self._inputs(joining), logits)
        elif running[0].request.tokens is None:
            inputs = self._inputs(running)
            previous = inputs.previous_tokens[:, None].to(self.model.device)
            self._extend(running, inputs, runner.advance(previous)[:, 0])
        else:
            self._rescore_block(runner, running)
        completed = [row.completed() for row in running if row.is_finished]
        if completed:
            order = closing_gaps([row.is_finished for row in running])
            ended = ((at, row) for at, row in enumerate(running) if row.is_finished)
            runner.remember((at, (*row.request.prompt, *row.tokens[:-1])) for at, row in ended)
            runner.keep(order)
            running[:] = [running[at] for at in order]
        return completed

    def _rescore_block(self, runner: Runner, running: list[_Running]) -> None:
        """Known tokens go through the model several at a time."""
        ahead = [(row.request.tokens or ())[len(row.tokens) - 1 : -1] for row in running]
        fitting = memory_budget(self.model.device) // (16 * self.model.config.vocab_size)
        per_pass = _RESCORED_PER_PASS.get(self.model.device.type, _RESCORED_PER_GPU_PASS)
        room = min(fitting, per_pass) // len(running)
        self._width = width = max(min(max(map(len, ahead)), room, self._most_width), 1)
        block = [[*tokens[:width], *[0] * (width - len(tokens))] for tokens in ahead]
        logits = runner.advance(self.model.tensor(block)).to(self.device)
        for offset in range(width):
            places = [at for at, row in enumerate(running) if not row.is_finished]
            inputs = self._inputs(live := [running[at] for at in places], places)
            self._extend(live, inputs, logits[inputs.places, offset])

    def _inputs(self, rows: Sequence[_Running], places: Sequence[int] | None = None) -> StepInputs:
        requests = [(row.request, len(row.tokens)) for row in rows]
        columns: dict[str, Any] = {
            "places": places,
            "previous_tokens": [row.tokens[-1] if row.tokens else 0 for row in rows],
            "drawn_by": [request.drawn_by for request, _ in requests],
            "posterior": [row.posterior for row in rows],
        }
        if rows[0].request.tokens is None:
            columns["uniforms"] = [request.uniforms[step] for request, step in requests]
        else:
            columns["tokens"] = [(request.tokens or ())[step] for request, step in requests]
        if self.scorer.penalises:
            columns["seen"] = [(row.request.prompt, row.tokens) for row in rows]
        return StepInputs.upload(self.device, **columns)

    def _extend(self, rows: Sequence[_Running], inputs: StepInputs, logits: Tensor) -> None:
        """Draw or score the next token of each row."""
        logits = logits.to(self.device)
        if any(row.matcher is not None for row in rows):
            from ..masks import masked

            logits = masked(logits, [row.matcher for row in rows])
        step = self.scorer.step(logits, inputs)
        if step is None:
            raise self.model.broken_logits()
        drawn_by = np.array([row.request.drawn_by for row in rows])
        own = step.log_probabilities[np.arange(len(rows)), drawn_by]
        if self.scorer.targets:
            self._weigh(rows, drawn_by, own, step.log_probabilities, step.diagnostics)
        for row, token, log_probability in zip(rows, step.tokens, own.tolist(), strict=True):
            request = row.request
            if row.matcher is not None:
                row.matcher.accept_token(token)
            row.tokens.append(token)
            row.log_probabilities.append(log_probability)
            if request.tokens is not None:
                row.is_finished = len(row.tokens) == len(request.tokens)
            else:
                is_full = len(row.tokens) == self.max_new_tokens
                row.is_finished = is_full or self.is_finished(request.prompt, row.tokens)

    def _weigh(
        self,
        rows: Sequence[_Running],
        drawn_by: Ints,
        own: Floats,
        log_probabilities: Floats,
        diagnostics: Floats,
    ) -> None:
        # Rounding can move a token at the edge of a cut out of it, yet it was drawn.
        for at in np.flatnonzero(own == -np.inf).tolist():
            when_drawn = rows[at].request.log_probabilities
            log_probabilities[at, drawn_by[at]] = when_drawn[len(rows[at].tokens)]
        posterior = np.array([row.posterior for row in rows])
        joint = posterior + log_probabilities[:, : self.scorer.pool_size]
        mixture = log_sum_exp(joint)[:, None]
        ratio = log_probabilities[:, self.scorer.targets] - mixture
        diagnostics[..., 1] = np.maximum(diagnostics[..., 1], ratio)
        scores = np.concatenate([ratio[..., None], diagnostics], -1)
        for row, updated, figures in zip(rows, joint - mixture, scores, strict=True):
            row.posterior = updated
            row.scores.append(figures.copy())  # a view would keep the whole batch's alive


def closing_gaps(finished: Sequence[bool]) -> list[int]:
    """The unfinished rows, with the last ones in the places of finished ones, so that few move."""
    kept = [at for at, is_finished in enumerate(finished) if not is_finished]
    last = (at for at in kept if at >= len(kept))
    return [next(last) if finished[at] else at for at in range(len(kept))]
