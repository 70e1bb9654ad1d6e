"""Completions from an adapter's `complete(prompt, decoder, seed)`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from ..common.privacy import unless_private
from ..errors import AuditError, EvidenceError
from ..sources.sample import Generation, finish_of
from .remote import Order

_FIELDS = {"completion", "finish", "reasoning"}


def call_complete(name: str, complete: Callable[..., Any], order: Order) -> Generation:
    if inspect.iscoroutinefunction(complete):
        raise EvidenceError(
            f"The `complete` of the adapter {name} is async. Define a plain function, and set "
            "`concurrency` to have several calls run at once."
        )
    declared = inspect.signature(complete).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in declared.values())
    offered = {"max_new_tokens": order.max_new_tokens, "stop": list(order.stop)}
    options = {
        option: value for option, value in offered.items() if option in declared or takes_any
    }
    try:
        # A copy, since a pipeline may well append its reply to the messages.
        answer = complete(deepcopy(order.prompt), order.decoder, order.seed, **options)
    except Exception as error:
        raise AuditError(
            f"The adapter {name} raised {error!r:.300}. Finished draws are saved. Fix it, then run "
            "again to resume."
        ) from error
    fields = answer if isinstance(answer, Mapping) else {"completion": answer}
    text, reasoning = fields.get("completion"), fields.get("reasoning") or ""
    finish = finish_of(fields.get("finish", "stop"))
    is_text = isinstance(text, str | None) and isinstance(reasoning, str)
    has_our_fields = {"completion"} <= fields.keys() <= _FIELDS
    if not (is_text and has_our_fields):
        shown = unless_private(f"{answer!r:.200}")
        raise EvidenceError(
            f"The adapter {name} gave {shown}. Return the text; None for a reply that is "
            'missing or filtered; or a dict with "completion", and perhaps "reasoning" and '
            '"finish", such as "stop" or "length".'
        )
    return Generation(text or "", "error" if text is None else finish, reasoning)
