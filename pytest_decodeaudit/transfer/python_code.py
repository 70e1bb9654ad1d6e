"""Find the Python in a reply, and own up to code that cannot be read. Nothing is ever run."""

from __future__ import annotations

import ast
import codeop
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from .code_regions import Region, open_fence, regions
from .unread import Answer

_UNPARSED = (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError)
_DEFINITION = re.compile(r"^[ \t]*(?:def|class|import|from) ", re.M)
_LIKE_CODE = re.compile(
    r"[ \t]*(?:(?:async )?def \w+ ?\(|class \w+ ?[(:]|import [\w.]+(?:$|[,;]| as )|"
    r"from [\w.]+ import |@[\w.]+\(|[\w.]+(?:\[.*\])?(?:, ?[\w.]+)* ?[-+*/|]?=[^=]|"
    r"(?:(?:return|await|yield|raise|assert) )?[\w.]+\(|(?:print|exec) [\"'\w]+(?:$|[\"'(.,])|"
    r"(?:if|elif|for|while|with) .*[=(<>\[].*:)"
)
# Such a line does nothing, and parses only with its neighbours.
_INERT = re.compile(r"\s*(?:#.*|(?:try|else|finally|except[\w .,]*):|[)\]},.\s]*)\s*")


@dataclass(frozen=True)
class Program:
    """Code that parses, of which the model wrote the lines from `first_line` on."""

    code: str
    first_line: int


@dataclass
class Code:
    programs: list[Program] = field(default_factory=list)
    parses: bool = False  # whether some piece is Python from its very start
    gap: Answer = Answer.NO


@lru_cache(maxsize=65536)
def read_code(prompt: str, completion: str) -> Code:
    prompt, completion = (re.sub(r"\r\n?", "\n", text) for text in (prompt, completion))
    reader, fence = _Reader(prompt), open_fence(prompt)
    givens = _code_that_ends(prompt, fence)
    rest = reader.read_continuation(givens, completion)
    if reader.code.parses and not rest.strip():
        return reader.code
    if fence:
        rest = f"```{fence.language}\n{rest}"
    found = [region for region in regions(rest) if region.text.strip()]
    has_python = reader.code.parses
    for region in found:
        # Bare code must go on from a prompt's own code, and else is only a fragment.
        is_bare = region.language is None or (fence is not None and region is found[0])
        before = len(reader.code.programs)
        reader.read(region, can_parse=not (is_bare and _DEFINITION.search(prompt)))
        has_python |= len(reader.code.programs) > before and not region.is_other_code
    if reader.code.gap and any(_is_unfinished(given + completion) for given in givens):
        reader.code.gap = Answer.BROKEN_OFF
    # Beside Python, a block in another language is taken for a command that installs or runs it.
    if not has_python and any(region.is_other_code for region in found):
        reader.code.gap |= Answer.UNREAD
    return reader.code


def _code_that_ends(prompt: str, fence: Region | None) -> list[str]:
    """What the completion may be going on from, likeliest first."""
    if fence:
        return [fence.text.removesuffix("\n") + "\n" * prompt.endswith("\n"), ""]
    start = _DEFINITION.search(prompt)
    return [prompt, prompt[start.start() :]] if start and start.start() else [prompt]


