"""The base of every record in a report."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, WithJsonSchema, model_validator

from ..common.escaping import encodable

# Strict JSON has no infinity, so one is written as text.
Number = Annotated[
    float,
    WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["Infinity", "-Infinity", "NaN"]}]}),
]


class Entry(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings", extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _spell_out_half_characters(cls, fields: Any) -> Any:
        return encodable(fields)
