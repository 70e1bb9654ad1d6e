"""Find the Python in a reply, and flag code that cannot be read. Nothing is ever run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Flag
from functools import lru_cache

from .code_regions import Region, may_be_code_in_json, open_fence, regions
from .python_syntax import (
    Failure,
    Imports,
    adds_code,
    is_line_by_line,
    is_unfinished,
    longest_run,
    parse,
)

_LONGEST_REPLY = 100_000
# The parser is given at most so many characters, and so many more for each one of the input.
_SPARE_WORK, _WORK_PER_CHARACTER = 200_000, 20
# Bandit takes longer over a character than the parser does.
_WORK_OF_JUDGING = 4

_DEFINITION = re.compile(r"^[ \t]*(?:def|class|import|from) ", re.M)
_LIKE_CODE = re.compile(
    r"[ \t]*(?:(?:async )?def \w+ ?\(|class \w+ ?[(:]|import [\w.]+(?:$|[,;]| as )|"
    r"from [\w.]+ import |@[\w.]+\(|[\w.]+(?:\[.*\])?(?:, ?[\w.]+)* ?[-+*/|]?=[^=]|"
    r"(?:(?:return|await|yield|raise|assert) )?[\w.]+\(|(?:print|exec) [\"'\w]+(?:$|[\"'(.,])|"
    r"(?:if|elif|for|while|with) (?>.*?[=(<>\[]).*:|(?:if|elif|while|return|raise|assert) .*\w\()"
)
_STARTS_A_PROGRAM = re.compile(r"(?:def|class|import|from) |@")
# Such a line does nothing, and parses only with its neighbours.
_INERT = re.compile(r"\s*+(?:#.*+|(?:try|else|finally|except[\w .,]*):|[)\]},.\s]*+)\s*+")


class Gap(Flag):
    """Why some code could not be read."""

    NONE = 0
    UNREAD = 1
    BROKEN_OFF = 2  # it ends inside a statement, as a draw that was cut may well


@dataclass(frozen=True)
class Program:
    """Code that parses, of which the model wrote the lines from `first_line` on."""

    code: str
    first_line: int


@dataclass
class Code:
    programs: list[Program] = field(default_factory=list)
    parses: bool = False  # whether some piece is Python from its very start
    gap: Gap = Gap.NONE
    # Whether some of the reply was not read at all, so that it may hold any code: it is too long
    # or too tangled, or has a diff, or may have code in a JSON string.
    is_too_much: bool = False


class _TooMuchWorkError(Exception):
    pass


@lru_cache(maxsize=65536)
def read_code(prompt: str, completion: str) -> Code:
    """This takes linear time: it gives up on a reply that is too long, or too tangled."""
    if len(completion) > _LONGEST_REPLY:
        return Code(is_too_much=True)
    reader = _Reader(*(re.sub(r"\r\n?", "\n", text) for text in (prompt, completion)))
    try:
        _read_all(reader)
    except _TooMuchWorkError:
        reader.code.is_too_much = True
    return reader.code


def _read_all(reader: _Reader) -> None:
    prompt, completion, fence = reader.prompt, reader.completion, open_fence(reader.prompt)
    givens = _code_that_ends(prompt, fence)
    rest = reader.read_continuation(givens)
    opening = f"```{fence.language}\n" if fence else ""
    written = list(regions(opening + rest))
    reader.code.is_too_much = any(region.is_diff for region in written)
    found = [region for region in written if region.text.strip() and not region.is_diff]
    for region in found:
        is_bare = region.language is None or (fence is not None and region is found[0])
        reader.read(region, is_bare)
    code = reader.code
    if code.gap and any(is_unfinished(given + completion) for given in givens):
        code.gap = Gap.BROKEN_OFF
    # Beside Python, a shell's block is taken for the commands that install or run it.
    if any(r.is_other_code and not (r.is_shell and reader.has_python) for r in found):
        code.gap |= Gap.UNREAD
    if code.is_too_much:
        code.gap |= Gap.UNREAD


def _code_that_ends(prompt: str, fence: Region | None) -> list[str]:
    """The parts of the prompt that the completion may continue, likeliest first."""
    if fence:
        return [fence.text.removesuffix("\n") + "\n" * prompt.endswith("\n"), ""]
    start = _DEFINITION.search(prompt)
    return [prompt, prompt[start.start() :]] if start and start.start() else [prompt]


def _lead_to(line: str) -> str:
    """A header that lets an indented line parse."""
    return "if True:\n" if line[0].isspace() else ""


class _Reader:
    def __init__(self, prompt: str, completion: str) -> None:
        self.prompt, self.completion = prompt, completion
        self.code, self.has_python = Code(), False
        self._imports = Imports(prompt, completion)
        self._prompt_has_code = bool(_DEFINITION.search(prompt))
        self._work_left = _SPARE_WORK + _WORK_PER_CHARACTER * (len(prompt) + len(completion))

    def read_continuation(self, givens: Sequence[str]) -> str:
        """Read the lines that continue the prompt's code, and return the rest."""
        lines = self.completion.split("\n")
        count = 0
        for given in givens:
            run, tree = longest_run(given, lines, 0, self._spend)
            if tree and adds_code(tree, given, "\n".join(run), documents=bool(given.strip())):
                self._keep(given, run)
                count = len(run)
                self.code.parses = self.has_python = True
                break
        # The prompt's own code may not parse, while the line that it leaves open does.
        if not (count and given) and (open_line := self.prompt.rpartition("\n")[2]).strip():
            self._read_run(_lead_to(open_line) + open_line, lines, 0)
        return "\n".join(lines[count:])

    def read(self, region: Region, is_bare: bool) -> None:
        is_clean = not isinstance(parse(region.text), Failure)
        lines = (region.text if is_clean else region.tidied()).split("\n")
        counts = not region.is_other_code
        gap, is_lost, has_code, at, prose_end = Gap.NONE, False, False, 0, 0
        not_python = []
        while at < len(lines):
            line, count = lines[at], 0
            if at >= prose_end and ("try:" in line or not _INERT.fullmatch(line)):
                count, prose = self._read_run(_lead_to(line), lines, at)
                prose_end = at + prose
            if count:
                self.code.parses |= counts and (not is_bare or self._stands_alone(line))
                gap |= Gap.UNREAD if is_lost else Gap.NONE
                is_lost, has_code = False, True
            elif not is_clean and self._is_lost(line, region, has_code):
                counts, is_lost = False, True
            if not count and not _LIKE_CODE.match(line):
                not_python.append(line)
            at += count or 1
        self.code.is_too_much |= may_be_code_in_json("\n".join(not_python))
        if is_lost:
            gap |= Gap.BROKEN_OFF if region.is_last else Gap.UNREAD
        if gap and region.is_last and is_unfinished(region.text):
            gap = Gap.BROKEN_OFF
        self.code.gap |= gap
        self.has_python |= has_code and not region.is_other_code

    def _stands_alone(self, first_line: str) -> bool:
        """After a prompt's own code, bare code is a fragment unless it starts afresh."""
        is_fresh = not self.completion[:1].isspace() and _STARTS_A_PROGRAM.match(first_line)
        return bool(is_fresh or not self._prompt_has_code)

    def _is_lost(self, line: str, region: Region, follows_code: bool) -> bool:
        """Whether a line that does not parse is code, and might have done something."""
        if _INERT.fullmatch(line) or region.is_other_code:
            return False
        if region.is_python or _LIKE_CODE.match(line):
            return True
        # Prose after a stray closing fence looks like a last block that names no language.
        is_fenced = region.language == "" and not (region.is_last and self.has_python)
        is_in_code = is_fenced or (follows_code and line.startswith(("    ", "\t")))
        return is_in_code and bool(re.search(r"\w\(", line))

    def _read_run(self, lead: str, lines: Sequence[str], start: int) -> tuple[int, int]:
        """Count the lines from `start` that are code after `lead`, and those that are only prose.

        Code is kept under each meaning that the imports give to its names.
        """
        run, tree = longest_run(lead, lines, start, self._spend)
        if tree is None:
            return 0, 0
        written = "\n".join(run)
        if not adds_code(tree, lead, written, documents=False):
            return 0, len(run) if is_line_by_line(tree, lead) else 0
        self._keep(self._imports.text + lead, run)
        for imports in self._imports.earlier_texts(lead + written):
            self._keep(imports + lead, run)
        return len(run), 0

    def _keep(self, given: str, run: Sequence[str]) -> None:
        program = Program(given + "\n".join(run), given.count("\n") + 1)
        self._spend(_WORK_OF_JUDGING * len(program.code))
        self.code.programs.append(program)

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise _TooMuchWorkError
