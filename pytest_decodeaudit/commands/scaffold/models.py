"""Turn a hub name, a folder or a URL into the settings of a model."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from secrets import token_hex

from ...decoders.decoder import SERVER
from ...errors import EvidenceError, InputError
from ...evidence.model import Model
from ...models.checkpoint import Checkpoint
from ...models.connection import Connection, Unavailable
from ...models.gguf_files import GgufFiles, is_gguf
from ...models.llama_server import PROGRAM
from ...models.request import Request
from ...models.server_completions import ServerCompletions
from ...models.server_replies import OtherModel
from ...models.spec import ModelSpec, address_of, endpoint_at

# By the `owned_by` of a server's models. Only these run the decoders that init declares.
_ENGINES = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
_LISTED = 10


@dataclass(frozen=True)
class FoundModel:
    settings: dict[str, str]
    is_chat: bool
    notes: list[str] = field(default_factory=list)

    @property
    def is_server(self) -> bool:
        return "endpoint" in self.settings

    @property
    def has_logits(self) -> bool:
        return not (self.is_server or is_gguf(self.settings["source"]))


def find_model(
    source: str, revision: str | None, name: str | None, flag: str, api_key_env: str | None = None
) -> FoundModel:
    """`name` is that of a server's model, which the user gives with `flag`."""
    if "://" in source:
        return _server(endpoint_at(source), revision or _new_revision(), name, flag, api_key_env)
    if source.endswith(".py"):
        raise InputError(
            f'init takes no adapter. Declare it as models.candidate = {{ adapter = "{source}", '
            'revision = "1" } under [tool.decodeaudit].'
        )
    if name or api_key_env:
        given = flag if name else "--api-key-env"
        start = source.partition("/")[0]  # the rest may hold a key
        raise InputError(f"{given} is for a server, and {start} is no URL. Start it with http://.")
    if is_gguf(source):
        if revision:
            raise InputError(f"{source} is known by its hash, so it takes no revision.")
        notes = [] if shutil.which(PROGRAM) else [f"The gate will need {PROGRAM} on PATH."]
        is_chat = GgufFiles(source, [], Path.cwd()).has_chat_template()
        return FoundModel({"source": source}, is_chat, notes)
    checkpoint = Checkpoint(source, revision, Path.cwd(), offline=False)
    settings = {"source": source}
    if commit := checkpoint.identity.get("commit"):
        settings["revision"] = commit
    return FoundModel(settings, checkpoint.has_chat_template())


def _new_revision() -> str:
    """A revision that no earlier project used, since it is part of the cache key."""
    return f"{date.today()}-{token_hex(3)}"


def _server(
    endpoint: str, revision: str, name: str | None, flag: str, api_key_env: str | None
) -> FoundModel:
    spec = Model("any", endpoint=endpoint, revision=revision, api_key_env=api_key_env).spec
    address, notes = address_of(endpoint), []
    try:
        owners = Connection(spec).listed_models()
    except Unavailable as error:
        if name is None:
            raise InputError(
                f"{error} Check the address, give a key's variable with --api-key-env, or name "
                f"the model with {flag}."
            ) from None
        owners, notes = {}, [str(error)]
    offered = ", ".join(list(owners)[:_LISTED]) or "none"
    if name is None and len(owners) != 1:
        raise InputError(f"Name one of the models of {address} with {flag}. It lists: {offered}.")
    name = name or next(iter(owners))
    if owners and name not in owners:
        notes.append(f"{address} does not list {name}, and may run another. It lists: {offered}.")
    settings = {"endpoint": endpoint, "source": name, "revision": revision}
    if engine := _ENGINES.get(owners.get(name) or next(iter(owners.values()), "")):
        settings["engine"] = engine
    if api_key_env:
        settings["api_key_env"] = api_key_env
    try:
        _ask_for_a_token(spec.model_copy(update={"source": name, "retries": 0}))
    except OtherModel as other:
        settings["answers_as"] = other.served or name
        notes.append(f"{address} answers as {other.served}. Check that this is the model to audit.")
    except EvidenceError as error:
        notes.append(f"`answers_as` was left out, and the gate will say if it is needed. {error}")
    return FoundModel(settings, is_chat=True, notes=notes)


def _ask_for_a_token(spec: ModelSpec) -> None:
    """Request one token, since only a reply shows the name under which a server answers."""
    request = Request([{"role": "user", "content": "Hello"}], SERVER, 0, 1)
    ServerCompletions(spec).complete(request)
