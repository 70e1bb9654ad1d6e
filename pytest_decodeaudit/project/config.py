"""The `[tool.decodeaudit]` table. Unknown keys are errors."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    field_validator,
    model_validator,
)

from ..common.rows import column_name
from ..common.validation import MAX_DRAWS
from ..decoders.decoder import Decoder
from ..decoders.shipped import canonical_id, is_range
from ..inputs.templates import FewShot, Framing, Template
from ..models.backends import CheckedSpec, backend_for
from ..models.backends.local import LocalBackend
from ..models.spec import Strict
from ..policy.label_mass import MIN_LABEL_MASS
from ..policy.mappings import Permute
from ..sources.agent import DEFAULT_MAX_TURNS, DEFAULT_TIMEOUT
from ..sources.task import (
    DEFAULT_DRAWS_PER_PROMPT,
    DEFAULT_MAX_NEW_TOKENS,
    EACH,
    TREE,
    Unfinished,
    conflict_of,
)


def _decoder_id(entry: Any) -> str:
    if isinstance(entry, str):
        return canonical_id(entry)
    if not isinstance(entry, dict) or not isinstance(entry.get("engine"), str):
        raise ValueError('give an id such as "temp0.7", or a table with an `engine`')
    if not isinstance(entry.get("do_sample", True), bool):
        raise ValueError("do_sample must be true or false")
    return Decoder.for_engine(**entry).id


def _distinct(ids: list[str]) -> list[str]:
    if repeated := [decoder for decoder in ids if ids.count(decoder) > 1]:
        raise ValueError(f"{repeated[0]} is listed twice")
    return ids


def _distinct_names(names: list[str]) -> list[str]:
    _distinct(list(map(column_name, names)))
    return names


def _drawable(ids: list[str]) -> list[str]:
    if any(is_range(decoder) or decoder == "greedy" for decoder in ids):
        raise ValueError("neither a range nor greedy can be drawn with")
    if "server" in ids:
        raise ValueError("a server's draws are never pooled, so leave `server` out")
    return ids


def _selectable(name: str) -> str:
    if not (
        name.isascii() and name[:1].isalnum() and all(c.isalnum() or c in "_.+-" for c in name)
    ):
        raise ValueError(
            "a name may hold letters, digits and _ . + - only, so that -k can select it"
        )
    return name


Name = Annotated[str, AfterValidator(_selectable)]
DecoderIds = Annotated[
    list[Annotated[str, BeforeValidator(_decoder_id)]],
    Field(min_length=1),
    AfterValidator(_distinct),
]


DrawWith = Annotated[
    Annotated[Literal["each", "tree"], Tag("<each>")]
    | Annotated[DecoderIds, AfterValidator(_drawable), Tag("<pool>")],
    Discriminator(
        lambda entry: (
            "<pool>" if isinstance(entry, list) else "<each>" if entry in (EACH, TREE) else None
        ),
        custom_error_type="draw_with",
        custom_error_message='give a list of decoders to pool, "each" or "tree"',
    ),
]


def _as_list(entry: Any) -> Any:
    return [entry] if isinstance(entry, str) else entry


class FewShotSpec(Strict):
    file: str
    n: int = Field(ge=1)
    answer: str


class RowsSpec(Strict):
    """The settings of every task that is read from a file of rows."""

    template: str | None = None
    system: str | None = Field(None, min_length=1)
    fewshot: FewShotSpec | None = None
    limit: int | None = Field(None, ge=1)
    columns: Annotated[list[str], Field(min_length=1), AfterValidator(_distinct_names)] | None = (
        None
    )

    def framing(self, root: Path) -> Framing:
        template = None if self.template is None else Template(self.template, "template")
        fewshot = None
        if self.fewshot is not None:
            answer = Template(self.fewshot.answer, "fewshot.answer")
            fewshot = FewShot(root / self.fewshot.file, self.fewshot.n, answer)
        return Framing(template, self.system, fewshot, self.limit, self.columns)

    @model_validator(mode="after")
    def _template_is_usable(self) -> Self:
        template = self.framing(Path()).template
        if template is not None and not template.names:
            raise ValueError("`template` names no field, so all prompts would be equal")
        if template is not None and (both := self.model_fields_set & {"column", "question"}):
            raise ValueError(f"give `template` or `{both.pop()}`, not both")
        return self


class _PolicySpec(Strict):
    labels: list[str] | None = None
    min_label_mass: float = Field(MIN_LABEL_MASS, ge=0, le=1)


class EnvironmentSpec(_PolicySpec):
    environment: str
    weights: dict[str, float] = {}


class ChoicesSpec(_PolicySpec, RowsSpec):
    choices: str
    question: str = "question"
    options: str | list[str] | None = None
    answer: str | None = None
    answer_format: Literal["letter", "text", "index0", "index1"] | None = None
    permute: Permute = "options"


class PromptsSpec(RowsSpec):
    prompts: str
    column: str | None = None
    chat: bool | None = None
    tools: str | None = None
    response_format: str | None = None
    agent: str | None = None
    max_turns: int = Field(DEFAULT_MAX_TURNS, ge=1)
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0)
    episodes_at_once: int | None = Field(None, ge=1, le=1024)
    draws_per_prompt: int = DEFAULT_DRAWS_PER_PROMPT
    max_new_tokens: int = Field(DEFAULT_MAX_NEW_TOKENS, ge=1)
    draw_with: DrawWith | None = None
    seed: int = Field(0, ge=0)
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_list)] = []
    unfinished: Unfinished = "unknown"
    max_draws: int | None = Field(None, ge=1, le=MAX_DRAWS)

    @model_validator(mode="after")
    def _budget_suits_the_draws(self) -> Self:
        if conflict := conflict_of(self.draw_with, self.max_draws):
            raise ValueError(conflict)
        return self

    @model_validator(mode="after")
    def _agent_has_what_it_needs(self) -> Self:
        stray = self.model_fields_set & {"max_turns", "timeout", "episodes_at_once"}
        if stray and not self.agent:
            raise ValueError(f"`{stray.pop()}` is for a task with an `agent`")
        if self.agent and self.chat is False:
            raise ValueError("an `agent` needs a chat, so leave chat = false out")
        return self

    @field_validator("draws_per_prompt")
    @classmethod
    def _within_the_limit(cls, count: int) -> int:
        if not 1 <= count <= MAX_DRAWS:
            raise ValueError(f"give from 1 to {MAX_DRAWS:,}, which is the limit")
        return count


def _task_kind(entry: Any) -> str | None:
    kinds = [
        k for k in ("environment", "choices", "prompts") if isinstance(entry, dict) and k in entry
    ]
    return f"<{kinds[0]}>" if len(kinds) == 1 else None


TaskSpec = Annotated[
    Annotated[EnvironmentSpec, Tag("<environment>")]
    | Annotated[ChoicesSpec, Tag("<choices>")]
    | Annotated[PromptsSpec, Tag("<prompts>")],
    Discriminator(
        _task_kind,
        custom_error_type="task_kind",
        custom_error_message="a task needs exactly one of environment, choices and prompts",
    ),
]


class Config(Strict):
    models: dict[Name, CheckedSpec] = {}
    decoders: dict[Name, DecoderIds] = {}
    tasks: dict[Name, TaskSpec] = {}
    baseline: str | None = None
    required: list[str] = []
    ship: Literal["all", "any"] = "all"
    comparisons: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _names_are_clear(self) -> Self:
        if self.baseline is not None and self.baseline not in self.models:
            raise ValueError(f"baseline must be one of the models: {', '.join(self.models)}")
        local = [name for name, spec in self.models.items() if backend_for(spec) is LocalBackend]
        for name, spec in self.models.items():
            if spec.reference and spec.reference not in local and "/" not in spec.reference:
                raise ValueError(
                    f"the reference of {name} must be a hub name, a folder such as ./model, or a "
                    f"model that transformers runs: {', '.join(local) or 'none is declared'}"
                )
        for names in (self.models, self.tasks):
            if len({name.lower() for name in names}) < len(names):
                raise ValueError("two names differ only in letter case, which -k cannot tell apart")
        return self
