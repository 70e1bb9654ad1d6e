"""Completions from an adapter's `complete(prompt, decoder, seed)`."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from ..errors import AuditError, EvidenceError
from .remote import Completion, Order

_FIELDS = {"completion", "finish", "reasoning"}


def defined_names(files: Iterable[Path]) -> set[str]:
    """The functions that the files define or import, found without running them."""
    names = set()
    for path in files:
        with suppress(SyntaxError, ValueError, OSError):  # importing it will say so
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef):
                    names.add(node.name)
                elif isinstance(node, ast.alias):
                    names.add(node.asname or node.name)
    return names


def call_complete(name: str, complete: Callable[..., Any], order: Order) -> Completion:
    declared = inspect.signature(complete).parameters
    offered = {"max_new_tokens": order.max_new_tokens, "stop": list(order.stop)}
    options = {option: value for option, value in offered.items() if option in declared}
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
    finish = fields.get("finish", "stop")
    is_text = isinstance(text, str | None) and isinstance(reasoning, str)
    has_our_fields = {"completion"} <= fields.keys() <= _FIELDS
    if not (is_text and has_our_fields and finish in ("stop", "length", "error")):
        raise EvidenceError(
            f"The adapter {name} gave {answer!r:.200}. Return the text; None for a reply that is "
            'missing or filtered; or a dict with "completion", and perhaps "reasoning" and '
            '"finish", which is "stop", "length" or "error".'
        )
    return Completion(text or "", "error" if text is None else finish, reasoning)
