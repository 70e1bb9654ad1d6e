"""Set a draw's tool calls beside the expected ones, and mark where they differ."""

from __future__ import annotations

from collections.abc import Sequence

from ..scoring.tool_calls import call_key
from ..sources.calls import ToolCall, as_json, json_key
from .shown import ShownCall

_MOST_CALLS = _MOST_ARGUMENTS = 50
_LONGEST_VALUE = 1500


def shown_calls(
    calls: Sequence[ToolCall], expected: Sequence[ToolCall] | None
) -> tuple[list[ShownCall], list[ShownCall] | None]:
    calls = calls[:_MOST_CALLS]
    if expected is None:
        return [_shown(call, call) for call in calls], None
    expected = expected[:_MOST_CALLS]
    partner_of = _partners(calls, expected)
    made = {theirs: calls[ours] for ours, theirs in partner_of.items()}
    return (
        [
            _shown(call, expected[partner_of[at]] if at in partner_of else None)
            for at, call in enumerate(calls)
        ],
        [_shown(call, made.get(at)) for at, call in enumerate(expected)],
    )


def _partners(calls: Sequence[ToolCall], expected: Sequence[ToolCall]) -> dict[int, int]:
    """Calls of one name pair off, those with the fewest differing arguments first."""
    pairs = sorted(
        (call_key(call) != call_key(other), len(_differing(call, other)), ours, theirs)
        for ours, call in enumerate(calls)
        for theirs, other in enumerate(expected)
        if call.name == other.name
    )
    partner_of: dict[int, int] = {}
    for *_, ours, theirs in pairs:
        if ours not in partner_of and theirs not in partner_of.values():
            partner_of[ours] = theirs
    return partner_of


def _differing(call: ToolCall, other: ToolCall) -> list[str]:
    own, others = call.arguments or {}, other.arguments or {}
    return [
        name for name in own if name not in others or json_key(own[name]) != json_key(others[name])
    ]


def _shown(call: ToolCall, partner: ToolCall | None) -> ShownCall:
    arguments = list((call.arguments or {}).items())[:_MOST_ARGUMENTS]
    differing = _differing(call, partner) if partner else []
    return ShownCall(
        name=call.name and _clipped(call.name),
        arguments={_clipped(name): _clipped(as_json(value)) for name, value in arguments},
        unreadable=_clipped(call.raw) if call.arguments is None else None,
        differing=list(map(_clipped, differing[:_MOST_ARGUMENTS])),
        has_no_partner=partner is None,
    )


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]} ..."
