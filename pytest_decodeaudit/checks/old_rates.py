"""Compare a rate with one that was accepted before unknown draws widened the bounds."""

from __future__ import annotations

from typing import Any

from ..reproduce.document import RATE_FIELDS

_MOVED = ("lower", "upper", "unknown")


def without_moved_bounds(actual: Any, accepted: Any) -> tuple[Any, Any]:
    """Both values, less the bounds of each rate that now has unknown draws."""
    if isinstance(actual, dict) and isinstance(accepted, dict):
        if actual.keys() == {*RATE_FIELDS, "unknown"} and accepted.keys() == {*RATE_FIELDS}:
            new, old = ({k: v for k, v in d.items() if k not in _MOVED} for d in (actual, accepted))
            return new, old
        pairs = {k: without_moved_bounds(actual[k], accepted[k]) for k in actual if k in accepted}
        return (
            actual | {key: new for key, (new, _) in pairs.items()},
            accepted | {key: old for key, (_, old) in pairs.items()},
        )
    if isinstance(actual, list) and isinstance(accepted, list) and len(actual) == len(accepted):
        both = list(map(without_moved_bounds, actual, accepted))
        return [new for new, _ in both], [old for _, old in both]
    return actual, accepted
