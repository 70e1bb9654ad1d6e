"""What a request holds beside its prompt: the tools on offer, or the format of the reply.

They have the names and the shapes of OpenAI's chat completions.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..common.columns import is_blank, parse_cell
from ..common.rows import Fields, Params, Prompt, Row
from ..errors import InputError
from .calls import as_json, from_cell
from .schemas import checked_format, require_valid

NAMES = ("tools", "tool_choice", "parallel_tool_calls", "response_format")
_TOOL = '{"type": "function", "function": {"name": ..., "parameters": ...}}'
_IF_NOT_MEANT = "If that column is no part of the request, rename it."


def task_params(given: Params, place: str) -> Params:
    """Check those that a task gives every row."""
    params = {name: _CHECKS[name](given[name], f"{place}: `{name}`") for name in given}
    if empty := [name for name in given if not given[name]]:
        raise InputError(f"{place}: `{empty[0]}` is empty. Fill it, or leave it out.")
    return params


def row_params(fields: Fields, of_task: Params, place: str) -> Params:
    """The task's, each replaced by the row's field of that name unless that is blank."""
    own = {name: cell for name in NAMES if (cell := _cell(fields, name)) is not None}
    try:
        params = {**of_task, **{name: _CHECKS[name](own[name], f"`{name}`") for name in own}}
    except InputError as error:
        raise InputError(f"{place}: {error} {_IF_NOT_MEANT}") from None
    offered = [tool["function"]["name"] for tool in params.get("tools", ())]
    if (forced := forced_tool(params)) is not None and not (
        forced in offered or (offered and not forced)
    ):
        raise InputError(f"{place}: its `tool_choice` asks for a tool that is not on offer.")
    kept = NAMES if offered else ["response_format"]
    return {name: params[name] for name in kept if params.get(name) is not None}


def _cell(fields: Fields, name: str) -> Any:
    """A logged request may be nested, as body.messages and body.tools are."""
    parents = (f"{one.rpartition('.')[0]}." for one in fields.in_prompt if "." in one)
    for path in (parent + name for parent in (*parents, "")):
        cell = fields.written.get(path)
        # As a tool_choice, "none" is a value and no blank.
        is_given = not is_blank(cell) or (name == "tool_choice" and cell == "none")
        if is_given and not fields.is_in_prompt(path):
            return from_cell(cell)
    return None


def _checked_tools(tools: Any, place: str) -> list[dict[str, Any]]:
    if not isinstance(tools, list | tuple):
        raise InputError(f"{place} must be a list of tools, each {_TOOL}; got {tools!r:.80}.")
    names = set()
    for number, tool in enumerate(tools, 1):
        function = tool.get("function") if isinstance(tool, Mapping) else None
        name = function.get("name") if isinstance(function, Mapping) else None
        if not (name and isinstance(name, str) and tool.get("type") == "function"):
            raise InputError(f"{place}: tool {number} must be {_TOOL}; got {tool!r:.80}.")
        if name in names:
            raise InputError(f"{place} has two tools named {name:.80}. Rename one.")
        names.add(name)
        require_valid(parameters_of(tool), f"{place}: the `parameters` of {name:.80}")
    return list(tools)


def _checked_choice(choice: Any, place: str) -> Any:
    function = choice.get("function") if isinstance(choice, Mapping) else None
    if isinstance(function, Mapping) and function.get("name") and choice.get("type") == "function":
        return choice
    if (word := str(choice).strip().lower()) in ("auto", "none", "required"):
        return word
    raise InputError(
        f'{place} must be "auto", "none", "required" or {{"type": "function", "function": '
        f'{{"name": ...}}}}; got {choice!r:.80}.'
    )


def _checked_switch(switch: Any, place: str) -> bool:
    if (value := parse_cell(switch)) not in (True, False):
        raise InputError(f"{place} must be true or false; got {switch!r:.80}.")
    return bool(value)


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "tools": _checked_tools,
    "tool_choice": _checked_choice,
    "parallel_tool_calls": _checked_switch,
    "response_format": lambda value, place: checked_format(value, place) if value else None,
}


def parameters_of(tool: Mapping[str, Any]) -> Any:
    return tool["function"].get("parameters") or {"type": "object"}


def forced_tool(params: Params) -> str | None:
    """The tool that `tool_choice` names, "" if it requires any, and otherwise None."""
    choice = params.get("tool_choice")
    if isinstance(choice, Mapping):
        return str(choice["function"]["name"])
    return "" if choice == "required" else None


def param_of(row: Row, name: str) -> Any:
    """What the row was asked with, or None. A table's line has it among its fields."""
    if name in row.params or (cell := _cell(row.fields, name)) is None:
        return row.params.get(name)
    return _CHECKS[name](cell, f"its `{name}`")


def keyed(prompt: Prompt, params: Params) -> Any:
    """What identifies a request. As text, since the order of a schema's keys changes replies."""
    return [prompt, as_json(params)] if params else prompt
