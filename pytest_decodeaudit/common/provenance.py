"""Where evidence came from, as reports, `merge` and `verify` know it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# In a reply's provenance: why it is unknown, where its text does not show that.
FAULT = "fault"
# These say when and where a reply came from, and nothing about the model.
OCCASION = ("recorded", "address", "run", FAULT)


@dataclass(frozen=True)
class Snapshot:
    """A hub repository at one commit, or a folder with the SHA-256 of each file that counts."""

    source: str
    # The folder's path from the project's root, or the name and revision that were asked for.
    place: str
    commit: str | None = None
    files: dict[str, str] = field(default_factory=dict)

    @property
    def contents(self) -> object:
        """Equal for equal snapshots, wherever the folder lies."""
        return (self.source, self.commit) if self.commit else self.files


@dataclass(frozen=True)
class ModelState:
    """What exactly a model was when it was audited."""

    name: str
    kind: str
    # Of all that defines the model: its files or its stated revision, and its settings.
    digest: str
    is_declared: bool = True
    # Only a model that transformers runs has these.
    checkpoint: Snapshot | None = None
    lora: Snapshot | None = None
    dtype: str | None = None
    settings: str | None = None  # a digest of its dtype, chat and template_options

    @property
    def snapshots(self) -> list[Snapshot]:
        return [snapshot for snapshot in (self.checkpoint, self.lora) if snapshot]


@dataclass(frozen=True, order=True)
class SampleFile:
    """A file that samples were loaded from."""

    path: str  # a partial table in memory has a made-up one
    sha256: str
    kind: str  # such as "Inspect log"
    model: str = ""  # as the log names it
    partial: str = ""  # why it is not shown to hold a whole run, and what would mend that

    def __str__(self) -> str:
        of_model = f" of {self.model}" if self.model else ""
        kind = f"partial {self.kind}" if self.partial else self.kind
        return f"{self.path} ({kind}{of_model}), sha256 {self.sha256}"


@dataclass
class Origin:
    """Of one trace, or of one set of samples."""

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
