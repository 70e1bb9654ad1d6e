"""JSON Schemas, as a tool's parameters or a `response_format` hold them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ..common.digests import digest
from ..errors import CannotJudge, InputError

Schema = Mapping[str, Any]

_ANY_OBJECT = {"type": "object"}
# A schema without any of these would be met by every reply.
_DEFINING = ("type", "properties", "items", "enum", "const", "$ref", "anyOf", "oneOf", "allOf")


def require_valid(schema: Any, place: str) -> None:
    if not isinstance(schema, Mapping):
        raise InputError(f"{place} must be a JSON Schema, which is an object; got {schema!r:.80}.")
    try:
        _validator(json.dumps(schema))
    except (ValueError, TypeError) as error:
        raise InputError(f"{place} is no valid JSON Schema: {error}.") from None
    if schema.keys().isdisjoint(_DEFINING):
        raise InputError(
            f"{place} has no `type`, so any JSON would fit it. Give the schema itself, as in "
            '{"type": "object", "properties": {...}}.'
        )


def fits(value: Any, schema: Schema) -> bool:
    try:
        return bool(_validator(json.dumps(schema)).is_valid(value))
    except RecursionError:
        raise CannotJudge("Its JSON is nested too deeply to check.") from None


@lru_cache(maxsize=4096)
def _validator(text: str) -> Any:
    """It fetches nothing, so every `$ref` must lie within the schema."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    schema = json.loads(text)
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        where = "/".join(map(str, error.absolute_path))
        raise ValueError(f"at `{where}`, {error.message:.200}") from None
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for part in subschemas(schema):
        try:
            resolver.lookup(part.get("$ref", "#"))
        except Unresolvable:
            raise ValueError(f"its `$ref` to {part['$ref']:.100} leads outside it") from None
    return kind(schema, registry=Registry())


def subschemas(schema: Any) -> list[Schema]:
    """The schema and all within it. A property that is named like a keyword is no keyword."""
    from referencing.jsonschema import DRAFT202012

    found, waiting = [], [schema]
    while waiting:
        if isinstance(part := waiting.pop(), list):  # `items`, before the draft of 2020
            waiting += part
        elif isinstance(part, Mapping):
            found.append(part)
            waiting += DRAFT202012.subresources_of(part)
    return found


def checked_format(value: Any, place: str) -> dict[str, Any] | None:
    """OpenAI's whole `response_format`, from that or from a bare schema. None for plain text."""
    if not isinstance(value, Mapping):
        raise InputError(f"{place} must be a JSON Schema or a response_format; got {value!r:.80}.")
    if (kind := value.get("type")) == "text":
        return None
    if kind == "json_object":
        if len(value) > 1:
            raise InputError(f'{place}: "json_object" takes nothing more. Use "json_schema".')
        return dict(value)
    named = value.get("json_schema") if kind == "json_schema" else None
    if kind != "json_schema":
        named = {"name": "response", "schema": value, "strict": True}
    if not isinstance(named, Mapping) or "schema" not in named:
        raise InputError(f"{place} must hold its schema under `json_schema`, as `schema`.")
    require_valid(named["schema"], place)
    return {"type": "json_schema", "json_schema": {"name": "response", **named}}


def schema_of(response_format: Mapping[str, Any]) -> Schema:
    """Of a format that `checked_format` gave."""
    schema: Schema = response_format.get("json_schema", {}).get("schema", _ANY_OBJECT)
    return schema


def describe_format(response_format: Mapping[str, Any]) -> str:
    """For a report, which tells schemas apart by a digest."""
    if "json_schema" not in response_format:
        return "any JSON object (json_object)"
    schema = schema_of(response_format)
    name = schema.get("title") or response_format["json_schema"]["name"]
    return f"the JSON schema {name!r:.60} ({digest(schema)[:8]})"
