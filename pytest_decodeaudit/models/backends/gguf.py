"""A GGUF file as a model. llama.cpp serves it, and only while evidence is missing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...common.current_run import current_run
from ...common.digests import digest
from ...common.provenance import ModelState
from ...common.rows import Message, Params, Prompt
from ...decoders.decoder import Decoder
from ...errors import EvidenceError
from ...policy.readings import Reading
from ...policy.task import Question
from ...sources.sample import Generation
from ..backend import Ability, LoadingBackend, Setting
from ..chat_client import ChatClient
from ..connection import Connection
from ..dropped_parts import involves_tools, rendered_whole
from ..gguf_files import GgufFiles, is_gguf
from ..llama_cpp_ids import NativeRoutes
from ..llama_server import LlamaServer, require_own_args
from ..request import Batch, Request
from ..spec import ModelSpec
from . import server

_SLOTS = 4  # llama-server's default
_TIMEOUT = 600.0  # a CPU takes long over a batch of long replies
_SECONDS_TO_DIE = 1


class _Running:
    """The server, and the backend that talks to it. It also answers questions."""

    def __init__(self, backend: GgufBackend) -> None:
        self._backend, spec, setting = backend, backend.spec, backend.setting
        # Any other server that took the port would answer under another name, and be refused.
        name = f"gguf-{digest(backend.identity)[:16]}"
        backend.files.require_untouched()
        self.server = LlamaServer(
            backend.files.path, name, spec.server_args, setting.root, spec.timeout
        )
        served = {"endpoint": self.server.endpoint, "source": name, "revision": name, "retries": 0}
        setting = replace(setting, may_be_gone=False)
        self.client = server.ServerBackend(spec.model_copy(update=served), setting)
        self._routes = NativeRoutes(Connection(self.client.spec))

    @cached_property
    def _decisions(self) -> server.ServerDecisions:
        return server.ServerDecisions(
            self.client.spec, ChatClient(self.client.spec, self.client.setting)
        )

    def require_whole(self, name: str, prompt: Prompt, tools: Any) -> None:
        """llama.cpp would go on without the tools, and leave any call in the reply's text."""

        def render(messages: Sequence[Message], tools: Any) -> str:
            return self._routes.rendered({"messages": list(messages), "tools": tools or []})

        if not isinstance(prompt, str) and involves_tools(prompt, tools):
            rendered_whole(render, (prompt, tools), name, self._backend.spec.source)

    def check(self, questions: Iterable[tuple[str, Question]]) -> None:
        """Only the server knows its context."""

    def read(self, questions: Sequence[Question]) -> list[Reading]:
        with self._backend.watched(self):
            return self._decisions.read(questions)

    def provenance(self) -> dict[str, Any]:
        return self._backend.described(self._decisions.provenance())


class GgufBackend(LoadingBackend[_Running]):
    kind = "gguf"
    keys = frozenset(
        {"source", "server_args", "thoughts", "reference", "concurrency", "timeout", "extra_body"}
        | {"readout", "top_logprobs", "max_tokens"}
    )
    abilities = frozenset(Ability)
    may_give_ids = True

    def __init__(self, spec: ModelSpec, setting: Setting) -> None:
        require_own_args(spec.server_args)
        self.concurrency = spec.concurrency or _SLOTS
        timeout = spec.timeout if "timeout" in spec.model_fields_set else _TIMEOUT
        known = {"engine": "llama.cpp", "concurrency": self.concurrency, "timeout": timeout}
        super().__init__(spec.model_copy(update=known), setting)
        self.files = GgufFiles(spec.source, spec.server_args, setting.root)
        # It is never asked, and knows what llama.cpp refuses.
        self._as_server = server.ServerBackend(self.spec, setting)

    @staticmethod
    def serves(spec: ModelSpec) -> bool:
        return is_gguf(spec.source) and not spec.endpoint

    @staticmethod
    def is_hashed(spec: ModelSpec) -> bool:
        return True

    @cached_property
    def identity(self) -> dict[str, Any]:
        model = {"gguf": self.files.weights_digest, "server_args": self.files.settings_digest}
        return self._as_server.identity | {"model": model}

    @property
    def draws_identity(self) -> dict[str, Any]:
        load = {"concurrency": self.concurrency}  # llama.cpp's replies change with its batches
        return {name: self.identity[name] for name in ("model", "extra_body")} | load

    def state(self) -> ModelState:
        snapshot, settings = self.files.snapshot, self.files.settings_digest
        return replace(super().state(), checkpoint=snapshot, settings=settings)

    def require_unchanged(self) -> None:
        self.files.require_untouched()

    def check_decoder(self, decoder: Decoder) -> str:
        return self._as_server.check_decoder(decoder)

    def check_params(self, prompt: Prompt, params: Params, decoder: Decoder) -> None:
        self._as_server.check_params(prompt, params, decoder)

    def check_provenance(self, provenance: Mapping[str, Any]) -> list[str]:
        return self._as_server.check_provenance(provenance)

    def generate(self, batch: Batch) -> Iterator[tuple[Request, Generation]]:
        running = self.loaded(beside_another=batch.takes_turns)
        with self.watched(running):
            for name, (prompt, params) in batch.prompts.items():
                running.require_whole(name, prompt, params.get("tools"))
            for request, reply in running.client.generate(batch):
                yield request, reply._replace(provenance=self.described(reply.provenance))

    def decisions(self) -> _Running:
        return self.loaded()

    def described(self, provenance: Mapping[str, Any]) -> dict[str, Any]:
        """The weights are mapped from their file, so nothing is stored once that has changed."""
        self.files.require_untouched()
        of_this_start = ("revision", "served_model", "address")
        kept = {name: value for name, value in provenance.items() if name not in of_this_start}
        file = {"source": self.spec.source, "weights_sha256": self.files.weights_digest}
        return kept | file | {"server_args": self.spec.server_args}

    @contextmanager
    def watched(self, running: _Running) -> Iterator[None]:
        """Stop the server after any error. If it has died, that is the error to report."""
        try:
            yield
        except BaseException as error:
            try:
                if isinstance(error, EvidenceError):
                    running.server.require_alive(_SECONDS_TO_DIE)
            finally:
                self.unload()
            raise

    def fits_in_free_memory(self) -> bool:
        """llama.cpp maps its weights, and fits itself to the GPU memory that is left."""
        return True

    def _load(self) -> _Running:
        running = _Running(self)
        current_run().cleanups.callback(self.unload)  # also a model that a test built
        return running

    def unload(self) -> None:
        if self._loaded is not None:
            self._loaded.server.stop()
        super().unload()
