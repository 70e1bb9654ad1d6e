"""A handle on a model, which loads only when evidence is missing."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TextIO

from pydantic import ValidationError

from ..decoders.decoder import Decoder
from ..decoders.shipped import resolve, shipped_engine
from ..errors import EvidenceError, InputError
from ..models.checkpoint import NEEDS_MODELS, Checkpoint
from ..models.spec import ModelSpec
from ..store.files import Record
from ..store.folder import Store

if TYPE_CHECKING:
    from ..models.labels import LabelReader
    from ..policy.readings import Reading
    from ..policy.task import Question


class DecisionSource(Protocol):
    def check(self, questions: Iterable[tuple[str, Question]]) -> None:
        """Refuse, before any work, a question that cannot be asked."""

    def read(self, questions: Sequence[Question]) -> list[Reading]: ...

    def provenance(self) -> dict[str, Any]: ...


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

    _resident: ClassVar[Model | None] = None

    def __init__(
        self,
        source: str | os.PathLike[str] | None = None,
        *,
        store: str | os.PathLike[str] | Store | None = None,
        name: str | None = None,
        root: Path | None = None,
        **options: Any,
    ) -> None:
        given = options if source is None else {"source": os.fspath(source), **options}
        try:
            self.spec = ModelSpec(**given)
        except ValidationError as error:
            raise explain(error, "Model") from None
        if store is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="decodeaudit-")
            store = self._scratch.name
        self.store = store if isinstance(store, Store) else Store(Path(store))
        self.root = root or Path.cwd()
        self.folder_name = Path(self.spec.adapter or self.spec.source).name
        self.name = name or self.folder_name
        self.checkpoint = Checkpoint(self.spec, self.root, self.store.offline)
        self.progress_stream: TextIO | None = None
        self._source: DecisionSource | None = None

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The model's part of every key. Hardware, kernels and batching are not in it."""
        spec = self.spec
        if spec.kind == "transformers":
            defining = {"dtype", "chat", "template_options"}
            return {"model": self.checkpoint.identity, **spec.model_dump(include=defining)}
        if spec.kind == "adapter":
            from ..models.adapters import adapter_identity

            return {"model": adapter_identity(spec, self.root)}
        defining = {"readout", "top_logprobs", "max_tokens", "extra_body"}
        model = {"source": spec.source, "revision": spec.revision}
        return {"model": model, **spec.model_dump(include=defining)}

    @cached_property
    def generation_config(self) -> dict[str, Any] | None:
        """The shipped settings. Those of a hub commit are stored, for use with no network."""
        if self.spec.kind != "transformers":
            return None
        if self.checkpoint.is_local:
            return self.checkpoint.generation_config()
        key = {"model": self.checkpoint.identity}
        path = self.store.path(self.folder_name, "generation", key, ".json")
        if record := self.store.find(path, "generation", key):
            return dict(record.content)
        if not self.store.planning:
            self.require_online(f"The generation config {path} is missing")
        config = self.checkpoint.generation_config()
        Record("generation", key, key["model"], self.store.run, config).write(path)
        return config

    def resolve(self, decoder: str | Decoder) -> Decoder:
        """Parse an id, reading `shipped` from this model."""
        return resolve(decoder, self.generation_config if shipped_engine(decoder) else None)

    def current(self, provenance: dict[str, Any]) -> dict[str, Any]:
        """Stored provenance, with a folder's generation config as it is now."""
        if self.spec.kind == "transformers" and self.checkpoint.is_local:
            return provenance | {"generation_config": self.generation_config}
        return provenance

    def require_online(self, problem: str) -> None:
        if self.store.offline or self.store.planning:
            raise EvidenceError(f"{problem}. Run once without --audit-offline to record it.")

    def source(self) -> DecisionSource:
        """Open the model, closing whichever other one is in memory."""
        if self._source is None:
            if self.store.planning:
                raise EvidenceError(f"It needs {self.name} itself, and a plan loads no model.")
            if Model._resident is not None:
                Model._resident.unload()
            self._source, Model._resident = self._open(), self
        return self._source

    def reader(self, purpose: str) -> LabelReader:
        self.require_transformers(purpose)
        return self.source()  # type: ignore[return-value]

    def require_transformers(self, purpose: str) -> None:
        if self.spec.kind != "transformers":
            raise EvidenceError(
                f"{purpose} needs true logits, which the {self.spec.kind} {self.name} does not "
                "give. Use a model run by transformers, or leave this one out of the audit."
            )

    def unload(self) -> None:
        was_loaded, self._source = self._source is not None, None
        if Model._resident is self:
            Model._resident = None
        if was_loaded and "torch" in sys.modules:
            from ..models.hardware import release_memory

            release_memory()

    def _open(self) -> DecisionSource:
        if self.spec.kind == "adapter":
            from ..models.adapters import AdapterSource

            return AdapterSource(self.spec, self.root)
        if self.spec.kind == "endpoint":
            from ..models.endpoint import EndpointSource

            return EndpointSource(self.spec, self.store, self.folder_name)
        try:
            from ..models.causal import CausalModel
            from ..models.labels import LabelReader
        except ImportError as error:
            raise EvidenceError(NEEDS_MODELS) from error
        return LabelReader(CausalModel(self.checkpoint))
