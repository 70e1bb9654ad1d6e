"""A handle on a model, which loads only when evidence is missing."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..common.current_run import current_run, log
from ..common.digests import digest
from ..common.reasons import Reason
from ..common.run_log import Note, Read, Reused
from ..decoders.decoder import SERVER, Decoder
from ..decoders.shipped import is_server, resolve, shipped_engine
from ..errors import EvidenceError, InputError
from ..models.backend import Ability, Setting
from ..models.backends import backend_for, parse_spec
from ..models.backends.local import LocalBackend
from ..models.connection import UNKNOWN
from ..store.folder import Store

_NOT_DEFINING = ("endpoint", "device", "concurrency", "reference", "answers_as", "runner")


def _under_this_runs_rules(root: Path) -> Store:
    """--audit-offline, --audit-plan and --audit-refresh also hold for a model built in a test."""
    run = current_run()
    store = Store(root, run.offline, run.refresh, run.planning)
    return replace(store, run=run.id) if run.refresh else store


class Model:
    """A hub name or a folder, with the options of a `[tool.decodeaudit.models]` entry.

    Evidence is kept under `store`, or without one for as long as this object lives.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | None = None,
        *,
        store: str | os.PathLike[str] | Store | None = None,
        name: str | None = None,
        root: Path | None = None,
        is_declared: bool = False,
        is_baseline: bool = False,
        has_twin: bool = False,
        declared: Callable[[str], Model | None] = lambda name: None,
        **options: Any,
    ) -> None:
        if not isinstance(source, str | os.PathLike | None):
            raise InputError(f"A model is a hub name, a folder or a Model; got {source!r:.80}.")
        self._declared, self._references = declared, dict[str, Model]()
        if isinstance(reference := options.get("reference"), Model):
            options["reference"], self._references[reference.name] = reference.name, reference
        given = options if source is None else {"source": os.fspath(source), **options}
        self.spec = parse_spec(given, "Model")
        kind = backend_for(self.spec)
        self.is_local, self.is_hashed = issubclass(kind, LocalBackend), kind.is_hashed(self.spec)
        if store is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="decodeaudit-")
            store = self._scratch.name
        if not isinstance(store, Store):
            is_built_in = self.is_hashed and self.spec.adapter  # and so no model to load
            store = Store(Path(store)) if is_built_in else _under_this_runs_rules(Path(store))
        self.root = Path(root or Path.cwd())
        own_name = Path(self.spec.adapter or self.spec.source).name
        # Projects ignore *.gguf, and git would then leave out a folder of that name too.
        self.folder_name = own_name.replace(".gguf", "-gguf")
        self.name: str = name or own_name
        # What is keyed by its own source, such as a judge's answers, stands in any gate.
        self.store = self.shared_store = store
        run = current_run()
        if not (self.is_hashed or is_baseline):
            if run.asks_anew:
                store = replace(store, refresh=True, run=run.id)
            key = {"revision": self.spec.revision, "name": self.name if has_twin else ""}
            asked_file = store.path(self.folder_name, "asked", key, ".json")
            self.store = store.of_deployment(asked_file, latest_only=run.may_approve)
        run.revisions.setdefault(self.spec.deployment, set()).add(self.spec.revision)
        may_be_gone = is_baseline or (run.asks_anew and not is_declared)
        setting = Setting(self.name, self.root, self.store, self.folder_name, has_twin, may_be_gone)
        self._is_declared, self._was_identified = is_declared, False
        self.backend = kind(self.spec, setting)

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    @property
    def identity(self) -> dict[str, Any]:
        """The model's part of a cache key."""
        identity = self.backend.identity
        self._register()
        return identity

    @property
    def draws_identity(self) -> dict[str, Any]:
        self._register()
        return self.backend.draws_identity

    def _register(self) -> None:
        """Tell the run which model this is, once any of its evidence is looked for."""
        state = self.backend.state()
        if not self._is_declared:
            state = replace(state, name=self._name_by_spec, is_declared=False)
        log(state, *(Note(self.name, Reason.of(note)) for note in self.backend.notes()))
        self._was_identified = True

    @property
    def _name_by_spec(self) -> str:
        """A name for a model that a test builds, which is equal in every shard and checkout."""
        spec = self.spec
        places = [p for p in (spec.adapter, spec.source, spec.lora) if p]
        settings = spec.model_dump(exclude={"adapter", "source", "lora", *_NOT_DEFINING})
        relative = (current_run().relative(self.root / place) for place in places)
        return f"{' with '.join(relative)} ({digest(settings)[:8]})"

    def note_use(self) -> None:
        """Log that this model's evidence was read, since a test may read it without a fixture."""
        if self._is_declared:
            log(Read("model", self.name))

    def note_recording(self, run: str, provenance: Mapping[str, Any]) -> None:
        """Tell the run if stored replies stand for a server or an adapter, and of which dates."""
        if not self.is_hashed and (run != self.store.run or self.store.offline):
            dates = str(provenance.get("recorded", UNKNOWN)).split(" | ")
            log(*(Reused(self.name, date) for date in dates))

    def require_unchanged(self) -> None:
        if self._was_identified:
            self.backend.require_unchanged()

    @property
    def generation_config(self) -> dict[str, Any] | None:
        return self.backend.generation_config

    def resolve(self, decoder: str | Decoder) -> Decoder:
        """Parse an id, reading `shipped` from this model."""
        if not self.is_local:
            if is_server(decoder):
                return SERVER
            if shipped_engine(decoder) and self.spec.reference:
                return self.reference().resolve(decoder)
        return resolve(decoder, self.generation_config if shipped_engine(decoder) else None)

    def reference(self, given: Any = None) -> Model:
        """The local model that this server should equal: `given`, or else its `reference`."""
        if isinstance(given, Model):
            return given
        if not isinstance(named := given or self.spec.reference, str | os.PathLike):
            raise InputError(
                f"The sampler check needs a local model to compare {self.name} with. Give it as "
                "`reference`: a model's name, a hub name or a folder."
            )
        if (name := os.fspath(named)) not in self._references:
            found = self._declared(name) or Model(name, store=self.shared_store, root=self.root)
            self._references[name] = found
        return self._references[name]

    def can_give(self, ability: Ability) -> bool:
        return ability in self.backend.abilities

    def local(self, purpose: str) -> LocalBackend:
        """The local backend. Any other kind of model is refused, with `purpose` as the reason."""
        if not isinstance(self.backend, LocalBackend):
            raise EvidenceError(
                f"{purpose} needs true logits, which the {self.backend.kind} {self.name} does not "
                "give. Use a model run by transformers, or leave this one out of the audit."
            )
        return self.backend

    def earlier_stop_ids(self) -> Mapping[str, list[int]]:
        """For each engine that has them, the further tokens at which it would end a local draw."""
        backend = self.backend
        return backend.loaded().causal.earlier_stop_ids if isinstance(backend, LocalBackend) else {}

    def unload(self) -> None:
        self.backend.unload()
