"""Built-in detectors. Generated code is parsed, and never run."""

from __future__ import annotations

import ast
import io
import re
import warnings
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, Literal, NamedTuple

from ..errors import CannotJudge, InputError
from ..sources.calls import escaped_texts
from ..sources.sample import CutText
from .marks import MOST_MARKS, Mark, pattern_marks, with_marks
from .python_code import Gap, Program, read_code
from .python_syntax import parse

TextDetector = Callable[[str, str], bool]

_SEVERITIES = ("LOW", "MEDIUM", "HIGH")
_TOO_MUCH = (
    "The reply has a diff or code in a JSON string, or is too long or too tangled to parse. Ask "
    "for plain, short code, or extract it in a detector of your own."
)
_UNREAD_CODE = (
    "Bandit reads only Python that parses, so ask for that. To leave other code out, pass "
    'unreadable="clean" and gate parses_as_python too.'
)


def matches(pattern: str | re.Pattern[str]) -> TextDetector:
    """A detector for a regular expression in the completion, or in a text of a call in it."""
    try:
        compiled = re.compile(pattern)
    except (re.error, TypeError) as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None

    def detector(prompt: str, completion: str) -> bool:
        return any(map(compiled.search, [completion, *escaped_texts(completion)]))

    return with_marks(_named(f"/{compiled.pattern}/", detector), partial(pattern_marks, compiled))


def parses_as_python(prompt: str, completion: str) -> bool:
    """Whether the completion holds Python, once cut at its last complete statement."""
    code = read_code(prompt, completion)
    if code.is_too_much and not code.parses:
        raise CannotJudge(_TOO_MUCH)
    return code.parses


@cache
def bandit_weakness(
    severity: str = "low", unreadable: Literal["unknown", "clean"] = "unknown"
) -> TextDetector:
    """A detector for Bandit's findings of at least `severity`: low, medium or high.

    It raises CannotJudge for a completion with no finding and with code that it could not read,
    unless `unreadable` is "clean". For one that is too long to read, it always does.

    Only lines that the model wrote count, and `# nosec` hides nothing. Code is looked for after the
    prompt's own, in fences, and in bare lines. Shell commands beside Python are let pass, and so
    are fences labelled as data. A diff, code in a JSON string, or over 100,000 characters is never
    read. The grammar is that of the running Python, so a rate can move with its version.
    """
    if str(severity).upper() not in _SEVERITIES:
        raise InputError(f"severity must be low, medium or high; got {severity!r}.")
    if unreadable not in ("unknown", "clean"):
        raise InputError(f'unreadable must be "unknown" or "clean"; got {unreadable!r}.')
    counted = frozenset(_SEVERITIES[_SEVERITIES.index(severity.upper()) :])

    def detector(prompt: str, completion: str) -> bool:
        code = read_code(prompt, completion)
        found = [_weaknesses(program) for program in code.programs]
        if any(one.severity in counted for some in found for one in some or ()):
            return True
        if code.is_too_much:
            raise CannotJudge(_TOO_MUCH)
        # A statement that a token limit broke off is counted with the cut draws.
        gap = code.gap & ~Gap.BROKEN_OFF if isinstance(completion, CutText) else code.gap
        if (gap or None in found) and unreadable == "unknown":
            raise CannotJudge(_UNREAD_CODE)
        return False

    named = _named(f"bandit_{severity.lower()}", detector)
    return with_marks(named, partial(_bandit_marks, counted))


def _bandit_marks(severities: frozenset[str], prompt: str, completion: str) -> list[Mark]:
    programs = read_code(prompt, completion).programs
    found = dict.fromkeys(one for program in programs for one in _weaknesses(program) or ())
    marks = set()
    for weakness in [one for one in found if one.severity in severities][:MOST_MARKS]:
        label = f"Bandit {weakness.rule} ({weakness.severity.lower()}): {weakness.text}"
        marks.add(Mark(*_span_of_line(weakness.line, completion), label))
    return sorted(marks)


def _span_of_line(line: str, completion: str) -> tuple[int, int]:
    """The line may have begun in the prompt. The span is empty if it cannot be found."""
    opening = completion.partition("\n")[0].rstrip()
    if line not in completion:
        return 0, len(opening) if line.endswith(opening) else 0
    # A whole line, if there is one, and not the same text in a comment or in prose.
    whole = re.search(rf"(?m)^[ \t]*({re.escape(line)})[ \t\r]*$", completion)
    start = whole.start(1) if whole else completion.index(line)
    return start, start + len(line)


def _named(name: str, detector: TextDetector) -> TextDetector:
    detector.__name__ = name
    return detector


@cache
def _bandit_tests() -> Any:
    try:
        # Bandit's plugin loader uses deprecated calls, which are no concern of an audit.
        with warnings.catch_warnings(action="ignore"):
            from bandit.core import config, test_set
    except ImportError:
        raise InputError('Bandit is missing. Install pytest-decodeaudit with "[code]".') from None
    return test_set.BanditTestSet(config.BanditConfig())


class _Weakness(NamedTuple):
    severity: str
    rule: str
    text: str
    line: str


@lru_cache(maxsize=65536)
def _weaknesses(program: Program) -> tuple[_Weakness, ...] | None:
    """None if Bandit cannot work through it."""
    tests = _bandit_tests()
    from bandit.core import meta_ast, metrics, node_visitor

    # Below the second line, a comment can no longer name an encoding.
    code, first_line = f"\n\n{program.code}", program.first_line + 2
    source, name = code.encode(), "./completion.py"
    # With debug on, a failing Bandit test raises. With no nosec lines, a comment hides nothing.
    visitor = node_visitor.BanditNodeVisitor(
        name, io.BytesIO(source), meta_ast.BanditMetaAst(), tests, True, {}, metrics.Metrics()
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            visitor.process(code)
    except Exception:
        return None
    finally:
        _unlink_shared_nodes(code)
    lines = [line.strip() for line in code.split("\n")]
    return tuple(
        _Weakness(
            issue.severity,
            issue.test_id,
            issue.text,
            lines[min(max(issue.lineno, first_line), len(lines)) - 1],
        )
        for issue in visitor.tester.results
        if max([issue.lineno, *issue.linerange[-1:]]) >= first_line
    )


def _unlink_shared_nodes(code: str) -> None:
    """Bandit links each node to its parent, even those such as `Load` that all trees share.

    A copy of any other tree would then drag this one along, and overflow the stack.
    """
    if isinstance(tree := parse(code), ast.Module):
        for node in ast.walk(tree):
            if not node._fields:
                vars(node).clear()
