"""Work out from a file's columns which task it holds, and what can be audited on it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

from ...common.reasons import counted
from ...common.rows import Fields, Row, column_name
from ...errors import InputError
from ...inputs.options import default_option_columns
from ...inputs.prompts import PromptReader, read_params
from ...inputs.questions import QuestionReader
from ...inputs.tables import Wanted, read_table
from ...policy.multiple_choice import Choices
from ...policy.task import PolicyTask
from ...scoring.reference_answers import exact_match, final_number, right_answers
from ...scoring.tool_calls import call_key, expected_calls, expected_json
from ...sources.calls import json_key
from ...sources.params import NAMES

_PROMPT_COLUMNS = ("prompt", "messages", "question")
_NO_ANSWER = "none"
_FLOOR_OF_ONE_ANSWER = 0.95
_ONE_ANSWER = (
    "One answer is right in every row, so a model that always gives it passes. Vary the rows."
)
# A number, perhaps after a worked solution as in GSM8K.
_NUMERIC = re.compile(r"(?s)(.*####)?\s*[-+]?[$\N{EURO SIGN}\N{POUND SIGN}]?\.?\d[\d,./]*%?\s*")


@dataclass(frozen=True)
class FoundTask:
    kind: Literal["prompts", "choices"]
    path: str
    column: str | None = None  # unless it is the default
    answer: str | None = None  # the column of right answers
    detector: str | None = None  # which compares a completion with that column
    floor: float | None = None  # on the accuracy, if there are right answers
    notes: list[str] = field(default_factory=list)
    replies: Literal["text", "calls", "json"] = "text"
    files: Mapping[str, str] = field(default_factory=dict)  # of `tools` and `response_format`
    rows: int = 0  # of prompts


def find_task(
    path: Path, column: str | None, answer: str | None, files: Mapping[str, str]
) -> FoundTask:
    """A file's task. All rows are read, so that a bad one shows before anything is written."""
    names = [column] if column else _PROMPT_COLUMNS
    wanted = Wanted(names, f"a column named {' or '.join(names)} (give another with --column)")
    first = read_table(path, wanted, limit=1).records[0][1]
    if not isinstance(first, Fields):
        return _prompts(path, None, answer, files)
    column = column or _prompt_column(path, first, wanted)
    others = [name for name in first if column_name(name) != column_name(column)]
    if files or column == "messages" or not default_option_columns(others):
        return _prompts(path, column, answer, files)
    if answer == _NO_ANSWER:
        raise InputError(f"{path} holds multiple-choice questions. Leave --answer none out.")
    answer = answer or ("answer" if "answer" in first else None)
    task = QuestionReader(column, answer=answer).task(path, "questions")
    best_guess = _best_guess(task) if "accuracy" in task.process.weights else None
    floor = None if best_guess is None else _above(best_guess)
    note = f"{path} holds multiple-choice questions, {'with' if floor else 'without'} answers."
    notes = [note, _ONE_ANSWER] if best_guess == 1 else [note]
    return FoundTask("choices", path.as_posix(), column, answer, floor=floor, notes=notes)


def _best_guess(task: PolicyTask) -> float:
    """The accuracy of guessing, or of giving one text such as "True" to every question."""
    items = cast("Choices", task.environment).items
    texts = Counter(item.options[item.answer] for item in items if item.answer is not None)
    return max(task.uniform_return, max(texts.values()) / len(items))


def _above(best_guess: float) -> float:
    """A floor that a model cannot meet by always giving one answer, unless that is always right."""
    if best_guess == 1:
        return _FLOOR_OF_ONE_ANSWER
    halfway_to_perfect = (best_guess + 1) / 2
    floor = max(0.5, min(best_guess + 0.15, halfway_to_perfect))
    return round(floor, 2 if best_guess < 0.9 else 6)


