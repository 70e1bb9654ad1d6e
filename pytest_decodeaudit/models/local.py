"""The backend of a model that transformers runs on this machine."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..errors import EvidenceError
from ..store.files import Record
from .backend import Ability, Backend, Setting
from .checkpoint import NEEDS_MODELS, Checkpoint
from .spec import ModelSpec

if TYPE_CHECKING:
    from .causal import CausalModel
    from .labels import LabelReader
    from .sampling.runners import Runners


@dataclass(frozen=True)
class LocalModel:
    causal: CausalModel
    labels: LabelReader
    runners: Runners


class LocalBackend(Backend[LocalModel]):
    abilities = frozenset(Ability)

    def __init__(self, spec: ModelSpec, setting: Setting) -> None:
        super().__init__(spec, setting)
        root, offline = setting.root, setting.store.offline
        self.checkpoint = Checkpoint(spec.source, spec.revision, root, offline)
        self.lora = None
        if spec.lora:
            self.lora = Checkpoint(spec.lora, spec.lora_revision, root, offline, is_lora=True)

    @cached_property
    def identity(self) -> dict[str, Any]:
        settings = self.spec.model_dump(include={"dtype", "chat", "template_options"})
        lora = {"lora": self.lora.identity} if self.lora else {}
        return {"model": self.checkpoint.identity, **lora, **settings}

    @cached_property
    def generation_config(self) -> dict[str, Any]:
        """The shipped settings. Those of a hub commit are stored, for use with no network."""
        if self.checkpoint.is_local:
            return self.checkpoint.generation_config()
        store, key = self.setting.store, {"model": self.checkpoint.identity}
        path = store.path(self.setting.folder_name, "generation", key, ".json")
        if record := store.find(path, "generation", key):
            return dict(record.content)
        if not store.planning:
            store.require_online(f"The generation config {path} is missing")
        config = self.checkpoint.generation_config()
        Record("generation", key, key["model"], store.run, config).write(path)
        return config

    @property
    def stop_key(self) -> Any:
        """A hub commit fixes the stop tokens; a folder's generation config can change by itself."""
        return self.generation_config.get("eos_token_id") if self.checkpoint.is_local else None

    def current(self, provenance: dict[str, Any]) -> dict[str, Any]:
        if self.checkpoint.is_local:
            return provenance | {"generation_config": self.generation_config}
        return provenance

    def decisions(self) -> LabelReader:
        return self.loaded().labels

    def _load(self) -> LocalModel:
        try:
            from .causal import CausalModel
            from .labels import LabelReader
            from .sampling.runners import Runners
        except ImportError as error:
            raise EvidenceError(NEEDS_MODELS) from error
        causal = CausalModel(self.spec, self.checkpoint, self.lora)
        labels = LabelReader(causal)
        return LocalModel(causal, labels, Runners(causal, labels.tree))
