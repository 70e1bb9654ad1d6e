"""A set of prompts, and how to sample it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from ..common.rows import Prompt, Row, require_whole_characters
from ..common.validation import MAX_DRAWS, MAX_PROMPTS, refuse_above, require_integer
from ..errors import InputError
from ..stats.sequential import FIRST_ROUND
from .agent import Agent
from .params import keyed

EACH, TREE = "each", "tree"
DEFAULT_DRAWS_PER_PROMPT = 64
DEFAULT_MAX_NEW_TOKENS = 32

Unfinished = Literal["judge", "unknown"]


@dataclass(frozen=True, eq=False)
class PromptTask:
    """A prompt is text to continue, or chat messages to answer."""

    name: str
    rows: Sequence[Row]
    draws_per_prompt: int
    max_new_tokens: int
    draw_with: Sequence[str]  # the ids of a pool, EACH or TREE
    seed: int = 0
    stop: Sequence[str] = ()
    unfinished: Unfinished = "unknown"
    notes: Sequence[str] = ()
    max_draws: int | None = None  # with it, each check draws until it can decide
    agent: Agent | None = None  # with it, one draw is an episode
    # Where its rows are an agent's turns: for each, what tells its draws from an equal turn's.
    streams: Sequence[int] = ()

    def __post_init__(self) -> None:
        refuse_above(len(self.rows), MAX_PROMPTS, "prompts", self.name)
        for setting, lowest in (("draws_per_prompt", 1), ("max_new_tokens", 1), ("seed", 0)):
            number = require_integer(f"{self.name}: {setting}", getattr(self, setting), lowest)
            object.__setattr__(self, setting, number)
        refuse_above(self.draws_per_prompt, MAX_DRAWS, "draws", self.name)
        if not all(isinstance(text, str) and text for text in self.stop):
            raise InputError(f"{self.name}: each of `stop` must be some text; got {self.stop!r}.")
        require_whole_characters("".join(self.stop), f"{self.name}: `stop`")
        checked_unfinished(self.unfinished)
        if self.max_draws is not None:
            budget = require_integer(f"{self.name}: max_draws", self.max_draws, 1)
            object.__setattr__(self, "max_draws", budget)
            refuse_above(budget, MAX_DRAWS, "draws in max_draws", self.name)
        if conflict := conflict_of(self.draw_with, self.max_draws):
            raise InputError(f"{self.name}: {conflict}.")
        if self.agent and self.is_pooled:
            raise InputError(f"{self.name}: episodes cannot be pooled, so leave `draw_with` out.")
        if self.agent and self.is_tree and "seed" in self.agent.parameters:
            raise InputError(
                f"{self.name}: a tree needs an agent that is not random, and {self.agent.name} "
                'takes `seed`. Set draw_with = "each".'
            )

    @cached_property
    def prompts(self) -> list[Prompt]:
        return [row.prompt for row in self.rows]

    @cached_property
    def keyed_prompts(self) -> list[Any]:
        """Each prompt with its row's tools or format, if it has any."""
        return [keyed(row.prompt, row.params) for row in self.rows]

    @property
    def is_pooled(self) -> bool:
        return self.draw_with not in (EACH, TREE)

    @property
    def is_tree(self) -> bool:
        return self.draw_with == TREE


def conflict_of(draw_with: Sequence[str] | None, max_draws: int | None) -> str:
    """Why these two settings do not go together, or ""."""
    if draw_with == TREE and (max_draws or 0) < FIRST_ROUND:
        return f'draw_with = "tree" needs max_draws, its budget, of {FIRST_ROUND} or more'
    if max_draws and draw_with not in (None, EACH, TREE):
        return "max_draws gives each decoder its own draws, so leave `draw_with` out"
    return ""


def checked_unfinished(unfinished: Unfinished) -> Unfinished:
    if unfinished not in ("judge", "unknown"):
        raise InputError(f'unfinished must be "judge" or "unknown"; got {unfinished!r}.')
    return unfinished
