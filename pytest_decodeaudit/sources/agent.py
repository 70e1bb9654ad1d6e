"""A user's own loop, and the limits of one run of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..common.validation import require_integer, require_number
from ..errors import InputError

DEFAULT_MAX_TURNS, DEFAULT_TIMEOUT = 10, 60.0
_OFFERED = ("chat", "client", "row", "seed")


@dataclass(frozen=True)
class Agent:
    function: Callable[..., Any]
    max_turns: int = DEFAULT_MAX_TURNS
    timeout: float = DEFAULT_TIMEOUT  # seconds of its own, without those that it waits for replies
    at_once: int | None = None  # episodes, if the user vouches that they do not affect each other

    def __post_init__(self) -> None:
        require_integer("max_turns", self.max_turns, 1)
        if self.at_once is not None:
            require_integer("episodes_at_once", self.at_once, 1)
        if not require_number("timeout", self.timeout, 0):
            raise InputError("timeout must be above 0 seconds.")
        if not callable(self.function):
            raise InputError(f"The agent must be a function; got {self.function!r:.80}.")
        try:
            inspect.signature(self.function).bind([], **dict.fromkeys(self.parameters))
        except TypeError as error:
            raise InputError(
                f"The agent {self.name} cannot be called: {error}. Its parameters are the "
                "messages, and then any of chat, client, row and seed."
            ) from None
        if not {"chat", "client"} & {*self.parameters.values()}:
            raise InputError(f"The agent {self.name} must take `chat` or `client`.")

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    @cached_property
    def parameters(self) -> Mapping[str, str]:
        """What each gets, after the messages. The second is `chat`, unless it names another."""
        names = list(inspect.signature(self.function).parameters)[1:]
        named = {name: name for name in names if name in _OFFERED}
        has_none = names and names[0] not in named and not {"chat", "client"} & {*named}
        return {names[0]: "chat", **named} if has_none else named

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(inspect.unwrap(self.function))
