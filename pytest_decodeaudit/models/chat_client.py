"""The one client of OpenAI-compatible servers. Each exchange is saved as it ends."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from ..common.origin import merge_provenance
from ..errors import EvidenceError, InputError
from ..store.files import Record
from .backend import Setting
from .spec import ModelSpec

UNKNOWN = "unknown"


class ChatClient:
    def __init__(self, spec: ModelSpec, setting: Setting) -> None:
        self.spec, self.setting = spec, setting
        self._provenances: list[dict[str, Any]] = []

    def provenance(self) -> dict[str, Any]:
        return merge_provenance(self._provenances)

    def forget_provenance(self) -> None:
        self._provenances.clear()

    def exchange(self, body: dict[str, Any], check: Callable[[Any], None]) -> Any:
        """The first choice of the reply. `check` raises for one that must not be saved."""
        store = self.setting.store
        key = {"revision": self.spec.revision, "request": body, **self.setting.twin_key}
        path = store.path(self.setting.folder_name, "exchange", key, ".json")
        path = path.parent / "exchanges" / path.name
        record = store.find(path, "exchange", key)
        if record is None:
            if store.offline:
                raise EvidenceError(
                    f"No saved exchange has this request body ({path}), so the prompt or a setting "
                    "changed. Run once without --audit-offline to ask the server."
                )
            choice, server = self._request(body, check)
            provenance = {
                "server": server,
                "recorded": datetime.now(UTC).date().isoformat(),
                # Without the path, in which some gateways take a key.
                "address": urlsplit(str(self.spec.endpoint)).netloc,
            }
            record = Record("exchange", key, provenance, store.run, choice)
            record.write(path)
        unknown = {"recorded": UNKNOWN, "address": UNKNOWN}
        self._provenances.append({**unknown, **record.provenance, "run": record.run})
        return record.content

    @cached_property
    def _key(self) -> str:
        name = self.spec.api_key_env
        if name and not os.environ.get(name):
            raise InputError(
                "The variable that api_key_env names is not set. Export the key there."
            )
        return os.environ[name] if name else ""

    @cached_property
    def _client(self) -> Any:
        try:
            import openai
        except ImportError:
            raise EvidenceError('Endpoints need pytest-decodeaudit with "[endpoint]".') from None
        spec = self.spec
        # With no key given, the client would send OPENAI_API_KEY to whatever server this is.
        return openai.OpenAI(
            base_url=spec.endpoint,
            api_key=self._key or "none",
            timeout=spec.timeout,
            max_retries=spec.retries,
        )

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text

    def _request(self, body: dict[str, Any], check: Callable[[Any], None]) -> tuple[Any, str]:
        __tracebackhide__ = True
        create = self._client.chat.completions.with_raw_response.create
        try:
            answer = json.loads(
                create(model=body["model"], messages=body["messages"], extra_body=body).content
            )
            choice = json.loads(self._redact(json.dumps(answer["choices"][0])))
            check(choice)
        except EvidenceError:
            raise
        except Exception as error:
            raise EvidenceError(
                f"{self.spec.endpoint} gave no answer: {self._redact(repr(error)):.300}. Finished "
                "exchanges are saved. Check the server, then run again to resume."
            ) from None
        return choice, self._redact(str(answer.get("system_fingerprint") or "unknown"))
