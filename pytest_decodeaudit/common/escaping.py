"""Keep users' and models' text as text in terminals, Markdown, spreadsheets and LaTeX."""

import re
from typing import Any

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}


def printable(text: str) -> str:
    """Spell out control characters other than the line break."""
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    # CI runners obey log lines that start with "::", or hold "##[", "##vso[" or "##teamcity[".
    # pytest puts an E before the lines of an error.
    return re.sub(r"(##\w*)\[", r"\1\\[", re.sub(r"(?m)^(E?\s*):(?=:)", r"\1\\:", shown))


def encodable(value: Any) -> Any:
    """Spell out half characters, which UTF-8 cannot hold, in text and in lists and dicts of it."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    return list(map(encodable, value)) if isinstance(value, list) else value


def markdown(text: str) -> str:
    """One line that renders as written, with no link, mention, tag or table break."""
    line = re.sub(r"[\\`*_\[\]<>|~$&!#]", r"\\\g<0>", " ".join(printable(text).split("\n")))
    return re.sub(r"@(?=\w)|:(?=//)|(?<=www)\.", "\\g<0>\N{WORD JOINER}", line)


def code_spans(sentence: str) -> list[tuple[str, bool]]:
    """One of our sentences in pieces, and whether each is a name that stood in backticks."""
    pieces = re.split(r"(?<![`\w])`(\w[\w.=<>/ -]{0,60})`(?![`\w])", sentence)
    return [(piece, at % 2 == 1) for at, piece in enumerate(pieces)]


def spreadsheet(text: str) -> str:
    """Stop a cell from being run as a formula. Plain numbers stay numbers."""
    is_formula = re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"[+-][\d.]+%?", text)
    return f"'{text}" if is_formula else text


def latex(text: str) -> str:
    line = " ".join(text.split())
    return re.sub(r"[\\~^<>|\[\]&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), line)
