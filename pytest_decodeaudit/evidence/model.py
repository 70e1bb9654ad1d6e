"""A handle on a model, which loads only when evidence is missing."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..decoders.decoder import Decoder
from ..decoders.shipped import resolve, shipped_engine
from ..errors import EvidenceError, InputError
from ..models.adapters import AdapterBackend
from ..models.backend import Ability, Backend, Setting
from ..models.endpoint import EndpointBackend
from ..models.local import LocalBackend
from ..models.spec import Kind, ModelSpec
from ..store.folder import Store

_BACKENDS: dict[Kind, type[Backend[Any]]] = {
    Kind.TRANSFORMERS: LocalBackend,
    Kind.ADAPTER: AdapterBackend,
    Kind.ENDPOINT: EndpointBackend,
}


def explain(error: ValidationError, place: str) -> InputError:
    lines = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "unknown key; check its spelling against the configuration page"
        parts = (str(part) for part in problem["loc"] if not str(part).startswith("<"))
        lines.append(f"{'.'.join([place, *parts])}: {message}.")
    return InputError("\n".join(lines))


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
        **options: Any,
    ) -> None:
        if not isinstance(source, str | os.PathLike | None):
            raise InputError(f"A model is a hub name, a folder or a Model; got {source!r:.80}.")
        given = options if source is None else {"source": os.fspath(source), **options}
        try:
            self.spec = ModelSpec(**given)
        except ValidationError as error:
            raise explain(error, "Model") from None
        if store is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="decodeaudit-")
            store = self._scratch.name
        self.store = store if isinstance(store, Store) else Store(Path(store))
        self.root = Path(root or Path.cwd())
        self.folder_name = Path(self.spec.adapter or self.spec.source).name
        self.name = name or self.folder_name
        setting = Setting(self.name, self.root, self.store, self.folder_name)
        self.backend = _BACKENDS[self.spec.kind](self.spec, setting)

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    @property
    def identity(self) -> dict[str, Any]:
        return self.backend.identity

    @property
    def generation_config(self) -> dict[str, Any] | None:
        return self.backend.generation_config

    def resolve(self, decoder: str | Decoder) -> Decoder:
        """Parse an id, reading `shipped` from this model."""
        return resolve(decoder, self.generation_config if shipped_engine(decoder) else None)

    def can_give(self, ability: Ability) -> bool:
        return ability in self.backend.abilities

    def local(self, purpose: str) -> LocalBackend:
        """The backend, for a purpose that needs the network itself."""
        if not isinstance(self.backend, LocalBackend):
            raise EvidenceError(
                f"{purpose} needs true logits, which the {self.spec.kind} {self.name} does not "
                "give. Use a model run by transformers, or leave this one out of the audit."
            )
        return self.backend

    def unload(self) -> None:
        self.backend.unload()
