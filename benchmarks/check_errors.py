"""How often the sampler check errs, on simulated servers at the very edge of its tolerance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_decodeaudit import Decoder
from pytest_decodeaudit.common.arrays import Floats
from pytest_decodeaudit.sampler_check.alternatives import Alternatives
from pytest_decodeaudit.sampler_check.outcome import ALPHA, MAX_TOKENS, TOLERANCE
from pytest_decodeaudit.sampler_check.profiles import Profile
from pytest_decodeaudit.sampler_check.token_statistics import (
    TokenStatistics,
    compare,
    is_beyond_rounding,
)
from pytest_decodeaudit.sampler_check.trial import DRAWS_PER_ROUND, End, Round, run_trial

_CONTEXTS, _VOCABULARY, _TOKENS_PER_DRAW = 24, 150, 20
CASES = [
    ("raw", "temp1.15"),
    ("raw", "topk20"),
    ("temp0.7+topp0.9", "temp0.7"),
    ("temp0.7+topp0.9", "topp0.9+temp0.7"),
    ("greedy", "temp0.5"),
]


class Simulation:
    """Each step is in one of some contexts, from flat to nearly certain, picked at random."""

    def __init__(self, claim: str, alternative: str) -> None:
        spreads = np.linspace(1.5, 6, _CONTEXTS)[:, None]
        logits = np.random.default_rng(0).normal(size=(_CONTEXTS, _VOCABULARY)) * spreads
        alternatives = Alternatives.against(Decoder.parse(claim))
        self.alternatives = replace(
            alternatives, decoders=tuple(r for r in alternatives.decoders if not r.penalties)
        )
        self.claimed, self.actual = (
            Decoder.parse(d).probabilities(logits) for d in (claim, alternative)
        )
        self.distance = float(np.abs(self.actual - self.claimed).sum(1).mean() / 2)
        if self.alternatives.is_greedy:
            self.distance = float((self.actual * is_beyond_rounding(logits)).sum(1).mean())
        every = logits.repeat(_VOCABULARY, 0)
        profile = Profile(every, np.ones(every.shape), np.tile(np.arange(_VOCABULARY), _CONTEXTS))
        self._values, self._distances = compare(self.alternatives, {(): profile})

    def _rounds(self, chances: Floats, seed: int) -> Iterator[Round]:
        generator, size = np.random.default_rng(seed), DRAWS_PER_ROUND * _TOKENS_PER_DRAW
        while True:
            steps = generator.choice(chances.size, size, p=chances.ravel() / _CONTEXTS)
            yield Round(TokenStatistics(self._values[steps], self._distances[steps], []))

    def ends(self, share: float, tolerance: float, runs: int, max_tokens: int) -> Counter[End]:
        """The server draws `share` of its tokens from the alternative, the rest as claimed."""
        chances = share * self.actual + (1 - share) * self.claimed
        return Counter(
            run_trial(self.alternatives, self._rounds(chances, seed), tolerance, max_tokens).end
            for seed in range(runs)
        )

    def wrong_failures(self, runs: int, max_tokens: int) -> float:
        ends = self.ends(TOLERANCE / self.distance, TOLERANCE, runs, max_tokens)
        return ends[End.REJECTED] / runs

    def wrong_passes(self, runs: int, max_tokens: int) -> float:
        return self.ends(1, 0.999 * self.distance, runs, max_tokens)[End.CONFIRMED] / runs


def check_errors(quick: bool) -> dict[str, Any]:
    runs, rows = 20 if quick else 400, list[dict[str, Any]]()
    for claim, alternative in CASES:
        simulation = Simulation(claim, alternative)
        honest = simulation.ends(0, TOLERANCE, runs, MAX_TOKENS)
        rows.append(
            {
                "claim": claim,
                "alternative": alternative,
                "distance": round(simulation.distance, 3),
                "fails at the tolerance": simulation.wrong_failures(runs, MAX_TOKENS),
                "passes just beyond it": simulation.wrong_passes(runs, MAX_TOKENS),
                "passes if honest": honest[End.CONFIRMED] / runs,
            }
        )
    worst = max(max(row["fails at the tolerance"], row["passes just beyond it"]) for row in rows)
    return {"runs": runs, "errors": rows, "agree": worst <= ALPHA}
