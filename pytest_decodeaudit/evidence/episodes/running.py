"""Run episodes side by side. Each has a thread, which pauses at every request for a reply."""

from __future__ import annotations

import asyncio
import ctypes
import inspect
import json
import threading
import time
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

from ...common.privacy import unless_private
from ...common.rows import Message, Row, as_chat
from ...decoders.decoder import Decoder
from ...errors import AuditError, EvidenceError
from ...models.agent_client import client_for
from ...sources.calls import assistant_message
from ...sources.episodes import Answered, Turn, episode_of, said_in, transcript_of
from ...sources.sample import Ending, Sample
from ..draw_cache import DrawCache
from .requests import turn_of

_SHOWN_MESSAGES, _SHOWN_CHARACTERS = 20, 300
_SECONDS_TO_END = 0.2


class _Ended(BaseException):
    """It unwinds an agent, past any `except Exception` of its own or of its client."""


class _Message(dict[str, Any]):
    """What `chat` returns, which an async agent may await."""

    def __await__(self) -> Generator[None, None, dict[str, Any]]:
        yield from ()
        return dict(self)


class Episode:
    """`number` counts the draws of its row."""

    def __init__(
        self, cache: DrawCache, decoder: Decoder, row: int, number: int = 0, seed: int = 0
    ) -> None:
        self._cache, task = cache, cache.task
        assert task.agent is not None
        self._task, self._agent, self._decoder, self._seed = task, task.agent, decoder, seed
        self.row, self.number = row, number
        self.turns: list[Answered] = []
        self.unanswered: Turn | None = None
        # To the main thread go a request, or None at the end, and the time. Back come replies.
        self._asked = SimpleQueue[tuple[Turn | None, float]]()
        self._replies = SimpleQueue[Answered | None]()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._lock, self._requests = threading.Lock(), Counter[str]()
        self._seconds_left, self._resumed = self._agent.timeout, 0.0
        self._is_over = self._is_too_long = False
        self._state: Any = None
        self._fault = ""

    @property
    def _own_row(self) -> Row:
        return self._task.rows[self.row]

    @property
    def sample(self) -> Sample:
        ending = Ending(self._state, is_broken_off=self._is_over)
        return episode_of(self._own_row, self._decoder, self.turns, ending, self._is_too_long)

    @property
    def outcome(self) -> tuple[object, ...]:
        """All that the agent did with its replies."""
        return [one.turn for one in self.turns], self.unanswered, self._is_over, self._state

    def again(self) -> Episode:
        """Run it alone, with the same replies for as long as it makes the same requests."""
        other = Episode(self._cache, self._decoder, self.row, self.number, self._seed)

        def answer(asking: object) -> list[Sample | None]:
            coming = self.turns[len(other.turns) :]
            return [coming[0].reply if coming and coming[0].turn == other.unanswered else None]

        run_side_by_side([other], answer, 1)
        return other

    def start(self) -> Episode:
        self._resumed = time.monotonic()
        self._thread.start()
        return self

    def wait(self) -> bool:
        """Until it asks for a reply, or ends. Returns whether it asks."""
        deadline = self._resumed + self._seconds_left
        try:
            turn, asked_at = self._asked.get(timeout=max(deadline - time.monotonic(), 0))
        except Empty:
            seconds = self._agent.timeout
            raise self._error(f"it took over {seconds:g} s. Fix it, or raise `timeout`.") from None
        if self._fault:
            raise self._error(self._fault)
        self._seconds_left, self.unanswered = deadline - asked_at, turn or self.unanswered
        return turn is not None

    def resume(self, reply: Sample | None) -> None:
        """Without a reply, or after an unknown one, the episode is broken off."""
        answered, self._resumed = None, time.monotonic()
        if reply is not None and self.unanswered is not None:
            earlier_calls = sum(len(one.reply.calls) for one in self.turns)
            text = reply.messages[-1]["content"] or ""
            message = assistant_message(text, reply.calls, earlier_calls)
            self.turns.append(answered := Answered(self.unanswered, reply, message))
            self.unanswered = None
            answered = None if reply.is_unknown(self._task.unfinished == "unknown") else answered
        self._replies.put(answered)

    def abandon(self) -> None:
        """An agent that does not end by itself is interrupted, or it would slow the whole run."""
        self._is_over = True
        self._replies.put(None)
        self._thread.join(_SECONDS_TO_END)
        if self._thread.is_alive():
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))

    def _error(self, fault: str) -> EvidenceError:
        messages = (transcript_of(self.turns) or as_chat(self._own_row.prompt))[-_SHOWN_MESSAGES:]
        lines = (
            f"  {role}: {text!r:.{_SHOWN_CHARACTERS}}" for role, text in map(said_in, messages)
        )
        return EvidenceError(
            f"{self._task.name}, row {self._own_row.id!s:.60}, the agent {self._agent.name}: "
            f"{fault} Its transcript:\n{unless_private(chr(10).join(lines))}"
        )

    # The rest runs in the agent's thread.

    def _run(self) -> None:
        offers: dict[str, Callable[[], Any]] = {
            "chat": lambda: self._chat,
            "client": lambda: client_for(self._complete, self._refuse, self._agent.is_async),
            "row": lambda: deepcopy(self._own_row.fields),
            "seed": lambda: self._seed,
        }
        try:
            given = {name: offers[what]() for name, what in self._agent.parameters.items()}
            state = self._agent.function(deepcopy(list(as_chat(self._own_row.prompt))), **given)
            if inspect.isawaitable(state):
                state = asyncio.run(_awaited(state))
            self._keep(state)
        except BaseException as error:
            if not self._is_over:
                place = traceback.extract_tb(error.__traceback__)[-1]
                said = unless_private(f"{error!s:.300}")
                where = f"in {place.name}, line {place.lineno}"
                self._fault = f"it raised {type(error).__name__}: {said}, {where}."
        self._asked.put((None, time.monotonic()))

    def _keep(self, state: Any) -> None:
        try:
            self._state = json.loads(json.dumps(state, allow_nan=False))
        except (ValueError, TypeError) as error:
            if not self._is_over:
                self._fault = f"it must return its state as JSON data, but: {error!s:.100}."

    def _refuse(self, why: str) -> NoReturn:
        self._fault, self._is_over = why, True
        raise _Ended

    def _chat(self, messages: Any, tools: Any = None, response_format: Any = None) -> _Message:
        given = {"messages": messages, "tools": tools, "response_format": response_format}
        stated = {name: value for name, value in given.items() if value is not None}
        return _Message(self._complete({**self._own_row.params, **stated})[0])

    def _complete(self, body: Mapping[str, Any]) -> tuple[Message, bool]:
        with self._lock:  # for an agent with threads of its own
            if self._is_over:
                raise _Ended
            try:
                turn = turn_of(body, self._task, self._decoder, self._cache.model.spec.extra_body)
            except AuditError as error:
                self._refuse(unless_private(str(error)))
            answered, self._is_too_long = None, len(self.turns) == self._agent.max_turns
            if not self._is_too_long:
                self._asked.put((turn._replace(repeat=self._requests[turn.key]), time.monotonic()))
                self._requests[turn.key] += 1
                answered = self._replies.get()
            if answered is None:
                self._is_over = True
                raise _Ended
            return deepcopy(answered.message), answered.reply.finish == "length"


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def run_side_by_side(
    episodes: Iterable[Episode],
    answer: Callable[[list[Episode]], Sequence[Sample | None]],
    at_once: int,
    on_end: Callable[[], object] = lambda: None,
) -> None:
    """Once every running episode waits, `answer` gets them all, so every run batches alike."""
    coming, running = iter(episodes), list[Episode]()
    try:
        while True:
            running += map(Episode.start, islice(coming, at_once - len(running)))
            if not running:
                return
            asking = [episode for episode in running if episode.wait()]
            for _ in range(len(running) - len(asking)):
                on_end()
            running = asking
            for episode, reply in zip(asking, answer(asking) if asking else (), strict=True):
                episode.resume(reply)
    finally:
        for episode in running:
            episode.abandon()
