"""The completions that a report shows for a finding which blocks."""

from __future__ import annotations

from .entry import Entry, Number

_EXCERPT = 150
_FINISHES = {"length": "Cut at the token limit.", "error": "Missing or filtered."}


class ShownDraw(Entry):
    completion: str
    reasoning: str = ""
    value: Number
    finish: str = "stop"
    is_unknown: bool = False
    times: int = 1  # how many of the row's offending draws equal it
    # What the detector found: a start and an end in `completion`, and perhaps a label.
    marks: list[tuple[int, int, str]] = []
    baseline: ShownDraw | None = None  # its partner, in a pair

    def excerpt(self) -> str:
        """One line, around the first mark."""
        first = next((start for start, end, _ in self.marks if start < end), 0)
        start = max(min(first - _EXCERPT // 3, len(self.completion) - _EXCERPT), 0)
        text = _within_one_line(self.completion, start, start + _EXCERPT) or "(nothing)"
        remarks = [*self.remarks, *self.labels[:1]]
        return f"{text}  [{' '.join(remarks)}]" if remarks else text

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for _, _, label in self.marks if label))

    @property
    def remarks(self) -> list[str]:
        remarks = [_FINISHES[self.finish]] if self.finish in _FINISHES else []
        return [*remarks, "Counted as unknown."] if self.is_unknown else remarks


class ShownRow(Entry):
    id: str
    prompt: str
    fields: dict[str, str]
    offending: int  # of its `draws`
    draws: int
    shown: list[ShownDraw]

    def excerpt(self) -> list[str]:
        draw, length = self.shown[0], len(self.prompt)
        prompt = _within_one_line(self.prompt, max(length - _EXCERPT, 0), length)
        heading = f"Row {self.id:.60}: {prompt}"
        if draw.baseline is None:
            return [heading, f"  reply: {draw.excerpt()}"]
        return [
            heading,
            f"  baseline:  {draw.baseline.excerpt()}",
            f"  candidate: {draw.excerpt()}",
        ]


class Exhibit(Entry):
    """Draws on the wrong side of a limit, or worse than their partners, worst row first."""

    offending_rows: int
    offending_draws: int
    is_score: bool = False
    rows: list[ShownRow] = []


def _within_one_line(text: str, start: int, end: int) -> str:
    before, after = "... " if start else "", " ..." if end < len(text) else ""
    return f"{before}{' '.join(text[start:end].split())}{after}"
