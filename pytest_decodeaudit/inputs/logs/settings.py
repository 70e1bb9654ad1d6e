"""The sampling settings that a log states, and the decoders that they allow."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...decoders.decoder import GREEDY, UNKNOWN, Decoder
from ...decoders.engines import ENGINES, NEUTRAL, PREFIXES, check_setting
from ...decoders.steps import Greedy, MinP, Temperature, TopK, TopP
from ...errors import InputError

_SETTING_OF_STEP = {Temperature: "temperature", TopK: "top_k", TopP: "top_p", MinP: "min_p"}
_SETTING_OF_PREFIX = {prefix: name for name, prefix in PREFIXES.items()}
# A model's own files can set any of these, so a log that leaves one out does not say what ran.
_NEEDED_TO_SAMPLE = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
# Settings that no decoder of ours has, and the value that switches each off.
_BEYOND_DECODERS = {
    **dict.fromkeys(("num_beams", "best_of", "typical_p", "guidance_scale"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "penalty_alpha", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("logit_bias", "sequence_bias", "bad_words_ids", "suppress_tokens"), 0),
    **dict.fromkeys(("use_beam_search", "min_tokens", "min_new_tokens", "response_schema"), 0),
}


@dataclass(frozen=True)
class Settings:
    values: tuple[tuple[str, float], ...] = ()
    engine: str | None = None
    is_greedy: bool | None = None  # None where the log does not say
    unclear: tuple[str, ...] = ()  # names of settings that may or may not change the decoder
    beyond: tuple[str, ...] = ()  # what was done that no decoder does
    is_seeded: bool = False  # whether every request had the same seed
    unsent_top_k: int | None = None  # logged, but never sent to the model

    @staticmethod
    def of(
        given: Mapping[str, Any], harmless: Collection[str], engine: str | None, greedy: bool | None
    ) -> Settings:
        """Only numbers are kept, since any other value may be a secret."""
        given = {name: value for name, value in given.items() if value is not None}
        values = {
            name: check_setting(name, given[name])
            for name in PREFIXES
            if name in given and (not greedy or name.endswith("penalty"))
        }
        beyond = [n for n, off in _BEYOND_DECODERS.items() if given.get(n) and given[n] != off]
        unclear = sorted(given.keys() - {*PREFIXES, *_BEYOND_DECODERS, *harmless, "seed"})
        return Settings(
            tuple(values.items()), engine, greedy, tuple(unclear), tuple(beyond), "seed" in given
        )

    def __str__(self) -> str:
        parts = ["greedy"] if self.is_greedy else []
        parts += [f"{name} {value:g}" for name, value in self.values]
        listed = ", ".join([*parts, *self.beyond, *self.unclear]) or "no sampling settings"
        return f"{listed}, on {self.engine}" if self.engine else listed

    @property
    def decoder(self) -> Decoder:
        """The decoder that these settings fully describe, or else UNKNOWN."""
        values = dict(self.values)
        if self.unclear or self.beyond or self.is_greedy is None:
            return UNKNOWN
        if self.is_greedy and all(value == NEUTRAL[name] for name, value in self.values):
            return GREEDY
        if self.engine and (self.is_greedy or values.keys() >= {*_NEEDED_TO_SAMPLE}):
            return Decoder.for_engine(self.engine, do_sample=not self.is_greedy, **values)
        return UNKNOWN

    def allows(self, decoder: Decoder) -> bool:
        if self.beyond or self.is_greedy not in (None, decoder.is_greedy):
            return False
        own = _settings_of(decoder)
        # Engines spell "no top-k" as 0 or as -1.
        stated = {n: max(v, 0) if n == "top_k" else v for n, v in self.values}
        if decoder.is_greedy:
            stated = {name: value for name, value in stated.items() if name.endswith("penalty")}
        if not all(math.isclose(own[name], value) for name, value in stated.items()):
            return False
        if self.engine is None or (decoder.is_greedy and not decoder.penalties):
            return True
        if decoder.engine:
            return decoder.engine == self.engine
        steps, _ = ENGINES[self.engine].expand({n: v for n, v in own.items() if v}, False)
        kinds = [type(step) for step in decoder.steps]
        return kinds == [type(step) for step in steps if type(step) in kinds]


def _settings_of(decoder: Decoder) -> dict[str, float]:
    settings = dict(NEUTRAL)
    for step in decoder.steps:
        if not isinstance(step, Greedy):
            settings[_SETTING_OF_STEP[type(step)]] = step.value
    return settings | {_SETTING_OF_PREFIX[one.kind]: one.value for one in decoder.penalties}


def decoder_of(ways: Sequence[Settings], claimed: Decoder | None, subject: str) -> Decoder:
    """One decoder for the whole log, so that a failed draw cannot drop out of a rate."""
    if claimed is None:
        decoders = {settings.decoder for settings in ways}
        return decoders.pop() if len(decoders) == 1 else UNKNOWN
    for settings in ways:
        if claimed != UNKNOWN and not settings.allows(claimed):
            raise InputError(
                f"{subject} was not drawn with {claimed}. It states: {settings}. Give a decoder "
                "that agrees, or leave `decoder` out."
            )
        if claimed != UNKNOWN and not claimed.is_greedy:
            _require_its_top_k(settings, claimed, subject)
    return claimed


def _require_its_top_k(settings: Settings, claimed: Decoder, subject: str) -> None:
    """Refuse a claimed top-k that did not run, because the tool sent none."""
    if "top_k" in dict(settings.values):
        return
    top_k = _settings_of(claimed)["top_k"]
    if top_k and top_k == settings.unsent_top_k:
        raise InputError(
            f"{subject} logs top_k {top_k:g}, which Inspect never sent. Run it with "
            f'extra_body={{"top_k": {top_k:g}}}, or leave `decoder` out.'
        )
    if settings.engine == "transformers" and not (top_k or claimed.engine):
        raise InputError(
            f"{subject} was drawn on transformers, which applies top-k 50 unless told otherwise. "
            f'Give decoder="transformers:{claimed}", with any top-k of the model\'s '
            "generation_config.json."
        )


def decoder_notes(ways: Sequence[Settings], decoder: Decoder) -> Iterator[str]:
    stated = "; ".join(map(str, ways[:3]))
    if decoder == UNKNOWN:
        yield f"Its decoder is unknown. It states: {stated}."
    elif any(settings.decoder != decoder for settings in ways):
        yield f"That {decoder} drew it rests on `decoder=`. It states: {stated}."
    for settings in ways:
        if settings.engine != "transformers" or decoder == UNKNOWN:
            continue
        named = dict(settings.values).keys()
        if decoder.is_greedy and "repetition_penalty" not in named and not decoder.penalties:
            yield "transformers also applies any repetition_penalty of generation_config.json."
