"""The checks of the `audit` fixture. Each records a finding, and raises unless it passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ..common.arguments import require_number, require_text
from ..common.measures import Bounds
from ..errors import InputError
from ..policy.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER
from ..policy.outcome import difference
from ..policy.rounding import RoundingRange
from ..reproduce.rules import Rules
from ..transfer.rate import Rate
from ..transfer.weights import MIN_ESS
from .findings import Finding
from .limits import Limit, as_bounds, judge_bounds
from .rate_checks import Tails, judge_ess, judge_rate, judge_rate_change, judge_support
from .recorder import Purpose, Recorder
from .reproduction import References, judge_reproduction

_BETTER = {
    **dict.fromkeys((*HIGHER_IS_BETTER, "task_success", "accuracy"), "higher"),
    **dict.fromkeys((*LOWER_IS_BETTER, "task_failure", "label_sensitivity"), "lower"),
}
_SHARES = ("accuracy", "label_sensitivity", "optimal_action_censor_rate", "total_variation")


class CheckFailed(AssertionError):
    """The evidence shows that a check does not hold."""


class Inconclusive(AssertionError):
    """The evidence cannot decide a check. This blocks, as a failure does."""


class Audit:
    def __init__(self, recorder: Recorder, references: References, tails: Tails) -> None:
        self._recorder, self._references, self._tails = recorder, references, tails

    def at_least(self, value: float | Bounds | Rate, limit: float, name: str | None = None) -> None:
        """A range is judged by its worst case; a rate by its bounds, support and ESS."""
        __tracebackhide__ = True
        self._conclude(self._judge(value, Limit("at_least", limit, True), name))

    def at_most(self, value: float | Bounds | Rate, limit: float, name: str | None = None) -> None:
        """A range is judged by its worst case; a rate by its bounds, support and ESS."""
        __tracebackhide__ = True
        self._conclude(self._judge(value, Limit("at_most", limit, False), name))

    def supported(self, rate: Rate) -> None:
        """The draws can produce everything that the rate's decoder can."""
        __tracebackhide__ = True
        self._conclude(judge_support(_require(rate, Rate)))

    def ess(self, rate: Rate, at_least: float = MIN_ESS) -> None:
        """The draws are worth at least this many from the rate's decoder."""
        __tracebackhide__ = True
        self._conclude(judge_ess(_require(rate, Rate), Limit("ess", at_least, True).value))

    def no_worse(
        self,
        candidate: float | Bounds | Rate,
        baseline: float | Bounds | Rate,
        margin: float,
        better: Literal["higher", "lower"] | None = None,
    ) -> None:
        """The candidate is at most `margin` worse. Built-in metrics know which way is `better`."""
        __tracebackhide__ = True
        new, old = (v if isinstance(v, Rate) else as_bounds(v) for v in (candidate, baseline))
        direction = better or _BETTER.get(new.name)
        margin = require_number("The margin of no_worse", margin, 0)
        if direction not in ("higher", "lower"):
            raise InputError(f'no_worse of {new.name} needs better="higher" or "lower".')
        limit = Limit(
            "no_worse", 0 - margin if direction == "higher" else margin, direction == "higher"
        )
        if isinstance(new, Rate) and isinstance(old, Rate) and new.name == old.name:
            if new.detectors and old.detectors and new.detectors.isdisjoint(old.detectors):
                raise InputError(
                    f"no_worse compares like with like, but the two detectors of the {new.name} "
                    "differ in their code or in the values that they use. Give both the same one."
                )
            if margin > 1:
                raise InputError(
                    f"A rate's margin lies from 0 to 1; got {margin:g}. For 2%, write 0.02."
                )
            self._conclude(judge_rate_change(new, old, limit, self._tails))
        elif (
            isinstance(new, Bounds)
            and isinstance(old, Bounds)
            and len({new.name, old.name} - {"value"}) < 2
        ):
            self._note_if_past_a_share(new.name, margin)
            change = difference(new, old, f"change in {new.name}")
            finding = judge_bounds(
                replace(change, remedy=change.remedy or "Compare single settings."), limit
            )
            finding.details.append(f"The baseline has {_span(old)} and the candidate {_span(new)}.")
            self._conclude(finding)
        else:
            raise InputError(f"no_worse compares like with like; got {new.name} and {old.name}.")

    def survives_rounding(self, rounding: RoundingRange, at_least: float) -> None:
        """The return meets the limit however the logits round. In between, it cannot say."""
        __tracebackhide__ = True
        limit = Limit("survives_rounding", at_least, True)
        finding = judge_bounds(_require(rounding, RoundingRange), limit)
        if finding.verdict == "FAIL" and limit.allows(rounding.recorded):
            finding.verdict, finding.remedy = "INCONCLUSIVE", rounding.remedy
        finding.details.append(f"The recorded logits give {limit.show(rounding.recorded)}.")
        if finding.verdict != "PASS":
            finding.details += [
                f"{state}: {share:+.3g}" for state, share in rounding.worst_states[:5]
            ]
        self._conclude(finding)

    def reproduces(
        self,
        actual: Any,
        against: Any = ...,
        *,
        name: str | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        decimals: int | None = None,
        key: Sequence[str] = (),
        ignore: Sequence[str] = (),
        probabilities: Sequence[str] = (),
        context: Sequence[str] = (),
        shorter: bool = False,
    ) -> None:
        """`actual` equals `against`, or by default this test's accepted reference."""
        __tracebackhide__ = True
        rules = Rules(atol, rtol, decimals, key, ignore, probabilities, context, shorter)
        if name is not None:
            require_text("name", name)
        if self._recorder.purpose is Purpose.PLAN:
            return
        if against is ...:
            self._conclude(self._references.judge(actual, rules, name, self._recorder))
        else:
            self._conclude(judge_reproduction(actual, against, rules, name, self._recorder))

    def holds(self, condition: bool, claim: str) -> None:
        """Record a claim that no other check expresses."""
        __tracebackhide__ = True
        if not isinstance(condition, bool | np.bool_):
            raise InputError(f"holds takes True or False; got a {type(condition).__name__}.")
        require_text("The claim of holds", claim)
        message = claim if condition else f"This does not hold: {claim}"
        self._conclude(
            Finding(check="holds", verdict="PASS" if condition else "FAIL", message=message)
        )

    def _judge(self, value: Any, limit: Limit, name: str | None) -> Finding:
        if name is not None:
            require_text("name", name)
        if not isinstance(value, Rate):
            self._recorder.note_bare_estimate(value)
            if not limit.is_floor:
                self._note_if_past_a_share(as_bounds(value).name, limit.value)
            return judge_bounds(as_bounds(value), limit, name)
        if not 0 <= limit.value <= 1:
            raise InputError(
                f"A rate's limit lies from 0 to 1; got {limit.value}. For 2%, write 0.02."
            )
        return judge_rate(value, limit, self._tails, name)

    def _note_if_past_a_share(self, metric: str, allowed: float) -> None:
        if allowed > 1 and (metric in _SHARES or metric.startswith("task_")):
            self._recorder.note(
                f"{self._recorder.test.partition('[')[0]} allows {allowed:g} for {metric}, and "
                "cannot fail if that is a share. For 2%, write 0.02."
            )

    def _conclude(self, finding: Finding) -> None:
        __tracebackhide__ = True
        conclude(self._recorder, finding)


def conclude(recorder: Recorder, finding: Finding) -> None:
    __tracebackhide__ = True
    finding = recorder.add(finding)
    if finding.verdict != "PASS" and recorder.purpose is Purpose.JUDGE:
        raise (CheckFailed if finding.verdict == "FAIL" else Inconclusive)(finding.safe_text)


def _require(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"This check takes a {kind.__name__}; got a {type(value).__name__}.")
    return value


def _span(bounds: Bounds) -> str:
    return " to ".join(f"{end:.4g}" for end in dict.fromkeys((bounds.lower, bounds.upper)))
