"""What a model offers that gives whole completions and no logits: a server, or an adapter."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..common.rows import Prompt
from ..decoders.decoder import Decoder
from ..decoders.dialects import Asked
from ..sources.sample import Generation
from ..store.files import Record
from .backend import Backend, Loaded

# In a reply's provenance: why it is unknown, where its text does not show that.
FAULT = "fault"


@dataclass(frozen=True)
class Order:
    """One draw that is wanted."""

    prompt: Prompt
    decoder: Decoder
    seed: int
    max_new_tokens: int
    stop: Sequence[str] = ()
    needs_ids: bool = False  # for the sampler check


class RemoteBackend(Backend[Loaded]):
    # Whether the task's max_new_tokens is what cuts a reply. A pipeline may have its own limit.
    knows_length = True

    @property
    @abstractmethod
    def draws_identity(self) -> dict[str, Any]:
        """The model's part of the key of its draws."""

    @property
    def may_give_ids(self) -> bool:
        return False

    @property
    @abstractmethod
    def concurrency(self) -> int: ...

    @abstractmethod
    def ask_for(self, decoder: Decoder) -> Asked:
        """Raises for a decoder that it cannot run."""

    @abstractmethod
    def prepare(self) -> None:
        """Do whatever must not be done by several threads."""

    @abstractmethod
    def complete(self, order: Order) -> Generation:
        """Threads may call it at once."""

    def vouch_for(self, provenance: Mapping[str, Any]) -> list[str]:
        """Raises unless replies of this provenance are the model's. It may have notes."""
        return []

    def trace_notes(self, trace: Record) -> list[str]:
        return self.vouch_for(trace.provenance)

    def current(self, provenance: dict[str, Any]) -> dict[str, Any]:
        """When and where replies came from is no part of a comparison."""
        occasion = ("recorded", "address", "run", FAULT)
        return {name: value for name, value in provenance.items() if name not in occasion}
