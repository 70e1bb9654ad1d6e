"""What a comparison allows, and the tiers of agreement."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..common.validation import require_integer, require_number, require_text

TIERS = ("identical", "rounding", "printed precision", "stated tolerance", "none")
ROUNDING = 1e-12


@dataclass(frozen=True)
class Rules:
    """With no tolerance stated, rounding passes. With one, it alone decides."""

    atol: float | None = None
    rtol: float | None = None
    decimals: int | None = None
    key: Sequence[str] = ()
    ignore: Sequence[str] = ()
    probabilities: Sequence[str] = ()
    context: Sequence[str] = ()
    shorter: bool = False

    def __post_init__(self) -> None:
        for name in ("key", "ignore", "probabilities", "context"):
            names = getattr(self, name)
            listed = (
                names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
            )
            texts = (
                () if names is None else tuple(require_text(f"Each of {name}", n) for n in listed)
            )
            object.__setattr__(self, name, texts)
        for name in ("atol", "rtol"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), 0)
        if self.decimals is not None:
            require_integer("decimals", self.decimals, 0)

    def judge(self, actual: Floats, accepted: Floats) -> tuple[Ints, Bools]:
        """Each pair's tightest tier, as a position in TIERS, and whether it passes."""
        finite = np.isfinite(actual) & np.isfinite(accepted)
        one, other = np.where(finite, actual, 0), np.where(finite, accepted, 0)
        with np.errstate(over="ignore"):
            gap, size = np.abs(one - other), np.maximum(np.abs(one), np.abs(other))
        # A sum that cancels to nearly zero keeps the absolute error of the field's larger values.
        noise = 4 * np.finfo(float).eps * min(size.max(initial=0), 1)
        identical, rounding = actual == accepted, finite & (gap <= ROUNDING * size + noise)
        printed, stated = np.zeros((2, len(gap)), bool)
        if self.decimals is not None:
            for at in np.flatnonzero(finite & (gap <= 10.0**-self.decimals)):
                printed[at] = round(float(one[at]), self.decimals) == round(
                    float(other[at]), self.decimals
                )
        has_tolerance = self.atol is not None or self.rtol is not None
        if has_tolerance:
            stated = finite & (gap <= (self.atol or 0) + (self.rtol or 0) * np.abs(other))
        passes = identical | printed | (stated if has_tolerance else rounding)
        return np.select([identical, rounding, printed, stated], [0, 1, 2, 3], 4), passes


def matching(patterns: Sequence[str], path: Sequence[str]) -> list[str]:
    """The patterns that match the last name of a path, or a longer dotted end of it."""
    ends = [".".join(path[start:]) for start in range(len(path))]
    ends += [name.rpartition("/")[2] for name in path[-1:]]
    return [p for p in patterns if any(p == end or fnmatchcase(end, p) for end in ends)]