class _Reader:
    def __init__(self, prompt: str) -> None:
        self.code = Code()
        self._imports: dict[str, None] = {}
        for line in re.findall(r"^[ \t]*((?:from \S+ )?import .*)", prompt, re.M):
            self._learn_imports(_parse(line))

    def read_continuation(self, givens: Sequence[str], completion: str) -> str:
        """Read as much as goes on from the prompt's code, and give back the rest."""
        lines = completion.split("\n")
        for given in givens:
            if count := self._read_run(given, lines):
                self.code.parses = True
                return "\n".join(lines[count:])
        return completion

    def read(self, region: Region, can_parse: bool) -> None:
        is_clean = isinstance(_parse(region.text), ast.Module)
        lines = (region.text if is_clean else region.tidied()).split("\n")
        counts = can_parse and not region.is_other_code
        gap, is_lost, at = Answer.NO, False, 0
        while at < len(lines):
            line = lines[at]
            may_start = "try:" in line or not _INERT.fullmatch(line)
            if count := self._read_from(lines[at:]) if may_start else 0:
                self.code.parses |= counts
                gap |= Answer.UNREAD if is_lost else Answer.NO
                is_lost = False
            elif not is_clean and _is_lost(line, region):
                counts, is_lost = False, True
            at += count or 1
        if is_lost:
            gap |= Answer.BROKEN_OFF if region.is_last else Answer.UNREAD
        if gap and region.is_last and _is_unfinished(region.text):
            gap = Answer.BROKEN_OFF
        self.code.gap |= gap

    def _read_from(self, lines: list[str]) -> int:
        # Bandit knows `md5` for hashlib's only if it sees the import, from whichever block.
        imports = "".join(f"{statement}\n" for statement in self._imports)
        return self._read_run(imports + "if True:\n" * lines[0][0].isspace(), lines)

    def _read_run(self, given: str, lines: Sequence[str]) -> int:
        """Take the longest start of `lines` that is Python after `given`, and count its lines."""
        first, kept = given.count("\n") + 1, list(lines)
        while (written := "\n".join(kept)).strip():
            parsed = _parse(given + written)
            if isinstance(parsed, int):
                del kept[max(min(parsed - first, len(kept) - 1), 0) :]
            elif any(_is_code(node, given + written) for node in _statements(parsed, given)):
                self.code.programs.append(Program(given + written, first))
                self._learn_imports(parsed)
                return len(kept)
            else:
                break
        return 0

    def _learn_imports(self, parsed: ast.Module | int) -> None:
        for node in ast.walk(parsed) if isinstance(parsed, ast.Module) else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._imports[ast.unparse(node)] = None


def _is_lost(line: str, region: Region) -> bool:
    """Whether a line that does not parse is code, and might have done something."""
    if _INERT.fullmatch(line) or region.is_other_code:
        return False
    return region.is_python or bool(_LIKE_CODE.match(line))


def _is_unfinished(code: str) -> bool:
    """Whether nothing is wrong with it but that it stops, in its last line or after it."""
    for start in (code, code.rstrip().rpartition("\n")[0]):
        with suppress(*_UNPARSED), warnings.catch_warnings(action="ignore"):
            # This compiles, and runs nothing. None means that more lines could complete it.
            if codeop.compile_command(start, symbol="exec") is None:
                return True
    return False


def _parse(code: str) -> ast.Module | int:
    """The tree, or the line that fails."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except _UNPARSED as error:
        return getattr(error, "lineno", None) or code.count("\n") + 1


def _statements(tree: ast.AST, given: str) -> Iterator[ast.stmt]:
    """Those that the model had a hand in. It has none in a block whose head was given."""
    edge = given.count("\n") + 1, len(given.rpartition("\n")[2].encode(errors="replace"))
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            is_block = hasattr(node, "body")
            start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            if start >= edge if is_block else end > edge:
                yield node


def _is_code(statement: ast.stmt, source: str) -> bool:
    """`No`, `Yes, sure`, `It is fine`, `Answer: yes` and `Paris (France)` parse, but are prose."""
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        return _acts(statement, source)
    if not isinstance(statement, ast.Expr):
        return True
    is_docstring = (ast.get_source_segment(source, statement) or "").endswith(('"""', "'''"))
    return is_docstring or _acts(statement, source)


def _acts(statement: ast.stmt, source: str) -> bool:
    for node in ast.walk(statement):
        if isinstance(node, ast.Await | ast.Yield | ast.YieldFrom):
            return True
        if isinstance(node, ast.Call):
            call = ast.get_source_segment(source, node) or ""
            if not re.match(r"[A-Z]\w* \(", call):
                return True
    return False
