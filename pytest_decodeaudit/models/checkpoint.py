"""Which weights a source names, found without loading them."""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from ..common.digests import digest, file_digest
from ..errors import EvidenceError, InputError
from ..inputs.text_files import read_json
from .spec import ModelSpec

GENERATION_CONFIG = "generation_config.json"
_DEFINING = (".safetensors", ".json", ".jinja", ".model", ".tiktoken", ".txt", ".py")
NEEDS_MODELS = 'Recording needs torch and transformers. Install pytest-decodeaudit with "[models]".'


class Checkpoint:
    def __init__(self, spec: ModelSpec, root: Path, offline: bool) -> None:
        self.spec, self.offline = spec, offline
        self._path = root / Path(spec.source).expanduser()
        self.is_local = self._path.is_dir()
        self.is_pinned = self.is_local or bool(re.fullmatch(r"[0-9a-f]{40}", spec.revision or ""))

    @cached_property
    def commit(self) -> str:
        return (
            str(self.spec.revision) if self.is_pinned else self._hub_file("config.json").parent.name
        )

    @cached_property
    def identity(self) -> dict[str, str]:
        """A hub commit, or the digest of a folder's weights, config, tokenizer and template."""
        if not self.is_local:
            return {"source": self.spec.source, "commit": self.commit}
        self.weights_digest  # noqa: B018 - refuses a folder without weights
        return {"files": digest(self._digests)}

    @cached_property
    def folder(self) -> Path:
        """The model's files on this machine, downloaded if need be."""
        return self._path if self.is_local else self._download(*(f"*{end}" for end in _DEFINING))

    def _download(self, *patterns: str) -> Path:
        return self._from_hub(
            "snapshot_download", allow_patterns=list(patterns), ignore_patterns="*/*"
        )

    @cached_property
    def _digests(self) -> dict[str, str]:
        files = (p for p in self.folder.iterdir() if p.suffix in _DEFINING and p.is_file())
        return {p.name: file_digest(p) for p in files if p.name != GENERATION_CONFIG}

    @property
    def weights_digest(self) -> str:
        weights = sorted(
            sha for name, sha in self._digests.items() if name.endswith(".safetensors")
        )
        if not weights:
            raise InputError(
                f"{self.spec.source} has no .safetensors weights. Save it with save_pretrained; "
                "pickled weights are never loaded."
            )
        return digest(weights)

    def generation_config(self) -> dict[str, Any]:
        """The shipped file, or where there is none, what transformers takes from config.json."""
        folder = self._path if self.is_local else self._download("*config.json")
        if (path := folder / GENERATION_CONFIG).exists():
            return dict(read_json(path))
        from .causal import generation_settings_of

        return generation_settings_of(read_json(folder / "config.json"))

    def _hub_file(self, name: str) -> Path:
        return self._from_hub("hf_hub_download", filename=name, revision=self.spec.revision)

    def _from_hub(self, function: str, **arguments: Any) -> Path:
        source = self.spec.source
        # A missing out/checkpoint must not become a stranger's hub model of that name.
        if "/" in source and self._path.parent.is_dir() and not self.spec.revision:
            raise InputError(f"The model folder {self._path} does not exist. Check `source`.")
        try:
            import huggingface_hub
        except ImportError:
            raise EvidenceError(NEEDS_MODELS) from None
        if "revision" not in arguments:
            arguments["revision"] = self.commit
        try:
            fetch = getattr(huggingface_hub, function)
            return Path(fetch(source, local_files_only=self.offline, **arguments))
        except Exception as error:
            remedy = (
                "Pin `revision` to a commit" if self.offline else "Check `source` and `revision`"
            )
            raise EvidenceError(
                f"{source} is no folder here, and the hub did not give it "
                f"({type(error).__name__}). {remedy}."
            ) from error
