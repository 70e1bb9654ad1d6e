"""The worst and best return over an interval of one decoder setting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from ..common.arrays import Floats, blocks
from ..common.measures import Bounds, Witness
from ..decoders.ranges import DecoderRange
from ..decoders.ranking import Ranking
from ..decoders.steps import Step, TopK, TopP, inverse_temperature
from .boxes import extreme_returns
from .policies import per_label
from .process import Process

TEMPERATURE_TOLERANCE = 1e-3
_MAX_TEMPERATURES = 100_000
_BLOCK = 2_000_000
# Breakpoints closer than this differ by rounding alone.
_SAME_BREAKPOINT = 1e-14


@dataclass(frozen=True)
class ReturnRange(Bounds):
    """`curve` holds (setting, return) pairs: each piece of a step function, or a fine grid."""

    curve: tuple[tuple[float, float], ...] = field(default=(), repr=False)


class RangeSearch:
    """One range on the (S, tokens) ranking of one mapping."""

    def __init__(
        self,
        process: Process,
        ranking: Ranking,
        span: DecoderRange,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        self.process, self.ranking, self.span, self.weights = process, ranking, span, weights
        self.batch = _BLOCK // process.legal.size

    def run(self) -> ReturnRange:
        span = self.span
        if span.kind == "temp":
            return self._temperatures()
        if span.kind == "topk":
            # A k beyond the number of tokens changes nothing more.
            last = min(span.high, max(span.low, self.ranking.gaps.shape[-1]))
            settings = np.arange(span.low, last + 1)
            return self._result(settings, self._returns_at(settings))
        return self._thresholds()

    def _result(self, settings: Floats, returns: Floats) -> ReturnRange:
        lowest, highest = (
            Witness(float(returns[at]), self.span.at(float(settings[at])).id)
            for at in (returns.argmin(), returns.argmax())
        )
        curve = tuple(sorted(zip(settings.tolist(), returns.tolist(), strict=True)))
        return ReturnRange(
            "expected_return", lowest.value, highest.value, lowest, highest, "exact", curve=curve
        )

    def _returns(self, policies: Floats) -> Floats:
        """Returns of (B, S, A) policies."""
        return self.process.backward(
            lambda states, q: (policies.T[:, states] * q).sum(0), len(policies), self.weights
        )

    def _decode(self, steps: Sequence[Step]) -> Floats:
        return per_label(self.ranking.probabilities(steps), len(self.process.actions))

    def _returns_at(self, settings: Floats) -> Floats:
        decode = self._decode
        return np.concatenate(
            [
                self._returns(np.stack([decode(self.span.at(s).steps) for s in settings[block]]))
                for block in blocks(len(settings), self.batch)
            ]
        )

    def _around_open_step(self) -> tuple[tuple[Step, ...], Step, tuple[Step, ...]] | None:
        one, other = self.span.at(0.25).steps, self.span.at(0.75).steps
        differing = [at for at, step in enumerate(one) if step != other[at]]
        return next(((one[:at], one[at], one[at + 1 :]) for at in differing), None)

    def _thresholds(self) -> ReturnRange:
        """The return is a step function, so one setting from each piece gives it all."""
        span, ranking = self.span, self.ranking
        ends = np.array([span.low, span.high])
        if (parts := self._around_open_step()) is None:
            return self._result(ends, self._returns_at(ends))
        before, step, after = parts
        # With the sign, each further token of a state joins when the setting passes its entry.
        ranked = -np.sort(-ranking.probabilities(before), -1)
        if isinstance(step, TopP):
            sign, entries = 1, ranked.cumsum(-1)[:, :-1] - (step.threshold - step.value)
        else:
            sign, entries = -1, -ranked[:, 1:] / ranked[:, :1] * (1 + 1e-12)
        inside = sign * entries[(sign * entries > span.low) & (sign * entries < span.high)]
        edges = np.unique(np.concatenate([ends, inside])).tolist()
        pieces = [(a, b) for a, b in pairwise(edges) if b - a > _SAME_BREAKPOINT]
        probes = np.array([_plainest(a, b) for a, b in pieces])

        width = ranked.shape[-1]
        by_count = np.stack(
            [self._decode((*before, TopK(k + 1, False), *after)) for k in range(width)]
        )
        returns = self._piece_returns(by_count, entries, sign * probes)
        # A setting just inside each edge makes the curve step where the return does.
        near_edges = np.reshape(pieces, (-1, 2)) @ [[0.999, 0.001], [0.001, 0.999]]
        settings = np.concatenate([ends, probes, *near_edges.T])
        return self._result(settings, np.append(self._returns_at(ends), np.tile(returns, 3)))

    def _piece_returns(self, by_count: Floats, entries: Floats, levels: Floats) -> Floats:
        process = self.process
        if len(process.rounds) == 1:
            # States add up independently here, which keeps a large question set linear.
            rewards, endings = process.prices(self.weights)
            q = rewards + (process.rounds[0].moves @ endings).reshape(rewards.shape)
            values = (by_count * q.T).sum(-1) * process.start
            order = np.argsort(entries, None)
            gains = np.append(0, np.diff(values, axis=0).T.ravel()[order].cumsum())
            totals: Floats = (
                values[0].sum() + gains[np.searchsorted(entries.ravel()[order], levels)]
            )
            return totals
        states = np.arange(len(entries))
        returns = [
            self._returns(by_count[(entries < levels[block, None, None]).sum(-1), states])
            for block in blocks(len(levels), self.batch)
        ]
        return np.concatenate([np.empty(0), *returns])

    def _limits(self, cold: Floats, hot: Floats) -> Floats:
        """(2, B) outer bounds. Every weight and every support grows with the temperature."""
        least, most = (np.stack([self._weights(t) for t in side]).T for side in (cold, hot))
        tiny = np.finfo(float).tiny
        low = least / np.maximum(most.sum(0) - most + least, tiny)
        high = most / np.maximum(least.sum(0) - least + most, tiny)
        return np.stack(
            [extreme_returns(self.process, low, high, s, self.weights) for s in (-1, 1)]
        )

    def _weights(self, temperature: float) -> Floats:
        steps = self.span.at(temperature).steps
        weights: Floats = np.exp(inverse_temperature(steps) * self.ranking.gaps)
        return per_label(weights * self.ranking.support(steps), len(self.process.actions))

    def _temperatures(self) -> ReturnRange:
        """Split each interval until its bounds are within the tolerance of a value reached."""
        settings = np.geomspace(self.span.low, self.span.high, 33).clip(
            self.span.low, self.span.high
        )
        returns = self._returns_at(settings)
        cold, hot = settings[:-1], settings[1:]
        lower, upper = returns.min(), returns.max()
        while len(cold):
            parts = [self._limits(cold[b], hot[b]) for b in blocks(len(cold), self.batch)]
            low, high = np.concatenate(parts, 1)
            slack = np.maximum(returns.min() - low, high - returns.max())
            settled = (slack <= TEMPERATURE_TOLERANCE) | (len(settings) > _MAX_TEMPERATURES)
            lower, upper = (
                low.min(initial=lower, where=settled),
                high.max(initial=upper, where=settled),
            )
            middle = (cold + hot) / 2
            # Around a jump this ends at two adjacent floats, which are both evaluated.
            split = ~settled & (cold < middle) & (middle < hot)
            middle = middle[split]
            cold, hot = np.append(cold[split], middle), np.append(middle, hot[split])
            if len(middle):
                settings = np.append(settings, middle)
                returns = np.append(returns, self._returns_at(middle))
        reached = self._result(settings, returns)
        lower, upper = np.minimum(lower, reached.lower), np.maximum(upper, reached.upper)
        within = max(reached.lower - lower, upper - reached.upper)
        return replace(
            reached,
            lower=float(lower),
            upper=float(upper),
            method=f"certified within {max(within, TEMPERATURE_TOLERANCE):.2g}",
            remedy="The limit lies within the range's tolerance. Narrow the temperature range.",
        )


def _plainest(low: float, high: float) -> float:
    """A setting with few digits in the middle half of an interval."""
    middle = (low + high) / 2
    rounded = (round(middle, digits) for digits in range(1, 18))
    return next((value for value in rounded if abs(value - middle) <= (high - low) / 4), middle)
