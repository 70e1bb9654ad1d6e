"""Completions from an adapter's `complete(prompt, decoder, seed)`."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from ..common.privacy import unless_private
from ..errors import AuditError, EvidenceError
from ..sources.sample import Generation, finish_of
from .backend import Ability
from .remote import Order

_FIELDS = {"completion", "finish", "reasoning"}


def guess_abilities(adapter: Path, imported: Iterable[Path]) -> frozenset[Ability]:
    """From the source of an adapter and of the project's files that it imports, none being run."""
    own, others = list(_nodes([adapter])), list(_nodes(imported))
    defines = any(len(names) >= 3 for names in _parameters_of_complete(own))
    # Elsewhere, a client's own `complete` is common.
    defines |= any("decoder" in names for names in _parameters_of_complete(others))
    own_names = {*map(_bound_name, own)}
    borrows = "complete" in own_names and not _parameters_of_complete(own)
    if not (defines or borrows):
        return frozenset({Ability.DECISIONS})
    decides = "choice_probabilities" in own_names.union(map(_bound_name, others))
    if decides or (borrows and "create_agent" in own_names):
        return frozenset({Ability.DECISIONS, Ability.COMPLETIONS})
    return frozenset({Ability.COMPLETIONS})


def _nodes(files: Iterable[Path]) -> Iterator[ast.AST]:
    for path in files:
        with suppress(SyntaxError, ValueError, OSError):  # importing it will say so
            yield from ast.walk(ast.parse(path.read_bytes()))


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
            return name
        case ast.Attribute(attr=name, ctx=ast.Store()):
            return name
        case ast.alias(name=name, asname=alias):
            return alias or name
    return None


def _parameters_of_complete(nodes: Iterable[ast.AST]) -> list[list[str]]:
    found = (
        n.args
        for n in nodes
        if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef) and n.name == "complete"
    )
    # With *args it takes the three that it must.
    return [
        [one.arg for one in (*args.posonlyargs, *args.args)] + ["*"] * 3 * bool(args.vararg)
        for args in found
    ]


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
