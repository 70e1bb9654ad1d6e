"""Decisions from a Python object that follows S1CogBench's adapter protocol."""

from __future__ import annotations

import json
import platform
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..common.arrays import log
from ..common.digests import file_digest
from ..errors import AuditError, EvidenceError, InputError
from ..inputs.user_modules import import_user_module
from ..policy.readings import Reading
from ..policy.task import Question
from .backend import Backend
from .replies import certain, invalid
from .spec import ModelSpec

_SUM_TOLERANCE = 1e-6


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
        raise InputError(f'The adapter {path} is not a .py file. Give one, "uniform" or "first".')
    return identity | {"adapter_sha256": file_digest(path)}


class AdapterBackend(Backend["AdapterSource"]):
    @cached_property
    def identity(self) -> dict[str, Any]:
        return {"model": adapter_identity(self.spec, self.setting.root)}

    def decisions(self) -> AdapterSource:
        return self.loaded()

    def _load(self) -> AdapterSource:
        return AdapterSource(self.spec, self.setting.root)


class AdapterSource:
    def __init__(self, spec: ModelSpec, root: Path) -> None:
        self.name = str(spec.adapter)
        self._provenance = adapter_identity(spec, root) | {"python": platform.python_version()}
        self.has_probabilities = True
        self.agent: Any
        if self.name in _REFERENCE_AGENTS:
            self.agent = _REFERENCE_AGENTS[self.name]()
            return
        module = import_user_module(self.name, root)
        if not hasattr(module, "create_agent"):
            raise InputError(f"The adapter {self.name} must define create_agent(device).")
        self._provenance["device"] = spec.device or _default_device()
        self.agent = module.create_agent(self._provenance["device"])
        self.has_probabilities = getattr(module, "PROBABILITY_READOUT", True)

    def provenance(self) -> dict[str, Any]:
        return self._provenance

    def check(self, questions: Iterable[tuple[str, Question]]) -> None:
        """Only the adapter knows its limits."""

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
        raise EvidenceError(
            f"The adapter {self.name} gave {answer!r:.200} with the choice {native!r} for the keys "
            f"{keys}. It must list one probability per key, summing to 1, and choose a legal key."
        )


def _default_device() -> str:
    if find_spec("torch") is None:
        return "cpu"
    from .hardware import default_device

    return default_device()
