"""A kind of model. It turns requests into generations, and says what identifies it."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

from ..common.digests import digest
from ..common.provenance import OCCASION, ModelState
from ..common.rows import Params, Prompt
from ..decoders.decoder import Decoder
from ..errors import EvidenceError, InputError
from ..sources.sample import Generation
from ..store.files import Record
from ..store.folder import Store
from .request import Batch, Request
from .spec import ModelSpec

if TYPE_CHECKING:
    from ..policy.readings import Reading
    from ..policy.task import Question


class Ability(Enum):
    DECISIONS = "decisions"
    COMPLETIONS = "completions"


class DecisionSource(Protocol):
    """Answers the questions of an environment or of a multiple-choice task."""

    def check(self, questions: Iterable[tuple[str, Question]]) -> None:
        """Refuse, before any work, a question that cannot be asked."""

    def read(self, questions: Sequence[Question]) -> list[Reading]: ...

    def provenance(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Setting:
    """Where a model is declared, and where its evidence goes."""

    name: str
    root: Path
    store: Store
    folder_name: str
    # Whether the project declares another server with the same `source` and `revision`.
    has_twin: bool = False
    may_be_gone: bool = False  # another revision may have taken its place on its server

    @property
    def twin_key(self) -> dict[str, str]:
        """Only its name tells a server from its twin, since a port may change from run to run."""
        return {"name": self.name} if self.has_twin else {}


class Backend(ABC):
    """A new kind needs `kind`, `serves` and `generate`. The other defaults are the safe ones.

    Building one must be cheap, since a run that finds its evidence in the store builds it too.
    """

    kind: ClassVar[str]  # what reports and messages call it
    # The keys of `ModelSpec` that a user may give it.
    keys: ClassVar[frozenset[str]] = frozenset({"source", "revision", "thoughts"})
    concurrency = 1  # requests in flight
    knows_length = True  # whether `max_new_tokens` is what cuts a reply, and no limit of its own
    may_give_ids = False  # whether it can serve a request that `needs_ids`
    replays_offline = False  # whether it can give missing decisions from what it has saved

    def __init__(self, spec: ModelSpec, setting: Setting) -> None:
        self.spec, self.setting = spec, setting

    @staticmethod
    @abstractmethod
    def serves(spec: ModelSpec) -> bool:
        """Whether a model that is declared like this is of this kind."""

    @abstractmethod
    def generate(self, batch: Batch) -> Iterator[tuple[Request, Generation]]:
        """Yield each request with its reply, in any order. Each is stored as it comes."""

    @staticmethod
    def is_hashed(spec: ModelSpec) -> bool:
        """Whether `identity` covers the weights. If not, a gate asks anew and needs a revision."""
        return False

    @property
    def abilities(self) -> frozenset[Ability]:
        return frozenset({Ability.COMPLETIONS})

    @property
    def identity(self) -> dict[str, Any]:
        """The model's part of every cache key. It must hold all that can change an answer."""
        return {"model": self.spec.model_dump(include=set(self.keys - {"thoughts"}))}

    @property
    def draws_identity(self) -> dict[str, Any]:
        """Likewise, for the key of its draws."""
        return self.identity

    def state(self) -> ModelState:
        """What a report records of it."""
        return ModelState(self.setting.name, self.kind, digest(self.identity))

    def require_unchanged(self) -> None:  # noqa: B027
        """Raise if its files are no longer those that `identity` names."""

    def check_decoder(self, decoder: Decoder) -> str:
        """Raise if it cannot run this decoder. Return a note for the report, or ""."""
        return ""

    def check_params(self, prompt: Prompt, params: Params, decoder: Decoder) -> None:
        """Raise InputError unless `generate` obeys these `params` of a request."""
        raise InputError(f"it has `{next(iter(params))}`, which the {self.kind} cannot be given.")

    def draws_are_current(self, provenance: Mapping[str, Any]) -> bool:
        """Whether stored draws still stand, beyond what their key says."""
        return True

    def notes(self) -> list[str]:
        """What a report should say of the model, whatever its evidence."""
        return []

    def check_provenance(self, provenance: Mapping[str, Any]) -> list[str]:
        """Raise if stored evidence came from another model. Return notes on it."""
        return []

    def current(self, provenance: dict[str, Any]) -> dict[str, Any]:
        """Stored provenance as a report compares it, which is without its date and address."""
        return {name: value for name, value in provenance.items() if name not in OCCASION}

    @property
    def generation_config(self) -> dict[str, Any] | None:
        """The settings that the decoder `shipped` reads."""
        return None

    def decisions(self) -> DecisionSource:
        raise EvidenceError(
            f"{self.setting.name} gives no decisions. Leave it out with `models` in the marker."
        )

    def is_current(self, readings: Record) -> bool:
        """Whether stored decisions are still this model's, beyond what their key says."""
        return True

    def saved_decisions(self) -> DecisionSource | None:
        """A source that reads stored replies again, and makes no request."""
        return None

    def unload(self) -> None:  # noqa: B027
        """Free whatever it holds. It may be asked again later."""


Loaded = TypeVar("Loaded")


class LoadingBackend(Backend, Generic[Loaded]):
    """One that takes memory. It loads when first needed, and then unloads the others."""

    _loaded: Loaded | None = None

    @abstractmethod
    def _load(self) -> Loaded: ...

    def fits_in_free_memory(self) -> bool:
        return False

    def loaded(self, beside_another: bool = False) -> Loaded:
        """With `beside_another`, the model that was used last stays if both fit."""
        if self._loaded is None:
            if self.setting.store.planning:
                name = self.setting.name
                raise EvidenceError(f"It needs {name} itself, and a plan loads no model.")
            while len(_in_memory) > 1:
                _in_memory[0].unload()
            if _in_memory and not (beside_another and self.fits_in_free_memory()):
                _in_memory[0].unload()
            self._loaded = self._load()
        else:
            _in_memory.remove(self)
        _in_memory.append(self)
        return self._loaded

    def unload(self) -> None:
        if self._loaded is None:
            return
        self._loaded = None
        _in_memory.remove(self)
        # An adapter may hold a network too, but must not make us import torch.
        if "torch" in sys.modules:
            from .hardware import release_memory

            release_memory()


_in_memory: list[LoadingBackend[Any]] = []
