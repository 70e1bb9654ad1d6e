"""The decoders that a server is likely to run in place of the one that it was asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..decoders.decoder import GREEDY, RAW, Decoder
from ..decoders.dialects import DIALECTS, plain_id, settings_in_force
from ..decoders.engines import ENGINES, NEUTRAL
from ..decoders.penalties import Penalty
from ..decoders.shipped import shipped
from ..decoders.steps import Greedy, MinP, Step, Temperature, TopK, TopP, effective, signature
from ..errors import InputError

Penalties = tuple[Penalty, ...]

_TEMPERATURE_FACTORS = (0.5, 0.7, 0.85, 1.15, 1.4, 2)
_CUTS: Sequence[Step] = (
    *map(TopK, (10, 20, 40, 50)),
    *map(TopP, (0.8, 0.9, 0.95)),
    *map(MinP, (0.05, 0.1)),
)
_REPETITION = 1.1
# If no engine is named, try both: vLLM penalises all earlier tokens, llama.cpp only recent ones.
_WAYS_TO_PENALISE = ("vllm", "llama.cpp")


@dataclass(frozen=True)
class Alternatives:
    """The claimed decoder, and the distinct other `decoders` that it is tested against."""

    claim: Decoder
    decoders: tuple[Decoder, ...]

    @staticmethod
    def against(
        claim: Decoder, engine: str | None = None, config: Mapping[str, Any] | None = None
    ) -> Alternatives:
        """`engine` is the server's, and `config` the model's generation config."""
        presets = [DIALECTS[engine].preset] if engine else _WAYS_TO_PENALISE
        base = replace(claim, steps=()) if claim.is_greedy else claim
        likely = [*_edited(base), *_penalised(claim, presets), *_of_engines(base, config or {})]
        distinct = {_identity(claim): claim}
        for decoder in [base, RAW, GREEDY, *likely]:
            distinct.setdefault(_identity(decoder), decoder)
        return Alternatives(claim, tuple(distinct.values())[1:])

    @cached_property
    def penalties(self) -> list[Penalties]:
        """Each set of penalties that occurs, the claim's first."""
        return list(dict.fromkeys(decoder.penalties for decoder in (self.claim, *self.decoders)))

    @property
    def is_greedy(self) -> bool:
        return signature(self.claim.steps) == Greedy()


def describe(decoder: Decoder) -> str:
    """Spell out a decoder's steps, since an alternative may have no id in any engine."""
    penalties = (f"{penalty.kind}{penalty.value:g}" for penalty in decoder.penalties)
    return "+".join([*penalties, plain_id(decoder)])


def on_preset(preset: str, settings: Mapping[str, float]) -> Decoder:
    """The decoder with those settings in that engine's order, and none of its defaults."""
    defaults, wanted = ENGINES[preset].defaults, {**NEUTRAL, **settings}
    stated: dict[str, Any] = {n: v for n, v in wanted.items() if v != NEUTRAL[n] or n in defaults}
    if stated.get("top_k") == 0 and defaults["top_k"] < 0:  # this engine turns it off with -1
        del stated["top_k"]
    return Decoder.for_engine(preset, **stated)


def _identity(decoder: Decoder) -> object:
    return signature(decoder.steps), decoder.penalties


def _edited(claim: Decoder) -> Iterator[Decoder]:
    for steps in _edited_steps(claim.steps):
        yield Decoder("", effective(steps), claim.penalties)


def _edited_steps(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """The steps with one changed, added or dropped, or with the temperature moved."""
    temperatures = [step for step in steps if isinstance(step, Temperature)]
    cuts = [step for step in steps if not isinstance(step, Temperature)]
    temperature = temperatures[0].value if temperatures else 1
    changes: list[Step] = [
        Temperature(round(temperature * factor, 12)) for factor in _TEMPERATURE_FACTORS
    ]
    for new in (*changes, *_CUTS):
        kinds = list(map(type, steps))
        if type(new) in kinds:
            at = kinds.index(type(new))
            yield [*steps[:at], new, *steps[at + 1 :]]
        else:
            yield from ([*steps, new], [new, *steps])
    yield from ([*steps[:at], *steps[at + 1 :]] for at in range(len(steps)))
    yield from (temperatures, [*cuts, *temperatures], [*temperatures, *cuts])


def _penalised(claim: Decoder, presets: Sequence[str]) -> Iterator[Decoder]:
    yield Decoder("", claim.steps)
    for preset in presets:
        history = ENGINES[preset].penalties["repetition_penalty"]
        yield Decoder("", claim.steps, (Penalty("rep", _REPETITION, history),))


def _of_engines(claim: Decoder, config: Mapping[str, Any]) -> Iterator[Decoder]:
    """What each engine runs if it is sent all, some or none of the settings."""
    in_force = settings_in_force(claim)
    named = {name: value for name, value in in_force.items() if value != NEUTRAL[name]}
    temperature = {"temperature": in_force["temperature"]}
    for preset, engine in ENGINES.items():
        fallbacks = [dict(engine.defaults, top_k=max(engine.defaults.get("top_k", 0), 0))]
        with suppress(InputError):  # the config has a setting that we do not model
            fallbacks.append(settings_in_force(shipped(config, preset)))
        for fallback in fallbacks:
            for sent in ({}, temperature, named, temperature | named, in_force):
                with suppress(InputError):  # the engine lacks one of the settings
                    yield on_preset(preset, fallback | sent)
