"""Read a multiple-choice task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from ..common.arrays import Ints
from ..common.rows import Fields, column_name, require_whole_characters
from ..errors import InputError
from ..policy.mappings import Arrangement, Permute
from ..policy.multiple_choice import Choices, Item
from ..policy.task import PolicyTask, Preamble, Question
from .cross_references import movable_options, without_own_letters
from .options import Answer, answer_key, cell_text, default_option_columns, read_options
from .tables import Table, Wanted, read_table
from .templates import Framing, own_example, refuse_unsent

# A file with one of these and no column `answer` is refused, or it would load without answers.
_LIKE_AN_ANSWER = (
    *("answers", "answer_key", "answerKey", "correct", "correct_answer", "label", "target"),
)
_ROWS_NAMED = 30
_POSITION_NEVER_VARIED = (
    "The labels moved, but an option's position never varied, so a preference for a position "
    'goes unseen. Set permute = "options" to vary it.'
)


def _as_shown(item: Item) -> Item:
    return Item(item.question, without_own_letters(item.options), item.answer)


@dataclass(frozen=True)
class QuestionReader:
    """Reads the file of a choices task. Its fields are the task's settings."""

    question: str = "question"
    options: str | Sequence[str] | None = None
    answer: str | None = None
    answer_format: str | None = None
    framing: Framing = field(default_factory=Framing)
    permute: Permute = "options"

    def task(self, path: Path, name: str, labels: Sequence[str] | None = None) -> PolicyTask:
        table = read_table(path, self._wanted, self.framing.columns, self.framing.limit)
        typed, formats = self._items(table, [self.answer_format] if self.answer_format else None)
        items = list(map(_as_shown, typed))
        examples = self._examples(formats, labels or ascii_uppercase)
        shown = {(question.situation, *sorted(question.options)) for question, _ in examples}
        for (place, row), item in zip(table.records, items, strict=True):
            if (item.question, *sorted(item.options)) in shown:
                raise own_example(place)
            is_sent = row.get("system") == self.framing.system
            refuse_unsent(
                place, row, "" if is_sent else "Set it as the task's `system`.", sends_params=False
            )
        movable = np.array(
            [
                movable_options(place, item, labels or ascii_uppercase, self.permute)
                for (place, _), item in zip(table.records, items, strict=True)
            ]
        )
        notes = [
            *table.notes(),
            *self._arrangement_notes(
                path.name,
                [place.removeprefix(f"{path}, ") for place, _ in table.records],
                typed,
                items,
                movable,
            ),
        ]
        preamble = Preamble(self.framing.system, examples)
        return PolicyTask(
            Choices(items),
            name,
            labels=labels,
            preamble=preamble,
            notes=notes,
            arrangement=Arrangement(self.permute, movable),
        )

    def _arrangement_notes(
        self,
        file: str,
        places: Sequence[str],
        typed: Sequence[Item],
        items: Sequence[Item],
        movable: Ints,
    ) -> Iterator[str]:
        if self.permute == "labels":
            yield _POSITION_NEVER_VARIED
        rows = list(zip(places, items, movable, strict=True))
        kinds = {
            "Rows that refer to their options, and so are printed alike under every mapping": [
                place for place, _, count in rows if count < 2
            ],
            'Rows in which an option such as "all of the above" stays last': [
                place for place, item, count in rows if 2 <= count < len(item.options)
            ],
            "Rows that repeat an option, of which either counts": [
                place for place, item, _ in rows if len({*item.options}) < len(item.options)
            ],
            'Rows whose options lost their own letters (if those are initials, as in "B. subtilis",'
            " spell them out)": [
                place
                for place, before, after in zip(places, typed, items, strict=True)
                if before.options != after.options
            ],
        }
        for kind, found in kinds.items():
            if found:
                named = ", ".join(found[:_ROWS_NAMED]) + (
                    ", ..." if len(found) > _ROWS_NAMED else ""
                )
                yield f"{kind}: {len(found):,} of {len(rows):,} ({file}, {named})."

    @property
    def _wanted(self) -> Wanted:
        return self.framing.wanted([self.question], "question")

    def _option_columns(self, table: Table) -> str | Sequence[str]:
        rows = [row for _, row in table.records]
        if self.options is not None:
            for name in [self.options] if isinstance(self.options, str) else self.options:
                if not any(name in row for row in rows):
                    raise InputError(f"{table.path} has no column {name}. Check `options`.")
            return self.options
        names = dict.fromkeys(name for row in rows for name in row)
        taken = set(map(column_name, [*self._wanted.names, self.answer or "answer"]))
        if found := default_option_columns([n for n in names if column_name(n) not in taken]):
            return found
        raise InputError(
            f"{table.path} does not show which columns are options. Set `options` to the one that "
            f"holds them all, or to a list of columns. It has: {', '.join(names)}."
        )

    def _items(
        self, table: Table, formats: list[str] | None
    ) -> tuple[list[Item], list[str] | None]:
        """The items, and the formats that their answers may have."""
        if unnamed := [place for place, row in table.records if not isinstance(row, Fields)]:
            raise InputError(f"{unnamed[0]} has no named fields. Name its cells with `columns`.")
        questions, answers = [], []
        option_columns, column = self._option_columns(table), self.answer or "answer"
        for place, row in table.records:
            questions.append(self._question(place, row))
            options = read_options(place, row, option_columns)
            require_whole_characters("".join([questions[-1], *options.texts]), place)
            if column not in row and (self.answer or options.right is None):
                self._require_no_answers(place, row)
            if self.framing.marked(row, self.question).is_in_prompt(column):
                raise InputError(f"The prompt shows the model {column}. Take it out of `template`.")
            answers.append(Answer(place, cell_text(row.get(column)), options))
        keys: Sequence[int | None] = [answer.options.right for answer in answers]
        if any(answer.text for answer in answers):
            keys, formats = answer_key(table.path, answers, formats)
            for answer, key in zip(answers, keys, strict=True):
                if answer.options.right not in (None, key):
                    raise InputError(
                        f"{answer.place}: the answer {answer.text!r} and the options' own marks "
                        "name different options. Fix one, or check `answer_format`."
                    )
        elif None in keys and set(keys) != {None}:
            raise InputError(f"{answers[keys.index(None)].place} marks no option as right.")
        rows = zip(questions, answers, keys, strict=True)
        return [
            Item(question, tuple(answer.options.texts), key) for question, answer, key in rows
        ], formats

    def _question(self, place: str, row: Fields) -> str:
        if self.framing.template:
            return self.framing.template.fill(row, place)
        value = row.get(self.question)
        if isinstance(value, dict):
            raise InputError(
                f"{place}: {self.question} is an object with {', '.join(value)}. Name the field "
                f'that holds the text, as in question = "{self.question}.{next(iter(value), "")}".'
            )
        if not cell_text(value):
            raise InputError(f"{place} has nothing in {self._wanted.description}.")
        return cell_text(value)

    def _require_no_answers(self, place: str, row: Fields) -> None:
        """A row may lack its answer only in a task that has none."""
        near = next((name for name in _LIKE_AN_ANSWER if name in row), None)
        if self.answer or near:
            raise InputError(
                f"{place} has no column {self.answer or 'answer'}. Name the column of answers with "
                f"`answer`, or with --answer for init{f': perhaps {near}' if near else ''}."
            )

    def _examples(
        self, formats: list[str] | None, labels: Sequence[str]
    ) -> tuple[tuple[Question, str], ...]:
        if (fewshot := self.framing.fewshot) is None:
            return ()
        table = self.framing.example_table(fewshot, self._wanted)
        examples = []
        try:
            items, _ = self._items(table, formats)
        except InputError:  # this file spells its answers in another way
            items, _ = self._items(table, None)
        for (place, row), item in zip(table.records, map(_as_shown, items), strict=True):
            if len(labels) < len(item.options):
                raise InputError(f"{place} has more options than the task has `labels`.")
            # However the file spells the answer, the model is to learn to give its label.
            if item.answer is not None:
                column = column_name(self.answer or "answer")
                others = {k: v for k, v in row.items() if column_name(k) != column}
                row = Fields(others | {column: labels[item.answer]})
            question = Question(item.question, tuple(labels[: len(item.options)]), item.options)
            examples.append((question, fewshot.answer.fill(row, place)))
        return tuple(examples)
