"""Which files a source names, found without loading them."""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from ..common.current_run import current_run
from ..common.digests import digest
from ..common.provenance import Snapshot
from ..errors import EvidenceError, InputError
from ..inputs.text_files import read_json
from .generation_config import GENERATION_CONFIG, settings_in_model_config
from .model_files import PATTERNS, TEMPLATES, WEIGHTS, Stamps, file_digests, file_stamps

LORA_CONFIG = "adapter_config.json"
NEEDS_MODELS = 'Recording needs torch and transformers. Install pytest-decodeaudit with "[models]".'


class Checkpoint:
    """A folder or a hub repository that holds a model, or with `is_lora` an adapter."""

    def __init__(
        self, source: str, revision: str | None, root: Path, offline: bool, is_lora: bool = False
    ) -> None:
        self.source, self.revision, self.offline, self.is_lora = source, revision, offline, is_lora
        self._path = root / Path(source).expanduser()
        self.is_local = self._path.is_dir()
        self.is_pinned = self.is_local or bool(re.fullmatch(r"[0-9a-f]{40}", revision or ""))
        self._stamps: Stamps = {}

    @cached_property
    def commit(self) -> str:
        if self.is_pinned:
            return str(self.revision)
        name = LORA_CONFIG if self.is_lora else "config.json"
        return self._from_hub("hf_hub_download", filename=name, revision=self.revision).parent.name

    @cached_property
    def identity(self) -> dict[str, str]:
        """A hub commit, or the digest of a folder's weights, config, tokenizer and template."""
        if not self.is_local:
            return {"source": self.source, "commit": self.commit}
        if not self.is_lora:
            self.refuse_adapter()
        self.weights_digest  # noqa: B018 - refuses a folder without weights
        return {
            "files": digest({n: sha for n, sha in self.files.items() if n != GENERATION_CONFIG})
        }

    @property
    def snapshot(self) -> Snapshot:
        if self.is_local:
            return Snapshot(self.source, current_run().relative(self._path), files=self.files)
        return Snapshot(self.source, f"{self.source}@{self.revision or 'main'}", self.commit)

    @cached_property
    def folder(self) -> Path:
        """The files on this machine, downloaded if need be."""
        return self._path if self.is_local else self.download(*PATTERNS)

    def refuse_adapter(self) -> None:
        """Beside whole weights, transformers would apply an adapter only if peft is installed."""
        if (self.folder / LORA_CONFIG).exists():
            raise InputError(
                f"{self.source} holds a LoRA adapter. Give the adapter's folder as `lora`, and as "
                "`source` the base model, in a folder without the adapter."
            )

    def download(self, *patterns: str) -> Path:
        """The files at the top of the repository that match, and with templates all of them."""
        if "*.jinja" in patterns:
            # The hub warns when nothing matches, so ask for the config too.
            wanted = [f"{TEMPLATES}/*.jinja", "config.json"]
            self._from_hub("snapshot_download", allow_patterns=wanted)
        return self._from_hub(
            "snapshot_download", allow_patterns=list(patterns), ignore_patterns="*/*"
        )

    @cached_property
    def files(self) -> dict[str, str]:
        """The digest of each file that counts, as it was when first asked for."""
        self._stamps, digests = self._hashed()
        return digests

    def _hashed(self) -> tuple[Stamps, dict[str, str]]:
        try:
            stamps, digests = file_stamps(self.folder), file_digests(self.folder)
        except FileNotFoundError:
            raise self._changed() from None
        self.require_untouched(stamps)
        return stamps, digests

    def verified_stamps(self) -> Stamps:
        """The folder's stamps now, at which it holds the very files that its identity names."""
        if self.is_local and self.files and not self._has(self._stamps):
            stamps, digests = self._hashed()
            if digests != self.files:
                raise self._changed()
            self._stamps = stamps
        return self._stamps

    def require_untouched(self, stamps: Stamps) -> None:
        """Equal digests would not do here, since the files may have been others in between."""
        if self.is_local and not self._has(stamps):
            raise self._changed()

    def _has(self, stamps: Stamps) -> bool:
        try:
            return file_stamps(self.folder) == stamps
        except (OSError, InputError):  # a file is gone, or half written
            return False

    def _changed(self) -> EvidenceError:
        return EvidenceError(
            f"The files of {self.source} changed while they were being audited, and nothing read "
            "from them since was stored. Audit a copy that nothing writes to, and run again."
        )

    @property
    def weights_digest(self) -> str:
        weights = sorted(sha for name, sha in self.files.items() if name.endswith(WEIGHTS))
        if not weights:
            raise InputError(
                f"{self.source} has no .safetensors weights. Save it with save_pretrained; "
                "pickled weights are never loaded."
            )
        return digest(weights)

    def has_chat_template(self) -> bool:
        names = ("chat_template.jinja", "tokenizer_config.json")
        folder = self._path if self.is_local else self.download("config.json", *names)
        template, settings = (folder / name for name in names)
        return template.exists() or (
            settings.exists() and bool(read_json(settings).get("chat_template"))
        )

    def generation_config(self) -> dict[str, Any]:
        """The shipped file, or where there is none, what transformers takes from config.json."""
        stamps = self.verified_stamps()
        folder = self._path if self.is_local else self.download("*config.json")
        if (path := folder / GENERATION_CONFIG).exists():
            settings = dict(read_json(path))
        else:
            settings = settings_in_model_config(read_json(folder / "config.json"))
        self.require_untouched(stamps)
        return settings

    def _from_hub(self, function: str, **arguments: Any) -> Path:
        # A missing out/checkpoint must not become a stranger's hub model of that name.
        if "/" in self.source and self._path.parent.is_dir() and not self.revision:
            raise InputError(f"The folder {self._path} does not exist. Check `{self._keys[0]}`.")
        try:
            import huggingface_hub
        except ImportError:
            raise EvidenceError(NEEDS_MODELS) from None
        if "revision" not in arguments:
            arguments["revision"] = self.commit
        try:
            fetch = getattr(huggingface_hub, function)
            is_offline = self.offline or huggingface_hub.constants.HF_HUB_OFFLINE
            if function == "hf_hub_download" and not is_offline:
                # Where the hub does not answer, a plain call takes a cached commit without a word.
                fetch(self.source, dry_run=True, force_download=True, **arguments)
            return Path(fetch(self.source, local_files_only=self.offline, **arguments))
        except Exception as error:
            raise EvidenceError(self._hub_failure(error)) from error

    @property
    def _keys(self) -> tuple[str, str]:
        return ("lora", "lora_revision") if self.is_lora else ("source", "revision")

    def _hub_failure(self, error: Exception) -> str:
        from huggingface_hub import constants, errors

        source_key, revision_key = self._keys
        if any(isinstance(cause, errors.GatedRepoError) for cause in (error, error.__cause__)):
            return (
                f"{self.source} is a gated repository. Accept its terms on the hub, then log in "
                "with `hf auth login` or set HF_TOKEN."
            )
        remedy = f"Check `{source_key}` and `{revision_key}`; for a private one, log in"
        if not self.is_pinned:
            remedy += f'. If the hub is down, add `{revision_key} = "<commit>"` to use a cached one'
        if self.offline:
            remedy = f"Pin `{revision_key}` to a commit"
        elif constants.HF_HUB_OFFLINE:
            remedy = "The hub is offline, as HF_HUB_OFFLINE is set. Unset it to download the files"
        elif isinstance(error, errors.LocalEntryNotFoundError):
            remedy = "The hub cannot be reached. Check the network, and run again"
        elif isinstance(error, errors.EntryNotFoundError) and not self.is_lora:
            remedy = "It has no config.json. If it is an adapter, give it as `lora`"
        return (
            f"{self.source} is no folder here, and the hub did not give it "
            f"({type(error).__name__}). {remedy}."
        )
