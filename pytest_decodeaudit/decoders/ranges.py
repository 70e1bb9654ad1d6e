"""A decoder with one setting left open over an interval, such as "temp0.7+topp0.6..0.9"."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..errors import InputError
from .decoder import NUMBER, Decoder
from .steps import spell

_RANGE = re.compile(rf"(.*?(temp|topk|topp|minp))({NUMBER})\.\.({NUMBER})(\+.*)?")


@dataclass(frozen=True)
class DecoderRange:
    before: str
    kind: str
    low: float
    high: float
    after: str

    @staticmethod
    def parse(text: str | DecoderRange) -> DecoderRange:
        match = _RANGE.fullmatch("".join(str(text).lower().split()))
        if match is None or match[0].count("..") != 1:
            raise InputError(
                f"Range {str(text)!r}: give exactly one temp, topk, topp or minp step two ends, "
                "as in topp0.6..0.9."
            )
        span = DecoderRange(match[1], match[2], float(match[3]), float(match[4]), match[5] or "")
        if span.low > span.high or (span.low <= 0 and span.kind != "minp"):
            raise InputError(f"Range {str(text)!r}: write the smaller end first, and above 0.")
        span.at(span.low)
        span.at(span.high)
        return span

    @property
    def id(self) -> str:
        return f"{self.before}{spell(self.low)}..{spell(self.high)}{self.after}"

    def __str__(self) -> str:
        return self.id

    def at(self, value: float) -> Decoder:
        return Decoder.parse(f"{self.before}{spell(value)}{self.after}")
