"""A look is one size, pool and seed at which a task was sampled.

Trying several until one passes voids the bounds, so each leaves a record. Drawing until settled is
one look whatever its budget, and has no size.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..common.digests import digest
from ..errors import EvidenceError
from ..sources.task import TREE
from ..store.files import Record
from .draw_cache import DrawCache

UNTIL_SETTLED = "until_settled"


def record_look(cache: DrawCache, subject: dict[str, Any], look: dict[str, Any]) -> str:
    """A note on the other looks at `subject`, or "" if there were none."""
    store, key = cache.store, subject | look
    prefix = f"look-{digest(subject)[:16]}"
    mine = cache.path / f"{prefix}-{digest(key)[:16]}.json"
    if not mine.exists() and not store.offline:
        with suppress(EvidenceError):  # a read-only store that holds the draws still serves
            Record("look", key, {}, store.run).write(mine)
    others = [Record.read(p, "look").key for p in mine.parent.glob(f"{prefix}-*") if p != mine]
    if not (others := [other for other in others if not _belong_together(other, look)]):
        return ""
    sizes = sorted((sum(other["draws"].values()), other["seed"]) for other in others)
    listed = "; ".join(
        f"{f'{size} per prompt' if size else 'until settled'} with seed {seed}"
        for size, seed in sizes
    )
    return (
        f"These prompts were also sampled before: {listed}. The bounds are 95% sure only if this "
        "size, pool and seed were not chosen for their result."
    )


def _belong_together(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Under max_draws, some rates are settled while others take a sample of fixed size."""
    both_may_settle = all(look.get(UNTIL_SETTLED) for look in (one, other))
    both_are_fixed = one["draws"] and other["draws"]
    return (
        both_may_settle
        and not both_are_fixed
        and all(one.get(n) == other.get(n) for n in ("seed", TREE))
    )
