"""A source of samples that were made elsewhere, and come as a table of completions."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, get_args

import numpy as np

from ..common.columns import is_off, is_score, parse_cell, typed_rows
from ..common.current_run import log
from ..common.digests import digest
from ..common.provenance import Origin, SampleFile
from ..common.reasons import Reason
from ..common.rows import Fields, Message, Row, checked_prompt, column_name, id_text
from ..common.run_log import Note
from ..common.validation import MAX_DRAWS, refuse_above
from ..decoders.decoder import UNKNOWN, Decoder
from ..decoders.shipped import parse_declared
from ..errors import EvidenceError, InputError
from .calls import ToolCall, read_calls
from .episodes import logged_episode
from .sample import FINISHES, Finish, Generation, Sample, finish_of
from .source import SampleSet, Source
from .table_rows import TableRows, gaps
from .task import Unfinished, checked_unfinished

_OWN_COLUMNS = ("prompt", "completion", "decoder", "finish")
_FINISH_COLUMNS = (
    *("finish", "finish_reason", "finishreason"),
    *("stop_reason", "stopreason", "done_reason", "donereason"),
)
_CALL_COLUMNS = ("tool_calls", "toolcalls", "function_call")


@dataclass(frozen=True, slots=True)
class TableLine:
    """One draw as a table or a log has it, before it becomes a `Sample`."""

    place: str  # for messages
    record: Fields  # its prompt and completion, and any id, decoder, finish and reasoning
    fields: Fields  # what a detector gets as `row`
    earlier: Sequence[Message] = ()  # of an episode: the messages between its prompt and its reply
    state: Any = None


class CompletionTable(Source):
    def __init__(
        self,
        completions: Sequence[TableLine],
        decoder: str | Decoder | None,
        unfinished: Unfinished,
        origin: Origin | None = None,
        *,
        unequal_draws: bool = False,
    ) -> None:
        cut_is_unknown = checked_unfinished(unfinished) == "unknown"
        stated = None if decoder is None else self.resolve(decoder)
        records, places = [one.record for one in completions], [one.place for one in completions]
        fields = [one.fields for one in completions]
        distinct, indices = _rows(records, fields, places)
        drawers = [self._drawer(r, stated, place) for r, place in zip(records, places, strict=True)]
        drawers = _one_name_each(drawers)
        decoders = {drawer: at for at, drawer in enumerate(dict.fromkeys(drawers))}
        self._rows = rows = TableRows(distinct, records, len(decoders))
        names = {column_name(str(name)) for name in set().union(*records)}
        replies = _generations(records, places, names)
        if stated is None and len(decoders) > 1:
            _require_decoders(completions)
        models = _models(rows, completions, [reply.finish == "error" for reply in replies])
        own_rows = (
            Row(rows[at].id, rows[at].prompt, f) for at, f in zip(indices, fields, strict=True)
        )
        samples = zip(map(Sample.of, own_rows, drawers, replies), completions, strict=True)
        self._all = SampleSet(
            [
                logged_episode(s, line.earlier, line.state) if line.earlier or line.state else s
                for s, line in samples
            ],
            rows,
            np.array(indices),
            tuple(decoders),
            np.array([decoders[drawer] for drawer in drawers]),
            # A call shows that tools were on offer, and a cut reply may have lost one.
            cut_is_unknown=cut_is_unknown or any(reply.calls for reply in replies),
            is_in_drawn_order=False,
            has_call_column=not names.isdisjoint(_CALL_COLUMNS),
            validate=rows.require_one_model,
        )
        self._by_decoder = {
            drawer: self._all.take_own(drawer, np.flatnonzero(self._all.drawn_by == at))
            for drawer, at in decoders.items()
        }
        self.origin = origin or Origin()
        if all(file.kind == "table" for file in self.origin.files):  # a log tells its own gaps
            makers = list(zip(models, drawers, strict=True))
            if partial := " ".join(gaps(rows, indices, makers, unequal_draws)):
                (file,) = self.origin.files or [_in_memory(rows)]
                self.origin.files = (replace(file, partial=partial),)

    def _drawer(self, record: Fields, stated: Decoder | None, place: str) -> Decoder:
        if record.get("decoder") in (None, ""):
            return stated or UNKNOWN
        try:
            own = self.resolve(record["decoder"])
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if stated is not None and not _may_be_one(own, stated):
            raise InputError(f"{place} was drawn with {own}, not {stated}. Leave `decoder` out.")
        return own if stated is None or (own.engine and not stated.engine) else stated

    def drawn_with(self) -> tuple[Decoder, ...]:
        return self._all.decoders

    def resolve(self, decoder: str | Decoder) -> Decoder:
        return parse_drawer(decoder)

    def samples(self, target: Decoder | None) -> SampleSet:
        if self.origin.files:
            # What a test makes of them may be a plain number, which carries no sources.
            log(*self.origin.files, *(Note("", Reason.of(note)) for note in self.origin.notes))
        if target is None:
            return self._all
        alike = [decoder for decoder in self._by_decoder if _may_be_one(decoder, target)]
        if len(alike) == 1:
            return self._by_decoder[alike[0]]
        if alike:
            raise EvidenceError(
                f"{target} may mean the draws of {' or '.join(decoder.id for decoder in alike)}. "
                "Name the engine of every draw, and ask about each engine by its name."
            )
        remedy = "Completions without logits cannot be reweighted."
        if UNKNOWN in self._by_decoder:
            remedy = 'Say what drew them with decoder=, or ask about "unknown".'
        listed = ", ".join(decoder.id for decoder in self._by_decoder)
        raise EvidenceError(f"{target} drew none of these completions, only {listed}. {remedy}")

    def fingerprint(self, samples: SampleSet) -> object:
        """Equal for the same samples of this table or log, and of a copy of it."""
        if any(file.kind != "table" for file in self.origin.files):
            # Two models may well reply alike, and only lm-eval's results tell their logs apart.
            return [file.sha256 for file in self.origin.files]
        rows = self._rows
        models = {rows.model_of(sample.row.fields) for sample in samples}
        # Where a table has one decoder, any name for it gives the same draws.
        decoders = samples.decoders if rows.has_several_decoders else ()
        replies = sorted(sample.completion for sample in samples)
        return rows.digest, set(filter(any, models)), decoders, replies


def _one_name_each(drawers: Sequence[Decoder]) -> list[Decoder]:
    """temp0.7 and temp0.7+topp1 are one decoder, whose rate needs the draws of both."""
    distinct = list(dict.fromkeys(drawers))
    first = {one: next(other for other in distinct if _is_one(one, other)) for one in distinct}
    return [first[drawer] for drawer in drawers]


def _is_one(decoder: Decoder, other: Decoder) -> bool:
    """Whether two decoders are equal and of one engine. Engines may differ, so they stay apart."""
    return decoder.engine == other.engine and decoder.same_distribution(other)


def _may_be_one(decoder: Decoder, other: Decoder) -> bool:
    """Whether two decoders are equal, where one without an engine matches any engine."""
    engines = {decoder.engine, other.engine} - {None}
    return len(engines) < 2 and decoder.same_distribution(other)


def _require_decoders(completions: Iterable[TableLine]) -> None:
    """Refuse a draw that names no decoder, which would drop out of its rate."""
    for completion in completions:
        if completion.record.get("decoder") in (None, ""):
            raise InputError(
                f"{completion.place} names no decoder, though others do. Name the one that was "
                'asked for, or write "unknown".'
            )


def _models(
    rows: TableRows, completions: Sequence[TableLine], failed: Sequence[bool]
) -> list[tuple[str, ...]]:
    """Each draw's model. A failed request may name none, if the table has only one."""
    models = [rows.model_of(one.record) for one in completions]
    named = set(filter(any, models))
    for completion, model, has_failed in zip(completions, models, failed, strict=True):
        if named and not any(model) and not (has_failed and len(named) == 1):
            raise InputError(
                f"{completion.place} names no model, though others do. Name the one that was asked."
            )
    return [*named] * len(models) if len(named) == 1 else models


