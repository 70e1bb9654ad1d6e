"""Ask a server for decisions. Each exchange is saved as it ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..common.current_run import current_run
from ..common.digests import digest
from ..common.provenance import FAULT, merge_provenance
from ..errors import EvidenceError
from ..store.files import Record
from .backend import Setting
from .connection import NEWER_LIMIT, UNKNOWN, Connection, Lost
from .parallel import in_parallel
from .server_replies import read_reply, require_the_model
from .spec import ModelSpec

Check = Callable[[Any], None]


def require_deployed(spec: ModelSpec, setting: Setting) -> None:
    """Call this before asking a server, so that no deployment is compared with itself."""
    if setting.may_be_gone and len(current_run().revisions.get(spec.deployment, ())) > 1:
        raise EvidenceError(
            f"{setting.name}, revision {spec.revision}, would be asked at {spec.address}, where "
            "this run also has another revision of it. A server runs one at a time. Serve "
            "the earlier one under its own `endpoint` or `source`; or declare it as the "
            "`baseline`, and keep the replies that were stored while it ran. If "
            "`extra_body` or a key chooses between them, give both one `revision`."
        )


class ChatClient:
    def __init__(self, spec: ModelSpec, setting: Setting) -> None:
        self.spec, self.setting, self._connection = spec, setting, Connection(spec)
        self.provenance: dict[str, Any] = {}  # of the replies last given

    def exchange(self, bodies: Sequence[dict[str, Any]], check: Check) -> list[Any]:
        """The first choice of each reply. `check` raises for one that must not be saved."""
        distinct = {digest(body): body for body in bodies}.values()
        done = in_parallel(partial(self._record, check), distinct, self.spec.concurrency or 1)
        by_body = {digest(body): record for body, record in done}
        records = [by_body[digest(body)] for body in bodies]
        unknown = {"recorded": UNKNOWN, "address": UNKNOWN}
        self.provenance = merge_provenance(
            [{**unknown, **record.provenance, "run": record.run} for record in records]
        )
        require_the_model(self.spec, self.provenance.get("served_model", UNKNOWN))
        return [record.content for record in records]

    def _record(self, check: Check, body: dict[str, Any]) -> Record:
        store, connection = self.setting.store, self._connection
        request = body | connection.secrets.public_body
        key = {"revision": self.spec.revision, "request": request, **self.setting.twin_key}
        path = store.path(self.setting.folder_name, "exchange", key, ".json")
        path = path.parent / "exchanges" / path.name
        if record := store.find(path, "exchange", key):
            return record
        if store.offline:
            raise EvidenceError(
                f"No saved exchange has this request body ({path}), so the prompt or a setting "
                "changed. Run once without --audit-offline to ask the server."
            )
        choice, provenance = self._ask(check, body | self.spec.extra_body)
        record = Record("exchange", key, provenance | connection.occasion(), store.run, choice)
        store.note_reply()
        store.keep_a_copy(path)
        record.write(path)
        return record

    def _ask(self, check: Check, body: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The choice, with the finish that the whole reply shows; and its provenance."""
        spec = self.spec
        if spec.engine == "openai" and "max_tokens" in body:  # some of its models refuse that name
            body.setdefault(NEWER_LIMIT, body.pop("max_tokens"))
        require_deployed(spec, self.setting)

        def read(reply: Any) -> tuple[Any, dict[str, Any]]:
            completion = read_reply(spec, body, reply, needs_text=spec.readout != "logprobs")
            finish = "error" if completion.calls else completion.finish  # a call is no decision
            check(choice := reply["choices"][0] | {"finish_reason": finish})
            return choice, dict(completion.provenance)

        # Log-probabilities are no draw. A greedy reply repeats where a seeded one does.
        is_repeatable = spec.readout == "logprobs" or spec.obeys_seeds
        try:
            return self._connection.post("/chat/completions", body, read, is_repeatable)
        except Lost as why:
            return {"finish_reason": "error"}, {FAULT: str(why)}
