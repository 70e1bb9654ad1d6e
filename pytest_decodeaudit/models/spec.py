"""How a model is declared."""

from __future__ import annotations

import os
from datetime import date, datetime
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from ..common.digests import digest
from ..decoders.dialects import OllamaRunner, ServerEngine
from ..errors import InputError

_DEFAULT_DATE = "2026-01-01"
# The connections that the OpenAI client keeps open at most.
_MAX_CONCURRENCY = 1000


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, hide_input_in_errors=True
    )


def explain(error: ValidationError, place: str) -> InputError:
    lines = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "unknown key; check its spelling in the manual's reference"
        parts = (str(part) for part in problem["loc"] if not str(part).startswith("<"))
        lines.append(f"{'.'.join([place, *parts])}: {message}.")
    return InputError("\n".join(lines))


def endpoint_at(url: str) -> str:
    """A server's address as people type it, which is often without /v1."""
    address = url.rstrip("/")
    return address if urlsplit(address).path else f"{address}/v1"


def address_of(url: str) -> str:
    """All of a URL that may be shown or stored. Some gateways take a key in the path."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class ModelSpec(Strict):
    """Every backend's keys. `backends.parse_spec` checks that they fit one backend."""

    source: str = ""
    revision: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    device: str | None = None
    chat: bool | None = None
    template_options: dict[str, Any] = {}
    trust_remote_code: bool = False
    attention: Literal["sdpa", "eager"] | None = None
    share_prefixes: bool = True
    lora: str | None = Field(None, min_length=1)
    lora_revision: str | None = None
    response_template: str | dict[str, Any] | None = None  # or its JSON file

    server_args: list[str] = []

    adapter: str | None = None

    endpoint: str | None = Field(None, repr=False)
    readout: Literal["logprobs", "stated", "final"] = "logprobs"
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    top_logprobs: int = Field(20, ge=1)
    max_tokens: int = Field(512, ge=1)
    extra_body: dict[str, Any] = Field({}, repr=False)
    timeout: float = Field(120, gt=0)
    retries: int = Field(5, ge=0)
    engine: ServerEngine | None = None
    runner: OllamaRunner | None = None
    reference: str | None = Field(None, min_length=1)
    concurrency: int | None = Field(None, ge=1, le=_MAX_CONCURRENCY)
    answers_as: str | None = Field(None, min_length=1)
    thoughts: Literal["shown", "hidden"] | None = None

    @property
    def address(self) -> str:
        return address_of(self.endpoint or "")

    @property
    def obeys_seeds(self) -> bool:
        """SGLang ignores them under speculative decoding, and OpenAI promises nothing."""
        return self.engine in ("vllm", "llama.cpp")

    @property
    def deployment(self) -> str:
        """Equal for one model of one server, whatever its `revision`."""
        return digest([str(self.endpoint).rstrip("/"), self.source])

    @property
    def local_settings(self) -> dict[str, Any]:
        """What changes a local model's answers, beside its files."""
        return self.model_dump(include={"dtype", "chat", "template_options"})

    @property
    def template_date(self) -> datetime:
        """What a chat template's clock shows."""
        return datetime.fromisoformat(self.template_options.get("strftime_now", _DEFAULT_DATE))

    def is_twin_of(self, other: ModelSpec) -> bool:
        """Whether two servers would be sent the same requests, and so share their evidence."""
        same = all(getattr(self, n) == getattr(other, n) for n in ("source", "revision", "readout"))
        elsewhere = (self.endpoint, self.api_key_env) != (other.endpoint, other.api_key_env)
        return bool(self.endpoint and other.endpoint) and same and elsewhere

    @field_validator("lora", "reference", "response_template", mode="before")
    @classmethod
    def _path_as_text(cls, path: Any) -> Any:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @field_validator("server_args", mode="before")
    @classmethod
    def _each_as_text(cls, words: Any) -> Any:
        if not isinstance(words, list | tuple):
            raise ValueError('give a list of words, such as ["--ctx-size", "4096"]')
        return [
            str(one) if type(one) in (int, float) or isinstance(one, os.PathLike) else one
            for one in words
        ]

    @field_validator("engine", mode="before")
    @classmethod
    def _in_lower_case(cls, engine: Any) -> Any:
        return engine.strip().lower() if isinstance(engine, str) else engine

    @field_validator("template_options")
    @classmethod
    def _dates_as_text(cls, options: dict[str, Any]) -> dict[str, Any]:
        """TOML has dates, and the JSON of a key has none."""
        options = {k: v.isoformat() if isinstance(v, date) else v for k, v in options.items()}
        try:
            datetime.fromisoformat(options.get("strftime_now", _DEFAULT_DATE))
        except (TypeError, ValueError):
            raise ValueError(f'strftime_now must be a date such as "{_DEFAULT_DATE}"') from None
        return options

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.lora_revision and not self.lora:
            raise ValueError("`lora_revision` needs `lora`")
        if self.runner and self.engine != "ollama":
            raise ValueError('`runner` needs engine = "ollama"')
        url = urlsplit(self.endpoint or "http://unused")
        if url.scheme not in ("http", "https") or "@" in url.netloc or url.query:
            raise ValueError(
                "`endpoint` must be a plain http or https URL. For a key, name its variable in "
                "`api_key_env`"
            )
        return self
