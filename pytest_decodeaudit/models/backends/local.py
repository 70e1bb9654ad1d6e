"""The backend of a model that transformers runs on this machine."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...common.digests import digest
from ...common.provenance import ModelState
from ...common.rows import Params, Prompt
from ...decoders.decoder import Decoder
from ...errors import EvidenceError
from ...inputs.text_files import read_json
from ...sources.sample import Generation
from ...stats.trie import Exit
from ...store.files import Record
from ..backend import Ability, Backend, LoadingBackend, Setting
from ..checkpoint import NEEDS_MODELS, Checkpoint
from ..constraints import mask_version, require_obeyed
from ..generation_config import stop_ids
from ..request import Batch, Leaf, Request
from ..spec import ModelSpec

if TYPE_CHECKING:
    from ..causal import CausalModel
    from ..labels import LabelReader
    from ..sampling.runners import Runners
    from ..sampling.sampler import Drawn


@dataclass(frozen=True)
class LocalModel:
    causal: CausalModel
    labels: LabelReader
    runners: Runners


class LocalBackend(LoadingBackend[LocalModel]):
    kind = "transformers"
    keys = Backend.keys | {
        *("dtype", "device", "chat", "template_options", "trust_remote_code", "attention"),
        *("share_prefixes", "lora", "lora_revision", "response_template"),
    }
    abilities = frozenset(Ability)

    def __init__(self, spec: ModelSpec, setting: Setting) -> None:
        super().__init__(spec, setting)
        root, offline = setting.root, setting.store.offline
        self.checkpoint = Checkpoint(spec.source, spec.revision, root, offline)
        self.lora = None
        if spec.lora:
            self.lora = Checkpoint(spec.lora, spec.lora_revision, root, offline, is_lora=True)

    @staticmethod
    def serves(spec: ModelSpec) -> bool:
        return True

    @staticmethod
    def is_hashed(spec: ModelSpec) -> bool:
        return True

    @cached_property
    def identity(self) -> dict[str, Any]:
        lora = {"lora": self.lora.identity} if self.lora else {}
        return {"model": self.checkpoint.identity, **lora, **self.spec.local_settings}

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
        with suppress(EvidenceError):  # a read-only store may hold all else that is needed
            Record("generation", key, key["model"], store.run, config).write(path)
        return config

    @property
    def draws_identity(self) -> dict[str, Any]:
        # A hub commit fixes the stop tokens, but a folder's generation config can change by itself.
        stops = self.generation_config.get("eos_token_id") if self.checkpoint.is_local else None
        template = {"response_template": self._response_template} if self._response_template else {}
        return self.identity | {"stop_ids": stops} | template

    @cached_property
    def _response_template(self) -> Any:
        given = self.spec.response_template
        return read_json(self.setting.root / given) if isinstance(given, str) else given

    def check_params(self, prompt: Prompt, params: Params, decoder: Decoder) -> None:
        require_obeyed(params, decoder)

    def draws_are_current(self, provenance: Mapping[str, Any]) -> bool:
        """Where xgrammar is not installed, any version's stand, so that cached audits need none."""
        return "mask" not in provenance or mask_version() in (None, provenance["mask"])

    def current(self, provenance: dict[str, Any]) -> dict[str, Any]:
        if self.checkpoint.is_local:
            return provenance | {"generation_config": self.generation_config}
        return provenance

    @property
    def _parts(self) -> list[Checkpoint]:
        return [part for part in (self.checkpoint, self.lora) if part]

    def state(self) -> ModelState:
        snapshots = [part.snapshot for part in self._parts]
        return replace(
            super().state(),
            digest=digest([self.identity, [snapshot.contents for snapshot in snapshots]]),
            checkpoint=snapshots[0],
            lora=snapshots[1] if self.lora else None,
            dtype=self.spec.dtype,
            settings=digest(self.spec.local_settings),
        )

    def require_unchanged(self) -> None:
        for part in self._parts:
            part.verified_stamps()

    def notes(self) -> list[str]:
        return [
            f"{part.source} is not pinned, so its current commit was audited: {part.commit}."
            for part in self._parts
            if not part.is_pinned
        ]

    def is_current(self, readings: Record) -> bool:
        # Only a label of several tokens is scored with a stop token after it.
        if readings.content["readout"] == "logits" or not self.checkpoint.is_local:
            return True
        shipped = readings.provenance.get("generation_config")
        before = stop_ids(shipped) if isinstance(shipped, dict) else None
        return bool(readings.provenance.get("stop_ids", before) == stop_ids(self.generation_config))

    def generate(self, batch: Batch) -> Iterator[tuple[Request, Generation]]:
        runners = self.loaded(beside_another=batch.takes_turns).runners
        from ..sampling import sampler

        return sampler.generate(runners, batch, self._response_template)

    def rescore(
        self, batch: Batch, drawn: Callable[[Request], Drawn]
    ) -> Iterator[tuple[Request, Generation]]:
        runners = self.loaded().runners
        from ..sampling import sampler

        return sampler.rescore(runners, batch, self._response_template, drawn)

    def explore(self, batch: Batch, exits: Sequence[Exit], slack: float) -> Iterator[Leaf]:
        """Continue each exit of a trie, for the request in its place."""
        runners = self.loaded(beside_another=batch.takes_turns).runners
        from ..sampling.explorer import explore

        return explore(runners, batch, exits, slack, self._response_template)

    def decisions(self) -> LabelReader:
        return self.loaded().labels

    def fits_in_free_memory(self) -> bool:
        try:
            from ..memory import fits
        except ImportError as error:
            raise EvidenceError(NEEDS_MODELS) from error
        return fits(self.spec, [part.folder for part in self._parts])

    def _load(self) -> LocalModel:
        try:
            from ..causal import CausalModel
            from ..labels import LabelReader
            from ..sampling.runners import Runners
        except ImportError as error:
            raise EvidenceError(NEEDS_MODELS) from error
        causal = CausalModel(self.spec, self.checkpoint, self.lora)
        labels = LabelReader(causal)
        return LocalModel(causal, labels, Runners(causal, labels.tree))
