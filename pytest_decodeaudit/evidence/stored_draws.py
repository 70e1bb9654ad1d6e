"""Read a grid's stored draws as generations, and those as samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..common.arrays import Ints
from ..decoders.decoder import Decoder
from ..sources.sample import Finish, Generation, Sample
from ..sources.source import SampleSet
from ..sources.task import PromptTask
from ..store.draws import calls_in
from .grid import Grid, PackIndex, Picks

_TEXT_COLUMNS = ("completion", "after_stop", "token_characters")


class StoredDraws:
    """Where each of a grid's draws lies. The `DrawCache` fills this in."""

    def __init__(self, task: PromptTask, grid: Grid | Picks) -> None:
        self.task, self.grid, self.where = task, grid, PackIndex(len(grid))
        self.packs_seen = 0

    def column(self, name: str, dtype: type = object) -> Any:
        values: Any = np.empty(len(self.grid), dtype)
        for positions, table in self.where.read([name]):
            values[positions] = table[name].to_numpy()
        return values

    def generations(self) -> list[Generation]:
        """Their text and finish. Tokens stay in the store until a query needs them."""
        names = ["completion", "finish", "reasoning", "opened_tag", "calls"]
        columns = np.empty((len(names), len(self.grid)), object)
        for positions, table in self.where.read(names):
            columns[:, positions] = [table[name].to_numpy() for name in names]
        *texts, calls = columns.tolist()
        return list(map(Generation, *texts, map(calls_in, calls)))

    def engine_that_stops_earlier(self, target: Decoder | None) -> str | None:
        engine = target.engine if target else None
        is_earlier = any(engine in pack.content["earlier_stop_ids"] for pack in self.where.packs())
        return engine if is_earlier else None

    def samples_with_tokens(self, target: Decoder | None, shows_thoughts: bool) -> SampleSet:
        """A local model's draws, as the target's engine would have ended them."""
        replies, lengths = self.generations(), self.column("length", np.int64)
        for position, length, text in self._earlier_ends(target.engine if target else None):
            # The calls that its first tokens make could be read only by the tokenizer.
            row = self.task.rows[self.grid.locate(np.array([position]))[0][0]]
            finish: Finish = "error" if "tools" in row.params else "stop"
            replies[position] = replies[position]._replace(text=text, finish=finish)
            lengths[position] = length
        samples = self.samples_of(replies, shows_thoughts)
        tokens = _StoredTokens(self, samples.samples, lengths, shows_thoughts)
        return replace(samples, max_new_tokens=self.task.max_new_tokens, tokens=tokens)

    def samples_of(self, replies: Iterable[Generation], shows_thoughts: bool) -> SampleSet:
        """From a reply for each position."""
        rows, decoders = self.task.rows, self.grid.decoders
        row_index, places, _ = self.grid.locate(np.arange(len(self.grid)))
        samples = [
            Sample.of(rows[row], decoders[place], reply, shows_thoughts)
            for row, place, reply in zip(row_index.tolist(), places.tolist(), replies, strict=True)
        ]
        return SampleSet(samples, rows, row_index, decoders, places)

    def _earlier_ends(self, engine: str | None) -> Iterator[tuple[int, int, str]]:
        for pack, positions, rows in self.where.by_pack():
            if stops := set(pack.content["earlier_stop_ids"].get(engine, ())):
                table = pack.read(["tokens", *_TEXT_COLUMNS]).take(rows)
                for position, draw in zip(positions.tolist(), table.to_pylist(), strict=True):
                    stop = next((at for at, t in enumerate(draw["tokens"]) if t in stops), None)
                    if stop is not None:
                        yield position, stop + 1, _text_after(draw, stop)


def _text_after(draw: Mapping[str, Any], count: int) -> str:
    """The text of its first tokens. A stop string that they only begin is still text."""
    return str(draw["completion"] + draw["after_stop"])[: sum(draw["token_characters"][:count])]


@dataclass(frozen=True, eq=False)
class _StoredTokens:
    stored: StoredDraws
    samples: Sequence[Sample]
    lengths: Ints
    shows_thoughts: bool

    def ids(self) -> Ints:
        ids = np.zeros((len(self.lengths), self.stored.task.max_new_tokens), np.int64)
        for positions, table in self.stored.where.read(["tokens"]):
            for position, tokens in zip(positions, table["tokens"].to_numpy(), strict=True):
                ids[position, : self.lengths[position]] = tokens[: self.lengths[position]]
        return ids

    def prefixes(self, within: int) -> list[Sample]:
        prefixes = list(self.samples)
        longer = np.flatnonzero(self.lengths > within)
        for positions, table in self.stored.where.read([*_TEXT_COLUMNS, "opened_tag"], longer):
            for position, draw in zip(positions.tolist(), table.to_pylist(), strict=True):
                whole = prefixes[position]
                prefix = Generation(_text_after(draw, within), "length", "", draw["opened_tag"])
                prefixes[position] = Sample.of(
                    whole.row, whole.decoder, prefix, self.shows_thoughts
                )
        return prefixes
