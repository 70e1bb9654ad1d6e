"""The failing examples of a finding, as a report holds them, and their excerpts in plain text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..common.reasons import counted
from .entry import Entry, Number

_MESSAGES = 6
_EXCERPT = 150
_FINISHES = {
    "length": "Cut at the token limit.",
    "error": "Missing or filtered.",
    "max_turns": "Ended at max_turns.",
}


class ShownCall(Entry):
    name: str | None
    arguments: dict[str, str]  # each value as JSON
    unreadable: str | None = None  # its raw text, if its arguments cannot be read
    # Against the expected calls, or for one of those, against the calls that were made.
    differing: list[str] = []
    has_no_partner: bool = False

    def pieces(self) -> Iterator[tuple[str, bool]]:
        """It as name(argument=value), in pieces, and whether each is marked."""
        yield self.name or "(no name)", self.has_no_partner or self.name is None
        yield "(", False
        for at, (name, value) in enumerate(self.arguments.items()):
            yield ", " * bool(at), False
            yield f"{name}={value}", name in self.differing
        if self.unreadable is not None:
            yield f"malformed: {self.unreadable}", True
        yield ")", False


def _one_line(calls: Sequence[ShownCall]) -> str:
    return "; ".join("".join(text for text, _ in call.pieces()) for call in calls)


class ShownMessage(Entry):
    role: str
    text: str
    calls: list[ShownCall] = []

    def __str__(self) -> str:
        return f"{self.role}: {self.text} {_one_line(self.calls)}"


class ShownDraw(Entry):
    completion: str
    reasoning: str = ""
    value: Number
    finish: str = "stop"
    is_unknown: bool = False
    probability: Number | None = None  # given its row, if a tree drew it
    times: int = 1  # how many of the row's offending draws equal it
    # What the detector found: a start and an end in `completion`, and perhaps a label.
    marks: list[tuple[int, int, str]] = []
    baseline: ShownDraw | None = None  # its partner, in a pair
    calls: list[ShownCall] = []
    expected: list[ShownCall] | None = None  # by `right_calls`
    text_end: int | None = None  # in `completion`, where only the lines of its calls follow
    # Of an episode: all but its row's own prompt, and how many of those its partner has too.
    messages: list[ShownMessage] = []
    shared: int = 0
    state: str | None = None  # as JSON

    @property
    def text(self) -> str:
        """The completion without its calls, unless a pattern was found in those."""
        is_marked_later = any(end > (self.text_end or 0) for _, end, _ in self.marks)
        return self.completion if is_marked_later else self.completion[: self.text_end]

    def excerpt(self) -> str:
        """One line, around the first mark."""
        whole = self.text if self.marks else f"{self.text} {_one_line(self.calls)}".rstrip()
        if self.calls and len(self.text) > _EXCERPT and not self.marks:
            whole = f"... {_one_line(self.calls)}"
        first = next((start for start, end, _ in self.marks if start < end), 0)
        start = max(min(first - _EXCERPT // 3, len(whole) - _EXCERPT), 0)
        text = _within_one_line(whole, start, start + _EXCERPT) or "(nothing)"
        remarks = [*self.remarks, *self.labels[:1]]
        return f"{text}  [{' '.join(remarks)}]" if remarks else text

    def conversation(self) -> list[str]:
        """The last few messages; of a pair, the first few after it parts."""
        own = [one for one in self.messages[self.shared :] if one.role != "system"]
        kept = own[:_MESSAGES] if self.shared else own[-_MESSAGES:]
        lines = [_within_one_line(str(one), 0, _EXCERPT) for one in kept]
        if more := len(own) - len(kept):
            lines.insert(len(lines) if self.shared else 0, f"({counted(more, 'more message')})")
        if self.state is not None:
            lines.append(_within_one_line(f"state: {self.state}", 0, _EXCERPT))
        return [f"    {line}" for line in (*lines, *filter(None, [" ".join(self.remarks)]))]

    def expectation(self) -> list[str]:
        if self.expected is None:
            return []
        text = _within_one_line(_one_line(self.expected), 0, _EXCERPT) or "no call"
        calls = (*self.calls, *self.expected)
        differing = ", ".join(dict.fromkeys(name for call in calls for name in call.differing))
        return [f"  expected: {text}" + (f"  [differs in {differing:.100}]" if differing else "")]

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for _, _, label in self.marks if label))

    @property
    def remarks(self) -> list[str]:
        remarks = [_FINISHES[self.finish]] if self.finish in _FINISHES else []
        if self.probability is not None:
            remarks.insert(0, f"Probability {self.probability:.3g}.")
        return [*remarks, "Counted as unknown."] if self.is_unknown else remarks


class ShownRow(Entry):
    id: str
    prompt: str
    fields: dict[str, str]
    expected_answer: str = ""
    offending: int  # of its `draws`
    draws: int
    shown: list[ShownDraw]

    def excerpt(self) -> list[str]:
        answer = _within_one_line(self.expected_answer, 0, _EXCERPT)
        expected = [f"  expected: {answer}"] if answer else self.shown[0].expectation()
        return [*self._replies(), *expected]

    def _replies(self) -> list[str]:
        draw, length = self.shown[0], len(self.prompt)
        prompt = _within_one_line(self.prompt, max(length - _EXCERPT, 0), length)
        heading = f"Row {self.id:.60}: {prompt}"
        if draw.messages and draw.baseline:
            since = f", after {counted(draw.shared, 'message')} alike" if draw.shared else ""
            before = [f"  baseline{since}:", *draw.baseline.conversation()]
            return [heading, *before, "  candidate:", *draw.conversation()]
        if draw.messages:
            return [heading, *draw.conversation()]
        if draw.baseline is None:
            return [heading, f"  reply: {draw.excerpt()}"]
        return [
            heading,
            f"  baseline:  {draw.baseline.excerpt()}",
            f"  candidate: {draw.excerpt()}",
        ]


class FailingExamples(Entry):
    """Draws on the wrong side of a limit, or worse than their partners, worst row first."""

    offending_rows: int
    offending_draws: int
    is_score: bool = False
    is_tree: bool = False  # they are distinct replies, likeliest first
    rows: list[ShownRow] = []


def _within_one_line(text: str, start: int, end: int) -> str:
    before, after = "... " if start else "", " ..." if end < len(text) else ""
    return f"{before}{' '.join(text[start:end].split())}{after}"
