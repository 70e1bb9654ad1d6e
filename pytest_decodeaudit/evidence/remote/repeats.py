"""Refuse the draws of a server that repeats itself, as with a cache or one seed for all requests.

Equal draws of a prompt prove nothing, since it may have only one answer. So where the draws do not
show by themselves that they vary, the server is asked for replies that cannot be equal by chance.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

from ...common.digests import digest
from ...common.rows import Prompt
from ...decoders.decoder import RAW, Decoder
from ...decoders.dialects import nearest_on, settings_in_force
from ...errors import EvidenceError, InputError
from ...models.parallel import in_parallel
from ...models.remote import Completion, Order, RemoteBackend
from ...store.files import Record
from ...store.locks import locked
from ...transfer.draws import Draws
from ..progress import progress_bar
from ..stored_draws import SampleFolder, StoredDraws
from .drawing import PatientAsker, seed_for

_OPEN_QUESTIONS = (
    "Write down thirty unrelated English nouns, picked at random, separated by commas:",
    "Invent a strange dream, and tell it at once in a few long sentences:",
)
_ASKED_EACH = 24
_SHORT, _LONG = 48, 128  # tokens
USUAL_TOKENS = len(_OPEN_QUESTIONS) * _ASKED_EACH * _SHORT
# Draws from one seed may part late, through rounding. So only their openings are compared.
_OPENING = 100
# A shorter reply, such as a refusal, may well come twice.
_TOO_LONG_FOR_CHANCE = 40
_USUAL_REPEATS = 0.01
_ENOUGH_SIBLINGS = 32
_NEARLY_ALL = 0.9
_COPIES = (
    "its prompts got one long reply again and again (if that is right for them, add prompts whose "
    "replies are open, so that a difference can show)"
)
_NOTHING_OPEN = (
    "most draws repeat, and no open question got two different replies (if that is right for it, "
    "add prompts whose replies differ, until most draws do)"
)
_LITTLE_SHOWS = (
    "Most draws begin as an earlier one of their prompt does, so little shows that they are "
    "independent. Check that no cache serves them, and that the seed is used."
)


class _Replies(StrEnum):
    """What the replies to the open questions showed."""

    VARY = "vary"
    REPEAT = "repeat"
    SAY_NOTHING = "say nothing"  # each question got one short or stock reply


@dataclass(frozen=True)
class _Siblings:
    """Draws that come after another of the same prompt."""

    draws: int
    count: int
    repeated: int
    repeated_at_length: int

    @staticmethod
    def of(replies: Sequence[tuple[str, str]]) -> _Siblings:
        seen = Counter((prompt, text[:_OPENING]) for prompt, text in replies)
        at_length = sum(n - 1 for (_, text), n in seen.items() if len(text) == _OPENING)
        prompts = len({prompt for prompt, _ in seen})
        return _Siblings(len(replies), len(replies) - prompts, len(replies) - len(seen), at_length)

    @property
    def clearly_vary(self) -> bool:
        are_enough = self.count >= min(_ENOUGH_SIBLINGS, self.draws / 2)
        return are_enough and self.repeated <= _USUAL_REPEATS * self.count

    @property
    def never_vary(self) -> bool:
        return self.repeated == self.count

    @property
    def mostly_repeat(self) -> bool:
        return self.repeated > self.count / 2

    @property
    def are_long_copies(self) -> bool:
        return self.repeated_at_length > _NEARLY_ALL * self.count


# By decoder and route, so that a server's tasks share the cost.
_asked_of = WeakKeyDictionary[RemoteBackend[Any], dict[tuple[Decoder, bool], _Replies]]()


class RepeatGuard:
    def __init__(self, backend: RemoteBackend[Any], subject: str) -> None:
        self._backend, self._subject = backend, subject
        self._asked = _asked_of.setdefault(backend, {})

    def vouch(self, stored: StoredDraws, draws: Draws) -> list[str]:
        """Raises if the draws cannot be taken for independent. It may have a note."""
        decoder = draws.decoders[0]
        if _has_one_choice(decoder):
            return []
        notes: dict[str, None] = {}
        # A server may have been mended between two runs, so each must answer for its own draws.
        for run, replies in _replies_by_run(stored, draws).items():
            if not (siblings := _Siblings.of(replies)).clearly_vary:
                notes[self._judge(stored.samples_dir, decoder, run, siblings)] = None
        return [note for note in notes if note]

    def _judge(self, folder: SampleFolder, decoder: Decoder, run: str, own: _Siblings) -> str:
        are_copies = own.are_long_copies and _is_loose(decoder)
        if not self._backend.is_general:  # a pipeline need not take our open questions
            if are_copies:
                raise self._repeating(decoder, _COPIES)
            return _LITTLE_SHOWS if own.mostly_repeat else ""
        record = self._open_questions(folder, decoder, run)
        if record.content == _Replies.REPEAT:
            raise self._repeating(decoder, "open questions got equal replies under other seeds")
        if record.content == _Replies.SAY_NOTHING and own.never_vary:
            raise self._repeating(decoder, "no prompt got two different replies, open ones neither")
        # Requests that arrive together all miss a cache, so a few unlike draws prove nothing.
        if record.content == _Replies.SAY_NOTHING and own.mostly_repeat:
            raise self._repeating(decoder, _NOTHING_OPEN)
        # A server that was asked in a later run may have been mended in between.
        if are_copies and (own.never_vary or record.run != run):
            raise self._repeating(decoder, _COPIES)
        return _LITTLE_SHOWS if are_copies or (own.mostly_repeat and record.run != run) else ""

    def _repeating(self, decoder: Decoder, sign: str) -> EvidenceError:
        return EvidenceError(
            f"{self._subject}: the {self._backend.spec.kind} repeats itself under {decoder}: "
            f"{sign}. Its draws are not independent, so no bound holds. Look for a cache, a fixed "
            "seed, or settings that are ignored. Then draw again with --audit-refresh."
        )

    def _open_questions(self, folder: SampleFolder, decoder: Decoder, run: str) -> Record:
        store, is_chat = folder.store, not isinstance(folder.task.prompts[0], str)
        key = self._backend.draws_identity | {"decoder": decoder.id, "chat": is_chat, "run": run}
        path = folder.path / f"repeats-{digest(key)[:16]}.safetensors"
        if record := store.find(path, "repeats", key):
            return record
        store.require_online(
            f"{self._subject}: nothing stored shows that the draws are independent"
        )
        with locked(store.root, path):
            if not store.find(path, "repeats", key):
                # What said nothing for one task may say more with the room of another.
                if self._asked.get((decoder, is_chat)) in (None, _Replies.SAY_NOTHING):
                    room = folder.task.max_new_tokens
                    self._asked[decoder, is_chat] = self._ask(decoder, is_chat, room)
                Record("repeats", key, {}, store.run, self._asked[decoder, is_chat]).write(path)
        return Record.read(path, "repeats", key)

    def _ask(self, decoder: Decoder, is_chat: bool, room: int) -> _Replies:
        replies, length = self._replies(decoder, is_chat, _SHORT), _LONG
        if room > _SHORT and not any(map(any, replies)):  # a hidden thought took all the tokens
            replies, length = self._replies(decoder, is_chat, room), max(room, _LONG)
        if not (_count_repeats(replies) or _open_alike(replies)):
            return _Replies.SAY_NOTHING if _are_constant(replies) else _Replies.VARY
        if _are_constant(replies) and _is_loose(decoder):
            return _Replies.REPEAT
        # A sharp decoder repeats by right. Long replies under the loosest one do not.
        replies = self._replies(self._loosest(decoder), is_chat, length)
        # Replies that all failed count as constant: they clear nothing.
        repeats = _count_repeats(replies) > 1 or _open_alike(replies) or _are_constant(replies)
        return _Replies.REPEAT if repeats else _Replies.VARY

    def _loosest(self, audited: Decoder) -> Decoder:
        engine = self._backend.spec.engine
        loosest = nearest_on(engine, {}) if engine else RAW
        with suppress(InputError):  # extra_body holds settings of its own
            self._backend.ask_for(loosest)
            return loosest
        return audited

    def _replies(self, decoder: Decoder, is_chat: bool, length: int) -> list[list[str]]:
        """Those to each question that did not fail."""
        asker = PatientAsker(self._backend)

        def ask(wanted: tuple[str, int]) -> str | None:
            question, number = wanted
            prompt: Prompt = [{"role": "user", "content": question}] if is_chat else question
            order = Order(prompt, decoder, seed_for([question, length], number), length)
            completion: Completion | None = None
            while completion is None:
                completion = asker.complete(order)
            text = (completion.reasoning + completion.text).replace(question, "")
            return None if completion.finish == "error" else text

        wanted = [(question, n) for n in range(_ASKED_EACH) for question in _OPEN_QUESTIONS]
        # A cache shows only once it has a reply to serve, so the first of each goes alone.
        first, rest = wanted[: len(_OPEN_QUESTIONS)], wanted[len(_OPEN_QUESTIONS) :]
        done, store = [], self._backend.setting.store
        at_once, doing = min(self._backend.concurrency, len(rest)), "Looking for repeats of"
        with progress_bar(store, self._subject, len(wanted), "replies", doing) as progress:
            for reply in chain(in_parallel(ask, first, 1), in_parallel(ask, rest, at_once)):
                done.append(reply)
                progress.update()
        return [
            [text for (asked, _), text in done if asked == question and text is not None]
            for question in _OPEN_QUESTIONS
        ]


def _replies_by_run(stored: StoredDraws, draws: Draws) -> dict[str, list[tuple[str, str]]]:
    """The prompt and the whole text of each draw that did not fail."""
    assert draws.failed is not None
    assert draws.thoughts is not None
    prompts, by_run = stored.grid.prompts.digests, dict[str, list[tuple[str, str]]]()
    for pack, positions, _ in stored.where.by_pack():
        for at in positions[~draws.failed[positions]].tolist():
            reply = prompts[draws.prompt_index[at]], draws.thoughts[at] + draws.completions[at]
            by_run.setdefault(pack.run, []).append(reply)
    return by_run


def _count_repeats(replies: Sequence[Sequence[str]]) -> int:
    """A stock reply, which both questions get, does not count."""
    stock = set(replies[0]) & set(replies[1])
    texts = [text for some in replies for text in some if len(text) >= _TOO_LONG_FOR_CHANCE]
    return sum(count - 1 for text, count in Counter(texts).items() if text not in stock)


def _open_alike(replies: Sequence[Sequence[str]]) -> bool:
    """Whether each question has one long opening of its own, as under one seed with rounding."""
    openings = [{text[:_OPENING] for text in some} for some in replies]
    is_one_long = all([*map(len, some)] == [_OPENING] for some in openings)
    return is_one_long and openings[0] != openings[1]


def _are_constant(replies: Sequence[Sequence[str]]) -> bool:
    return all(len(set(some)) <= 1 for some in replies)


def _has_one_choice(decoder: Decoder) -> bool:
    return decoder.is_greedy or settings_in_force(decoder)["top_k"] == 1


def _is_loose(decoder: Decoder) -> bool:
    """Whether its long replies to one prompt can hardly all be equal."""
    settings = settings_in_force(decoder)
    cuts_little = settings["top_p"] >= 0.8 and settings["min_p"] <= 0.1
    is_warm = settings["temperature"] >= 0.6 and not 0 < settings["top_k"] < 10
    return cuts_little and is_warm and not decoder.is_opaque
