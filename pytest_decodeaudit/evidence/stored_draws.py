"""Find a grid's draws in the store, and read them as a table of completions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints
from ..common.digests import digest
from ..decoders.decoder import Decoder
from ..errors import EvidenceError
from ..models.generation_config import STOP_AT_TOKENIZERS_EOS
from ..sources.sample import Generation, Sample
from ..sources.source import SampleSet
from ..sources.task import PromptTask
from ..store.draws import (
    IDENTITY_COLUMNS,
    STRIPE,
    draws_of_version_1,
    has_rounded_attention,
    stopped_at_unshipped_eos,
)
from ..store.files import Record
from ..store.folder import Store
from ..store.packs import Pack, PackFolder
from .grid import Grid, PackIndex, Picks


@dataclass(frozen=True)
class SampleFolder:
    """Where one model's samples of a task are kept."""

    store: Store
    path: Path
    task: PromptTask
    key: Mapping[str, Any]  # all that defines a draw, but its prompt, seed, decoder and index

    def packs(self, kind: str, **more: Any) -> PackFolder:
        key = {**self.key, "seed": self.task.seed, **more}
        path = self.path / f"{kind}-{digest(key)[:16]}"
        return PackFolder(self.store, path, kind, key, is_void=has_rounded_attention)

    def has_version_1(self, kind: str) -> bool:
        return not self.store.refresh and any(self.path.glob(f"{kind}-*.safetensors"))

    def find_version_1(self, kind: str, **more: Any) -> tuple[Path, Record | None]:
        key = {**self.key, **more}
        path = self.path / f"{kind}-{digest(key)[:16]}.safetensors"
        return path, self.store.find(path, kind, key)


class DrawPacks:
    """The packs of a folder of draws, each opened once, with the columns that say what it holds."""

    def __init__(self, samples_dir: SampleFolder) -> None:
        self.folder = samples_dir.packs("draws")
        self.opened: list[tuple[Pack, pa.Table]] = []
        self._places: dict[str, list[int]] = {}  # in `opened`, by prompt key

    def open_new(self) -> None:
        for pack in self.folder.new_packs():
            identities = pack.read(IDENTITY_COLUMNS)
            for key in identities["prompt_key"].unique().to_pylist():
                self._places.setdefault(key, []).append(len(self.opened))
            self.opened.append((pack, identities))

    def holding(self, prompt_keys: Sequence[str], start: int) -> list[tuple[Pack, pa.Table]]:
        """Each group of a check adds packs, and must not search those of all the others."""
        places = {at for key in prompt_keys for at in self._places.get(key, ()) if at >= start}
        return [self.opened[at] for at in sorted(places)]


class StoredDraws:
    def __init__(
        self, samples_dir: SampleFolder, grid: Grid | Picks, packs: DrawPacks | None = None
    ) -> None:
        self.samples_dir, self.grid = samples_dir, grid
        self._packs, self._packs_seen = packs or DrawPacks(samples_dir), 0
        self.folder, self.where = self._packs.folder, PackIndex(len(grid))
        self._add_opened()
        if len(self.where.missing()):
            self.look_again()
        if len(self.where.missing()) and samples_dir.has_version_1("draws"):
            self._add_version_1()

    def look_again(self) -> None:
        self._packs.open_new()
        self._add_opened()

    def _add_opened(self) -> None:
        for pack, identities in self._packs.holding(self.grid.prompt_keys, self._packs_seen):
            self.where.add(pack, self.grid.positions_of(identities))
        self._packs_seen = len(self._packs.opened)

    def _add_version_1(self) -> None:
        task = self.samples_dir.task
        is_missing = np.zeros(len(self.grid), bool)
        is_missing[self.where.missing()] = True
        for row, stripe in units_of(self.grid, self.where.missing()):
            prompt = task.prompts[row]
            # Version 1 began a new turn after such a message, where it is to be continued.
            if not isinstance(prompt, str) and prompt[-1]["role"] == "assistant":
                continue
            stream = self.grid.prompts.stream(row, stripe, task.seed)
            path, record = self.samples_dir.find_version_1("draws", **stream)
            if record is not None:
                pack = draws_of_version_1(path, record)
                positions = self.grid.positions_of(pack.read(IDENTITY_COLUMNS))
                self.where.add(pack, np.where(is_missing[positions], positions, -1))

    def column(self, name: str, dtype: type = object) -> Any:
        values: Any = np.empty(len(self.grid), dtype)
        for positions, table in self.where.read([name]):
            values[positions] = table[name].to_numpy()
        return values

    def refuse_unlike_versions(self, engine: str | None) -> None:
        """`engine` is one that stops earlier than the others, if the draws are read for such."""
        packs = self.where.packs()
        reasons = {reason for pack in packs for reason in pack.content.get("unlike_version_1", ())}
        if any(engine in pack.content["earlier_stop_ids"] for pack in packs):
            reasons.add(f"a stop token of {engine}'s own")
        if reasons and any(pack.version == 1 for pack in packs):
            raise EvidenceError(
                f"Some draws in {self.samples_dir.path} are of format version 1, which ignored "
                f"{' or '.join(sorted(reasons))}. They cannot share a rate with the later "
                "ones. Run once with --audit-refresh."
            )

    def engine_that_stops_earlier(self, target: Decoder | None) -> str | None:
        engine = target.engine if target else None
        is_earlier = any(
            engine in pack.content["earlier_stop_ids"]
            or (engine in STOP_AT_TOKENIZERS_EOS and stopped_at_unshipped_eos(pack))
            for pack in self.where.packs()
        )
        return engine if is_earlier else None

    def samples_for(self, target: Decoder | None, shows_thoughts: bool) -> SampleSet:
        """The draws as the target's engine would have ended them."""
        engine = self.engine_that_stops_earlier(target)
        self.refuse_unlike_versions(engine)
        completions, lengths = self.column("completion"), self.column("length", np.int64)
        cut = self.column("finish") == "length"
        for pack, positions, held in self.where.by_pack():
            if engine is None and stopped_at_unshipped_eos(pack):
                # Unless a stop string ended it, the decoder would have gone on.
                cut[positions] |= pack.read(["after_stop"])["after_stop"].to_numpy()[held] == ""
        for position, length, text in self._earlier_ends(engine):
            completions[position], lengths[position], cut[position] = text, length, False
        finishes: list[Any] = ["length" if one else "stop" for one in cut.tolist()]
        tags = self.column("opened_tag").tolist()
        replies = map(Generation, completions.tolist(), finishes, repeat(""), tags)
        samples = self.samples_of(replies, shows_thoughts)
        tokens = _StoredTokens(self, samples.samples, lengths, shows_thoughts)
        return replace(samples, max_new_tokens=self.samples_dir.task.max_new_tokens, tokens=tokens)

    def samples_of(self, replies: Iterable[Generation], shows_thoughts: bool) -> SampleSet:
        """From a reply for each position."""
        rows, decoders = self.samples_dir.task.rows, self.grid.decoders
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


def units_of(grid: Grid | Picks, positions: Ints) -> list[tuple[int, int]]:
    """The (row, stripe) of each file of version 1 that would hold any of `positions`."""
    rows, _, indices = grid.locate(positions)
    return list(dict.fromkeys(zip(rows.tolist(), (indices // STRIPE).tolist(), strict=True)))


_TEXT_COLUMNS = ("completion", "after_stop", "token_characters")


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
        ids = np.zeros((len(self.lengths), self.stored.samples_dir.task.max_new_tokens), np.int64)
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
