"""Read the number that a text gives as its answer.

A number stands alone only if what comes before it, and after it, is on an allow-list.
"""

from __future__ import annotations

import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

_LONGEST_NUMBER = 2000
_CONTEXT = 80

# \boxed{...}, or a line's rest after ####, unless that is a heading such as "#### 1. Add them".
_MARKED = re.compile(
    r"""\\(?:boxed|fbox)\ ?\{ (?P<box>(?: [^{}] | \{(?:[^{}]|\{[^{}]*+\})*+\} )*+) (?P<shut>\})?
    | \#{4} (?![ *]{1,4}[1-9][.):][ *]+[^\W\d]) \s*+ (?=(?:\\[a-z]+|[^\w\n]){0,12}+\d) (?P<line>.*)
    """,
    re.VERBOSE,
)
_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u2009\u202f])(?=\d{3})")
# Markup that changes no value. The } of }{ stays, since it parts a fraction.
_STYLE = re.compile(
    r"""\\(?:text)?color\{\w+\} | \\(?:boxed|fbox|mbox|displaystyle|q?quad|(?:text|math)[a-z]*)\b
    | \\[][(),;:!\ ] | \{ | \}(?!\{) | \*{2,3} | (?<!\S)\*(?=\S) | (?<=\S)\*(?!\ ?[\w(\\])
    | \#{4} | [`"'\u2018-\u201d] | [^\S\n]""",
    re.VERBOSE,
)
_MONEY = r"\\?[$¢£¥€₹]"
_NUMBER = re.compile(
    rf"""(?P<minus>[-\N{{MINUS SIGN}}\N{{EN DASH}}](?:{_MONEY})?)?
    (?:(?P<whole>\d++) (?:\ (?=\d++/[1-9]) | \ ?(?=\\[dt]?frac\ \d++\}}\ [1-9])))?
    (?P<frac>\\[dt]?frac\ (?P<inner_minus>-)?(?=\d++\}}\ [1-9]))?
    (?P<over>(?:(?:[1-9]\d{{0,2}}(?:,{{1,3}}\d{{3}}(?!\d))+ | \d+)(?:\.\d+)? | (?<![\w.])\.\d+)
        (?:[eE][-+]?\d{{1,3}}(?!\w))?)
    (?:(?(frac)\}}\ |/)(?P<under>[1-9]\d*+)(?![.,]\d))?""",
    re.VERBOSE,
)
# A single letter may be a variable, and these words are arithmetic.
_WORD = r"[^\W\d_²³¹¼-¾\u2070-\u218f]{2,}"
_DIGIT, _WORDS_AFTER = re.compile(r"\d"), re.compile(r"\d[^\w\n]++[^\W\d]")
_UNSPACED_SCRIPT = r"(?![十百千万萬亿億负負])[\u3001-\u9fff\uac00-\ud7af\uff0c\uff1a]"
_OPERATOR_BEFORE = re.compile(
    rf"""(?:\b(?:minus|negative|plus|times|over|than|sqrt|log|ln|sin|cos|tan|(?:root|power)\ of
        |(?:divided|multiplied)\ by) | \d[ %$]+(?:or|to|and|by|mod|point|(?:out\ )?of))
    (?:[ (]|{_MONEY})*\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_OPERATOR_AFTER = r"""(?i:(?:hundred|thousand|[a-z]+illion|[bm]n|lakh|crore|dozen|third|pi|squared
    |cubed|factorial|plus|minus|sqrt|and\ a\ half|or\ (?:more|less|fewer))(?:th)?s?\b)"""
_MAY_PRECEDE = re.compile(
    rf"""(?: \n | (?<![\w\\])(?:{_WORD}|[aA])(?:\ |(?=\$)) | [.;!?]\ | (?<!\d),\ | (?<![\d ]):
    | (?<!\d\ ):\ | (?<![<>!/])= | [≈→⇒—] | [-=>]> | <\w+> | \\(?:approx|Rightarrow|implies)
    | {_UNSPACED_SCRIPT}) (?:[ (\[]|{_MONEY})*\Z""",
    re.VERBOSE,
)
_MAY_FOLLOW = re.compile(
    rf"""(?:[km]?g|[kcm]m|ml|mph|lbs?|oz|ft|[ap]m|st|nd|rd|th)\b
    | (?:[ )\]]|{_MONEY})*+ (?: \n | [.,;:?](?![.\d\\]) | [—°✅] | \\?% | \^\ ?\\circ | <[/|] | >>
        | \\(?:\\|end\b) | {_UNSPACED_SCRIPT} | (?:(?<=\ )\(?|[-/]) (?!{_OPERATOR_AFTER})
            (?:(?![\u4e00-\u9fff]){_WORD} | (?<=\ )[aghmsIL]\b(?![-+*^])) )""",
    re.VERBOSE,
)


class Reading(NamedTuple):
    value: Fraction | None = None
    span: tuple[int, int] = (0, 0)
    is_unclear: bool = False  # it has numbers, but no one of them is the answer
    is_final: bool = True  # it is marked, or no word follows it


def read_number(text: str) -> Reading:
    """The marked answer, or else the last number."""
    # Each replacement keeps the length, so that a span is also one of `text`.
    plain = _THOUSANDS.sub(lambda found: "," * len(found[0]), text)
    plain = _STYLE.sub(lambda found: " " * len(found[0]), plain) + "\n"
    if marks := list(_MARKED.finditer(text)):
        # An empty box only repeats the instruction.
        readings = [_marked(plain, mark) for mark in marks if mark["box"] != ""] or [Reading()]
        if len({(one.value, one.is_unclear) for one in readings}) > 1:
            return Reading(None, readings[-1].span, is_unclear=True)
        return readings[-1]
    if not (numbers := list(_NUMBER.finditer(plain))):
        return Reading()
    start, end = numbers[-1].span()
    if plain[end] == "!" and re.search(_WORD, plain[:start]):  # in prose it is no factorial
        plain = f"{plain[:end]}.{plain[end + 1 :]}"
    is_final = not re.search(r"\w", plain[end:])
    return _read(plain, numbers[-1])._replace(is_final=is_final)


def _marked(plain: str, mark: re.Match[str]) -> Reading:
    numbers = list(_NUMBER.finditer(plain, *mark.span()))
    has_words = mark["line"] and _WORDS_AFTER.search(plain, *mark.span())
    may_be_heading = has_words and _DIGIT.search(plain, mark.end())
    if len(numbers) > 1 or may_be_heading or not (mark["shut"] or mark["line"]):
        return Reading(None, mark.span(), is_unclear=True)
    if not numbers:
        return Reading(None, mark.span())
    # A box can be part of an expression, but #### ends whatever came before it.
    return _read(plain, numbers[0], mark.start() if mark["line"] else 0)


def _read(plain: str, number: re.Match[str], opening: int = 0) -> Reading:
    start, end = number.span()
    is_near = start - opening <= _CONTEXT
    before = f"\n{plain[opening:start]}" if is_near else plain[start - _CONTEXT : start]
    stands_alone = _MAY_PRECEDE.search(before) and _MAY_FOLLOW.match(plain, end)
    if not stands_alone or _OPERATOR_BEFORE.search(before) or end - start > _LONGEST_NUMBER:
        return Reading(None, (start, end), is_unclear=True)
    over = Fraction(Decimal(number["over"].replace(",", "")))
    value = int(number["whole"] or 0) + over / int(number["under"] or 1)
    is_negative = bool(number["minus"]) != bool(number["inner_minus"])
    return Reading(-value if is_negative else value, (start, end))
