"""A Python file as a model: decisions by S1CogBench's adapter protocol, and completions."""

from __future__ import annotations

import json
import platform
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..common.arrays import log
from ..common.digests import digest, file_digest
from ..common.model_state import ModelState
from ..common.privacy import unless_private
from ..decoders.decoder import Decoder
from ..decoders.dialects import Asked
from ..errors import AuditError, EvidenceError, InputError
from ..inputs.user_modules import import_user_module, imported_files
from ..policy.readings import Reading
from ..policy.task import Question
from ..sources.sample import Generation
from ..store.files import Record
from .adapter_completions import call_complete
from .backend import Ability
from .remote import Order, RemoteBackend
from .replies import certain, invalid
from .spec import ModelSpec

_SUM_TOLERANCE = 1e-6
_IMPORTS = "imports_sha256"


class UniformAgent:
    def choice_probabilities(self, state: str, question: Any, keys: Sequence[str]) -> list[float]:
        return [1 / len(keys)] * len(keys)


class FirstKeyAgent:
    def choice_probabilities(self, state: str, question: Any, keys: Sequence[str]) -> list[float]:
        return [float(key == keys[0]) for key in keys]


_REFERENCE_AGENTS = {"uniform": UniformAgent, "first": FirstKeyAgent}


def adapter_identity(spec: ModelSpec, root: Path) -> dict[str, Any]:
    identity = {"source": spec.adapter, "revision": spec.revision}
    if spec.adapter in _REFERENCE_AGENTS:
        return identity
    path = root / str(spec.adapter)
    if path.suffix != ".py" or not path.is_file():
        raise InputError(
            f'There is no .py file {path}. Give one as `adapter`, or "uniform" or "first".'
        )
    return identity | {"adapter_sha256": file_digest(path)}


class AdapterBackend(RemoteBackend["AdapterSource"]):
    knows_length = False

    @cached_property
    def abilities(self) -> frozenset[Ability]:
        """Only running a file shows what it gives, so it is in every test that does not say."""
        if self.spec.adapter in _REFERENCE_AGENTS:
            return frozenset({Ability.DECISIONS})
        return frozenset({Ability.DECISIONS, Ability.COMPLETIONS})

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {"model": adapter_identity(self.spec, self.setting.root)}

    @cached_property
    def _imports(self) -> dict[str, str]:
        """The provenance that stands for the project's modules that the adapter imports."""
        if self.spec.adapter in _REFERENCE_AGENTS:
            return {}
        root = self.setting.root
        files = imported_files(root / str(self.spec.adapter), root)
        return {_IMPORTS: digest(sorted((path.name, file_digest(path)) for path in files))}

    @property
    def draws_identity(self) -> dict[str, Any]:
        return self.identity | self._imports

    @property
    def concurrency(self) -> int:
        return self.spec.concurrency or 1

    def ask_for(self, decoder: Decoder) -> Asked:
        caveat = (
            "The adapter is trusted to run the decoder that it is given. Its pipeline's own "
            "defaults apply to each setting that it does not pass on."
        )
        return Asked({}, "" if decoder.is_opaque else caveat)

    def prepare(self) -> None:
        if self.loaded().complete is None:
            raise EvidenceError(
                f"The adapter {self.setting.name} gives no completions. Define complete(prompt, "
                "decoder, seed) in it, or leave it out with `models` in the test's marker."
            )

    def complete(self, order: Order) -> Generation:
        source = self._loaded
        assert source is not None
        completion = call_complete(source.name, source.complete, order)
        return completion._replace(provenance=source.provenance())

    def state(self) -> ModelState:
        return replace(super().state(), digest=digest([self.identity, self._imports]))

    def require_unchanged(self) -> None:
        if AdapterBackend(self.spec, self.setting).state() != self.state():
            raise EvidenceError(
                f"The adapter {self.spec.adapter} changed while it was being audited. Run again."
            )

    def stands_behind(self, readings: Record) -> bool:
        return readings.provenance.get(_IMPORTS) in (None, self._imports.get(_IMPORTS))

    def decisions(self) -> AdapterSource:
        return self.loaded()

    def _load(self) -> AdapterSource:
        provenance = self.identity["model"] | self._imports
        source = AdapterSource(self.spec, self.setting.root, provenance)
        self.require_unchanged()
        return source


class AdapterSource:
    def __init__(self, spec: ModelSpec, root: Path, provenance: dict[str, Any]) -> None:
        self.name = str(spec.adapter)
        self._provenance = provenance | {"python": platform.python_version()}
        self.has_probabilities = True
        self.agent: Any = None
        self.complete: Any = None
        if self.name in _REFERENCE_AGENTS:
            self.agent = _REFERENCE_AGENTS[self.name]()
            return
        module = import_user_module(self.name, root)
        if hasattr(module, "create_agent"):
            self._provenance["device"] = spec.device or _default_device()
            self.agent = module.create_agent(self._provenance["device"])
        self.complete = getattr(self.agent, "complete", getattr(module, "complete", None))
        self.has_probabilities = getattr(module, "PROBABILITY_READOUT", True)

    def provenance(self) -> dict[str, Any]:
        return self._provenance | {"recorded": datetime.now(UTC).date().isoformat()}

    def check(self, questions: Iterable[tuple[str, Question]]) -> None:
        """Only the adapter knows its limits."""
        if not hasattr(self.agent, "choice_probabilities"):
            raise InputError(
                f"The adapter {self.name} must define create_agent(device), whose result has "
                "choice_probabilities. Or leave it out with `models` in the test's marker."
            )

    def read(self, questions: Sequence[Question]) -> list[Reading]:
        return [self._ask(question) for question in questions]

    def _ask(self, question: Question) -> Reading:
        keys = list(question.labels)
        criteria = dict(zip(keys, question.options, strict=True))
        asked = {"type": "choice", "instructions": "Choose one option.", "criteria": criteria}
        state = question.preamble.text() + question.situation
        prompt = json.dumps({"state": state, "question": asked})
        with suppress(AttributeError):  # so that an earlier choice is never read as this one
            self.agent.last_native_choice = None
        try:
            answer = self.agent.choice_probabilities(state, asked, list(keys))
        except Exception as error:
            raise AuditError(
                f"The adapter {self.name} raised {error!r}. Fix it and run again."
            ) from error
        native = getattr(self.agent, "last_native_choice", None)
        if native == "INVALID" and native not in keys:
            return invalid(
                prompt, "probabilities" if self.has_probabilities else "choice", len(keys)
            )
        probabilities = self._checked(answer, keys, native)
        chosen = None if native is None else keys.index(native)
        if not self.has_probabilities:
            return certain(
                prompt, int(probabilities.argmax()) if chosen is None else chosen, len(keys)
            )
        return Reading(prompt, "probabilities", log(probabilities).tolist(), native_choice=chosen)

    def _checked(self, answer: Any, keys: Sequence[str], native: Any) -> Any:
        with suppress(TypeError, ValueError):
            values = np.array([] if isinstance(answer, Mapping) else answer, float)
            sums_to_one = values.shape == (len(keys),) and abs(values.sum() - 1) <= _SUM_TOLERANCE
            if sums_to_one and values.min() >= 0 and native in (None, *keys):
                return values
        shown = unless_private(f"{answer!r:.200} with the choice {native!r}")
        raise EvidenceError(
            f"The adapter {self.name} gave {shown} for the keys "
            f"{keys}. It must list one probability per key, summing to 1, and choose a legal key."
        )


def _default_device() -> str:
    if find_spec("torch") is None:
        return "cpu"
    from .hardware import default_device

    return default_device()
