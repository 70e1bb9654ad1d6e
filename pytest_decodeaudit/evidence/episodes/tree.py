"""A tree of a deterministic agent's episodes.

An episode is one path. Each turn's tokens follow a mark of its request, and a last mark ends it.
Marks are negative, and certain. A stored round stands if today's agent makes the same requests.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...common.arrays import Ints
from ...common.digests import digest
from ...decoders.decoder import Decoder
from ...errors import EvidenceError
from ...models.request import Leaf
from ...sources.calls import ToolCall
from ...sources.rounds import Round
from ...sources.sample import Generation, Sample
from ...stats.trie import Exit, Path
from ...store.packs import Pack
from ..stored_tree import StoredTree
from ..tree_job import TreeJob
from .job import Episodes
from .running import Episode, run_side_by_side

_END = -1
_REPLAYS = 100  # of a round's episodes in all, or one of each, to see that the agent does not vary
_ASSUMED = "A tree's bounds hold only if the agent always answers the same replies in the same way."


class _Reply(NamedTuple):
    """As it is stored."""

    request: str  # the key of its turn
    text: str
    finish: Any
    reasoning: str
    opened_tag: str
    calls: list[dict[str, Any]]

    @staticmethod
    def of(request: str, reply: Generation) -> _Reply:
        calls = list(map(vars, reply.calls))
        return _Reply(request, reply.text, reply.finish, reply.reasoning, reply.opened_tag, calls)

    @property
    def generation(self) -> Generation:
        calls = tuple(ToolCall(**call) for call in self.calls)
        return Generation(self.text, self.finish, self.reasoning, self.opened_tag, calls)


def _mark(request: str) -> int:
    return _END - 1 - int(request[:7], 16)


@dataclass(frozen=True)
class _Going:
    """Draws that agree so far. `within` says where they leave the trie, if that is in this turn."""

    path: Path
    replies: tuple[_Reply, ...]
    draws: int
    seed: int
    within: Exit | None = None

    def longer(
        self, tokens: Sequence[int], chances: Sequence[float], rests: Sequence[float]
    ) -> Path:
        old = self.path
        return Path(old.row, (*old.tokens, *tokens), (*old.chances, *chances), (*old.rests, *rests))


class EpisodeTree(StoredTree):
    def __init__(self, job: TreeEpisodes, decoder: Decoder, rows: Ints, slack: float) -> None:
        agent = job.agent
        super().__init__(job.cache, decoder, rows, slack, agent=agent.name, turns=agent.max_turns)
        self._job, self._task = job, job.task
        # By a row, and a path up to a request's mark: the replies before that request.
        self._replies_before: dict[tuple[int, tuple[int, ...]], tuple[_Reply, ...]] = {}

    def _replay(self, scripts: Sequence[tuple[int, Sequence[_Reply]]]) -> list[Episode]:
        """Run the agent on each row, for as long as it makes the requests that were answered."""
        script_of = {Episode(self._cache, self._decoder, row): replies for row, replies in scripts}
        shows_thoughts = self._job.model.spec.thoughts == "shown"

        def answer(episode: Episode) -> Sample | None:
            turn, coming = episode.unanswered, script_of[episode][len(episode.turns) :]
            if not (turn and coming and coming[0].request == turn.key):
                return None
            row = replace(self._task.rows[episode.row], prompt=turn.messages, params=turn.params)
            return Sample.of(row, self._decoder, coming[0].generation, shows_thoughts)

        run_side_by_side(script_of, lambda asking: list(map(answer, asking)), 1)
        return list(script_of)

    def _samples(self, pack: Pack, rows: Sequence[int]) -> list[Sample] | None:
        stored = pack.read(["turns", "tokens"]).to_pydict()
        replies = [tuple(_Reply(*one) for one in json.loads(cell)) for cell in stored["turns"]]
        scripts = list(zip(rows, replies, strict=True))
        episodes = self._replay(scripts)
        for one in episodes * -(-_REPLAYS // len(episodes)):
            if one.again().outcome != one.outcome:
                raise self._varies(one.row)
        if any(
            e.unanswered or len(e.turns) < len(r) for e, r in zip(episodes, replies, strict=True)
        ):
            return None
        for (row, own), tokens in zip(scripts, stored["tokens"], strict=True):
            for turn, at in enumerate(np.flatnonzero(np.array(tokens) < _END).tolist()):
                self._replies_before[row, tuple(tokens[: at + 1])] = own[:turn]
        return [episode.sample for episode in episodes]

    def _read(self, pack: Pack) -> Round | None:
        found, validate = super()._read(pack), partial(self._job.validate, self._decoder)
        return found and replace(found, leaves=replace(found.leaves, validate=validate))

    def _varies(self, row: int | None = None) -> EvidenceError:
        place = "" if row is None else f", row {self._task.rows[row].id!s:.60}"
        return EvidenceError(
            f"{self._task.name}{place}: the agent did not answer the same replies in the same way "
            "twice, which a tree needs. Take its randomness and clocks out, or set "
            'draw_with = "each".'
        )

    def grow(self) -> None:
        number = len(self.packs)
        super().grow()
        if not self.has(number):
            raise self._varies()

    def _explore(self, exits: Sequence[Exit]) -> Iterator[tuple[Leaf, dict[str, Any]]]:
        """A thread cannot fork where draws part, so the agent starts again for each turn."""
        going, provenance = list(map(self._at, exits)), dict[str, Any]()
        while going:
            episodes = self._replay([(self._rows[one.path.row], one.replies) for one in going])
            asking = {}
            for one, episode in zip(going, episodes, strict=True):
                turn = episode.unanswered
                is_as_stored = not one.within or (turn and _mark(turn.key) == one.path.tokens[-1])
                if len(episode.turns) < len(one.replies) or not is_as_stored:
                    raise self._varies(episode.row)
                if turn:
                    asking[episode] = one
                    continue
                sample = episode.sample
                whole = Generation(sample.completion, sample.finish, provenance=provenance)
                leaf = Leaf(one.longer([_END], [1], [0]), one.draws, whole)
                yield leaf, {"turns": json.dumps(one.replies), "finish": sample.finish}
            going = []
            for longer, made in self._after_a_turn(asking):
                going.append(longer)
                provenance = dict(made)

    def _at(self, start: Exit) -> _Going:
        after = 1 + max((at for at, token in enumerate(start.prefix) if token < 0), default=-1)
        path = Path(start.row, start.prefix[:after], (), ())
        if not after:
            return _Going(path, (), start.draws, start.seed)
        replies = self._replies_before[int(self._rows[start.row]), start.prefix[:after]]
        within = start._replace(prefix=start.prefix[after:])
        return _Going(path, replies, start.draws, start.seed, within)

    def _after_a_turn(self, asking: dict[Episode, _Going]) -> Iterator[tuple[_Going, Any]]:
        for episodes, cache, rows in self._job.as_tasks(self._decoder, list(asking)):
            some = [asking[episode] for episode in episodes]
            keys = [episode.unanswered.key if episode.unanswered else "" for episode in episodes]
            fresh = (one.within or Exit(0, (), (), 1, one.draws, one.seed) for one in some)
            exits = [one._replace(row=at) for at, one in enumerate(fresh)]
            for path, draws, reply in self._continued(cache, rows, exits):
                one, key = some[path.row], keys[path.row]
                if not one.within:
                    one = replace(one, path=one.longer([_mark(key)], [1], [0]))
                told = _Reply.of(key, reply)
                seed = int(digest([one.seed, path.tokens]), 16)
                yield (
                    _Going(one.longer(*path[1:]), (*one.replies, told), draws, seed),
                    reply.provenance,
                )


class TreeEpisodes(Episodes, TreeJob):
    def _new_tree(self, target: Decoder, rows: Ints, slack: float) -> StoredTree:
        self.note(_ASSUMED)
        return EpisodeTree(self, target, rows, slack)
