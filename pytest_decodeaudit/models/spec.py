"""How a model is declared."""

from __future__ import annotations

from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, model_validator

REFERENCE_ADAPTERS = ("uniform", "first")
_OPTIONS = {
    "transformers": {
        *("source", "revision", "dtype", "device", "chat", "template_options"),
        *("trust_remote_code", "attention", "share_prefixes"),
    },
    "adapter": {"adapter", "revision", "device"},
    "endpoint": {
        *("endpoint", "source", "revision", "readout", "api_key_env", "top_logprobs"),
        *("max_tokens", "extra_body", "timeout", "retries"),
    },
}


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class ModelSpec(Strict):
    source: str = ""
    revision: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    device: str | None = None
    chat: bool | None = None
    template_options: dict[str, Any] = {}
    trust_remote_code: bool = False
    attention: Literal["sdpa", "eager"] | None = None
    share_prefixes: bool = True

    adapter: str | None = None

    endpoint: str | None = None
    readout: Literal["logprobs", "stated", "final"] = "logprobs"
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    top_logprobs: int = Field(20, ge=1)
    max_tokens: int = Field(512, ge=1)
    extra_body: dict[str, Any] = {}
    timeout: float = Field(120, gt=0)
    retries: int = Field(5, ge=0)

    @property
    def kind(self) -> str:
        return "adapter" if self.adapter else "endpoint" if self.endpoint else "transformers"

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if stray := sorted(self.model_fields_set - _OPTIONS[self.kind]):
            raise ValueError(f"{', '.join(stray)} does not apply to a model run by {self.kind}")
        if not (self.source or self.adapter):
            raise ValueError("give `source`: a hub name, a folder, or an endpoint's model name")
        if self.kind != "transformers" and not (
            self.revision or self.adapter in REFERENCE_ADAPTERS
        ):
            raise ValueError(
                f"give `revision`, and change it whenever the weights behind this {self.kind} "
                "do. They cannot be seen from here, and old evidence would stand for them"
            )
        url = urlsplit(self.endpoint or "http://unused")
        if url.scheme not in ("http", "https") or "@" in url.netloc or url.query:
            raise ValueError(
                "`endpoint` must be a plain http or https URL. For a key, name its variable in "
                "`api_key_env`"
            )
        return self
