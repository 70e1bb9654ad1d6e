"""The imports that a piece of code may rely on, from anywhere in a prompt and its reply."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from .python_syntax import Failure, imports_in, parse


class Imports:
    """Bandit knows `md5` for hashlib's only if it sees the import, from whichever block."""

    def __init__(self, prompt: str, completion: str) -> None:
        given = dict.fromkeys(imports_in(prompt))
        self._statements = [*given | dict.fromkeys(imports_in(completion))]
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
    """Those that the code uses before any alias of its own says what they are."""
    nodes = [n for n in _nodes(code) if isinstance(n, ast.Name | ast.Import | ast.ImportFrom)]
    own, borrowed = set[str](), set[str]()
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
        own.update(_aliases(node))
        if isinstance(node, ast.Name) and node.id not in own:
            borrowed.add(node.id)
    return borrowed
