"""Find options that refer to others, and so would change their meaning under a mapping.

They are English patterns, which also hold "Hepatitis B and C" still. A row that never moves does
not count towards `label_sensitivity`.

These patterns decide how a row is printed, so a change to them invalidates stored traces.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from string import ascii_uppercase

from ..errors import InputError
from ..policy.mappings import Permute
from ..policy.multiple_choice import Item

# Words that can stand around labels in an option that holds nothing else, as in "Only A is true".
_GLUE = re.compile(
    r"\b(?:both|either|neither|only|all|none|of|the|and|or|nor|but|not|except|to|through|same|as|"
    r"is|are|correct|incorrect|true|false|right|wrong|above|options?|choices?|answers?)\b|[&+/]",
    re.I,
)
_NAMING = r"(?i:options?|choices?|answers?|alternatives?)"
_ABOVE = r"(?:above|below|preceding|previous|foregoing|aforementioned)"
_HOW_MANY = r"(?:all|none|any|some|most|several|each|both|n?either|one|two|three|four|\d)"
# "The above argument" is the question's passage, and no option.
_BY_PLACE = re.compile(
    rf"\b(?:the|these|those|listed|mentioned|stated|given|as|all|none|both|neither|either|any|of|"
    rf"everything|nothing)\s+(?:\w+\s+)?{_ABOVE}"
    rf"(?:\s*(?:$|[.,;:!?)])|\s+(?:are|is|and|or|but|except|can|may|apply|applies|{_NAMING})\b)"
    rf"|\b{_HOW_MANY}\s+(?:of|(?:of\s+)?(?:the|these|those)(?:\s+\w+)?)\s+{_ABOVE}\b"
    rf"|(?:^|\bthe\s+(?:\w+\s+)?){_ABOVE}(?:[\s-]+\w+)?\s+statements?\b"
    r"|\bthe\s+(?:above|foregoing|aforementioned)\s+\w+s\b"
    r"|\b(?:first|second|third|last|previous|next|preceding)\s+(?:\w+\s+)?"
    r"(?:options?|choices?|answers?)\b|\bthe\s+(?:first|last|previous)\s+(?:two|three)\W*$"
    r"|\(\d\)\s*(?:,|and|or|nor|&)\s*\(\d\)",
    re.I,
)
# Such an option covers all the others, in whatever order they stand.
_COVERS_ALL_ABOVE = re.compile(
    r"(?:all|none|any|both|neither|either|everything|nothing)\s+(?:of\s+)?(?:the\s+)?(?:\w+\s+)?"
    r"(?:above|preceding|previous|foregoing)\b",
    re.I,
)


def movable_options(place: str, item: Item, labels: Sequence[str], permute: Permute) -> int:
    """How many of a question's first options can move, while each keeps its meaning."""
    count = len(item.options)
    shown, letters = [label.strip() for label in labels[:count]], list(ascii_uppercase[:count])
    if _names_labels(item, shown):
        return 0
    if shown != letters and _names_labels(item, letters):
        raise InputError(
            f"{place} refers to its options by letter, and `labels` prints none. Reword the row, "
            "or leave out `labels`."
        )
    if shown == letters and _may_name_letters(item, letters):
        return 0
    if permute == "labels":
        return count
    while count and _COVERS_ALL_ABOVE.match(item.options[count - 1]):
        count -= 1
    return 0 if any(map(_BY_PLACE.search, item.options[:count])) else count


def _names_labels(item: Item, labels: Sequence[str]) -> bool:
    label = "|".join(map(re.escape, labels))
    # A small letter counts only in brackets here, since "a" is a word.
    named = rf"(?:\((?i:{label})\)|(?<![\w.-])(?:{label})(?![\w-]))"
    in_words = re.compile(
        rf"\b{_NAMING}\s+{named}|\b(?i:both|either|neither)\s+{named}\s+(?i:and|or|nor)\s+{named}"
    )
    in_question = re.search(rf"\b(?i:options?|choices?)\s+{named}", item.question)
    return bool(in_question) or any(
        in_words.search(option) or _is_only_labels(option, labels) for option in item.options
    )


def _may_name_letters(item: Item, letters: Sequence[str]) -> bool:
    """Whether an option reads like "A and B are fruit". "Hepatitis B and C" matches too."""
    letter = rf"(?<![\w.])[{''.join(letters)}](?![\w'])"
    pattern = rf"{letter}\s*(?:,|&|-|and|or|nor|to|through)\s*{letter}|\({letter}\)|\bas {letter}"
    return any(re.search(pattern, option) for option in item.options)


def without_own_letters(options: Sequence[str]) -> tuple[str, ...]:
    """Strip the letters from "A) red", "B) blue", which would be printed beside other labels."""
    found = [
        re.fullmatch(rf"(?:\({letter}\)|{letter}[.):])\s+(\S.*)", option, re.I | re.S)
        for letter, option in zip(ascii_uppercase, options, strict=False)
    ]
    bare = tuple(match[1] for match in found if match)
    return bare if len(bare) == len(options) else tuple(options)


def _is_only_labels(option: str, labels: Sequence[str]) -> bool:
    """Whether an option is like "A and B" or "a, c". A lone "B" may be a blood group."""
    bare, joints = _GLUE.subn(" ", option)
    words = re.findall(r"[^\s,;.()]+", bare.lower())
    are_labels = bool(words) and {*words} <= {label.lower() for label in labels}
    return are_labels and (len(words) > 1 or joints > 0)
