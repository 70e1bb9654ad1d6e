"""How a task puts its rows to a model: templates, few-shot examples, and what cannot be sent."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Formatter
from typing import Any

from ..common.columns import is_empty
from ..common.rows import Fields
from ..errors import InputError
from .tables import Table, Wanted, read_table

_NOT_SENT = {"functions": "Write them as `tools`, which replaced that field."}
_ONLY_FOR_PROMPTS = dict.fromkeys(("tools", "response_format"), "Only a `prompts` task sends it.")


class _FieldsOnly(Formatter):
    """In "{a.b}", b is a nested field, and never an attribute of a Python object."""

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        value = kwargs.get(field_name)
        if value is None or (isinstance(value, float) and math.isnan(value)):
            raise KeyError(field_name)
        return value, field_name


class Template:
    """A format string over a row's fields. `setting` is its key, for messages."""

    def __init__(self, text: str, setting: str) -> None:
        self.text, self.setting = text, setting
        try:
            self.names = [name for _, name, _, _ in Formatter().parse(text) if name is not None]
        except ValueError as error:
            raise InputError(
                f"`{setting}` is no format string: {error}. For a literal brace, write it twice."
            ) from None
        if not all(self.names):
            raise InputError(f"`{setting}` has an empty {{}}. Name a field, or write {{{{}}}}.")

    def fill(self, fields: Fields, place: str) -> str:
        if self.text in fields:
            raise InputError(f"`{self.setting}` is a format string. Write {{{self.text}}}.")
        if self.names and all(not str(fields.get(name)).strip() for name in self.names):
            raise InputError(
                f"{place} is empty in every field that `{self.setting}` uses: "
                f"{', '.join(self.names)}. Fill it, or remove the row."
            )
        try:
            return _FieldsOnly().vformat(self.text, (), fields)
        except KeyError as error:
            raise InputError(
                f"{place} has no value for {{{error.args[0]}}}, which `{self.setting}` uses. Its "
                f"fields are: {', '.join(fields)}. For a literal brace, write it twice."
            ) from None
        except (ValueError, TypeError) as error:
            raise InputError(f"{place} does not fit `{self.setting}`: {error}.") from None


@dataclass(frozen=True)
class FewShot:
    """The first `count` rows of a file, as worked examples."""

    path: Path
    count: int
    answer: Template


@dataclass(frozen=True)
class Framing:
    """How rows are read and put to a model. Prompts and choices tasks share these settings."""

    template: Template | None = None
    system: str | None = None
    fewshot: FewShot | None = None
    limit: int | None = None
    columns: Sequence[str] | None = None

    def wanted(self, names: Sequence[str], key: str) -> Wanted:
        """The fields of the template, or else the column `names` that the setting `key` gives."""
        if self.template:
            listed = ", ".join(self.template.names)
            return Wanted(self.template.names, f"the fields of `template`: {listed}")
        return Wanted(names, f"a column named {' or '.join(names)} (set `{key}` for another)")

    def example_table(self, fewshot: FewShot, wanted: Wanted) -> Table:
        table = read_table(fewshot.path, wanted, self.columns, fewshot.count)
        if len(table.records) < fewshot.count:
            raise InputError(
                f"{fewshot.path} has {len(table.records)} rows, and `fewshot` asks for "
                f"{fewshot.count}. Lower `n`."
            )
        return table

    def marked(self, fields: Fields, column: str | None) -> Fields:
        """Record on `fields` which of them the model is shown, and return them."""
        fields.in_prompt = self.template.names if self.template else [*filter(None, [column])]
        return fields


def refuse_unsent(
    place: str, fields: Fields, system_remedy: str = "", sends_params: bool = True
) -> None:
    """Refuse a row with a part of a request, such as a system message, that would not be sent."""
    # A logged request may be nested, as body.messages and body.system are.
    parents = {"", *(f"{name.rpartition('.')[0]}." for name in fields.in_prompt if "." in name)}
    unsent = _NOT_SENT | ({} if sends_params else _ONLY_FOR_PROMPTS)
    remedies = {parent + name: unsent[name] for parent in sorted(parents) for name in unsent}
    remedies |= {f"{parent}system": "Make it the row's `system`." for parent in parents}
    for name, remedy in (remedies | {"system": system_remedy}).items():
        if remedy and not is_empty(fields.get(name)) and not fields.is_in_prompt(name):
            raise InputError(
                f"{place} has the field `{name}`, which the model would not get. {remedy} To "
                "audit the prompt without it, rename that column."
            )


def own_example(place: str) -> InputError:
    return InputError(
        f"{place} is one of its own few-shot examples, which gives its answer away. Set "
        "`fewshot.file` to a file of other rows."
    )
