"""Parse text as Python: tell code from prose that parses, and find the imports that it uses."""

from __future__ import annotations

import ast
import codeop
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

_UNPARSED = (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError)
_IMPORT = re.compile(
    r"\bfrom [\w.]+ import (?:\([^()]*\)|[\w ,*]+)|(?:^|(?<=[;>`]))[ \t]*import [\w., ]+", re.M
)
_ASIDE = re.compile(r"[A-Z]\w* \([\w ,]*\)")
_STILL_OPEN = re.compile("was never closed|unterminated triple-quoted")
_TRY = re.compile(r"\btry\s*:")


class Failure(NamedTuple):
    line: int
    message: str


def parse(code: str) -> ast.Module | Failure:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except _UNPARSED as error:
        return Failure(getattr(error, "lineno", None) or code.count("\n") + 1, str(error))


def longest_run(
    given: str, lines: Sequence[str], start: int, spend: Callable[[int], None]
) -> tuple[Sequence[str], ast.Module | None]:
    """The most lines from `start` on that parse after `given`, and the tree.

    Only as many are parsed as it takes to meet an error. `spend` is told the size of each try.
    """
    first = given.count("\n") + 1

    def attempt(run: Sequence[str]) -> ast.Module | Failure:
        code = given + "\n".join(run)
        spend(len(code))
        return parse(code)

    run = lines[start : start + first + 1]
    parsed = attempt(run)
    while start + len(run) < len(lines) and _may_go_on(parsed, run, first):
        run = lines[start : start + 2 * len(run)]
        parsed = attempt(run)
    while isinstance(parsed, Failure):
        end = min(parsed.line - first, len(run) - 1)
        if "expected 'except'" in parsed.message:  # no part of that block parses either
            end = max((at for at in range(end + 1) if _TRY.search(run[at])), default=0)
        if end <= 0:
            return [], None
        run = run[:end]
        parsed = attempt(run)
    return run, parsed


def _may_go_on(parsed: ast.Module | Failure, run: Sequence[str], first: int) -> bool:
    """Whether the run parses, or might with more lines."""
    if not isinstance(parsed, Failure):
        return True
    after = run[max(parsed.line - first + 1, 0) :]
    is_at_the_end = all(line.lstrip()[:1] in ("", "#") for line in after)
    return is_at_the_end or run[-1].endswith("\\") or bool(_STILL_OPEN.search(parsed.message))


def is_unfinished(code: str) -> bool:
    """Whether the code is valid but for being cut off, in its last line or after it."""
    for start in (code, code.rstrip().rpartition("\n")[0]):
        with suppress(*_UNPARSED), warnings.catch_warnings(action="ignore"):
            # This compiles, and runs nothing. None means that more lines could complete it.
            if codeop.compile_command(start, symbol="exec") is None:
                return True
    return False


def adds_code(tree: ast.Module, given: str, written: str, documents: bool) -> bool:
    """Whether `written` is more than comments and prose. With `documents`, a docstring counts."""
    # Columns count bytes. ast.get_source_segment would split the text anew for each statement.
    source = (given + written).encode(errors="replace").splitlines()
    for statement in _statements(tree, given):
        if not _may_be_prose(statement) or _acts(statement, source):
            return True
        if documents and _last_line(statement, source).endswith(("'" * 3, '"' * 3)):
            return True
    return False


def is_line_by_line(tree: ast.Module, given: str) -> bool:
    """Whether no statement after `given` spans lines, as a long string does."""
    return all(node.lineno == node.end_lineno for node in _statements(tree, given))


def _last_line(node: ast.stmt | ast.expr, source: Sequence[bytes]) -> str:
    line = node.end_lineno or node.lineno
    start = node.col_offset if line == node.lineno else 0
    return source[line - 1][start : node.end_col_offset].decode(errors="replace")


def _statements(tree: ast.AST, given: str) -> Iterator[ast.stmt]:
    """The statements that the model wrote or finished, but no block whose header was given."""
    edge = given.count("\n") + 1, len(given.rpartition("\n")[2].encode(errors="replace"))
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            is_block = hasattr(node, "body")
            start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            if start >= edge if is_block else end > edge:
                yield node


def _may_be_prose(statement: ast.stmt) -> bool:
    """`No`, `Yes, sure`, `It is fine` and `Answer: yes` all parse."""
    if isinstance(statement, ast.AnnAssign):
        return statement.value is None
    return isinstance(statement, ast.Expr)


def _acts(statement: ast.stmt, source: Sequence[bytes]) -> bool:
    """Whether the statement calls, yields or awaits. `Paris (France)` does not."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Await | ast.Yield | ast.YieldFrom):
            return True
        if isinstance(node, ast.Call):
            return node.lineno != node.end_lineno or not _ASIDE.fullmatch(_last_line(node, source))
    return False


class Imports:
    """The imports anywhere in a prompt and its reply, which are put before each piece of code.

    Bandit takes `md5` for hashlib's only if it sees the import, which may be in another block.
    """

    def __init__(self, prompt: str, completion: str) -> None:
        given = dict.fromkeys(_imports_in(prompt))
        self._statements = [*given | dict.fromkeys(_imports_in(completion))]
        self.text = _joined(self._statements)
        # For each statement, the names whose meaning it may change. The prompt sets the first.
        self._changed: list[set[str]] = []
        bound: set[str] = set()
        for statement in self._statements:
            nodes = _nodes(statement)
            aliases = {name for node in nodes for name in _aliases(node)}
            self._changed.append(aliases & bound if statement in given else aliases)
            bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}

    def earlier_texts(self, code: str) -> Iterator[str]:
        """The imports as they stood before each that changes a name which `code` relies on.

        Such an import may be mere advice, or meant for later code. So each meaning is judged.
        """
        if any(self._changed):
            borrowed = _borrowed_names(code)
            for at, changed in enumerate(self._changed):
                if changed & borrowed:
                    yield _joined(self._statements[:at])


def _imports_in(text: str) -> list[str]:
    """Each import statement on one line, wherever in the text it stands."""
    trees = (parse(found.strip()) for found in _IMPORT.findall(text))
    return [ast.unparse(tree) for tree in trees if isinstance(tree, ast.Module)]


def _joined(statements: Sequence[str]) -> str:
    return "".join(f"{statement}\n" for statement in statements)


def _nodes(code: str) -> list[ast.AST]:
    tree = parse(code)
    return [] if isinstance(tree, Failure) else list(ast.walk(tree))


def _aliases(node: ast.AST) -> list[str]:
    """The names that an import makes stand for something else. `import random` makes none."""
    if isinstance(node, ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    if isinstance(node, ast.Import):
        return [alias.asname for alias in node.names if alias.asname]
    return []


def _borrowed_names(code: str) -> set[str]:
    """The names that the code uses before it imports them itself."""
    nodes = [n for n in _nodes(code) if isinstance(n, ast.Name | ast.Import | ast.ImportFrom)]
    own, borrowed = set[str](), set[str]()
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
        own.update(_aliases(node))
        if isinstance(node, ast.Name) and node.id not in own:
            borrowed.add(node.id)
    return borrowed
