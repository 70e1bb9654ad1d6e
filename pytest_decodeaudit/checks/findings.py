"""What a test adds to a report: its findings, and the evidence that they rest on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from pydantic import computed_field, model_validator

from ..common.escaping import printable
from ..common.provenance import ModelState, SampleFile
from ..common.reasons import Code, Reason, counted, joined
from ..common.run_log import Note
from .entry import Entry, Number
from .shown import FailingExamples

_IDS_KEPT, _IDS_SHOWN = 1000, 10
_EXAMPLES = 2

Verdict = Literal["PASS", "FAIL", "INCONCLUSIVE"]


class Subject(Entry):
    model: str | None = None
    task: str | None = None
    decoder: str | None = None
    mapping: str | None = None

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.model, self.task, self.decoder, self.mapping)))


class Reasons(Entry):
    message: list[Reason]
    details: list[Reason] = []
    remedy: list[Reason] = []


def said(
    message: Iterable[object], details: Iterable[object] = (), remedy: Iterable[object] = ()
) -> Reasons:
    """Each part is a list of reasons. Plain text counts as one, unless it is empty."""
    first, second, third = (
        [Reason.of(one) for one in part if one] for part in (message, details, remedy)
    )
    return Reasons(message=first, details=second, remedy=third)


class Explained(Entry):
    """A record with reasons. Its JSON also has them as text, which is all that old reports have."""

    reasons: Reasons

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        return joined(self.reasons.message)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def details(self) -> list[str]:
        return [reason.text for reason in self.reasons.details]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def remedy(self) -> str:
        return joined(self.reasons.remedy)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        fields = dict(fields)
        text = [fields.pop("message", "")], fields.pop("details", ()), [fields.pop("remedy", "")]
        return fields if "reasons" in fields else fields | {"reasons": said(*text)}


class TreeFigures(Entry):
    """The bounds that are certain, and shares of all the probability."""

    certain_lower: Number
    certain_upper: Number
    unseen: Number
    cut: Number
    unknown: Number


class RateFigures(Entry):
    draws: int
    events: int
    ess: Number
    measured_ess: Number
    predicted_ess: Number
    supported: bool
    method: str
    unfinished: Number = 0.0  # the share of draws that max_new_tokens cut
    unknown: int = 0  # draws that count against either bound
    unread: int = 0  # those of them that a detector could not read
    population: bool = False  # whether it claims more than these prompts
    max_draws: int | None = None  # the budget, if it was drawn until settled
    unvisited: int = 0  # rows that were then never picked
    draws_needed: int | None = None  # about how many would settle an inconclusive finding
    tree: TreeFigures | None = None


class SamplerFigures(Entry):
    tokens: int
    draws: int
    best_fit: str | None  # a decoder's id
    fits: bool  # whether that decoder explains the tokens


class RowChanges(Entry):
    """How many rows got worse and better, and the ids of the first 1,000, largest change first."""

    worse: int
    better: int
    worse_ids: list[str]
    better_ids: list[str]

    @staticmethod
    def of(worse: Sequence[Any], better: Sequence[Any]) -> RowChanges:
        return RowChanges(
            worse=len(worse),
            better=len(better),
            worse_ids=list(map(str, worse[:_IDS_KEPT])),
            better_ids=list(map(str, better[:_IDS_KEPT])),
        )

    def reasons(self, noun: str) -> Iterator[Reason]:
        if not (self.worse or self.better):
            yield Code.NOTHING_CHANGED(noun=noun)
            return
        ways = ("worse", self.worse, self.worse_ids), ("better", self.better, self.better_ids)
        for way, count, ids in ways:
            shown = ", ".join(f"{one:.40}" for one in ids[:_IDS_SHOWN])
            shown += f" and {count - _IDS_SHOWN:,} more" if count > _IDS_SHOWN else ""
            rows = counted(count, noun)
            yield (
                Code.ROWS_GOT(rows=rows, way=way, ids=shown)
                if count
                else Code.NONE_GOT(noun=noun, way=way)
            )


class Table(Entry):
    title: str
    rows: list[list[str]]


class Finding(Subject, Explained):
    """The result of one check."""

    test: str = ""
    check: str
    verdict: Verdict
    name: str | None = None
    measure: str | None = None  # of a group: its name, without what selects its rows
    value: Number | None = None
    lower: Number | None = None
    upper: Number | None = None
    limit: Number | None = None
    is_floor: bool | None = None  # whether the limit is one
    requirement: str = ""  # of a rate, such as "rate of x at most 0.01"
    rate: RateFigures | None = None
    sampler: SamplerFigures | None = None
    group: str | None = None
    changes: RowChanges | None = None
    exhibit: FailingExamples | None = None  # under the name that released reports have
    # The lower and the upper bound after so many draws or tokens.
    progress: list[tuple[int, Number, Number]] = []
    tier: str | None = None
    diagnosis: str | None = None
    steps: dict[int, int] = {}
    smoke: bool = False
    files: list[SampleFile] = []  # of the samples that it may rest on
    table: Table | None = None

    @property
    def examples(self) -> list[str]:
        """Excerpts of the failing examples, for where there is no room to show them whole."""
        rows = self.exhibit.rows[:_EXAMPLES] if self.exhibit else []
        return [line for row in rows for line in row.excerpt()]

    @property
    def safe_text(self) -> str:
        lines = [self.message, *self.details, *self.examples, *filter(None, [self.remedy])]
        body = "\n".join(lines).replace("\n", "\n  ")
        return printable(f"{self.verdict} {self.label or self.test}\n  {body}")


class Measurement(Subject):
    """An outcome that an audit looked at. `metrics` holds [lower, upper], equal where exact."""

    metrics: dict[str, tuple[Number, Number]]
    curve: list[tuple[float, float]] = []


class Evidence(Subject):
    kind: Literal["trace", "samples"]
    path: str
    key: str
    status: Literal["cached", "recorded"]
    provenance: dict[str, Any]
    # For a trace: optimal_return, uniform_return, mean_label_mass and lowest_label_mass.
    figures: dict[str, Number] = {}


class PlannedDraws(Subject):
    """Those that a run would still have to make."""

    is_shared: bool  # by every check; else these are one check's
    least: int
    most: int
    length: int  # of each, in tokens, at most


class Observations(Entry):
    """All that one test adds to a report."""

    findings: list[Finding] = []
    measurements: list[Measurement] = []
    evidence: list[Evidence] = []
    models: list[ModelState] = []
    # Those whose evidence a test of theirs looked at, before it recorded a finding.
    models_read: list[str] = []
    tasks_read: list[str] = []
    decoders_read: list[str] = []
    # Server or adapter -> the dates of the stored replies that stood for it.
    reused: dict[str, list[str]] = {}
    decoders: dict[str, str] = {}  # id -> the steps that it expands to
    note_reasons: list[Note] = []
    plan: list[str] = []
    planned_draws: list[PlannedDraws] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def notes(self) -> list[str]:
        return list(map(str, self.note_reasons))

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, fields: Any) -> Any:
        if not (isinstance(fields, dict) and "notes" in fields):
            return fields
        fields = dict(fields)
        return {
            "note_reasons": [Note("", Reason.of(note)) for note in fields.pop("notes")]
        } | fields
