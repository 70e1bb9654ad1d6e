"""Read a column of multiple-choice answers. A wrong guess would shift them all, so none is made."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase

from ..errors import InputError
from .options import Options


@dataclass(frozen=True)
class Answer:
    place: str
    text: str
    options: Options


def _position(offset: int) -> Callable[[str, Options], list[int]]:
    def read(answer: str, options: Options) -> list[int]:
        match = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", answer)
        return [int(match[1]) - offset] if match else []

    return read


def _letter(answer: str, options: Options) -> list[int]:
    match = re.fullmatch(r"\(?([a-z])[.)]?", answer.lower())
    return [ascii_lowercase.index(match[1])] if match else []


def _among(answer: str, texts: Sequence[str]) -> list[int]:
    exact = [at for at, text in enumerate(texts) if text == answer]
    return exact or [at for at, text in enumerate(texts) if text.lower() == answer.lower()]


_FORMATS: dict[str, Callable[[str, Options], list[int]]] = {
    "letter": _letter,
    "text": lambda answer, options: _among(answer, options.texts),
    "index0": _position(0),
    "index1": _position(1),
    "label": lambda answer, options: _among(answer, options.labels),
}


def _read_as(name: str, answers: Sequence[Answer]) -> list[int]:
    """The right options, up to the first answer that does not name one."""
    keys = []
    for answer in answers:
        found = _FORMATS[name](answer.text, answer.options)
        texts = answer.options.texts
        if not all(0 <= at < len(texts) for at in found) or len({texts[at] for at in found}) != 1:
            break
        keys.append(found[0])
    return keys


def answer_key(
    path: Path, answers: Sequence[Answer], formats: Iterable[str] | None
) -> tuple[list[int], list[str]]:
    """Each row's right option, read one way for all, and the formats that give that reading."""
    readings = {name: _read_as(name, answers) for name in formats or _FORMATS}
    whole = {name: keys for name, keys in readings.items() if len(keys) == len(answers)}
    if "label" in whole:
        return whole["label"], ["label"]
    if not whole:
        closest = max(readings, key=lambda name: len(readings[name]))
        answer = answers[len(readings[closest])]
        raise InputError(
            f"{answer.place}: the answer {answer.text!r} does not name exactly one option as "
            f"{closest}. Give every row an answer, all as letters, all as numbers or all as the "
            "option's text."
        )
    if len(set(map(tuple, whole.values()))) > 1:
        raise InputError(
            f"{path}: the answers can be read as {' or as '.join(whole)}, with different results. "
            "Set `answer_format`; index0 counts from 0 and index1 from 1."
        )
    return next(iter(whole.values())), list(whole)