def _in_memory(rows: TableRows) -> SampleFile:
    return SampleFile(f"<table {rows.digest[:8]}>", rows.digest, "table")


def parse_drawer(decoder: str | Decoder) -> Decoder:
    return UNKNOWN if str(decoder).strip().lower() == UNKNOWN.id else parse_declared(decoder)


def table_lines(table: Any) -> list[TableLine]:
    """The lines of a DataFrame, or of a list of dicts."""
    records = _records(table)
    # pandas or the csv module may have read every cell as text.
    rows = typed_rows(list(map(other_fields, records)), parse_text=True)
    return [
        TableLine(f"Completion {number}", record, row)
        for number, (record, row) in enumerate(zip(records, rows, strict=True), 1)
    ]


def _records(table: Any) -> list[Fields]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(table, pandas.DataFrame):
        refuse_above(len(table), MAX_DRAWS, "completions", "The table")
        table = table.reset_index() if any(table.index.names) else table
        if table.columns.has_duplicates:
            raise InputError("Two columns of the table have the same name. Rename one.")
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    is_listed = isinstance(table, Iterable) and not isinstance(table, str | Mapping)
    records = list(islice(table, MAX_DRAWS + 1)) if is_listed else []
    refuse_above(len(records), MAX_DRAWS, "completions", "The table")
    if not records or not all(isinstance(record, Mapping) for record in records):
        raise InputError(
            "Give a DataFrame, or a list of one or more dicts, with a prompt and a completion."
        )
    return [plain_cells(record) for record in records]


def plain_cells(record: Mapping[str, Any]) -> Fields:
    return Fields({name: _cell(value) for name, value in record.items()})


