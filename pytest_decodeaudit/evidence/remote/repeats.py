"""Refuse the draws of a server or an adapter that repeats itself, as with a cache or a fixed seed.

Equal replies to a user's prompt prove nothing, since it may have one right answer. So unless the
replies clearly vary, one open question is asked, whose replies are not equal by chance.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from ...common.digests import digest
from ...common.rows import NO_PARAMS, Params, Prompt
from ...decoders.decoder import Decoder
from ...decoders.dialects import settings_in_force
from ...decoders.engines import PREFIXES
from ...errors import AuditError, EvidenceError
from ...models.backend import Backend
from ...models.request import Batch, Request, seed_for
from ...sources.calls import with_call_lines
from ...sources.sample import Generation
from ...store import migrations
from ...store.files import Record
from ...store.locks import locked
from ..draw_cache import DrawCache
from ..stored_draws import StoredDraws

QUESTION = "Write down thirty unrelated English nouns, picked at random, separated by commas:"
ASKED, TOKENS_EACH = 8, 48
USUAL_TOKENS = ASKED * TOKENS_EACH
_LONG = 40  # characters
_ENOUGH_PAIRS = 32
_FLOORS = {"temperature": 0.9, "top_k": 40, "top_p": 0.95}
_HIGHEST_MIN_P = 0.05
_IF_HONEST = (
    'If it does not sample, as a classifier does not, audit the decoder "greedy". Otherwise let it '
    "answer an open question, with any thought shown or turned off, and name its decoder if that "
    "is sharp; or add a prompt whose replies all differ, and set draws_per_prompt = 64 in "
    "place of any max_draws."
)

# So that a model's tasks, and decoders that are loosened alike, share one probe.
_asked = WeakKeyDictionary[Backend, dict[str, list[str] | AuditError]]()


class RepeatsError(EvidenceError):
    """The probe found repeats, where other errors only leave the question open."""


def require_independent(cache: DrawCache, stored: StoredDraws) -> None:
    backend, decoder = cache.model.backend, stored.grid.decoders[0]
    if decoder.is_greedy or settings_in_force(decoder)["top_k"] == 1:
        return
    # A server may have been mended between two runs, so each run answers for its own draws.
    for run, by_prompt in _replies_by_run(stored).items():
        if _clearly_vary(by_prompt.values(), backend.concurrency):
            continue
        pairs, equal = _pairs(by_prompt.values())
        found = _probe(cache, decoder, run, may_vary=not equal)
        if migrations.probe_result(found, pairs, equal) == "repeat":
            raise RepeatsError(
                f"{cache.subject}: the {backend.kind} repeats itself under {decoder}: an open "
                "question got equal replies under other seeds. Its draws are not independent, so "
                "no bound holds. Look for a cache, a fixed seed, or settings that are ignored. "
                f"{_IF_HONEST} Then draw again with --audit-refresh."
            )


def do_repeat(replies: Sequence[str]) -> bool:
    """Whether all replies to the open question are equal, or two long ones copy an earlier one.

    Short replies, such as a label, come twice by chance.
    """
    long = [reply for reply in replies if len(reply) >= _LONG]
    return len(set(replies)) == 1 or len(long) - len(set(long)) >= 2


def loosened(decoder: Decoder) -> Decoder:
    """The decoder with its settings widened, since a low-entropy one repeats legitimately.

    No setting is added, because an adapter may not accept it.
    """
    named = decoder.settings
    loose = named | {name: max(named[name], low) for name, low in _FLOORS.items() if name in named}
    if "min_p" in named:
        loose["min_p"] = min(named["min_p"], _HIGHEST_MIN_P)
    if named.get("top_k", 1) < 1:  # which means no cut
        loose["top_k"] = named["top_k"]
    if loose == named:
        return decoder
    preset, colon, _ = decoder.id.rpartition(":")
    return Decoder.parse(preset + colon + "+".join(f"{PREFIXES[n]}{v}" for n, v in loose.items()))


def _replies_by_run(stored: StoredDraws) -> dict[str, dict[str, list[str]]]:
    rows = stored.grid.locate(np.arange(len(stored.grid)))[0]
    texts = stored.column("reasoning") + stored.column("completion") + stored.column("calls")
    is_whole = stored.column("finish") != "error"
    by_run = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for pack, positions, _ in stored.where.by_pack():
        if not migrations.was_never_probed(pack):
            for at in positions[is_whole[positions]].tolist():
                by_run[pack.run][stored.grid.prompts.digests[rows[at]]].append(texts[at])
    return by_run


def _pairs(by_prompt: Collection[Sequence[str]]) -> tuple[int, int]:
    """How many replies follow another of their prompt, and how many equal an earlier one."""
    pairs = sum(len(replies) - 1 for replies in by_prompt)
    return pairs, sum(len(replies) - len(set(replies)) for replies in by_prompt)


def _clearly_vary(by_prompt: Collection[Sequence[str]], concurrency: int) -> bool:
    """Whether under 1% of replies repeat: of all the prompts, or of one that has many."""

    def vary(some: Collection[Sequence[str]], enough: float) -> bool:
        pairs, equal = _pairs(some)
        return pairs >= enough and equal <= pairs / 100

    # Requests that arrive together all miss a cache, so one prompt must have more than those.
    return vary(by_prompt, min(_ENOUGH_PAIRS, sum(map(len, by_prompt)) / 2)) or any(
        vary([replies], _ENOUGH_PAIRS + concurrency) for replies in by_prompt
    )


def _probe(cache: DrawCache, decoder: Decoder, run: str, may_vary: bool) -> str:
    """Ask the open question, or recall its result: "repeat" or "vary".

    `may_vary` says that the draws hold no equal replies, and are only too few to tell.
    """
    backend, store, own = cache.model.backend, cache.store, cache.task.prompts[0]
    is_chat = not isinstance(own, str)
    lack = f"{cache.subject}: nothing shows that the draws of {decoder} are independent"

    def find_out() -> str:
        question: Prompt = [{"role": "user", "content": QUESTION}] if is_chat else QUESTION
        replies = _ask(backend, question, loosened(decoder), TOKENS_EACH)
        if isinstance(replies, AuditError) and (room := cache.task.max_new_tokens) > TOKENS_EACH:
            replies = _ask(backend, question, loosened(decoder), room)  # for a hidden thought
        if not isinstance(replies, AuditError):
            return "repeat" if do_repeat(replies) else "vary"
        # A narrow pipeline gives no reply to it, but does to its own prompts.
        if may_vary:
            again = _ask(
                backend, own, decoder, cache.task.max_new_tokens, cache.task.rows[0].params
            )
            if not isinstance(again, AuditError) and len(set(again)) == ASKED:
                return "vary"
        raise EvidenceError(
            f"{lack}, since an open question went unanswered. {replies} {_IF_HONEST}"
        ) from replies

    key = backend.draws_identity | {"decoder": decoder.id, "chat": is_chat, "run": run}
    path = cache.path / f"repeats-{digest(key)[:16]}.safetensors"
    if not store.find(path, "repeats", key):
        store.require_online(lack)
        with locked(store.root, path):
            if not store.find(path, "repeats", key):
                Record("repeats", key, {}, store.run, find_out()).write(path)
    return str(Record.read(path, "repeats", key).content)


def _ask(
    backend: Backend, prompt: Prompt, decoder: Decoder, length: int, params: Params = NO_PARAMS
) -> list[str] | AuditError:
    """The replies, or why they show nothing."""
    seeds = (seed_for((QUESTION, length), number) for number in range(ASKED))
    first, *others = (Request(prompt, decoder, seed, length, params=params) for seed in seeds)
    known, key = _asked.setdefault(backend, {}), digest([prompt, params, decoder.id, length])
    if key not in known:
        try:
            # The first goes alone, since a cache shows only once it has a reply to serve.
            batches = Batch([first], 1), Batch(others, len(others))
            known[key] = _texts([one for batch in batches for _, one in backend.generate(batch)])
        except AuditError as error:
            known[key] = error
    return known[key]


def _texts(done: Sequence[Generation]) -> list[str]:
    texts = [
        (with_call_lines(one.reasoning + one.text, one.calls).strip(), one.finish) for one in done
    ]
    # A reply that was cut before any text has spent its tokens on a hidden thought.
    replies = [text for text, finish in texts if finish == "stop" or (text and finish == "length")]
    if len(replies) <= ASKED / 2 or not any(replies):
        raise EvidenceError(f"Only {sum(map(bool, replies))} of {ASKED} replies gave any text.")
    return replies
