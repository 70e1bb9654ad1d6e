"""A look is one size, pool and seed at which a task was sampled.

Trying several until one passes voids the bounds, so each leaves a record.
"""

from __future__ import annotations

from typing import Any

from ..common.digests import digest
from ..store.files import Record
from .stored_draws import SampleFolder


def record_look(samples_dir: SampleFolder, subject: dict[str, Any], look: dict[str, Any]) -> str:
    """A note on the other looks at `subject`, or "" if there were none."""
    store, key = samples_dir.store, subject | look
    prefix = f"look-{digest(subject)[:16]}"
    mine = samples_dir.path / f"{prefix}-{digest(key)[:16]}.json"
    if not mine.exists() and not store.offline:
        Record("look", key, {}, store.run).write(mine)
    others = [Record.read(p, "look").key for p in mine.parent.glob(f"{prefix}-*") if p != mine]
    if not others:
        return ""
    sizes = sorted((sum(other["draws"].values()), other["seed"]) for other in others)
    listed = "; ".join(f"{size} per prompt with seed {seed}" for size, seed in sizes)
    return (
        f"These prompts were also sampled before: {listed}. Stored draws were extended, "
        "regrouped or reseeded, and the confidence holds for one look only."
    )
