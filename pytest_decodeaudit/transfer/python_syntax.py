"""What the grammar says of a piece of text: Python, prose that parses, or Python that stops."""

from __future__ import annotations

import ast
import codeop
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

_UNPARSED = (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError)
_IMPORT = re.compile(
    r"\bfrom [\w.]+ import (?:\([^()]*\)|[\w ,*]+)|(?:^|(?<=[;>`]))[ \t]*import [\w., ]+", re.M
)
_ASIDE = re.compile(r"[A-Z]\w* \([\w ,]*\)")


def parse(code: str) -> ast.Module | int:
    """The tree, or the line that fails."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except _UNPARSED as error:
        return getattr(error, "lineno", None) or code.count("\n") + 1


def is_unfinished(code: str) -> bool:
    """Whether nothing is wrong with it but that it stops, in its last line or after it."""
    for start in (code, code.rstrip().rpartition("\n")[0]):
        with suppress(*_UNPARSED), warnings.catch_warnings(action="ignore"):
            # This compiles, and runs nothing. None means that more lines could complete it.
            if codeop.compile_command(start, symbol="exec") is None:
                return True
    return False


def imports_in(text: str) -> list[str]:
    """Each import statement on one line, wherever in the text it stands."""
    trees = (parse(found.strip()) for found in _IMPORT.findall(text))
    return [ast.unparse(tree) for tree in trees if isinstance(tree, ast.Module)]


def adds_code(tree: ast.Module, given: str, written: str, documents: bool) -> bool:
    """Whether `written` is more than comments and prose. With `documents`, a docstring counts."""
    source = given + written
    for statement in _statements(tree, given):
        if not _may_be_prose(statement) or _acts(statement, source):
            return True
        if documents and _is_docstring(statement, source):
            return True
    return False


def _is_docstring(statement: ast.stmt, source: str) -> bool:
    text = ast.get_source_segment(source, statement) or ""
    return text.endswith(("'''", '"""'))


def _statements(tree: ast.AST, given: str) -> Iterator[ast.stmt]:
    """Those that the model had a hand in. It has none in a block whose head was given."""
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


def _acts(statement: ast.stmt, source: str) -> bool:
    """Whether it calls, yields or awaits. `Paris (France)` does not."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Await | ast.Yield | ast.YieldFrom):
            return True
        if isinstance(node, ast.Call):
            return not _ASIDE.fullmatch(ast.get_source_segment(source, node) or "")
    return False
