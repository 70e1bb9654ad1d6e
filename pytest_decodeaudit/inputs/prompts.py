"""Read the rows of a sampling task, and build each one's prompt."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.rows import Fields, Message, Params, Prompt, Row, as_chat, checked_prompt, prompt_text
from ..errors import InputError
from ..sources.calls import from_cell
from ..sources.params import row_params, task_params
from .tables import Wanted, read_table
from .templates import Framing, own_example, refuse_unsent
from .text_files import read_json

_SEND_THE_SYSTEM = "Set chat = true to send it, and give the row no other system message."


@dataclass(frozen=True)
class PromptReader:
    """A prompt comes from the template, or from `column`: by default "prompt" or "messages".

    With `chat`, tools or a system message, text becomes a user's message.
    """

    column: str | None = None
    chat: bool | None = False  # None where a task does not say
    framing: Framing = field(default_factory=Framing)
    params: Params = field(default_factory=dict)  # the task's, which a row's fields replace

    def read(self, path: Path) -> tuple[list[Row], list[str]]:
        """The rows, and what a report should say about them."""
        table = read_table(path, self._wanted, self.framing.columns, self.framing.limit)
        examples = self._examples()
        rows, shown = [], {prompt_text(asked).strip() for asked, _ in examples}
        for number, (place, record) in enumerate(table.records, 1):
            fields = self.framing.marked(self._fields(record), self.column)
            own = self._own_prompt(place, fields)
            if shown and prompt_text(own).strip() in shown:
                raise own_example(place)
            system = self._own_system(fields)
            params = row_params(fields, self.params, place)
            if "tools" in params and self.chat is False:
                raise InputError(f"{place} has `tools`, which need a chat. Leave chat = false out.")
            # A row that takes the task's tools away is still one of its chats.
            is_chat = (
                "tools" in params or "tools" in self.params or fields.get("tools") in ([], "[]")
            )
            prompt = self._assemble(
                place, as_chat(own) if is_chat and self.chat is None else own, system, examples
            )
            is_sent = not system or [m["content"] for m in _split_system(prompt)[0]] == [system]
            refuse_unsent(place, fields, "" if is_sent else _SEND_THE_SYSTEM)
            rows.append(Row.numbered(number, prompt, fields, params))
        return rows, table.notes()

    @property
    def _wanted(self) -> Wanted:
        return self.framing.wanted(
            [self.column] if self.column else ["prompt", "messages"], "column"
        )

    def _fields(self, record: Any) -> Fields:
        """A bare text or list of messages is a row with that one field."""
        if isinstance(record, Fields):
            return record
        return Fields(
            {self.column or ("prompt" if isinstance(record, str) else "messages"): record}
        )

    def _own_prompt(self, place: str, fields: Fields) -> Prompt:
        value: Any
        if self.framing.template:
            value = self.framing.template.fill(fields, place)
        else:
            value = self._cell(place, fields)
        return checked_prompt(None if str(value).isspace() else value, place)

    def _cell(self, place: str, fields: Fields) -> Any:
        wanted = self._wanted
        present = [name for name in wanted.names if fields.get(name) not in (None, "")]
        if not present:
            raise InputError(
                f"{place} has nothing in {wanted.description}. Its fields are: {', '.join(fields)}."
            )
        if len(present) > 1:
            raise InputError(f"{place} has both a prompt and messages; set `column`.")
        value = fields[present[0]]
        if present[0].lower() == "messages" and isinstance(value, str):
            return chat if isinstance(chat := from_cell(value), list) else None
        return value

    def _own_system(self, fields: Fields) -> Any:
        if fields.is_in_prompt("system"):
            return ""
        system = fields.get("system")
        is_text = isinstance(system, str) and system.strip()
        return system if is_text or isinstance(system, list) else ""

    def _examples(self) -> list[tuple[Prompt, str]]:
        if (fewshot := self.framing.fewshot) is None:
            return []
        records = self.framing.example_table(fewshot, self._wanted).records
        shown = [(place, self._fields(record)) for place, record in records]
        return [
            (self._own_prompt(p, fields), fewshot.answer.fill(fields, p)) for p, fields in shown
        ]

    def _assemble(
        self, place: str, own: Prompt, own_system: Any, examples: list[tuple[Prompt, str]]
    ) -> Prompt:
        system = self.framing.system
        parts = [own, *(asked for asked, _ in examples)]
        if not (self.chat or system) and all(isinstance(part, str) for part in parts):
            if self.chat is None:
                raise InputError(
                    f"{place} is text, and its task does not say how to send it. Add chat = true "
                    "to send it as a user's message, through the model's chat template, or "
                    "chat = false to have the model continue it."
                )
            shown = (_answered(str(asked), answer) for asked, answer in examples)
            return checked_prompt("\n\n".join([*shown, str(own)]), place)
        opening, turns = _split_system(own)
        if system and opening:
            raise InputError(f"{place} has a system message, and so has the task. Remove one.")
        if not opening and (system or own_system):
            opening = [{"role": "system", "content": system or own_system}]
        for asked, answer in examples:
            opening += [*_split_system(asked)[1], {"role": "assistant", "content": answer}]
        return checked_prompt([*opening, *turns], place)


def read_params(root: Path, tools: str | None, response_format: str | None) -> Params:
    """A task's, from its JSON files."""
    files = {"tools": tools, "response_format": response_format}
    params: dict[str, Any] = {}
    for name, file in files.items():
        if file is not None:
            params |= task_params({name: read_json(root / file)}, str(root / file))
    return params


def _answered(question: str, answer: str) -> str:
    has_space = question[-1].isspace() or answer[:1].isspace()
    return question + answer if has_space else f"{question} {answer}"


def _split_system(prompt: Prompt) -> tuple[list[Message], list[Message]]:
    if isinstance(prompt, str):
        return [], [{"role": "user", "content": prompt}]
    start = 1 if prompt[0]["role"] == "system" else 0
    return list(prompt[:start]), list(prompt[start:])
