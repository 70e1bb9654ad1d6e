"""What prompts must be like, to stand for a population."""

from __future__ import annotations

from collections.abc import Sequence

from ..common.digests import digest
from ..common.rows import Prompt
from ..errors import InputError

_DISTINCT_SHARE = 0.9


def require_distinct_prompts(prompts: Sequence[Prompt]) -> None:
    """A few may well occur twice. Many are further draws of one prompt, which is no new sample."""
    distinct = len(set(map(digest, prompts)))
    if distinct < _DISTINCT_SHARE * len(prompts):
        raise InputError(
            f"population=True takes each row for a new prompt, but the {len(prompts):,} rows have "
            f"only {distinct:,} distinct ones. Give the draws of one prompt one row, or one id."
        )
