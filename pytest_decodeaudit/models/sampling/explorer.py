"""Continue the draws that leave a trie, until they finish.

Draws with one prefix are one branch and one row of the batch, which forks where they part.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...common.arrays import Floats
from ...errors import EvidenceError
from ...stats.trie import Exit, Path
from ..hardware import TOO_LARGE, is_out_of_memory, release_memory
from ..request import Batch, Leaf, Request
from .engine import closing_gaps
from .runners import Runner, Runners
from .texts import Texts
from .unvisited import BrokenLogits, Drawn, Node, draw_unvisited


@dataclass(eq=False, slots=True)
class _Branch:
    exit: Exit
    request: Request
    prompt: tuple[int, ...]
    tokens: list[int]
    chances: list[float] = field(default_factory=list)  # as in `Path`
    rests: list[float] = field(default_factory=list)
    uniforms: Floats = field(default_factory=lambda: np.empty((0, 0)))  # (draws, steps)
    matcher: Any = None
    is_finished: bool = False

    @property
    def context(self) -> tuple[int, ...]:
        return (*self.prompt, *self.tokens)

    @property
    def node(self) -> Node:
        visited = () if self.chances else self.exit.visited
        return Node(self.prompt, self.tokens, visited, self.uniforms[:, len(self.chances)])

    def copy_for(self, draws: Any) -> _Branch:
        return replace(
            self,
            tokens=[*self.tokens],
            chances=[*self.chances],
            rests=[*self.rests],
            uniforms=self.uniforms[draws],
            matcher=self.matcher and self.matcher.fork(),
        )


def explore(
    runners: Runners, batch: Batch, exits: Sequence[Exit], slack: float, response_template: Any
) -> Iterator[Leaf]:
    """The batch has a request for each exit, all with one decoder."""
    requests = list(batch)
    causal, first = runners.model, requests[0]
    more_stop_ids = causal.earlier_stop_ids.get(first.decoder.engine or "", ())
    texts = Texts(causal, batch, first, response_template, more_stop_ids)
    explorer = _Explorer(runners, texts, first, slack)
    for one, request in zip(exits, requests, strict=True):
        explorer.waiting.append(_Branch(one, request, texts.prompt_of(request).ids, [*one.prefix]))
    for finished in filter(None, explorer.run(sum(one.draws for one in exits))):
        provenance = texts.provenance(explorer.batching)
        for branch in finished:
            reply = texts.reply(branch.request, branch.tokens, by_token=False)
            path = Path(branch.exit.row, branch.tokens, branch.chances, branch.rests)
            yield Leaf(path, len(branch.uniforms), reply._replace(provenance=provenance))


class _Explorer:
    def __init__(self, runners: Runners, texts: Texts, first: Request, slack: float) -> None:
        self._runners, self._model, self._texts = runners, runners.model, texts
        self._decoder, self._length, self._slack = first.decoder, first.max_new_tokens, slack
        self.waiting, self.batching = deque[_Branch](), ""
        self._running: list[_Branch] = []
        self._finished: list[_Branch] = []

    def run(self, most: int) -> Iterator[list[_Branch]]:
        """After each step, the branches that it finished."""
        prompts = {branch.prompt for branch in self.waiting}
        while self.waiting:
            runner = self._runners.open(prompts, self._length, most, remembers=True)
            self.batching = runner.name
            try:
                while self.waiting or self._running:
                    self._step(runner)
                    finished, self._finished = self._finished, []
                    yield finished
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if runner.capacity == 1:
                    raise EvidenceError(TOO_LARGE) from error
            else:
                return
            # A branch holds all that it has drawn, so it can go on in a smaller batch.
            self.waiting.extendleft(self._running)
            self._running, most = [], runner.capacity // 2
            del runner
            release_memory()
        yield self._finished

    @torch.inference_mode()
    def _step(self, runner: Runner) -> None:
        """Let waiting branches join if there is room, and else advance the running ones."""
        running, window = self._running, list(islice(self.waiting, runner.capacity))
        if chosen := runner.choose([branch.context for branch in window]):
            rows = [self._begun(window[at]) for at in chosen]
            for at in reversed(chosen):
                del self.waiting[at]
            running += rows
            logits = runner.admit([branch.context for branch in rows])
        else:
            rows = running
            logits = runner.advance(self._model.tensor([b.tokens[-1:] for b in rows]))[:, 0]
        idle = [[branch] for branch in running[: len(running) - len(rows)]]
        self._rearrange(runner, idle + list(map(self._grown, rows, self._draw(rows, logits))))

    def _begun(self, branch: _Branch) -> _Branch:
        if not branch.uniforms.size:
            shape = branch.exit.draws, self._length - len(branch.tokens)
            branch.uniforms = np.random.default_rng(branch.exit.seed).random(shape)
            if new_matcher := self._texts.prompt_of(branch.request).new_matcher:
                branch.matcher = new_matcher()
                for token in branch.tokens:
                    branch.matcher.accept_token(token)
        return branch

    def _draw(self, rows: Sequence[_Branch], logits: Tensor) -> list[Drawn]:
        logits = logits.cpu() if logits.is_mps else logits  # which has no float64
        if any(row.matcher is not None for row in rows):
            from ..masks import masked

            logits = masked(logits, [row.matcher for row in rows])
        try:
            return list(draw_unvisited(logits, [r.node for r in rows], self._decoder, self._slack))
        except BrokenLogits:
            raise self._model.broken_logits() from None

    def _grown(self, branch: _Branch, drawn: Drawn) -> list[_Branch]:
        """A branch for each token that its draws took."""
        # What the node had left is shared out, whatever the logits now make of the visited tokens.
        scale = 1.0 if branch.chances else branch.exit.rest
        shares = dict(zip(drawn.tokens.tolist(), drawn.shares.tolist(), strict=True))
        children = []
        for token, share in shares.items():
            child = branch if len(shares) == 1 else branch.copy_for(drawn.tokens == token)
            child.tokens.append(token)
            child.chances.append(scale * share)
            child.rests.append(scale * drawn.left)
            if child.matcher is not None:
                child.matcher.accept_token(token)
            is_full = len(child.tokens) == self._length
            child.is_finished = is_full or self._texts.is_finished(child.prompt, child.tokens)
            children.append(child)
        return children

    def _rearrange(self, runner: Runner, children: list[list[_Branch]]) -> None:
        """Each row goes on as its first unfinished child. The others take free rows, or wait."""
        going = [[child for child in some if not child.is_finished] for some in children]
        self._finished += [child for some in children for child in some if child.is_finished]
        order = closing_gaps([not some for some in going])
        forks = [(place, child) for place, at in enumerate(order) for child in going[at][1:]]
        forks, spilled = forks[: (room := runner.capacity - len(order))], forks[room:]
        self._running = [going[at][0] for at in order] + [child for _, child in forks]
        self.waiting.extendleft(child for _, child in spilled)
        # Only now comes what may run out of memory.
        if len(order) < len(going):
            ended = (at for at, some in enumerate(going) if not some)
            runner.remember((at, children[at][0].context[:-1]) for at in ended)
            runner.keep(order)
        if forks:
            runner.keep([*range(len(order)), *(place for place, _ in forks)])
