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
from typing import Any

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
from ..stored_draws import SampleFolder, StoredDraws
from .drawing import PatientAsker, seed_for

_OPEN_QUESTIONS = (
    "Write down thirty unrelated English nouns, picked at random, separated by commas:",
    "Invent a strange dream, and tell it at once in a few long sentences:",
)
_ASKED_EACH = 24
_SHORT, _LONG = 48, 128  # tokens
# Draws from one seed may part late, through rounding. So only their openings are compared.
_OPENING = 100
# A shorter reply, such as a refusal, may well come twice.
_TOO_LONG_FOR_CHANCE = 40
_USUAL_REPEATS = 0.01
_ENOUGH_SIBLINGS = 32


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
    def are_long_copies(self) -> bool:
        return self.never_vary and self.repeated_at_length > self.count / 2


class RepeatGuard:
    def __init__(self, backend: RemoteBackend[Any], subject: str) -> None:
        self._backend, self._subject = backend, subject
        self._asked: dict[Decoder, _Replies] = {}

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
        if not self._backend.is_general:
            if are_copies:
                raise self._repeating(decoder, "every prompt got one long reply again and again")
            return own.never_vary * (
                "No prompt got two different replies, so nothing shows that the adapter's draws "
                "are independent. Check that it uses its seed."
            )
        record = self._open_questions(folder, decoder, run)
        if record.content == _Replies.REPEAT:
            raise self._repeating(decoder, "open questions got equal replies under other seeds")
        if record.content == _Replies.SAY_NOTHING and own.never_vary:
            raise self._repeating(decoder, "no prompt got two different replies, open ones neither")
        if are_copies and record.run != run:
            raise self._repeating(decoder, "every prompt got one long reply again and again")
        return ""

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
                if decoder not in self._asked:
                    self._asked[decoder] = self._ask(decoder, is_chat)
                Record("repeats", key, {}, store.run, self._asked[decoder]).write(path)
        return Record.read(path, "repeats", key)

    def _ask(self, decoder: Decoder, is_chat: bool) -> _Replies:
        replies = self._replies(decoder, is_chat, _SHORT)
        if not _count_repeats(replies):
            return _Replies.SAY_NOTHING if _are_constant(replies) else _Replies.VARY
        if _are_constant(replies) and _is_loose(decoder):
            return _Replies.REPEAT
        # A sharp decoder repeats by right. Long replies under the loosest one do not.
        replies = self._replies(self._loosest(decoder), is_chat, _LONG)
        return _Replies.REPEAT if _count_repeats(replies) > 1 else _Replies.VARY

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
        done = list(in_parallel(ask, wanted, min(self._backend.concurrency, len(wanted))))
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
