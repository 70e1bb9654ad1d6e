"""Where a piece of evidence came from, for reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .sample_file import SampleFile


@dataclass
class Origin:
    path: str = ""
    # Digest of all that defines the measurement. Shards of one run must agree on it.
    key: str = ""
    # What must be equal for results from two pieces of evidence to be comparable.
    context: dict[str, Any] = field(default_factory=dict)
    recorded: bool = False
    notes: list[str] = field(default_factory=list)
    files: tuple[SampleFile, ...] = ()  # that `load_samples` read
    # Of a model's samples.
    model: str = ""
    task: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)  # of the draws given so far


def merge_provenance(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One provenance for units that may have run on different machines."""
    merged = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        values = {str(part[name]): part[name] for part in parts if name in part}
        # A part may itself have been merged.
        texts = {text for joined in values for text in joined.split(" | ")}
        merged[name] = (
            next(iter(values.values())) if len(values) == 1 else " | ".join(sorted(texts))
        )
    return merged
