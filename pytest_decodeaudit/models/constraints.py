"""What a local model cannot obey of a request's tools and `response_format`.

It needs no xgrammar, so that a plan and a cached audit refuse the same as a recording.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from ..common.rows import Params
from ..decoders.decoder import Decoder
from ..errors import InputError
from ..sources.params import forced_tool
from ..sources.schemas import Schema, fits, schema_of, subschemas

_ON_A_SERVER = "Audit it on its server, or as a GGUF file."
# xgrammar 0.2.9 ignores these, some with a warning and some without.
_IGNORED = (
    "not",
    "if",
    "contains",
    "dependentRequired",
    "dependentSchemas",
    "dependencies",
    "$dynamicRef",
)
_RANGE = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LENGTH = ("minLength", "maxLength")
_NEED_A_TYPE = (
    *_RANGE,
    *_LENGTH,
    "pattern",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
)
_STRUCTURE = (
    "properties",
    "required",
    "additionalProperties",
    "items",
    "prefixItems",
    "enum",
    "const",
)
# It follows the first of these that it finds, and nothing else in that schema.
_ALONE = ("$ref", "anyOf", "oneOf", "allOf")
_LARGEST_MULTIPLE = 1024
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


@cache
def mask_version() -> str | None:
    """Masks differ from version to version, so draws are only those of the one installed."""
    try:
        return f"xgrammar {version('xgrammar')}"
    except PackageNotFoundError:
        return None


def require_obeyed(params: Params, decoder: Decoder) -> None:
    tools, response_format = params.get("tools", ()), params.get("response_format")
    if forced_tool(params) is not None:
        raise InputError(
            f"its `tool_choice` forces a call, which no local draw obeys. {_ON_A_SERVER}"
        )
    if any(tool["function"].get("strict") for tool in tools):
        raise InputError(f"it has a `strict` tool, which no local draw obeys. {_ON_A_SERVER}")
    if tools and response_format:
        raise InputError(
            f"it has both `tools` and a `response_format`, which engines combine in different "
            f"ways. {_ON_A_SERVER}"
        )
    if response_format and decoder.engine == "llama.cpp":
        raise InputError(
            f"it has a `response_format`, which {decoder} would apply with a grammar and an order "
            "of its own. Audit the GGUF file: give it as the model's `source`."
        )
    parts = subschemas(schema_of(response_format)) if response_format else []
    if keyword := next((one for part in parts for one in _unenforced(part)), None):
        raise InputError(
            f"the mask cannot enforce {keyword} in its `response_format`. Take that out, and check "
            "it by giving the whole schema to fits_schema."
        )


def _unenforced(schema: Schema) -> Iterator[str]:
    def present(*keywords: str) -> list[str]:
        return [keyword for keyword in keywords if keyword in schema]

    yield from (f"`{keyword}`" for keyword in present(*_IGNORED))
    if schema.get("uniqueItems"):
        yield "`uniqueItems`"
    if len(present("properties", "patternProperties")) > 1:
        yield "`patternProperties` beside `properties`"
    if len(schema.get("allOf", ())) > 1:
        yield "an `allOf` of several schemas"
    if "oneOf" in schema and not ("discriminator" in schema or _have_own_types(schema["oneOf"])):
        yield "a `oneOf` whose schemas may overlap (use `anyOf`)"
    if (step := schema.get("multipleOf")) is not None:
        is_plain = schema.get("type") == "integer" and step in range(1, _LARGEST_MULTIPLE + 1)
        if not is_plain or present(*_RANGE):
            yield "this `multipleOf`"
    if _LOOKAROUND.search(schema.get("pattern", "")):
        yield "a lookaround in `pattern`"
    for first in present("format", "pattern")[:1]:
        yield from (f"`{k}` beside `{first}`" for k in present("pattern", *_LENGTH) if k != first)
    for first in present(*_ALONE)[:1]:
        others = present(*_ALONE, *_NEED_A_TYPE, *_STRUCTURE, "type")
        yield from (f"`{keyword}` beside `{first}`" for keyword in others if keyword != first)
    if present("enum", "const"):
        members = schema.get("enum", [schema.get("const")])
        if "$ref" not in str(schema) and not all(fits(member, schema) for member in members):
            yield "the rest of a schema beside `enum` or `const`"
    elif not present("type", "properties", "items"):
        yield from (f"`{keyword}` without a `type`" for keyword in present(*_NEED_A_TYPE))
    if not {*schema.get("required", ())} <= {*schema.get("properties", ())}:
        yield "`required` for a name that is not among the `properties`"


def _have_own_types(branches: list[Schema]) -> bool:
    types = [branch.get("type") if isinstance(branch, dict) else None for branch in branches]
    names = ["number" if one == "integer" else one for one in types]
    return all(isinstance(name, str) for name in names) and len({*names}) == len(names)
