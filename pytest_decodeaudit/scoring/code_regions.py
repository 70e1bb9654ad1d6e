"""Split a reply into its fenced blocks, and the text between them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_PYTHON = re.compile(r"i?python[\d.]*|py[\d.]*|pycon|\S+\.py", re.I)
_SHELL = re.compile(r"(?:ba|z|fi|power)?sh(?:ell)?(?:-session)?|cmd|bat|ps1|pip|terminal", re.I)
_NO_CODE = re.compile(
    r"te?xt|plain(?:text)?|output|console|log|markdown|md|json5?|ya?ml|toml|ini|csv|xml|math|latex",
    re.I,
)
# What models put around code, where CommonMark would not take it for a fence.
_STRAY_FENCE = re.compile(
    r"(?:`{3,}|~{3,})(?:i?python[\d.]*\b|py[\d.]*\b|\w*[ \t]*$)?[ \t]*"
    r"""|(?:'{3}|"{3})python\b"""
    r"|</?(?:pre|code)\b[^<>\n]*>|</?[a-z_]+>|\[/?(?:python|code)\]",
    re.I | re.M,
)
# A line that is one code span, perhaps after a lead-in. Within a sentence, one only names code.
_LONE_SPAN = re.compile(r"^(?:[^`\n]*:\**)?[ \t]*(`{1,2})([^`\n]+)\1\.?[ \t]*$", re.M)
_LINE_MARKER = re.compile(r"^[ \t]*(?:>>> |\.\.\. |In \[\d*\]: |(?:> ?)+|[-*+] |\d+[.)] )", re.M)
_LEAD_IN = re.compile(
    r"^[^\w\n]*[A-Z][^\n=(]*?:\** +(?=(?:import|from|def) |[\w.]+\(|\w+ = )", re.M
)
_ONE_LINER = re.compile(r"""^(?>.*\bpython[\d.]* -c (["']))(.*?)\1[^"'\n]*$""", re.M)
_HUNK = re.compile(r"^@@ .*@@|^-[ \t]{2,}\S.*\n\+[ \t]{2,}\S", re.M)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.?)*+"?', re.S)
# From an object's first key, or a list that opens a line, for as long as there are JSON's tokens.
_JSON = re.compile(
    r'(?:\{(?=\s*+"[\w -]*+"\s*+:)|^[ \t]*+\[)'
    rf"(?:{_JSON_STRING.pattern}|[][{{}}:,\s\d.+eE-]|true|false|null)*+",
    re.S | re.M,
)
# Python does nothing without one of these. An escape may stand for any of them, or a new line.
_SIGN_OF_CODE = re.compile(r"[(=\\]|\b(?:import|assert) ")


@dataclass(frozen=True)
class Region:
    text: str
    language: str | None = None  # a fence's label, which may be ""; None outside fences
    is_last: bool = False  # whether the reply ends within it

    @cached_property
    def is_python(self) -> bool:
        return bool(_PYTHON.fullmatch(self.language or ""))

    @cached_property
    def is_other_code(self) -> bool:
        return bool(self.language and not self.is_python and not _NO_CODE.fullmatch(self.language))

    @property
    def is_shell(self) -> bool:
        return bool(_SHELL.fullmatch(self.language or ""))

    @property
    def is_diff(self) -> bool:
        return (self.language or "").lower() in ("diff", "patch") or bool(_HUNK.search(self.text))

    def tidied(self) -> str:
        """The text without stray fences, tags and list markers. Use it if it does not parse."""
        text = _LINE_MARKER.sub("", _STRAY_FENCE.sub("\n", self.text))
        return _LEAD_IN.sub("", _ONE_LINER.sub(r"\2", _LONE_SPAN.sub(r"\2", text)))


def may_be_code_in_json(text: str) -> bool:
    """Whether the text has JSON, whole or cut off, with a string that is more than plain data."""
    strings = (one for json in _JSON.findall(text) for one in _JSON_STRING.findall(json))
    return any(map(_SIGN_OF_CODE.search, strings))


@cache
def _markdown() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # A line such as <answer> would begin an HTML block, which hides a fence below it.
    markdown = MarkdownIt("commonmark").disable(["html_block", "inline", "reference"])
    # Link references, and quotes that go on without their ">", take quadratic time to parse.
    markdown.block.ruler.push("end_of_quote", lambda *_: True, {"alt": ["blockquote"]})
    return markdown


def regions(text: str) -> Iterator[Region]:
    """Each fenced block, wherever it is nested, and the text between them."""
    lines, done = text.removesuffix("\n").split("\n"), 0
    for token in _markdown().parse(text):
        if token.type == "fence" and token.map:
            start, end = token.map
            yield Region("\n".join(lines[done:start]))
            is_closed = end - start - 1 > len(token.content.splitlines())
            language, code = _split_info(token.info)
            yield Region(code + token.content, language, not is_closed and end >= len(lines))
            done = end
    yield Region("\n".join(lines[done:]), None, True)


def _split_info(info: str) -> tuple[str, str]:
    """The language, and the first line of code if the model put that beside the fence."""
    language, _, rest = info.strip().partition(" ")
    if re.search(r"[(=]", language) or language in ("import", "from", "def", "class"):
        return "", f"{info.strip()}\n"
    is_code = re.match(r"(?:import|from|def|class) |[\w.]+\(|\w+ = ", rest)
    return re.split(r"[:,]", language.strip("{.}"))[0], f"{rest}\n" if is_code else ""


def open_fence(prompt: str) -> Region | None:
    """The fenced block that a prompt leaves open for the model to continue."""
    if "```" not in prompt and "~~~" not in prompt:
        return None
    return next((r for r in regions(prompt) if r.is_last and r.language is not None), None)