def _cell(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return None if isinstance(value, float) and value != value else value


def other_fields(record: Fields) -> Fields:
    return Fields({n: v for n, v in record.items() if column_name(str(n)) not in _OWN_COLUMNS})


def _rows(
    records: list[Fields], fields: list[Fields], places: list[str]
) -> tuple[list[Row], list[int]]:
    """The distinct rows, and the row of each completion."""
    rows: list[Row] = []
    row_of: dict[str, int] = {}
    indices, has_ids = [], any(record.get("id") not in (None, "") for record in records)
    for record, own, place in zip(records, fields, places, strict=True):
        if not _required(record, "prompt", place):
            raise InputError(
                f"{place} has nothing in the column prompt. Fill it, or remove the row."
            )
        prompt = checked_prompt(record["prompt"], place)
        _required(record, "completion", place)
        if has_ids and record.get("id") in (None, ""):
            raise InputError(f"{place} has no id, though others do. Give each one, or none.")
        index = row_of.setdefault(id_text(record["id"]) if has_ids else digest(prompt), len(rows))
        if index == len(rows):
            rows.append(Row.numbered(index + 1, prompt, own))
        elif rows[index].prompt != prompt:
            raise InputError(
                f"{place} has the id {record['id']!r:.60}, as does an earlier one with another "
                "prompt. Give each prompt its own id."
            )
        indices.append(index)
    return rows, indices


def _required(record: Fields, name: str, place: str) -> Any:
    if name not in record:
        known = ", ".join(map(str, record)) or "none"
        raise InputError(f"{place} has no {name}. Its columns are: {known}. Rename one.")
    return record[name]


def _generations(
    records: Sequence[Fields], places: Sequence[str], names: Collection[str]
) -> list[Generation]:
    columns, call_columns = (
        [name for name in known if name in names] for known in (_FINISH_COLUMNS, _CALL_COLUMNS)
    )
    calls = [_calls(record, call_columns) for record in records]
    stated = [
        "error" if own is None else _stated_finish(record, columns, place, bool(own))
        for record, place, own in zip(records, places, calls, strict=True)
    ]
    # Where whole replies say so, one that says nothing broke off.
    marks_whole, replies = "stop" in stated, []
    for record, place, finish, own in zip(records, places, stated, calls, strict=True):
        finish = finish or (
            "error" if marks_whole else _unstated_finish(record, columns, place, bool(own))
        )
        replies.append(_generation(record, finish, own or (), place))
    return replies


def _generation(
    record: Fields, finish: Finish, calls: Sequence[ToolCall], place: str
) -> Generation:
    text, thought = record["completion"], record.get("reasoning")
    if text is None or isinstance(text, str):
        reasoning = thought if isinstance(thought, str) else ""
        finish = "error" if text is None and not calls else finish
        return Generation(text or "", finish, reasoning, calls=calls)
    raise InputError(
        f"{place} must be one text; got {text!r:.80}. Give each draw a row of its own, and have "
        "pandas read a CSV file with dtype=str and keep_default_na=False."
    )


def _calls(record: Fields, columns: Sequence[str]) -> tuple[ToolCall, ...] | None:
    """None where a cell only says that there were some, which leaves the draw unknown."""
    cells = (record.get(name) for name in columns)
    try:
        return next((read_calls(cell) for cell in cells if not is_off(cell)), ())
    except ValueError:
        return None


def _stated_finish(
    record: Fields, columns: Sequence[str], place: str, has_calls: bool
) -> Finish | None:
    """The worst of its columns. After the first, one may hold a stop string, as vLLM's does."""
    cells = {
        name: str(record[name]).strip().lower() for name in columns if record.get(name) is not None
    }
    if not (reasons := {name: reason for name, reason in cells.items() if reason}):
        return None
    name, first = next(iter(reasons.items()))
    if first not in FINISHES:
        raise InputError(
            f"{place}: {name} must be one of {', '.join(FINISHES)}; got {first!r:.60}."
        )
    found = (finish_of(reason, has_calls) for reason in reasons.values() if reason in FINISHES)
    return max(found, key=get_args(Finish).index)


def _is_an_error(cell: Any) -> bool:
    """A number in a column `error` is more likely a score, unless it is an HTTP error's status."""
    value = parse_cell(cell)
    if is_score(value) and value is not True:
        return value in range(400, 600)
    return not is_off(cell)


def _unstated_finish(record: Fields, columns: Sequence[str], place: str, has_calls: bool) -> Finish:
    if not (record["completion"] or has_calls):
        # A CSV file has no other way to say that a reply is missing.
        return "error" if columns or record.get("error") else "stop"
    if _is_an_error(record.get("error")):
        raise InputError(
            f'{place} has both a completion and an error. Give every draw a finish: "error" if the '
            'request failed, or "stop" if the completion is whole.'
        )
    return "stop"
