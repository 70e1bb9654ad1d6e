"""Sizes past which input is refused before any work is done."""

from ..errors import InputError

MAX_STATES = 1_000_000
MAX_ACTIONS = 26
MAX_PROMPTS = 1_000_000
MAX_DRAWS = 10_000_000
MAX_MAPPINGS = 120


def refuse_above(count: int, limit: int, what: str, subject: str) -> None:
    if count > limit:
        raise InputError(
            f"{subject} has more than {limit:,} {what}, which is the limit. "
            "Split it into smaller tasks."
        )
