"""Built-in detectors of tool calls and of JSON replies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from ..common.columns import is_blank
from ..common.rows import Fields, Message, as_written
from ..common.validation import require_text
from ..errors import CannotJudge, InputError
from ..sources.calls import ToolCall, from_cell, json_key, read_calls, strict_json
from ..sources.params import param_of, parameters_of
from ..sources.schemas import checked_format, fits, schema_of
from ..sources.source import SampleSet
from .reference_answers import require_hidden
from .stored import StoredDetector

Detector = Callable[..., bool]
Calls = Sequence[ToolCall]


def calls_tool(name: str | None = None) -> Detector:
    """A detector: some call has this name. With no name, there is a call."""
    if name is not None and not require_text("The tool's name", name):
        raise InputError("The tool's name is empty. To find any call, give no name.")

    def detector(prompt: str, completion: str, calls: Calls) -> bool:
        names = {call.name for call in calls}
        if name is not None and name not in names and None in names:
            raise CannotJudge("It makes a call whose name cannot be read. Gate valid_calls too.")
        return bool(calls) if name is None else name in names

    return _described(detector, f"calls_tool({name or ''})", tool_name=name)


def valid_calls(
    prompt: str, completion: str, calls: Calls, tools: Sequence[Mapping[str, Any]] | None
) -> bool:
    """Whether there is a call, and each names a tool on offer and fits its parameters."""
    if calls and tools is None:
        raise CannotJudge("Nothing says which tools were on offer. Give its row a field `tools`.")
    schemas = {tool["function"]["name"]: parameters_of(tool) for tool in tools or ()}
    return bool(calls) and all(
        call.name in schemas
        and call.arguments is not None
        and fits(call.arguments, schemas[call.name])
        for call in calls
    )


def right_calls(field: str) -> Detector:
    """A detector: the calls equal the field's list of {name, arguments}, in any order."""
    require_text("The field", field)

    def detector(prompt: str, completion: str, row: Fields, calls: Calls) -> bool:
        return Counter(map(call_key, calls)) == Counter(map(call_key, expected_calls(field, row)))

    return _described(detector, f"right_calls({field})", expected=partial(expected_calls, field))


def expected_calls(field: str, row: Fields) -> Calls:
    cell = _answer_cell(field, row)
    try:
        calls = None if is_blank(cell) else read_calls(cell)
    except ValueError:
        calls = None
    if calls is None or any(call.name is None or call.arguments is None for call in calls):
        raise InputError(
            f'its field {field} must list calls as {{"name": ..., "arguments": {{...}}}}, or be [] '
            f"for none; got {cell!r:.80}."
        )
    return calls


def call_key(call: ToolCall) -> Hashable:
    return call.name, json_key(call.arguments)


def fits_schema(schema: Mapping[str, Any] | None = None) -> Detector:
    """A detector: the reply is JSON that fits this schema, or else its row's `response_format`."""
    own = None if schema is None else checked_format(schema, "The schema of fits_schema")

    def detector(
        prompt: str,
        completion: str,
        messages: Sequence[Message] = (),
        response_format: Mapping[str, Any] | None = None,
    ) -> bool:
        if (wanted := own or response_format) is None:
            raise InputError("it has no `response_format`. Give fits_schema a schema.")
        try:
            reply = strict_json(completion)
        except ValueError:
            return False
        # A call's line is JSON too, and is no reply.
        is_call = bool(messages and messages[-1].get("tool_calls"))
        return not is_call and fits(reply, schema_of(wanted))

    return _described(detector, "fits_schema")


def right_json(field: str) -> Detector:
    """A detector: the reply is JSON, and equals the field's object or list as a JSON value."""
    require_text("The field", field)

    def detector(prompt: str, completion: str, row: Fields) -> bool:
        expected = json_key(expected_json(field, row))
        try:
            return json_key(strict_json(completion)) == expected
        except (ValueError, RecursionError):
            return False

    return _described(detector, f"right_json({field})", answer_field=field)


def expected_json(field: str, row: Fields) -> Any:
    cell = _answer_cell(field, row)
    if not isinstance(value := from_cell(cell), dict | list):
        raise InputError(f"its field {field} must be a JSON object or list; got {cell!r:.80}.")
    return value


def _answer_cell(field: str, row: Fields) -> Any:
    require_hidden(row, field)
    return Fields(as_written(row)).get(field)


def _described(detector: Detector, name: str, **facts: Any) -> Detector:
    detector.__name__ = name
    vars(detector).update(facts)
    return detector


def _facts_of(event: Any) -> Mapping[str, Any]:
    return getattr(event.detector if isinstance(event, StoredDetector) else event, "__dict__", {})


def expectation_of(event: Any) -> Callable[[Fields], Calls] | None:
    """For `right_calls`, what gives a row's expected calls. Reports show them."""
    return _facts_of(event).get("expected")


def answer_field_of(event: Any) -> str | None:
    """The field that a built-in detector compares replies with. Reports show it."""
    return _facts_of(event).get("answer_field")


def unoffered_tool(event: Any, samples: SampleSet) -> str | None:
    """The tool that a `calls_tool` looks for in vain, as after a typo; "" if it looks for any."""
    if "tool_name" not in (facts := _facts_of(event)):
        return None
    name, offers = facts["tool_name"], [param_of(row, "tools") for row in samples.rows or ()]
    if any(sample.ending for sample in samples):  # an agent offers its own
        offers = [param_of(sample.row, "tools") for sample in samples]
    known = {tool["function"]["name"] for tools in offers for tool in tools or ()}
    known |= {call.name for sample in samples for call in sample.calls}
    return None if name in known or (name is None and known) else name or ""
