"""A Python file as a model: decisions by S1CogBench's adapter protocol, and completions."""

from __future__ import annotations

import inspect
import json
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import log
from ...common.digests import digest, file_digest
from ...common.privacy import unless_private
from ...common.provenance import ModelState
from ...common.rows import Params, Prompt
from ...decoders.decoder import Decoder
from ...errors import AuditError, EvidenceError, InputError
from ...inputs.user_modules import import_user_module, imported_files
from ...policy.readings import Reading
from ...policy.task import Question
from ...sources.calls import read_calls
from ...sources.sample import Generation, finish_of
from ...store.files import Record
from ..backend import Ability, LoadingBackend, Setting
from ..parallel import in_parallel
from ..replies import certain, invalid
from ..request import Batch, Request
from ..spec import ModelSpec

_SUM_TOLERANCE = 1e-6
_IMPORTS = "imports_sha256"
_FIELDS = {"completion", "finish", "reasoning", "tool_calls"}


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


class AdapterBackend(LoadingBackend["AdapterSource"]):
    kind = "adapter"
    keys = frozenset({"adapter", "revision", "device", "concurrency", "thoughts"})
    knows_length = False

    def __init__(self, spec: ModelSpec, setting: Setting) -> None:
        super().__init__(spec, setting)
        self.concurrency = spec.concurrency or 1

    @staticmethod
    def serves(spec: ModelSpec) -> bool:
        return bool(spec.adapter)

    @staticmethod
    def is_hashed(spec: ModelSpec) -> bool:
        return spec.adapter in _REFERENCE_AGENTS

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

    def check_decoder(self, decoder: Decoder) -> str:
        if decoder.is_opaque:
            return ""
        return (
            "The adapter is trusted to run the decoder that it is given. Its pipeline's own "
            "defaults apply to each setting that it does not pass on."
        )

    def check_params(self, prompt: Prompt, params: Params, decoder: Decoder) -> None:
        """Only its `complete` shows which it takes, once that is loaded."""

    def generate(self, batch: Batch) -> Iterator[tuple[Request, Generation]]:
        source = self.loaded()
        if source.complete is None:
            raise EvidenceError(
                f"The adapter {self.setting.name} gives no completions. Define complete(prompt, "
                "decoder, seed) in it, or leave it out with `models` in the test's marker."
            )

        def complete(request: Request) -> Generation:
            reply = _call(source.name, source.complete, request)
            return reply._replace(provenance=source.provenance())

        return in_parallel(complete, batch, min(self.concurrency, batch.most))

    def state(self) -> ModelState:
        return replace(super().state(), digest=digest([self.identity, self._imports]))

    def require_unchanged(self) -> None:
        if AdapterBackend(self.spec, self.setting).state() != self.state():
            raise EvidenceError(
                f"The adapter {self.spec.adapter} changed while it was being audited. Run again."
            )

    def is_current(self, readings: Record) -> bool:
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


def _call(name: str, complete: Callable[..., Any], request: Request) -> Generation:
    if inspect.iscoroutinefunction(complete):
        raise EvidenceError(
            f"The `complete` of the adapter {name} is async. Define a plain function, and set "
            "`concurrency` to have several calls run at once."
        )
    declared = inspect.signature(complete).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in declared.values())
    offered = {"max_new_tokens": request.max_new_tokens, "stop": list(request.stop)}
    options = {
        option: value for option, value in offered.items() if option in declared or takes_any
    }
    if untaken := [key for key in request.params if key not in declared]:
        raise InputError(
            f"{request.name} has `{untaken[0]}`, which the adapter {name} would not get. Give its "
            "`complete` a parameter of that name."
        )
    options |= deepcopy(dict(request.params))
    try:
        # A copy, since a pipeline may well append its reply to the messages.
        answer = complete(deepcopy(request.prompt), request.decoder, request.seed, **options)
    except Exception as error:
        raise AuditError(
            f"The adapter {name} raised {error!r:.300}. Finished draws are saved. Fix it, then run "
            "again to resume."
        ) from error
    fields = answer if isinstance(answer, Mapping) else {"completion": answer}
    text, reasoning = fields.get("completion"), fields.get("reasoning") or ""
    calls = None
    with suppress(ValueError):
        calls = read_calls(fields.get("tool_calls") or ())
    is_text = isinstance(text, str | None) and isinstance(reasoning, str)
    has_our_fields = fields.keys() <= _FIELDS and fields.keys() & {"completion", "tool_calls"}
    if calls is None or not (is_text and has_our_fields):
        shown = unless_private(f"{answer!r:.200}")
        raise EvidenceError(
            f"The adapter {name} gave {shown}. Return the text; None for a reply that is "
            'missing or filtered; or a dict with "completion", and perhaps "reasoning", '
            '"tool_calls" as a list of {name, arguments}, and a "finish" such as "length".'
        )
    finish = finish_of(fields.get("finish", "stop"), bool(calls))
    is_missing = text is None and not calls
    return Generation(text or "", "error" if is_missing else finish, reasoning, calls=calls)


def _default_device() -> str:
    if find_spec("torch") is None:
        return "cpu"
    from ..hardware import default_device

    return default_device()