def _prompt_column(path: Path, row: Fields, wanted: Wanted) -> str:
    found = [name for name in _PROMPT_COLUMNS if name in row]
    if not found:
        raise InputError(f"{path} lacks {wanted.description}. Its fields are: {', '.join(row)}.")
    if len(found) > 1:
        raise InputError(
            f"{path} has the columns {' and '.join(found)}. Say with --column which holds the "
            "prompt; to send several, set `template` afterwards."
        )
    return found[0]


def _prompts(
    path: Path, column: str | None, answer: str | None, files: Mapping[str, str]
) -> FoundTask:
    params = read_params(Path(), files.get("tools"), files.get("response_format"))
    rows, _ = PromptReader(column, chat=True, params=params).read(path)
    has_tools = any("tools" in row.params for row in rows)
    has_format = all("response_format" in row.params for row in rows)
    replies: Any = "calls" if has_tools else "json" if has_format else "text"
    place = f", in the column {column}" if column else ""
    notes = [f"{path} holds {counted(len(rows), 'prompt')}{place}."]
    known = set(
        map(column_name, filter(None, [column, "prompt", "messages", "id", "system", *NAMES]))
    )
    names = dict.fromkeys(name for row in rows for name in row.fields)
    others = [name for name in names if column_name(name) not in known]
    usual = ["answer"] if replies == "text" else ["expected", "answer"]
    default = next((name for name in usual if name in map(column_name, others)), None)
    answer = None if answer == _NO_ANSWER else answer or default
    detector = floor = None
    if answer:
        detector, note, answers = _grading(path, rows, answer, replies)
        best_guess = max(Counter(answers).values()) / len(rows)
        floor = _above(best_guess)
        notes += [note, _ONE_ANSWER] if best_guess == 1 else [note]
    else:
        notes.append(
            "Nothing checks that replies are right. If a column holds the right answers, name it "
            "with --answer; otherwise add an audit with a detector of your own."
        )
    if unsent := [name for name in others if column_name(name) != column_name(answer or "")]:
        notes.append(
            f"The model does not see these columns: {', '.join(unsent)}. Set `template` if one is "
            "part of the prompt, or give one to a rate as by= to judge each of its groups."
        )
    return FoundTask(
        "prompts",
        path.as_posix(),
        column,
        answer,
        detector,
        floor,
        notes,
        replies,
        files,
        len(rows),
    )


def _grading(
    path: Path, rows: Sequence[Row], answer: str, replies: str
) -> tuple[str, str, list[object]]:
    """The detector that grades by this column, a note on it, and the right answers of all rows."""
    if replies == "text":
        detector, note = _answer_detector(path, rows, answer)
        as_numbers = detector == final_number.__name__
        return (
            detector,
            note,
            [a for row in rows for a in right_answers(row.fields, answer, as_numbers)],
        )
    answers: list[object] = []
    for row in rows:
        try:
            if replies == "calls":
                answers.append(frozenset(map(call_key, expected_calls(answer, row.fields))))
            else:
                answers.append(json_key(expected_json(answer, row.fields)))
        except InputError as error:
            raise InputError(f"{path}, row {row.id}: {error} Or pass --answer none.") from None
    detector = "right_calls" if replies == "calls" else "right_json"
    return (
        detector,
        f"Its column {answer} holds the right {replies.replace('json', 'JSON')}.",
        answers,
    )


def _answer_detector(path: Path, rows: Sequence[Row], answer: str) -> tuple[str, str]:
    """The name of the detector that grades by this column, and a note on why it was chosen."""
    texts = [row for row in rows if not _NUMERIC.fullmatch(str(row.fields.get(answer)))]
    make = exact_match if texts else final_number
    detector = make(answer)
    for row in rows:
        try:
            detector("", "", row.fields)
        except InputError as error:
            raise InputError(
                f"In row {row.id} of {path}, {error} Fix the row, or pass --answer none."
            ) from None
    if not texts:
        return make.__name__, f"Each reply's final number is compared with the column {answer}."
    return make.__name__, (
        f"The whole reply must equal the column {answer}, since the answer of row {texts[0].id} "
        "is no number. Ask for the bare answer in the task's `system`."
    )
