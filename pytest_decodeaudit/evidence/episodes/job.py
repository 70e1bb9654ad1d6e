"""The samples of a task with an agent. Its turns are stored, and its code runs in every run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...common.arrays import Ints
from ...common.digests import digest
from ...common.reasons import Reason
from ...common.rows import Row
from ...decoders.decoder import Decoder
from ...errors import EvidenceError
from ...models.request import seed_for
from ...sources.sample import Sample
from ...sources.source import SampleSet
from ...sources.task import PromptTask
from ..draw_cache import DrawCache
from ..grid import Picks
from ..local_job import LocalJob
from ..model import Model
from ..progress import progress_bar
from ..remote.job import RemoteJob
from ..sample_job import SampleJob
from .running import Episode, run_side_by_side

_AT_ONCE = 32
_ONE_AT_A_TIME = (
    "An episode went otherwise when it was run again alone, so episodes ran one at a time. If the "
    "agent is only random, and its episodes share no state and have no deadline, set "
    "episodes_at_once = 32."
)


class Episodes(SampleJob):
    """It draws each turn as its other base class draws a reply."""

    def __init__(self, model: Model, task: PromptTask, expected: Iterable[str | Decoder]) -> None:
        super().__init__(model, task, expected)
        assert task.agent is not None
        self.agent = task.agent
        self._at_once = task.agent.at_once or max(_AT_ONCE, model.backend.concurrency)
        self._episodes: dict[tuple[Decoder, int, int], Sample] = {}
        self._caches: dict[int, DrawCache] = {}  # by the most tokens of a turn
        self._notes: dict[Decoder, set[Reason]] = defaultdict(set)
        self._has_asked = self._has_offered = False

    def is_exact(self, drawer: Decoder | None) -> bool:
        """Even under greedy, the agent's own code may vary."""
        return False

    def fetch(self, target: Decoder | None) -> SampleSet:
        grid = self.grid(target)
        rows, _, numbers = grid.locate(np.arange(len(grid)))
        samples = self._samples(grid.decoders[0], rows, numbers)
        self.note_look()
        return samples

    def samples_at(self, target: Decoder, rows: Ints, indices: Ints) -> SampleSet:
        self.model.note_use()
        return self._samples(target, rows, indices)

    def _samples(self, target: Decoder, rows: Ints, numbers: Ints) -> SampleSet:
        wanted = [(target, *one) for one in zip(rows.tolist(), numbers.tolist(), strict=True)]
        task = self.task
        if new := [key[1:] for key in wanted if key not in self._episodes]:
            episodes = self._run(target, new)
            # Shared state, or a deadline that counts the wait for a batch, would change episodes.
            is_in_doubt = self._at_once > 1 and not self.agent.at_once
            if is_in_doubt and any(one.again().outcome != one.outcome for one in episodes):
                self._at_once = 1
                self.note(_ONE_AT_A_TIME)
                episodes = self._run(target, new)
            self._episodes.update({(target, one.row, one.number): one.sample for one in episodes})
        return SampleSet(
            [self._episodes[key] for key in wanted],
            task.rows,
            rows,
            (target,),
            np.zeros_like(rows),
            task.max_new_tokens,
            task.unfinished == "unknown",
            validate=partial(self.validate, target),
        )

    def validate(self, target: Decoder, samples: SampleSet) -> list[Reason]:
        """An agent that still has a client of its own would get another model approved."""
        self._has_asked |= any(one.transcript != one.row.prompt for one in samples)
        self._has_offered |= any("tools" in one.row.params for one in samples)
        has_tools = any("tools" in self.task.rows[row].params for row in samples.row_index)
        if not self._has_asked or (has_tools and not self._has_offered):
            what = "offered the task's tools to" if self._has_asked else "asked"
            raise EvidenceError(
                f"{self.cache.subject}: the agent {self.agent.name} never {what} the model. Have "
                "all its requests go through `chat` or `client`, and await those of an async one."
            )
        return list(self._notes[target])

    def _run(self, target: Decoder, wanted: Sequence[tuple[int, int]]) -> list[Episode]:
        task, keys, store = self.task, self.cache.prompt_keys.keys, self.model.store
        episodes = [
            Episode(
                self.cache, target, row, number, seed_for((task.seed, keys[row], "agent"), number)
            )
            for row, number in wanted
        ]
        with progress_bar(store, self.cache.subject, len(wanted), "episodes", "Running") as bar:
            run_side_by_side(episodes, partial(self._answer, target), self._at_once, bar.update)
        return episodes

    def _answer(self, target: Decoder, asking: Sequence[Episode]) -> list[Sample]:
        replies: dict[Episode, Sample] = {}
        # A local model's greedy reply is the same in every episode.
        is_certain = target.is_greedy and self.model.is_local
        for some, cache, rows in self.as_tasks(target, asking):
            numbers = [0 if is_certain else one.number for one in some]
            picks, places = np.unique([rows, numbers], axis=1, return_inverse=True)
            drawn = self._read(self.draws(Picks(cache.prompt_keys, target, *picks), cache), target)
            self._notes[target].update(drawn.validate(drawn))
            replies.update(zip(some, map(drawn.__getitem__, places.ravel().tolist()), strict=True))
        return [replies[one] for one in asking]

    def as_tasks(
        self, target: Decoder, asking: Sequence[Episode]
    ) -> Iterator[tuple[list[Episode], DrawCache, Ints]]:
        """The episodes that ask for one length, a cache whose rows are their turns, and each's row.

        Equal turns of other rows, or asked again within an episode, get draws of their own.
        """
        by_length = defaultdict(list)
        for episode in asking:
            assert episode.unanswered is not None
            by_length[episode.unanswered.max_new_tokens].append((episode, episode.unanswered))
        for length, some in by_length.items():
            rows: dict[tuple[str, int], Row] = {}
            keys = []
            for episode, turn in some:
                own, key = self.task.rows[episode.row], self.cache.prompt_keys.keys[episode.row]
                keys.append((turn.key, int(digest([key, length, turn.repeat])[:12], 16)))
                rows[keys[-1]] = Row(own.id, turn.messages, own.fields, turn.params)
            streams, places = [one for _, one in rows], {key: at for at, key in enumerate(rows)}
            task = replace(self.task, rows=[*rows.values()], max_new_tokens=length, streams=streams)
            self.require_obeyed(task.rows, target)
            earlier = self._caches.get(length)
            cache = self._caches[length] = (
                earlier.of(task) if earlier else DrawCache(self.model, task)
            )
            yield [one for one, _ in some], cache, np.array([places[key] for key in keys])


class LocalEpisodes(Episodes, LocalJob):
    pass


class RemoteEpisodes(Episodes, RemoteJob):
    pass
