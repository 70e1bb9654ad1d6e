"""What exactly a model was when it was audited. Reports, `merge` and `verify` rely on this."""

from __future__ import annotations

from dataclasses import dataclass, field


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
