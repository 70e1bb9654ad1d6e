"""Find the decoder that best explains the drawn tokens, by penalised maximum likelihood.

    score(d) = sum over tokens y of log(d(y) + _FLOOR * raw(y)) - cost(d)

The claim and its alternatives are scored, and the best is refined by coordinate ascent.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..decoders.decoder import Decoder
from ..decoders.dialects import plain_id, runs_alike, settings_in_force
from ..decoders.engines import ENGINES, NEUTRAL
from ..decoders.steps import signature
from ..errors import InputError
from .alternatives import Alternatives, on_preset
from .profiles import Profile, ranked_masses
from .token_statistics import compare
from .trial import Bets

_VALUES = {
    "top_k": (0, 2, 3, 5, 10, 20, 30, 40, 50, 64, 100),
    "top_p": (1, 0.99, 0.98, 0.95, 0.92, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5, 0.3),
    "min_p": (0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3),
}
_TEMPERATURE_STEPS = (-0.4, -0.2, -0.1, -0.05, 0.05, 0.1, 0.2, 0.4)
# If the server has other weights, the likelihood may keep rising with the temperature.
_HOTTEST = 3
_MOST_TOKENS = 4000
# Mixed into every candidate, since rounding can put a drawn token just outside a cut.
_FLOOR = 0.003
# In nats: what a candidate must gain over the claim, so that noise does not select it.
_COST_OF_ALTERNATIVE, _COST_OF_SEARCH, _COST_OF_SETTING = 4.0, 5.0, 1.5


@dataclass(frozen=True)
class Fit:
    decoder: Decoder
    is_adequate: bool  # False if the tokens reject this decoder too


def best_fit(
    alternatives: Alternatives, profiles: Sequence[Profile], tolerance: float, alpha: float
) -> Fit:
    """`profiles` has a ranked profile for each of `alternatives.penalties`."""
    search, claim = _Search(alternatives, profiles), alternatives.claim
    named = [
        (search.log_likelihood(one) - _COST_OF_ALTERNATIVE, one) for one in alternatives.decoders
    ]
    named.insert(0, (search.log_likelihood(claim) - _COST_OF_ALTERNATIVE * claim.is_opaque, claim))
    start = max((pair for pair in named if not pair[1].is_greedy), key=lambda pair: pair[0])[1]
    found = [search.climb(preset, settings_in_force(start)) for preset in ENGINES]
    # An alternative with penalties has no id unless some engine can run it.
    spelled = [(score, _with_id(one, claim)) for score, one in named]
    candidates = [(score, one) for score, one in spelled if one] + found
    best = max(candidates, key=lambda pair: pair[0])[1]
    plain = Alternatives.against(replace(best, penalties=()))
    plain = replace(plain, decoders=tuple(one for one in plain.decoders if not one.penalties))
    values, _ = compare(plain, {(): search.profiles[best.penalties]})
    return Fit(best, Bets.on(values).lower(alpha) <= tolerance)


def _with_id(decoder: Decoder, claim: Decoder) -> Decoder | None:
    if decoder.engine or (decoder == claim and not claim.is_opaque):
        return decoder
    if not decoder.penalties:
        return Decoder.parse(plain_id(decoder))
    for preset in ENGINES:
        with suppress(InputError):
            if runs_alike(built := on_preset(preset, settings_in_force(decoder)), decoder):
                return built
    return None


class _Search:
    def __init__(self, alternatives: Alternatives, profiles: Sequence[Profile]) -> None:
        some = (profile.first(_MOST_TOKENS) for profile in profiles)
        self.profiles = dict(zip(alternatives.penalties, some, strict=True))
        self._floors = {
            penalties: _FLOOR * profile.of_drawn(ranked_masses(profile, ())) + 1e-300
            for penalties, profile in self.profiles.items()
        }
        self._claimed = settings_in_force(alternatives.claim)
        self._penalty_settings = [
            {name: value for name, value in settings.items() if name.endswith("penalty")}
            for settings in (
                settings_in_force(Decoder("", (), one)) for one in alternatives.penalties
            )
        ]
        self._known: dict[object, float] = {}

    def log_likelihood(self, decoder: Decoder) -> float:
        if (key := (signature(decoder.steps), decoder.penalties)) not in self._known:
            profile = self.profiles[decoder.penalties]
            masses = profile.of_drawn(ranked_masses(profile, decoder.steps))
            self._known[key] = float(np.log(masses + self._floors[decoder.penalties]).sum())
        return self._known[key]

    def climb(self, preset: str, start: dict[str, float]) -> tuple[float, Decoder]:
        """Coordinate ascent over one engine's settings. Return the best score and its decoder."""
        settings = max(start, start | self._no_penalties, key=lambda s: self._score(preset, s))
        while True:
            before = settings
            for changes in self._moves(before):
                options = [settings, *(settings | change for change in changes)]
                settings = max(options, key=lambda one: self._score(preset, one))
            if settings == before:
                break
        decoder = on_preset(preset, settings)
        named = decoder if decoder.penalties else Decoder.parse(plain_id(decoder))
        return self._score(preset, settings), named

    @property
    def _no_penalties(self) -> dict[str, float]:
        return {name: NEUTRAL[name] for name in self._penalty_settings[0]}

    def _moves(self, settings: dict[str, float]) -> Iterator[list[dict[str, float]]]:
        nearest = round(settings["temperature"] * 20) / 20
        temperatures = (round(nearest + step, 2) for step in (0, *_TEMPERATURE_STEPS))
        warmed = [{"temperature": value} for value in temperatures if 0 < value <= _HOTTEST]
        yield warmed
        for name, values in _VALUES.items():
            yield [{name: value} for value in (*values, self._claimed[name])]
        yield self._penalty_settings
        # A temperature moves the cuts that follow it, so it may only help together with one.
        for name in ("top_p", "min_p"):
            if settings[name] != NEUTRAL[name]:
                at = int(np.abs(np.subtract(_VALUES[name], settings[name])).argmin())
                near = _VALUES[name][max(at - 2, 0) : at + 3]
                yield [change | {name: value} for change in warmed for value in near]

    def _score(self, preset: str, settings: dict[str, float]) -> float:
        with suppress(InputError):  # the engine lacks one of the penalties
            if (decoder := on_preset(preset, settings)).penalties in self.profiles:
                changed = sum(value != self._claimed[name] for name, value in settings.items())
                return self.log_likelihood(decoder) - _COST_OF_SEARCH - _COST_OF_SETTING * changed
        return -np.inf
